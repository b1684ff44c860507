"""The station's one SQLite file. One thread writes it, and readers never wait for that one."""

import collections
import contextlib
import os
import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sip17_core.errors import InputError
from sip17_line.station.core.errors import Unsaved
from sip17_line.station.core.workers import Mailbox
from sip17_line.station.store import integrity, migrations

T = TypeVar("T")
Transaction = sqlite3.Connection

STORE = "station.sqlite"

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_LOG_BYTES = 2**23  # Beyond this the write-ahead log is moved into the file.


class Database:
    """Any thread may call it, apart from `transaction` and `checkpoint`, which are the writer's.

    Attributes:
        writer: The mailbox of the thread that writes.
        edits: How many changes people have made, which are the flushed transactions.
        damage: What is wrong with the file, if anything is known to be. It is then only read.
    """

    def __init__(self, path: Path, is_new: bool, writer: Mailbox) -> None:
        """Opens and upgrades the file, or raises `InputError` if it cannot be used.

        Args:
            path: The file.
            is_new: Whether it may be missing or empty, and is then to be made.
            writer: Not yet running.
        """
        self.path, self.writer, self._wal = path, writer, integrity.log_of(path)
        self._readers = collections.deque[sqlite3.Connection]()
        self._connection: sqlite3.Connection | None = None
        self._commits = self._flushed = self.edits = 0
        exists = path.exists() and path.stat().st_size > 0
        if not (is_new or exists):
            raise InputError(
                f"{path} is missing or empty, although this station has run; bring it back with "
                "sip17 restore, or start anew with another --state_dir."
            )
        self._files: dict[Path, int] = {}
        self.damage = integrity.inspect(path) if exists else None
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if self.damage or self._is_damage(error):
                raise self.unusable() from error
            raise InputError(f"{path} cannot be opened ({error}); check the disk.") from error

    def unusable(self) -> InputError:
        """Returns the error for damage that bars a start."""
        return InputError(f"{self.damage}; bring {self.path.parent} back with sip17 restore.")

    def rows(self, query: str, *values: Any, strict: bool = False) -> Sequence[sqlite3.Row]:
        """Returns a query's rows. Where they are damaged, it returns none, or refuses if strict."""
        try:
            with self._reader() as reader:
                return reader.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            if not (self._is_damage(error) or self._is_gone()):
                raise Unsaved(f"{self.path.name} cannot be read ({error}).") from error
            if strict:
                raise self.unusable() from error
            return []

    def value(self, query: str, *values: Any) -> Any:
        """Returns the first value of a query's first row, or None."""
        return next((row[0] for row in self.rows(query, *values)), None)

    def recall(self, key: str, kind: type[T], default: T) -> T:
        """Returns what was last remembered under a key."""
        stored = self.value("SELECT value FROM memory WHERE key = ?", key)
        return default if stored in (None, "null") else msgspec.json.decode(stored, type=kind)

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Has the writer do some work as one transaction, which then survives a power cut.

        Raises:
            Unsaved: The disk is full, or the file is damaged or gone.
        """

        def transact() -> T:
            with self.transaction(flush=True) as store:
                return work(store)

        return self.writer.call(transact)

    @contextlib.contextmanager
    def transaction(self, flush: bool = False) -> Iterator[sqlite3.Connection]:
        """Yields a transaction, which survives this process, and a power cut once it is flushed."""
        # SQLite would go on writing to a file that is gone, where nobody can read it.
        if self.damage or self._is_gone() or not (store := self._connection):
            raise Unsaved(f"Nothing was saved: {self.damage}.")
        try:
            if flush:
                store.execute("PRAGMA synchronous = FULL")
            with store:
                store.execute("BEGIN IMMEDIATE")
                yield store
            self._commits, self.edits = self._commits + 1, self.edits + flush
        except sqlite3.DatabaseError as error:
            if self._is_damage(error):
                raise Unsaved(f"Nothing was saved: {self.damage}.") from error
            if not isinstance(error, sqlite3.OperationalError):
                raise
            raise Unsaved(
                f"Nothing was saved ({error}); free some space on the station's disk."
            ) from error
        finally:
            if flush:
                store.execute("PRAGMA synchronous = NORMAL")

    def keep_flushing(self, stop: threading.Event) -> None:
        """Waits for the disk once a second, in a thread of its own so that the writer need not."""
        while not stop.wait(1):
            self._flush()

    def checkpoint(self) -> None:
        """Keeps the write-ahead log short.

        Before SQLite 3.51.3, a checkpoint beside another connection's write can corrupt the file.
        """
        with contextlib.suppress(sqlite3.OperationalError, OSError):
            if self._connection and not self.damage and self._wal.stat().st_size > _LOG_BYTES:
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        """Moves the write-ahead log into a sound file, once the writer has stopped."""
        if self.damage or self._is_gone():
            # The last connection to close would write the log back, unless it can only read.
            self.rows("PRAGMA user_version")
        else:
            self._close_readers()
        if self._connection:
            self._connection.close()
        self._close_readers()
        if not self.damage:
            with contextlib.suppress(OSError):
                integrity.mark_closed(self.path)

    def _flush(self) -> None:
        if self._flushed != (commits := self._commits):
            # SQLite has no lock on this file for us to drop. The writer meets any error too.
            with contextlib.suppress(OSError), self._wal.open("r+b") as log:
                os.fsync(log.fileno())
            self._flushed = commits

    def _open(self) -> None:
        if self.damage:
            if self.rows("PRAGMA user_version", strict=True)[0][0] != migrations.VERSION:
                raise self.unusable()
            return
        integrity.unmark(self.path)
        store = self._connection = integrity.connect(self.path, "rwc")
        migrations.upgrade(store, self.path)
        owner = 1 + secrets.randbelow(2**30)
        store.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;"
            f"PRAGMA journal_size_limit = {_LOG_BYTES}; PRAGMA application_id = {owner};"
        )
        is_blocked = store.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if not is_blocked:
            integrity.mark_open(self.path, owner)
        self._files = {file: file.stat().st_ino for file in (self.path, self._wal)}

    @contextlib.contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = integrity.connect(self.path, "ro")
        try:
            yield reader
        finally:
            self._readers.append(reader)

    def _close_readers(self) -> None:
        while self._readers:
            self._readers.pop().close()

    def _is_damage(self, error: sqlite3.Error) -> bool:
        if found := getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            self.damage = f"{self.path.name} is damaged ({error})"
        return found

    def _is_gone(self) -> bool:
        for path, inode in self._files.items():
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_ino == inode:
                    continue
            self.damage = f"{path.name} was deleted or replaced while the station ran"
            return True
        return False


def remember(store: sqlite3.Connection, key: str, value: Any) -> None:
    """Stores a value for `Database.recall`."""
    store.execute("INSERT OR REPLACE INTO memory VALUES (?, ?)", (key, as_json(value)))


def as_json(value: Any) -> str:
    """Returns a value as the store keeps it."""
    return msgspec.json.encode(value).decode()
