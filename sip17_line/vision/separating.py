"""Turns a network's maps into one outline for each part, also where parts touch."""

import dataclasses
import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from sip17_line.vision.outlines import area, around, depth, filled, grown, padded, traced
from sip17_line.vision.pictures import colours_of, grey_of, ranked

_SURE, _LEAST_EVIDENCE = 3.0, 30.0  # A part's logits, each at most the first, sum to the second.
_EDGE = 0.1  # An outline with this `edge_of` is sharp enough,
_GRAINS = 2.8  # unless that is less than this many times the steps on a noisy belt.
_HUE = 1.6  # A step counts up to this many times the one in grey.
_SMALL = 0.4  # Of a small example's area.
_SEAM = 0.3  # The least mean probability of a seam along a cut.


@dataclasses.dataclass(frozen=True)
class Norms:
    """What the examples of a scene are like.

    Attributes:
        smallest: The share of the view that a small one covers,
        largest: and a large one.
        edge: The least `edge_of` a part.
    """

    smallest: float = 0.0
    largest: float = 1.0
    edge: float = _EDGE

    @classmethod
    def of(cls, examples: Sequence[tuple[np.ndarray, np.ndarray, str | None]]) -> "Norms":
        """Returns the norms of some parts, each as its frame's pixels, its outline and class."""
        if not examples:
            return cls()
        areas: dict[str | None, list[float]] = {}
        for pixels, outline, label in examples:
            areas.setdefault(label, []).append(area(outline) / pixels[..., 0].size)
        low, high = np.transpose([np.quantile(own, (0.3, 0.95)) for own in areas.values()])
        edges = [edge_of(pixels, np.rint(outline).astype(int)) for pixels, outline, _ in examples]
        grain = np.median([ranked(_steps(_blurred(p)).ravel(), 0.25) for p, *_ in examples[:5]])
        edge = min(max(_EDGE, _GRAINS * grain), 0.5 * np.quantile(edges, 0.1))
        return cls(float(low.min()), float(high.max()), float(edge))


def separated(logits: np.ndarray, pixels: np.ndarray, norms: Norms) -> list[np.ndarray]:
    """Returns the outline of each part in a network's maps `[H, W, 3]` of some RGB pixels.

    A patch is cut between two of its cores where the network also sees a seam, or where they are
    too large for one part.
    """
    found = []
    is_part = logits[..., 0] > 0
    sizes = norms.smallest * is_part.size, norms.largest * is_part.size
    for patch in traced(is_part):
        place, corner = around(patch, 1, logits.shape)
        part, core, seam = cv2.split(logits[place])
        inside = (filled([patch - corner], part.shape) > 0) & is_part[place]
        evidence = np.minimum(part[inside], _SURE)
        is_small = len(evidence) < _SMALL * sizes[0]  # No example vouches for it.
        certainty, edge = (0.6, max(2 * _EDGE, norms.edge)) if is_small else (0.3, norms.edge)
        is_sure = evidence.sum() >= max(_LEAST_EVIDENCE, certainty * _SURE * len(evidence))
        if not is_sure or edge_of(pixels, patch, by_hue=is_small) < edge:
            continue
        cores = [one for one in traced(inside & (core > 0)) if len(one) > 2]
        if len(cores) < 2:
            found.append(_smooth(inside) + corner)
            continue
        # Each pixel goes to the nearest core, by a way that crosses no seam.
        pieces = np.zeros(part.shape, np.int32)
        for number, one in enumerate(cores, 1):
            cv2.fillPoly(pieces, [one], number)
        pieces = _spread(_spread(pieces, inside & (seam < 0)), inside)
        at_edge = np.ones(logits.shape[:2], bool)
        at_edge[1:-1, 1:-1] = False
        is_edge = _steps(pixels[place]) > _EDGE
        pieces = _merged(pieces, 0.5 + 0.5 * np.tanh(seam / 2), is_edge, at_edge[place], sizes)
        for number in np.unique(pieces[pieces > 0]):
            found.append(_smooth(pieces == number) + corner)
    return found


def sharp(mask: np.ndarray, pixels: np.ndarray, norms: Norms) -> list[np.ndarray]:
    """Returns the outline of each patch in a mask that may be a part or a heap of them."""
    return [one for one in traced(mask) if len(one) > 8 and edge_of(pixels, one) >= norms.edge]


