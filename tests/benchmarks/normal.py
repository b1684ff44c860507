"""What "This is the new normal" brings back after a change of lamp.

python tests/benchmarks/normal.py EXPORT PHOTOS   # the fit's own, with test/ and ood/

Half of the test photos pass in the new light, with an unknown part for every six. A person unticks
the known parts that are under a wrong name, and overlooks any unknown one that is ticked. The
figures are of the other half, and of as many other unknown parts.
"""

import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from alarms import changed

from sip17_line.station import server
from sip17_line.station.core.records import Arrival
from sip17_line.station.core.settings import Settings
from sip17_line.station.learning import normal
from sip17_tfds.files import find_images
from sip17_tfds.images import read_picture

LAMPS = {"A new lamp": (0.85, 0.76, 0.65), "A dim, red one": (0.62, 0.52, 0.38)}


def measure(station, photos, gain):
    rng = np.random.default_rng(0)
    first, rest = np.array_split(rng.permutation(list(find_images(photos / "test"))), 2)
    unknown = rng.permutation(list(find_images(photos / "ood")))
    first = rng.permutation([*first, *unknown[-len(first) // 6 :]])

    def feed(paths):
        for path in paths:
            changed(read_picture(path), gain).save(file := io.BytesIO(), "PNG")
            yield station.inspector.decide(Arrival("http", file.getvalue())), path

    def figures():
        known = [(r.label == p.parent.name) for r, p in feed(rest) if r.outcome == "accept"]
        alarms = ", ".join(alarm.name for alarm in station.status().alarms) or "none"
        caught = np.mean([r.outcome != "accept" for r, _ in feed(unknown[: len(rest)])])
        return f"{sum(known) / len(rest):.0%}", len(known) - sum(known), f"{caught:.0%}", alarms

    before, paths = figures(), {record.id: path for record, path in feed(first)}
    ticked = normal.sample(station.store, station.line).usual
    strays = [r for r in ticked if paths[r.id].parent.parent.name == "ood"]
    confirmed = [r for r in ticked if paths[r.id].parent.name == r.label] + strays
    station.updater.renew({record.id: record.label for record in confirmed})
    while (job := station.jobs.last).state == "running":
        time.sleep(0.1)
    assert job.state == "done", job.message
    station.store.versions.activate(station.store.versions.load(job.model))
    changes = [f"{a} → {b}" for a, b in zip(before, figures(), strict=True)]
    return [f"{len(confirmed)}, {len(strays)}", "yes" if job.asks else "no", *changes]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print("| Lamp | Confirmed, unknown ones | Asked | Accepted | Wrong | Caught | Alarms |")
    for name, gain in LAMPS.items():
        with tempfile.TemporaryDirectory() as state_dir:
            settings = Settings(model_dir=sys.argv[1], state_dir=state_dir, port=0, audit_share=0)
            with server.opened(settings) as running:
                cells = measure(running.station, Path(sys.argv[2]), gain)
                print(f"| {name} |", " | ".join(cells), "|", flush=True)
