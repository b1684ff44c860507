"""Measures the part finder on real frames, and times it on one core.

python tests/benchmarks/finder.py DATA [speed] [belt] [trays]

DATA holds `belt_frames` (`train`, `later`, `empty`) and `screw_trays` (`train`, `mixed`,
`counts.txt`). The classifier is a `sip17 fit` of the crops, from one frame of each arrangement.
"""

import collections
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from sip17_line import Classifier
from sip17_line.frames.finder import Finder, arrangements
from sip17_tfds.layouts.files import find_images
from sip17_tfds.pixels.images import read_picture


def read(folder):
    paths = sorted(find_images(folder))
    return [read_picture(path) for path in paths], [path.parent.name for path in paths]


def fitted(folder, empty=()):
    """Returns a function from a frame to each part's accepted name, or None."""
    frames, names = read(folder)
    labels = np.unique(names, return_inverse=True)[1]
    finder = Finder.fit(frames, empty, labels=labels)
    found = [[part for part in finder.find(frame) if not part.flaw] for frame in frames]
    with tempfile.TemporaryDirectory() as scratch:
        crops, out = Path(scratch, "crops"), Path(scratch, "fit")
        for row in np.unique(arrangements(found, labels), return_index=True)[1]:
            (crops / names[row]).mkdir(parents=True, exist_ok=True)
            for i, part in enumerate(found[row]):
                finder.crop(frames[row], part).save(crops / names[row] / f"{row}_{i}.png")
        command = [sys.executable, "-m", "sip17_launch.main", "fit", crops, f"--output_dir={out}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        classifier = Classifier.load(out)

    def accepted(frame):
        rows = [(part, classifier.decide(finder.crop(frame, part))) for part in finder.find(frame)]
        return [r.label if r.decision == "accept" and not p.flaw else None for p, r in rows]

    return accepted


def belt(data):
    shots, _ = read(data / "belt_frames/empty")
    frames, names = read(data / "belt_frames/later")
    print("| Empty shots | One box | Right name | Wrong name | Empty is empty |")
    for empty in ((), shots):
        accepted = fitted(data / "belt_frames/train", empty)
        answers = list(map(accepted, frames))
        lone = [(one[0], name) for one, name in zip(answers, names, strict=True) if len(one) == 1]
        right, wrong = sum(a == b for a, b in lone), sum(a not in (None, b) for a, b in lone)
        shares = " | ".join(f"{count / len(frames):.1%}" for count in (len(lone), right, wrong))
        print(
            f"| {len(empty)} | {shares} | {sum(not accepted(s) for s in shots)} of {len(shots)} |"
        )


def trays(data):
    accepted = fitted(data / "screw_trays/train")
    with (data / "screw_trays/counts.txt").open(newline="") as file:
        for counts in csv.DictReader(file):
            names = accepted(read_picture(data / "screw_trays/mixed" / counts.pop("file")))
            print(f"{len(names)} boxes on {counts}; accepted {dict(collections.Counter(names))}")


def milliseconds(work, frames):
    """Returns the CPU time for each frame in the quickest of five rounds."""
    rounds = []
    for _ in range(5):
        start = time.process_time()
        for frame in frames:
            work(frame)
        rounds.append(time.process_time() - start)
    return 1000 * min(rounds) / len(frames)


def discs(count):
    picture = Image.new("RGB", (1280, 960), (70, 65, 60))
    for i in range(count):
        ImageDraw.Draw(picture).circle((50 + 60 * (i % 20), 50 + 60 * (i // 20)), 18, "white")
    return picture


def speed(data):
    cv2.setNumThreads(1)
    frames, _ = read(data / "belt_frames/train")
    finder = Finder.fit(frames)
    print(f"640x480, finding: {milliseconds(finder.find, frames):.1f} ms")

    def cropping(finder):
        return lambda frame: [finder.crop(frame, part) for part in finder.find(frame)]

    large = [frame.resize((2592, 1944)) for frame in frames[::10]]
    print(f"2592x1944, with cropping: {milliseconds(cropping(Finder.fit(large)), large):.1f} ms")
    on_tray = cropping(Finder.fit([discs(60).crop((0, 0, 1280 - i, 960)) for i in range(3)]))
    for count in (25, 50, 100, 200):
        print(f"{count} parts, with cropping: {milliseconds(on_tray, [discs(count)]):.1f} ms")


if __name__ == "__main__":
    parts = {"speed": speed, "belt": belt, "trays": trays}
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(parts):
        sys.exit(__doc__)
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
