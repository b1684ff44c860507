"""What "This is the new normal" brings back after a change of lamp or camera.

python tests/benchmarks/normal.py EXPORT CHANGED...   # each has test/ and ood/, after the change

Half of the known parts pass first. A person who makes no mistake unticks those under a wrong name.
The figures are of the other half, and of as many unknown parts.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sip17_line.station import normal
from sip17_line.station.inputs import Frame
from sip17_line.station.settings import Settings
from sip17_line.station.station import Station
from sip17_line.station.update import Updater
from sip17_tfds.files import find_images


def measure(station, folder):
    rng = np.random.default_rng(0)
    first, rest = np.array_split(rng.permutation(list(find_images(folder / "test"))), 2)
    unknown = rng.permutation(list(find_images(folder / "ood")))[: len(rest)]

    def feed(paths):
        return [station.decide(Frame("http", path.read_bytes())) for path in paths]

    def alarms():
        return ", ".join(alarm.name for alarm in station.alarms.standing("drift")) or "none"

    truth = {r["id"]: path.parent.name for r, path in zip(feed(first), first, strict=True)}
    old, before = station.versions.live.manifest.threshold, alarms()
    sample = normal.sample(station)
    right = {part.id: ("class", part.label) for part in sample if truth[part.id] == part.label}
    station.reviews.save(right)
    with contextlib.closing(Updater(station)) as updater:
        updater.renew(list(right))
        while updater.job.state == "running":
            time.sleep(0.1)
    assert updater.job.state == "done", updater.job.message
    known, after = feed(rest), alarms()
    is_wrong = [r["label"] != path.parent.name for r, path in zip(known, rest, strict=True)]
    known, strange = (np.array([r["score"] for r in each]) for each in (known, feed(unknown)))
    cells = [
        (
            f"{np.mean(known < t):.0%}",
            np.sum((known < t) & is_wrong),
            f"{np.mean(strange >= t):.0%}",
        )
        for t in (old, station.versions.live.manifest.threshold)
    ]
    changes = [f"{a} → {b}" for a, b in (*zip(*cells, strict=True), (before, after))]
    return [f"{len(sample) - len(right)} of {len(sample)}", *changes]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print("| Change | Unticked | Known accepted | Wrong | Unknown caught | Alarms |")
    for changed in map(Path, sys.argv[2:]):
        with tempfile.TemporaryDirectory() as state_dir:
            settings = Settings(state_dir=state_dir, audit_share=0)
            with contextlib.closing(Station(settings, Path(sys.argv[1]))) as own:
                print(f"| {changed.name} |", " | ".join(measure(own, changed)), "|", flush=True)
