"""Rules that turn member probabilities [N, M, K] into one distribution [N, K] for each image.

The decision is the largest entry. Only the soft, weighted and stacked results are probabilities;
the other two are shares of votes or ranks. Each image is decided apart from the others.

>>> probs = [[[0.99, 0.01], [0.4, 0.6], [0.4, 0.6]]]  # One sure member against two unsure ones.
>>> int(soft(probs).argmax()), int(hard(probs).argmax())
(0, 1)
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError
from metrics.scores import accuracy, as_labelled
from metrics.uncertainty import as_members

RULES = ("soft", "hard", "rank", "weighted", "stacking")

Rule = Callable[[ArrayLike], np.ndarray]

# Far less than one vote or one rank, and far more than rounding.
_TIE_BREAK = 1e-9


def soft(probs: ArrayLike) -> np.ndarray:
    """Returns the members' mean probabilities: the paper's Eq. 1."""
    return as_members(probs).mean(axis=1)


def hard(probs: ArrayLike) -> np.ndarray:
    """Returns each class's share of the members' votes.

    A tie goes to the tied class with the largest mean probability, and then to the first class.
    """
    probs = as_members(probs)
    votes = probs.argmax(axis=-1)[..., None] == np.arange(probs.shape[-1])  # [N, M, K]
    return _break_ties(votes.mean(axis=1), probs)


def fit(name: str, probs: ArrayLike, labels: ArrayLike) -> Rule:
    """Fits a rule on validation data and returns it, to be called on other images' probabilities.

    Args:
        name: One of `RULES`. `soft` and `hard` fit nothing. `rank` replaces each probability by its
            rank among all those that the member gave on validation, and averages the ranks.
            `weighted` weights members in proportion to their accuracy. `stacking` is a logistic
            regression on all members' probabilities; it never names a class that validation lacks.
        probs: Member probabilities [N, M, K] on the validation split.
        labels: Their classes [N].
    """
    if name not in RULES:
        raise InputError(f"{name!r} is not a voting rule; use one of {', '.join(RULES)}.")
    probs = as_members(probs)
    _, labels = as_labelled(probs[:, 0], labels)
    if name in ("soft", "hard"):
        return soft if name == "soft" else hard
    fitter = {"rank": _fit_rank, "weighted": _fit_weighted, "stacking": _fit_stacking}[name]
    rule, shape = fitter(probs, labels), probs.shape[1:]
    return lambda new: rule(as_members(new, shape))


def _fit_rank(probs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    # One scale for all of a member's classes: a scale for each would favour the rare ones.
    scales = []
    for member in probs.swapaxes(0, 1):
        values, counts = np.unique(member, return_counts=True)
        scales.append((values, (counts.cumsum() - counts / 2) / member.size))

    def rule(new: np.ndarray) -> np.ndarray:
        ranks = [np.interp(new[:, m], *scale) for m, scale in enumerate(scales)]
        return _break_ties(np.mean(ranks, axis=0), new)

    return rule


def _fit_weighted(probs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    weights = np.array([accuracy(member, labels) for member in probs.swapaxes(0, 1)])
    return lambda new: np.average(new, axis=1, weights=weights if weights.any() else None)


def _fit_stacking(probs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=1000) if np.ptp(labels) else DummyClassifier()
    model.fit(probs.reshape(len(probs), -1), labels)

    def rule(new: np.ndarray) -> np.ndarray:
        stacked = np.zeros_like(new[:, 0])
        stacked[:, model.classes_] = model.predict_proba(new.reshape(len(new), -1))
        return stacked

    return rule


def _break_ties(points: np.ndarray, probs: np.ndarray) -> np.ndarray:
    points = points + _TIE_BREAK * probs.mean(axis=1)
    return points / points.sum(axis=-1, keepdims=True)
