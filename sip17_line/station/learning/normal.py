"""The new normal: after a planned change, a few confirmed parts show how things look now."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sip17_line.exports.baseline import Baseline, renewed
from sip17_line.reasons import Code
from sip17_line.station.core import clock
from sip17_line.station.core.errors import Conflict
from sip17_line.station.core.line import Line
from sip17_line.station.core.model import Version
from sip17_line.station.core.recording import Kind
from sip17_line.station.core.records import Record
from sip17_line.station.store.examples import Example, Origin
from sip17_line.station.store.log import Filter
from sip17_line.station.store.store import Store
from sip17_tfds.errors import DataError

SAMPLE, LEAST = 60, 20

_BY_SCORE = (Code.AMBIGUOUS, Code.UNFAMILIAR, Code.ODD_SIZE, Code.DAMAGED, Code.NO_THRESHOLD)
_DEVIATIONS = 2.0


class Sample(NamedTuple):
    """The newest parts, and apart from them the rejects that stand out even among those."""

    usual: list[Record]
    doubtful: list[Record]


def sample(store: Store, line: Line) -> Sample:
    """Returns the newest whole parts of the live model's classes, from the first drift alarm on."""
    live, classes = line.setup.needed(), line.setup.classes
    since = min(
        (clock.milliseconds(alarm.since) for alarm in line.alarms.of("drift")), default=None
    )
    known = {each.name for each in classes.listed(live.class_ids.values())}
    blind, found = set(store.reviews.waiting(Kind.AUDIT, 1000)), []
    for record in store.log.find(Filter(since=since, model=live.model.id, parts=True), 1000):
        is_whole = not record.why or record.why.code in _BY_SCORE
        if is_whole and record.has_image and name_of(record) in known and record.id not in blind:
            found.append(record)
    scores = np.nan_to_num([record.score or 0 for record in found[:SAMPLE]], nan=np.inf)
    if not len(scores):
        return Sample([], [])
    # Unknown parts widen only the upper half.
    low, middle = np.quantile(scores, [0.16, 0.5], method="nearest")
    is_odd = scores > middle + _DEVIATIONS * (middle - low)
    odd = {r.id for r, far in zip(found, is_odd, strict=False) if far and r.why and not r.review}
    return Sample(*([r for r in found[:SAMPLE] if (r.id in odd) == own] for own in (False, True)))


def name_of(record: Record) -> str | None:
    """Returns a good part's class, as a person or else the model has named it."""
    if not record.review:
        return record.class_name
    return record.review.label if record.review.answer == "class" else None


def confirmed(store: Store, names: Mapping[int, str]) -> list[Example]:
    """Returns parts under the names that a person has confirmed, as examples yet to be stored."""
    classes, found = store.setups.current.classes, []
    for number, name in names.items():
        if not ((record := store.log.get(number)) and record.has_image and record.class_id):
            continue
        head = classes.sorted_as(name)
        if record.review and name_of(record) != head.name:
            raise Conflict("Someone else has just answered for one of these. Look again.")
        own = classes.member(head.id, record.class_id)
        found.append(example(record, own))
    if len(found) < LEAST:
        raise Conflict(f"A new normal takes {LEAST} parts or more; let more pass.")
    return found


def example(record: Record, class_id: int | None) -> Example:
    """Returns a part as an example of a new normal."""
    box = record.box if record.frame or record.source == "camera" else None
    number, time = record.id or 0, clock.milliseconds(record.time)
    return Example(number, record.frame or number, box, class_id, "class", Origin.NORMAL, time)


def baseline(store: Store, version: Version, parts: Sequence[Example]) -> dict[str, Baseline]:
    """Returns what the alarms are to compare with: the looks of these parts."""
    model, labels = version.model, {own: label for label, own in version.class_ids.items()}
    measures, names = [], []
    for one in parts:
        with contextlib.suppress(DataError):
            picture = model.read(store.examples.image(one))
            found = model.parts_at(picture, one.box)
            if len(found) == 1 and not found[0].flaw and one.class_id in labels:
                measures.append(model.measure(picture, found[0]))
                names.append(labels[one.class_id])
    if len(names) < LEAST:
        raise Conflict(f"Only {len(names)} of those are whole parts; confirm {LEAST} or more.")
    return renewed(version.baseline, measures, names)
