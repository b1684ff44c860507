"""Reads and writes video files."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from sip17_line.capture import opencv
from sip17_line.capture.frames import Frame, Frames
from sip17_tfds.errors import DataError

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv"}
    | {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".dv", ".dav", ".y4m"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
_USUAL_RATE = 30.0  # For a file that states none.


def is_video(path: str | os.PathLike[str]) -> bool:
    """Returns whether a file is named as a video."""
    return Path(path).suffix.lower() in SUFFIXES


def read(path: str | os.PathLike[str], start: float = 0.0) -> Frames:
    """Yields a video's frames from the second `start` on."""
    if not os.path.isfile(path):  # noqa: PTH113
        raise DataError("no such file; check the path")
    with opencv.capture(str(Path(path).absolute()), cv2.CAP_FFMPEG) as capture:
        rate = capture.get(cv2.CAP_PROP_FPS)
        period, last, number = 1 / (rate if 0 < rate <= 1000 else _USUAL_RATE), -math.inf, 0
        while (got := capture.read())[0]:
            stated = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            last = stated if stated > last else last + period
            if last >= start - period / 2:
                yield Frame(got[1], last, number)
            number += 1
        if last == -math.inf:
            raise DataError("not a video that can be read; save it as MP4 or AVI")
        if last + 1 < 0.9 * (seconds := capture.get(cv2.CAP_PROP_FRAME_COUNT) * period) < 1e6:
            raise DataError(f"the video breaks off after {last:.0f} of {seconds:.0f} seconds")


def frame_at(path: str | os.PathLike[str], seconds: float) -> Frame:
    """Returns the frame that is nearest to a second of a video."""
    with contextlib.closing(read(path, seconds)) as frames:
        for frame in frames:
            return frame
    raise DataError(f"the video ends before second {seconds:g}")


def rate(path: str | os.PathLike[str]) -> float:
    """Returns a video's mean frames a second."""
    with opencv.capture(str(Path(path).absolute()), cv2.CAP_FFMPEG) as capture:
        stated = capture.get(cv2.CAP_PROP_FPS)
    return stated if 0 < stated <= 1000 else _USUAL_RATE


@contextlib.contextmanager
def writer(path: str | os.PathLike[str], rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds a frame's pixels to a new video."""
    video = cv2.VideoWriter()

    def write(pixels: np.ndarray) -> None:
        if not video.isOpened():
            code = cv2.VideoWriter.fourcc(*"mp4v")
            video.open(str(Path(path).absolute()), cv2.CAP_FFMPEG, code, rate, pixels.shape[1::-1])
        video.write(pixels)

    try:
        yield write
    finally:
        video.release()