def edge_of(pixels: np.ndarray, outline: np.ndarray, by_hue: bool = False) -> float:
    """Returns the median step along an outline, as a logarithm. A reflection or shadow fades in.

    A body also shows in grey, unlike the blotches of a camera's colours. So a step in hue counts
    only beside one in grey, unless `by_hue`.
    """
    outline = outline.clip(0, np.subtract(pixels.shape[1::-1], 1))
    place, corner = around(outline, 5, pixels.shape)
    x, y = (outline - corner).T
    is_free = (outline > 0).all(axis=1) & (outline < np.subtract(pixels.shape[1::-1], 1)).all(
        axis=1
    )
    smooth = _blurred(pixels[place])
    steps = _steps(smooth)
    if not by_hue:
        grey = cv2.morphologyEx(grey_of(smooth), cv2.MORPH_GRADIENT, np.ones((3, 3)))
        steps = np.minimum(steps, _HUE * cv2.dilate(grey, np.ones((5, 5))))
    return 1.4 * float(ranked(steps[y, x][is_free], 0.5)) if is_free.any() else 1.0


def _blurred(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (5, 5), 1.2)  # Without most of the belt's grain.


def _steps(pixels: np.ndarray) -> np.ndarray:
    """Returns the greatest step in brightness or hue within two pixels of each."""
    steps = cv2.morphologyEx(colours_of(pixels), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    brightness, *hues = cv2.split(steps)
    return cv2.dilate(np.maximum(brightness, 2 * np.maximum(*hues)), np.ones((5, 5)))


def _smooth(mask: np.ndarray) -> np.ndarray:
    """Returns a mask's outline without the spurs that are far thinner than it."""
    outline = max(traced(mask), key=len)
    solid = padded(filled([outline], mask.shape), 1)
    inner = depth(solid)
    body = grown(inner > (radius := 0.22 * inner.max()), radius + 1) & (solid > 0)
    is_whole = len(bodies := traced(body, (-1, -1))) == 1 and np.count_nonzero(
        body
    ) > 0.85 * np.count_nonzero(solid)
    return bodies[0] if is_whole else outline


def _spread(labels: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Returns labels that have grown, all at one speed, until they fill what they can of a mask."""
    labels = labels.astype(np.uint16)
    for shape in itertools.cycle((cv2.MORPH_CROSS, cv2.MORPH_RECT)):
        near = cv2.dilate(labels, cv2.getStructuringElement(shape, (3, 3)))
        is_new = allowed & (labels == 0) & (near > 0)
        if shape == cv2.MORPH_RECT and not is_new.any():
            break
        np.copyto(labels, near, where=is_new)
    return labels


def _merged(
    pieces: np.ndarray,
    seam: np.ndarray,
    is_edge: np.ndarray,
    at_edge: np.ndarray,
    sizes: tuple[float, float],
) -> np.ndarray:
    """Returns labelled pieces, joined unless each may be a part and something parts them.

    Args:
        pieces: A number for each pixel of each.
        seam: Its probability at each pixel.
        is_edge: Where the picture has a step.
        at_edge: Where the view ends.
        sizes: The area of a small example and of a large one.
    """
    count = int(pieces.max()) + 1
    maps = np.dstack([np.ones_like(seam), cv2.dilate(seam, np.ones((3, 3))), is_edge])
    cuts = np.zeros((count, count, 3))  # For each pair, the sums of those maps along its cut.
    for one, other in (np.s_[1:, :], np.s_[:-1, :]), (np.s_[:, 1:], np.s_[:, :-1]):
        meet = (pieces[one] != pieces[other]) & (pieces[one] > 0) & (pieces[other] > 0)
        np.add.at(cuts, (pieces[one][meet], pieces[other][meet]), maps[one][meet])
    cuts += cuts.swapaxes(0, 1).copy()
    areas = np.bincount(pieces.ravel(), minlength=count).astype(float)
    wholes = areas.copy()
    wholes[np.unique(pieces[at_edge])] *= 3  # The rest of such a part is out of view.
    owners = np.arange(count)
    while (lengths := cuts[..., 0]).any():
        seams, edges = (cuts[..., i] / np.maximum(lengths, 1) for i in (1, 2))
        lesser = np.minimum.outer(wholes, wholes)
        # A thin neck may be where tips touch. One without any edge is a shadow between two parts.
        most = np.where(lengths < 0.3 * lesser**0.5, edges > 0.6, 1.3) * sizes[1]
        are_two = (np.add.outer(areas, areas) > most) & (lesser > 0.6 * sizes[0])
        are_two |= (seams >= _SEAM) & (lesser > _SMALL * sizes[0])
        # The limbs of one part meet in neither an edge nor a neck.
        are_two &= (edges > 0.6) | (lengths < 0.5 * lesser**0.5)
        parted = np.where((lengths == 0) | are_two, np.inf, seams)
        if parted.min() == np.inf:
            break
        kept, gone = np.unravel_index(parted.argmin(), parted.shape)
        owners[owners == gone] = kept
        areas[kept], wholes[kept] = areas[kept] + areas[gone], wholes[kept] + wholes[gone]
        cuts[kept] += cuts[gone]
        cuts[:, kept] += cuts[:, gone]
        cuts[gone] = cuts[:, gone] = cuts[kept, kept] = 0
    return owners[pieces]
