"""The distance of an image to the training data, in the members' feature space."""

import dataclasses
from collections.abc import Callable

import numpy as np

from sip17_core import files
from sip17_core.formats import Format

MAX_POINTS = 2048
MAX_RANK = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """Training images' features, in the few directions in which they vary most.

    Whatever part of a new image's features lies outside those directions counts as distance too.
    The first two arrays hold half-precision values, so a loaded reference gives the same distances.
    The arithmetic is in float64: a distance can be 1e-6, and the combined score takes its log.

    Attributes:
        basis: Orthonormal directions `[bodies * units, R]`, with R at most `MAX_RANK`.
        points: Unit vectors `[P, R]` in that basis, with P at most `MAX_POINTS`.
        whitening: `[R, R]`, after which the points have unit variance about their class's mean.
        means: The classes' means `[K, R]` after that. Older runs have neither.
    """

    basis: np.ndarray
    points: np.ndarray
    whitening: np.ndarray | None = None
    means: np.ndarray | None = None

    def __post_init__(self) -> None:
        basis, points = self.basis, self.points
        if not (basis.ndim == points.ndim == 2 and basis.shape[1] == points.shape[1]):
            raise ValueError(f"'basis' {basis.shape} and 'points' {points.shape} do not fit")

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray | None = None) -> "Reference":
        """Returns the reference for training images' features `[N, bodies, units]`."""
        points = _embed(features[sample(len(features))])
        start = np.random.default_rng(0).normal(
            size=(points.shape[1], min(MAX_RANK, *points.shape))
        )
        basis = subspace(lambda x: points.T @ (points @ x), start, 5)
        halves = (x.astype(np.float16) for x in (basis, _unit(points @ basis)))
        basis, nearest = (np.ascontiguousarray(x, np.float64) for x in halves)
        if labels is None:
            return cls(basis, nearest)
        return cls(basis, nearest, *_gaussians(points @ basis, labels[sample(len(labels))]))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Returns each image's cosine distance to the nearest point."""
        return np.maximum(1 - (_embed(features) @ self.basis @ self.points.T).max(axis=1), 0)

    def mahalanobis(self, features: np.ndarray) -> np.ndarray | None:
        """Returns each image's distance to the nearest class mean (Lee et al., 2018), if known."""
        if self.whitening is None or self.means is None:
            return None
        white = _embed(features) @ self.basis @ self.whitening
        return np.linalg.norm(white[:, None] - self.means, axis=-1).min(axis=1)

    def embeddings(self, features: np.ndarray) -> np.ndarray:
        """Returns unit vectors `[N, R]` in the basis."""
        return _unit(_embed(features) @ self.basis)

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically."""
        basis, points = self.basis.astype(np.float16), self.points.astype(np.float16)
        classes = {} if self.means is None else {"whitening": self.whitening, "means": self.means}
        _FORMAT.write_npz(path, basis=basis, points=points, **classes)

    @classmethod
    def load(cls, path: files.StrPath) -> "Reference":
        """Reads what `save` wrote, or raises `InputError`."""
        stored = _FORMAT.read_npz(path)
        basis, points = stored.basis.astype(np.float64), stored.points.astype(np.float64)
        return cls(basis, points, stored.whitening, stored.means)


_FORMAT = Format(Reference)


def subspace(
    times: Callable[[np.ndarray], np.ndarray], start: np.ndarray, steps: int
) -> np.ndarray:
    """Returns about the leading eigenvectors `[F, R]` of a matrix, by subspace iteration.

    A full decomposition would take seconds, and so would importing scikit-learn's.

    Args:
        times: Multiplies by the symmetric matrix `[F, F]`.
        start: Random `[F, R]`.
        steps: How often.
    """
    from scipy.linalg import qr  # Not at the top: deciding does without it.

    for _ in range(steps):
        start = qr(times(start), mode="economic")[0]
    return start


def sample(count: int) -> np.ndarray:
    """Returns the rows of a training set that a reference keeps: all, or an even sample."""
    return np.linspace(0, count - 1, min(count, MAX_POINTS)).round().astype(int)


def _gaussians(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the whitening and the whitened means of classes that share one covariance."""
    classes, index = np.unique(labels, return_inverse=True)
    means = np.stack([points[index == k].mean(axis=0) for k in range(len(classes))])
    centred = points - means[index]
    variances, axes = np.linalg.eigh(centred.T @ centred / len(points))
    # The floor keeps a direction in which no training image varies from deciding alone.
    whitening = axes / np.sqrt(np.maximum(variances, 0) + 0.01 * variances.mean() + 1e-12)
    return whitening, means @ whitening


def _embed(features: np.ndarray) -> np.ndarray:
    """Returns unit vectors `[N, bodies * units]` in which every member weighs the same."""
    return _unit(_unit(features.astype(np.float64)).reshape(len(features), -1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
