"""Tells which frames show one arrangement of parts again, so that they can stay in one fold."""

from collections.abc import Sequence

import cv2
import numpy as np

from sip17_line.vision.detections import Detection

_LEAST_PARTS = 5  # Fewer points fit some view of any other frame's by chance.
_SHARED = 0.7  # Of the parts of the fuller frame.
_NEAR = 0.2  # A part is in its place within this share of the usual distance to a neighbour.
_MOST_UNMOVED = 5
_ANCHORS = 6
_LOOK_BACK = 40  # A frame is compared with the latest frame of this many of its class's groups.


def arrangements(
    frames: Sequence[Sequence[Detection]], labels: Sequence[int] | np.ndarray | None = None
) -> np.ndarray:
    """Returns a group index for each frame. Those that repeat an arrangement share one.

    Five or more parts are recognised from another distance and angle too. Fewer must lie where they
    lay in the frame before, since a belt brings different parts to the same place.

    Args:
        frames: The parts of each frame, in the order of the files.
        labels: Each frame's class. Frames of different classes are never grouped.
    """
    groups = np.arange(len(frames))
    latest: dict[int, dict[int, np.ndarray]] = {}  # By class and group, the oldest first.
    for row, found in enumerate(frames):
        boxes = np.array([part.box for part in found], float).reshape(-1, 4)
        seen = latest.setdefault(0 if labels is None else int(labels[row]), {})
        is_tray = len(boxes) >= _LEAST_PARTS
        for group in list(seen)[::-1][: _LOOK_BACK if is_tray else 1]:
            if (_is_same_tray if is_tray else _is_unmoved)(boxes, seen[group]):
                groups[row] = group
                del seen[group]
                break
        seen[groups[row]] = boxes
    # A jig or a trigger puts every part in one place, which then tells nothing.
    is_jig = np.bincount(groups)[groups] > _MOST_UNMOVED
    is_jig &= np.array([len(found) < _LEAST_PARTS for found in frames], bool)
    groups[is_jig] = np.flatnonzero(is_jig)
    return np.unique(groups, return_inverse=True)[1]


def _is_unmoved(boxes: np.ndarray, others: np.ndarray) -> bool:
    if len(boxes) != len(others) or not len(boxes):
        return False
    moves = abs(boxes[:, None] - others).max(axis=2).min(axis=1)
    return bool((moves <= 0.03 * (boxes[:, 2:] - boxes[:, :2]).max(axis=1)).all())


def _is_same_tray(boxes: np.ndarray, others: np.ndarray) -> bool:
    """Returns whether some view of one frame's parts puts most of them on the other's."""
    most = max(len(boxes), len(others))
    wanted = max(min(most, _LEAST_PARTS + 1), _SHARED * most)  # Five of six may fit by chance.
    if min(len(boxes), len(others)) < wanted:
        return False
    # As complex numbers, where turning and scaling is one product.
    ours, theirs = ((b[:, :2] + b[:, 2:]) @ np.array([0.5, 0.5j]) for b in (boxes, others))
    spacing = np.median(np.sort(abs(theirs[:, None] - theirs), axis=1)[:, 1])

    # Each guess lays a part and its second neighbour on a part and one of its neighbours.
    anchors = np.argsort(abs(ours - ours.mean()))[:_ANCHORS]
    around = np.argsort(abs(ours[anchors, None] - ours), axis=1)[:, :9]  # [A, 9]
    local = ours[around] - ours[anchors, None]
    local = local / np.where(local[:, 2:3] == 0, 1, local[:, 2:3])
    central = np.argsort(abs(theirs - theirs.mean()))[: 3 * _ANCHORS]
    beside = theirs[np.argsort(abs(theirs[central, None] - theirs), axis=1)[:, :14]]  # [C, 14]
    arms = beside[:, 1:4] - beside[:, :1]  # [C, 3]
    guesses = beside[:, :1, None] + arms[..., None] * local[:, None, None]  # [A, C, 3, 9]
    misses = abs(guesses[..., None] - beside[:, None, None]).min(axis=-1)
    costs = np.minimum(misses / (abs(arms)[..., None] + 1e-9), 0.3).sum(axis=-1)
    for best in np.argsort(costs, axis=None)[:5]:
        a, c, arm = np.unravel_index(best, costs.shape)
        turn = arms[c, arm] / (ours[around[a, 2]] - ours[anchors[a]] or 1)
        placed = beside[c, 0] + turn * (ours - ours[anchors[a]])
        if _count_in_place(ours, placed, theirs, spacing) >= wanted:
            return True
    return False


def _count_in_place(
    ours: np.ndarray, placed: np.ndarray, theirs: np.ndarray, spacing: float
) -> int:
    """Refines a guess to a view from another angle, and counts the parts that it explains."""
    points = np.c_[ours.real, ours.imag]
    for _ in range(4):
        distances = abs(placed[:, None] - theirs)
        is_near = distances.min(axis=1) < 2 * _NEAR * spacing
        if is_near.sum() < _LEAST_PARTS:
            return 0
        targets = theirs[distances.argmin(axis=1)[is_near]]
        design = np.c_[points, np.ones(len(points))]
        placed = design @ np.linalg.lstsq(design[is_near], targets)[0]
        if is_near.sum() >= 10:  # Enough to tell perspective from chance.
            view = cv2.findHomography(points[is_near], np.c_[targets.real, targets.imag])[0]
            if view is not None:
                placed = cv2.perspectiveTransform(points[None], view)[0] @ np.array([1, 1j])
    return int((abs(placed[:, None] - theirs).min(axis=0) < _NEAR * spacing).sum())
