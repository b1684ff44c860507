"""How often the drift alarms are false, and how soon they are right.

python tests/benchmarks/alarms.py EXPORT PHOTOS   # PHOTOS has `test` and `ood` folders

Each photo goes through the model once under each fault. The streams shuffle those results.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import ImageFilter

from sip17_line.station.model import Model
from sip17_tfds.layouts.files import find_images
from sip17_tfds.pixels.images import read_picture

STREAMS, MOST_PHOTOS = 20, 120
FAULTS = {
    "4-pixel blur": lambda picture: picture.filter(ImageFilter.GaussianBlur(4)),
    "Half the light": lambda picture: picture.point(lambda value: value // 2),
    "Scale 0.8": lambda picture: picture.resize([round(0.8 * side) for side in picture.size]),
}


def seen_with(model, fault, path):
    return model.see(fault(read_picture(path)))


def shuffled(rng, pool, count):
    order = np.concatenate([rng.permutation(len(pool)) for _ in range(count // len(pool) + 1)])
    return [pool[i] for i in order[:count]]


def first(model, stream, raised=True):
    """Returns after how many parts an alarm stands, or none does, and the alarms' names."""
    for count, seen in enumerate(stream, 1):
        model.watch(seen)
        if bool(alarms := model.monitor.alarms()) == raised:
            return count, [alarm.name for alarm in alarms]
    return np.inf, []


def table(model, clean, faulty, unknown):
    rng = np.random.default_rng(0)
    false = []
    for _ in range(STREAMS):
        model.restart_monitor()
        false += first(model, shuffled(rng, clean, 5000))[1][:1]
    print(f"{len(false)} of {STREAMS} streams of 5,000 test photos raise an alarm", *set(false))
    streams = {name: lambda pool=pool: shuffled(rng, pool, 400) for name, pool in faulty.items()}
    streams["One unknown part in five"] = lambda: [
        odd if i % 5 == 4 else known
        for i, (known, odd) in enumerate(
            zip(shuffled(rng, clean, 400), shuffled(rng, unknown, 400), strict=True)
        )
    ]
    print("| Fault | Parts until an alarm: median, most | In time | Until it clears | Alarms |")
    for name, make in streams.items():
        delays, clears, names = [], [], set()
        for _ in range(STREAMS):
            model.restart_monitor()
            for seen in shuffled(rng, clean, 300):
                model.watch(seen)
            stream = iter(make())
            delays.append(first(model, stream)[0])
            for seen in stream:
                model.watch(seen)
            names |= {alarm.name for alarm in model.monitor.alarms()}
            clears.append(first(model, shuffled(rng, clean, 1000), raised=False)[0])
        in_time = sum(delay <= (100 if name in faulty else 200) for delay in delays)
        print(
            f"| {name} | {np.median(delays):.0f}, {max(delays):.0f} | {in_time} of {STREAMS} "
            f"| {np.median(clears):.0f} | {', '.join(sorted(names))} |"
        )


def look(model, photos):
    test, ood = (list(find_images(Path(photos, split))) for split in ("test", "ood"))
    few = test[:: -(-len(test) // MOST_PHOTOS)]
    return (
        [model.see(read_picture(path)) for path in test],
        {name: [seen_with(model, fault, path) for path in few] for name, fault in FAULTS.items()},
        [model.see(read_picture(path)) for path in ood[:: -(-len(ood) // (2 * MOST_PHOTOS))]],
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    opened = Model(Path(sys.argv[1]))
    table(opened, *look(opened, sys.argv[2]))
