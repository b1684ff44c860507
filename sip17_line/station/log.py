"""The record of which model decided what and when, with the images that fit under the cap."""

import collections
import dataclasses
import datetime
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sip17_line.station.database import Database
from sip17_line.station.tables import AUDIT, LABELLED, PLAIN, REJECT

Record = dict[str, Any]  # As `schemas.Record` describes it.

PASSED = "camera_"  # In the counts by minute, it starts the outcomes of `inputs.Passed`.

_SELECT = """
    SELECT d.id, d.time, d.part_id, d.frame, d.fields, i.kind, l.answer, l.label, l.audit, l.key
    FROM {} LEFT JOIN images i ON i.id = coalesce(d.frame, d.id)"""
_FROM_DECISIONS = "decisions d {} LEFT JOIN labels l ON l.id = d.id"
_FROM_LABELS = "labels l INDEXED BY by_class CROSS JOIN decisions d ON l.id = d.id"
_INSERT = """
    INSERT INTO decisions (time, part_id, digest, model, decision, label, fields, frame)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
# The last row before an id, and the first row of its run.
_RUN = """
    SELECT first.id, first.time, last.time
    FROM (SELECT id, time FROM decisions WHERE id < ? ORDER BY id DESC LIMIT 1) last,
        decisions first
    WHERE first.id = (SELECT min(id) FROM decisions
        WHERE id >= (SELECT max(first) FROM runs WHERE first <= last.id))"""
_LATER_FIELDS = {"source": None, "bin": None, "late": False, "plc": None}  # Not in store version 1.
_NEVER = 2**62
_PRUNED_AT_ONCE = 2000
_TRAILING = 2000  # The newest rows, among which a stop can have left some queued.


@dataclasses.dataclass(frozen=True)
class Entry:
    """A frame's decision on its way into the log.

    Attributes:
        fields: Those of its `Decision`. Any that is added is logged too.
        part_id: The sender's name for the frame.
        digest: With `part_id`, what tells a retry from another frame.
        image: The file as it was sent.
        queued: Each part's kind and embedding.
        time: When it was decided, in milliseconds.
    """

    fields: Record
    part_id: str | None = None
    digest: bytes | None = None
    image: bytes = b""
    queued: Sequence[tuple[int, np.ndarray]] = ()
    time: int = 0

    def unlogged(self) -> Record:
        """Returns its record while it has no row."""
        return _record(None, self.time, self.part_id, self.fields)


@dataclasses.dataclass(frozen=True)
class Filter:
    """Which decisions to list. Times are in milliseconds, `since` included and `until` not."""

    since: int | None = None
    until: int | None = None
    part_id: str | None = None
    label: str | None = None
    decision: str | None = None
    model: str | None = None
    parts: bool = False  # Whether a frame with several parts gives way to them.
    names: Sequence[str] = ()  # In place of `label`: the model or a person gave one of these.


class Total(NamedTuple):
    """The parts of one kind, and the bytes of the images of that kind."""

    parts: int = 0
    size: int = 0


def now() -> int:
    """Returns the time as the store keeps it: milliseconds since 1970."""
    return time.time_ns() // 1_000_000


def iso(stored: int) -> str:
    """Returns a stored time as ISO 8601 in UTC."""
    moment = datetime.datetime.fromtimestamp(stored / 1000, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def milliseconds(text: str) -> int:
    """Returns what `iso` gave as a stored time."""
    return round(1000 * datetime.datetime.fromisoformat(text).timestamp())


def outcome(record: Record) -> str:
    """Returns what a record is counted and found as: its decision, or `late`."""
    return "late" if record.get("late") and not record["parts"] else record["decision"]


def _record(number: int | None, when: int, part_id: str | None, fields: Record) -> Record:
    head = {"id": number, "time": iso(when), "part_id": part_id}
    parts = [_record(None, when, part_id, part) for part in fields["parts"]]
    rest: Record = {"parts": parts, "has_image": False, "review": None, "frame": None}
    return head | fields | rest | {k: fields.get(k, absent) for k, absent in _LATER_FIELDS.items()}


class Log:
    """Adds and finds decisions. No query's cost grows with the number of rows.

    Args:
        database: The store.
        image_cap: The most bytes of images to keep.
        current: Gives a class's name of today, in which people's labels are shown.
    """

    def __init__(self, database: Database, image_cap: int, current: Callable[[str], str]) -> None:
        self._database, self.image_cap, self._current = database, image_cap, current
        self._pruned = 0

    def add(self, entry: Entry) -> Record:
        """Returns a frame's stored record. It raises what `Database.write` does."""
        fields, image = entry.fields, entry.image
        with self._database.write() as store:

            def insert(row: Record, digest: bytes | None, frame: int | None) -> int | None:
                text = msgspec.json.encode(row | {"parts": []}).decode()
                values = (row["model"] or "", outcome(row), row["label"], text, frame)
                return store.execute(
                    _INSERT, (entry.time, entry.part_id, digest, *values)
                ).lastrowid

            number = insert(fields, entry.digest, None)
            ids = [insert(part, None, number) for part in fields["parts"]]
            part_ids = ids or [number]
            if kept := bool(image) and self._make_room(store, len(image)):
                store.execute("INSERT INTO images VALUES (?, ?, ?)", (number, PLAIN, len(image)))
                store.execute("INSERT INTO contents VALUES (?, NULL, ?)", (number, image))
                for id_, (kind, embedding) in zip(part_ids, entry.queued, strict=False):
                    if kind != PLAIN:
                        values = (id_, number, kind, embedding.astype(np.float16).tobytes())
                        store.execute("INSERT INTO reviews VALUES (?, ?, ?, ?)", values)
        record: Record = entry.unlogged() | {"id": number, "has_image": kept}
        for part, id_ in zip(record["parts"], ids, strict=True):
            part.update(id=id_, has_image=kept, frame=number)
        return record

    def count(self, counts: Mapping[tuple[int, str], int]) -> None:
        """Adds frames that have no row to the counts by minute and outcome."""
        with self._database.write() as store:
            store.executemany(
                "INSERT INTO minutes VALUES (?, ?, 0, ?) ON CONFLICT (minute, outcome, crowded) "
                "DO UPDATE SET count = count + excluded.count",
                [(*key, count) for key, count in counts.items()],
            )

    def confirm(self, ids: Sequence[int]) -> None:
        """Notes that the PLC has taken these frames' results. It raises what `write` does."""
        with self._database.write() as store:
            store.executemany(
                "UPDATE decisions SET fields = json_set(fields, '$.plc', 'taken') "
                "WHERE id = ?1 OR frame = ?1",
                [(number,) for number in ids],
            )

    def make_late(self, ids: Sequence[int]) -> None:
        """Notes that the PLC was told `late` for these frames. It raises what `write` does."""
        rows, given = "(id = ?1 OR frame = ?1)", [(number,) for number in ids]
        with self._database.write() as store:
            for name, change in (("decision", -1), ("'late'", 1)):
                store.executemany(
                    f"INSERT INTO minutes SELECT time / 60000, {name}, frame NOTNULL, {change} "
                    f"FROM decisions WHERE {rows} AND decision != 'multiple' ON CONFLICT "
                    "(minute, outcome, crowded) DO UPDATE SET count = count + excluded.count",
                    given,
                )
            store.executemany(
                "UPDATE decisions SET decision = iif(decision = 'multiple', decision, 'late'), "
                f"fields = json_set(fields, '$.late', json('true'), '$.bin', 0) WHERE {rows}",
                given,
            )

    def abandon(self, ids: Sequence[int]) -> None:
        """Notes as `overrun` what is `queued` of these frames, and since the last that was taken.

        It raises what `write` does.
        """
        plc, first = "json_extract(fields, '$.plc')", self.newest() - _TRAILING
        taken = (
            f"SELECT id FROM decisions WHERE id > ? AND {plc} = 'taken' ORDER BY id DESC LIMIT 1"
        )
        update = "UPDATE decisions SET fields = json_set(fields, '$.plc', 'overrun') "
        update += f"WHERE {plc} = 'queued' AND "
        with self._database.write() as store:
            store.execute(update + "id > ?", store.execute(taken, [first]).fetchone() or [first])
            store.executemany(update + "(id = ?1 OR frame = ?1)", [(number,) for number in ids])

    def get(self, number: int) -> Record | None:
        """Returns the decision with an id."""
        return next(self._records("WHERE d.id = ?", number), None)

    def earlier(self, part_id: str, digest: bytes) -> Record | None:
        """Returns the decision that this part and image already have."""
        return next(self._records("WHERE part_id = ? AND digest = ?", part_id, digest), None)

    def after(self, number: int, limit: int) -> list[Record]:
        """Returns the frames that came after an id, the oldest first."""
        return [
            *self._records("WHERE d.id > ? AND frame IS NULL ORDER BY d.id LIMIT ?", number, limit)
        ]

    def newest(self) -> int:
        """Returns the highest id, or 0."""
        return self._database.value("SELECT max(id) FROM decisions") or 0

    def find(self, wanted: Filter, limit: int, before: int | None = None) -> list[Record]:
        """Returns the decisions that match and came before an id, the last to arrive first."""
        before = before or _NEVER
        if not wanted.names:
            return self._find(wanted, limit, before)
        found: dict[int, Record] = {}
        for name in wanted.names:
            tests = _tests(dataclasses.replace(wanted, label=None)) | {"l.label = ?": name}
            rest = f"WHERE {_where(wanted, tests)} AND l.id < ? ORDER BY l.id DESC LIMIT ?"
            given = self._records(rest, *tests.values(), before, limit, source=_FROM_LABELS)
            guessed = self._find(dataclasses.replace(wanted, label=name), limit, before)
            found |= {record["id"]: record for record in (*given, *guessed)}
        return [found[number] for number in sorted(found, reverse=True)[:limit]]

    def everything(self, wanted: Filter, before: int | None = None) -> Iterator[list[Record]]:
        """Yields all that `find` would, in pages, without holding a transaction open."""
        while page := self.find(wanted, 1000, before):
            yield page
            before = page[-1]["id"]

    def image(self, number: int) -> bytes | None:
        """Returns a decision's frame as it was sent, if it is still kept."""
        frame = "SELECT coalesce(frame, id) FROM decisions WHERE id = ?"
        return self._database.value(f"SELECT data FROM contents WHERE id = ({frame})", number)

    def totals(self) -> Mapping[int, Total]:
        """Returns the total of each kind."""
        rows = self._database.rows("SELECT kind, count, size FROM totals")
        return collections.defaultdict(Total, {kind: Total(*rest) for kind, *rest in rows})

    def last_hour(self) -> list[dict[str, int]]:
        """Returns the frames of each outcome in each of the last 60 minutes, the oldest first."""
        first = now() // 60000 - 59
        minutes: list[dict[str, int]] = [{} for _ in range(60)]
        query = "SELECT * FROM minutes WHERE minute BETWEEN ? AND ? AND NOT crowded"
        for minute, kind, _, count in self._database.rows(query, first, first + 59):
            if not kind.startswith(PASSED):
                minutes[minute - first][kind] = count
        return minutes

    def whole_since(self, keep: int) -> int | None:
        """Returns the time before which `prune` deletes rows, if it deletes any."""
        query = "SELECT time FROM decisions WHERE id > ?1 AND ?1 > 0 ORDER BY id LIMIT 1"
        return self._database.value(query, self.newest() - keep)

    def prune(self, keep: int) -> None:
        """Deletes some of the rows before the newest `keep`, but no frame that has a label."""
        first = self._database.value("SELECT min(id) FROM decisions WHERE id >= ?", self._pruned)
        end = self._database.value(  # At a frame's own row, so that none loses some of its parts.
            "SELECT id FROM decisions WHERE id <= ? AND frame IS NULL ORDER BY id DESC LIMIT 1",
            min((first or 0) + _PRUNED_AT_ONCE, self.newest() - keep + 1),
        )
        if not (first and end and first < end):
            return
        span = {"first": first, "end": end, "labelled": LABELLED}
        with self._database.write() as store:
            for statement in (
                "DELETE FROM images WHERE id >= :first AND id < :end AND +kind != :labelled",
                "DELETE FROM decisions WHERE id >= :first AND id < :end "
                "AND coalesce(frame, id) NOT IN (SELECT id FROM images)",
                "DELETE FROM labels WHERE id >= :first AND id < :end "
                "AND id NOT IN (SELECT id FROM decisions)",
                "DELETE FROM minutes "
                "WHERE minute < (SELECT time / 60000 - 60 FROM decisions WHERE id = :end)",
            ):
                store.execute(statement, span)
        self._pruned = end

    def _find(self, wanted: Filter, limit: int, before: int) -> list[Record]:
        """The indexes are by time, so it goes back through the runs in which time only rises."""
        found: list[Record] = []
        while len(found) < limit and (run := self._database.rows(_RUN, before)):
            first, start, end = run[0]
            # One bound on each side, so that the index can seek to them.
            since = max(start, -_NEVER if wanted.since is None else wanted.since)
            until = min(end + 1, _NEVER if wanted.until is None else wanted.until)
            tests = _tests(dataclasses.replace(wanted, since=since, until=until))
            tests |= {"+d.id >= ?": first, "+d.id < ?": before}
            rest = f"WHERE {_where(wanted, tests)} ORDER BY d.time DESC, d.id DESC LIMIT ?"
            source = _FROM_DECISIONS.format(f"INDEXED BY {_index(wanted)}")
            found += self._records(rest, *tests.values(), limit - len(found), source=source)
            before = first
        return found

    def _records(self, rest: str, *values: Any, source: str = "") -> Iterator[Record]:
        select = _SELECT.format(source or _FROM_DECISIONS.format(""))
        for row in self._database.rows(f"{select} {rest}", *values):
            fields = msgspec.json.decode(row["fields"])
            record = _record(row["id"], row["time"], row["part_id"], fields)
            record.update(has_image=row["kind"] is not None, frame=row["frame"])
            if record["decision"] == "multiple":
                record["parts"] = [*self._records("WHERE frame = ? ORDER BY d.id", row["id"])]
            if row["answer"]:
                record["review"] = {
                    "answer": row["answer"],
                    "label": row["label"] and self._current(row["label"]),
                    "audit": bool(row["audit"]),
                    "key": row["key"],
                }
            yield record

    def _make_room(self, store: sqlite3.Connection, needed: int) -> bool:
        """Drops the oldest images until one more fits. Those that wait for review may take half."""
        for _ in range(1000):  # After the cap was lowered, each decision does a part of the work.
            size = dict(store.execute("SELECT kind, size FROM totals").fetchall())
            room = self.image_cap - size.pop(LABELLED)
            if needed > room or needed + sum(size.values()) <= room:
                return needed <= room
            if size[PLAIN] and size[REJECT] + size[AUDIT] <= room / 2:
                kind = PLAIN
            else:
                kind = max(REJECT, AUDIT, key=size.__getitem__)
            store.execute(
                "DELETE FROM images WHERE id = (SELECT min(id) FROM images WHERE kind = ?)", (kind,)
            )
        return False


