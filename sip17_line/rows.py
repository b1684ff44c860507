"""Streams decisions as CSV or JSON Lines."""

import contextlib
import csv
import dataclasses
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from metrics import files
from metrics.errors import UsageError
from sip17_line.classifier import Decision

FORMATS = ("csv", "jsonl")
_COLUMNS = [field.name for field in dataclasses.fields(Decision)]


@contextlib.contextmanager
def writer(output: Path | None, form: str) -> Iterator[Callable[[Decision], None]]:
    """Yields a function that writes one row in UTF-8, at once.

    Args:
        output: A file, which appears only when the block has ended well, or None for standard
            output. It may replace earlier decisions, and nothing else.
        form: One of `FORMATS`.
    """
    with _open(output) as file:
        header = _csv_line(_COLUMNS) if form == "csv" else ""

        def write(row: Decision) -> None:
            nonlocal header
            line = _csv_line(vars(row).values()) if form == "csv" else _json_line(row)
            file.write((header + line).encode(errors="backslashreplace"))
            file.flush()
            header = ""

        yield write


def _open(output: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    if output is None:
        return contextlib.nullcontext(sys.stdout.buffer)
    if output.is_dir():
        raise UsageError(f"--output={output} is a folder; name a file.")
    if output.is_file():
        with output.open("rb") as file:
            start = file.read(200)
        ours = start.startswith((_csv_line(_COLUMNS).encode(), b'{"decision": "'))
        if start and not ours:
            raise UsageError(
                f"--output={output} holds something other than decisions; name another file."
            )
    elif output.exists():  # A pipe or a device, which must not be replaced by a file.
        return output.open("wb")
    return files.atomic_write(output.resolve())


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    # With its default line ending, `csv` quotes a cell that holds either kind of line break.
    csv.writer(line).writerow(files.spreadsheet_text(c) if isinstance(c, str) else c for c in cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _json_line(row: Decision) -> str:
    # The decision comes first, by which `_open` knows the file again. NaN is not JSON.
    values = {"decision": row.decision} | {k: v if v == v else None for k, v in vars(row).items()}
    return json.dumps(values) + "\n"
