"""Reads labels from a CSV or TSV table, as a spreadsheet saves it."""

import collections
import csv
import io
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from sip17_tfds import words
from sip17_tfds.catalog import Box, Found, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import MAX_FILES, is_picture
from sip17_tfds.image_folder.lookup import Labels, Lookup

_SEPARATORS = ",;\t|"
_FIRST_ROWS = 200
# Headings that need no flag, in lower case and without spaces or underscores.
_PLAIN = {
    "image": "image imageid imagename imagepath imagefile img imgid imgname imgpath file filename "
    "filepath files filenames images path photo picture fname id name",
    "label": "label labels class classes classname classlabel labelname category target classid "
    "labelid categoryid",
    "split": "split set subset partition dataset usage",
    "group": "group groupid",
}
_HEADINGS = {role: text.split() for role, text in _PLAIN.items()}
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_MARKS = {"1": True, "1.0": True, "1,0": True, "true": True, "x": True, "yes": True}
_MARKS |= dict.fromkeys(("", "0", "0.0", "0,0", "false", "no"), False)
_OUR_DECISIONS = ["path", "label", "decision"]


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class _Columns(NamedTuple):
    image: int
    label: int | None
    marks: list[int]  # A column for each class, in place of `label`.
    split: int | None
    group: int | None
    edges: list[int]


def read(labels: Labels, lookup: Lookup, is_named: bool) -> Found | None:
    """Returns the photos that a table labels, or None if it is about something else.

    Args:
        labels: The table.
        lookup: The photos.
        is_named: Whether the user said that this holds labels, so that their lack is an error.
    """
    text = labels.text()
    starts = {mark: _start(labels, text, mark, lookup) for mark in _SEPARATORS}
    separator = max(starts, key=starts.__getitem__)
    if not starts[separator]:
        return None
    rows = list(itertools.islice(_rows(labels, text, separator), MAX_FILES + 1))
    if len(rows) > MAX_FILES:
        raise DataError(f"{labels.name} has over {MAX_FILES:,} rows; use a part of it.")
    header, rows = _header(labels, rows, lookup)
    if header[:3] == _OUR_DECISIONS and not is_named:
        return None
    columns = _columns(labels, header, rows, lookup, is_named)
    if columns is None:
        return None
    items, missing = _items(labels, header, rows, columns, lookup)
    used = {"label": columns.label, "split": columns.split, "group": columns.group}
    told = [f"{role} in {header[at]!r}" for role, at in used.items() if at is not None]
    told += ["a column for each class"] * bool(columns.marks) + ["boxes"] * bool(columns.edges)
    layout = f"the table {labels.name.rpartition('/')[2]!r} ({', '.join(told)})"
    return Found(items, layout, labels.missing(missing))


