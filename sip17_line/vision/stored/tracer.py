"""How a format 2 finder turns edges into outlines, and tells one part from several that touch.

An outline is a polygon `[N, 2]` of x and y in cells.
"""

import dataclasses
import itertools
import math

import cv2
import numpy as np

from sip17_line.vision.stored.belt import FAINTEST, Departure

_LIKE = 0.15  # Two shapes are alike if their lengths differ by no more than this share.
_MOST_TOUCHING = 6  # A larger heap is not taken apart.
_NECK, _NOTCH = 0.6, 3.0  # The longest cut: by the narrower piece, or by the notches at its ends.


@dataclasses.dataclass(frozen=True, eq=False)
class Tracer:
    """How edges are joined into parts. Lengths are in cells, and the defaults know no part.

    Attributes:
        least_edge: A fainter edge is a stain or a scratch.
        gap: Edges this far apart belong to one part, unless bare belt shows between them.
        least_width: Anything thinner is a seam, a hair or the edge of a shadow.
        least_area: Anything smaller is dust,
        least_share: and so is anything under this share of the largest part beside it.
    """

    least_edge: float = FAINTEST
    gap: int = 20
    least_width: int = 3
    least_area: float = 30.0
    least_share: float = 0.02

    def trace(self, view: Departure) -> list[np.ndarray]:
        """Returns the outline of each part or heap of parts."""
        edges = (view.edges > self.least_edge).view(np.uint8)
        pieces = sorted(
            self._pieces(edges | view.patches, view.tints), key=cv2.contourArea, reverse=True
        )
        least = max([self.least_area, *(self.least_share * cv2.contourArea(p) for p in pieces[:1])])
        outlines = []
        for outline in self._joined([p for p in pieces if cv2.contourArea(p) >= least / 2], least):
            if (area := cv2.contourArea(outline)) >= least:
                place, inside = filled(outline)
                # A part has an outline, where a patch of light or shade fades in slowly.
                is_sharp = np.count_nonzero(edges[place] & inside) > 2 * area**0.5
                if is_sharp and np.count_nonzero(view.is_open[place] & inside) > 0.3 * area:
                    outlines.append(outline)
        return outlines

    def _pieces(self, mask: np.ndarray, tints: np.ndarray) -> list[np.ndarray]:
        """Returns the outlines in a mask once it is closed, filled and rid of thin lines."""
        x, y, width, height = cv2.boundingRect(mask)
        if not width:
            return []
        place = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
        mask = mask[place] | (_closed(mask[place], self.gap // 2) & tints[place])
        mask = _closed(mask, math.ceil(self.gap / 16))
        cv2.drawContours(mask, _contours(mask), -1, 1, cv2.FILLED)
        mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _disc(self.least_width))
        return _contours(mask, (place[1].start, place[0].start))

    def _joined(self, pieces: list[np.ndarray], least_area: float) -> list[np.ndarray]:
        """Joins each piece that is too small for a part to the nearest, the smallest piece first.

        So the pieces of a pale part find each other before a neighbour takes them.
        """
        if not self.gap:
            return pieces
        joined = dict(enumerate(pieces))
        boxes = np.array([(piece.min(axis=0), piece.max(axis=0)) for piece in pieces], float)
        for i in reversed(range(len(pieces))):
            if cv2.contourArea(piece := joined[i]) >= 4 * least_area:
                continue
            apart = np.maximum(boxes[:i, 0] - boxes[i, 1], boxes[i, 0] - boxes[:i, 1]).max(axis=1)
            distances = {
                j: np.linalg.norm(joined[j][::3, None] - piece[::3], axis=2).min()
                for j in np.flatnonzero(apart < self.gap / 3).tolist()
            }
            if (
                distances
                and distances[j := min(distances, key=distances.__getitem__)] < self.gap / 3
            ):
                joined[j] = _hull(np.vstack([joined[j], joined.pop(i)]))
                boxes[j] = joined[j].min(axis=0), joined[j].max(axis=0)
        return list(joined.values())


def shape_of(outline: np.ndarray) -> np.ndarray:
    """Returns the root of the area, the length, the width, the deepest notch and the waist.

    The waist is twice the lesser depth of two notches that face each other across the middle.
    """
    area, (width, length) = cv2.contourArea(outline), sorted(cv2.minAreaRect(outline)[1])
    notches = _notches(outline)[:4]
    waist = 0.0
    for (_, one), (depth, other) in itertools.combinations(notches, 2):
        piece = cv2.contourArea(outline[min(one, other) : max(one, other) + 1])
        if 0.2 * area < piece < 0.8 * area and math.dist(outline[one], outline[other]) < width:
            waist = max(waist, 2 * depth)
    deepest = notches[0][0] if notches else 0
    return np.array([area**0.5, length + 1, width + 1, deepest, waist], np.float32)


def separate(outline: np.ndarray, known: np.ndarray, leeway: float) -> list[np.ndarray] | None:
    """Returns the parts in an outline, or None for a heap that cannot be taken apart.

    Args:
        outline: What was traced.
        known: The shapes `[N, 5]` of single parts, in cells.
        leeway: How unlike them a single part may be.
    """
    shape = shape_of(outline)
    # Among many, a stray shape or two vouch for nothing: a shadow gives a part an odd outline.
    if not len(known) or _unlikeness(shape, known, min(len(known) // 50, 3)) < leeway:
        return [outline]
    least, most = known.min(axis=0), known.max(axis=0)
    if shape[0] < 1.25 * least[0]:  # Too small for two.
        return [outline]
    if shape[0] ** 2 < _MOST_TOUCHING * most[0] ** 2 and (parts := _split(outline, known)):
        return parts
    is_heap = shape[0] > 1.25 * most[0] or (shape[3:] > 1.3 * most[3:] + 2).any()
    is_strange = len(known) >= 20 and _unlikeness(shape, known) > 2 * leeway
    return None if is_heap or is_strange else [outline]


def filled(outline: np.ndarray) -> tuple[tuple[slice, slice], np.ndarray]:
    """Returns the rows and columns of an outline's box, and a mask of it there."""
    x, y, width, height = cv2.boundingRect(outline)
    mask = np.zeros((height, width), np.uint8)
    cv2.drawContours(mask, [outline], 0, 1, cv2.FILLED, offset=(-x, -y))
    return (slice(y, y + height), slice(x, x + width)), mask


def _split(outline: np.ndarray, known: np.ndarray) -> list[np.ndarray] | None:
    """Cuts one known shape after another off a heap, at its notches."""
    parts: list[np.ndarray] = []
    for _ in range(_MOST_TOUCHING - 1):
        cuts = []
        for (start, end), depth in _cuts(outline, max(2, 0.2 * known[:, 2].min())).items():
            pieces = [outline[start : end + 1], np.vstack([outline[end:], outline[: start + 1]])]
            if min(map(cv2.contourArea, pieces)) <= 0.6 * known[:, 0].min() ** 2:
                continue
            # Parts meet in a neck or between two notches, where one with its shadow has neither.
            width = min(min(cv2.minAreaRect(piece)[1]) for piece in pieces)
            if math.dist(outline[start], outline[end]) < max(_NECK * width, _NOTCH * depth):
                misses = [_unlikeness(shape_of(piece), known) for piece in pieces]
                order = np.argsort(misses)
                if min(misses) < _LIKE:
                    cuts.append((sorted(misses), [pieces[i] for i in order]))
        if not cuts:
            return None
        misses, (part, outline) = min(cuts, key=lambda cut: (cut[0][1] >= _LIKE, sum(cut[0])))
        parts.append(part)
        if misses[1] < _LIKE:
            return [*parts, outline]
    return None


def _cuts(outline: np.ndarray, least_depth: float) -> dict[tuple[int, int], float]:
    """Returns pairs of corners: from a deep notch to another, or across the neck beside it.

    Each comes with the lesser depth of its two ends.
    """
    notches = {at: depth for depth, at in _notches(outline)[:5] if depth >= least_depth}
    pairs = list(itertools.combinations(notches, 2))
    steps = np.arange(len(outline))
    for at in notches:
        around = np.minimum((steps - at) % len(steps), (at - steps) % len(steps))
        across = np.hypot(*(outline - outline[at]).T)
        pairs.append((at, int(np.argmin((across + 1) / (around + 1)))))
    return {(min(ends), max(ends)): min(notches.get(at, 0) for at in ends) for ends in pairs}


def _notches(outline: np.ndarray) -> list[tuple[float, int]]:
    """Returns the depth and the deepest corner under each side of the hull, deepest first.

    `cv2.convexityDefects` refuses an outline that touches itself, as traced ones do.
    """
    hull = np.sort(cv2.convexHull(outline, returnPoints=False).ravel())
    ring = np.concatenate([outline[hull[0] :], outline[: hull[0]]]) @ np.array([1, 1j])
    starts = hull - hull[0]
    counts = np.diff(starts, append=len(ring))
    sides = ring[(starts + counts) % len(ring)] - ring[starts]
    normals = np.repeat(sides.conj() / np.maximum(abs(sides), 1), counts)
    depths = abs(((ring - np.repeat(ring[starts], counts)) * normals).imag)
    deepest = np.maximum.reduceat(depths, starts)
    notches = []
    for side in np.flatnonzero(deepest > 1).tolist():
        at = hull[side] + depths[starts[side] : starts[side] + counts[side]].argmax()
        notches.append((float(deepest[side]), int(at % len(ring))))
    return sorted(notches, reverse=True)


def _unlikeness(shape: np.ndarray, known: np.ndarray, skip: int = 0) -> float:
    """Returns the largest relative difference from the nearest known shape but `skip`."""
    differences = (abs(known - shape) / (known[:, [0, 1, 0, 0, 0]] + 2)).max(axis=1)
    return float(np.partition(differences, skip)[skip])


def _contours(mask: np.ndarray, offset: tuple[int, int] = (0, 0)) -> list[np.ndarray]:
    found = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=offset)[0]
    return [contour.reshape(-1, 2) for contour in found]


def _hull(points: np.ndarray) -> np.ndarray:
    hull = cv2.convexHull(points).reshape(-1, 2)
    return _contours(filled(hull)[1])[0] + hull.min(axis=0)


def _closed(mask: np.ndarray, radius: int) -> np.ndarray:
    """Returns a mask with its gaps filled, but not those to the frame's edge."""
    padded = cv2.copyMakeBorder(mask, radius, radius, radius, radius, cv2.BORDER_CONSTANT)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((2 * radius + 1,) * 2, np.uint8))
    return closed[radius : radius + mask.shape[0], radius : radius + mask.shape[1]].copy()


def _disc(width: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
