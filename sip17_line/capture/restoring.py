"""Undoes interlacing and a lamp's flicker. Frames that show neither pass untouched.

Both are seen in how a frame differs from the one before, which the scene's own stripes do not.
"""

import dataclasses
import functools
import logging
from collections.abc import Iterable

import cv2
import numpy as np

from sip17_line.capture.frames import Frame, Frames

_log = logging.getLogger(__name__)


def restored(frames: Iterable[Frame]) -> Frames:
    """Yields the frames without combs and rolling bands."""
    last = np.zeros(0, np.uint8)
    for frame in frames:
        if frame.pixels.shape != last.shape:
            flicker, combs, last = _Flicker(), _Combs(), frame.pixels
        pixels = flicker.evened(combs.removed(frame.pixels, last))
        last = frame.pixels
        yield frame if pixels is last else dataclasses.replace(frame, pixels=pixels)


def _green(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., 1] if pixels.ndim == 3 else pixels


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning(message)


class _Combs:
    """Interlaced video takes its odd rows later than its even ones, which combs all that moves."""

    _COLUMNS = 64  # No more are measured.
    _NOISE = 8  # In grey levels.
    _MEMORY = 30  # In frames that show movement.

    def __init__(self) -> None:
        self._evidence = 0

    def removed(self, pixels: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Returns the pixels with the odd rows filled in from the even ones where they moved."""
        columns = np.s_[:, :: max(1, pixels.shape[1] // self._COLUMNS)]
        change = _green(pixels)[columns].astype(np.int16) - _green(last)[columns]
        # In a picture taken at one moment, rows differ more the further they are apart.
        near, far = (
            np.count_nonzero(np.abs(change[k:] - change[:-k]) > 2 * self._NOISE) for k in (1, 2)
        )
        if near > len(change) / 10:
            is_combed = near > 1.05 * far + 5 * np.sqrt(near + far)  # Noise makes them equal.
            self._evidence = min(max(self._evidence + (1 if is_combed else -1), 0), self._MEMORY)
        if self._evidence < 3:
            return pixels
        _warn_once(
            "The video is interlaced, so what moves is seen at half its detail; set the camera to "
            "progressive scan."
        )
        moved = cv2.blur(cv2.absdiff(pixels, last), (5, 5))
        moved = cv2.cvtColor(moved, cv2.COLOR_BGR2GRAY) if moved.ndim == 3 else moved
        where = cv2.dilate((moved > self._NOISE / 2).view(np.uint8), np.ones((9, 9), np.uint8))
        even = np.zeros_like(pixels)
        even[::2] = pixels[::2]
        cubic = np.array([-1, 0, 9, 16, 9, 0, -1], np.float32)[:, None] / 16
        return cv2.copyTo(cv2.filter2D(even, -1, cubic), where, pixels.copy())


class _Flicker:
    """A lamp on mains or a dimmer gives each row of each frame a gain of its own.

    It shows as a change that most columns of a row share. Parts change only some columns, a belt's
    ribs are sharper than bands of light, and a lamp that fades changes one way. The gain is then
    measured against the running mean of the frames, chiefly where the scene stands still.
    """

    _SIZE = (48, 90)  # Columns and rows.
    _MOST_BANDS = 10  # Mains give 100 or 120 a second, and a sensor is read in under 80 ms.
    _NOISE = 0.005  # Of the light's logarithm.
    _PART = 0.05  # A greater change of it than this is taken for a part.
    _MEMORY = 45  # In frames.

    def __init__(self) -> None:
        self._last: np.ndarray | None = None
        self._count, self._evidence, self._trend, self._depth = 0, 0, 0.0, 0.0

    def evened(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the pixels as the lamp's mean light would show them."""
        # Averaged in blocks, or the weave of a moving belt would drown the bands.
        columns, rows = self._SIZE
        sample = _green(
            cv2.resize(pixels, (4 * columns, 4 * rows), interpolation=cv2.INTER_NEAREST)
        )
        small = cv2.resize(sample.astype(np.float32), self._SIZE, interpolation=cv2.INTER_AREA)
        light, last = np.log(small + 1), self._last  # [rows, columns]
        self._last = light
        is_flicker = last is not None and self._is_flicker(light - last)
        self._evidence = min(max(self._evidence + (3 if is_flicker else -1), 0), self._MEMORY)
        if not self._evidence:
            self._count, self._mean, self._variance = 1, light.copy(), np.zeros_like(light)
            return pixels
        gain = self._gain(light, is_exposed=(small > 16) & (small < 240))
        if self._evidence < 9:
            return pixels
        _warn_once(
            "The light flickers, and is evened out as far as can be; use a steady lamp, or expose "
            "for a multiple of 10 ms (8.33 ms on 60 Hz mains)."
        )
        factors = cv2.resize(np.exp(-gain), (1, len(pixels)))
        return cv2.convertScaleAbs(pixels.reshape(len(pixels), -1) * factors).reshape(pixels.shape)

    def _is_flicker(self, change: np.ndarray) -> bool:
        shared = np.median(change, axis=1, keepdims=True)
        usual = np.median(np.abs(shared))
        before, self._trend = self._trend, float(shared.mean())
        is_fading = before * self._trend > 0 and abs(self._trend) > usual / 2
        if usual < self._NOISE or is_fading:
            return False
        waves = cv2.dct(shared)
        waves[2 * self._MOST_BANDS :] = 0
        return bool(np.median(np.abs(change - cv2.idct(waves))) < usual / 2)

    def _gain(self, light: np.ndarray, is_exposed: np.ndarray) -> np.ndarray:
        """Returns each row's log gain, `[rows, 1]`, by reweighted least squares."""
        self._count = min(self._count + 1, self._MEMORY)
        excess = light - self._mean
        depth = 2.5 * float(np.median(np.abs(np.median(excess, axis=1))))
        self._depth += (depth - self._depth) / min(self._count - 1, 10)
        # Parts may fill most of a row, so it starts from the quarter of it that agrees best.
        is_belt = is_exposed & (np.abs(excess) < self._depth)
        ranked, quarter = np.sort(np.where(is_belt, excess, np.nan)), excess.shape[1] // 4
        widths = np.nan_to_num(ranked[:, quarter:] - ranked[:, :-quarter], nan=np.inf)
        middles = widths.argmin(axis=1, keepdims=True) + quarter // 2
        gain = np.nan_to_num(np.take_along_axis(ranked, middles, axis=1))
        stillness = (is_exposed + np.float32(1e-6)) / (self._variance + self._NOISE**2)
        for _ in range(3):
            weights = stillness / (1 + ((excess - gain) / self._PART) ** 2) ** 2
            sums = np.stack([(weights * excess).sum(axis=1), weights.sum(axis=1)], axis=1)
            sums = cv2.GaussianBlur(sums, (1, 3), 0)
            gain = np.clip(sums[:, :1] / sums[:, 1:], -self._depth, self._depth)
        rest = excess - gain
        self._variance += (rest**2 - self._variance) / self._count
        # Parts that pass must not enter the mean, or their lane would be left as a band.
        self._mean += (gain + rest / (1 + (rest / self._PART) ** 2)) / self._count
        return gain * (1 - 1 / self._count)
