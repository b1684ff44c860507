"""The close look at a part that finds damage: turned to its long axis, and cut to its outline."""

import dataclasses
from typing import Self

import cv2
import numpy as np
from PIL import Image

from sip17_line.vision.silhouettes import Silhouette

PATCH = 8  # Pixels of a window between two patches.

_SIDE = 256  # A window has this side's area, whatever its shape.
_STEP = 2 * PATCH
_MARGIN = 0.08
_ROUND = 1.2  # A part that is not this much longer than wide has no axis to turn it by.
_MOST_ENLARGED = 2.0


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """A part as it is searched for damage.

    Attributes:
        pixels: uint8 `[H, W, C]`, with sides that are multiples of 16.
        mask: Which patches show the part, `[H / 8, W / 8]`.
        matrix: `[2, 3]`, from its x and y to those of the picture.
    """

    pixels: np.ndarray
    mask: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(cls, picture: Image.Image, part: Silhouette | None, color: bool) -> Self:
        """Returns the window on a part, or without one on the whole picture."""
        axes, centre, sides = np.eye(2), np.subtract(picture.size, 1) / 2, np.array(picture.size)
        if part:
            axes, centre, sides = _upright(part)
        step = max(np.sqrt(sides.prod()) / _SIDE, 1 / _MOST_ENLARGED)
        shape = _STEP * np.rint(sides / step / _STEP).clip(2, 4 * _SIDE // _STEP).astype(int)
        steps = np.full(2, (sides / shape).max()) if part else sides / shape
        linear = axes.T * steps
        matrix = np.c_[linear, centre - linear @ (shape - 1) / 2]

        mask = np.ones(shape[::-1] // PATCH, bool)
        if part:
            hull = (part.hull - matrix[:, 2]) @ np.linalg.inv(linear).T
            inside = cv2.fillConvexPoly(np.zeros(shape[::-1], np.uint8), np.int32(hull), 255)  # type: ignore[call-overload]
            mask = cv2.resize(inside, mask.shape[::-1], interpolation=cv2.INTER_AREA) > 0
        if part and part.is_cut:  # The rim itself is no damage.
            middles = (np.indices(mask.shape)[::-1].T + 0.5) * PATCH @ linear.T + matrix[:, 2]
            gaps = np.minimum(middles, picture.size - middles).min(axis=-1).T
            mask &= gaps > min(2 * PATCH * steps[0], gaps[mask].max() / 2)
        return cls(_warped(picture, matrix, shape, steps.min(), color), mask, matrix)

    def in_picture(self, row: int, column: int) -> tuple[float, float]:
        """Returns the x and y of a patch's middle in the picture."""
        x, y = self.matrix @ [(column + 0.5) * PATCH - 0.5, (row + 0.5) * PATCH - 0.5, 1]
        return float(x), float(y)


def _upright(part: Silhouette) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a part's axes as rows, with its heavier end first, and its centre and sides."""
    axes = np.eye(2)
    if part.size.length >= _ROUND * part.size.width:
        moments = cv2.moments(part.hull)
        angle = 0.5 * np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        along = (part.hull - np.array([moments["m10"], moments["m01"]]) / moments["m00"]) @ axes[0]
        axes *= 1 if along.max() >= -along.min() else -1
    points = part.hull @ axes.T
    low, high = points.min(axis=0), points.max(axis=0)
    return axes, (low + high) / 2 @ axes, high - low + 2 * _MARGIN * np.sqrt((high - low).prod())


def _warped(
    picture: Image.Image, matrix: np.ndarray, shape: np.ndarray, step: float, color: bool
) -> np.ndarray:
    """Returns the picture's pixels at the matrix's places, which are `step` apart."""
    factor = max(1, int(step / 1.5))
    small = picture.reduce(factor) if factor > 1 else picture
    pixels = np.asarray(small.convert("RGB" if color else "L"))
    if step > 1.2 * factor:  # Against aliasing.
        pixels = cv2.GaussianBlur(pixels, (3, 3), 0.4 * step / factor)
    reduced = np.c_[matrix[:, :2], matrix[:, 2] + 0.5] / factor - [0, 0, 0.5]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(pixels, reduced, shape.tolist(), None, flags, cv2.BORDER_REFLECT)
    return np.atleast_3d(warped)
