"""How often the drift alarms are false, and how soon they are right.

python tests/benchmarks/alarms.py EXPORT PHOTOS   # PHOTOS has `test` and `ood` folders

Each photo goes through the model once under each fault. The streams shuffle those results.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from sip17_line.station.core.model import Model
from sip17_tfds.files import find_images
from sip17_tfds.images import read_picture

STREAMS, MOST_PHOTOS = 20, 60


def changed(picture, gain=1.0, noise=0.0):
    pixels = np.asarray(picture.convert("RGB"))
    pixels = pixels * gain + np.random.default_rng(0).normal(0, noise, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


# Each with the alarm that names it.
FAULTS = {
    ("A lamp 10% dimmer", "brightness"): lambda picture: changed(picture, 0.9),
    ("A new lamp", "colour"): lambda picture: changed(picture, (0.85, 0.76, 0.65)),
    ("Soft focus", "sharpness"): lambda picture: picture.filter(
        ImageFilter.GaussianBlur(max(1, max(picture.size) / 150))
    ),
    ("Noise of 6 levels", "noise"): lambda picture: changed(picture, noise=6),
    ("A scale of 0.8", "size"): lambda p: p.resize([round(0.8 * side) for side in p.size]),
}


class Watched(Model):
    """An export with one monitor, as on a line."""

    def see(self, picture):
        (part,) = self.classifier.parts(picture)
        said = part.decision
        return said.label, bool(said.why), said.score, self.measure(picture, part)

    def restart_monitor(self):
        self.drift = self.monitor(self.manifest.baselines)

    def watch(self, seen):
        self.drift.add(*seen)


def seen_with(model, fault, path):
    return model.see(fault(read_picture(path)))


def shuffled(rng, pool, count):
    order = np.concatenate([rng.permutation(len(pool)) for _ in range(count // len(pool) + 1)])
    return [pool[i] for i in order[:count]]


def first(model, stream, test):
    """Returns after how many parts the names of the standing alarms pass a test."""
    for count, seen in enumerate(stream, 1):
        model.watch(seen)
        if test({alarm.name for alarm in model.drift.alarms()}):
            return count
    return np.inf


def table(model, clean, faulty, unknown):
    rng, false = np.random.default_rng(0), []
    for stream in [clean, *(shuffled(rng, clean, 5000) for _ in range(STREAMS))]:
        model.restart_monitor()
        first(model, stream, bool)
        false += [alarm.name for alarm in model.drift.alarms()][:1]
    print(
        f"{len(false)} of {STREAMS + 1} streams raise an alarm: the test photos class by class, "
        "and 5,000 shuffled ones",
        *set(false),
    )
    streams = {key: lambda pool=pool: shuffled(rng, pool, 400) for key, pool in faulty.items()}
    streams["One unknown part in five", "reject_rate"] = lambda: [
        odd if i % 5 == 4 else known
        for i, (known, odd) in enumerate(
            zip(shuffled(rng, clean, 400), shuffled(rng, unknown, 400), strict=True)
        )
    ]
    print("| Change | Parts until it is named: median, most | Until all clear | Alarms |")
    for (title, name), make in streams.items():
        delays, clears, names = [], [], set()
        for _ in range(STREAMS):
            model.restart_monitor()
            for seen in shuffled(rng, clean, 100):
                model.watch(seen)
            stream = iter(make())
            delays.append(first(model, stream, lambda standing, name=name: name in standing))
            for seen in stream:
                model.watch(seen)
            names |= {alarm.name for alarm in model.drift.alarms()}
            clears.append(first(model, shuffled(rng, clean, 1000), lambda standing: not standing))
        print(
            f"| {title} | {np.median(delays):.0f}, {max(delays):.0f} | {np.median(clears):.0f} "
            f"| {', '.join(sorted(names))} |"
        )


def look(model, photos):
    test, ood = (list(find_images(Path(photos, split))) for split in ("test", "ood"))
    few = test[:: -(-len(test) // MOST_PHOTOS)]
    return (
        [model.see(read_picture(path)) for path in test],
        {name: [seen_with(model, fault, path) for path in few] for name, fault in FAULTS.items()},
        [model.see(read_picture(path)) for path in ood[:: -(-len(ood) // MOST_PHOTOS)]],
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    opened = Watched(Path(sys.argv[1]))
    table(opened, *look(opened, sys.argv[2]))
