"""Opens OpenCV's captures, quietly."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cv2

from sip17_line.capture.frames import Frame, Frames

# FFmpeg and OpenCV would print the address, and a line for each damaged frame. This is read once.
os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"

PACKETS = {cv2.CAP_PROP_FORMAT: -1}  # The setting for a capture that decodes nothing.


@contextlib.contextmanager
def capture(
    what: Any, backend: int, settings: Mapping[int, int] | None = None
) -> Iterator[cv2.VideoCapture]:
    """Gives a capture of a device, an address or a stream, which may have failed to open."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    opened = cv2.VideoCapture(what, backend, [n for pair in (settings or {}).items() for n in pair])
    try:
        yield opened
    finally:
        opened.release()


@contextlib.contextmanager
def file(path: Path, settings: Mapping[int, int] | None = None) -> Iterator[cv2.VideoCapture]:
    """Gives a capture of a file. OpenCV crashes on a name that is not UTF-8, so it gets none."""
    with path.open("rb") as stream, capture(stream, cv2.CAP_FFMPEG, settings) as opened:
        yield opened


def arrivals(live: cv2.VideoCapture) -> Frames:
    """Yields a live capture's frames with their stamps, dated by when they arrived."""
    while True:
        asked, worked = time.monotonic(), time.thread_time()
        is_read, pixels = live.read()
        if not is_read:
            return
        came = max(asked, time.monotonic() - (time.thread_time() - worked))  # Before decoding.
        yield Frame(pixels, came, stamp=live.get(cv2.CAP_PROP_POS_MSEC) / 1000)


def size(opened: cv2.VideoCapture) -> tuple[int, int]:
    """Returns the width and height that a capture states."""
    return int(opened.get(cv2.CAP_PROP_FRAME_WIDTH)), int(opened.get(cv2.CAP_PROP_FRAME_HEIGHT))
