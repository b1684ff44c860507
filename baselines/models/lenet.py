"""LeNet-5: conv 6@5x5, pool, conv 16@3x3, pool, dense 120, 84 and K, with ReLU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baselines.backend import keras, tf
from baselines.models.convolutions import FILTERS, KERNEL_SIZES, Plain, pool, pooled_side
from baselines.models.network import Network, Outputs, Spec, side_by_side

UNITS = (120, 84)
Weights = tuple[tf.Tensor, tf.Tensor]  # A layer's kernel and bias.


class LeNets(Network):
    """Separate networks: the single one, a deep ensemble's members, or snapshots.

    Args:
        spec: The shapes of input and output.
        seeds: One for each member's initial weights.
    """

    def __init__(self, spec: Spec, seeds: Sequence[np.random.SeedSequence]) -> None:
        self.members = [build_layers(spec.image_shape, spec.num_classes, seed) for seed in seeds]
        layers = [layer for member in self.members for layer in member]
        super().__init__(spec, len(seeds), variables_of(layers))

    def assign_member(self, member: int, network: Network) -> None:
        """Copies a single network's weights to one member."""
        for own, other in zip(variables_of(self.members[member]), network.variables, strict=True):
            own.assign(other)

    def _stock(self, slots: Sequence[tf.Tensor]) -> Outputs:
        pairs = zip(self.members, for_each(slots, self.size), strict=True)
        return side_by_side([call_layers(layers, images) for layers, images in pairs])

    def _fast(self, slots: Sequence[tf.Tensor], layout: type[Plain]) -> Outputs:
        pairs = zip(self.members, for_each([layout(x) for x in slots], self.size), strict=True)
        return side_by_side([compute(weights_of(layers), batch) for layers, batch in pairs])


def build_layers(
    image_shape: tuple[int, int, int],
    outputs: int,
    seed: np.random.SeedSequence,
    conv: Callable[..., Any] = keras.layers.Conv2D,
    dense: Callable[..., Any] = keras.layers.Dense,
) -> list[keras.layers.Layer]:
    """Returns the five layers, built, with Glorot-uniform kernels drawn from `seed`."""
    layers = [conv(*sizes, activation="relu") for sizes in zip(FILTERS, KERNEL_SIZES, strict=True)]
    layers += [*(dense(units, activation="relu") for units in UNITS), dense(outputs)]
    side, _, channels = image_shape
    inputs = [(side, side, channels), (side, side, FILTERS[0])]
    inputs_flat = (pooled_side(side) ** 2 * FILTERS[1], *UNITS)
    shapes = [*inputs, *((width,) for width in inputs_flat)]
    for layer, shape, state in zip(layers, shapes, seed.generate_state(len(layers)), strict=True):
        layer.kernel_initializer = keras.initializers.GlorotUniform(int(state) // 2)
        layer.build(tf.TensorShape([None, *shape]))
    return layers


def call_layers(layers: Sequence[keras.layers.Layer], images: tf.Tensor) -> Weights:
    """Returns logits and features by the layers' own call."""
    maps = pool(layers[1](pool(layers[0](images))))
    features = layers[2](tf.reshape(maps, [-1, layers[2].kernel.shape[0]]))
    return layers[4](layers[3](features)), features


def compute(weights: Sequence[Weights], batch: Plain) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns logits and features from the five layers' weights."""
    maps = first_stage(batch, batch.pool(batch.convolve(weights[0][0])), weights[0][1])
    return dense_stage(batch.second_stage(maps, *weights[1]), weights[2:])


def first_stage(batch: Plain, pooled: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Activates the pooled first convolution."""
    return tf.nn.relu(tf.nn.bias_add(pooled, batch.per_filter(bias)))


def dense_stage(flat: tf.Tensor, weights: Sequence[Weights]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns logits and features from the three dense layers' weights."""
    features = tf.nn.relu(_dense(flat, *weights[0]))
    return _dense(tf.nn.relu(_dense(features, *weights[1])), *weights[2]), features


def weights_of(layers: Sequence[keras.layers.Layer]) -> list[Weights]:
    """Returns plain layers' kernels and biases."""
    return [(layer.kernel, layer.bias) for layer in layers]


def variables_of(layers: Sequence[keras.layers.Layer]) -> list[tf.Variable]:
    """Returns the layers' variables, in order."""
    return [variable for layer in layers for variable in layer.weights]


def for_each(slots: Sequence[Any], size: int) -> Sequence[Any]:
    """Returns each member's input: its own slot, or the only one."""
    return [slots[0]] * size if len(slots) == 1 else slots


def _dense(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(tf.matmul(inputs, kernel), bias)
