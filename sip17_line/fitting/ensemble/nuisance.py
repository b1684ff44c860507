"""What must not matter: the light, the focus, and which way a part lies."""

from typing import NamedTuple

import numpy as np

from metrics.neighbours import subspace
from sip17_line.fitting.ensemble.head import spread_of

_RANK = 128
_STRENGTH = 8.0
_CHUNK = 2048


class NuisanceProjection(NamedTuple):
    """Shrinks the directions in which features move when a photo changes and its part does not.

    With C the covariance of those moves, and each feature in units of its spread among the photos,
    it multiplies by `(I + 8 C)^(-1/2)` along C's leading directions.

    Attributes:
        onto: `[F, R]`.
        back: `[R, F]`. Features lose their product with both.
    """

    onto: np.ndarray
    back: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, moves: np.ndarray) -> "NuisanceProjection":
        """Returns the projection for `features` `[N, F]` and some `moves` `[D, F]` of them."""
        width = features.shape[1]
        if not len(moves):
            return cls(np.zeros((width, 1), np.float32), np.zeros((1, width), np.float32))
        spread = spread_of(features[:: 1 + len(features) // _CHUNK])
        scaled = moves / spread / np.float32(np.sqrt(len(moves)))
        start = np.random.default_rng(0).standard_normal((width, min(_RANK, *moves.shape)), "f4")
        basis = subspace(lambda x: scaled.T @ (scaled @ x), start, 2)
        along = scaled @ basis
        variances, turn = np.linalg.eigh(along.T @ along)
        basis, lost = basis @ turn, 1 - (1 + _STRENGTH * variances.clip(0)) ** -0.5
        return cls(basis / spread[:, None], lost[:, None] * basis.T * spread)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Returns `[..., F]`, projected."""
        rows = features.reshape(-1, features.shape[-1])
        lost = rows @ self.onto @ self.back
        return np.subtract(rows, lost, out=lost).reshape(features.shape)
