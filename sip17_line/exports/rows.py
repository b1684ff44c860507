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

from sip17_core import files
from sip17_core.errors import UsageError
from sip17_line.exports.classifier import Decision
from sip17_line.reasons import Reason

FORMATS = ("csv", "jsonl")
_COLUMNS = [field.name for field in dataclasses.fields(Decision)]
# How the rows of any release begin. Newer columns follow these.
_STARTS = (",".join(_COLUMNS[:9]).encode(), b'{"decision": "')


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
        if start and not start.startswith(_STARTS):
            raise UsageError(
                f"--output={output} holds something other than decisions; name another file."
            )
    elif output.exists():  # A pipe or a device, which must not be replaced by a file.
        return output.open("wb")
    return _sole_writer(output)


@contextlib.contextmanager
def _sole_writer(output: Path) -> Iterator[BinaryIO]:
    import filelock  # Its imports would delay an answer on standard output.

    path = output.resolve()
    marker = path.with_name(f".{path.name[:200]}.lock")
    lock = filelock.FileLock(marker)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(
            f"Another process is writing to {output}; wait for it, or use another --output."
        ) from None
    except OSError as error:
        error.filename = str(output)
        raise
    try:
        with files.atomic_write(path, rescue=True) as file:
            yield file
    finally:
        with contextlib.suppress(OSError):  # Windows keeps an open file, until it is released.
            marker.unlink()
        lock.release()


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    # With its default line ending, `csv` quotes a cell that holds either kind of line break.
    csv.writer(line).writerow(map(_cell, cells))
    return line.getvalue().removesuffix("\r\n") + "\n"


def _cell(value: object) -> object:
    if isinstance(value, tuple | list | dict | Reason):
        return json.dumps(_plain(value), ensure_ascii=False) if value else None
    return files.spreadsheet_text(value) if isinstance(value, str) else value


def _json_line(row: Decision) -> str:
    return json.dumps(_plain(row)) + "\n"


def _plain(value: object) -> object:
    if isinstance(value, Decision):  # The decision comes first, by which `_open` knows the file.
        return _plain({"decision": value.decision} | vars(value))
    if isinstance(value, Reason):
        return vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value if value == value else None  # NaN is not JSON.
