"""Packed-Ensembles: M narrow networks in the room of one that is alpha times as wide.

A layer's cost grows with the square of its width. So M separate members, each alpha / M as wide as
the architecture asks, together have

    M * (alpha / M) ** 2 = alpha ** 2 / M

times its weights and arithmetic: the same for alpha = 2 and M = 4. They share the batch and nothing
else. The source packs them into grouped convolutions. TensorFlow has no gradient of those on a CPU,
so here they run side by side, which gives the same numbers. Members have no subgroups (gamma = 1).

Source: Laurent et al., 2023, arXiv:2210.09184.

    sip17 train packed --ensemble_size=4 --alpha=2
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

from baselines import binary
from baselines.method import Method, size_option
from baselines.options.fields import option
from baselines.options.recipes import LENET

if TYPE_CHECKING:
    from baselines.backend import keras
    from baselines.models.network import Network, Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Packed(Method):
    """M separate networks, each a fraction as wide as the architecture."""

    name = "packed"
    # The paper lacks this method. Narrow members learn better at twice one network's rate.
    paper_values: ClassVar = {4: LENET | {"base_learning_rate": 0.015}}

    ensemble_size: int = size_option(4, "Narrow networks.")
    alpha: float = option(2.0, "The members' total width, in single networks.", low=0.1, high=64)
    optimizer: str = option(
        "adam",
        "Adam, as for the other methods, or the source's SGD with Nesterov momentum.",
        choices=("adam", "sgd"),
    )

    def build(self, spec: Spec) -> Network:
        from baselines.backend import tf
        from baselines.models.ensembles import Separate
        from baselines.models.layers import Layers

        def narrow(width: int) -> int:
            return max(1, round(width * self.alpha / self.ensemble_size))

        class Narrow(Layers):  # `logits` keeps its width.
            def conv(self, x: tf.Tensor, filters: int, kernel_size: int, **options: Any) -> Any:
                return super().conv(x, narrow(filters), kernel_size, **options)

            def dense(self, x: tf.Tensor, units: int, **options: Any) -> tf.Tensor:
                return super().dense(x, narrow(units), **options)

        return Separate(spec, [self.weight_seed(i) for i in range(self.ensemble_size)], Narrow)

    def make_optimizer(self) -> keras.optimizers.Optimizer | None:
        from baselines.backend import keras

        return (
            keras.optimizers.SGD(momentum=0.9, nesterov=True) if self.optimizer == "sgd" else None
        )


if __name__ == "__main__":
    binary.run(Packed, __doc__)
