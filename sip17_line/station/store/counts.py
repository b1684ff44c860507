"""Counts of the records' outcomes. Every figure on a page, in a report or in /metrics is one."""

import collections
import sqlite3
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sip17_line.station.core import clock
from sip17_line.station.core.alarms import Alarm
from sip17_line.station.core.line import CAMERA
from sip17_line.station.core.recording import Kind
from sip17_line.station.store.database import Database, remember

_MINUTE = 60_000
_SINCE = "counted_since"
_KEY = "outcome, nullif(class, 0), nullif(bin, -1), crowded"
_ALARM = "name, message, cause, since, until"
# Each minute with a part that follows a minute without one.
_RESUMED = """
    SELECT minute FROM (
        SELECT minute, lag(minute) OVER (ORDER BY minute) AS last FROM minutes
        WHERE minute BETWEEN ? AND ? AND class AND count)
    WHERE last IS NULL OR minute > last + 1"""
# The first or the last time of a part in a period, with one step in an index for each outcome.
_NEAREST = """
    SELECT {0}((SELECT {0}(time) FROM decisions INDEXED BY by_outcome
        WHERE outcome = column1 AND time BETWEEN ? AND ?))
    FROM (VALUES ('accept'), ('reject'), ('late'), ('overrun'), ('several'), ('waiting'))"""


class Count(NamedTuple):
    """How many rows, or frames without one, are alike. `crowded` ones share a frame."""

    outcome: str
    class_id: int | None
    bin: int | None
    crowded: bool
    number: int


class Kept(NamedTuple):
    """The parts of one kind, and the bytes of the images of that kind."""

    parts: int = 0
    size: int = 0


class Counts:
    """Any thread may call it. No query's cost grows with the number of rows."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def ever(self) -> list[Count]:
        """Returns the counts of all rows that the log has ever held."""
        return self._counts(f"SELECT {_KEY}, count FROM sums WHERE count")

    def current(self) -> tuple[int | None, list[Count]]:
        """Returns when a person last began a new count, or else the first part came, and it."""
        since = self._database.recall(_SINCE, int, 0)
        since = since or self._database.value("SELECT min(time) FROM switches")
        return since, self._counts(f"SELECT {_KEY}, current FROM sums WHERE current")

    def restart(self) -> None:
        """Begins a new count. Results that wait for the PLC go into it."""

        def work(store: sqlite3.Connection) -> None:
            store.execute("UPDATE sums SET current = 0 WHERE outcome != 'waiting'")
            remember(store, _SINCE, clock.now())

        self._database.write(work)

    def between(self, since: int, until: int) -> list[Count]:
        """Returns the counts of a period. Frames without a row are counted by whole minutes."""
        first, end = -(-since // _MINUTE), until // _MINUTE
        edges = [(since, first * _MINUTE), (end * _MINUTE, until)] if first <= end else []
        found = self._counts(
            f"SELECT {_KEY}, sum(count) FROM minutes WHERE minute BETWEEN ?1 AND ?2 AND ("
            f"minute >= ?3 AND minute < ?4 OR outcome = 'refused' OR outcome LIKE '{CAMERA}%') "
            "GROUP BY 1, 2, 3, 4 HAVING sum(count)",
            *(since // _MINUTE, (until - 1) // _MINUTE, first, end),
        )
        for edge in edges or [(since, until)]:
            found += self._counts(
                "SELECT outcome, class, bin, frame NOTNULL, count(*) FROM decisions "
                "INDEXED BY by_time WHERE time >= ? AND time < ? GROUP BY 1, 2, 3, 4",
                *edge,
            )
        return found

    def last_hour(self) -> list[dict[str, int]]:
        """Returns the frames of each outcome in each of the last 60 minutes, the oldest first."""
        first = clock.now() // _MINUTE - 59
        minutes: list[dict[str, int]] = [{} for _ in range(60)]
        for minute, outcome, count in self._database.rows(
            "SELECT minute, outcome, sum(count) FROM minutes WHERE minute BETWEEN ? AND ? "
            "AND NOT crowded GROUP BY 1, 2",
            *(first, first + 59),
        ):
            if count and not outcome.startswith(CAMERA):
                minutes[minute - first][outcome] = count
        return minutes

    def frames(self) -> int:
        """Returns how many frames have ever been recorded."""
        return self._database.value("SELECT count FROM frames") or 0

    def kept(self) -> Mapping[Kind, Kept]:
        """Returns what is kept of each kind."""
        rows = self._database.rows("SELECT kind, count, size FROM totals")
        return collections.defaultdict(Kept, {Kind(kind): Kept(*rest) for kind, *rest in rows})

    def whole_since(self, keep: int) -> int | None:
        """Returns the time before which rows are dropped from a log of `keep`, if any are."""
        start = (self._database.value("SELECT max(id) FROM decisions") or 0) - keep
        query = "SELECT time FROM decisions WHERE id > ? ORDER BY id LIMIT 1"
        return self._database.value(query, start) if start > 0 else None

    def pauses(self, since: int, until: int) -> Iterator[tuple[int | None, int | None]]:
        """Yields the times of the parts on each side of a minute or more without one, if any.

        It gives all that touch the period, and may give shorter ones.
        """

        def nearest(pick: str, start: int, end: int) -> int | None:
            return self._database.value(_NEAREST.format(pick), start, end)

        minutes = self._database.rows(_RESUMED, since // _MINUTE, until // _MINUTE)
        starts = [since, *(max(_MINUTE * minute, since) for (minute,) in minutes), until]
        ends = {nearest("min", start, 2**62) for start in starts}
        for end in sorted(ends, key=lambda time: time or 2**62):
            yield nearest("max", 0, (end or 2**62) - 1), end

    def alarms(self, limit: int) -> list[Alarm]:
        """Returns the alarms that stand or stood, the newest first."""
        query = f"SELECT {_ALARM} FROM alarms ORDER BY id DESC LIMIT ?"
        return [Alarm(*row) for row in self._database.rows(query, limit)]

    def alarms_between(self, since: int, until: int) -> list[Alarm]:
        """Returns the alarms that stood at some time in a period, the oldest first."""
        rest = "WHERE since < ? AND (until ISNULL OR until > ?) ORDER BY since"
        rows = self._database.rows(
            f"SELECT {_ALARM} FROM alarms {rest}", clock.iso(until), clock.iso(since)
        )
        return [Alarm(*row) for row in rows]

    def standing_alarms(self) -> list[tuple[str, Alarm]]:
        """Returns the alarms that have not been cleared, each after its source."""
        query = f"SELECT source, {_ALARM} FROM alarms WHERE until IS NULL"
        return [(source, Alarm(*rest)) for source, *rest in self._database.rows(query)]

    def _counts(self, query: str, *values: int) -> list[Count]:
        return [Count(*row) for row in self._database.rows(query, *values)]
