"""What an ensemble learns from: the photos' features, further rows, and what must not matter."""

import dataclasses
from typing import NamedTuple

import numpy as np

from metrics.neighbours import subspace
from sip17_line.fitting.head import Head, Raw, Rows, spread_of

_RANK = 192
_STRENGTH = 8.0
_CHUNK = 2048


class Damping(NamedTuple):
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
    def fit(cls, features: np.ndarray, moves: np.ndarray) -> "Damping":
        """Returns the damping for photos' `features` `[N, F]` and some `moves` `[D, F]` of them."""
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
        """Returns `[..., F]`, damped."""
        rows = features.reshape(-1, features.shape[-1])
        lost = rows @ self.onto @ self.back
        return np.subtract(rows, lost, out=lost).reshape(features.shape)


class Ensemble(NamedTuple):
    """A head on damped features."""

    damping: Damping
    head: Head

    def __call__(self, features: np.ndarray) -> Raw[np.ndarray]:
        """Returns the outputs for `[N, F]`."""
        return self.head(self.damping(features))


@dataclasses.dataclass(frozen=True)
class Lessons:
    """Features to learn from. A row made from a photo is in that photo's group.

    A row of a negative group, such as a render's, is from no photo and is never held out.

    Attributes:
        photos: The mean over each photo's views.
        extra: The same of copies that are learnt as photos are.
        moves: Differences between the features of a photo and of a varied copy or one view.
        classes: How many there are.
        kinds: How many equal blocks the features come in.
    """

    photos: Rows
    extra: Rows
    moves: Rows
    classes: int
    kinds: int

    def take(self, rows: np.ndarray) -> "Lessons":
        """Returns the lessons of some of the photos."""
        photos = self.photos.take(rows)
        extra, moves = (
            own.take(np.isin(own.groups, photos.groups) | (own.groups < 0))
            for own in (self.extra, self.moves)
        )
        return dataclasses.replace(self, photos=photos, extra=extra, moves=moves)

    def plus(self, other: "Lessons") -> "Lessons":
        """Returns these lessons and then the others."""
        names = "photos", "extra", "moves"
        rows = {name: getattr(self, name).plus(getattr(other, name)) for name in names}
        return dataclasses.replace(self, **rows, classes=max(self.classes, other.classes))

    def damping(self) -> Damping:
        """Returns what the moves teach."""
        renders = self.extra.take(self.extra.groups < 0)
        return Damping.fit(self.photos.plus(renders).features, self.moves.features)

    def damped(self, damping: Damping) -> "Lessons":
        """Returns the lessons for a head, which have no more moves."""
        photos, extra = (
            r._replace(features=damping(r.features)) for r in (self.photos, self.extra)
        )
        return dataclasses.replace(self, photos=photos, extra=extra, moves=extra.take(np.arange(0)))

    def head(self, seed: int) -> Head:
        """Returns the head for the features as they are."""
        rows, first = self.photos.plus(self.extra), len(self.photos.labels)
        return Head.fit(rows, self.classes, self.kinds, seed, first)

    def learn(self, seed: int) -> Ensemble:
        """Returns the ensemble."""
        damping = self.damping()
        return Ensemble(damping, self.damped(damping).head(seed))
