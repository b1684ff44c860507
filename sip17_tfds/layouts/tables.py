"""Reads labels from a CSV or TSV table, as a spreadsheet saves it."""

import collections
import csv
import io
import itertools
import math
from collections.abc import Iterator

from sip17_tfds.catalog import Box, Found, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.layouts import columns, words
from sip17_tfds.layouts.columns import BOOLEANS, FIRST_ROWS, Evidence, Roles, Row, split_of
from sip17_tfds.layouts.lookup import Labels, Lookup
from sip17_tfds.splits import SPLITS

MAX_CELLS = 20_000_000

_SEPARATORS = ",;\t|"
_OUR_DECISIONS = ["path", "label", "decision"]


def read(labels: Labels, lookup: Lookup, evidence: Evidence) -> Found | None:
    """Returns the photos that a table labels, or None if it is about something else."""
    text = labels.text()
    starts = {mark: _start(labels, text, mark, lookup) for mark in _SEPARATORS}
    separator = max(starts, key=starts.__getitem__)
    if not starts[separator]:
        return None
    unread = _rows(labels, text, separator)
    header, rows = columns.find_header(labels, list(itertools.islice(unread, FIRST_ROWS)), lookup)
    if evidence != "flag" and header[:3] == _OUR_DECISIONS:
        return None
    if evidence == "headings" and not columns.find_roles(labels, header, rows, lookup, evidence):
        return None
    if text.count(separator) + text.count("\n") > MAX_CELLS:
        raise DataError(f"{labels.name} has over {MAX_CELLS:,} cells; drop some columns.")
    rows += (row for row in unread if row.cells != header)
    if not (roles := columns.find_roles(labels, header, rows, lookup, evidence)):
        return None
    items, missing = _items(labels, header, rows, roles, lookup)
    used = {"label": roles.label, "split": roles.split, "group": roles.group}
    told = [f"{role} in {header[at]!r}" for role, at in used.items() if at is not None]
    told += ["a column for each class"] * bool(roles.one_hot) + ["boxes"] * bool(roles.edges)
    layout = f"the table {labels.name.rpartition('/')[2]!r} ({', '.join(told)})"
    left_out = lookup.missing(labels, missing)
    if not roles.edges and {"x", "y"} <= {words.letters(h).removeprefix("bbox") for h in header}:
        left_out.append(
            f"Left out the positions in {labels.name}, so each photo is taken whole; to cut out "
            "boxes, give the columns xmin, ymin, xmax and ymax."
        )
    return Found(items, layout, left_out)


def _rows(labels: Labels, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{labels.name}, line {line}: {error}; check its quotes.") from None


def _start(labels: Labels, text: str, separator: str, lookup: Lookup) -> int:
    """Returns how many of the first rows name a photo and say more, with this separator."""
    rows = itertools.islice(_rows(labels, text[: 2**16], separator), FIRST_ROWS)
    return sum(len(row.cells) > 1 and any(map(lookup.candidates, row.cells)) for row in rows)


def _items(
    labels: Labels, header: list[str], rows: list[Row], roles: Roles, lookup: Lookup
) -> tuple[list[Item], list[str]]:
    """Returns the labelled photos, and the cells that name none."""
    found: dict[tuple[str, Box | None], tuple[Item, int]] = {}
    missing, boxes, own_split = [], collections.Counter[str](), labels.split
    for row in rows:
        where, cell = f"{labels.name}, line {row.line}", row.at(roles.image)
        # A quote that is never closed takes all later rows into one cell.
        is_open = row is rows[-1] and any(text.count("\n") > 1 for text in row.cells)
        if any(row.cells[len(header) :]) or is_open:
            raise DataError(f"{where} does not fit the headings; check its separators and quotes.")
        marked = [header[at] for at in roles.one_hot if BOOLEANS[row.at(at).lower()]]
        if len(marked) > 1:
            raise DataError(f"{where} marks {some(marked)}; give each image one class.")
        label, stated = "".join(marked) or row.at(roles.label), row.at(roles.split)
        if stated and not split_of(stated):
            raise DataError(f"{where} has the split {stated!r}; use {', '.join(SPLITS)}.")
        split = split_of(stated) or own_split
        if not label and split != "ood":
            continue
        if (file := lookup.one(cell, labels, split, label)) is None:
            missing.append(f"{cell} in line {row.line}")
            continue
        box = _box(where, row, roles) if roles.edges else None
        name = f"{file}#{boxes[file]}" if box else file
        split, group = split or words.split_in(file) or "train", row.at(roles.group).casefold()
        item = Item(name, label and part_name(label), split, group, box)
        earlier, line = found.setdefault((file, box), (item, row.line))
        boxes[file] += earlier is item
        if (earlier.part.casefold(), earlier.split) != (item.part.casefold(), item.split):
            raise DataError(
                f"{labels.name} gives {file!r} as {earlier.part!r} ({earlier.split}) in line "
                f"{line} and as {item.part!r} ({item.split}) in line {row.line}; keep one."
            )
    return [item for item, _ in found.values()], missing


def _box(where: str, row: Row, roles: Roles) -> Box:
    cells = [row.at(at) for at in roles.edges]
    left, top, right, bottom = edges = list(map(_number, cells))
    if not all(abs(edge) < 1e9 for edge in edges):
        raise DataError(f"{where} has the box {some(cells)}; give four numbers.")
    width, height = (_number(row.at(at)) for at in roles.size)
    is_frames = width >= right and height >= bottom and min(width, height) >= 1  # Not the box's.
    return Box(left, top, right, bottom, max(edges) > 1.5, (width, height) if is_frames else None)


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
