"""The contract that every ensemble meets, whatever its method and architecture."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from baselines.backend import keras, tf
from baselines.models.architectures import Architecture
from baselines.models.architectures.lenet import LeNet
from baselines.models.convolutions import Plain

if TYPE_CHECKING:
    from baselines.models.frozen import Frozen

# How a fast path lays out its images. None stands for the Keras and edward2 layers' own call.
Layout = type[Plain] | None


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a network has to know of its data, what it does to images first, and its layers."""

    image_shape: tuple[int, int, int]
    num_classes: int
    standardize: bool = False
    average_flips: bool = False
    architecture: Architecture = dataclasses.field(default_factory=LeNet)
    backbone: "Frozen | None" = None

    def blank(self, count: int = 1) -> tf.Tensor:
        """Returns a batch of the architecture's input, on which its layers can be made."""
        return tf.zeros([count, *([self.backbone.width] if self.backbone else self.image_shape)])


class Outputs(NamedTuple):
    """Logits `[B, M, K]`, and the architecture's features `[B, bodies, F]`."""

    logits: tf.Tensor
    features: tf.Tensor


class Network:
    """M members that map images `[B, H, W, C]` in [0, 1] to logits `[B, M, K]`.

    A subclass makes its weights and gives `compute`.

    Attributes:
        spec: The shapes of its input and output.
        size: M.
        bodies: How many sets of hidden activations the members have among them.
        named_variables: All weights under the names by which they are stored. Some, such as batch
            normalisation's statistics, are not trainable.
        fast_weights: The rank-1 vectors among them, which have their own rate and no L2 penalty.
        loss_scale: The factor on the sum of the members' losses.
    """

    fast_weights: Sequence[tf.Variable] = ()
    loss_scale = 1.0

    def __init__(
        self, spec: Spec, size: int, variables: Mapping[str, tf.Variable] | Sequence[tf.Variable]
    ) -> None:
        self.spec, self.size, self.bodies = spec, size, size
        self.named_variables = named(variables, "weight")
        self.variables = list(self.named_variables.values())

    def __call__(self, images: tf.Tensor | np.ndarray, training: bool = False) -> tf.Tensor:
        """Returns every member's logits for the same images: floats in [0, 1], or uint8."""
        images = tf.image.convert_image_dtype(tf.convert_to_tensor(images), tf.float32)
        return self.forward([images], training=training).logits

    def forward(
        self, slots: Sequence[tf.Tensor], layout: Layout = Plain, training: bool = False
    ) -> Outputs:
        """Runs the members on one batch of images that all share, or on a batch for each.

        In place of images, a backbone's cached features `[B, F]` or `[B, views, F]` will do.
        """
        average = self.spec.average_flips and not training
        slots = [self._prepared(x, average) for x in slots]  # [4 * B, ...] to average.
        outputs = self.compute(slots, layout, training)
        if not average:
            return outputs
        return Outputs(*(tf.reduce_mean(tf.reshape(x, [4, -1, *x.shape[1:]]), 0) for x in outputs))

    def compute(self, slots: Sequence[tf.Tensor], layout: Layout, training: bool) -> Outputs:
        """Applies the layers to one batch that all members share, or to a batch for each."""
        # A subclass may give these two instead, if it acts the same in training.
        return self._stock(slots) if layout is None else self._fast(slots, layout)

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        """All that a trained network needs: its own weights, and its backbone's scales."""
        return self.named_variables | getattr(self.spec.backbone, "named_variables", {})

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        """The weights that gradients change."""
        return [variable for variable in self.variables if variable.trainable]

    @property
    def parameters(self) -> int:
        """The number of trainable weights."""
        return sum(variable.shape.num_elements() for variable in self.trainable_variables)

    def keras_model(self) -> keras.Model:
        """Returns a Keras model on the same weights, from images in [0, 1] to logits."""
        images = keras.Input(self.spec.image_shape, name="images")
        return keras.Model(images, _AsLayer(self)(images))

    def _prepared(self, x: tf.Tensor, four_flips: bool) -> tf.Tensor:
        if x.shape.rank == 3:
            return tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, x.shape[-1]])
        if x.shape.rank == 4:
            x = _standardized(x) if self.spec.standardize else x
            x = _flipped_four_ways(x) if four_flips else x
            x = self.spec.backbone(x) if self.spec.backbone else x
        return x

    def _stock(self, slots: Sequence[tf.Tensor]) -> Outputs:
        raise NotImplementedError(f"{type(self).__name__} must give `compute`.")

    def _fast(self, slots: Sequence[tf.Tensor], layout: type[Plain]) -> Outputs:
        return self._stock(slots)


class _AsLayer(keras.layers.Layer):
    def __init__(self, network: Network) -> None:
        super().__init__(name="logits")
        self._network, self._tracked = network, [*network.stored_variables.values()]

    @tf.autograph.experimental.do_not_convert
    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self._network(images, bool(training))


def named(
    variables: Mapping[str, tf.Variable] | Sequence[tf.Variable], stem: str
) -> dict[str, tf.Variable]:
    """Returns variables by name. Those that have none are numbered."""
    if isinstance(variables, Mapping):
        return dict(variables)
    return {f"{stem}_{i}": variable for i, variable in enumerate(variables)}


def for_each(slots: Sequence[Any], size: int) -> Sequence[Any]:
    """Returns each member's input: its own slot, or the only one."""
    return [slots[0]] * size if len(slots) == 1 else slots


def side_by_side(members: Sequence[tuple[tf.Tensor, tf.Tensor]]) -> Outputs:
    """Joins each member's logits `[B, K]` and features `[B, F]`."""
    return Outputs(*(tf.stack(parts, axis=1) for parts in zip(*members, strict=True)))


def joined(parts: Sequence[Outputs]) -> Outputs:
    """Joins the outputs for the parts of a batch."""
    return Outputs(*(tf.concat(part, axis=0) for part in zip(*parts, strict=True)))


def batch_first(outputs: Sequence[tf.Tensor]) -> Outputs:
    """Turns logits and features from `[M, B, ...]` to `[B, M, ...]`."""
    return Outputs(*(tf.transpose(x, [1, 0, 2]) for x in outputs))


def _flipped_four_ways(images: tf.Tensor) -> tf.Tensor:
    images = tf.concat([images, tf.reverse(images, [2])], axis=0)
    return tf.concat([images, tf.reverse(images, [1])], axis=0)


def _standardized(images: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(images, [-1, np.prod(images.shape[1:])])
    flat -= tf.reduce_mean(flat, axis=1, keepdims=True)
    # A blank image stays blank, instead of its last bit of noise being blown up.
    flat *= tf.math.rsqrt(tf.reduce_mean(flat * flat, axis=1, keepdims=True) + (1 / 255) ** 2)
    return tf.reshape(flat, [-1, *images.shape[1:]])
