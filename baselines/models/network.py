"""The contract that every ensemble of LeNets meets."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from baselines.backend import tf
from baselines.models.convolutions import Plain

# None stands for the Keras and edward2 layers' own call.
Layout = type[Plain] | None


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a network has to know of its data, and what it does to images before its layers."""

    image_shape: tuple[int, int, int]
    num_classes: int
    standardize: bool = False
    average_flips: bool = False


class Outputs(NamedTuple):
    """Logits `[B, M, K]`, and the first dense layer's activations `[B, bodies, 120]`."""

    logits: tf.Tensor
    features: tf.Tensor


class Network(abc.ABC):
    """M members that map images `[B, H, W, C]` in [0, 1] to logits `[B, M, K]`.

    Attributes:
        spec: The shapes of its input and output.
        size: M.
        bodies: How many sets of hidden activations the members have among them.
        variables: All weights, in the order in which they are stored.
        fast_weights: The rank-1 vectors among them, which have their own rate and no L2 penalty.
        loss_scale: The factor on the sum of the members' losses.
    """

    fast_weights: Sequence[tf.Variable] = ()
    loss_scale = 1.0

    def __init__(self, spec: Spec, size: int, variables: Sequence[tf.Variable]) -> None:
        self.spec, self.size, self.variables = spec, size, list(variables)
        self.bodies = size

    def __call__(self, images: tf.Tensor | np.ndarray) -> tf.Tensor:
        """Returns every member's logits for the same images: floats in [0, 1], or uint8."""
        images = tf.image.convert_image_dtype(tf.convert_to_tensor(images), tf.float32)
        return self.forward([images]).logits

    def forward(
        self, slots: Sequence[tf.Tensor], layout: Layout = Plain, training: bool = False
    ) -> Outputs:
        """Runs the members on one batch of images that all share, or on a batch for each."""
        if self.spec.standardize:
            slots = [_standardized(images) for images in slots]
        average = self.spec.average_flips and not training
        if average:
            slots = [_flipped_four_ways(images) for images in slots]  # [4 * B, H, W, C]
        outputs = self._stock(slots) if layout is None else self._fast(slots, layout)
        if not average:
            return outputs
        return Outputs(*(tf.reduce_mean(tf.reshape(x, [4, -1, *x.shape[1:]]), 0) for x in outputs))

    @property
    def parameters(self) -> int:
        """The number of weights."""
        return sum(variable.shape.num_elements() for variable in self.variables)

    @abc.abstractmethod
    def _stock(self, slots: Sequence[tf.Tensor]) -> Outputs:
        """Calls the layers."""

    @abc.abstractmethod
    def _fast(self, slots: Sequence[tf.Tensor], layout: type[Plain]) -> Outputs:
        """Computes the same from the layers' weights."""


def side_by_side(members: Sequence[tuple[tf.Tensor, tf.Tensor]]) -> Outputs:
    """Joins each member's logits `[B, K]` and features `[B, 120]`."""
    return Outputs(*(tf.stack(parts, axis=1) for parts in zip(*members, strict=True)))


def _flipped_four_ways(images: tf.Tensor) -> tf.Tensor:
    images = tf.concat([images, tf.reverse(images, [2])], axis=0)
    return tf.concat([images, tf.reverse(images, [1])], axis=0)


def _standardized(images: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(images, [-1, np.prod(images.shape[1:])])
    flat -= tf.reduce_mean(flat, axis=1, keepdims=True)
    # A blank image stays blank, instead of its last bit of noise being blown up.
    flat *= tf.math.rsqrt(tf.reduce_mean(flat * flat, axis=1, keepdims=True) + (1 / 255) ** 2)
    return tf.reshape(flat, [-1, *images.shape[1:]])
