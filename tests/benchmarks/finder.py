"""Measures the part finder on real frames, and times it on one core.

python tests/benchmarks/finder.py DATA [speed] [belt] [trays] [--fit=FOLDER]

DATA holds `belt_frames` (`train`, `later`, `empty`) and `screw_trays` (`train`, `mixed`,
`counts.txt`), and `sorter_photos`. `--fit` names a fit of those, which `speed` otherwise makes.
"""

import collections
import csv
import functools
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from PIL import Image, ImageDraw

from sip17_line import Classifier
from sip17_line.frames.finder import Finder
from sip17_tfds.layouts.files import find_images
from sip17_tfds.pixels.images import read_picture


def fitted(folder, flag):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "sip17_launch.main", "fit", folder, flag]
        subprocess.run([*command, f"--output_dir={out}"], check=True, stdout=subprocess.DEVNULL)
        return Classifier.load(out)


def belt(data):
    folder = data / "belt_frames"
    later, shots = (list(find_images(folder / name)) for name in ("later", "empty"))
    print("| Flag | One box | Right name | Wrong name | Empty shots that are empty |")
    for flag in ("--frames", f"--background={folder / 'empty'}"):
        classifier = fitted(folder / "train", flag)
        rows = classifier.predict(later)
        right = [r.label == Path(r.path).parent.name for r in rows if r.decision == "accept"]
        counts = (sum(row.box is not None for row in rows), sum(right), right.count(False))
        shares = " | ".join(f"{count / len(rows):.1%}" for count in counts)
        empty = sum(row.decision == "empty" for row in classifier.predict(shots))
        print(f"| {flag.split('=')[0]} | {shares} | {empty} of {len(shots)} |")


def trays(data):
    folder = data / "screw_trays"
    classifier = fitted(folder / "train", "--frames")
    with (folder / "counts.txt").open(newline="") as file:
        for counts in csv.DictReader(file):
            parts = classifier.decide(folder / "mixed" / counts.pop("file")).parts
            names = collections.Counter(one.label for one in parts if one.decision == "accept")
            print(f"{len(parts)} boxes on {counts}; accepted {dict(names)}")


def milliseconds(work, frames):
    """Returns the CPU time for each frame in the quickest of three rounds."""
    rounds = []
    for _ in range(3):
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


def speed(data, fit=None):
    cv2.setNumThreads(1)
    classifier = Classifier.load(fit) if fit else fitted(data / "sorter_photos", "--seed=0")
    photos = [path.read_bytes() for path in find_images(data / "sorter_photos/test")]
    decision = milliseconds(lambda jpeg: classifier.decide(io.BytesIO(jpeg)), photos)
    print(f"One decision on a sorter's photo: {decision:.1f} ms")
    frames = [read_picture(path) for path in find_images(data / "belt_frames/train")]
    finding = milliseconds(Finder.fit(frames).find, frames)
    print(f"640x480, finding: {finding:.1f} ms, or {finding / decision:.2f} decisions (at most 1)")

    large, jpegs = [frame.resize((2592, 1944)) for frame in frames[::10]], []
    for frame in large:
        frame.save(file := io.BytesIO(), "JPEG", quality=90)
        jpegs.append(file.getvalue())
    # The same network, behind a finder for these frames.
    classifier.finder = Finder.fit(large)
    whole = milliseconds(lambda jpeg: classifier.decide(io.BytesIO(jpeg)), jpegs)
    decoding = milliseconds(lambda jpeg: Image.open(io.BytesIO(jpeg)).load(), jpegs)
    print(
        f"A JPEG of 2592x1944: {whole:.1f} ms, which is {decoding:.1f} of decoding and "
        f"{(whole - decoding) / decision:.2f} decisions (at most 2)"
    )
    classifier.finder = Finder.fit([discs(60).crop((0, 0, 1280 - i, 960)) for i in range(3)])
    for count in (25, 50, 100, 200):
        tray = milliseconds(classifier.decide, [discs(count)])
        print(f"A tray of {count}: {tray:.0f} ms, or {tray / count:.1f} for each part")


if __name__ == "__main__":
    parts = {"speed": speed, "belt": belt, "trays": trays}
    if sys.argv[-1].startswith("--fit="):
        parts["speed"] = functools.partial(speed, fit=sys.argv.pop().removeprefix("--fit="))
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(parts):
        sys.exit(__doc__)
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
