"""Gives one process an output folder, unless the folder holds something else."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from baselines.errors import UsageError
from metrics import files

FORMAT_VERSION = 1
_LOCK = ".lock"
_HARMLESS = {_LOCK, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


@contextlib.contextmanager
def claim(folder: Path, marker: str, identity: Mapping[str, Any]) -> Iterator[None]:
    """Locks `folder` for the work that `identity` describes, which may have been begun before.

    Args:
        folder: Made if it is missing.
        marker: The name of the JSON file in which the folder keeps its identity.
        identity: Flat settings that must be the same for the work to go on.

    Raises:
        UsageError: The folder holds other files or other work, or another process has it.
    """
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; give a folder as --output_dir.")
    folder.mkdir(parents=True, exist_ok=True)
    _check(folder, marker, identity)
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(
            f"Another process is writing to {folder}; wait for it, or use another --output_dir."
        ) from None
    try:
        # Again, because another process may have come and gone before the lock was ours.
        if not _check(folder, marker, identity):
            files.write_json(folder / marker, {"format_version": FORMAT_VERSION, **identity})
        yield
    finally:
        lock.release()


def _check(folder: Path, marker: str, identity: Mapping[str, Any]) -> bool:
    """Returns whether the folder holds this work, and False if it holds nothing."""
    names = sorted(path.name for path in folder.iterdir())
    if marker in names:
        stored = files.read_json(folder / marker, FORMAT_VERSION)
        wanted = json.loads(json.dumps(identity))
        changes = [
            f"{name} is {stored.get(name)} there and {value} here"
            for name, value in wanted.items()
            if stored.get(name) != value
        ]
        if changes:
            more = f", and {len(changes) - 4} more" if len(changes) > 4 else ""
            raise UsageError(
                f"{folder} was made with other settings ({'; '.join(changes[:4])}{more}); "
                "use another --output_dir."
            )
        return True
    others = [n for n in names if n not in _HARMLESS and not n.startswith(f"{marker}.")]
    if others:
        raise UsageError(
            f"{folder} holds other files, such as {others[0]}; use a new or empty --output_dir."
        )
    return False
