"""LeNet-5 from edward2's BatchEnsemble layers: member m has the kernel `W * outer(r_m, s_m)`."""

import functools
from collections.abc import Sequence

import numpy as np

from baselines.backend import edward2, keras, tf
from baselines.models import lenet
from baselines.models.convolutions import Plain
from baselines.models.network import Network, Outputs, Spec, side_by_side


class BatchEnsembleLeNet(Network):
    """Shared kernels, and for each member a bias and the rank-1 vectors alpha (r) and gamma (s).

    Args:
        spec: The shapes of input and output.
        size: M.
        seed: For the initial weights.
        random_sign_init: If positive, the vectors start as signs that are +1 with this
            probability. Otherwise they start as Normal(1, -random_sign_init).
    """

    def __init__(
        self, spec: Spec, size: int, seed: np.random.SeedSequence, random_sign_init: float = 0.5
    ) -> None:
        kinds = edward2().layers.Conv2DBatchEnsemble, edward2().layers.DenseBatchEnsemble
        conv, dense = (functools.partial(kind, ensemble_size=size) for kind in kinds)
        self.layers = lenet.build_layers(spec.image_shape, spec.num_classes, seed, conv, dense)
        super().__init__(spec, size, lenet.variables_of(self.layers))
        self.fast_weights = [w for layer in self.layers for w in (layer.alpha, layer.gamma)]
        self.loss_scale = 1 / size

        # edward2's `RandomSign` also depends on TensorFlow's global seed and on what ran before.
        rng = np.random.default_rng(seed)
        for vector in self.fast_weights:
            if random_sign_init > 0:
                vector.assign(np.where(rng.random(vector.shape) < random_sign_init, 1.0, -1.0))
            else:
                vector.assign(rng.normal(1.0, abs(random_sign_init), vector.shape))

    def _stock(self, slots: Sequence[tf.Tensor]) -> Outputs:
        images = tf.concat(lenet.for_each(slots, self.size), axis=0)  # [M * B, H, W, C]
        outputs = lenet.call_layers(self.layers, images)
        return _batch_first([tf.reshape(x, [self.size, -1, x.shape[-1]]) for x in outputs])

    def _fast(self, slots: Sequence[tf.Tensor], layout: type[Plain]) -> Outputs:
        batches = lenet.for_each([layout(images) for images in slots], self.size)
        if len(slots) == 1 and self.spec.image_shape[-1] == 1 and self.size > 1:
            pooled = self._shared_convolution(batches[0])
        else:
            pairs = zip(batches, _folded(self.layers[0]), strict=True)
            pooled = [batch.pool(batch.convolve(kernel)) for batch, (kernel, _) in pairs]
        biases = tf.unstack(self.layers[0].ensemble_bias)
        members = zip(batches, pooled, biases, _folded(self.layers[1]), strict=True)
        flats = [
            batch.second_stage(lenet.first_stage(batch, maps, bias), *second)
            for batch, maps, bias, second in members
        ]
        if layout is Plain:
            return self._shared_dense_stage(tf.stack(flats))
        dense = zip(flats, *(_folded(layer) for layer in self.layers[2:]), strict=True)
        return side_by_side([lenet.dense_stage(flat, weights) for flat, *weights in dense])

    def _shared_convolution(self, batch: Plain) -> list[tf.Tensor]:
        """Returns each member's pooled first convolution of grey images, for the price of one.

        With one input channel, a member's convolution is the shared one, c, times a factor s for
        each filter. Pooling s * c gives s * pool(c) where s > 0, and -s * pool(-c) elsewhere.
        """
        layer = self.layers[0]
        maps = batch.convolve(layer.kernel)
        highest, lowest = batch.pool(maps), batch.pool(-maps)
        return [
            highest * batch.per_filter(tf.nn.relu(s)) + lowest * batch.per_filter(tf.nn.relu(-s))
            for s in tf.unstack(layer.alpha * layer.gamma)
        ]

    def _shared_dense_stage(self, hidden: tf.Tensor) -> Outputs:
        """Runs the dense layers on `[M, B, F]` with their kernels unfolded.

        That is one large product for a GPU, and an export stores each kernel once, not M times.
        """
        activations = []
        for layer in self.layers[2:]:
            inputs, outputs = layer.kernel.shape
            hidden = tf.reshape(hidden * layer.alpha[:, None], [-1, inputs]) @ layer.kernel
            hidden = tf.reshape(hidden, [self.size, -1, outputs]) * layer.gamma[:, None]
            hidden = layer.ensemble_activation(hidden + layer.ensemble_bias[:, None])
            activations.append(hidden)
        return _batch_first([activations[-1], activations[0]])


def _folded(layer: keras.layers.Layer) -> list[lenet.Weights]:
    """Returns each member's own kernel and bias."""
    vectors = (tf.unstack(v) for v in (layer.alpha, layer.gamma, layer.ensemble_bias))
    return [
        (layer.kernel * (alpha[:, None] * gamma), bias)
        for alpha, gamma, bias in zip(*vectors, strict=True)
    ]


def _batch_first(outputs: Sequence[tf.Tensor]) -> Outputs:
    return Outputs(*(tf.transpose(x, [1, 0, 2]) for x in outputs))  # [M, B, ...] to [B, M, ...]
