"""A small wide residual network (Zagoruyko and Komodakis, 2016).

It follows Uncertainty Baselines' CIFAR models, whose WRN-28-10 is `--depth=28 --width=160`. Only
the first convolution differs: it has a stride of 2, which leaves a quarter of the work for a CPU.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from baselines.errors import UsageError
from baselines.models.architectures.base import Architecture

if TYPE_CHECKING:
    from baselines.backend import tf
    from baselines.models.layers import Layers


@dataclasses.dataclass(frozen=True)
class ResNet(Architecture):
    """Three groups of `(depth - 4) / 6` pre-activation blocks, of 1, 2 and 4 times `width`."""

    name = "resnet"

    depth: int = 10
    width: int = 16

    def __post_init__(self) -> None:
        if self.depth < 10 or self.depth % 6 != 4:
            raise UsageError(f"--depth={self.depth} fits no resnet; use 10, 16, 22, 28 and so on.")

    def __call__(self, x: tf.Tensor, layers: Layers) -> tuple[tf.Tensor, tf.Tensor]:
        from baselines.backend import tf

        def conv(x: tf.Tensor, filters: int, size: int = 3, strides: int = 1) -> tf.Tensor:
            return layers.conv(x, filters, size, strides=strides, padding="same", use_bias=False)

        x = conv(x, 16, strides=2)
        for group in range(3):
            filters = self.width * 2**group
            for block in range((self.depth - 4) // 6):
                strides = 2 if group and not block else 1
                y = conv(tf.nn.relu(layers.norm(x)), filters, strides=strides)
                y = conv(tf.nn.relu(layers.norm(y)), filters)
                x = y + (x if x.shape[1:] == y.shape[1:] else conv(x, filters, 1, strides))
        features = tf.reduce_mean(tf.nn.relu(layers.norm(x)), axis=[1, 2])
        return layers.logits(features), features
