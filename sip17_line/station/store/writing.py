"""The statements that add records, give them their outcomes, and drop the oldest."""

import sqlite3
from collections.abc import Iterable, Mapping

import numpy as np

from sip17_line.station.core import clock
from sip17_line.station.core.alarms import Alarm
from sip17_line.station.core.recording import Entry, Kind
from sip17_line.station.core.records import Record
from sip17_line.station.store.database import as_json

MOST_ALARMS = 10_000

_PRUNED_AT_ONCE = 2000
# The fields that have a column, or that come from another table.
_ELSEWHERE = {"id", "time", "part_id", "frame", "outcome", "class_id", "plc", "parts"}
_ELSEWHERE |= {"class_name", "has_image", "review", "version", "threshold"}


def add(store: sqlite3.Connection, entry: Entry, image_cap: int) -> bool:
    """Adds a frame's rows, and returns whether its image found room under the cap."""
    record, image, time = entry.record, entry.image, clock.milliseconds(entry.record.time)
    for row in record.rows:
        digest = entry.digest if row is record else None
        known = (row.id, time, row.part_id, digest, row.model or "", row.outcome, row.class_id)
        store.execute(
            "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*known, row.bin, row.plc, row.frame, _fields(row)),
        )
    if not (image and _make_room(store, len(image), image_cap)):
        return False
    keep_image(store, record.id, Kind.PLAIN, image)
    for part, (kind, embedding) in zip(record.parts or [record], entry.kinds, strict=False):
        if kind != Kind.PLAIN:
            values = (part.id, record.id, kind, embedding.astype(np.float16).tobytes())
            store.execute("INSERT INTO reviews VALUES (?, ?, ?, ?)", values)
    return True


def keep_image(store: sqlite3.Connection, number: int | None, kind: Kind, data: bytes) -> None:
    """Adds an image's file."""
    store.execute("INSERT INTO images VALUES (?, ?, ?)", (number, kind, len(data)))
    store.execute("INSERT INTO contents VALUES (?, NULL, ?)", (number, data))


def revise(store: sqlite3.Connection, records: Iterable[Record]) -> None:
    """Gives frames, and their parts, other outcomes."""
    rows = (row for record in records for row in record.rows)
    store.executemany(
        "UPDATE decisions SET outcome = ?, bin = ?, plc = ?, fields = ? WHERE id = ?",
        [(row.outcome, row.bin, row.plc, _fields(row), row.id) for row in rows],
    )


def count(store: sqlite3.Connection, counts: Mapping[tuple[int, str], int]) -> None:
    """Adds frames that have no row to the counts, by minute and kind."""
    store.executemany(
        "INSERT INTO minutes VALUES (?, ?, 0, -1, 0, ?) "
        "ON CONFLICT (minute, outcome, class, bin, crowded) "
        "DO UPDATE SET count = count + excluded.count",
        [(*key, frames) for key, frames in counts.items()],
    )


def note(store: sqlite3.Connection, alarms: Iterable[tuple[str, Alarm]]) -> None:
    """Adds or changes alarms, each after its source."""
    for source, a in alarms:
        store.execute(
            "INSERT INTO alarms (source, name, message, cause, since, until) "
            "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name, since) DO UPDATE "
            "SET message = excluded.message, cause = excluded.cause, until = excluded.until",
            (source, a.name, a.message, a.cause, a.since, a.until),
        )
        oldest = "(SELECT max(id) FROM alarms) - ?"
        store.execute(f"DELETE FROM alarms WHERE id <= {oldest} AND until NOTNULL", [MOST_ALARMS])


def prune(store: sqlite3.Connection, start: int, keep: int) -> int:
    """Deletes some rows from `start` to the newest `keep`, and returns where to go on from.

    A frame that has a label stays.
    """
    first, last = store.execute(
        "SELECT (SELECT min(id) FROM decisions WHERE id >= ?), (SELECT max(id) FROM decisions)",
        [start],
    ).fetchone()
    if first is None:
        return start
    (end,) = store.execute(  # At a frame's own row, so that none loses some of its parts.
        "SELECT id FROM decisions WHERE id <= ? AND frame IS NULL ORDER BY id DESC LIMIT 1",
        [min(first + _PRUNED_AT_ONCE, last - keep + 1)],
    ).fetchone() or [0]
    if end <= first:
        return start
    for statement in (
        f"DELETE FROM images WHERE id >= :first AND id < :end AND +kind != {Kind.LABELLED:d}",
        "DELETE FROM decisions WHERE id >= :first AND id < :end "
        "AND coalesce(frame, id) NOT IN (SELECT id FROM images)",
        "DELETE FROM examples WHERE id >= :first AND id < :end "
        "AND id NOT IN (SELECT id FROM decisions)",
        "DELETE FROM minutes "
        "WHERE minute < (SELECT time / 60000 - 60 FROM decisions WHERE id = :end)",
    ):
        store.execute(statement, {"first": first, "end": end})
    return end


def _fields(row: Record) -> str:
    return as_json({k: v for k, v in vars(row).items() if v is not None and k not in _ELSEWHERE})


def _make_room(store: sqlite3.Connection, needed: int, cap: int) -> bool:
    """Drops the oldest images until one more fits. Those that wait for review may take half."""
    for _ in range(1000):  # After the cap was lowered, each decision does a part of the work.
        size = dict(store.execute("SELECT kind, size FROM totals").fetchall())
        room, waiting = cap - size[Kind.LABELLED], size[Kind.REJECT] + size[Kind.AUDIT]
        if needed > room or needed + size[Kind.PLAIN] + waiting <= room:
            return needed <= room
        kind = max(Kind.REJECT, Kind.AUDIT, key=size.__getitem__)
        if size[Kind.PLAIN] and waiting <= room / 2:
            kind = Kind.PLAIN
        oldest = "SELECT min(id) FROM images WHERE kind = ?"
        store.execute(f"DELETE FROM images WHERE id = ({oldest})", [kind])
    return False
