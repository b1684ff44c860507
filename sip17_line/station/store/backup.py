"""A station's state as one zip file, made while it runs, and the way back from one."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from sip17_core import files, folder
from sip17_core.errors import InputError
from sip17_line.station.store import exports, integrity, migrations
from sip17_line.station.store.database import STORE

MARKER = "station.json"
REPLACED = "replaced"

# Beside the store. The last is only in a station that has not been upgraded yet.
_KEPT = (MARKER, exports.FOLDER, migrations.TAUGHT)


@contextlib.contextmanager
def snapshot(state_dir: Path, scratch: Path) -> Iterator[dict[str, Path]]:
    """Yields the files of a backup by their names, with the store as of one moment.

    Raises:
        InputError: The folder holds no station, or its store is damaged.
    """
    path = state_dir / STORE
    if not (path.is_file() and (state_dir / MARKER).is_file()):
        raise InputError(f"{state_dir} holds no station; give the --state_dir of sip17 serve.")
    if integrity.has_foreign_log(path):
        raise InputError(f"{path} was copied over another; start the station once, and try again.")
    with tempfile.TemporaryDirectory(prefix=".backup", dir=scratch) as own:
        copy = Path(own, STORE)
        try:
            with (
                contextlib.closing(integrity.connect(path, "ro")) as source,
                contextlib.closing(integrity.connect(copy, "rwc")) as target,
            ):
                source.backup(target)
                target.executescript("PRAGMA application_id = 0; PRAGMA journal_mode = DELETE;")
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be copied ({error}); check both disks.") from error
        if damage := integrity.damage(copy):
            raise InputError(f"{damage}, so no backup is made; restore an earlier one.")
        kept = (
            file for name in _KEPT for file in (state_dir / name, *(state_dir / name).rglob("*"))
        )
        named = {f.relative_to(state_dir).as_posix(): f for f in kept if f.is_file()}
        yield {STORE: copy} | {n: f for n, f in named.items() if not files.PARTIAL.search(n)}


def write(state_dir: Path, output: Path) -> None:
    """Writes a backup, which appears when it is whole."""
    with (
        files.atomic_write(output) as file,
        snapshot(state_dir, output.absolute().parent) as named,
        zipfile.ZipFile(file, "w", strict_timestamps=False) as archive,
    ):
        for name, path in named.items():
            with contextlib.suppress(FileNotFoundError):  # A version has just been deleted.
                archive.write(path, name)


def restore(backup: Path, state_dir: Path) -> Path | None:
    """Makes a folder the station that a backup holds, and returns where its contents went, if any.

    Args:
        backup: A zip file from `write`, or a copy of a stopped station's folder.
        state_dir: New, empty, or that of a station which is stopped.

    Raises:
        Sip17Error: The backup is damaged or too new, or a station is running. Nothing is changed.
    """
    if backup.resolve() == state_dir.resolve():
        raise InputError(f"{backup} is also --state_dir; give the backup, and where it is to go.")
    others = [path for path in state_dir.glob("[!.]*") if path.name not in (REPLACED, "lost+found")]
    if others and not any(path.name.startswith((MARKER, STORE)) for path in others):
        raise InputError(f"{state_dir} holds other files, such as {others[0].name}; use another.")
    with (
        folder.locked(state_dir, "--state_dir"),
        tempfile.TemporaryDirectory(prefix=".restore", dir=state_dir) as own,
    ):
        staged = _staged(backup, Path(own))
        old, aside = [p for p in others if p.name.startswith((STORE, *_KEPT))], state_dir / REPLACED
        if old:
            aside.mkdir(exist_ok=True)
            aside = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=aside))
        # The store goes first and comes last, so no station starts on half of a restore.
        for path in sorted(old, key=lambda path: not path.name.startswith(STORE)):
            path.rename(aside / path.name)
        (staged / exports.FOLDER).mkdir(exist_ok=True)
        for name in (*_KEPT, STORE):
            if (staged / name).exists():
                (staged / name).rename(state_dir / name)
    return aside if old else None


def _staged(backup: Path, scratch: Path) -> Path:
    """Returns a folder with a backup's files, once they are all on the disk and sound."""
    staged = scratch / "staged"
    if backup.is_dir():
        with snapshot(backup, scratch) as named:
            for name, path in named.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, staged / name)
    else:
        try:
            with zipfile.ZipFile(backup) as archive:
                if not {STORE, MARKER} <= set(archive.namelist()):
                    raise InputError(f"{backup} holds no station; give a file from sip17 backup.")
                archive.extractall(staged)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise files.damaged(backup, str(error)) from error
    if damage := integrity.damage(staged / STORE):
        raise InputError(f"In {backup}, {damage}; restore another backup.")
    with contextlib.closing(integrity.connect(staged / STORE, "ro")) as store:
        migrations.check(store, backup)
    for path in filter(Path.is_file, staged.rglob("*")):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    return staged
