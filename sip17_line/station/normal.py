"""The new normal: a few named parts renew the threshold and what the alarms compare with."""

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metrics.errors import UsageError
from metrics.policy import AcceptRate
from sip17_line.exports import drift, finishing
from sip17_line.exports.outcomes import Judged
from sip17_line.station import audit, log, schemas, versions
from sip17_line.station.model import Model
from sip17_line.station.station import Station
from sip17_line.station.tables import AUDIT
from sip17_tfds.errors import DataError, some

SAMPLE, LEAST = 60, 20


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
    return model.manifest.source.get("normal", []) if model else []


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
    rate = old.policy.get("accept_rate") or round(counts["accepted"] / counts["images"], 2)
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
        policy = AcceptRate(min(rate, int(100 * len(rows) / (len(rows) + 1)) / 100))
        finishing.finish(draft, policy, output, lambda _: contextlib.nullcontext())
