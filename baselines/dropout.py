"""Monte Carlo dropout: one network, whose M members are M ways of switching parts of it off.

In training, each input channel of every layer but the first is dropped with the probability p, anew
for each image. The usual network stops dropping afterwards. This one goes on, and averages:

    p(y | x) = 1/M * sum_m softmax(f(x; w, mask_m)),   mask_m ~ Bernoulli(1 - p) / (1 - p)

The M masks are drawn once, from the seed, so the same image always gets the same decision.

Source: Gal and Ghahramani, 2016, arXiv:1506.02142.

    sip17 train dropout --ensemble_size=8 --dropout_rate=0.1
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from baselines import binary
from baselines.method import Method, size_option
from baselines.options.fields import AUTO, Range, option
from baselines.options.recipes import LENET

if TYPE_CHECKING:
    from baselines.models.network import Layout, Network, Outputs, Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dropout(Method):
    """One network under M random masks of its channels."""

    name = "dropout"
    paper_values: ClassVar = {8: LENET | {"dropout_rate": 0.03}}  # The paper lacks this method.
    earlier_values: ClassVar = {"dropout_rate": 0.1}
    search_ranges: ClassVar = Method.search_ranges | {"dropout_rate": Range(0.02, 0.3)}

    ensemble_size: int = size_option(8, "Masks to predict with.")
    dropout_rate: float = option(
        AUTO, "Probability of dropping a channel. By default 0.03.", low=0, high=0.9
    )

    def build(self, spec: Spec) -> Network:
        from baselines.backend import tf
        from baselines.models.layers import Layers
        from baselines.models.network import Network, for_each, side_by_side
        from baselines.models.noise import Noise

        keep, member_seed = 1 - self.dropout_rate, self.weight_seed
        noise = Noise(self.batch_rng(0, 1))

        class Dropping(Layers):
            member = 0

            def apply(self, layer: Any, x: tf.Tensor) -> tf.Tensor:
                shape = [1] * (x.shape.rank - 2) + [x.shape[-1]]
                if self.place == 0:
                    return layer(x)
                if self.training:
                    even = noise.uniform([tf.shape(x)[0], *shape], self.place)
                else:
                    state = member_seed(self.member).generate_state(4)
                    even = np.random.default_rng([*state, self.place]).random(shape)
                return layer(x * (tf.cast(even < keep, tf.float32) / keep))

        class Masked(Network):
            def compute(self, slots: Sequence[Any], layout: Layout, training: bool) -> Outputs:
                if training:  # One pass stands for all members, since each image has its own mask.
                    noise.advance()
                    return side_by_side(
                        [spec.architecture(slots[0], layers.begin(True))] * self.size
                    )
                passes = [layers.begin(False, member=m) for m in range(self.size)]
                return side_by_side(
                    list(map(spec.architecture, for_each(slots, self.size), passes))
                )

        layers = Dropping(spec.num_classes, self.weight_seed())
        spec.architecture(spec.blank(), layers.begin(False))
        network = Masked(
            spec, self.ensemble_size, layers.named_variables() | {"mask_key": noise.key}
        )
        network.loss_scale = 1 / self.ensemble_size
        return network


if __name__ == "__main__":
    binary.run(Dropout, __doc__)
