"""The report's folder: refuses one that is someone else's, and replaces an earlier report."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from metrics.errors import InputError
from metrics.files import atomic_write, write_json

# Written before anything else, so that a half-written report is still known to be one.
_MARKER = ".sip17-report"
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Contents(NamedTuple):
    """A report. In `files`, None marks one that it lacks but an earlier report may have left."""

    page: str
    summary: dict[str, Any]
    files: dict[str, bytes | None]


def check(folder: Path) -> None:
    """Raises `InputError` unless the folder is new, empty or a report's."""
    try:
        names = {path.name for path in folder.iterdir()} - _CLUTTER
    except FileNotFoundError:
        return
    except OSError as error:
        raise _unwritable(folder, error) from error
    if names and _MARKER not in names:
        raise InputError(
            f"{folder} holds files that are not a report's, such as {min(names)}; "
            "choose a new or empty folder."
        )


def write(folder: Path, contents: Contents) -> Path:
    """Writes each file atomically, the page last, and returns the page's path."""
    page = folder / "report.html"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARKER).touch()
        write_json(folder / "summary.json", contents.summary)
        for name, data in (contents.files | {page.name: contents.page.encode()}).items():
            if data is None:
                (folder / name).unlink(missing_ok=True)
                continue
            with atomic_write(folder / name) as file:
                file.write(data)
    except OSError as error:
        raise _unwritable(folder, error) from error
    return page


def _unwritable(folder: Path, error: OSError) -> InputError:
    reason = os.strerror(error.errno) if error.errno else error
    return InputError(f"{folder} cannot hold the report ({reason}); choose another folder.")
