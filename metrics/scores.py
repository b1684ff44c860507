"""How good the probabilities are, and how well a score tells unknown parts from known ones.

`probs` are one distribution for each image, [N, K]; for an ensemble, the mean over its members.
In the detection figures an unknown part is the positive class and a higher score means less trust.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError
from metrics.uncertainty import check_probabilities


class Reliability(NamedTuple):
    """Mean confidence, accuracy and image count of each confidence bin that is not empty."""

    confidence: np.ndarray
    accuracy: np.ndarray
    images: np.ndarray


def accuracy(probs: ArrayLike, labels: ArrayLike) -> float:
    """Returns the fraction of images whose likeliest class is right. Ties go to the first class."""
    probs, labels = _matched(probs, labels)  # Logits give the same answer.
    return float(np.mean(probs.argmax(axis=-1) == labels))


def nll(probs: ArrayLike, labels: ArrayLike) -> float:
    """Returns the mean negative log-likelihood in nats: the paper's Eq. 6, with its minus sign.

    A probability counts as at least 2.2e-16, so one image adds at most 36 nats, never infinity.
    """
    return float(surprisals(probs, labels).mean())


def surprisals(probs: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Returns each image's term [N] of `nll`."""
    probs, labels = as_labelled(probs, labels)
    likelihood = probs[np.arange(len(labels)), labels]
    return 0.0 - np.log(np.clip(likelihood, np.finfo(np.float64).eps, 1.0))


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """Returns the squared distance to the one-hot label, summed over classes: from 0 to 2."""
    return float(squared_errors(probs, labels).mean())


def squared_errors(probs: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Returns each image's term [N] of `brier`."""
    probs, labels = as_labelled(probs, labels)
    return np.square(probs - (labels[:, None] == np.arange(probs.shape[1]))).sum(axis=-1)


def reliability(probs: ArrayLike, labels: ArrayLike, num_bins: int = 15) -> Reliability:
    """Groups images by their largest probability into equal bins (low, high] between 0 and 1."""
    if num_bins < 1:
        raise InputError(f"num_bins={num_bins} leaves no bin; use at least 1.")
    probs, labels = as_labelled(probs, labels)
    confidence = probs.max(axis=-1)
    bins = np.searchsorted(np.arange(1, num_bins) / num_bins, confidence)
    images = np.bincount(bins)
    used = images > 0
    return Reliability(
        np.bincount(bins, confidence)[used] / images[used],
        np.bincount(bins, probs.argmax(axis=-1) == labels)[used] / images[used],
        images[used],
    )


def ece(probs: ArrayLike, labels: ArrayLike, num_bins: int = 15) -> float:
    """Returns the expected calibration error: |accuracy - confidence| of the bins, by weight."""
    bins = reliability(probs, labels, num_bins)
    return float(np.average(np.abs(bins.accuracy - bins.confidence), weights=bins.images))


def auroc(known_scores: ArrayLike, unknown_scores: ArrayLike) -> float:
    """Returns the chance that an unknown part scores above a known one. A tie counts half."""
    known, unknown = _flagged(known_scores, unknown_scores)
    return float(np.trapezoid(unknown / unknown[-1], known / known[-1]))


def aupr(known_scores: ArrayLike, unknown_scores: ArrayLike) -> float:
    """Returns the average precision at finding unknown parts. Guessing gives their share."""
    known, unknown = _flagged(known_scores, unknown_scores)
    return float(np.average(unknown[1:] / (known + unknown)[1:], weights=np.diff(unknown)))


def fpr_at_tpr(known_scores: ArrayLike, unknown_scores: ArrayLike, tpr: float = 0.95) -> float:
    """Returns the least share of known parts rejected while catching `tpr` of the unknown ones."""
    if not 0 <= tpr <= 1:
        raise InputError(f"tpr={tpr} is not a share; use a value from 0 to 1.")
    known, unknown = _flagged(known_scores, unknown_scores)
    return float(known[np.searchsorted(unknown / unknown[-1], tpr)] / known[-1])


def as_labelled(probs: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns arrays, or raises `InputError` unless they are [N, K] and known labels [N]."""
    probs, labels = _matched(probs, labels)
    check_probabilities(probs)
    return probs, labels


def _matched(probs: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    probs, labels = np.asarray(probs, dtype=np.float64), np.asarray(labels)
    if probs.ndim != 2 or labels.shape != probs.shape[:1] or not probs.size:
        raise InputError(
            f"Probabilities {probs.shape} and labels {labels.shape} do not match; give [images, "
            "classes] and [images], and average an ensemble's members first."
        )
    if not np.isin(labels, np.arange(probs.shape[1])).all():
        raise InputError(
            f"Labels from {labels.min()} to {labels.max()} do not fit {probs.shape[1]} classes; "
            "score known parts only."
        )
    return probs, labels.astype(np.int64)


def _flagged(known: ArrayLike, unknown: ArrayLike) -> list[np.ndarray]:
    """Counts the known and the unknown parts flagged, from none to all, as the threshold falls.

    NaN ranks as least trusted. Every run needs this, and scikit-learn takes seconds to import.
    """
    known, unknown = np.ravel(known), np.ravel(unknown)
    if not known.size or not unknown.size:
        raise InputError(
            f"{known.size} known and {unknown.size} unknown parts cannot be compared; "
            "give at least one of each."
        )
    levels, ranks = np.unique(np.concatenate([known, unknown]), return_inverse=True)
    counts = [np.bincount(part, minlength=len(levels)) for part in np.split(ranks, [known.size])]
    return [np.append(0, count[::-1].cumsum()) for count in counts]
