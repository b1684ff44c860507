"""Resizes and relights pictures. Colours are logarithms, in which the light is an offset."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from sip17_line.vision.detections import Box

GRID = 16  # The network's coarsest stride.
LOG = np.log(np.arange(256, dtype=np.float32) + 16)  # Black has no gain.

_RIDGE = 0.02 * np.eye(6, dtype=np.float32)
_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [0.5, -0.5, 0], [0.25, 0.25, -0.5]], np.float32)


def fitted(size: Sequence[int], side: int) -> tuple[int, int]:
    """Returns a width and height in multiples of `GRID`, of which the greater is about `side`."""
    width, height = (max(round(length * side / max(size) / GRID), 1) * GRID for length in size)
    return width, height


def reduced(frame: Image.Image, region: Box, size: tuple[int, int]) -> np.ndarray:
    """Returns a region as RGB pixels of this size. A large frame takes little longer."""
    if region[2] - region[0] > 3 * size[0]:  # The mean of nine pixels is smooth enough.
        frame = frame.resize((3 * size[0], 3 * size[1]), Image.Resampling.NEAREST, region).reduce(3)
    elif region != (0, 0, *frame.size):
        frame = frame.crop(region)
    return resized(np.asarray(frame if frame.mode == "RGB" else frame.convert("RGB")), size)


def resized(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns a picture at another width and height, without aliasing."""
    while values.shape[1] >= 2 * size[0] and values.shape[0] >= 2 * size[1]:
        values = cv2.resize(values, (values.shape[1] // 2, values.shape[0] // 2))
    return values if values.shape[1::-1] == size else cv2.resize(values, size)


def relit(pixels: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Returns RGB pixels under a gain for each colour."""
    table = (np.arange(256)[:, None] + 16) * gain - 16
    return cv2.LUT(pixels, table.clip(0, 255).round().astype(np.uint8)[None])


def painted_over(pixels: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Returns RGB pixels in which a mask is filled in from around it."""
    size = (pixels.shape[1] // 8 + 1, pixels.shape[0] // 8 + 1)
    mask = (resized(hidden.astype(np.float32), size) > 0).view(np.uint8)
    fill = cv2.inpaint(resized(pixels, size), mask, 3, cv2.INPAINT_NS)
    return np.where(hidden[..., None], cv2.resize(fill, pixels.shape[1::-1]), pixels)


def colours_of(pixels: np.ndarray) -> np.ndarray:
    """Returns the brightness and two hues of RGB pixels."""
    return cv2.transform(cv2.LUT(pixels, LOG), _OPPONENT)


def grey_of(pixels: np.ndarray) -> np.ndarray:
    """Returns the luma of RGB pixels, which a video keeps apart from their colour."""
    return cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), LOG)


def plain_of(pixels: np.ndarray) -> np.ndarray:
    """Returns only the broadest areas of a picture."""
    return cv2.resize(cv2.medianBlur(resized(pixels, (48, 48)), 31), pixels.shape[1::-1])


def greatest(values: np.ndarray) -> np.ndarray:
    """Returns the greatest of each pixel's channels."""
    return functools.reduce(cv2.max, cv2.split(values))


def ranked(values: np.ndarray, share: float) -> np.ndarray:
    """Returns about a quantile along the first axis, in a tenth of the time that NumPy's takes."""
    rank = int(share * len(values))
    return np.partition(values, rank, axis=0)[rank]


def light_in(change: np.ndarray) -> np.ndarray:
    """Returns the light in a change `[h, w, 3]`: a quadratic, fitted to where no part is."""
    terms, values = _powers(*change.shape[:2]), change.reshape(-1, 3)
    surface = ranked(values, 0.5)
    for count in (3, 6, 6):  # A plane first, since a curved surface could bend to a large part.
        miss = np.maximum.reduce(np.abs((values - surface).T, order="C"))
        shown = terms[:count] * (miss <= 3 * ranked(miss, 0.25))
        squares = shown @ shown.T + _RIDGE[:count, :count]
        surface = terms[:count].T @ cv2.solve(squares, shown @ values)[1]
    return surface.reshape(change.shape)


@functools.lru_cache(maxsize=8)
def _powers(height: int, width: int) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1)
    return np.array([x**0, x, y, x * x, x * y, y * y], np.float32)
