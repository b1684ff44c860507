"""Scores classes as unknown parts, with ensembles that never saw them."""

import dataclasses

import numpy as np

from sip17_line.fitting.ensemble.head import Raw
from sip17_line.fitting.ensemble.nuisance import NuisanceProjection
from sip17_line.fitting.ensemble.training_set import TrainingSet
from sip17_line.fitting.sampling import FOLDS, in_threads
from sip17_line.fitting.score import size
from sip17_line.fitting.score.signals import Score

_OF_EIGHT = 8  # With more classes, one in so many is left out at a time.


def scores(
    training: TrainingSet,
    nuisance: NuisanceProjection,
    looks: np.ndarray,
    distances: np.ndarray | None,
    score: Score,
    seed: int,
) -> np.ndarray:
    """Returns the scores of the photos of up to five classes, or groups of them, in turn.

    Args:
        training: Of at least two classes.
        nuisance: The fit's own, which sees no label.
        looks: Its photos' features after each view, `[N, V, F]`.
        distances: Their distances to each class's sizes, `[N, K]`, if that is a signal.
        score: With the scales of the whole fit.
        seed: Picks the classes.
    """
    labels, classes = training.photos.labels, training.classes
    training, rounds = training.projected(nuisance), min(classes, _OF_EIGHT)
    turns = np.random.default_rng(seed).permutation(classes) % rounds

    def one(turn: int) -> np.ndarray:
        is_out = turns[labels] == turn
        if is_out.all() or not is_out.any():
            return np.empty(0)
        rest = training.take(~is_out)
        extra = rest.extra.take(~np.isin(rest.extra.labels, np.flatnonzero(turns == turn)))
        head = dataclasses.replace(rest, extra=extra).head(seed)
        apart = size.without(distances, turns == turn, is_out)
        raws: list[Raw] = [head(nuisance(look)) for look in looks[is_out].swapaxes(0, 1)]
        return score([size.weighed(raw, apart) for raw in raws])

    return np.concatenate(in_threads(one, range(min(rounds, FOLDS))))
