"""Dense layers alone, on pixels or on a backbone's features."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from baselines.models.architectures.base import Architecture

if TYPE_CHECKING:
    from baselines.backend import tf
    from baselines.models.layers import Layers


@dataclasses.dataclass(frozen=True)
class Mlp(Architecture):
    """`depth` hidden layers of `width` units, with ReLU."""

    name = "mlp"
    takes_features = True

    depth: int = 2
    width: int = 128

    def __call__(self, x: tf.Tensor, layers: Layers) -> tuple[tf.Tensor, tf.Tensor]:
        x = features = layers.dense(x, self.width, activation="relu")
        for _ in range(self.depth - 1):
            x = layers.dense(x, self.width, activation="relu")
        return layers.logits(x), features
