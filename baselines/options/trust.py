"""Remembers the Python files that this user has trained with.

A run folder names the file of its method, and may come from anyone. So the record of what may be
run lies outside it, in the user's own folder.
"""

import contextlib
import hashlib
import os
from pathlib import Path


def remember(file: Path) -> None:
    """Trusts `file` in its place however it is edited, and its present text wherever it moves."""
    with contextlib.suppress(OSError):  # Without a home to write to, it has to be named again.
        for mark in _marks(file):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def is_trusted(file: Path) -> bool:
    """Returns whether this user has trained with `file`."""
    return any(mark.exists() for mark in _marks(file))


def _marks(file: Path) -> list[Path]:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    traits = {"path": os.fsencode(file.resolve()), "text": file.read_bytes()}
    return [
        state / "sip17" / "trusted" / f"{name}_{hashlib.sha256(trait).hexdigest()}"
        for name, trait in traits.items()
    ]
