"""Times the part finder on one core, against a decision.

python tests/benchmarks/finder.py DATA SORTER_FIT BELT_FIT

DATA holds `sorter_photos` and `belt_frames`, and the fits are of those.
"""

import io
import sys
import time
from pathlib import Path

import cv2
from PIL import Image, ImageDraw

from sip17_line import Classifier
from sip17_line.vision.finder import Finder
from sip17_tfds.files import find_images
from sip17_tfds.images import read_picture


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


def speed(data, sorter_fit, belt_fit):
    cv2.setNumThreads(1)
    classifier = Classifier.load(sorter_fit)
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
    decoding = milliseconds(lambda jpeg: Image.open(io.BytesIO(jpeg)).load(), jpegs)
    # The sorter's model does not know the belt's parts, and so looks at each from all sides.
    for kind, model in {"A known": Classifier.load(belt_fit), "An unknown": classifier}.items():
        model.finder = Finder.fit(large)
        whole = milliseconds(lambda jpeg, model=model: model.decide(io.BytesIO(jpeg)), jpegs)
        print(
            f"{kind} part in a JPEG of 2592x1944: {whole:.1f} ms, which is {decoding:.1f} of "
            f"decoding and {(whole - decoding) / decision:.2f} decisions (at most 2)"
        )
    classifier.finder = Finder.fit([discs(60).crop((0, 0, 1280 - i, 960)) for i in range(3)])
    for count in (25, 50, 100, 200):
        tray = milliseconds(classifier.decide, [discs(count)])
        print(f"A tray of {count}: {tray:.0f} ms, or {tray / count:.1f} for each part")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    speed(*map(Path, sys.argv[1:]))
