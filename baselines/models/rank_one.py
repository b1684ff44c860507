"""Any architecture from edward2's BatchEnsemble layers.

Member m has the kernel `W * outer(r_m, s_m)`, where edward2 calls r `alpha` and s `gamma`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.backend import edward2, keras, tf
from baselines.models import lenet_fast
from baselines.models.convolutions import Plain
from baselines.models.layers import Layers, Make
from baselines.models.network import (
    Layout,
    Network,
    Outputs,
    Spec,
    batch_first,
    for_each,
    side_by_side,
)


class RankOneLayers(Layers):
    """Takes all members' batches as one, `[M * B, ...]`, or else the batch of one `member`.

    Any other layer exists once for each member, as batch normalisation does in edward2's
    `ensemble_batchnorm` on a GPU.
    """

    def __init__(self, outputs: int, seed: np.random.SeedSequence, size: int) -> None:
        super().__init__(outputs, seed)
        self.size = size
        self.member: int | None = None

    def make_conv(self, *sizes: int, **options: Any) -> keras.layers.Layer:
        return edward2().layers.Conv2DBatchEnsemble(*sizes, ensemble_size=self.size, **options)

    def make_dense(self, *sizes: int, **options: Any) -> keras.layers.Layer:
        return edward2().layers.DenseBatchEnsemble(*sizes, ensemble_size=self.size, **options)

    def other(self, x: tf.Tensor, make: Make, kind: str = "other") -> tf.Tensor:
        def own(member: int, x: tf.Tensor) -> tf.Tensor:
            return self.find(f"member_{member}/{kind}", make)(x, training=self.training)

        if self.member is not None:
            return own(self.member, x)
        return tf.concat([own(*pair) for pair in enumerate(tf.split(x, self.size))], axis=0)

    def apply(self, layer: keras.layers.Layer, x: tf.Tensor) -> tf.Tensor:
        return layer(x) if self.member is None else self.apply_member(layer, x)

    def apply_member(self, layer: Any, x: tf.Tensor) -> tf.Tensor:
        """Computes this member's part of a layer from its weights."""
        alpha, gamma = (tf.unstack(vectors)[self.member] for vectors in (layer.alpha, layer.gamma))
        if x.shape.rank == 4:
            # Scaling the small kernel spares two passes over the large maps.
            x = layer.convolution_op(x, layer.kernel * (alpha[:, None] * gamma))
        else:
            x = tf.matmul(x * alpha, layer.kernel) * gamma
        if layer.ensemble_bias is not None:
            x = tf.nn.bias_add(x, tf.unstack(layer.ensemble_bias)[self.member])
        return layer.ensemble_activation(x)

    def add_loss(self, loss: tf.Tensor) -> None:
        super().add_loss(loss if self.member is None else loss / self.size)


class RankOne(Network):
    """Shared kernels, and for each member its biases and rank-1 vectors.

    Args:
        spec: The architecture, and the shapes of input and output.
        size: M.
        seed: For the initial weights.
        random_sign_init: If positive, the vectors start as signs that are +1 with this
            probability. Otherwise they start as Normal(1, -random_sign_init).
    """

    def __init__(
        self, spec: Spec, size: int, seed: np.random.SeedSequence, random_sign_init: float = 0.5
    ) -> None:
        self.layers = RankOneLayers(spec.num_classes, seed, size)
        spec.architecture(spec.blank(size), self.layers.begin(False))
        super().__init__(spec, size, self.layers.named_variables())
        kinds = edward2().layers.Conv2DBatchEnsemble, edward2().layers.DenseBatchEnsemble
        shared = [layer for layer in self.layers.made.values() if isinstance(layer, kinds)]
        self.fast_weights = [w for layer in shared for w in (layer.alpha, layer.gamma)]
        self.loss_scale = 1 / size

        # edward2's `RandomSign` also depends on TensorFlow's global seed and on what ran before.
        rng = np.random.default_rng(seed)
        for vector in self.fast_weights:
            if random_sign_init > 0:
                vector.assign(np.where(rng.random(vector.shape) < random_sign_init, 1.0, -1.0))
            else:
                vector.assign(rng.normal(1.0, abs(random_sign_init), vector.shape))

    def compute(self, slots: Sequence[tf.Tensor], layout: Layout, training: bool) -> Outputs:
        if layout and lenet_fast.applies(self.spec, self.layers, RankOneLayers):
            return lenet_fast.rank_one(self.layers, self.size, slots, layout)
        slots = for_each(slots, self.size)
        if layout in (None, Plain):  # One large batch suits a GPU, and stores each kernel once.
            joined = self.spec.architecture(tf.concat(slots, axis=0), self.layers.begin(training))
            return batch_first([tf.reshape(x, [self.size, -1, x.shape[-1]]) for x in joined])
        passes = [self.layers.begin(training, member=m) for m in range(self.size)]
        return side_by_side(list(map(self.spec.architecture, slots, passes)))
