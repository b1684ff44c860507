"""Outlines of parts, as polygons `[N, 2]` of x and y, and the masks that they enclose."""

import math

import cv2
import numpy as np

Place = tuple[slice, slice]  # The rows and columns of a box.

_BAND = 0.2  # Of a part's width: how far from a detector's outline the true edge is sought.


def traced(mask: np.ndarray, offset: tuple[int, int] = (0, 0)) -> list[np.ndarray]:
    """Returns the outer outline of each patch in a mask."""
    found = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    return [contour.reshape(-1, 2) + np.array(offset, np.int32) for contour in found]


def filled(outlines: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Returns a uint8 mask with 1 on and inside the outlines."""
    mask = np.zeros(shape[:2], np.uint8)
    for outline in outlines:
        cv2.fillPoly(mask, [np.rint(outline).astype(np.int32)], 1)
    return mask


def padded(mask: np.ndarray, width: int) -> np.ndarray:
    """Returns a uint8 mask with a border of 0."""
    return cv2.copyMakeBorder(mask.view(np.uint8), width, width, width, width, cv2.BORDER_CONSTANT)


def scaled(outline: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    """Returns an outline in the pixels of a resized picture."""
    return ((outline + 0.5) * factor - 0.5).astype(np.float32)


def bounds(outline: np.ndarray) -> list[float]:
    """Returns the least x and y, and the greatest."""
    rows = np.ascontiguousarray(outline.T)
    return [*rows.min(axis=1).tolist(), *rows.max(axis=1).tolist()]


def around(outline: np.ndarray, margin: int, shape: tuple[int, ...]) -> tuple[Place, np.ndarray]:
    """Returns an outline's box with a margin, and that box's corner as x and y."""
    left, top, right, bottom = bounds(outline)
    left, top = (max(math.floor(low) - margin, 0) for low in (left, top))
    right, bottom = (math.ceil(high) + margin + 1 for high in (right, bottom))
    return np.s_[top : min(bottom, shape[0]), left : min(right, shape[1])], np.array([left, top])


def depth(mask: np.ndarray) -> np.ndarray:
    """Returns how far each pixel lies inside a mask."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)


def area(outline: np.ndarray) -> float:
    """Returns about the number of pixels on and inside an outline."""
    points = outline.astype(np.float32)
    return cv2.contourArea(points) + cv2.arcLength(points, True) / 2 + 1


def width(outline: np.ndarray) -> float:
    """Returns the diameter of the largest circle inside an outline."""
    own = outline - outline.min(axis=0) + 1
    return 2 * float(depth(filled([own], tuple(own.max(axis=0)[::-1].astype(int) + 3))).max())


def length(outline: np.ndarray) -> float:
    """Returns the longer side of the smallest rectangle round an outline."""
    return max(cv2.minAreaRect(outline)[1]) + 1


def solidity(outline: np.ndarray) -> float:
    """Returns the share of its convex hull that an outline fills."""
    return area(outline) / area(cv2.convexHull(outline.astype(np.float32))[:, 0])


def agreement(one: np.ndarray, other: np.ndarray) -> float:
    """Returns the intersection of two outlines over their union."""
    both = np.vstack([one, other])
    shape = tuple(np.ptp(both, axis=0)[::-1].astype(int) + 2)
    a, b = (filled([outline - both.min(axis=0)], shape) for outline in (one, other))
    return np.count_nonzero(a & b) / np.count_nonzero(a | b)


def cut_edges(outline: np.ndarray, shape: tuple[int, ...], slack: float = 0.5) -> np.ndarray:
    """Returns whether it reaches the left, top, right and bottom edge of a picture."""
    left, top, right, bottom = bounds(outline)
    return np.array([left, top, shape[1] - 1 - right, shape[0] - 1 - bottom]) <= slack


def grown(mask: np.ndarray, radius: float) -> np.ndarray:
    """Returns a mask with all that lies within `radius` of it."""
    return depth(mask == 0) <= radius


def between(pixels: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray | None:
    """Returns the outline along the strongest edge between two masks, by a watershed.

    A shadow fades in slowly, and so is left outside.
    """
    markers = padded(np.where(inside, 1, 2 * outside).astype(np.uint8), 1).astype(np.int32)
    cv2.watershed(cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_REPLICATE), markers)
    return max(traced(markers[1:-1, 1:-1] == 1), key=cv2.contourArea, default=None)


def snapped(pixels: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Returns an outline moved onto the nearby edge in RGB pixels."""
    band = max(1.5, _BAND * width(outline))
    place, corner = around(outline, int(band) + 3, pixels.shape)
    mask = filled([outline - corner], pixels[place].shape)
    inner = depth(mask)
    ridge = (inner >= cv2.dilate(inner, np.ones((3, 3)))) & (inner > band / 3)  # Keeps thin limbs.
    smooth = cv2.GaussianBlur(pixels[place], (0, 0), max(0.6, band / 8))
    found = between(smooth, (inner > band) | ridge, ~grown(mask, band))
    return outline if found is None else found + corner
