"""Opens OpenCV's captures, quietly."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import cv2

# FFmpeg and OpenCV would print the address, and a line for each damaged frame. This is read once.
os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"


@contextlib.contextmanager
def capture(
    what: Any, backend: int, settings: Mapping[int, int] | None = None
) -> Iterator[cv2.VideoCapture]:
    """Gives a capture of a device's number, a path or an address, which may have failed to open."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    opened = cv2.VideoCapture(what, backend, [n for pair in (settings or {}).items() for n in pair])
    try:
        yield opened
    finally:
        opened.release()
