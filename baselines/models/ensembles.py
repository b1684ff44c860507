"""Two ways for members to be laid out in any architecture: apart, or as heads of one network."""

from collections.abc import Sequence

import numpy as np

from baselines.backend import tf
from baselines.models import lenet_fast
from baselines.models.layers import Layers
from baselines.models.network import Layout, Network, Outputs, Spec, for_each, side_by_side


class Separate(Network):
    """Networks that share nothing: the single one, a deep ensemble's members, or snapshots.

    Args:
        spec: The architecture, and the shapes of input and output.
        seeds: One for each member's initial weights.
        kind: Their layers.
    """

    def __init__(
        self, spec: Spec, seeds: Sequence[np.random.SeedSequence], kind: type[Layers] = Layers
    ) -> None:
        self.members = [kind(spec.num_classes, seed) for seed in seeds]
        named: dict[str, tf.Variable] = {}
        for i, layers in enumerate(self.members):
            spec.architecture(spec.blank(), layers.begin(False))
            named |= layers.named_variables(f"member_{i}/")
        super().__init__(spec, len(seeds), named)

    def assign_member(self, member: int, network: Network) -> None:
        """Copies a single network's weights to one member."""
        own = self.members[member].named_variables().values()
        for variable, other in zip(own, network.variables, strict=True):
            variable.assign(other)

    def compute(self, slots: Sequence[tf.Tensor], layout: Layout, training: bool) -> Outputs:
        if layout and all(lenet_fast.applies(self.spec, own) for own in self.members):
            return lenet_fast.separate(self.members, slots, layout)
        pairs = zip(self.members, for_each(slots, self.size), strict=True)
        return side_by_side([self.spec.architecture(x, own.begin(training)) for own, x in pairs])


class Heads(Network):
    """One network with M heads. Its `inputs`, M by default, are joined along their channels."""

    def __init__(
        self, spec: Spec, size: int, seed: np.random.SeedSequence, inputs: int | None = None
    ) -> None:
        self.layers, self._inputs = Layers(size * spec.num_classes, seed), inputs or size
        spec.architecture(
            tf.concat([spec.blank()] * self._inputs, axis=-1), self.layers.begin(False)
        )
        super().__init__(spec, size, self.layers.named_variables())
        self.bodies = 1

    def compute(self, slots: Sequence[tf.Tensor], layout: Layout, training: bool) -> Outputs:
        if layout and lenet_fast.applies(self.spec, self.layers):
            return self.by_head(*lenet_fast.heads(self.layers, self._inputs, slots, layout))
        joined = tf.concat(for_each(slots, self._inputs), axis=-1)
        return self.by_head(*self.spec.architecture(joined, self.layers.begin(training)))

    def by_head(self, logits: tf.Tensor, features: tf.Tensor) -> Outputs:
        """Parts logits `[B, M * K]` among the members."""
        logits = tf.reshape(logits, [-1, self.size, self.spec.num_classes])
        return Outputs(logits, features[:, None])
