"""Whether a store may be written to.

SQLite applies any write-ahead log that lies beside a file. After a backup is copied over a station
that was killed, that is another file's log, and ruins it. So a seal beside the file says whose the
log is while the station runs, and after a clean stop what the file was like.
"""

import contextlib
import dataclasses
import logging
import sqlite3
import time
from pathlib import Path

from sip17_core.errors import InputError
from sip17_core.formats import Format

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Seal:
    owner: int | None = None
    stamp: tuple[int, int] | None = None


_FORMAT = Format(_Seal)


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """Opens a file as `ro`, `rw` or `rwc`, with no transaction unless one is begun."""
    address = f"{path.absolute().as_uri()}?mode={mode}"
    connection = sqlite3.connect(address, isolation_level=None, check_same_thread=False, uri=True)
    connection.row_factory = sqlite3.Row
    return connection


def log_of(path: Path) -> Path:
    """Returns a file's write-ahead log."""
    return Path(f"{path}-wal")


def inspect(path: Path) -> str | None:
    """Sets a log aside that is another file's, and returns what is wrong with the file, if any."""
    seal, log = _seal(path), log_of(path)
    if has_foreign_log(path):
        aside = log.rename(f"{log}.{time.strftime('%Y%m%d-%H%M%S')}")
        Path(f"{path}-shm").unlink(missing_ok=True)
        _log.warning(f"{path} has been replaced. The log of the earlier one is now {aside}.")
    return None if seal and seal.stamp == _stamp(path) else damage(path)


def has_foreign_log(path: Path) -> bool:
    """Returns whether the log that lies beside a file was written for another."""
    if not ((seal := _seal(path)) and _has_frames(log_of(path))):
        return False
    # Not with `open`: closing that would drop the locks that SQLite holds in this process.
    alone = connect(path, "ro&immutable=1")
    with contextlib.closing(alone), contextlib.suppress(sqlite3.DatabaseError):
        return seal.owner != alone.execute("PRAGMA application_id").fetchone()[0]
    return False


def damage(path: Path) -> str | None:
    """Reads all of a file, and returns what is wrong with it, if anything."""
    try:
        with contextlib.closing(connect(path, "ro")) as reader:
            found = reader.execute("PRAGMA quick_check(1)").fetchone()[0]
            found = found if path.stat().st_size else "it is empty"
    except sqlite3.OperationalError as error:
        raise InputError(f"{path} cannot be opened ({error}); check the disk.") from error
    except sqlite3.DatabaseError as error:
        found = str(error)
    return None if found == "ok" else f"{path.name} is damaged ({found.splitlines()[-1][:100]})"


def unmark(path: Path) -> None:
    """Takes the seal off, so that whatever log there is counts as the file's own."""
    _seal_of(path).unlink(missing_ok=True)


def mark_open(path: Path, owner: int) -> None:
    """Says that the log belongs to the file whose header holds this number."""
    _FORMAT.write_json(_seal_of(path), _Seal(owner))


def mark_closed(path: Path) -> None:
    """Says that a file is sound and has no log, unless a reader or a full disk has left one."""
    if not _has_frames(log_of(path)):
        _FORMAT.write_json(_seal_of(path), _Seal(stamp=_stamp(path)))


def _seal_of(path: Path) -> Path:
    return Path(f"{path}-seal")


def _seal(path: Path) -> _Seal | None:
    with contextlib.suppress(InputError):
        return _FORMAT.read_json(_seal_of(path))
    return None


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


def _has_frames(log: Path) -> bool:
    return log.exists() and log.stat().st_size > 0
