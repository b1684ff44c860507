"""The record of which model decided what and when, with the images that fit under the cap."""

import dataclasses
import datetime
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from sip17_line.station.database import AUDIT, LABELLED, PLAIN, REJECT, Database

Record = dict[str, Any]  # As `schemas.Record` describes it.

_SELECT = """
    SELECT d.id, d.time, d.part_id, d.frame, d.fields, i.kind, l.answer, l.label, l.audit
    FROM decisions d {} LEFT JOIN images i ON i.id = coalesce(d.frame, d.id)
    LEFT JOIN labels l ON l.id = d.id"""
_INSERT = "INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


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


def now() -> int:
    """Returns the time as the store keeps it: milliseconds since 1970."""
    return time.time_ns() // 1_000_000


def iso(milliseconds: int) -> str:
    """Returns a stored time as ISO 8601 in UTC."""
    moment = datetime.datetime.fromtimestamp(milliseconds / 1000, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def record_of(number: int | None, when: int, part_id: str | None, fields: Record) -> Record:
    """Returns the record of a decision that has no image and no review."""
    head = {"id": number, "time": iso(when), "part_id": part_id}
    parts = [record_of(None, when, part_id, part) for part in fields["parts"]]
    return head | fields | {"parts": parts, "has_image": False, "review": None, "frame": None}


class Log:
    """Adds and finds decisions. No query's cost grows with the number of rows."""

    def __init__(self, database: Database, image_cap: int) -> None:
        self._database, self.image_cap = database, image_cap

    def add(
        self,
        fields: Record,
        part_id: str | None,
        digest: bytes | None,
        image: bytes,
        queued: Sequence[tuple[int, np.ndarray]],
    ) -> Record | None:
        """Returns a frame's stored record, or None if the same id and image have just got one.

        `queued` holds each part's kind and embedding.
        """
        with self._database.write() as store:
            when = now()

            def insert(row: Record, digest: bytes | None, frame: int | None) -> int | None:
                text = msgspec.json.encode(row | {"parts": []}).decode()
                values = (row["model"], row["decision"], row["label"], text, frame)
                added = store.execute(_INSERT, (when, part_id, digest, *values))
                return added.lastrowid if added.rowcount else None

            if not (number := insert(fields, digest, None)):
                return None
            ids = [insert(part, None, number) for part in fields["parts"]]
            if kept := bool(image) and self._make_room(store, len(image)):
                store.execute("INSERT INTO images VALUES (?, ?, ?)", (number, PLAIN, len(image)))
                store.execute("INSERT INTO contents VALUES (?, NULL, ?)", (number, image))
                for id_, (kind, embedding) in zip(ids or [number], queued, strict=False):
                    if kind != PLAIN:
                        values = (id_, number, kind, embedding.astype(np.float16).tobytes())
                        store.execute("INSERT INTO reviews VALUES (?, ?, ?, ?)", values)
        record = record_of(number, when, part_id, fields) | {"has_image": kept}
        for part, id_ in zip(record["parts"], ids, strict=True):
            part.update(id=id_, has_image=kept, frame=number)
        return record

    def get(self, number: int) -> Record | None:
        """Returns the decision with an id."""
        return next(self._records("", "WHERE d.id = ?", number), None)

    def earlier(self, part_id: str, digest: bytes) -> Record | None:
        """Returns the decision that this part and image already have."""
        return next(self._records("", "WHERE part_id = ? AND digest = ?", part_id, digest), None)

    def find(self, wanted: Filter, limit: int, before: int | None = None) -> list[Record]:
        """Returns the newest decisions that match, going on from the one with the id `before`."""
        tests = {
            "d.time >= ?": wanted.since,
            "d.part_id = ?": wanted.part_id,
            "d.label = ?": wanted.label,
            "d.decision = ?": wanted.decision,
            "d.model = ?": wanted.model,
        }
        # One upper bound, so that the index can seek to it.
        end = (2**62 if wanted.until is None else wanted.until, 0)
        if before is not None:
            last = self._database.rows("SELECT time, id FROM decisions WHERE id = ?", before)
            end = min(end, tuple(last[0])) if last else (0, 0)
        used = {test: value for test, value in tests.items() if value is not None}
        unit = "d.decision != 'multiple'" if wanted.parts else "d.frame IS NULL"
        where = " AND ".join([*used, unit, "d.time <= ?", "(d.time < ? OR d.id < ?)"])
        rest = f"WHERE {where} ORDER BY d.time DESC, d.id DESC LIMIT ?"
        return list(self._records(_index(wanted), rest, *used.values(), end[0], *end, limit))

    def everything(self, wanted: Filter, before: int | None = None) -> Iterator[list[Record]]:
        """Yields all that `find` would, in pages, without holding a transaction open."""
        while page := self.find(wanted, 1000, before):
            yield page
            before = page[-1]["id"]

    def image(self, number: int) -> bytes | None:
        """Returns a decision's frame as it was sent, if it is still kept."""
        frame = "SELECT coalesce(frame, id) FROM decisions WHERE id = ?"
        found = self._database.rows(f"SELECT data FROM contents WHERE id = ({frame})", number)
        return found[0][0] if found else None

    def totals(self) -> dict[int, sqlite3.Row]:
        """Returns the `count` of the parts, and the `size` of the images, of each kind."""
        return {row["kind"]: row for row in self._database.rows("SELECT * FROM totals")}

    def last_hour(self) -> list[dict[str, int]]:
        """Returns the count of each decision in each of the last 60 minutes, the oldest first."""
        first = now() // 60000 - 59
        minutes: list[dict[str, int]] = [{} for _ in range(60)]
        query = "SELECT * FROM minutes WHERE minute BETWEEN ? AND ? AND NOT crowded"
        for minute, decision, _, count in self._database.rows(query, first, first + 59):
            minutes[minute - first][decision] = count
        return minutes

    def _records(self, index: str, rest: str, *values: Any) -> Iterator[Record]:
        for row in self._database.rows(f"{_SELECT.format(index)} {rest}", *values):
            fields = msgspec.json.decode(row["fields"])
            record = record_of(row["id"], row["time"], row["part_id"], fields)
            record.update(has_image=row["kind"] is not None, frame=row["frame"])
            if record["decision"] == "multiple":
                record["parts"] = [*self._records("", "WHERE frame = ? ORDER BY d.id", row["id"])]
            if row["answer"]:
                review = {"answer": row["answer"], "label": row["label"]}
                record["review"] = review | {"audit": bool(row["audit"])}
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


def _index(wanted: Filter) -> str:
    """Names the narrowest index, which the planner has no statistics to choose."""
    if wanted.part_id is not None:
        return "INDEXED BY by_part"
    if wanted.label is not None:
        return "INDEXED BY by_label" if wanted.decision is None else "INDEXED BY by_both"
    if wanted.decision is not None:
        return "INDEXED BY by_decision"
    return "INDEXED BY by_time" if wanted.model is None else "INDEXED BY by_model"
