"""The ensemble on top of the features, and an image's distance to the training photos.

Each member is kernel ridge regression onto one-hot labels, with a Gaussian kernel on its own half
of the features. It has a closed form, so there is no rate or stopping point to tune.

The distance is to the nearest training photo, after shrinking the directions in which photos of
one class vary most. It is judged against how far apart the training photos are at that place.
The same is done for the angle about their mean, which finds an unknown part that lies between the
classes, where a plain distance is short.
"""

import dataclasses
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import scipy.linalg

from metrics.neighbours import subspace
from sip17_line.fitting.sampling import balanced

OUTLIER = -1  # The label of a row that belongs to no class.
MAX_ANCHORS = 2048  # Bounds an export's size and a decision's time.
NEIGHBOURS = 10
FLOOR = 1e-4  # Of a squared distance, in which two photos are about 2 apart.
WIDTH = 0.25
RIDGE = 0.003

_BYTE_LIMIT = 63  # Without VNNI, two products of bytes must fit in 16 bits.
_RANK = 96
_CHUNK = 512

T = TypeVar("T")


class Rows(NamedTuple):
    """Features `[N, F]` to learn from, with labels `[N]` and groups `[N]` of related rows."""

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        """Returns some of the rows."""
        return Rows(*(column[rows] for column in self))

    def plus(self, other: "Rows") -> "Rows":
        """Returns these rows and then the others."""
        if not len(other.labels):  # A large set has no others, and its copy would lift the peak.
            return self
        return Rows(*map(np.concatenate, zip(self, other, strict=True)))


class Raw(NamedTuple, Generic[T]):
    """What a head says of N images, as arrays or as the names of a graph's tensors.

    Attributes:
        votes: Each member's estimate of the one-hot label, `[N, M, K]`.
        log_distance: The logarithm of the squared distance to the nearest training photo, `[N]`.
        log_chord: The same for the squared chord to the nearest by angle.
        local_spacing: The mean `log_distance` of the training photos near it.
        local_chord: Their mean `log_chord`.
        size: How far it is from the sizes of its best class. A head leaves it NaN.
    """

    votes: T
    log_distance: T
    log_chord: T
    local_spacing: T
    local_chord: T
    size: T


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A fitted ensemble, with P anchors: the training rows, or a sample of them.

    Attributes:
        mean: `[F]`, taken from features.
        scale: `[F]`, by which they are then multiplied.
        anchors: Scaled features `[kinds, F / kinds, P]`.
        mixes: Each member's weight on each kind's squared distance, `[M, kinds]`.
        weights: `[M, P, K]`.
        shrink: `[F, R]`. The part of a difference that lies along these does not count.
        shrunk: The anchors along them, `[R, P]`.
        lengths: `[P]`, each anchor's distance from the mean.
        outlier_penalty: `[P]`, large for an anchor that is an outlier and else 0.
        spacing: `[2, P]`, each anchor's `Raw.log_distance` and `Raw.log_chord` to the other groups.
    """

    mean: np.ndarray
    scale: np.ndarray
    anchors: np.ndarray
    mixes: np.ndarray
    weights: np.ndarray
    shrink: np.ndarray
    shrunk: np.ndarray
    lengths: np.ndarray
    outlier_penalty: np.ndarray
    spacing: np.ndarray

    @classmethod
    def fit(cls, rows: Rows, classes: int, kinds: int, seed: int, first: int = 0) -> "Head":
        """Returns the head for `rows`, whose features come in `kinds` equal blocks.

        Within each class, the `first` rows become anchors before the others.
        """
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(rows.labels))
        picked = balanced(
            rows.labels, order[np.argsort(order >= first, kind="stable")], MAX_ANCHORS
        )
        own = rows.take(picked)
        is_part = own.labels != OUTLIER
        mean = own.features[is_part].mean(0)
        scale = 1 / (spread_of(own.features[is_part]) * np.float32(np.sqrt(len(mean))))
        points = np.multiply(*in_bytes((own.features - mean) * scale), dtype=np.float32)
        shrink = _shrinkage(points[is_part], own.labels[is_part], rng)
        window = np.arange(kinds) < kinds // 2
        head = cls(
            mean,
            scale,
            anchors=np.ascontiguousarray(points.T).reshape(kinds, -1, len(points)),
            mixes=np.array([np.roll(window, i) for i in range(kinds)], np.float32) * -2 * WIDTH,
            weights=np.empty(0),
            shrink=shrink,
            shrunk=(points @ shrink).T.copy(),
            lengths=_lengths(points, points @ shrink),
            outlier_penalty=np.where(is_part, 0, 1e6).astype(np.float32),
            spacing=np.empty(0),
        )
        kernels, distances = head._compare(points)
        distances[:, own.groups[:, None] == own.groups] = np.inf
        spacing = np.log(distances.min(axis=-1).clip(FLOOR, 4))
        eye = np.eye(len(picked), dtype=np.float32)
        factors = [scipy.linalg.cholesky(k + RIDGE * eye, lower=True) for k in kernels]
        del points, own, kernels, distances, eye  # Solving is a large fit's peak of memory.
        weights = head._solve(factors, rows, classes)
        return dataclasses.replace(head, weights=weights, spacing=spacing)

    def __call__(self, features: np.ndarray) -> Raw[np.ndarray]:
        """Returns the outputs for `[N, F]`."""
        parts = []
        for start in range(0, max(len(features), 1), _CHUNK):
            kernels, distances = self._compare(self._scaled(features[start : start + _CHUNK]))
            near = np.argpartition(distances, self.neighbours - 1)[..., : self.neighbours]
            local = np.take_along_axis(self.spacing[:, None], near, axis=-1).mean(axis=-1)
            votes = (kernels @ self.weights).transpose(1, 0, 2)
            parts.append(
                (votes, *np.log(distances.min(axis=-1)), *local, np.full(len(votes), np.nan))
            )
        return Raw(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def neighbours(self) -> int:
        """How many anchors `Raw.local_spacing` is the mean of."""
        return min(NEIGHBOURS, int((self.outlier_penalty == 0).sum()))

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) * self.scale

    def _compare(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernels `[M, N, P]`, and the squared distances and chords `[2, N, P]`."""
        blocks = points.reshape(len(points), *self.anchors.shape[:2]).transpose(1, 0, 2)
        apart = squared(blocks, self.anchors)  # [kinds, N, P]
        shrunk = points @ self.shrink
        plain = apart.sum(axis=0) - squared(shrunk, self.shrunk)
        own = _lengths(points, shrunk)[:, None]
        chords = (plain - np.square(own - self.lengths)) / (own * self.lengths)
        distances = np.stack([plain, chords]).clip(FLOOR) + self.outlier_penalty
        kernels = np.tensordot(self.mixes, apart, 1)
        return np.exp(kernels, out=kernels), distances

    def _solve(self, factors: list[np.ndarray], rows: Rows, classes: int) -> np.ndarray:
        """Returns the weights, from the Cholesky factor of each member's kernel on the anchors.

        With more rows than anchors, they are Nyström's.
        """
        targets = (rows.labels[:, None] == np.arange(classes)).astype(np.float32)
        if (anchors := len(factors[0])) == len(targets):
            return np.stack([scipy.linalg.cho_solve((f, True), targets) for f in factors])
        # In the basis in which the anchors' kernel is the identity, single precision is enough.
        grams = np.zeros((len(factors), anchors, anchors))
        grams[:, range(anchors), range(anchors)] = np.float32(RIDGE)
        sums = np.zeros((len(factors), anchors, classes))
        for start in range(0, len(targets), _CHUNK):
            kernels, _ = self._compare(self._scaled(rows.features[start : start + _CHUNK]))
            for member, kernel in enumerate(kernels):
                basis = scipy.linalg.solve_triangular(factors[member], kernel.T, lower=True)
                grams[member] += basis @ basis.T
                sums[member] += basis @ targets[start : start + _CHUNK]
        solved = zip(factors, np.linalg.solve(grams, sums), strict=True)
        weights = [scipy.linalg.solve_triangular(f, w, lower=True, trans="T") for f, w in solved]
        return np.array(weights, np.float32)


