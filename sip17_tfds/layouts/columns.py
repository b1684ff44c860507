"""Finds a table's headings, and the role of each column."""

import itertools
from typing import Literal, NamedTuple

from sip17_tfds.catalog import part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import is_picture
from sip17_tfds.layouts import words
from sip17_tfds.layouts.lookup import Labels, Lookup

# What makes a table count as labels: `--labels`, any column that fits, or only the usual headings.
Evidence = Literal["flag", "any", "headings"]

FIRST_ROWS = 200
# Headings that need no flag, in lower case and without spaces or underscores.
_USUAL = {
    "image": "image imageid imagename imagepath imagefile img imgid imgname imgpath file filename "
    "filepath files filenames images path photo picture fname id name",
    "label": "label labels class classes classname classlabel labelname category target classid "
    "labelid categoryid",
    "split": "split set subset partition dataset usage",
    "group": "group groupid",
}
_HEADINGS = {role: text.split() for role, text in _USUAL.items()}
_EDGES = [text.split() for text in ("xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom")]
BOOLEANS = {"1": True, "1.0": True, "1,0": True, "true": True, "x": True, "yes": True}
BOOLEANS |= dict.fromkeys(("", "0", "0.0", "0,0", "false", "no"), False)


class Row(NamedTuple):
    """A row that is not empty, and the line on which it starts."""

    line: int
    cells: list[str]

    def at(self, column: int | None) -> str:
        """Returns a cell, or "" if the row has no such column."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Roles(NamedTuple):
    """The indices of the columns that are used."""

    image: int
    label: int | None
    one_hot: list[int]  # A column for each class, in place of `label`.
    split: int | None
    group: int | None
    edges: list[int]
    size: list[int | None]  # The frame's width and height.


def _key(heading: str) -> str:
    return "".join(words.tokens(part_name(heading))) or heading


def find_header(labels: Labels, rows: list[Row], lookup: Lookup) -> tuple[list[str], list[Row]]:
    """Returns the headings, which are numbers if the table has none, and the rows below them."""
    flagged = (getattr(labels.source, f"{role}_column") for role in _HEADINGS)
    known = {*itertools.chain(*_HEADINGS.values()), *map(_key, filter(None, flagged))}
    top = [row for row in rows[:FIRST_ROWS] if sum(map(bool, row.cells)) > 1]

    def is_heading(row: Row) -> bool:
        return not known.isdisjoint(map(_key, row.cells))

    def is_data(row: Row) -> bool:
        # A number in a title or a heading may also be a photo's name.
        cells = (cell for cell in row.cells if not (cell.isdecimal() and is_heading(row)))
        return any(cell and lookup.candidates(cell) for cell in cells)

    data = [is_data(row) for row in top] + [True]
    first = next((at for at in range(len(top)) if data[at] and data[at + 1]), len(top))
    seen = {cell for row in top[first:] for cell in enumerate(row.cells) if cell[1]}
    for row in reversed(top[:first]):
        # Rows whose photos are missing look like those below them.
        is_alike = any(
            (at, c) in seen or ("." in c and is_picture(c)) for at, c in enumerate(row.cells)
        )
        if is_heading(row) or not is_alike:
            return row.cells, [r for r in rows if r.line > row.line and r.cells != row.cells]
    width = max((len(row.cells) for row in top), default=0)
    return [str(n + 1) for n in range(width)], [r for r in rows if top and r.line >= top[0].line]


def find_roles(
    labels: Labels, header: list[str], rows: list[Row], lookup: Lookup, evidence: Evidence
) -> Roles | None:
    """Returns the columns, or None if the table holds no labels."""
    keys = [_key(heading) if heading else "" for heading in header]
    chosen = {role: _flagged(labels, header, role) for role in _HEADINGS}

    def free(role: str | None = None) -> list[int]:
        """Returns the columns without a role yet, or those of them with this one's headings."""
        found = [at for at in range(len(keys)) if at not in chosen.values()]
        return [at for at in found if keys[at] in _HEADINGS[role]] if role else found

    def names_photos(at: int) -> tuple[int, int, int]:
        cells = {row.at(at) for row in rows[:FIRST_ROWS]} - {""}
        found = [cell for cell in cells if lookup.candidates(cell)]
        rank = [*_HEADINGS["image"], keys[at]].index(keys[at])
        # A column that counts the rows fits photos that are numbered, but not as well as names.
        return sum(not cell.isdecimal() for cell in found), len(found) * bool(keys[at]), -rank

    if (image := chosen["image"]) is None:
        image = chosen["image"] = max(free(), key=names_photos, default=0)
    splits = [
        at for at in free("split") if keys[at] == "split" or any(split_of(r.at(at)) for r in rows)
    ]
    splits += [at for at in free() if at not in free("label") and _is_all_splits(rows, at)]
    for role, found in (("split", splits), ("group", free("group"))):
        if chosen[role] is None and found:
            chosen[role] = found[0]
    edges = next(([*map(keys.index, four)] for four in _EDGES if {*four} <= {*keys}), [])
    size = [keys.index(key) if key in keys else None for key in ("width", "height")]
    columns = Roles(image, chosen["label"], [], chosen["split"], chosen["group"], edges, size)
    if columns.label is not None:
        return columns

    rest = [at for at in free() if keys[at] and at not in edges]
    options = _same_classes(rows, free("label")) if free("label") else []
    if not options and (one_hot := _one_hot(rows, rest)):
        return columns._replace(one_hot=one_hot)
    if not options and evidence != "headings" and len(rest) == 1:
        repeats = len({row.at(rest[0]) for row in rows}) <= len(rows) / 2
        options = rest if repeats or evidence == "flag" else []
    if len(options) == 1 and evidence != "flag" and _lists_classes(rows, image, options[0]):
        return None
    if len(options) == 1:
        return columns._replace(label=options[0])
    if options or evidence == "flag" or (evidence == "any" and rest and names_photos(image)[0]):
        raise DataError(
            f"{labels.name} does not plainly have one column of classes; name one of "
            f"{some([header[at] for at in options or rest] or header, 20)} with --label_column."
        )
    return None


