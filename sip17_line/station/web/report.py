"""The shift report: what the line did in any period."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from sip17_line.station.core import clock
from sip17_line.station.core.records import OF_PARTS, Outcome
from sip17_line.station.core.status import Share
from sip17_line.station.store.counts import Count
from sip17_line.station.web.station import Station

# A shorter time without a part is no stop. This much always holds a whole minute of the clock.
STOP_SECONDS = 120


@dataclasses.dataclass(frozen=True)
class Span:
    """An alarm or a stop, as far as it lies in the report's period."""

    since: str
    until: str
    seconds: float
    what: str


@dataclasses.dataclass(frozen=True)
class Change:
    """A version that went live."""

    time: str
    model: str
    version: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What the line did in a period. Rows from `missing_before` back have left the log.

    `outcomes` and `bins` count all parts, and `classes` those to which the model gave one. `frames`
    counts what has no class. `error` is among the accepted parts that were audited. A stop is two
    minutes or more without a part. `models` are the one that was live at the start, and each next.
    """

    since: str
    until: str
    missing_before: str | None
    outcomes: dict[str, int]
    bins: dict[int, int]
    classes: dict[str, dict[str, int]]
    frames: dict[str, int]
    error: Share
    alarms: list[Span]
    stops: list[Span]
    models: list[Change]


def of_parts(counts: Sequence[Count]) -> tuple[dict[str, int], dict[int, int]]:
    """Returns the parts by their outcome, and by the bin that they went to."""
    outcomes, bins = collections.Counter[str](), collections.Counter[int]()
    for count in (count for count in counts if count.outcome in OF_PARTS):
        outcomes[count.outcome] += count.number
        if count.bin is not None and count.outcome != Outcome.WAITING:
            bins[count.bin] += count.number
    return dict(outcomes), dict(sorted(bins.items()))


def report(station: Station, since: int, until: int) -> Report:
    """Returns the report from `since` to just before `until`, or to now. Both are milliseconds."""
    station.look(lambda: None)
    store, until = station.store, max(since, min(until, clock.now() + 1))
    counts, frames = store.counts.between(since, until), collections.Counter[str]()
    classes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for count in counts:
        name = store.setups.current.classes.name_of(count.class_id)
        (classes[name] if name else frames)[count.outcome] += count.number
    kept, (outcomes, bins) = store.counts.whole_since(store.journal.keep), of_parts(counts)
    return Report(
        since=clock.iso(since),
        until=clock.iso(until),
        missing_before=clock.iso(kept) if kept and kept > since else None,
        outcomes=outcomes,
        bins=bins,
        classes={name: dict(classes[name]) for name in sorted(classes)},
        frames=dict(frames),
        error=station.auditor.error(since, until),
        alarms=list(_alarms(station, since, until)),
        stops=list(_stops(station, max(since, kept or 0), until)),
        models=[
            Change(clock.iso(time), row.id, row.number)
            for time, row in store.versions.switches(since, until)
        ],
    )


def _span(start: int, end: int, what: str) -> Span:
    return Span(clock.iso(start), clock.iso(end), (end - start) / 1000, what)


def _alarms(station: Station, since: int, until: int) -> Iterator[Span]:
    for alarm in station.store.counts.alarms_between(since, until):
        end = min(clock.milliseconds(alarm.until), until) if alarm.until else until
        yield _span(max(clock.milliseconds(alarm.since), since), end, alarm.message)


def _stops(station: Station, since: int, until: int) -> Iterator[Span]:
    """A stop counts by its whole length, also where the period holds only some of it."""
    first = station.store.versions.switches(0, until)[:1]  # No stop lies before the first model.
    for before, after in station.store.counts.pauses(since, until) if first else ():
        start, end = before or first[0][0], after or clock.now() + 1
        if end - start >= 1000 * STOP_SECONDS and min(end, until) - max(start, since) >= 1000:
            yield _span(max(start, since), min(end, until), "No part")
