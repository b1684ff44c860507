"""Random numbers inside a training step that repeat on any device and after any interruption."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.backend import tf


class Noise:
    """A stream whose whole state is `key`. Stored with the weights, it resumes exactly."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.key = tf.Variable(np.int64(rng.integers(2**62)), trainable=False)

    def advance(self) -> None:
        """Moves on to the next step's numbers."""
        self.key.assign_add(1)

    def uniform(self, shape: Sequence[Any], place: int) -> tf.Tensor:
        """Returns numbers from 0 to 1. Within a step, each `place` has its own."""
        # Raw bits, since XLA makes other floats of a seed than TensorFlow does.
        bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=shape,
            key=[tf.cast(self.key, tf.uint64)],
            counter=np.array([0, place], np.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
            dtype=tf.int32,
        )
        return tf.cast(bits, tf.float32) / 2**32 + 0.5

    def normal(self, shape: Sequence[Any], place: int) -> tf.Tensor:
        """Returns standard normal numbers."""
        return tf.math.ndtri(tf.clip_by_value(self.uniform(shape, place), 1e-6, 1 - 1e-6))
