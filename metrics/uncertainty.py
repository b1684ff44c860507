"""How little to trust a prediction: the paper's Eq. 2 to 4, and scores built on them.

>>> parts = decompose([[[1.0, 0.0], [0.0, 1.0]]])  # Two members, each sure, that disagree.
>>> [float(part[0]) for part in parts]
[1.0, 0.0, 1.0]
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError

SCORES = ("total", "aleatoric", "epistemic", "confidence", "distance", "combined")
DISTANCE_SCORES = ("distance", "combined")
# These need more than probabilities and distances, so `Predictions.score` gives them.
LOGIT_SCORES = ("max_logit", "energy")
ALL_SCORES = (*SCORES, *LOGIT_SCORES, "mahalanobis")
ENTROPY_WEIGHT = 0.25

_LOG_OFFSET = 1e-6
_TINY = np.finfo(np.float64).tiny


class Uncertainty(NamedTuple):
    """The three uncertainties of each image, in bits, each of shape [N]."""

    total: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray


def softmax(logits: ArrayLike) -> np.ndarray:
    """Returns float64 probabilities over the last axis. Logits of any size are safe."""
    probs = np.array(logits, dtype=np.float64)
    probs -= probs.max(axis=-1, keepdims=True)
    np.exp(probs, out=probs)
    probs /= probs.sum(axis=-1, keepdims=True)
    return probs


def entropy(probs: ArrayLike) -> np.ndarray:
    """Returns entropy in bits over the last axis, with 0 log 0 = 0. NaN stays NaN."""
    probs = np.asarray(probs, dtype=np.float64)
    check_probabilities(probs)
    return _entropy(probs)


def _entropy(probs: np.ndarray) -> np.ndarray:
    logs = np.maximum(probs, _TINY)
    np.log2(logs, out=logs)
    return np.maximum(0.0 - np.einsum("...k,...k->...", probs, logs), 0.0)


def decompose(probs: ArrayLike) -> Uncertainty:
    """Splits the uncertainty of member probabilities [N, M, K], in bits.

    Total is the entropy of the members' mean, aleatoric the mean of their entropies, and epistemic
    the difference. None is below 0, and one member has no epistemic uncertainty.
    """
    probs = as_members(probs)
    total = _entropy(probs.mean(axis=1))
    # Rounding can put the mean entropy of identical members just above the total.
    aleatoric = np.minimum(_entropy(probs).mean(axis=1), total)
    return Uncertainty(total, aleatoric, total - aleatoric)


def score(name: str, probs: ArrayLike, distances: ArrayLike | None = None) -> np.ndarray:
    """Returns a score [N] for which higher always means less trust.

    Args:
        name: One of `SCORES`. `total`, `aleatoric` and `epistemic` are in bits; `confidence` is
            1 minus the largest mean probability; `distance` returns `distances`; `combined` is
            `log(distance + 1e-6) + ENTROPY_WEIGHT * log(total + 1e-6)`, with nothing fitted.
        probs: Member probabilities [N, M, K].
        distances: Distance [N] to the training data in feature space, for the last two scores.

    Raises:
        InputError: The name is unknown, or the score needs distances and there are none.
    """
    if name not in SCORES:
        raise InputError(f"{name!r} is not a score; use one of {', '.join(SCORES)}.")
    probs = as_members(probs)
    if name == "confidence":
        return 1.0 - probs.mean(axis=1).max(axis=-1)
    if name == "total":
        return _entropy(probs.mean(axis=1))
    if name not in DISTANCE_SCORES:
        return getattr(decompose(probs), name)
    if distances is None:
        raise InputError(
            f"The score {name!r} needs distances to the training data, and these predictions "
            "have none; use 'total'."
        )
    # A cosine distance can round to just below 0.
    distances = np.maximum(np.asarray(distances, dtype=np.float64), 0.0)
    if name == "distance":
        return distances
    total = score("total", probs)
    return np.log(distances + _LOG_OFFSET) + ENTROPY_WEIGHT * np.log(total + _LOG_OFFSET)


def as_members(probs: ArrayLike, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Returns float64 `probs`, or raises `InputError` unless they are [N, M, K] or [N, *shape]."""
    probs = np.asarray(probs, dtype=np.float64)
    if probs.ndim != 3:
        raise InputError(
            f"Probabilities of shape {probs.shape} are not [images, members, classes]; "
            "for one member pass probs[:, None]."
        )
    if shape is not None and probs.shape[1:] != shape:
        raise InputError(
            f"Probabilities for {probs.shape[1:]} members and classes do not fit a rule made for "
            f"{shape}; fit it on this ensemble's validation split."
        )
    check_probabilities(probs)
    return probs


def check_probabilities(probs: np.ndarray) -> None:
    """Raises `InputError` unless the last axis holds distributions. NaN passes, and stays NaN."""
    # The tolerance admits probabilities that were stored in half precision.
    sums = np.einsum("...k->...", probs)
    if (probs < -1e-6).any() or (np.abs(sums - 1) > 0.02).any():
        raise InputError(
            f"Values from {np.nanmin(probs):.3g} to {np.nanmax(probs):.3g} that do not sum to 1 "
            "over the classes are not probabilities; pass logits through uncertainty.softmax."
        )
