"""What an ensemble learns from: the photos' features, further rows, and what must not matter."""

import dataclasses
from typing import NamedTuple

import numpy as np

from sip17_line.fitting.ensemble.head import Head, Raw, Rows
from sip17_line.fitting.ensemble.nuisance import NuisanceProjection


class Ensemble(NamedTuple):
    """A head on projected features."""

    nuisance: NuisanceProjection
    head: Head

    def __call__(self, features: np.ndarray) -> Raw[np.ndarray]:
        """Returns the outputs for `[N, F]`."""
        return self.head(self.nuisance(features))


@dataclasses.dataclass(frozen=True)
class TrainingSet:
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

    def take(self, rows: np.ndarray) -> "TrainingSet":
        """Returns the training set of some of the photos."""
        photos = self.photos.take(rows)
        extra, moves = (
            own.take(np.isin(own.groups, photos.groups) | (own.groups < 0))
            for own in (self.extra, self.moves)
        )
        return dataclasses.replace(self, photos=photos, extra=extra, moves=moves)

    def plus(self, other: "TrainingSet") -> "TrainingSet":
        """Returns this set and then the other."""
        names = "photos", "extra", "moves"
        rows = {name: getattr(self, name).plus(getattr(other, name)) for name in names}
        return dataclasses.replace(self, **rows, classes=max(self.classes, other.classes))

    def nuisance(self) -> NuisanceProjection:
        """Returns what the moves teach."""
        renders = self.extra.take(self.extra.groups < 0)
        return NuisanceProjection.fit(self.photos.plus(renders).features, self.moves.features)

    def projected(self, nuisance: NuisanceProjection) -> "TrainingSet":
        """Returns the training set for a head, which have no more moves."""
        photos, extra = (
            r._replace(features=nuisance(r.features)) for r in (self.photos, self.extra)
        )
        return dataclasses.replace(self, photos=photos, extra=extra, moves=extra.take(np.arange(0)))

    def head(self, seed: int) -> Head:
        """Returns the head for the features as they are."""
        rows, first = self.photos.plus(self.extra), len(self.photos.labels)
        return Head.fit(rows, self.classes, self.kinds, seed, first)

    def learn(self, seed: int) -> Ensemble:
        """Returns the ensemble."""
        nuisance = self.nuisance()
        return Ensemble(nuisance, self.projected(nuisance).head(seed))
