"""The station's one SQLite file. A decision and its image are one transaction."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from metrics.errors import InputError
from metrics.storage import files

# What a part is kept for. A frame's image has the highest kind among its parts, and the cap drops
# the first kinds first, and never the last.
PLAIN, REJECT, AUDIT, LABELLED = range(4)

# The first makes version 1 from nothing. A change of the store is one more script.
MIGRATIONS = [
    """
    CREATE TABLE decisions (
        id INTEGER PRIMARY KEY, time INTEGER NOT NULL, part_id TEXT, digest BLOB,
        model TEXT NOT NULL, decision TEXT NOT NULL, label TEXT, fields TEXT NOT NULL);
    CREATE INDEX by_time ON decisions (time);
    CREATE INDEX by_decision ON decisions (decision, time);
    CREATE INDEX by_label ON decisions (label, time);
    CREATE INDEX by_both ON decisions (label, decision, time);
    CREATE INDEX by_model ON decisions (model, time);
    CREATE UNIQUE INDEX by_part ON decisions (part_id, digest) WHERE part_id IS NOT NULL;

    CREATE TABLE minutes (
        minute INTEGER, decision TEXT, count INTEGER NOT NULL,
        PRIMARY KEY (minute, decision)) WITHOUT ROWID;
    CREATE TRIGGER decided AFTER INSERT ON decisions BEGIN
        INSERT INTO minutes VALUES (new.time / 60000, new.decision, 1)
        ON CONFLICT (minute, decision) DO UPDATE SET count = count + 1;
    END;

    -- The bytes lie apart, so that a change of kind does not rewrite them.
    CREATE TABLE images (id INTEGER PRIMARY KEY, kind INTEGER NOT NULL, size INTEGER NOT NULL);
    CREATE INDEX by_kind ON images (kind);
    CREATE TABLE contents (id INTEGER PRIMARY KEY, embedding BLOB, data BLOB NOT NULL);
    CREATE TABLE totals (kind INTEGER PRIMARY KEY, count INTEGER NOT NULL, size INTEGER NOT NULL);
    INSERT INTO totals VALUES (0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 0, 0);
    CREATE TRIGGER kept AFTER INSERT ON images BEGIN
        UPDATE totals SET count = count + 1, size = size + new.size WHERE kind = new.kind;
    END;
    CREATE TRIGGER moved AFTER UPDATE ON images BEGIN
        UPDATE totals SET count = count - 1, size = size - old.size WHERE kind = old.kind;
        UPDATE totals SET count = count + 1, size = size + new.size WHERE kind = new.kind;
    END;
    CREATE TRIGGER dropped AFTER DELETE ON images BEGIN
        UPDATE totals SET count = count - 1, size = size - old.size WHERE kind = old.kind;
        DELETE FROM contents WHERE id = old.id;
    END;

    CREATE TABLE labels (
        id INTEGER PRIMARY KEY, time INTEGER NOT NULL, audit INTEGER NOT NULL,
        answer TEXT NOT NULL, label TEXT);
    CREATE TABLE models (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, time INTEGER NOT NULL,
        origin TEXT NOT NULL, comparison TEXT);
    CREATE TABLE switches (time INTEGER NOT NULL, model TEXT NOT NULL, cause TEXT NOT NULL);
    CREATE TABLE watched (path BLOB PRIMARY KEY, stamp TEXT NOT NULL) WITHOUT ROWID;
    """,
    """
    -- Each part of a frame with several has a row of its own, which names the frame's row.
    ALTER TABLE decisions ADD frame INTEGER;
    CREATE INDEX by_frame ON decisions (frame) WHERE frame IS NOT NULL;
    DROP TRIGGER decided;
    ALTER TABLE minutes RENAME TO old_minutes;
    CREATE TABLE minutes (
        minute INTEGER, outcome TEXT, crowded INTEGER, count INTEGER NOT NULL,
        PRIMARY KEY (minute, outcome, crowded)) WITHOUT ROWID;
    INSERT INTO minutes SELECT minute, decision, 0, count FROM old_minutes;
    DROP TABLE old_minutes;
    CREATE TABLE frames AS SELECT count(*) AS count FROM decisions;
    CREATE TRIGGER decided AFTER INSERT ON decisions BEGIN
        INSERT INTO minutes VALUES (new.time / 60000, new.decision, new.frame IS NOT NULL, 1)
        ON CONFLICT (minute, outcome, crowded) DO UPDATE SET count = count + 1;
        UPDATE frames SET count = count + 1 WHERE new.frame IS NULL;
    END;
    INSERT INTO decisions SELECT NULL, time, part_id, NULL, model,
        json_extract(value, '$.decision'), json_extract(value, '$.label'), value, d.id
        FROM decisions d, json_each(fields, '$.parts') WHERE decision = 'multiple' ORDER BY d.id;
    UPDATE decisions SET fields = json_set(fields, '$.parts', json('[]'))
        WHERE decision = 'multiple';

    -- The parts that wait for a person or have a label. `totals` counts them, and sizes the images.
    CREATE TABLE reviews (
        id INTEGER PRIMARY KEY, image INTEGER NOT NULL, kind INTEGER NOT NULL, embedding BLOB);
    CREATE INDEX by_queue ON reviews (kind);
    CREATE INDEX by_image ON reviews (image, kind);
    DROP TRIGGER kept;
    DROP TRIGGER moved;
    DROP TRIGGER dropped;
    UPDATE totals SET count = 0;
    CREATE TRIGGER kept AFTER INSERT ON images BEGIN
        UPDATE totals SET size = size + new.size WHERE kind = new.kind;
    END;
    CREATE TRIGGER moved AFTER UPDATE ON images BEGIN
        UPDATE totals SET size = size - old.size WHERE kind = old.kind;
        UPDATE totals SET size = size + new.size WHERE kind = new.kind;
    END;
    CREATE TRIGGER dropped AFTER DELETE ON images BEGIN
        UPDATE totals SET size = size - old.size WHERE kind = old.kind;
        DELETE FROM contents WHERE id = old.id;
        DELETE FROM reviews WHERE image = old.id;
    END;
    CREATE TRIGGER queued AFTER INSERT ON reviews BEGIN
        UPDATE totals SET count = count + 1 WHERE kind = new.kind;
        UPDATE images SET kind = new.kind WHERE id = new.image AND kind < new.kind;
    END;
    CREATE TRIGGER answered AFTER UPDATE OF kind ON reviews BEGIN
        UPDATE totals SET count = count + (kind = new.kind) - (kind = old.kind);
        UPDATE images SET kind = (SELECT max(kind) FROM reviews WHERE image = new.image)
        WHERE id = new.image;
    END;
    CREATE TRIGGER unqueued AFTER DELETE ON reviews BEGIN
        UPDATE totals SET count = count - 1 WHERE kind = old.kind;
    END;
    INSERT INTO reviews SELECT id, id, kind, embedding FROM images JOIN contents USING (id)
        WHERE kind > 0;
    INSERT INTO reviews SELECT d.id, frame, 1, NULL FROM decisions d JOIN images i ON i.id = frame
        WHERE decision = 'reject';
    """,
]

_CHECKPOINT_SECONDS = 1.0
_LOG_PAGES = 8000  # Beyond this, writers wait for a checkpoint, so that the log can start anew.


class Database:
    """One writer at a time, and readers that never wait for it. Any thread may use it."""

    def __init__(self, path: Path) -> None:
        """Opens or makes the file, and raises `InputError` if it is damaged or too new."""
        self._path, self._lock, self._local = path, threading.Lock(), threading.local()
        try:
            self._writer = self._connect()
            self._migrate()
        except sqlite3.OperationalError as error:
            raise InputError(f"{path} cannot be opened ({error}); check the disk.") from error
        except sqlite3.DatabaseError as error:
            raise files.damaged(path, str(error)) from error
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._checkpoints, name="checkpoints", daemon=True)
        self._keeper.start()

    def rows(self, query: str, *values: Any) -> Sequence[sqlite3.Row]:
        """Returns the rows of a query."""
        if not hasattr(self._local, "reader"):
            self._local.reader = self._connect()
        return self._local.reader.execute(query, values).fetchall()

    @contextlib.contextmanager
    def write(self, flush: bool = False) -> Iterator[sqlite3.Connection]:
        """Yields a transaction. Once it has ended, it survives the death of this process.

        Args:
            flush: Whether to wait for the disk, so that it survives a power cut too. Otherwise
                the disk has it within a second.
        """
        with self._lock:
            if flush:
                self._writer.execute("PRAGMA synchronous = FULL")
            try:
                with self._writer:
                    self._writer.execute("BEGIN IMMEDIATE")
                    yield self._writer
            finally:
                if flush:
                    self._writer.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        """Moves the write-ahead log into the file, and closes it."""
        self._closing.set()
        self._keeper.join()
        with self._lock:
            self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    def _migrate(self) -> None:
        found = self._writer.execute("PRAGMA user_version").fetchone()[0]
        if found > len(MIGRATIONS):
            raise InputError(
                f"{self._path} has version {found}, newer than the {len(MIGRATIONS)} that this "
                "release reads; upgrade sip17-ensembles."
            )
        # A checkpoint waits for the disk, which no decision should: a thread of ours makes them.
        self._writer.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 134217728;"
            "PRAGMA secure_delete = OFF;"
        )
        for version, script in enumerate(MIGRATIONS[found:], found + 1):
            self._writer.executescript(f"BEGIN; {script}; PRAGMA user_version = {version}; COMMIT;")

    def _checkpoints(self) -> None:
        with contextlib.closing(self._connect()) as connection:
            while not self._closing.wait(_CHECKPOINT_SECONDS):
                with contextlib.suppress(sqlite3.Error):  # A full disk: the writers report it.
                    pages = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1]
                    if pages > _LOG_PAGES:
                        with self._lock:
                            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            with contextlib.suppress(sqlite3.Error):
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
