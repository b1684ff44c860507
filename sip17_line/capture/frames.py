"""A dated frame, and where frames come from."""

import dataclasses
import functools
from collections.abc import Callable, Generator

import cv2
import numpy as np
from PIL import Image

STALL_SECONDS = 3.0  # Without a frame for this long, a camera has failed.
OPEN_SECONDS = 10.0  # The first frame may take this long.
MOST_DELAY = 0.5  # A frame that has waited for longer is too old to decide on.


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a camera or a video.

    Attributes:
        pixels: BGR `[H, W, 3]` or grey `[H, W]`.
        time: When it was taken, in seconds: by `time.monotonic`, or from a video's first frame.
        number: How many frames came before it, also those that were skipped. Frames that a camera
            never delivered leave a gap only in `time`.
        stamp: The camera's own timestamp in seconds, if it gives one.
    """

    pixels: np.ndarray
    time: float
    number: int = 0
    stamp: float | None = None

    @functools.cached_property
    def picture(self) -> Image.Image:
        """The frame in RGB or grey. One that is skipped is never converted."""
        if self.pixels.ndim == 2:
            return Image.fromarray(self.pixels)
        pixels = np.ascontiguousarray(self.pixels)
        return Image.frombuffer("RGB", pixels.shape[1::-1], pixels, "raw", "BGR", 0, 1)

    @functools.cached_property
    def jpeg(self) -> bytes:
        """The frame as a file, fine enough to learn from."""
        full_colour = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
        flags = (cv2.IMWRITE_JPEG_QUALITY, 95, *full_colour)
        return cv2.imencode(".jpg", self.pixels, flags)[1].tobytes()


Frames = Generator[Frame, None, None]


@dataclasses.dataclass(frozen=True)
class Source:
    """Where frames come from.

    Attributes:
        name: What people are told, which holds no password.
        frames: Connects, and yields until the source ends. It raises `DataError` with the cause
            if it cannot.
        is_recording: Whether it has its own clock, and an end that is no fault.
        is_sensor: Whether frames come straight from a sensor, whose noise makes each one differ.
    """

    name: str
    frames: Callable[[], Frames] = dataclasses.field(repr=False)
    is_recording: bool = False
    is_sensor: bool = False
