"""Reads the boxes of `--examples`: a table with a row for each part that a person has boxed."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sip17_line import tables
from sip17_line.vision.detections import Box
from sip17_tfds.errors import DataError, some

_EDGES = ("left", "top", "right", "bottom")
_NO, _YES = ("no", "false", "0"), ("", "yes", "true", "1")
_MOST_ROWS = 200


class Mark(NamedTuple):
    """A box in a photo, or at a second of a video, round a part or round something that is none."""

    file: str
    seconds: float | None
    box: Box
    is_part: bool = True


def read(path: str | os.PathLike[str]) -> list[Mark]:
    """Returns the rows of a CSV file, or raises `DataError` with the line that is wrong."""
    header, rows = tables.read(path, "--examples")
    if not {"file", *_EDGES} <= set(header):
        raise DataError(f"--examples={path} must start with file,seconds,left,top,right,bottom.")
    marks = [_mark(row, f"{path}, line {number}") for number, row in rows.items()]
    if not 0 < len(marks) <= _MOST_ROWS:
        raise DataError(f"--examples={path} has {len(marks):,} boxes; give 1 to {_MOST_ROWS}.")
    return marks


def among(marks: Sequence[Mark], paths: Mapping[str, Path], table: Path) -> list[Mark]:
    """Returns the marks that are in these files, each under its file's name.

    A mark names a file from the table's folder, or by the end of its path.

    Raises:
        DataError: A mark fits several files, or none fits any.
    """
    names: dict[str, str] = {}
    for file in dict.fromkeys(mark.file for mark in marks):
        end = Path(file.replace("\\", "/"))
        fits = [name for name, path in paths.items() if path.parts[-len(end.parts) :] == end.parts]
        exact = os.path.abspath(table.parent / end)  # noqa: PTH100 (Links are not followed.)
        fits = [name for name, path in paths.items() if str(path) == exact] or fits
        if len(fits) > 1:
            raise DataError(f"{file!r} in {table} may be {some(fits, 3)}; give its folder too.")
        names |= dict.fromkeys([file] * len(fits), *fits)
    if not names:
        listed = some(list(dict.fromkeys(mark.file for mark in marks)), 3)
        raise DataError(f"--examples={table} names {listed}, but none of {some(list(paths), 3)}.")
    return [mark._replace(file=names[mark.file]) for mark in marks if mark.file in names]


def by_frame(marks: Iterable[Mark]) -> dict[tuple[str, float | None], tuple[list[Box], list[Box]]]:
    """Returns the boxes round parts and round others, for each file and second."""
    frames: dict[tuple[str, float | None], tuple[list[Box], list[Box]]] = {}
    for mark in marks:
        frames.setdefault((mark.file, mark.seconds), ([], []))[not mark.is_part].append(mark.box)
    return frames


def _mark(row: dict[str, str], where: str) -> Mark:
    def number(name: str) -> float:
        try:
            value = float(row.get(name, "").replace(",", "."))
        except ValueError:
            value = math.nan
        if not abs(value) < 1e7 or (name == "seconds" and value < 0):
            raise DataError(f"{where}: {name} is {row.get(name, '')!r:.20}; give a number.")
        return value

    left, top, right, bottom = (round(number(name)) for name in _EDGES)
    if not (left < right and top < bottom and row.get("file", "").strip("./\\")):
        raise DataError(f"{where}: give a file, and left,top,right,bottom of a box in pixels.")
    if (part := row.get("part", "").casefold()) not in _NO + _YES:
        raise DataError(f"{where}: part is {part!r:.20}; give yes, no, or nothing.")
    seconds = number("seconds") if row.get("seconds") else None
    return Mark(row["file"], seconds, (left, top, right, bottom), part in _YES)