def _lists_classes(rows: list[Row], image: int, label: int) -> bool:
    """Returns whether each class has one row, whose number or count only looks like a photo."""
    is_numbered = all(row.at(image).isdecimal() for row in rows)
    return is_numbered and len({row.at(label) for row in rows}) == len(rows)


def _one_hot(rows: list[Row], columns: list[int]) -> list[int]:
    """Returns the columns of 0 and 1 if they are classes, of which most rows mark one."""
    one_hot = [at for at in columns if all(row.at(at).lower() in BOOLEANS for row in rows)]
    one_hot = [at for at in one_hot if any(row.at(at) for row in rows)]
    single = sum(sum(BOOLEANS[row.at(at).lower()] for at in one_hot) == 1 for row in rows)
    # With `checked` always 1 and `blurry` always 0, each row has one mark too.
    is_constant = len({tuple(row.at(at) for at in one_hot) for row in rows}) == 1
    is_notes = is_constant and len(one_hot) < len(columns)
    return one_hot if len(one_hot) > 1 and single > len(rows) / 2 and not is_notes else []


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


def _same_classes(rows: list[Row], columns: list[int]) -> list[int]:
    """Returns the column of names if the others only number the same classes, else all."""
    together = {tuple(row.at(at) for at in columns) for row in rows}
    if any(len(set(column)) != len(together) for column in zip(*together, strict=True)):
        return columns
    return [min(columns, key=lambda at: sum(row.at(at).isdecimal() for row in rows))]


def split_of(cell: str) -> str:
    """Returns the split that a cell names, or ""."""
    split, rest = words.split_and_rest(cell, rarer=True)
    return "" if rest else split


def _is_all_splits(rows: list[Row], column: int) -> bool:
    first = (split_of(row.at(column)) for row in rows[:FIRST_ROWS])
    found = {*map(split_of, {row.at(column) for row in rows})} if all(first) else set()
    return "train" in found and "" not in found
