"""Keeps a bounded sample of a camera's or a video's frames, for the detector to learn from."""

import math
import threading
from typing import NamedTuple

import cv2
import numpy as np

from sip17_line.capture.frames import Frame

_HALF = 24  # So many frames are spread in time, and as many are kept for being unlike the others.
_PAUSE = 0.1  # The least seconds between two that are looked at.
_SAME = 0.06  # Two thumbnails whose logarithms differ by less everywhere show nothing new.
_THUMBNAIL = (32, 24)


class _Kept(NamedTuple):
    jpeg: bytes
    look: np.ndarray


class Sample:
    """At most 48 frames. A belt at rest adds only one, and a part that is seldom there is kept.

    Attributes:
        changes: How many frames it has taken in.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        """Starts anew."""
        with self._lock:
            self._steady: list[_Kept] = []
            self._odd: list[_Kept] = []
            self._shape: tuple[int, ...] = ()
            self._looked_at, self._last = -math.inf, np.zeros(0)
            self._met, self._stride, self.changes = 0, 1, 0

    def add(self, frame: Frame) -> None:
        """Looks at the next frame. One of another size starts the sample anew."""
        if frame.pixels.shape != self._shape:
            self.clear()
            self._shape = frame.pixels.shape
        if 0 <= frame.time - self._looked_at < _PAUSE * 0.99:
            return
        self._looked_at, look = frame.time, _look(frame.pixels)
        with self._lock:
            if self._met and abs(look - self._last).max() < _SAME:
                return
            self._met, self._last = self._met + 1, look
            if (self._met - 1) % self._stride:
                self._offer(look, frame)
                return
            self._steady.append(_Kept(frame.jpeg, look))
            self.changes += 1
            if len(self._steady) > _HALF:
                dropped, self._steady = self._steady[1::2], self._steady[::2]
                self._stride *= 2
                for kept in dropped:
                    self._offer(kept.look, kept)

    def jpegs(self) -> list[bytes]:
        """Returns the frames as files."""
        with self._lock:
            return [kept.jpeg for kept in (*self._steady, *self._odd)]

    def _offer(self, look: np.ndarray, frame: Frame | _Kept) -> None:
        """Keeps a frame in place of the one that is most like another, unless it is that one."""
        if len(self._odd) == _HALF:
            looks = np.array(
                [*(kept.look for kept in self._odd), look, *(k.look for k in self._steady)]
            )
            squares = (looks * looks).sum(axis=1)
            apart = squares[: _HALF + 1, None] + squares - 2 * looks[: _HALF + 1] @ looks.T
            nearest = np.partition(apart, 1, axis=1)[:, 1].clip(0)  # A repeat may round below 0.
            if nearest[_HALF] <= 1.1 * nearest.min():
                return
            del self._odd[nearest.argmin()]
        self._odd.append(_Kept(frame.jpeg, look))
        self.changes += isinstance(frame, Frame)


def _look(pixels: np.ndarray) -> np.ndarray:
    """Returns a thumbnail that exposure and white balance do not change."""
    few = cv2.resize(
        pixels, (8 * _THUMBNAIL[0], 8 * _THUMBNAIL[1]), interpolation=cv2.INTER_NEAREST
    )
    logs = np.log(cv2.resize(few, _THUMBNAIL, interpolation=cv2.INTER_AREA) + np.float32(16))
    return (logs - logs.mean(axis=(0, 1))).ravel()
