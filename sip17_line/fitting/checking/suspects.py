"""Finds the photos that look mislabelled.

A fit's ensemble names each photo without having seen it or its copies. Where
it is sure of another class than the label, a person should look.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import threadpoolctl

from metrics import uncertainty
from sip17_line import backbones
from sip17_line.fitting.ensemble.head import Rows
from sip17_line.fitting.ensemble.training_set import TrainingSet
from sip17_line.fitting.features.pooled import Features
from sip17_line.fitting.sampling import FOLDS, assign_folds
from sip17_line.fitting.selection import folds
from sip17_line.fitting.selection.design import Design
from sip17_tfds import Splits

# How many times likelier than its label a photo's other class must be.
_LEAST_ODDS = 4.0
_LEAST_IMAGES = 5


class Suspect(NamedTuple):
    """A photo, its label, the class that it looks like, and the probability of that."""

    id: str
    label: str
    guess: str
    confidence: float


def find(data: Splits, backbone: str, cache_dir: Path) -> list[Suspect]:
    """Returns the suspects among the known parts, the surest first."""
    splits = (data.train, data.validation, data.test)
    labels, ids, groups = (
        np.concatenate([getattr(split, name) for split in splits])
        for name in ("labels", "ids", "groups")
    )
    extractor = Features.of(backbones.load(backbone), data.preprocessing["image_size"], cache_dir)
    features = [extractor(split.images, Design.views, "Looking") for split in splits]
    rows, guesses, confidences = rank(np.concatenate(features), labels, groups)
    names = data.class_names
    return [
        Suspect(str(ids[row]), names[labels[row]], names[guess], float(confidence))
        for row, guess, confidence in zip(rows, guesses, confidences, strict=True)
    ]


def out_of_fold(features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the votes `[N, M, K]` of ensembles that saw none of a row's group."""
    photos = Rows(features.astype(np.float32), labels, groups)
    none = photos.take(np.arange(0))
    training = TrainingSet(photos, none, none, labels.max() + 1, Features.kinds)
    assigned = assign_folds(labels, groups, FOLDS, seed=0)
    with threadpoolctl.threadpool_limits(1):
        return folds.out_of_fold(training, photos.features[:, None], assigned, seed=0)[0].votes


def rank(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the suspects' rows of `features` `[N, F]`, their likely classes and how likely."""
    votes = out_of_fold(features, labels, groups)
    probs = uncertainty.softmax(votes * folds.temperature(votes, labels)).mean(axis=1)
    own, best = probs[np.arange(len(labels)), labels], probs.max(axis=1)
    # A class with too few photos to learn from looks like others, whatever its labels are.
    is_judged = np.bincount(labels)[labels] >= _LEAST_IMAGES
    rows = np.flatnonzero(is_judged & (best > _LEAST_ODDS * own))
    rows = rows[np.argsort(own[rows] / best[rows], kind="stable")]
    return rows, probs[rows].argmax(axis=1), best[rows]
