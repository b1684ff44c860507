"""Which parts look alike, by their embeddings `[N, R]`."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy

_RIDGE = 0.1
_CAUTION = 0.3  # A part that is ticked wrongly may be labelled wrongly; one left out only waits.


def cluster(vectors: ArrayLike, radius: float) -> list[list[int]]:
    """Returns the rows in groups by average linkage, the most typical of each first."""
    units = _units(np.asarray(vectors, np.float32))
    if len(units) == 1:
        return [[0]]
    distances = (1 - units @ units.T).clip(0)
    tree = hierarchy.linkage(distances[np.triu_indices(len(units), 1)], "average")
    numbers = hierarchy.fcluster(tree, radius, "distance")
    members = (np.flatnonzero(numbers == number) for number in np.unique(numbers))
    return [m[np.argsort(distances[np.ix_(m, m)].sum(axis=1))].tolist() for m in members]


def spread(vectors: ArrayLike, signs: np.ndarray) -> np.ndarray:
    """Returns a score `[N]` that is above 0 for rows that seem to be like the examples.

    It is kernel ridge regression, after half whitening: look-alikes share their strongest
    directions, and differ in the weaker ones.

    Args:
        vectors: All the parts.
        signs: 1 for an example, -1 for a part that is known not to be one, and else 0.
    """
    points = np.nan_to_num(np.asarray(vectors, np.float32))
    left, lengths, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    units, known = _units(left * np.sqrt(lengths)), np.flatnonzero(signs)
    # [N, known]. It is 0 for unrelated parts, so that a lone example speaks only for its like.
    kernel = np.expm1(units @ units[known].T) / np.e
    weights = np.linalg.solve(kernel[known] + _RIDGE * np.eye(len(known)), signs[known])
    return kernel @ weights - _CAUTION


def _units(vectors: np.ndarray) -> np.ndarray:
    vectors = np.nan_to_num(vectors)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
