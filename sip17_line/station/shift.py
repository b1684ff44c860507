"""The shift report: what the line did in any period."""

import collections
import itertools
from collections.abc import Iterator

from sip17_line.station import audit, log, schemas
from sip17_line.station.database import Database
from sip17_line.station.station import Station

# A shorter time without a part is no stop. This much always holds a whole minute of the clock.
STOP_SECONDS = 120

_OF_PARTS = ("accept", "reject", "late")
_OF_FRAMES = ("multiple", "empty", "error", "late")
_COUNT = """
    SELECT count(*) FROM decisions INDEXED BY by_both
    WHERE label IS ? AND decision = ? AND time >= ? AND time < ?"""
# Each minute with a part that follows a minute without one.
_RESUMED = f"""
    SELECT minute FROM (
        SELECT minute, lag(minute) OVER (ORDER BY minute) AS last FROM minutes
        WHERE minute BETWEEN ? AND ? AND outcome IN {_OF_PARTS})
    WHERE last IS NULL OR minute > last + 1"""


def report(station: Station, since: int, until: int) -> schemas.Report:
    """Returns the report from `since` to just before `until`, or to now. Both are milliseconds."""
    station.tick()
    database, until = station.database, max(since, min(until, log.now() + 1))
    classes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for label, outcome in itertools.product(_labels(database), _OF_PARTS):
        if count := database.value(_COUNT, label, outcome, since, until):
            classes[station.classes.current(label)][outcome] += count
    frames = {kind: database.value(_COUNT, None, kind, since, until) for kind in _OF_FRAMES}
    for kind, count in database.rows(
        "SELECT outcome, sum(count) FROM minutes WHERE minute BETWEEN ? AND ? GROUP BY outcome",
        since // 60_000,
        (until - 1) // 60_000,
    ):
        if kind == "refused" or kind.startswith(log.PASSED):
            frames[kind] = count
    kept = station.log.whole_since(station.settings.keep_decisions)
    began = database.value("SELECT min(time) FROM switches") or until  # No stop lies before that.
    return schemas.Report(
        since=log.iso(since),
        until=log.iso(until),
        missing_before=log.iso(kept) if kept and kept > since else None,
        classes={name: dict(classes[name]) for name in sorted(classes)},
        frames={kind: count for kind, count in frames.items() if count},
        error=audit.error(station.reviews.tallies((since, until))),
        alarms=list(_alarms(database, since, until)),
        stops=list(_stops(database, max(since, kept or 0, began), until)),
        models=[
            schemas.Change(time=log.iso(time), model=model, version=number)
            for time, model, number in database.rows(
                "SELECT s.time, model, number FROM switches s JOIN models ON id = model "
                "WHERE s.time < ?2 AND s.time >= coalesce("
                "(SELECT max(time) FROM switches WHERE time <= ?1), ?1) ORDER BY s.rowid",
                since,
                until,
            )
        ],
    )


def _labels(database: Database) -> Iterator[str]:
    """Yields each label in the log, with one step in an index for each."""
    label = ""
    while label := database.value("SELECT min(label) FROM decisions WHERE label > ?", label):
        yield label


def _span(start: int, end: int, what: str) -> schemas.Span:
    seconds = (end - start) / 1000
    return schemas.Span(since=log.iso(start), until=log.iso(end), seconds=seconds, what=what)


def _alarms(database: Database, since: int, until: int) -> Iterator[schemas.Span]:
    for start, end, message in database.rows(
        "SELECT since, until, message FROM alarms WHERE since < ? AND (until ISNULL OR until > ?) "
        "ORDER BY since",
        log.iso(until),
        log.iso(since),
    ):
        last = min(log.milliseconds(end), until) if end else until
        yield _span(max(log.milliseconds(start), since), last, message)


def _stops(database: Database, since: int, until: int) -> Iterator[schemas.Span]:
    """Yields the times without a part. The counts by minute say where in the log to look."""

    def nearest(pick: str, start: int, end: int) -> list[int]:
        query = f"SELECT {pick}(time) FROM decisions WHERE decision = ? AND time >= ? AND time < ?"
        return [time for kind in _OF_PARTS if (time := database.value(query, kind, start, end))]

    minutes = database.rows(_RESUMED, since // 60_000, until // 60_000)
    starts = (max(60_000 * minute, since) for (minute,) in minutes)
    for end in sorted({*(min(nearest("min", at, until), default=until) for at in starts), until}):
        start = max(nearest("max", since, end), default=since)
        if end - start >= 1000 * STOP_SECONDS:
            yield _span(start, end, "No part")
