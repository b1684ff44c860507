"""What turns gradients into new weights: the paper's Adam, or a method's own Keras optimiser."""

from collections.abc import Mapping, Sequence

import numpy as np

from baselines.backend import keras, tf
from baselines.errors import UsageError

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7  # Keras's values.


class Adam:
    """Keras's Adam as one fused operation for each weight.

    Attributes:
        variables: Its state, by the names under which a checkpoint stores it.
    """

    def __init__(self, weights: Mapping[str, tf.Variable]) -> None:
        self._weights = weights
        self.variables = {
            f"adam_{order}/{name}": tf.Variable(tf.zeros_like(weight), trainable=False)
            for name, weight in weights.items()
            for order in (1, 2)
        }

    def step_sizes(self, rates: np.ndarray, done: int) -> np.ndarray:
        """Returns what `apply` takes for the learning rates of the steps after `done`."""
        t = done + np.arange(1, len(rates) + 1)
        return rates * np.sqrt(1 - _BETA_2**t) / (1 - _BETA_1**t)

    def apply(self, gradients: Mapping[str, tf.Tensor], sizes: Mapping[str, tf.Tensor]) -> None:
        """Updates each weight with its gradient and its step size."""
        for name, weight in self._weights.items():
            # The powers are 0 because the step size holds the bias correction.
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=self.variables[f"adam_1/{name}"].handle,
                v=self.variables[f"adam_2/{name}"].handle,
                beta1_power=0.0,
                beta2_power=0.0,
                lr=sizes[name],
                beta1=_BETA_1,
                beta2=_BETA_2,
                epsilon=_EPSILON,
                grad=gradients[name],
            )
            if weight.constraint:
                weight.assign(weight.constraint(weight))


class FromKeras:
    """The same contract for a Keras optimiser, with a copy for each group of weights.

    Args:
        optimizer: Its own learning rate is replaced by the method's schedule.
        groups: Weights by name. Those of a group share their rate.
    """

    def __init__(
        self, optimizer: keras.optimizers.Optimizer, groups: Sequence[Mapping[str, tf.Variable]]
    ) -> None:
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise UsageError(
                f"make_optimizer gave a {type(optimizer).__qualname__}; return one of "
                "keras.optimizers, with `keras` from baselines.backend, and not a legacy one."
            )
        config = optimizer.get_config() | {"learning_rate": 0.0, "jit_compile": False}
        self._groups = [(optimizer.from_config(config), group) for group in groups if group]
        self.variables: dict[str, tf.Variable] = {}
        for i, (own, group) in enumerate(self._groups):
            own.build(list(group.values()))
            self.variables |= {f"optimizer_{i}/{j}": v for j, v in enumerate(own.variables)}

    def step_sizes(self, rates: np.ndarray, done: int) -> np.ndarray:
        return rates

    def apply(self, gradients: Mapping[str, tf.Tensor], sizes: Mapping[str, tf.Tensor]) -> None:
        for own, group in self._groups:
            own.learning_rate = sizes[next(iter(group))]
            own.apply_gradients([(gradients[name], weight) for name, weight in group.items()])
