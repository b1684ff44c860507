"""Scores of training photos from heads that have not seen them, or not even their class."""

import concurrent.futures
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from metrics import uncertainty
from sip17_line.fitting.head import Head, Raw, Rows
from sip17_line.fitting.signals import Score

_FOLDS = 5
_THREADS = 2  # Each holds a head's kernels, so more would cost memory.

T = TypeVar("T")


def _each(work: Callable[[int], T], folds: Iterable[int]) -> list[T]:
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, folds))


def assign(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns each photo's fold. A group stays together, and each class is dealt out evenly."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(labels[first][order], kind="stable")]
    return (np.argsort(order) % count)[members]


def out_of_fold(photos: Rows, extra: Rows, classes: int, kinds: int, count: int, seed: int) -> Raw:
    """Returns each photo's outputs. `extra` rows are learnt from with their group."""
    folds = assign(photos.labels, photos.groups, count, seed)

    def outputs(fold: int) -> Raw:
        head = _without(photos, extra, folds == fold, classes, kinds, seed)
        return head(photos.features[folds == fold])

    parts = _each(outputs, np.unique(folds))
    back = np.argsort(np.argsort(folds, kind="stable"))
    return Raw(*(np.concatenate(column)[back] for column in zip(*parts, strict=True)))


def _without(
    photos: Rows, extra: Rows, held: np.ndarray, classes: int, kinds: int, seed: int
) -> Head:
    rows = photos.take(~held).plus(extra.take(~np.isin(extra.groups, photos.groups[held])))
    return Head.fit(rows, classes, kinds, seed)


class _Round(NamedTuple):
    known: Raw
    correct: np.ndarray
    unknown: Raw


class Trial:
    """Heads that each lack a fold of the photos, and some classes that play unknown parts."""

    def __init__(self, photos: Rows, extra: Rows, classes: int, kinds: int, seed: int) -> None:
        folds = assign(photos.labels, photos.groups, _FOLDS, seed)
        turn = np.random.default_rng(seed).permutation(classes) % _FOLDS

        def play(fold: int) -> _Round | None:
            # Two classes must remain to be told apart.
            is_unknown = (turn[photos.labels] == fold % classes) & (classes > 2)
            is_known = (folds == fold) & ~is_unknown
            if is_known.any() and not (is_known | is_unknown).all():
                head = _without(photos, extra, is_known | is_unknown, classes, kinds, seed)
                known = head(photos.features[is_known])
                correct = known.votes.mean(axis=1).argmax(axis=-1) == photos.labels[is_known]
                return _Round(known, correct, head(photos.features[is_unknown]))
            return None

        self._rounds = list(filter(None, _each(play, range(_FOLDS))))

    def merits(self, score: Score) -> tuple[np.ndarray, np.ndarray]:
        """Returns whether each known photo was right, and each unknown one's share of the AUROC."""
        right, caught = [np.empty(0)], [np.empty(0)]
        for known, correct, unknown in self._rounds:
            scaled = score.scaled_to(known)
            ranked = np.sort(scaled(known))
            right.append(correct)
            caught.append(np.searchsorted(ranked, scaled(unknown)) / len(ranked))
        return np.concatenate(right), np.concatenate(caught)


def temperature(votes: np.ndarray, labels: np.ndarray) -> float:
    """Returns the factor from votes to logits that gives out-of-fold photos their best likelihood.

    Labels are smoothed by one photo's worth, as Platt did, so that faultless votes have one too.
    """
    count, classes = len(labels), votes.shape[-1]
    targets = ((labels[:, None] == np.arange(classes)) * count + 1 / classes) / (count + 1)
    factors = np.geomspace(1, 60, 30)
    means = (uncertainty.softmax(votes * factor).mean(axis=1) for factor in factors)
    return float(factors[np.argmax([(targets * np.log(mean + 1e-300)).sum() for mean in means])])
