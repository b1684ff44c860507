"""Draws which images each step sees and how they are changed.

All randomness of training is drawn here, in NumPy, from the seed and the epoch. The compiled step
is then a pure function: it gives the same numbers on any device, and a run resumes at any step
without a generator's state.
"""

import dataclasses

import numpy as np

# One image in one batch. `warp` maps output to input pixels about the centre, as the rows of a 2x3
# matrix. `light` is a gain, an offset, and a slope along each axis. An `outlier` is warped
# out of the shape of its class.
DRAW = np.dtype(
    [("row", np.int32), ("warp", np.float32, 6), ("light", np.float32, 4), ("outlier", np.bool_)]
)
# The logarithm of an outlier's stretch along its more changed axis: a factor of 1.3 to 2.
_OUTLIER_STRETCH = (0.25, 0.7)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How far an image may be changed. `Method` describes the fields."""

    flips: bool = False
    rotation: float = 0.0
    translation: float = 0.0
    zoom: float = 0.0
    lighting: float = 0.0
    outlier_share: float = 0.0

    @property
    def resamples(self) -> bool:
        """Whether pixels land between pixels."""
        return bool(self.rotation or self.translation or self.zoom or self.outlier_share)

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns a `DRAW` for each of `rows`."""
        draws = np.zeros(rows.shape, DRAW)
        draws["row"] = rows
        even = rng.uniform(-1, 1, (10, *rows.shape))
        x_sign, y_sign = np.where(self.flips & (even[:2] < 0), -1, 1)
        angle, scale = np.radians(self.rotation) * even[2], 1 + self.zoom * even[3]
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        x, y = self.translation * even[4:6]
        matrix = [cos * x_sign, -sin * y_sign, x, sin * x_sign, cos * y_sign, y]
        draws["warp"] = np.stack(matrix, axis=-1)
        gain, offset, *slopes = self.lighting * even[6:]
        draws["light"] = np.stack([1 + gain, offset / 2, *slopes], axis=-1)
        if self.outlier_share:
            draws["outlier"] = outlier = rng.random(rows.shape) < self.outlier_share
            warps = draws["warp"][outlier].reshape(-1, 2, 3)
            warps[..., :2] = warps[..., :2] @ _stretches(len(warps), rng)
            draws["warp"][outlier] = warps.reshape(-1, 6)
        return draws


def _stretches(count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns 2x2 matrices that each give a part other proportions or another size."""
    turn, mix = np.exp(2j * np.pi * rng.random((2, count)))
    axes = np.stack([turn.real, -turn.imag, turn.imag, turn.real], -1).reshape(-1, 2, 2)
    logs = np.stack([mix.real, mix.imag], -1)
    logs *= rng.uniform(*_OUTLIER_STRETCH, (count, 1)) / np.abs(logs).max(axis=-1, keepdims=True)
    return (axes * np.exp(logs)[:, None]) @ axes.swapaxes(1, 2)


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