def _rows(labels: Labels, text: str, separator: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{labels.name}, line {line}: {error}; check its quotes.") from None


def _start(labels: Labels, text: str, separator: str, lookup: Lookup) -> int:
    """Returns how many of the first rows name a photo and say more, with this separator."""
    rows = itertools.islice(_rows(labels, text[: 2**16], separator), _FIRST_ROWS)
    return sum(len(row.cells) > 1 and _names_photo(row, lookup) for row in rows)


def _names_photo(row: _Row, lookup: Lookup) -> bool:
    return any(cell and lookup.candidates(cell) for cell in row.cells)


def _key(heading: str) -> str:
    return "".join(words.tokens(part_name(heading))) or heading


def _header(labels: Labels, rows: list[_Row], lookup: Lookup) -> tuple[list[str], list[_Row]]:
    """Returns the headings, which are numbers if the table has none, and the rows below them."""
    flagged = (getattr(labels.source, f"{role}_column") for role in _HEADINGS)
    known = {*itertools.chain(*_HEADINGS.values()), *map(_key, filter(None, flagged))}
    top = [row for row in rows[:_FIRST_ROWS] if sum(map(bool, row.cells)) > 1]

    def is_heading(row: _Row) -> bool:
        return not known.isdisjoint(map(_key, row.cells))

    def is_data(row: _Row) -> bool:
        # A number in a title or a heading may also be a photo's name.
        cells = (cell for cell in row.cells if not (cell.isdecimal() and is_heading(row)))
        return any(cell and lookup.candidates(cell) for cell in cells)

    data = [is_data(row) for row in top] + [True]
    first = next((at for at in range(len(top)) if data[at] and data[at + 1]), len(top))
    seen = {cell for row in top[first:] for cell in enumerate(row.cells) if cell[1]}
    for row in reversed(top[:first]):
        # Rows whose photos are missing look like those below them.
        is_alike = any(cell in seen or _is_file(cell[1]) for cell in enumerate(row.cells))
        if is_heading(row) or not is_alike:
            return row.cells, [r for r in rows if r.line > row.line and r.cells != row.cells]
    width = max((len(row.cells) for row in top), default=0)
    return [str(n + 1) for n in range(width)], [r for r in rows if top and r.line >= top[0].line]


def _is_file(cell: str) -> bool:
    return "." in cell and is_picture(cell)


def _columns(
    labels: Labels, header: list[str], rows: list[_Row], lookup: Lookup, is_named: bool
) -> _Columns | None:
    keys = [_key(heading) if heading else "" for heading in header]
    chosen = {role: _flagged(labels, header, role) for role in _HEADINGS}

    def plain(role: str) -> list[int]:
        free = (at for at in range(len(keys)) if at not in chosen.values())
        return [at for at in free if keys[at] in _HEADINGS[role]]

    def photos(at: int) -> tuple[int, int, bool]:
        cells = {row.at(at) for row in rows[:_FIRST_ROWS]} - {""}
        found = [cell for cell in cells if lookup.candidates(cell)]
        # A column that counts the rows fits photos that are numbered, but not as well as names.
        return sum(not cell.isdecimal() for cell in found), len(found) * bool(keys[at]), at in named

    named = plain("image")
    if chosen["image"] is None:
        free = [at for at in range(len(keys)) if at not in chosen.values()]
        chosen["image"] = max(free, key=photos, default=0)
    image = chosen["image"] or 0
    for role in ("split", "group"):
        found = [at for at in plain(role) if role == "group" or _holds_splits(rows, at)]
        if chosen[role] is None and (found := found or [*plain(role)] * ("split" in keys)):
            chosen[role] = found[0]
    edges = [keys.index(edge) for edge in _EDGES] if set(_EDGES) <= set(keys) else []
    rest = [at for at, key in enumerate(keys) if key and at not in (*chosen.values(), *edges)]
    marks, options = [], plain("label")
    if chosen["label"] is None and not options:
        marks = [at for at in rest if all(row.at(at).lower() in _MARKS for row in rows)]
        marks = [at for at in marks if any(row.at(at) for row in rows)]
        is_exclusive = sum(sum(_MARKS[r.at(at).lower()] for at in marks) == 1 for r in rows)
        marks = marks if len(marks) > 1 and is_exclusive > len(rows) / 2 else []
        repeats = len(rest) == 1 and len({row.at(rest[0]) for row in rows}) <= len(rows) / 2
        options = rest if not marks and (repeats or (is_named and len(rest) == 1)) else []
    if chosen["label"] is None and not marks:
        if len(options) > 1:
            options = _same_classes(rows, options)
        if len(options) != 1:
            if not (is_named or options or (rest and photos(image)[0])):
                return None
            raise DataError(
                f"{labels.name} does not plainly have one column of classes; name one of "
                f"{some((header[at] for at in options or rest), 20)} with --label_column."
            )
        chosen["label"] = options[0]
    return _Columns(image, chosen["label"], marks, chosen["split"], chosen["group"], edges)


def _flagged(labels: Labels, header: list[str], role: str) -> int | None:
    wanted = getattr(labels.source, f"{role}_column")
    if wanted is None:
        return None
    found = [at for at, heading in enumerate(header) if heading and _key(heading) == _key(wanted)]
    if len(found) != 1:
        raise DataError(
            f"--{role}_column={wanted} names {len(found)} columns of {labels.name}; "
            f"choose one of {some(filter(None, header), 20)}."
        )
    return found[0]


def _same_classes(rows: list[_Row], columns: list[int]) -> list[int]:
    """Returns the column of names if the others only number the same classes, else all."""
    together = {tuple(row.at(at) for at in columns) for row in rows}
    if any(len(set(column)) != len(together) for column in zip(*together, strict=True)):
        return columns
    return [min(columns, key=lambda at: sum(row.at(at).isdecimal() for row in rows))]


def _split_of(cell: str) -> str:
    split, rest = words.split_and_rest(cell, rarer=True)
    return "" if rest else split


def _holds_splits(rows: list[_Row], column: int) -> bool:
    return any(_split_of(cell) for cell in {row.at(column) for row in rows})


def _items(
    labels: Labels, header: list[str], rows: list[_Row], columns: _Columns, lookup: Lookup
) -> tuple[list[Item], list[str]]:
    """Returns the labelled photos, and the cells that name none."""
    found: dict[tuple[str, Box | None], tuple[Item, int]] = {}
    missing, boxes, own_split = [], collections.Counter[str](), labels.split
    for row in rows:
        where, cell = f"{labels.name}, line {row.line}", row.at(columns.image)
        # A quote that is never closed takes all later rows into one cell.
        is_open = row is rows[-1] and any(text.count("\n") > 1 for text in row.cells)
        if any(row.cells[len(header) :]) or is_open:
            raise DataError(f"{where} does not fit the headings; check its separators and quotes.")
        marked = [header[at] for at in columns.marks if _MARKS[row.at(at).lower()]]
        if len(marked) > 1:
            raise DataError(f"{where} marks {some(marked)}; give each image one class.")
        label, stated = "".join(marked) or row.at(columns.label), row.at(columns.split)
        if stated and not _split_of(stated):
            raise DataError(
                f"{where} has the split {stated!r}; use train, validation, test or ood."
            )
        split = _split_of(stated) or own_split
        if not label and split != "ood":
            continue
        if (file := lookup.one(cell, labels, split, label)) is None:
            missing.append(f"{cell} in line {row.line}")
            continue
        box = _box(where, [row.at(at) for at in columns.edges]) if columns.edges else None
        name = f"{file}#{boxes[file]}" if box else file
        split, group = split or words.split_in(file) or "train", row.at(columns.group).casefold()
        item = Item(name, label and part_name(label), split, group, box)
        earlier, line = found.setdefault((file, box), (item, row.line))
        boxes[file] += earlier is item
        if (earlier.part.casefold(), earlier.split) != (item.part.casefold(), item.split):
            raise DataError(
                f"{labels.name} gives {file!r} as {earlier.part!r} ({earlier.split}) in line "
                f"{line} and as {item.part!r} ({item.split}) in line {row.line}; keep one."
            )
    return [item for item, _ in found.values()], missing


def _box(where: str, cells: list[str]) -> Box:
    try:
        edges = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        edges = [math.nan]
    if not all(abs(edge) < 1e9 for edge in edges):
        raise DataError(f"{where} has the box {some(cells)}; give four numbers.")
    return Box(*edges, in_pixels=max(edges) > 1.5)  # type: ignore[misc]
