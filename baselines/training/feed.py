"""Gets training data to the step: pixels or cached features, resident on the device or streamed."""

import numpy as np

from baselines.backend import tf
from baselines.training import augment
from baselines.training.batches import Augmentation
from baselines.training.compute import Compute


class Feed:
    """The step's only source of examples.

    Data up to `limit` bytes lies on the device for good. Of more, or of what the device refuses,
    each call gets just the rows that it has drawn. The numbers are the same either way.

    Args:
        inputs: uint8 images `[N, H, W, C]`, or features `[N, views, F]` of their flips.
        labels: `[N]`.
        how: What the draws may ask for.
        compute: Where the step runs.
        limit: The most bytes to hold there.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        how: Augmentation,
        compute: Compute,
        limit: float,
    ) -> None:
        self._inputs, self._labels, self._how, self._limit = inputs, labels, how, limit
        self._resident: list[tf.Tensor] | None = None
        # The rewrite to bfloat16 leaves float64 alone, and 8 bits are too few for a pixel's place.
        self._places = np.dtype(np.float64 if compute.bfloat16 else np.float32)
        # Outside XLA a GPU cannot gather bytes. Half precision holds 0 to 255 exactly.
        as_half = inputs.dtype == np.uint8 and "GPU" in compute.device and not compute.jit_compile
        self._dtype = np.dtype(np.float16 if as_half else inputs.dtype)
        if inputs.size * self._dtype.itemsize <= limit:
            try:
                with tf.device(compute.device):
                    self._resident = [tf.identity(self._typed(inputs)), tf.identity(labels)]
            except (tf.errors.InternalError, tf.errors.ResourceExhaustedError):
                self._limit = inputs.nbytes / 16  # A failed copy to a GPU is an `InternalError`.

    def max_steps(self, rows_per_step: int, wanted: int) -> int:
        """Returns how many of the `wanted` steps one call can get its rows for."""
        if self._resident:
            return wanted
        return int(np.clip(self._limit // (rows_per_step * self._inputs[0].nbytes), 1, wanted))

    def tables(self, rows: np.ndarray) -> tuple[tf.Tensor, tf.Tensor, np.ndarray]:
        """Returns inputs and labels that hold `rows`, and the places of `rows` in them."""
        if self._resident:
            return self._resident[0], self._resident[1], rows
        needed, places = np.unique(rows, return_inverse=True)
        needed = np.resize(needed, min(rows.size, len(self._labels)))  # One shape, one compilation.
        tables = tf.constant(self._typed(self._inputs[needed])), tf.constant(self._labels[needed])
        return *tables, places.reshape(rows.shape).astype(rows.dtype)

    def batch(
        self, inputs: tf.Tensor, rows: tf.Tensor, warp: tf.Tensor, light: tf.Tensor
    ) -> tf.Tensor:
        """Returns a network's input for B draws, inside the step."""
        if inputs.shape.rank == 4:
            return augment.make_batch(inputs, rows, warp, light, self._how, self._places)
        _, views, width = inputs.shape
        view = tf.cast(warp[:, 0] < 0, tf.int32) + 2 * tf.cast(warp[:, 4] < 0, tf.int32)
        return tf.gather(tf.reshape(inputs, [-1, width]), rows * views + view % views)

    def _typed(self, inputs: np.ndarray) -> np.ndarray:
        return inputs.astype(self._dtype, copy=False)
