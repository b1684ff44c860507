"""The plain layers that a method hands to an architecture. A subclass hands it another kind."""

import collections
import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from baselines.backend import keras, tf
from baselines.models import penalties

Make = Callable[..., keras.layers.Layer]
_WIDEST_BLOCK = 16  # Of channels, in oneDNN.


class Layers:
    """One network's layers. Each is made in the first pass, and found again by its place.

    Args:
        outputs: The number of logits.
        seed: For the initial kernels, which are Glorot-uniform.

    Attributes:
        made: The Keras layers by name: `conv_0`, `conv_1`, `dense_0` and so on.
        training: Whether this pass trains.
    """

    def __init__(self, outputs: int, seed: np.random.SeedSequence) -> None:
        self.outputs, self.seed, self.training = outputs, seed, False
        self.made: dict[str, keras.layers.Layer] = {}
        self._calls: collections.Counter[str] = collections.Counter()

    def begin(self, training: bool, **attributes: Any) -> Self:
        """Returns the same layers with these `attributes`, ready for one pass."""
        fresh = copy.copy(self)
        fresh.training, fresh._calls = training, collections.Counter()
        vars(fresh).update(attributes)
        return fresh

    @property
    def place(self) -> int:
        """The number of the latest convolution or dense layer of this pass, from 0."""
        return sum(self._calls[kind] for kind in ("conv", "dense", "logits")) - 1

    def conv(self, x: tf.Tensor, filters: int, kernel_size: int, **options: Any) -> tf.Tensor:
        """Applies a convolution, with the options of Keras's `Conv2D`."""
        if np.max(kernel_size) == 1 and x.shape[-1] % _WIDEST_BLOCK:
            # With strides, oneDNN's kernel gradient overruns a buffer here (its issue 6035).
            down, across = np.broadcast_to(options.pop("strides", 1), 2).tolist()
            x = x[:, ::down, ::across] if down * across > 1 else x
        return self.with_kernel("conv", x, self.make_conv, filters, kernel_size, **options)

    def dense(self, x: tf.Tensor, units: int, **options: Any) -> tf.Tensor:
        """Flattens each example and applies a dense layer, with the options of Keras's `Dense`."""
        return self.with_kernel("dense", self.flatten(x), self.make_dense, units, **options)

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        """Applies the last layer."""
        return self.with_kernel("logits", self.flatten(x), self.make_dense, self.outputs)

    def norm(self, x: tf.Tensor) -> tf.Tensor:
        """Applies batch normalisation, with Uncertainty Baselines' constants."""
        make = functools.partial(keras.layers.BatchNormalization, momentum=0.9, epsilon=1e-5)
        return self.other(x, make, "norm")

    def other(self, x: tf.Tensor, make: Make, kind: str = "other") -> tf.Tensor:
        """Applies the Keras layer that `make()` gives, which no method replaces."""
        return self.find(kind, make)(x, training=self.training)

    @staticmethod
    def flatten(x: tf.Tensor) -> tf.Tensor:
        """Returns each example as a vector."""
        return x if x.shape.rank == 2 else tf.reshape(x, [-1, x.shape[1:].num_elements()])

    def make_conv(self, *sizes: int, **options: Any) -> keras.layers.Layer:
        """Returns a convolution of this kind."""
        return keras.layers.Conv2D(*sizes, **options)

    def make_dense(self, *sizes: int, **options: Any) -> keras.layers.Layer:
        """Returns a dense layer of this kind."""
        return keras.layers.Dense(*sizes, **options)

    def apply(self, layer: keras.layers.Layer, x: tf.Tensor) -> tf.Tensor:
        """Calls a layer that `make_conv` or `make_dense` gave."""
        return layer(x)

    def with_kernel(
        self, kind: str, x: tf.Tensor, make: Make, *sizes: int, **options: Any
    ) -> tf.Tensor:
        """Applies the next layer of a kind, whose initial kernel has a seed of its own."""

        def seeded() -> keras.layers.Layer:
            state = int(self.seed.generate_state(len(self.made) + 1)[-1])
            initializer = keras.initializers.GlorotUniform(state // 2)
            return make(*sizes, **{"kernel_initializer": initializer} | options)

        # Here, since a method may apply a layer without calling it.
        regularizer = keras.regularizers.get(options.pop("activity_regularizer", None))
        x = self.apply(self.find(kind, seeded), x)
        if regularizer:
            self.add_loss(regularizer(x) / tf.cast(tf.shape(x)[0], x.dtype))
        return x

    def add_loss(self, loss: tf.Tensor) -> None:
        """Adds a mean over this pass's images to what training minimises."""
        penalties.current().others.append(loss)

    def find(self, kind: str, make: Make) -> keras.layers.Layer:
        """Returns the next layer of a kind, which the first pass makes."""
        name = f"{kind}_{self._calls[kind]}"
        self._calls[kind] += 1
        if name not in self.made:
            self.made[name] = make()
        penalties.current().layers[self.made[name]] = None
        return self.made[name]

    def named_variables(self, prefix: str = "") -> dict[str, tf.Variable]:
        """Returns all weights, under names such as `conv_0/kernel`."""
        named = {}
        for layer_name, layer in self.made.items():
            for variable in layer.non_trainable_weights:
                variable._trainable = False  # Keras freezes a layer, and the step asks a variable.
            for variable in layer.weights:
                # Keras's own prefix counts all layers of the process, so it would not repeat.
                name = f"{prefix}{layer_name}/{variable.name.rpartition('/')[2].partition(':')[0]}"
                while name in named:
                    name += "_"
                named[name] = variable
        return named
