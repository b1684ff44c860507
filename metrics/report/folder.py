"""The report's folder: refuses one that is someone else's, and replaces an earlier report."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

from metrics.errors import InputError
from sip17_core import folder as guard
from sip17_core.errors import Sip17Error
from sip17_core.files import atomic_write, read_json, write_json

PAGE, SUMMARY = "report.html", "summary.json"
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
    page = folder / PAGE
    try:
        with guard.claim(folder, _MARKER, {}):
            files = dict.fromkeys(_earlier_files(folder)) | contents.files
            own = sorted(name for name, data in files.items() if data is not None)
            write_json(folder / SUMMARY, contents.summary | {"files": own})
            for name, data in (files | {PAGE: contents.page.encode()}).items():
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


def _earlier_files(folder: Path) -> list[str]:
    """Returns those of the folder's files that an earlier report lists as its own."""
    with contextlib.suppress(Sip17Error, TypeError):
        listed = set(read_json(folder / SUMMARY).get("files", ()))
        present = (path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))
        return [name for name in present if name in listed]
    return []
