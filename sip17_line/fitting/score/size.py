"""How far a part's length, width and area are from those of each class.

They are compared as logarithms, so a difference is a ratio, and by a Mahalanobis distance to the
two nearest photos, so a part may rest in several poses. A class that only renders show has no
sizes, and a distance of NaN.
"""

import dataclasses
from typing import Self

import numpy as np

from metrics.scores import auroc
from sip17_line.backbones.graph import Graph
from sip17_line.fitting.ensemble.head import Raw

_POWERS = np.array([1, 1, 0.5], np.float32)  # The area counts as a length.
_MOST, _LEAST, _NEAREST = 64, 3, 2  # Photos of a class: kept, needed and compared with.
_PRIOR = 12
_JITTER = 0.02  # No size is known better than to this share.
_FAR = 1e3
_OFFSET = 1.0
# A class loses votes at this rate from the first distance to the second.
_PENALTY, _PLAUSIBLE, _ABSURD = 0.1, 2.5, 8.5
_WEIGHT, _TELLING = 0.4, 0.85
_ZOOM, _PLAINLY = 0.05, 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Gauge:
    """The sizes of K classes.

    Attributes:
        references: Logarithms `[K, R, 3]`, padded with `_FAR`.
        whitening: `[K, 3, 3]`, all NaN for a class with too few sizes.
        zoom: The change of scale that counts for nothing.
    """

    references: np.ndarray
    whitening: np.ndarray
    zoom: float

    @classmethod
    def fit(cls, sizes: np.ndarray, labels: np.ndarray, classes: int, zoom: float) -> Self:
        """Returns the gauge of sizes `[N, 3]`."""
        logs, is_measured = np.log(sizes) * _POWERS, ~np.isnan(sizes[:, 0])
        own = {k: logs[is_measured & (labels == k)] for k in range(classes)}
        own = {k: rows for k, rows in own.items() if len(rows) >= _LEAST}
        most = min(_MOST, max(map(len, own.values()), default=_LEAST))
        references = np.full((classes, most, 3), _FAR, np.float32)
        whitening = np.full((classes, 3, 3), np.nan, np.float32)
        scatters = {k: _covariance(rows) for k, rows in own.items()}
        common = sum(scatters.values()) / max(len(own), 1)
        for k, rows in own.items():
            kept = rows[:: -(-len(rows) // most)]
            references[k, : len(kept)] = kept
            # A dozen photos miss some poses, so the other classes count for as many.
            covariance = (len(rows) * scatters[k] + _PRIOR * common) / (len(rows) + _PRIOR)
            whitening[k] = np.linalg.cholesky(np.linalg.inv(covariance + _JITTER**2 * np.eye(3)))
        return cls(references, whitening, zoom)

    def __call__(self, sizes: np.ndarray) -> np.ndarray:
        """Returns the distances `[N, K]` of sizes `[N, 3]`."""
        found = np.empty((len(sizes), len(self.references)), np.float32)
        logs = np.log(sizes)[:, None] * _POWERS
        for label, references in enumerate(self.references):
            apart = logs - references
            apart -= apart.mean(axis=-1, keepdims=True).clip(-self.zoom, self.zoom)
            lengths = np.linalg.norm(apart @ self.whitening[label], axis=-1)
            found[:, label] = np.sort(lengths)[:, :_NEAREST].mean(axis=-1)
        return found

    def graph(self, g: Graph, size: str) -> str:
        """Adds the same for one size, `[1, 3]`."""
        apart = g("Sub", g("Mul", g("Log", size), _POWERS), self.references)
        apart = g("Sub", apart, g("Clip", g("ReduceMean", apart, [-1]), -self.zoom, self.zoom))
        lengths = g("ReduceL2", g("MatMul", apart, self.whitening), [-1], keepdims=0)
        nearest, _ = g.top(lengths, _NEAREST, largest=False)
        return g("Reshape", g("ReduceMean", nearest, [-1]), [1, -1])


def _covariance(logs: np.ndarray) -> np.ndarray:
    """Leaves out the odd photo of two parts, or of none."""
    apart = logs - np.median(logs, axis=0)
    lengths = np.linalg.norm(apart, axis=1)
    apart = apart[lengths <= 2.5 * np.quantile(lengths, 0.75) + 2 * _JITTER]
    return apart.T @ apart / len(apart)


def learn(
    sizes: np.ndarray, labels: np.ndarray, classes: int, folds: np.ndarray, may_zoom: bool
) -> tuple[Gauge, np.ndarray, float]:
    """Returns the gauge, the photos' out-of-fold distances `[N, K]`, and the size's weight.

    A slight zoom is ignored unless it plainly tells the classes apart. The weight is 0 unless the
    size alone tells most of them apart.
    """
    is_own, tried = labels[:, None] == np.arange(classes), []
    for zoom in (_ZOOM, 0.0) if may_zoom else (0.0,):
        found = np.empty((len(labels), classes), np.float32)
        for fold in np.unique(folds):
            is_out = folds == fold
            found[is_out] = Gauge.fit(sizes[~is_out], labels[~is_out], classes, zoom)(sizes[is_out])
        own, others = (found[mask & np.isfinite(found)] for mask in (is_own, ~is_own))
        tried.append((auroc(own, others) if len(own) and len(others) else 0.0, zoom, found))
    merit, zoom, found = tried[-1] if tried[-1][0] > tried[0][0] + _PLAINLY else tried[0]
    return Gauge.fit(sizes, labels, classes, zoom), found, _WEIGHT * (merit >= _TELLING)


def without(found: np.ndarray | None, classes: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """Returns some rows of distances `[N, K]`, as if a mask of classes had never been taught."""
    return None if found is None else np.where(classes, np.float32(_FAR), found[rows])


def weighed(raw: Raw[np.ndarray], distances: np.ndarray | None) -> Raw[np.ndarray]:
    """Returns a head's outputs with fewer votes for classes of another size, and `Raw.size`."""
    if distances is None:
        return raw
    excess = np.nan_to_num(distances).clip(_PLAUSIBLE, _ABSURD) - _PLAUSIBLE
    votes = raw.votes - _PENALTY * excess[:, None]
    own = distances[np.arange(len(votes)), votes.mean(axis=1).argmax(axis=-1)]
    return raw._replace(votes=votes, size=np.log(own + _OFFSET))


def weighed_graph(g: Graph, raw: Raw[str], distances: str) -> Raw[str]:
    """Adds `weighed` to a graph."""
    known = g("Where", g("IsNaN", distances), 0.0, distances)
    excess = g("Sub", g("Clip", known, _PLAUSIBLE, _ABSURD), _PLAUSIBLE)
    votes = g("Sub", raw.votes, g("Mul", excess, _PENALTY))
    label = g("ArgMax", g("ReduceMean", votes, [0, 1], keepdims=0))
    own = g("Gather", g("Reshape", distances, [-1]), label)
    return raw._replace(votes=votes, size=g("Log", g("Add", own, _OFFSET)))
