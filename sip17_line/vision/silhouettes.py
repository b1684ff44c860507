"""The outline and the size of the one part in a close-up or a crop.

The part is what differs from the belt at the picture's rim. That is judged by ratios and its edge
by the steepest slope, so neither moves with the light.
"""

import dataclasses
import functools
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

_COARSE = 80  # The part is sought at up to so many pixels a side,
_FINEST = 2048  # and its edge at up to so many.
_LOG = np.log(np.arange(256, dtype=np.float32) + 20)  # Black has no ratio.
# A pixel's departures from the belt: in brightness, which a shadow has too, and twice in colour.
_OPPONENTS = np.array([[0.33, 0.34, 0.33], [1.0, 0.0, -1.0], [0.6, -1.2, 0.6]], np.float32)
_SUMS = np.array([[1, 1, 1], [0, 1, 1]], np.float32)
_FAINTEST, _COLOURED = 0.1, 0.3  # No shadow changes the belt's colour by the second.
_DARK = 100
_MOST_ON_RIM = 0.02  # Of an outline. With more, the part is cut or there is no belt.
_LEAST_AREA, _CRUMB = 9, 0.1  # Of a piece: in coarse pixels, and as a share of the largest.
_POINTS = 160
_REACH = np.linspace(-2, 2, 17, dtype=np.float32)  # Across the edge, in coarse pixels.

Pieces = list[np.ndarray]  # Outlines `[N, 2]`.


class Size(NamedTuple):
    """The sides of the smallest rectangle around a part, and its convex area, in pixels."""

    length: float
    width: float
    area: float


@dataclasses.dataclass(frozen=True, eq=False)
class Silhouette:
    """The convex hull of a part's pieces, float32 `[N, 2]` of x and y in the picture's pixels."""

    hull: np.ndarray

    @functools.cached_property
    def size(self) -> Size:
        """What a calliper would read."""
        width, length = sorted(cv2.minAreaRect(self.hull)[1])
        return Size(length, width, cv2.contourArea(self.hull))


def find(picture: Image.Image) -> Silhouette | None:
    """Returns the silhouette in an 8-bit picture, unless no whole part stands out from a belt."""
    fine = 1 + max(picture.size) // _FINEST
    picture = picture.reduce(fine) if fine > 1 else picture
    step = -(-max(picture.size) // _COARSE)
    if min(picture.size) < 6 * step:
        return None
    rough = _rough(np.asarray(picture.reduce(step).convert("RGB")))
    if not rough:
        return None
    pixels = np.asarray(picture)
    edge = np.concatenate([_on_edge(pixels, (piece + 0.5) * step - 0.5, step) for piece in rough])
    found = Silhouette(cv2.convexHull((edge + 0.5) * fine - 0.5)[:, 0])
    return found if found.size.width >= 2 else None


def _rough(pixels: np.ndarray) -> Pieces:
    """Returns the outlines, to a pixel, of what is not belt."""
    apart, hue = _contrasts(pixels)
    rim, (down, across) = _grid(*hue.shape)[1], np.floor_divide(hue.shape, 8)
    middle = np.s_[down : len(hue) - down, across : hue.shape[1] - across]  # Rails lie beside it.
    # Glare or a shadow can join the part to the rim. Its hue alone may still tell it apart.
    for contrast, share in ((apart, 0.22), (hue, 0.3), (apart, 0.5)):
        peak = float(cv2.erode(contrast[middle], None).max())  # type: ignore[call-overload]
        noise = 2 * float(np.sort(contrast.ravel()[rim])[3 * len(rim) // 5])
        if peak < max(_FAINTEST, 1.4 * noise):
            continue
        outside = max(share * peak, noise)
        is_inside = contrast > max(0.5 * peak, 1.4 * outside)
        is_inside |= hue > max(_COLOURED, 0.3 * peak, 1.4 * outside)
        if pieces := _between(pixels, is_inside, contrast < outside):
            return pieces
    return []


def _between(pixels: np.ndarray, is_inside: np.ndarray, is_outside: np.ndarray) -> Pieces:
    """Returns the outlines along the strongest edge between the two, unless the largest is cut."""
    markers = np.where(is_inside, np.int32(1), np.int32(2) * is_outside)
    markers = cv2.copyMakeBorder(markers, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    cv2.watershed(cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_REPLICATE), markers)
    mask = (markers[1:-1, 1:-1] != 2).view(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    areas, far = [*map(cv2.contourArea, contours)], np.subtract(mask.shape[::-1], 1)
    pieces = []
    for area, contour in zip(areas, contours, strict=True):
        if area >= max(_LEAST_AREA, _CRUMB * max(areas)):
            if ((contour == 0) | (contour == far)).sum() <= _MOST_ON_RIM * len(contour):
                pieces.append(contour[:, 0].astype(np.float32))
            elif area == max(areas):
                return []
    return pieces


def _contrasts(pixels: np.ndarray) -> np.ndarray:
    """Returns how far each pixel is from an evenly shaded belt, and how far in hue, `[2, H, W]`."""
    logs = cv2.transform(cv2.LUT(pixels, _LOG), _OPPONENTS).reshape(-1, 3)
    places, rim = _grid(*pixels.shape[:2])
    edge = logs[rim]
    errors = abs(edge - np.sort(edge, axis=0)[len(rim) // 2]).sum(axis=1)
    calm = np.argpartition(errors, 4 * len(rim) // 5)[: 4 * len(rim) // 5]
    plane = cv2.solve(places[rim[calm]], edge[calm], flags=cv2.DECOMP_SVD)[1]
    logs -= places @ plane
    contrasts = np.sqrt(_SUMS @ np.square(logs).T)
    if (belt := np.exp(edge[calm, 0].mean())) < _DARK:  # What is darker still is mostly shadow.
        contrasts *= np.where(logs[:, 0] < 0, np.float32(belt / _DARK) ** 2, 1)
    return contrasts.reshape(2, *pixels.shape[:2])


@functools.lru_cache(maxsize=256)
def _grid(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns 1, y and x of each pixel, `[P, 3]`, and which of them are on the rim."""
    y, x = np.indices((height, width), np.float32).reshape(2, -1)
    is_rim = (y == 0) | (x == 0) | (y == height - 1) | (x == width - 1)
    return np.stack([np.ones_like(y), y / height, x / width], axis=1), np.flatnonzero(is_rim)


def _on_edge(pixels: np.ndarray, outline: np.ndarray, step: int) -> np.ndarray:
    """Moves points of an outline to the steepest slope across it, to a fraction of a pixel."""
    rows = np.arange(0, len(outline), 1 + len(outline) // _POINTS)
    along = outline.take(rows + 2, axis=0, mode="wrap") - outline[rows - 2]
    across = along[:, ::-1] * np.float32([-1, 1]) / np.hypot(*along.T).clip(1)[:, None]
    reach = _REACH * step
    samples = outline[rows, None] + across[:, None] * reach[:, None]  # [N, S, 2]
    values = cv2.remap(pixels, samples, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    slopes = cv2.Sobel(values, cv2.CV_32F, 1, 0, None, 1).reshape(len(rows), len(reach), -1)
    slopes = np.square(slopes) @ np.ones(slopes.shape[-1], np.float32)
    weights = (slopes - 0.5 * slopes.max(axis=1, keepdims=True)).clip(1e-6)
    shifts = weights @ reach / weights.sum(axis=1)
    return outline[rows] + across * shifts[:, None]
