"""How well interlacing and flicker are undone on real videos, and whether sound ones are spared.

    python tests/benchmarks/restoring.py ../shared/data/belt_videos

Each fault is laid over a video's first 120 frames and compressed as JPEG. The figure is the root
mean square error in grey levels over the later half, before and after. "Touched" is for the whole
video as it is.
"""

import itertools
import sys
from pathlib import Path

import cv2
import numpy as np

from sip17_line.capture.frames import Frame
from sip17_line.capture.restoring import restored


def pictures(path):
    capture = cv2.VideoCapture(str(path))
    while (read := capture.read())[0]:
        yield read[1]


def faults(clean):
    rows = np.arange(len(clean[0]))[:, None, None]
    yield "interlaced", [np.where(rows % 2, b, a) for a, b in itertools.pairwise(clean)]
    for name, depth, bands, pace in (
        ("bands", 0.1, 3.3, 0.13),
        ("deep bands", 0.3, 2, 1 / 3),
        ("slow bands", 0.1, 3, 0.02),
        ("pulse", 0.1, 0, 1 / 3),
    ):
        phases = (bands * rows / len(rows) + pace * i for i in range(len(clean)))
        gains = ((1 + depth * np.sin(2 * np.pi * phase)).astype("f4") for phase in phases)
        yield name, [(a * g).clip(0, 255).astype("u1") for a, g in zip(clean, gains, strict=True)]


def compressed(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels)[1], cv2.IMREAD_COLOR)


def error(clean, others):
    pairs = list(zip(clean, others, strict=False))[len(clean) // 2 :]
    return np.sqrt(np.mean([cv2.norm(a, b, cv2.NORM_L2SQR) / a.size for a, b in pairs]))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for path in sorted(p for p in Path(sys.argv[1]).iterdir() if p.suffix != ".csv"):
        given, again = itertools.tee(Frame(pixels, 0) for pixels in pictures(path))
        touched = [a is not b for a, b in zip(given, restored(again), strict=True)]
        print(f"{path.stem:9} touched {sum(touched)} of {len(touched)}", end="")
        clean = list(itertools.islice(pictures(path), 120))
        for name, faulty in faults(clean):
            faulty = [compressed(pixels) for pixels in faulty]
            after = (frame.pixels for frame in restored(Frame(pixels, 0) for pixels in faulty))
            print(f"; {name} {error(clean, faulty):.1f} to {error(clean, after):.1f}", end="")
        print()
