"""Pairs the tracks with a frame's detections, by their boxes alone.

A box is left, top, right and bottom, and a step is x and y, all in pixels.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

_LEAST_OVERLAP, _SURE_OVERLAP, _UNMOVED = 0.15, 0.7, 0.8  # As intersection over union.
_REACH = 0.25  # Of the view: a step this far from any that a belt is expected to make costs all.
_CHANGE = 0.08  # What it costs to believe that the belt has stopped, started or turned round.
_VOTERS, _VOTES = 4, 5


def match(
    known: np.ndarray,
    cut: np.ndarray,
    trust: np.ndarray,
    steps: np.ndarray,
    cruise: np.ndarray,
    boxes: np.ndarray,
    view: np.ndarray,
) -> tuple[dict[int, int], np.ndarray]:
    """Returns the detection of each track that has one, and every track's step `[T, 2]`.

    Args:
        known: The tracks' boxes `[T, 4]` in the last frame.
        cut: Which of their sides `[T, 4]` the view's edge hid.
        trust: A weight `[T]` for each.
        steps: Their steps at their own speeds, which differ under perspective.
        cruise: The belt's step while it runs.
        boxes: The detections `[D, 4]`.
        view: Where those were looked for.
    """
    if not (len(known) and len(boxes)):
        return {}, steps
    fits = _overlaps(shifted(known, steps), cut, boxes, view)
    # One that stands and is still there says nothing of the belt: it may be stuck, or a stain.
    is_still = (abs(steps).max(axis=1) < 1) & (fits.max(axis=1) > _UNMOVED)
    is_free = fits[is_still].max(axis=0, initial=0) <= _UNMOVED
    if (free := fits[~is_still][:, is_free]).size and np.mean(
        free.max(axis=0) > _SURE_OVERLAP
    ) < 0.8:
        moving, sides, weights, own = (values[~is_still] for values in (known, cut, trust, steps))
        steps = steps.copy()
        steps[~is_still] = _belt_steps(moving, sides, weights, own, cruise, boxes[is_free], view)
        fits = _overlaps(shifted(known, steps), cut, boxes, view)
    rows, columns = linear_sum_assignment(
        (fits * (fits > _LEAST_OVERLAP)) ** 2 * trust[:, None], True
    )
    is_pair = fits[rows, columns] > _LEAST_OVERLAP
    rows, columns = rows[is_pair], columns[is_pair]
    # A neighbour or a shadow may move one side of a box, so the one nearer to the guess counts.
    is_hidden = cut[rows] | cuts(boxes[columns], view)
    misses = np.where(is_hidden, np.inf, boxes[columns] - shifted(known[rows], steps[rows]))
    near = np.where(abs(misses[:, :2]) <= abs(misses[:, 2:]), misses[:, :2], misses[:, 2:])
    near = np.where(np.isfinite(near), near, 0)
    steps = steps.copy()
    steps[rows] += near
    if (is_sure := fits[rows, columns] > 0.5).any():  # The others move as their neighbours do.
        lost, sure = np.setdiff1d(np.arange(len(known)), rows), rows[is_sure]
        apart = np.linalg.norm(centre(known[lost, None]) - centre(known[sure]), axis=2)
        steps[lost] = np.median(steps[sure[np.argsort(apart, axis=1)[:, :3]]], axis=1)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True)), steps


def _belt_steps(
    known: np.ndarray,
    cut: np.ndarray,
    trust: np.ndarray,
    steps: np.ndarray,
    cruise: np.ndarray,
    boxes: np.ndarray,
    view: np.ndarray,
) -> np.ndarray:
    """Returns the tracks' steps under the motion of the belt that explains the most.

    Like parts at even distances fit several, so a likely one is preferred: a belt keeps its speed,
    stops, resumes or turns round.
    """
    usual = np.median(steps, axis=0)
    likely = np.array([usual, (0, 0), cruise, -cruise])
    moves = [likely]
    for row in np.argsort(cut.any(axis=1) - trust, kind="stable")[:_VOTERS]:
        sides = boxes - known[row]
        is_hidden = (cut[row] | cuts(boxes, view))[:, :2]
        own = np.where(is_hidden, sides[:, 2:], sides[:, :2])
        moves.append(own[np.argsort(np.hypot(*(own - usual).T))[:_VOTES]])
    guesses = np.concatenate(moves)
    reach = _REACH * longer_side(view) * (1 if cruise.any() else 2)
    costs = np.linalg.norm(guesses[:, None] - likely, axis=2) / reach
    costs = (costs + _CHANGE * np.array([0, 1, 1, 2])).min(axis=1)
    candidates = [steps, *(np.broadcast_to(guess, steps.shape) for guess in guesses[1:])]
    scores = []
    for candidate in candidates:
        moved = shifted(known, candidate)
        # Only what is in view in both frames can agree.
        before = shared(boxes, shifted(view, candidate.mean(axis=0))) / area(boxes)
        after = shared(moved, view) / area(known)
        agreed = (_overlaps(moved, cut, boxes, view).max(axis=1) * after) @ trust
        scores.append((agreed + 0.05) / ((after @ trust + before.sum() * trust.max()) / 2 + 0.1))
    return candidates[np.argmax(scores - costs)]


def _overlaps(
    known: np.ndarray, cut: np.ndarray, boxes: np.ndarray, view: np.ndarray
) -> np.ndarray:
    """Returns the intersection over union `[T, D]`. A known box may grow on a side that was cut."""
    known = known[:, None]
    grown = np.where([1, 1, 0, 0], np.minimum(known, boxes), np.maximum(known, boxes))
    full = np.where(cut[:, None], grown, known)
    common = shared(full, boxes)
    return common / (shared(full, view) + area(boxes) - common + 1e-9) * (shared(known, boxes) > 0)


def cuts(boxes: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Returns which sides lie on the view's edge."""
    return abs(boxes - view) <= 1


def shifted(boxes: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Returns boxes that have moved by x and y."""
    return boxes + np.concatenate([shift, shift], axis=-1)


def longer_side(box: np.ndarray) -> float:
    """Returns the greater of a box's width and height."""
    return float(max(box[2] - box[0], box[3] - box[1]))


def centre(boxes: np.ndarray) -> np.ndarray:
    """Returns x and y of the middle."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: np.ndarray) -> np.ndarray:
    """Returns width times height."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shared(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns the area that lies in both."""
    sides = np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])
    sides = np.maximum(sides, 0)
    return sides[..., 0] * sides[..., 1]
