"""Draws which images each step sees and how they are changed.

All randomness of training is drawn here, in NumPy, from the seed and the epoch. The compiled step
is then a pure function: it gives the same numbers on any device, and a run resumes at any step
without a generator's state.
"""

import dataclasses

import numpy as np

# One image in one batch. `warp` maps output to input pixels about the centre, as the rows of a 2x3
# matrix. `light` is a gain, an offset, and a slope along each axis.
DRAW = np.dtype([("row", np.int32), ("warp", np.float32, 6), ("light", np.float32, 4)])


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How far an image may be changed. `Method` describes the fields."""

    flips: bool = False
    rotation: float = 0.0
    translation: float = 0.0
    zoom: float = 0.0
    lighting: float = 0.0

    @property
    def resamples(self) -> bool:
        """Whether pixels land between pixels."""
        return bool(self.rotation or self.translation or self.zoom)

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns a `DRAW` for each of `rows`."""
        draws = np.empty(rows.shape, DRAW)
        draws["row"] = rows
        even = rng.uniform(-1, 1, (10, *rows.shape))
        x_sign, y_sign = np.where(self.flips & (even[:2] < 0), -1, 1)
        angle, scale = np.radians(self.rotation) * even[2], 1 + self.zoom * even[3]
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        x, y = self.translation * even[4:6]
        draws["warp"] = np.stack(
            [cos * x_sign, -sin * y_sign, x, sin * x_sign, cos * y_sign, y], -1
        )
        draws["light"] = np.moveaxis(even[6:], 0, -1) * self.lighting * [1, 0.5, 1, 1] + [
            1,
            0,
            0,
            0,
        ]
        return draws


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Cuts each epoch into full batches. The few images left over differ from epoch to epoch.

    Attributes:
        labels: Of the training images.
        batch_size: At most the number of images.
        augmentation: What is done to each drawn image.
        balance_classes: Whether each class is drawn equally often.
    """

    labels: np.ndarray
    batch_size: int
    augmentation: Augmentation
    balance_classes: bool = False

    @property
    def steps_per_epoch(self) -> int:
        """The number of full batches in the data."""
        return len(self.labels) // self.batch_size

    def epoch(self, rng: np.random.Generator) -> np.ndarray:
        """Returns one epoch of `DRAW`s, as `[steps, B]`."""
        rows = rng.permutation(self._balanced(rng) if self.balance_classes else len(self.labels))
        rows = rows[: self.steps_per_epoch * self.batch_size].reshape(-1, self.batch_size)
        return self.augmentation.draw(rows, rng)

    def _balanced(self, rng: np.random.Generator) -> np.ndarray:
        classes = [np.flatnonzero(self.labels == label) for label in np.unique(self.labels)]
        share = -(-len(self.labels) // len(classes))
        return np.concatenate([np.resize(rng.permutation(rows), share) for rows in classes])