def in_bytes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[P, F]` as int8, and each point's step `[P, 1]`. A decision reads them as bytes."""
    steps = (abs(points).max(axis=1, keepdims=True) / _BYTE_LIMIT).clip(1e-12)
    return np.rint(points / steps).astype(np.int8), steps


def spread_of(features: np.ndarray) -> np.ndarray:
    """Returns each feature's deviation, plus a tenth of the mean, so that none decides alone."""
    spread = features.std(axis=0)
    return spread + 0.1 * spread.mean() + 1e-6


def squared(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Returns the squared distances `[..., N, P]` of `[..., N, F]` to `[..., F, P]`."""
    result = points @ anchors
    result *= -2
    result += np.square(points).sum(axis=-1, keepdims=True)
    result += np.square(anchors).sum(axis=-2, keepdims=True)
    return result


def _lengths(points: np.ndarray, shrunk: np.ndarray) -> np.ndarray:
    return np.sqrt((np.square(points).sum(axis=1) - np.square(shrunk).sum(axis=1)).clip(FLOOR))


def _shrinkage(points: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns S such that `|d|² - |d @ S|²` is `d`'s Mahalanobis length, up to a factor.

    The covariance is that within classes, plus its mean variance in every direction.
    """
    within = points.copy()
    for label in np.unique(labels):
        within[labels == label] -= points[labels == label].mean(axis=0)
    gram = within @ within.T
    start = rng.standard_normal((len(points), min(_RANK, *points.shape)), np.float32)
    basis = subspace(gram.__matmul__, start, 2)
    variances, turn = np.linalg.eigh(basis.T @ gram @ basis)
    floor = np.trace(gram) / points.shape[1] + 1e-9
    return within.T @ (basis @ (turn / np.sqrt(variances.clip(0) + floor)))
