"""The distance of an image to the training data, in the members' feature space."""

import dataclasses

import numpy as np

from metrics import files

FORMAT_VERSION = 1
MAX_POINTS = 128


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """At most `MAX_POINTS` unit vectors `[P, bodies * units]` that stand for the training data."""

    points: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> "Reference":
        """Returns the k-means centres of training images' features `[N, bodies, units]`."""
        points = embed(features)
        if len(np.unique(points, axis=0)) > MAX_POINTS:
            from sklearn.cluster import KMeans

            points = KMeans(MAX_POINTS, random_state=0).fit(points).cluster_centers_
        # Stored in half precision, so rounded here: a loaded reference gives the same distances.
        return cls(np.unique(_unit(points).astype(np.float16), axis=0).astype(np.float32))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Returns each image's cosine distance to the nearest point, from 0 to 1."""
        return np.maximum(1 - (embed(features) @ self.points.T).max(axis=1), 0)

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically."""
        files.write_npz(path, FORMAT_VERSION, points=self.points.astype(np.float16))

    @classmethod
    def load(cls, path: files.StrPath) -> "Reference":
        """Reads what `save` wrote, or raises `InputError`."""
        points = files.read_npz(path, FORMAT_VERSION).get("points")
        if points is None or points.ndim != 2 or points.dtype != np.float16:
            raise files.damaged(path, "it holds no reference points")
        return cls(points.astype(np.float32))


def embed(features: np.ndarray) -> np.ndarray:
    """Returns unit vectors `[N, bodies * units]` in which every member weighs the same."""
    return _unit(_unit(features).reshape(len(features), -1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
