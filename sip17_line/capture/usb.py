"""A USB camera."""

import logging
import os
import sys
from pathlib import Path

import cv2

from sip17_line.capture import opencv
from sip17_line.capture.frames import Frames
from sip17_tfds.errors import DataError

_USUAL_SIZE = (640, 480)  # OpenCV sets it on opening, whatever the camera's own tool has set.

_log = logging.getLogger(__name__)


def frames(device: int | str, size: tuple[int, int] | None) -> Frames:
    """Yields a camera's frames as they arrive, at the size nearest to `size` that it has.

    Raises:
        DataError: It cannot be opened, or gives no frame.
    """
    with opencv.capture(device, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY) as camera:
        if not camera.isOpened():
            raise DataError(_why_closed(device))
        width, height = size or _USUAL_SIZE
        if width * height > _USUAL_SIZE[0] * _USUAL_SIZE[1]:
            # Uncompressed, USB 2 carries only a few large frames a second.
            camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        arrivals = opencv.arrivals(camera)
        if not (first := next(arrivals, None)):
            raise DataError("it gives no frame; another program may have it")
        if size and (given := first.pixels.shape[1::-1]) != size:
            _log.warning("The USB camera cannot give %dx%d, and gives %dx%d.", *size, *given)
        yield first
        yield from arrivals


def _why_closed(device: int | str) -> str:
    if sys.platform != "linux":
        return "it is not plugged in, another program has it, or the privacy settings bar it"
    path = Path(f"/dev/video{device}" if isinstance(device, int) else device)
    if not path.exists():
        return f"it is not plugged in, as there is no {path}"
    if not os.access(path, os.R_OK | os.W_OK):
        return f"this user may not open {path}; add the user to the group `video`"
    return f"another program has it, or {path} is not the device that gives its pictures"
