"""The outline and the size of the one part in a close-up or a crop.

The part is what differs from the belt at the picture's rim. That is judged by ratios and its edge
by the steepest slope, so neither moves with the light.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

_COARSE = 80  # The part is sought at up to so many pixels a side,
_FINEST = 2048  # and its edge at up to so many.
BLACK = 20  # Added before a ratio is taken.
_LOG = np.log(np.arange(256, dtype=np.float32) + BLACK)
# A pixel's departures from the belt: in brightness, which a shadow has too, and twice in colour.
OPPONENTS = np.array([[0.33, 0.34, 0.33], [1.0, 0.0, -1.0], [0.6, -1.2, 0.6]], np.float32)
_SUMS = np.array([[1, 1, 1], [0, 1, 1]], np.float32)
FAINTEST, _COLOURED = 0.1, 0.3  # No shadow changes the belt's colour by the second.
DARK = 100
# Shares of an outline on the rim: with the first the part is cut, and with the second it is none.
_TOUCHING, _MOST_ON_RIM = 0.02, 0.2
_SHARP, _CLEARLY, _CUT = 0.35, 0.06, 0.15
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
    """A part in a picture.

    Attributes:
        hull: The convex hull of its pieces, float32 `[N, 2]` of x and y in the picture's pixels.
        is_cut: Whether it goes on beyond the rim, so that its size is not known.
    """

    hull: np.ndarray
    is_cut: bool = False

    @functools.cached_property
    def size(self) -> Size:
        """What a calliper would read."""
        width, length = sorted(cv2.minAreaRect(self.hull)[1])
        return Size(length, width, cv2.contourArea(self.hull))


def find(picture: Image.Image) -> Silhouette | None:
    """Returns the silhouette in an 8-bit picture, unless no part stands out from a belt."""
    fine = 1 + max(picture.size) // _FINEST
    picture = picture.reduce(fine) if fine > 1 else picture
    step = -(-max(picture.size) // _COARSE)
    if min(picture.size) < 6 * step:
        return None
    pixels, best, merit = np.asarray(picture), None, 0.0
    for pieces, is_cut in _candidates(np.asarray(picture.reduce(step).convert("RGB"))):
        moved = [_on_edge(pixels, (piece + 0.5) * step - 0.5, step) for piece in pieces]
        edge, slopes = map(np.concatenate, zip(*moved, strict=True))
        # An outline that takes in glare or a shadow runs where there is no edge.
        sharp = np.mean(slopes > _SHARP**2 * np.sort(slopes)[3 * len(slopes) // 4]) - _CUT * is_cut
        if sharp > merit + _CLEARLY * bool(best):
            best, merit = Silhouette(cv2.convexHull((edge + 0.5) * fine - 0.5)[:, 0], is_cut), sharp
        if merit > 1 - _CLEARLY:
            break
    return best if best and best.size.width >= 2 else None


def _candidates(pixels: np.ndarray) -> Iterator[tuple[Pieces, bool]]:
    """Yields the outlines, to a pixel, of what may be the part, and whether the rim cuts it."""
    apart, hue = _contrasts(pixels)
    rim, (down, across) = _grid(*hue.shape)[1], np.floor_divide(hue.shape, 8)
    middle = np.s_[down : len(hue) - down, across : hue.shape[1] - across]  # Rails lie beside it.
    # Where glare or a shadow joins the part, its hue or a higher level may still tell it apart.
    for contrast, share in ((apart, 0.22), (hue, 0.3), (apart, 0.5)):
        peak = float(cv2.erode(contrast[middle], None).max())  # type: ignore[call-overload]
        noise = 2 * float(np.sort(contrast.ravel()[rim])[3 * len(rim) // 5])
        if peak < max(FAINTEST, 1.4 * noise):
            continue
        outside = max(share * peak, noise)
        is_inside = contrast > max(0.5 * peak, 1.4 * outside)
        is_inside |= hue > max(_COLOURED, 0.3 * peak, 1.4 * outside)
        yield from _between(pixels, is_inside, contrast < outside)


def _between(
    pixels: np.ndarray, is_inside: np.ndarray, is_outside: np.ndarray
) -> Iterator[tuple[Pieces, bool]]:
    """Yields the candidate along the strongest edge between the two, if there is one."""
    markers = np.where(is_inside, np.int32(1), np.int32(2) * is_outside)
    markers = cv2.copyMakeBorder(markers, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    cv2.watershed(cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_REPLICATE), markers)
    mask = (markers[1:-1, 1:-1] != 2).view(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    areas, far = [*map(cv2.contourArea, contours)], np.subtract(mask.shape[::-1], 1)
    pieces, is_cut = [], False
    for area, contour in zip(areas, contours, strict=True):
        if area >= max(_LEAST_AREA, _CRUMB * max(areas)):
            on_rim = ((contour == 0) | (contour == far)).sum() / len(contour)
            if area == max(areas) and on_rim > _MOST_ON_RIM:
                return
            if on_rim <= _TOUCHING or area == max(areas):
                pieces.append(contour[:, 0].astype(np.float32))
                is_cut |= bool(on_rim > _TOUCHING)
    if pieces:
        yield pieces, is_cut


def _contrasts(pixels: np.ndarray) -> np.ndarray:
    """Returns how far each pixel is from an evenly shaded belt, and how far in hue, `[2, H, W]`."""
    logs = cv2.transform(cv2.LUT(pixels, _LOG), OPPONENTS).reshape(-1, 3)
    places, rim = _grid(*pixels.shape[:2])
    edge = logs[rim]
    errors = abs(edge - np.sort(edge, axis=0)[len(rim) // 2]).sum(axis=1)
    calm = np.argpartition(errors, 4 * len(rim) // 5)[: 4 * len(rim) // 5]
    plane = cv2.solve(places[rim[calm]], edge[calm], flags=cv2.DECOMP_SVD)[1]
    logs -= places @ plane
    contrasts = np.sqrt(_SUMS @ np.square(logs).T)
    if (belt := np.exp(edge[calm, 0].mean())) < DARK:  # What is darker still is mostly shadow.
        contrasts *= np.where(logs[:, 0] < 0, np.float32(belt / DARK) ** 2, 1)
    return contrasts.reshape(2, *pixels.shape[:2])


@functools.lru_cache(maxsize=256)
def _grid(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns 1, y and x of each pixel, `[P, 3]`, and which of them are on the rim."""
    y, x = np.indices((height, width), np.float32).reshape(2, -1)
    is_rim = (y == 0) | (x == 0) | (y == height - 1) | (x == width - 1)
    return np.stack([np.ones_like(y), y / height, x / width], axis=1), np.flatnonzero(is_rim)


def _on_edge(pixels: np.ndarray, outline: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns points of an outline, moved to the steepest slope across it, and its square there."""
    rows = np.arange(0, len(outline), 1 + len(outline) // _POINTS)
    along = outline.take(rows + 2, axis=0, mode="wrap") - outline[rows - 2]
    across = along[:, ::-1] * np.array([-1, 1], "f4") / np.hypot(*along.T).clip(1)[:, None]
    reach = _REACH * step
    samples = outline[rows, None] + across[:, None] * reach[:, None]  # [N, S, 2]
    values = cv2.remap(pixels, samples, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    slopes = cv2.Sobel(values, cv2.CV_32F, 1, 0, None, 1).reshape(len(rows), len(reach), -1)
    slopes = np.square(slopes) @ np.ones(slopes.shape[-1], np.float32)
    steepest = slopes.max(axis=1)
    weights = (slopes - 0.5 * steepest[:, None]).clip(1e-6)
    shifts = weights @ reach / weights.sum(axis=1)
    return outline[rows] + across * shifts[:, None], steepest
