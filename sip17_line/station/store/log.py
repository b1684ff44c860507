"""Finds records. No query's cost grows with the number of rows."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from sip17_line.reasons import Code, Reason
from sip17_line.station.core import clock
from sip17_line.station.core.classes import Classes
from sip17_line.station.core.records import Outcome, Record, Review
from sip17_line.station.store.database import Database

NEVER = 2**62

_SELECT = """
    SELECT d.id, d.time, d.part_id, d.frame, d.outcome, d.class, d.plc, d.fields, i.kind,
        m.number, m.threshold, e.answer, e.class, e.origin, e.key
    FROM {} LEFT JOIN images i ON i.id = coalesce(d.frame, d.id)
    LEFT JOIN models m ON m.id = d.model"""
_FROM_DECISIONS = "decisions d {} LEFT JOIN examples e ON e.id = d.id"
_FROM_EXAMPLES = "examples e INDEXED BY by_example_class CROSS JOIN decisions d ON e.id = d.id"
# The last row before an id, and the first row of its run.
_RUN = """
    SELECT first.id, first.time, last.time
    FROM (SELECT id, time FROM decisions WHERE id < ? ORDER BY id DESC LIMIT 1) last,
        decisions first
    WHERE first.id = (SELECT min(id) FROM decisions
        WHERE id >= (SELECT max(first) FROM runs WHERE first <= last.id))"""
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Record)}
_PADDING = "\t\n\r "
_HAS_PART_ID = "d.part_id NOTNULL AND trim(d.part_id, char(9, 10, 13, 32)) = ?"


@dataclasses.dataclass(frozen=True)
class Filter:
    """Which records to list.

    Attributes:
        since: The first time that counts, as the store keeps it.
        until: The first that does not.
        part_id: With any padding.
        outcome: Where it went.
        model: The export's id.
        parts: Whether a frame with several parts gives way to them.
        classes: The model gave it one of these.
        or_labelled: Whether it is enough that a person gave it one of them.
    """

    since: int | None = None
    until: int | None = None
    part_id: str | None = None
    outcome: Outcome | None = None
    model: str | None = None
    parts: bool = False
    classes: Sequence[int] | None = None
    or_labelled: bool = False


class Log:
    """Any thread may call it. `classes` gives those of today."""

    def __init__(self, database: Database, classes: Callable[[], Classes]) -> None:
        self._database, self._classes = database, classes

    def get(self, number: int) -> Record | None:
        """Returns the record with an id."""
        return next(self._records("WHERE d.id = ?", number), None)

    def earlier(self, part_id: str, digest: bytes) -> Record | None:
        """Returns the record that this part and image already have."""
        rest = f"WHERE {_HAS_PART_ID} AND digest = ? AND part_id = ?"
        return next(self._records(rest, part_id.strip(_PADDING), digest, part_id), None)

    def after(self, number: int, limit: int) -> list[Record]:
        """Returns the frames that came after an id, the oldest first."""
        rest = "WHERE d.id > ? AND frame IS NULL ORDER BY d.id LIMIT ?"
        return [*self._records(rest, number, limit)]

    def queued(self) -> list[Record]:
        """Returns the frames whose result no PLC has taken yet."""
        source = _FROM_DECISIONS.format("INDEXED BY by_plc")
        return [*self._records("WHERE plc = 'queued' AND +frame IS NULL", source=source)]

    def newest(self) -> int:
        """Returns the highest id, or 0."""
        return self._database.value("SELECT max(id) FROM decisions") or 0

    def find(self, wanted: Filter, limit: int, before: int | None = None) -> list[Record]:
        """Returns the records that match and came before an id, the last to arrive first."""
        before = before or NEVER
        if wanted.classes is None:
            return self._find(wanted, None, limit, before)
        found: list[Record] = []
        for class_id in wanted.classes:
            found += self._find(wanted, class_id, limit, before)
            if wanted.or_labelled:
                tests = _tests(wanted) | {"e.class = ?": class_id, "e.id < ?": before}
                rest = f"WHERE {_where(wanted, tests)} ORDER BY e.id DESC LIMIT ?"
                found += self._records(rest, *tests.values(), limit, source=_FROM_EXAMPLES)
        by_id = {record.id or 0: record for record in found}
        return [by_id[number] for number in sorted(by_id, reverse=True)[:limit]]

    def everything(self, wanted: Filter, before: int | None = None) -> Iterator[list[Record]]:
        """Yields all that `find` would, in pages, without holding a transaction open."""
        while page := self.find(wanted, 1000, before):
            yield page
            before = page[-1].id

    def image(self, number: int) -> bytes | None:
        """Returns a record's frame as it was sent, if it is still kept."""
        frame = "SELECT coalesce(frame, id) FROM decisions WHERE id = ?"
        return self._database.value(f"SELECT data FROM contents WHERE id = ({frame})", number)

    def _find(self, wanted: Filter, class_id: int | None, limit: int, before: int) -> list[Record]:
        """The indexes are by time, so it goes back through the runs in which time only rises."""
        found: list[Record] = []
        source = _FROM_DECISIONS.format(f"INDEXED BY {_index(wanted)}")
        while len(found) < limit and (run := self._database.rows(_RUN, before)):
            first, start, end = run[0]
            # One bound on each side, so that the index can seek to them.
            since = max(start, -NEVER if wanted.since is None else wanted.since)
            until = min(end + 1, NEVER if wanted.until is None else wanted.until)
            tests = _tests(dataclasses.replace(wanted, since=since, until=until))
            tests |= {"d.class = ?": class_id} if class_id else {}
            tests |= {"+d.id >= ?": first, "+d.id < ?": before}
            rest = f"WHERE {_where(wanted, tests)} ORDER BY d.time DESC, d.id DESC LIMIT ?"
            found += self._records(rest, *tests.values(), limit - len(found), source=source)
            before = first
        return found

    def _records(self, rest: str, *values: Any, source: str = "") -> Iterator[Record]:
        select = _SELECT.format(source or _FROM_DECISIONS.format(""))
        rows = self._database.rows(f"{select} {rest}", *values)
        classes = self._classes()  # After the rows, so that it has each class that they name.
        for number, time, part_id, frame, outcome, class_id, plc, text, kind, *more in rows:
            version, threshold, answer, given, origin, key = more
            record = object.__new__(Record)  # A page's time would go to checking each field.
            fields = vars(record)
            fields.update(_DEFAULTS)
            fields.update(msgspec.json.decode(text), id=number, time=clock.iso(time), plc=plc)
            fields.update(part_id=part_id, frame=frame, outcome=Outcome(outcome), parts=())
            fields.update(has_image=kind is not None, version=version, threshold=threshold)
            fields.update(class_id=class_id, class_name=classes.name_of(class_id))
            if box := fields["box"]:
                fields["box"] = tuple(box)
            if why := fields["why"]:
                fields["why"] = Reason(Code(why["code"]), why["values"])
            if answer:
                fields["review"] = Review(answer, classes.name_of(given), origin == "audited", key)
            if outcome == Outcome.MULTIPLE:
                fields["parts"] = tuple(self._records("WHERE frame = ? ORDER BY d.id", number))
            yield record


def _tests(wanted: Filter) -> dict[str, Any]:
    """Returns each condition that the filter sets, with its value."""
    tests = {
        "d.time >= ?": wanted.since,
        "d.time < ?": wanted.until,
        "d.outcome = ?": wanted.outcome,
        "d.model = ?": wanted.model,
        _HAS_PART_ID: wanted.part_id and wanted.part_id.strip(_PADDING),
    }
    return {test: value for test, value in tests.items() if value is not None}


def _where(wanted: Filter, tests: Mapping[str, Any]) -> str:
    return " AND ".join([*tests, "d.outcome != 'multiple'" if wanted.parts else "d.frame IS NULL"])


def _index(wanted: Filter) -> str:
    """Names the narrowest index, which the planner has no statistics to choose."""
    if wanted.part_id is not None:
        return "by_part"
    if wanted.classes is not None:
        return "by_class_id" if wanted.outcome is None else "by_both"
    if wanted.outcome is not None:
        return "by_outcome"
    return "by_time" if wanted.model is None else "by_model"
