"""How far the belt and each part on it move between two frames, by their boxes alone.

A box is left, top, right and bottom, and a step is x and y in pixels a frame.
"""

import numpy as np

STILL = 0.006  # Of the view's longer side: how far a box at rest may wander.

_LEAST_OVERLAP, _SURE_OVERLAP = 0.2, 0.7  # As intersection over union.
_RIGID = 0.015  # Of the view: how far the steps of a box's two sides may differ.
_REACH = 0.3  # Of the view. A step this far from any expected one is never believed.
_MOST_VOTERS = 4


class Motion:
    """Takes the boxes of one camera's frames in order.

    Attributes:
        step: The belt's, between the last two frames.
        cruise: Its usual step while it runs.
    """

    def __init__(self) -> None:
        self.step, self.cruise = np.zeros(2), np.zeros(2)
        self._boxes, self._steps = np.zeros((0, 4)), np.zeros((0, 2))

    def see(self, boxes: np.ndarray, view: np.ndarray, gap: int) -> np.ndarray:
        """Returns the step `[P, 2]` of each box of the last frame, which came `gap` frames before.

        A box that has changed its shape or is gone gets the belt's.
        """
        old, steps = self._boxes, np.full((len(self._boxes), 2), np.nan)
        new_steps = np.full((len(boxes), 2), np.nan)
        if len(old) and len(boxes):
            rows, columns, guesses = self._paired(boxes, view, gap)
            side, cut = longer_side(view), cuts(old[rows], view) | cuts(boxes[columns], view)
            misses = np.where(cut, np.inf, boxes[columns] - shifted(old[rows], guesses))
            # A rail or a shadow may move one side, so the one nearer to the guess counts.
            near = np.where(abs(misses[:, :2]) <= abs(misses[:, 2:]), misses[:, :2], misses[:, 2:])
            moved = (guesses + np.where(np.isfinite(near), near, 0)) / gap
            grown = (boxes[columns] - old[rows]) @ np.array([[-1, 0], [0, -1], [1, 0], [0, 1]])
            is_rigid = (abs(grown) <= _RIGID * side).all(axis=1) & ~cut.any(axis=1)
            is_steady = (abs(moved - self._steps[rows]) <= STILL * side).all(axis=1)
            is_sure = is_rigid | is_steady
            self._note(moved[is_sure] if is_sure.any() else self._plausible(moved, side), side)
            steps[rows[is_sure]] = new_steps[columns[is_sure]] = moved[is_sure]
        self._boxes, self._steps = boxes, np.where(np.isnan(new_steps), self.step, new_steps)
        return np.where(np.isnan(steps), self.step, steps)

    def _paired(
        self, boxes: np.ndarray, view: np.ndarray, gap: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rows of the old boxes and of the new that match, and each pair's shift."""
        old, own, cut = self._boxes, gap * self._steps, cuts(self._boxes, view)
        by_own = overlaps(shifted(old, own), cut, boxes, view)
        sure = paired(by_own * ~cuts(boxes, view).any(axis=1), _SURE_OVERLAP)
        by_belt, shift = np.zeros_like(by_own), gap * self.step
        rows = [i for i in range(len(old)) if i not in sure]
        if rows and (free := sorted(set(range(len(boxes))) - set(sure.values()))):
            # While some parts keep their pace, the belt has not stopped or started.
            is_steady = (abs(self._steps[list(sure)]) > STILL * longer_side(view)).any()
            reach = _REACH * longer_side(view) * gap**0.5 / (4 if is_steady else 1)
            likely = gap * np.array([self.step, (0, 0), self.cruise])
            shift = _best_shift(old[rows], boxes[free], view, likely, reach)
            moved = shifted(old[rows], shift)
            by_belt[np.ix_(rows, free)] = overlaps(moved, cut[rows], boxes[free], view)
        pairs = paired(np.maximum(by_own, by_belt), _LEAST_OVERLAP)
        i, j = np.array([*pairs.items()], int).reshape(-1, 2).T
        return i, j, np.where((by_belt > by_own)[i, j, None], shift, own[i])

    def _plausible(self, steps: np.ndarray, side: float) -> np.ndarray:
        """Returns those of some doubtful steps that the belt could have made, along its way."""
        speed = np.hypot(*self.cruise)
        if speed <= STILL * side:
            return steps
        along = steps @ self.cruise / speed
        is_possible = (along > -STILL * side) & (along < 1.3 * speed + _RIGID * side)
        return np.outer(along[is_possible], self.cruise / speed)

    def _note(self, steps: np.ndarray, side: float) -> None:
        # What stands still while others move is a stain, or is stuck.
        moving = steps[(abs(steps) > STILL * side).any(axis=1)]
        if len(steps):
            self.step = middle(moving if len(moving) else steps)
        if len(moving):
            self.cruise = self.cruise + (0.3 if self.cruise.any() else 1) * (
                self.step - self.cruise
            )


def _best_shift(
    old: np.ndarray, new: np.ndarray, view: np.ndarray, likely: np.ndarray, reach: float
) -> np.ndarray:
    """Returns the shift that lays most of the old boxes on new ones.

    Like parts at even distances fit several, so one near a `likely` one is preferred: a belt keeps
    its speed, stops or resumes.
    """
    guesses = [likely]
    for box, cut in zip(old[:_MOST_VOTERS], cuts(old, view), strict=False):
        moves = np.where(cut, (new - box)[:, (2, 3, 0, 1)], new - box).reshape(-1, 2)
        guesses.append(moves[np.argsort(np.hypot(*(moves - likely[0]).T))[:6]])
    shifts = np.concatenate(guesses)[:, None]  # [G, 1, 2]
    # Only what is in view in both frames can agree.
    known = shifted(old, shifts)  # [G, P, 4]
    areas = shared(known, view).sum(axis=1) + shared(new, shifted(view, shifts)).sum(axis=1)
    agreed = 2 * shared(known[:, :, None], new).sum(axis=(1, 2))
    costs = (np.linalg.norm(shifts - likely, axis=2) / reach + (0, 0.05, 0.05)).min(axis=1)
    return shifts[(np.minimum((agreed + 1) / (areas + 1), 1) - costs).argmax(), 0]


def overlaps(known: np.ndarray, cut: np.ndarray, boxes: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Returns the intersection over union `[K, B]`. A known box may grow on a side that was cut."""
    known = known[:, None]
    grown = np.where([1, 1, 0, 0], np.minimum(known, boxes), np.maximum(known, boxes))
    full = np.where(cut[:, None], grown, known)
    common = shared(full, boxes)
    return common / (shared(full, view) + area(boxes) - common + 1e-9) * (shared(known, boxes) > 0)


def paired(fits: np.ndarray, least: float = _LEAST_OVERLAP) -> dict[int, int]:
    """Returns a column for each row that has one. The best fits choose first."""
    pairs: dict[int, int] = {}
    taken = set()
    rows, columns = np.nonzero(fits > least)
    order = np.argsort(-fits[rows, columns], kind="stable")
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return pairs


def middle(rows: np.ndarray) -> np.ndarray:
    """Returns the median of each column, several times quicker than `np.median` on a few rows."""
    ranked = np.sort(rows, axis=0)
    return (ranked[len(rows) // 2] + ranked[(len(rows) - 1) // 2]) / 2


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
