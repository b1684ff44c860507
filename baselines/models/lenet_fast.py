"""LeNet's fast path: the same outputs as its layers give, computed from their weights."""

from collections.abc import Sequence

from baselines.backend import keras, tf
from baselines.models.architectures.lenet import LeNet
from baselines.models.convolutions import Plain
from baselines.models.layers import Layers
from baselines.models.network import Outputs, Spec, batch_first, for_each, side_by_side

Weights = tuple[tf.Tensor, tf.Tensor]  # A layer's kernel and bias.


def applies(spec: Spec, layers: Layers, kind: type[Layers] = Layers) -> bool:
    """Returns whether these are LeNet's layers of this kind. A subclass may compute otherwise."""
    return type(spec.architecture) is LeNet and type(layers) is kind


def separate(members: Sequence[Layers], slots: Sequence[tf.Tensor], layout: type[Plain]) -> Outputs:
    """Runs networks that share nothing."""
    pairs = zip(members, for_each([layout(x) for x in slots], len(members)), strict=True)
    return side_by_side([_compute(_weights(layers), batch) for layers, batch in pairs])


def heads(
    layers: Layers, size: int, slots: Sequence[tf.Tensor], layout: type[Plain]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the logits `[B, M * K]` and the features of one network with `size` inputs."""
    (kernel, bias), *rest = _weights(layers)
    if len(slots) == 1:
        # The same image in every slot meets the sum of the slots' kernels.
        kernel = tf.add_n(tf.split(kernel, size, axis=2))
    return _compute([(kernel, bias), *rest], layout(*slots))


def rank_one(layers: Layers, size: int, slots: Sequence[tf.Tensor], layout: type[Plain]) -> Outputs:
    """Runs a BatchEnsemble of `size` members."""
    first, second, *dense = layers.made.values()
    batches = for_each([layout(images) for images in slots], size)
    if len(slots) == 1 and slots[0].shape[-1] == 1 and size > 1:
        pooled = _shared_convolution(first, batches[0])
    else:
        pairs = zip(batches, _folded(first), strict=True)
        pooled = [batch.pool(batch.convolve(kernel)) for batch, (kernel, _) in pairs]
    members = zip(batches, pooled, tf.unstack(first.ensemble_bias), _folded(second), strict=True)
    flats = [
        batch.second_stage(_first_stage(batch, maps, bias), *weights)
        for batch, maps, bias, weights in members
    ]
    if layout is Plain:
        return _shared_dense_stage(dense, tf.stack(flats))
    own = zip(flats, *map(_folded, dense), strict=True)
    return side_by_side([_dense_stage(flat, weights) for flat, *weights in own])


def _compute(weights: Sequence[Weights], batch: Plain) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns logits and features from the five layers' weights."""
    maps = _first_stage(batch, batch.pool(batch.convolve(weights[0][0])), weights[0][1])
    return _dense_stage(batch.second_stage(maps, *weights[1]), weights[2:])


def _first_stage(batch: Plain, pooled: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(tf.nn.bias_add(pooled, batch.per_filter(bias)))


def _dense_stage(flat: tf.Tensor, weights: Sequence[Weights]) -> tuple[tf.Tensor, tf.Tensor]:
    features = tf.nn.relu(_dense(flat, *weights[0]))
    return _dense(tf.nn.relu(_dense(features, *weights[1])), *weights[2]), features


def _dense(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(tf.matmul(inputs, kernel), bias)


def _shared_convolution(layer: keras.layers.Layer, batch: Plain) -> list[tf.Tensor]:
    """Returns each member's pooled first convolution of grey images, for the price of one.

    With one input channel, a member's convolution is the shared one, c, times a factor s for
    each filter. Pooling s * c gives s * pool(c) where s > 0, and -s * pool(-c) elsewhere.
    Applying the factors as a product or a 1x1 convolution is no faster.
    """
    maps = batch.convolve(layer.kernel)
    highest, lowest = batch.pool(maps), batch.pool(-maps)
    return [
        highest * batch.per_filter(tf.nn.relu(s)) + lowest * batch.per_filter(tf.nn.relu(-s))
        for s in tf.unstack(layer.alpha * layer.gamma)
    ]


def _shared_dense_stage(layers: Sequence[keras.layers.Layer], hidden: tf.Tensor) -> Outputs:
    """Runs the dense layers on `[M, B, F]` with their kernels unfolded.

    That is one large product for a GPU, and an export stores each kernel once, not M times. On a
    CPU, folded kernels are as fast at a batch of 64 and faster at 512.
    """
    activations = []
    for layer in layers:
        inputs, outputs = layer.kernel.shape
        hidden = tf.reshape(hidden * layer.alpha[:, None], [-1, inputs]) @ layer.kernel
        hidden = tf.reshape(hidden, [layer.ensemble_size, -1, outputs]) * layer.gamma[:, None]
        hidden = layer.ensemble_activation(hidden + layer.ensemble_bias[:, None])
        activations.append(hidden)
    return batch_first([activations[-1], activations[0]])


def _weights(layers: Layers) -> list[Weights]:
    return [(layer.kernel, layer.bias) for layer in layers.made.values()]


def _folded(layer: keras.layers.Layer) -> list[Weights]:
    """Returns each member's own kernel and bias."""
    vectors = (tf.unstack(v) for v in (layer.alpha, layer.gamma, layer.ensemble_bias))
    return [
        (layer.kernel * (alpha[:, None] * gamma), bias)
        for alpha, gamma, bias in zip(*vectors, strict=True)
    ]
