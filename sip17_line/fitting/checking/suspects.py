"""Finds the photos that look mislabelled.

A classifier on a backbone's features names each photo without having seen it or its copies. Where
it is sure of another class than the label, a person should look.
"""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sip17_tfds import Splits

_FOLDS = 5
# Strong, so that the classifier does not learn the wrong labels in the other folds.
_INVERSE_PENALTY = 0.003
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
    from tqdm import tqdm

    from sip17_line import backbones

    splits = (data.train, data.validation, data.test)
    labels, ids, groups = (
        np.concatenate([getattr(split, name) for split in splits])
        for name in ("labels", "ids", "groups")
    )
    size = data.preprocessing["image_size"]
    extractor = backbones.Extractor.of(backbones.load(backbone), size, cache_dir)
    with tqdm(total=len(ids), desc="Looking", unit=" images", leave=False, disable=None) as bar:
        features = [extractor.features(split.images, progress=bar.update)[:, 0] for split in splits]
    rows, guesses, confidences = rank(np.concatenate(features), labels, groups)
    names = data.class_names
    return [
        Suspect(str(ids[row]), names[labels[row]], names[guess], float(confidence))
        for row, guess, confidence in zip(rows, guesses, confidences, strict=True)
    ]


def rank(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the suspects' rows of `features` `[N, F]`, their likely classes and how likely."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    # Groups are dealt to the folds class by class, so that each fold has a share of every class.
    _, firsts, which = np.unique(groups, return_index=True, return_inverse=True)
    folds = (np.argsort(np.argsort(labels[firsts], kind="stable")) % _FOLDS)[which]
    probs = np.zeros((len(labels), labels.max() + 1))
    for held in (folds == fold for fold in np.unique(folds)):
        if len(np.unique(labels[~held])) > 1:
            model = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=200)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(features[~held], labels[~held])
            probs[np.ix_(held, model.classes_)] = model.predict_proba(features[held])
    own, best = probs[np.arange(len(labels)), labels], probs.max(axis=1)
    # A class with too few photos to learn from looks like others, whatever its labels are.
    is_judged = (own > 0) & (np.bincount(labels)[labels] >= _LEAST_IMAGES)
    rows = np.flatnonzero(is_judged & (best > _LEAST_ODDS * own))
    rows = rows[np.argsort(own[rows] / best[rows], kind="stable")]
    return rows, probs[rows].argmax(axis=1), best[rows]
