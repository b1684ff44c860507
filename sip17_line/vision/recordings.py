"""Takes from a video file the frames that a detector learns from."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from sip17_line.capture import videos
from sip17_line.vision.marks import Mark, by_frame
from sip17_line.vision.sampling import Sample
from sip17_line.vision.shots import Shot
from sip17_tfds.errors import DataError


def sampled(path: Path, label: str | None = None, seconds: float = float("inf")) -> list[Shot]:
    """Returns a sample of a video's first seconds, as far as it can be read in its first size.

    Raises:
        DataError: It has no frame.
    """
    sample, shape = Sample(), None
    try:
        with contextlib.closing(videos.read(path)) as frames:
            for frame in frames:
                shape = shape or frame.pixels.shape
                if frame.time > seconds or frame.pixels.shape != shape:
                    break
                sample.add(frame)
    except DataError:  # Whoever reads the parts will meet it again.
        if not shape:
            raise
    return [Shot.of(jpeg, label) for jpeg in sample.jpegs()]


def marked(path: Path, marks: Sequence[Mark], label: str | None = None) -> list[Shot]:
    """Returns the frames of a video in which a person has drawn these boxes."""
    shots = []
    for (_, seconds), (parts, false) in by_frame(marks).items():
        if seconds is None:
            raise DataError("a box of --examples in it has no seconds; give them")
        shots.append(Shot.of(videos.frame_at(path, seconds).jpeg, label, parts=parts, false=false))
    return shots
