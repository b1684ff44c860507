"""Conformal sets: for each image, classes that include the true one with a chosen probability.

>>> predict = fit("lac", [[0.9, 0.1], [0.6, 0.4], [0.7, 0.3]], [0, 1, 0], coverage=0.75)
>>> predict([[0.95, 0.05], [0.5, 0.5]]).tolist()
[[True, False], [True, True]]

The promise holds on average over images that are drawn like the calibration images, and that did
not choose the model. It does not hold under shift, or for unknown parts.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError
from metrics.scores import as_labelled
from metrics.uncertainty import check_probabilities

RULES = ("lac", "aps")
_ROUNDING = 1e-8


def fit(
    name: str, probs: ArrayLike, labels: ArrayLike, coverage: float = 0.95, seed: int = 0
) -> Callable[[ArrayLike], np.ndarray]:
    """Returns a map from probabilities [N, K] to whether each class is in the set [N, K].

    A set may be empty. With too few images to promise `coverage`, it holds every class.

    Args:
        name: `lac` keeps the classes above one probability, which gives the smallest sets (Sadinle
            et al., 2019). `aps` keeps the likeliest classes up to one total probability, and the
            last of them at random, so that its sets grow on hard images (Romano et al., 2020).
        probs: The ensemble's probabilities [N, K] on the calibration images.
        labels: Their classes [N].
        coverage: The share of sets that must hold the true class.
        seed: For the draws of `aps`.
    """
    if name not in RULES:
        raise InputError(f"{name!r} is not a conformal rule; use one of {', '.join(RULES)}.")
    if not 0 < coverage < 1:
        raise InputError(f"coverage={coverage} is not a share; use a value between 0 and 1.")
    probs, labels = as_labelled(probs, labels)
    count, classes = probs.shape
    scores = np.sort(_scores(name, probs, seed)[np.arange(count), labels])
    rank = math.ceil(coverage * (count + 1) - _ROUNDING)
    threshold = scores[rank - 1] if rank <= count else np.inf

    def predict(new: ArrayLike) -> np.ndarray:
        new = np.asarray(new, dtype=np.float64)
        if new.shape[1:] != (classes,):
            raise InputError(
                f"Probabilities {new.shape} are not [images, {classes}]; average an ensemble's "
                "members first."
            )
        check_probabilities(new)
        return _scores(name, new, seed) <= threshold + _ROUNDING

    return predict


def _scores(name: str, probs: np.ndarray, seed: int) -> np.ndarray:
    """Returns how badly each class [N, K] fits its image."""
    if name == "lac":
        return 1 - probs
    order, totals = np.argsort(-probs, axis=1, kind="stable"), np.empty_like(probs)
    np.put_along_axis(totals, order, np.take_along_axis(probs, order, 1).cumsum(axis=1), 1)
    # MAPIE's generator, so that the same seed gives the same sets.
    return totals - np.random.RandomState(seed).uniform(size=(len(probs), 1)) * probs
