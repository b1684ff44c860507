"""The station's one SQLite file. A decision and its image are one transaction."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from sip17_core import files
from sip17_core.errors import InputError
from sip17_line.station.tables import MIGRATIONS

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_LOG_BYTES = 2**23  # Beyond this the write-ahead log is moved into the file.


class Database:
    """One writer at a time, and readers that never wait for it. Any thread may use it.

    Attributes:
        damage: What is wrong with the file, from the time that a query has met it.
        lock: Whoever holds it can `write` without waiting.
    """

    def __init__(self, path: Path, is_new: bool = True) -> None:
        """Opens the file, and raises `InputError` if it is damaged or too new.

        Args:
            path: The file.
            is_new: Whether it may be missing or empty, and is then to be made.
        """
        self.path, self.lock, self._local = path, threading.RLock(), threading.local()
        self.damage: str | None = None
        self._remembered: dict[str, bytes] = {}
        if not (is_new or (path.exists() and path.stat().st_size)):
            raise InputError(
                f"{path} is missing or empty, although this station has run; restore it from a "
                "backup, or start anew with another --state_dir."
            )
        try:
            self._writer = self._connect("rwc")
            self._migrate()
        except sqlite3.OperationalError as error:
            raise InputError(f"{path} cannot be opened ({error}); check the disk.") from error
        except sqlite3.DatabaseError as error:
            raise files.damaged(path, str(error)) from error
        self._wal = Path(f"{path}-wal")
        self._files = {file: file.stat().st_ino for file in (path, self._wal) if file.exists()}

    def rows(self, query: str, *values: Any) -> Sequence[sqlite3.Row]:
        """Returns the rows of a query, and none where they lie in a damaged part of the file."""
        try:
            if not hasattr(self._local, "reader"):
                self._local.reader = self._connect()
            return self._local.reader.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            if not (self._is_damage(error) or self._is_gone()):
                raise
            return []

    def value(self, query: str, *values: Any) -> Any:
        """Returns the first value of a query's first row, or None."""
        return next((row[0] for row in self.rows(query, *values)), None)

    @contextlib.contextmanager
    def write(self, flush: bool = False) -> Iterator[sqlite3.Connection]:
        """Yields a transaction. Once it has ended, it survives the death of this process.

        Args:
            flush: Whether to wait for the disk, so that it survives a power cut too. Otherwise
                it does from the next `sync` on.

        Raises:
            sqlite3.Error: The disk is full, or the file is damaged or gone.
        """
        with self.lock:
            if self._is_gone():  # SQLite would go on writing where nobody can read it.
                raise sqlite3.DatabaseError(self.damage)
            if flush:
                self._writer.execute("PRAGMA synchronous = FULL")
            try:
                with self._writer:
                    self._writer.execute("BEGIN IMMEDIATE")
                    yield self._writer
            except sqlite3.DatabaseError as error:
                self._is_damage(error)
                raise
            finally:
                if flush:
                    self._writer.execute("PRAGMA synchronous = NORMAL")

    def recall(self, key: str, default: Any = None) -> Any:
        """Returns what `remember` was last given."""
        stored = self.value("SELECT value FROM memory WHERE key = ?", key)
        value = None if stored is None else msgspec.json.decode(stored)
        return default if value is None else value

    def remember(self, key: str, value: Any, flush: bool = False) -> None:
        """Stores plain values for the next start. It raises what `write` does."""
        encoded = msgspec.json.encode(value)
        if self._remembered.get(key) != encoded:
            with self.write(flush) as store:
                store.execute(
                    "INSERT OR REPLACE INTO memory VALUES (?, ?)", (key, encoded.decode())
                )
            self._remembered[key] = encoded

    def sync(self) -> None:
        """Waits until the disk has all transactions, and keeps the write-ahead log short."""
        if self._is_gone() or not self._wal.exists():
            return
        with self._wal.open("r+b") as log:  # SQLite has no lock on this one for us to drop.
            os.fsync(log.fileno())
        if self._wal.stat().st_size > _LOG_BYTES:
            # On the writer and under its lock: before SQLite 3.51.3, a checkpoint that runs beside
            # another connection's write can corrupt the file (the "WAL-reset bug").
            with self.lock:
                self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        """Moves the write-ahead log into the file, and closes it."""
        with self.lock, contextlib.closing(self._writer), contextlib.suppress(sqlite3.Error):
            self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _is_damage(self, error: sqlite3.Error) -> bool:
        if found := getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            self.damage = f"{self.path.name} is damaged ({error})"
        return found

    def _is_gone(self) -> bool:
        for path, inode in self._files.items():
            if not path.exists() or path.stat().st_ino != inode:
                self.damage = f"{path.name} was deleted or replaced while the station ran"
                return True
        return False

    def _connect(self, mode: str = "rw") -> sqlite3.Connection:
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        connection = sqlite3.connect(
            address, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.row_factory = sqlite3.Row
        return connection

    def _migrate(self) -> None:
        found = self._writer.execute("PRAGMA user_version").fetchone()[0]
        if found > len(MIGRATIONS):
            raise InputError(
                f"{self.path} has version {found}, newer than the {len(MIGRATIONS)} that this "
                "release reads; upgrade sip17-ensembles."
            )
        # A checkpoint waits for the disk, so `sync` makes them, after most of that wait is over.
        self._writer.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;"
            f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_LOG_BYTES};"
        )
        for version, script in enumerate(MIGRATIONS[found:], found + 1):
            self._writer.executescript(f"BEGIN; {script}; PRAGMA user_version = {version}; COMMIT;")
