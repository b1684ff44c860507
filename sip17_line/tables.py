"""Reads a small CSV table as spreadsheets save it: any separator, encoding and case of heading."""

import codecs
import csv
import io
import os
from pathlib import Path

from sip17_tfds.errors import DataError

_MOST_BYTES = 2**21


def read(path: str | os.PathLike[str], flag: str) -> tuple[list[str], dict[int, dict[str, str]]]:
    """Returns the headings in lower case, and the cells of each row that has any, by its line."""
    if not os.path.isfile(path):  # noqa: PTH113 (`Path` raises where it may not look.)
        raise DataError(f"{flag}={path} is not a file; check the path.")
    with Path(path).open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise DataError(
            f"{flag}={path} is over {_MOST_BYTES >> 20} MB; check that it is the table."
        )
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:  # Excel's plain "CSV" on Windows.
        text = data.decode("cp1252", "replace")
    text = text.replace("\0", "").strip()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    try:
        lines = list(csv.reader(io.StringIO(text, newline=None), delimiter=separator))
    except csv.Error:
        lines = []
    header = [cell.strip().casefold() for cell in lines[0]] if lines else []
    filled = ((number, [*map(str.strip, cells)]) for number, cells in enumerate(lines[1:], 2))
    return header, {n: dict(zip(header, cells, strict=False)) for n, cells in filled if any(cells)}
