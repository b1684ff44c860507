"""Locks an output folder for one process, and refuses one that was made with other settings."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from sip17_core import files
from sip17_core.errors import FolderError
from sip17_core.formats import Format

Identity = Mapping[str, Any]

_IDENTITY = Format(dict[str, Any])
_LOCK = ".lock"
_IGNORED = {_LOCK, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


@contextlib.contextmanager
def claim(
    folder: Path,
    marker: str,
    identity: Identity,
    before: Identity | None = None,
    flag: str = "--output_dir",
) -> Iterator[None]:
    """Locks `folder` for some work, which may have been begun, and removes half-written files.

    Args:
        folder: Made if it is missing.
        marker: The name of the JSON file in which the folder keeps its identity.
        identity: Flat settings that must be the same for the work to go on.
        before: The value that a setting has in a folder from before it existed.
        flag: What named the folder, for messages.

    Raises:
        FolderError: The folder holds other files or other work, or another process has it.
    """
    check(folder, marker, identity, before, flag)
    with locked(folder, flag):
        # Again, because another process may have come and gone before the lock was ours.
        if not check(folder, marker, identity, before, flag):
            _IDENTITY.write_json(folder / marker, identity)
        _remove_partial_files(folder)
        yield


@contextlib.contextmanager
def locked(folder: Path, flag: str) -> Iterator[None]:
    """Makes and locks a folder, whatever it holds, or raises `FolderError` if another has it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise FolderError(
            f"Another process is writing to {folder}; wait for it, or use another {flag}."
        ) from None
    try:
        yield
    finally:
        lock.release()


def check(
    folder: Path,
    marker: str,
    identity: Identity,
    before: Identity | None = None,
    flag: str = "--output_dir",
) -> bool:
    """Returns whether the folder holds this work, and False if it holds nothing. Writes nothing.

    It takes the arguments of `claim`, and raises `FolderError` where that would.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise FolderError(f"{nearest} is a file; give a folder as {flag}.")
    names = sorted(os.listdir(folder)) if nearest == folder else []  # noqa: PTH208
    if marker in names:
        if changes := _changes(folder / marker, identity, before or {}):
            more = f", and {len(changes) - 4} more" if len(changes) > 4 else ""
            raise FolderError(
                f"{folder} was made with other settings ({'; '.join(changes[:4])}{more}); "
                f"use another {flag}."
            )
        return True
    others = [n for n in names if n not in _IGNORED and not n.startswith(f"{marker}.")]
    if others:
        raise FolderError(
            f"{folder} holds other files, such as {others[0]}; use a new or empty {flag}."
        )
    return False


def _changes(marker: Path, identity: Identity, before: Identity) -> list[str]:
    if not identity:  # Such a marker may be an empty file.
        return []
    wanted, unstated = json.loads(json.dumps([identity, before]))
    stored = unstated | _IDENTITY.read_json(marker)
    return [
        f"{name} is {stored.get(name)} there and {wanted.get(name)} here"
        for name in wanted | stored
        if stored.get(name) != (unstated | wanted).get(name)
    ]


def _remove_partial_files(folder: Path) -> None:
    """Removes what killed writers left. A folder inside that has a lock sees to itself."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not Path(parent, name, _LOCK).exists()]
        for name in filter(files.PARTIAL.search, names):
            Path(parent, name).unlink(missing_ok=True)
