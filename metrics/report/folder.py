"""The report's folder: refuses one that is someone else's, and replaces an earlier report."""

from pathlib import Path
from typing import Any, NamedTuple

from metrics.errors import InputError
from sip17_core import folder as guard
from sip17_core.files import atomic_write, write_json

_MARKER = ".sip17 report"


class Contents(NamedTuple):
    """A report. In `files`, None marks one that it lacks but an earlier report may have left."""

    page: str
    summary: dict[str, Any]
    files: dict[str, bytes | None]


def check(folder: Path) -> None:
    """Raises `InputError` unless the folder is new, empty or a report's."""
    guard.check(folder, _MARKER, {})


def write(folder: Path, contents: Contents) -> Path:
    """Writes each file atomically, the page last, and returns the page's path."""
    page = folder / "report.html"
    try:
        with guard.claim(folder, _MARKER, {}):
            write_json(folder / "summary.json", contents.summary)
            for name, data in (contents.files | {page.name: contents.page.encode()}).items():
                if data is None:
                    (folder / name).unlink(missing_ok=True)
                    continue
                with atomic_write(folder / name) as file:
                    file.write(data)
    except OSError as error:
        raise InputError(
            f"{folder} cannot hold the report ({error.strerror or error}); choose another folder."
        ) from error
    return page
