"""From renders to photos, in features: closes the gap between them, and names unlabelled photos.

Nothing here assumes that the photos show every class, as many of each, or only known parts.
"""

import numpy as np
import scipy.linalg

from sip17_line.fitting.ensemble.head import FLOOR, RIDGE, WIDTH, Rows, spread_of, squared

UNNAMED = -2  # The label of a photo that has none.

_PARTNERS, _ALIGNMENTS = 3, 2
_SHARES = (0.3, 0.5, 0.7, 0.8, 0.9)  # Of each class's photos, the surest join in each round.
_LEAST_MARGIN = 0.15
_FAMILIAR = 0.75  # Standard deviations.
_MOST_KNOWN = 3000


def aligned(renders: Rows, photos: Rows) -> Rows:
    """Returns the renders, moved by the mean gap from each photo to its nearest renders.

    Comparing like with like keeps the photos' mix of classes out of that gap. A photo of a class
    that has no renders shows nothing of it.
    """
    photos = photos.take(np.isin(photos.labels, renders.labels))
    if not len(photos.labels):
        return renders
    spread, gap = spread_of(renders.features), np.float32(0)
    for _ in range(_ALIGNMENTS):
        near = partners(photos._replace(features=photos.features - gap), renders, spread)
        gap = photos.features.mean(axis=0) - renders.features[near.ravel()].mean(axis=0)
    return renders._replace(features=renders.features + gap)


def partners(photos: Rows, renders: Rows, spread: np.ndarray) -> np.ndarray:
    """Returns each photo's nearest renders `[N, 3]` of its own class."""
    distances = squared(photos.features / spread, (renders.features / spread).T)
    distances[photos.labels[:, None] != renders.labels] = np.inf
    return np.argsort(distances)[:, :_PARTNERS]


def guess(known: Rows, photos: np.ndarray, classes: int) -> np.ndarray:
    """Returns a label for each of the photos `[N, F]`, or `UNNAMED` where none is sure.

    It is self-training of a kernel ridge regression. Conditioned on the known rows once, each round
    only solves among the photos. A photo's own guess is left out of its next votes.
    """
    known = known.take(np.arange(len(known.labels))[:: 1 + len(known.labels) // _MOST_KNOWN])
    scale = spread_of(known.features) * np.float32(np.sqrt(photos.shape[1]))
    rows, points = ((x - known.features.mean(axis=0)) / scale for x in (known.features, photos))
    eye = np.eye(classes, dtype=np.float32)

    own = np.exp(-WIDTH * squared(rows, rows.T))
    own[np.diag_indices_from(own)] += RIDGE
    factor = scipy.linalg.cholesky(own, lower=True, overwrite_a=True)
    apart = squared(rows, points.T)
    basis = scipy.linalg.solve_triangular(factor, np.exp(-WIDTH * apart), lower=True)
    prior = basis.T @ scipy.linalg.solve_triangular(factor, eye[known.labels], lower=True)
    covariance = (np.exp(-WIDTH * squared(points, points.T)) - basis.T @ basis).astype(np.float64)

    votes, is_familiar = prior, _are_familiar(apart.min(axis=0), prior)
    for share in _SHARES:
        labels, sure = votes.argmax(axis=1), np.flatnonzero(_surest(votes, share) & is_familiar)
        inverse = np.linalg.inv(covariance[np.ix_(sure, sure)] + RIDGE * np.eye(len(sure)))
        weights = inverse @ (eye[labels[sure]] - prior[sure])
        votes = prior + covariance[:, sure] @ weights
        votes[sure] = eye[labels[sure]] - weights / np.diag(inverse)[:, None]
    return np.where(_surest(votes, _SHARES[-1]) & is_familiar, votes.argmax(axis=1), UNNAMED)


def _margins(votes: np.ndarray) -> np.ndarray:
    return np.diff(np.sort(votes)[:, -2:])[:, 0]


def _surest(votes: np.ndarray, share: float) -> np.ndarray:
    """Returns which photos are among that share of the surest of their class."""
    labels, margins = votes.argmax(axis=1), _margins(votes)
    least = np.zeros(votes.shape[1])
    for label in np.unique(labels):
        least[label] = np.quantile(margins[labels == label], 1 - share)
    return margins >= least[labels].clip(_LEAST_MARGIN)


def _are_familiar(distances: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Returns which photos are about as near to the known rows, and as clearly one class, as most.

    It looks at no guess, since the photos of an unknown part would vouch for each other.
    """
    doubt = _standardised(np.log(distances.clip(FLOOR))) - _standardised(prior.max(axis=1))
    return _standardised(doubt) < _FAMILIAR


def _standardised(values: np.ndarray) -> np.ndarray:
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return (values - middle) * 1.35 / (high - low + 1e-6)
