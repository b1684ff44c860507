"""Scores of training photos from heads that have not seen them, or not even their class."""

import dataclasses
from typing import NamedTuple

import numpy as np

from metrics import uncertainty
from sip17_line.exports.manifest import FITTED_SCORE
from sip17_line.fitting.ensemble.head import Raw
from sip17_line.fitting.ensemble.training_set import TrainingSet
from sip17_line.fitting.sampling import FOLDS, in_threads
from sip17_line.fitting.score import size
from sip17_line.fitting.score.signals import Score

Sized = tuple[np.ndarray | None, float | None]


def out_of_fold(
    training: TrainingSet, looks: np.ndarray, folds: np.ndarray, seed: int
) -> list[Raw]:
    """Returns the outputs for each look `[N, V, F]` at the photos, which are in these `folds`."""

    def outputs(fold: int) -> list[Raw]:
        ensemble = training.take(folds != fold).learn(seed)
        return [ensemble(look) for look in looks[folds == fold].swapaxes(0, 1)]

    back = np.argsort(np.argsort(folds, kind="stable"))
    return [
        Raw(*(np.concatenate(column)[back] for column in zip(*look, strict=True)))
        for look in zip(*in_threads(outputs, np.unique(folds)), strict=True)
    ]


class _Round(NamedTuple):
    known: list[Raw]
    labels: np.ndarray
    unknown: list[Raw]


class Trial:
    """Heads that each lack a fold of the photos, and some classes that play unknown parts.

    They share one nuisance projection, which sees no label. `sized` are the photos' out-of-fold
    distances to each class's sizes and that signal's weight, or both None.
    """

    def __init__(
        self, training: TrainingSet, looks: np.ndarray, folds: np.ndarray, seed: int, sized: Sized
    ) -> None:
        distances, self._size = sized
        nuisance, labels, classes = training.nuisance(), training.photos.labels, training.classes
        training, looks = training.projected(nuisance), nuisance(looks)
        turn = np.random.default_rng(seed).permutation(classes) % FOLDS

        def play(fold: int) -> _Round | None:
            # Two classes must remain to be told apart.
            is_out = (turn == fold % classes) & (classes > 2)
            is_unknown = is_out[labels]
            is_known = (folds == fold) & ~is_unknown
            if not is_known.any() or (is_known | is_unknown).all():
                return None
            head = training.take(~(is_known | is_unknown)).head(seed)

            def judged(rows: np.ndarray) -> list[Raw]:
                apart = size.without(distances, is_out, rows)
                return [size.weighed(head(look), apart) for look in looks[rows].swapaxes(0, 1)]

            return _Round(judged(is_known), labels[is_known], judged(is_unknown))

        self._rounds = list(filter(None, in_threads(play, range(FOLDS))))

    def merits(self, score: Score) -> tuple[np.ndarray, np.ndarray]:
        """Returns whether each known photo was right, and each unknown one's share of the AUROC."""
        right, caught = [np.empty(0)], [np.empty(0)]
        for known, labels, unknown in self._rounds:
            scaled = dataclasses.replace(score, size=self._size).scaled_to(known)
            found = scaled.outputs(known)
            ranked = np.sort(found.signals[FITTED_SCORE])
            right.append(found.logits.mean(axis=1).argmax(axis=-1) == labels)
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
