"""The new normal: a few named parts renew the threshold and what the alarms compare with."""

import contextlib
import dataclasses
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from metrics.policy import AcceptRate
from sip17_core.errors import UsageError
from sip17_line.exports import drift, finishing
from sip17_line.exports.outcomes import Judged
from sip17_line.station import audit, log, schemas, versions
from sip17_line.station.model import Model
from sip17_line.station.station import Station
from sip17_line.station.tables import AUDIT
from sip17_tfds.errors import DataError, some

SAMPLE, LEAST = 60, 20


@dataclasses.dataclass(frozen=True)
class Shifted(AcceptRate):
    """The old threshold, moved as far as the usual score has, within what some parts allow.

    A few dozen parts say much of the usual score and little of the highest. A threshold at their
    own quantile would follow one or two odd photos, and let many unknown parts through.
    """

    shifted: float = 0.0

    def __str__(self) -> str:
        return f"accept about {self.accept_rate:.0%} of known parts"

    def threshold(self, scores: ArrayLike, correct: ArrayLike, unknown: ArrayLike = ()) -> float:
        """Returns `shifted`, between a 95% lower bound of the quantile and the conformal one."""
        ranked, rate = np.sort(scores), self.accept_rate
        count = len(ranked)
        low = int(np.searchsorted(special.bdtr(np.arange(count), count, rate), 0.05))
        high = min(math.ceil((count + 1) * rate), count)
        bounds = np.nextafter(ranked[[max(low, 1) - 1, high - 1]], np.inf)
        return float(np.clip(self.shifted, *bounds))


def sample(station: Station) -> list[schemas.Named]:
    """Returns the newest parts, from the first drift alarm on, each with its likeliest class.

    Accepted and rejected parts both count: rejects alone would set the threshold too high.
    """
    alarms = station.alarms.standing("drift")
    since = min((log.milliseconds(alarm.since) for alarm in alarms), default=None)
    classes = station.classes.listed(station.versions.class_names)
    blind = set(station.reviews.waiting(AUDIT, 1000))
    found = []
    for record in station.log.find(log.Filter(since=since, parts=True), 1000):
        said = record["review"] or record
        label = station.classes.current(said["label"])
        if record["has_image"] and label in classes and record["id"] not in blind:
            found.append(schemas.Named(id=record["id"], label=label, key=said.get("key")))
    return found[:SAMPLE]


def in_force(model: Model | None) -> list[int]:
    """Returns the parts that an export's threshold was renewed on, if it was."""
    return []


def renew(station: Station, model: Model, ids: Sequence[int], output: Path) -> None:
    """Writes the model's export with a threshold and `usual` values from some labelled parts.

    Raises:
        Sip17Error: Too few of them are whole parts of the model's classes.
    """
    old, name, wanted = model.manifest, station.classes.current, set(ids)
    own = {name(raw): raw for raw in old.class_names}
    rows, measures = [], []
    for labelled in station.reviews.labelled():
        if labelled.id not in wanted or labelled.label not in own:
            continue
        with contextlib.suppress(DataError):
            frame = model.read(station.log.image(labelled.id) or b"")
            parts = model.parts_at(frame, labelled.box)
            if len(parts) == 1 and not parts[0].flaw:
                guess, label = parts[0].decision.label or "", labelled.label or ""
                truth = guess if name(guess) == label else own[label]
                rows.append((truth, guess, parts[0].decision.score))
                measures.append(model.measure(frame, parts[0]))
    if len(rows) < LEAST:
        raise UsageError(
            f"Only {len(rows)} of those are whole parts of known classes; name {LEAST} or more."
        )
    judged = Judged(*map(np.array, zip(*rows, strict=True)))
    counts = audit.held_out(old)
    measured = counts["accepted"] and round(counts["accepted"] / counts["images"], 2)
    rate = old.policy.get("accept_rate") or measured or AcceptRate.accept_rate
    advice = [
        f"The threshold was set anew on {len(judged)} parts of the line. Nothing is known yet of "
        "how many errors and unknown parts pass under the new conditions; the audit will tell."
    ]
    if absent := sorted(own.keys() - {*map(name, judged.parts)}):
        advice.append(f"None of those parts was of {some(absent)}.")
    # The audit goes on holding the line to a bound that the user asked for.
    bound = {key: value for key, value in old.policy.items() if key == "max_error"}
    with tempfile.TemporaryDirectory(dir=station.versions.scratch) as staged:
        for file in versions.own_files(old):
            shutil.copyfile(model.classifier.folder / file, Path(staged, file))
        draft = finishing.Draft(
            staged=Path(staged),
            fields=old.model_fields | {"source": old.source | {"normal": sorted(wanted)}},
            judged={"validation": judged},
            notes={"basis": "calibration", "advice": advice} | bound,
            usual=drift.renewed(old.usual, measures, judged.parts.tolist()),
            samples=lambda: np.empty(0),
        )
        policy = Shifted(min(rate, 0.99), old.threshold + _shift(old.usual.get("score"), judged))
        finishing.finish(draft, policy, output, lambda _: contextlib.nullcontext())


def _shift(usual: drift.Usual | None, judged: Judged) -> float:
    """Returns how far the scores lie above what was usual for their classes."""
    if not usual:
        return 0.0
    before = [usual.by_class.get(label, usual.overall) for label in judged.labels]
    return drift.usual("shift", judged.scores - before, judged.labels)["shift"].overall
