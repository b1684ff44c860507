"""Classification with rejection: what is gained by passing the least trusted images to a person.

Every function takes `scores` [N], higher meaning less trust, and `correct` [N], whether each
prediction is right. An unknown part is never right. A NaN score is always rejected.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError


class Rejection(NamedTuple):
    """The outcome at each operating point. Every field has the shape of the points.

    Attributes:
        rejected: The number of images rejected.
        nra: Non-rejected accuracy; NaN where nothing is accepted.
        classification_quality: The share of images that are right and accepted, or wrong and
            rejected.
        rejection_quality: Wrong over right among the rejected, divided by the same ratio among
            all. It is 1 for random rejection and where nothing is rejected, infinite where only
            wrong images are rejected, and otherwise NaN if all images are right or all wrong.
    """

    rejected: np.ndarray
    nra: np.ndarray
    classification_quality: np.ndarray
    rejection_quality: np.ndarray


def by_threshold(
    scores: ArrayLike, correct: ArrayLike, thresholds: ArrayLike | None = None
) -> Rejection:
    """Accepts the images whose score is below each threshold.

    >>> by_threshold([0.1, 0.2, 0.9], [True, False, False], [0.2, 1.0]).nra.round(2).tolist()
    [1.0, 0.33]

    Without `thresholds` it gives the whole curve: one point for each distinct score, in rising
    order as `np.unique` gives them, and a last for infinity.
    """
    ranking = _Ranking(scores, correct)
    points = np.append(ranking.levels, np.inf) if thresholds is None else np.asarray(thresholds)
    if np.isnan(points).any():
        raise InputError("A threshold is NaN, which decides nothing; give a number.")
    return ranking.accept(ranking.counts[np.searchsorted(ranking.levels, points)])


def by_share(scores: ArrayLike, correct: ArrayLike, shares: ArrayLike) -> Rejection:
    """Rejects each given share, from 0 to 1, of the images, the least trusted first.

    The count is rounded to the nearest whole image. Where the cut falls among equal scores, the
    result is the mean over the ways to break the tie, so the order of the rows never matters.
    """
    shares = np.asarray(shares, dtype=np.float64)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise InputError(f"Cannot reject a share of {shares}; use values from 0 to 1.")
    ranking = _Ranking(scores, correct)
    accepted = ranking.size - np.rint(shares * ranking.size).astype(np.int64)
    return ranking.accept(np.minimum(accepted, ranking.counts[-1]))


def aurc(scores: ArrayLike, correct: ArrayLike) -> float:
    """Returns the area under the risk-coverage curve; lower is better.

    That is the error rate among the k most trusted images, averaged over k = 1 to N. Ties are
    treated as in `by_share`, and NaN scores come last.
    """
    ranking = _Ranking(scores, correct)
    accepted = np.arange(1, ranking.size + 1)
    return float(np.mean(1 - ranking.right_among(accepted) / accepted))


def as_scored(scores: ArrayLike, correct: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns arrays, or raises `InputError` unless both are [N]."""
    scores, correct = np.asarray(scores, dtype=np.float64), np.asarray(correct, dtype=bool)
    if scores.ndim != 1 or scores.shape != correct.shape or not scores.size:
        raise InputError(
            f"Scores {scores.shape} and correct {correct.shape} do not match; "
            "give one of each for every image."
        )
    return scores, correct


class _Ranking:
    """Running totals over the distinct scores, after which any operating point is a look-up."""

    def __init__(self, scores: ArrayLike, correct: ArrayLike) -> None:
        scores, correct = as_scored(scores, correct)
        self.size, self.right = len(scores), int(correct.sum())
        usable = ~np.isnan(scores)
        self.levels, level = np.unique(scores[usable], return_inverse=True)
        # Entry i covers the images that score below `levels[i]`.
        self.counts = np.append(0, np.bincount(level).cumsum())
        self.rights = np.append(0, np.bincount(level, correct[usable]).cumsum())

    def right_among(self, accepted: np.ndarray) -> np.ndarray:
        counts, rights = np.append(self.counts, self.size), np.append(self.rights, self.right)
        return np.interp(accepted, counts, rights)

    def accept(self, accepted: np.ndarray) -> Rejection:
        rejected = self.size - accepted
        right_accepted = self.right_among(accepted)
        right_rejected = self.right - right_accepted
        wrong_rejected = rejected - right_rejected
        with np.errstate(divide="ignore", invalid="ignore"):
            nra = right_accepted / accepted
            quality = wrong_rejected * self.right / (right_rejected * (self.size - self.right))
        return Rejection(
            rejected,
            nra,
            (right_accepted + wrong_rejected) / self.size,
            np.where(rejected == 0, 1.0, quality),
        )