def _tests(wanted: Filter) -> dict[str, Any]:
    """Returns each condition that the filter sets, with its value."""
    tests: dict[str, Any] = {
        "d.time >= ?": wanted.since,
        "d.time < ?": wanted.until,
        "d.label = ?": wanted.label,
        "d.decision = ?": wanted.decision,
        "d.model = ?": wanted.model,
    }
    if wanted.part_id is not None:  # Scanners and PLCs pad an id with what nobody can see.
        bare = wanted.part_id.rstrip()
        tests |= {"d.part_id >= ?": bare, "d.part_id < ?": f"{bare}!"}
        tests |= {"rtrim(d.part_id, char(9, 10, 13, 32)) = ?": bare}
    return {test: value for test, value in tests.items() if value is not None}


def _where(wanted: Filter, tests: Mapping[str, Any]) -> str:
    return " AND ".join([*tests, "d.decision != 'multiple'" if wanted.parts else "d.frame IS NULL"])


def _index(wanted: Filter) -> str:
    """Names the narrowest index, which the planner has no statistics to choose."""
    if wanted.part_id is not None:
        return "by_part"
    if wanted.label is not None:
        return "by_label" if wanted.decision is None else "by_both"
    if wanted.decision is not None:
        return "by_decision"
    return "by_time" if wanted.model is None else "by_model"
