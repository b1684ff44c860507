"""Makes a record of what a model said, in the station's own classes and with their bins."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sip17_line.exports.classifier import Decision, Part
from sip17_line.reasons import Code, Reason
from sip17_line.station.core import clock
from sip17_line.station.core.classes import Classes
from sip17_line.station.core.model import Setup, Version
from sip17_line.station.core.records import Arrival, Outcome, Record

MOST_HELD = 10_000  # Records that wait in memory while the store takes none.


class Kind(enum.IntEnum):
    """What a part is kept for. A frame's image has the highest kind among its parts.

    The cap on images drops the first kinds first, and never the last two.
    """

    PLAIN = 0
    REJECT = 1
    AUDIT = 2
    LABELLED = 3
    TAUGHT = 4


@dataclasses.dataclass(frozen=True)
class Judged:
    """A picture's parts, and whether the audit has drawn each."""

    version: Version
    size: tuple[int, int]
    parts: Sequence[Part]
    audited: Sequence[bool]


class Entry(NamedTuple):
    """A record on its way into the store, with its file and each part's kind and embedding."""

    record: Record
    digest: bytes | None
    image: bytes = b""
    kinds: Sequence[tuple[Kind, np.ndarray]] = ()


def entry(
    number: int, arrival: Arrival, judged: Judged | Reason, setup: Setup, now: float
) -> Entry:
    """Returns a picture's entry. Its parts, if there are several, take the ids after `number`."""
    version = judged.version if isinstance(judged, Judged) else setup.live
    common: dict[str, Any] = {
        "time": clock.iso(clock.now()),
        "part_id": arrival.part_id,
        "source": arrival.source,
        "age_ms": arrival.age_ms(now),
        "bin": 0,
    }
    if version:
        common |= {"model": version.model.id, "version": version.number}
        common["threshold"] = version.model.manifest.threshold
    own = {"id": number, "path": arrival.path}
    if isinstance(judged, Reason):
        failed = {"decision": "error", "reason": judged.sentence(), "why": judged}
        return Entry(_record(common | failed | own), arrival.digest)
    common["has_image"] = True
    said = [
        common
        | _sorted(part.decision, judged.version, setup.classes)
        | _place(part, judged, arrival)
        for part in judged.parts
    ]
    if len(said) == 1:
        record = _record(said[0] | own)
    else:
        parts = [
            _record(one | {"id": i, "frame": number}) for i, one in enumerate(said, number + 1)
        ]
        whole = {"decision": "multiple" if parts else "empty", "parts": tuple(parts)}
        record = _record(common | whole | own)
    kinds = [
        (Kind.AUDIT if is_drawn else Kind.REJECT if one["why"] else Kind.PLAIN, part.embedding)
        for one, part, is_drawn in zip(said, judged.parts, judged.audited, strict=True)
    ]
    return Entry(record, arrival.digest, arrival.data, kinds)


def _record(fields: dict[str, Any]) -> Record:
    return Record(**fields, outcome=Outcome(fields["decision"]))


def _sorted(said: Decision, version: Version, classes: Classes) -> dict[str, Any]:
    """Returns a decision's fields under today's names. No reject becomes an accept."""
    class_id = version.class_ids[said.label or ""]
    head = classes.head(class_id)
    label = head.name
    second = classes.name(version.class_ids[said.runner_up]) if said.runner_up else None
    why = said.why or (Reason(Code.RETIRED) if head.retired else None)
    between = [label, second]
    if label == second:  # They are merged, and the model still tells them apart.
        between = [
            classes.own_name(version.class_ids[n or ""]) for n in (said.label, said.runner_up)
        ]
    return vars(said) | {
        "label": label,
        "runner_up": second,
        "decision": "reject" if why else "accept",
        "why": why,
        "reason": why.sentence(*between) if why else None,
        "bin": 0 if why else head.bin,
        "class_id": class_id,
        "class_name": label,
    }


def _place(part: Part, judged: Judged, arrival: Arrival) -> dict[str, float]:
    """Where nothing has shown which way the belt runs, that is along the picture's longer side."""
    if arrival.place:
        return {"across": round(arrival.place[0], 3), "along": round(arrival.place[1], 3)}
    if not part.found:
        return {}
    (left, top, right, bottom), (width, height) = part.found.box, judged.size
    x, y = round((left + right) / (2 * width), 3), round((top + bottom) / (2 * height), 3)
    return {"across": y, "along": x} if width >= height else {"across": x, "along": y}
