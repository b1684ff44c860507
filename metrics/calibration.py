"""Calibration of each member on validation data, before the members vote.

Typical use, with `Predictions` of two splits:

    calibrate = calibration.fit("temperature", validation.probs, validation.labels)
    probs = voting.soft(calibrate(test.probs))
"""

from collections.abc import Callable

import numpy as np
import scipy.optimize
import scipy.special
from numpy.typing import ArrayLike

from metrics.errors import InputError
from metrics.scores import as_labelled
from metrics.uncertainty import as_members, softmax

CALIBRATORS = ("temperature", "platt", "isotonic")

_Map = Callable[[np.ndarray], np.ndarray]

# Without a limit, a validation split with no mistakes would drive the temperature to 0.
_TEMPERATURES = (0.1, 100.0)
_EPSILON = 1e-15
_NEWTON_STEPS = 100


def fit(name: str, probs: ArrayLike, labels: ArrayLike) -> Callable[[ArrayLike], np.ndarray]:
    """Fits one calibrator for each member, and returns a map from [N, M, K] to [N, M, K].

    Args:
        name: One of `CALIBRATORS`. `temperature` divides a member's logits by one number, which
            keeps its decisions. `platt` (a sigmoid of the log-odds) and `isotonic` (a rising
            curve) fit each class against the rest and then renormalise; they leave alone a class
            that is in none, or all, of the validation images.
        probs: Member probabilities [N, M, K] on the validation split.
        labels: Their classes [N].
    """
    if name not in CALIBRATORS:
        raise InputError(f"{name!r} is not a calibrator; use one of {', '.join(CALIBRATORS)}.")
    probs = as_members(probs)
    _, labels = as_labelled(probs[:, 0], labels)
    maps = [_fit_member(name, member, labels) for member in probs.swapaxes(0, 1)]
    shape = probs.shape[1:]

    def calibrate(new: ArrayLike) -> np.ndarray:
        new = as_members(new, shape)
        return np.stack([apply(new[:, m]) for m, apply in enumerate(maps)], axis=1)

    return calibrate


def fit_pooled(probs: ArrayLike, labels: ArrayLike) -> Callable[[ArrayLike], np.ndarray]:
    """Fits one temperature to the members' mean, and returns a map from [N, M, K] to [N, K].

    A mean of calibrated members is underconfident, which this avoids (Rahaman and Thiery, 2021).
    The ensemble's decisions do not change.
    """
    probs = as_members(probs)
    divisor, shape = temperature(probs.mean(axis=1), labels), probs.shape[1:]
    return lambda new: softmax(_log(as_members(new, shape).mean(axis=1)) / divisor)


def temperature(probs: ArrayLike, labels: ArrayLike) -> float:
    """Returns the temperature, from 0.1 to 100, that gives `probs` [N, K] their lowest NLL."""
    probs, labels = as_labelled(probs, labels)
    logits, rows = _log(probs), np.arange(len(labels))

    def loss(log_temperature: float) -> float:
        scaled = scipy.special.log_softmax(logits / np.exp(log_temperature), axis=-1)
        return -scaled[rows, labels].mean()

    best = scipy.optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded")
    return float(np.exp(best.x))


def _fit_member(name: str, probs: np.ndarray, labels: np.ndarray) -> _Map:
    if name == "temperature":
        divisor = temperature(probs, labels)
        return lambda new: softmax(_log(new) / divisor)
    fit_class = _fit_platt if name == "platt" else _fit_isotonic
    targets = labels[:, None] == np.arange(probs.shape[1])  # [N, K]
    mixed = np.flatnonzero(targets.any(axis=0) & ~targets.all(axis=0))
    curves = {k: fit_class(probs[:, k], targets[:, k]) for k in mixed}

    def apply(new: np.ndarray) -> np.ndarray:
        calibrated = np.maximum(new, _EPSILON)
        for k, curve in curves.items():
            calibrated[:, k] = np.maximum(curve(new[:, k]), _EPSILON)
        return calibrated / calibrated.sum(axis=-1, keepdims=True)

    return apply


def _fit_platt(probs: np.ndarray, target: np.ndarray) -> _Map:
    """scikit-learn's default logistic regression, whose set-up would take far longer than this."""
    inputs = np.stack([_log_odds(probs), np.ones(len(probs))])  # [2, N]
    penalty = np.array([1.0, 0.0])  # On the slope alone.

    def loss(weights: np.ndarray) -> float:
        logits = weights @ inputs
        return (np.logaddexp(0, logits) - target * logits).sum() + penalty @ weights**2 / 2

    weights = np.array([0.0, scipy.special.logit(target.mean())])
    lowest = loss(weights)
    for _ in range(_NEWTON_STEPS):
        fitted = scipy.special.expit(weights @ inputs)
        gradient = inputs @ (fitted - target) + penalty * weights
        curvature = (inputs * fitted * (1 - fitted)) @ inputs.T + np.diag(penalty + 1e-12)
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-10:
            break
        while (trial := loss(weights - step)) > lowest:
            step /= 2
        weights, lowest = weights - step, trial
    return lambda new: scipy.special.expit(weights[0] * _log_odds(new) + weights[1])


def _fit_isotonic(probs: np.ndarray, target: np.ndarray) -> _Map:
    levels, ranks, counts = np.unique(probs, return_inverse=True, return_counts=True)
    curve = scipy.optimize.isotonic_regression(np.bincount(ranks, target) / counts, weights=counts)
    # N images cannot show that something never happens: Laplace's rule of succession.
    floor = 1 / (len(probs) + 2)
    corners = np.unique([curve.blocks[:-1], curve.blocks[1:] - 1])
    xs, ys = levels[corners], curve.x[corners].clip(floor, 1 - floor)
    return lambda new: np.interp(new, xs, ys)


def _log(probs: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probs, np.finfo(np.float64).tiny))


def _log_odds(probs: np.ndarray) -> np.ndarray:
    return scipy.special.logit(np.clip(probs, _EPSILON, 1 - _EPSILON))
