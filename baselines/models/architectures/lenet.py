"""The paper's LeNet-5 (LeCun et al., 1998), with ReLU and max-pooling."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from baselines.models.architectures.base import Architecture

if TYPE_CHECKING:
    from baselines.backend import tf
    from baselines.models.layers import Layers


@dataclasses.dataclass(frozen=True)
class LeNet(Architecture):
    """Conv 6@5x5, pool, conv 16@3x3, pool, and dense 120, 84 and K."""

    name = "lenet"

    def __call__(self, x: tf.Tensor, layers: Layers) -> tuple[tf.Tensor, tf.Tensor]:
        from baselines.backend import tf

        for filters, size in (6, 5), (16, 3):
            x = tf.nn.max_pool2d(layers.conv(x, filters, size, activation="relu"), 2, 2, "VALID")
        features = layers.dense(x, 120, activation="relu")
        return layers.logits(layers.dense(features, 84, activation="relu")), features
