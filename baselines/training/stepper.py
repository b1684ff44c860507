"""Many Adam steps in one graph call, so that little time goes to Python."""

import numpy as np

from baselines.backend import tf
from baselines.models.network import Network
from baselines.training.compute import Compute
from baselines.training.feed import Feed

STEPS_PER_CALL = 20
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7  # Keras's values.


class Stepper:
    """Trains a network with Adam. Call it with what `batches` drew and the rate of each step.

    Args:
        network: What to train.
        feed: The training data.
        compute: Where and how.
        l2: Factor on the summed squares of all trainable weights but the fast ones.
        label_smoothing: Share of each label that is spread over all classes.
        fast_rate: Factor on the fast weights' learning rate.
    """

    def __init__(
        self,
        network: Network,
        feed: Feed,
        compute: Compute,
        *,
        l2: float = 0.0,
        label_smoothing: float = 0.0,
        fast_rate: float = 1.0,
    ) -> None:
        self._network, self._feed, self._compute = network, feed, compute
        self._l2, self._smoothing, self._fast_rate = l2, label_smoothing, fast_rate
        with tf.device(compute.device):
            self._moments = {
                name: [tf.Variable(tf.zeros_like(weight), trainable=False) for _ in range(2)]
                for name, weight in network.named_variables.items()
                if weight.trainable
            }
        self.graph = tf.function(self._steps, autograph=False, jit_compile=compute.jit_compile)

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """The weights and Adam's moments by name, which are all that a checkpoint needs."""
        return self._network.named_variables | {
            f"adam_{order}/{name}": moment
            for name, pair in self._moments.items()
            for order, moment in enumerate(pair, 1)
        }

    def __call__(
        self, draws: np.ndarray, rates: np.ndarray, done: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes a step for each rate.

        Args:
            draws: `[steps, slots, B]`.
            rates: `[steps]`.
            done: The steps taken before these, for Adam's bias correction.

        Returns:
            Each step's loss `[steps]` and logits `[steps, B, M, K]`.
        """
        most, start, results = self._max_steps(draws), 0, []
        while start < len(rates):
            # XLA compiles each length apart, so what is left after the full calls goes singly.
            singly = self._compute.jit_compile and len(rates) - start < most
            part = slice(start, start + (1 if singly else most))
            with self._compute.stepping():
                outputs = self.graph(*self.arguments(draws[part], rates[part], done + start))
            results.append((outputs, len(rates[part])))
            start = part.stop
        # Only now does the host wait for the device.
        losses, logits = (np.concatenate([o[i].numpy()[:n] for o, n in results]) for i in (0, 1))
        return losses, logits

    def compile(self, draw: np.ndarray) -> None:
        """Builds the graph for steps like `draw` `[slots, B]`, and changes no variable."""
        if not self._compute.jit_compile:
            with self._compute.stepping():
                self.graph(*self.arguments(draw[None][:0], np.zeros(0), 0))
            return
        values, steps = (
            [v.numpy() for v in self.variables.values()],
            self._max_steps(draw[None]) + 1,
        )
        self(np.stack([draw] * steps), np.zeros(steps), 0)
        for variable, value in zip(self.variables.values(), values, strict=True):
            variable.assign(value)

    def arguments(self, draws: np.ndarray, rates: np.ndarray, done: int) -> list[tf.Tensor]:
        """Returns what `graph` takes for one call."""
        t = done + np.arange(1, len(rates) + 1)
        rates = (rates * np.sqrt(1 - _BETA_2**t) / (1 - _BETA_1**t)).astype(np.float32)
        # XLA gets a fixed trip count, or a GPU would report to the host after every step.
        # Otherwise the count is an input, and padding gives all calls one graph.
        fixed = self._compute.jit_compile
        missing = 0 if fixed else self._max_steps(draws) - len(rates)
        rows, *rest = (
            np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1))
            for array in (draws["row"], draws["warp"], draws["light"], draws["outlier"], rates)
        )
        inputs, labels, rows = self._feed.tables(rows)
        count = len(rates) if fixed else tf.constant(len(rates))
        return [inputs, labels, count, *map(tf.constant, [rows, *rest])]

    def _max_steps(self, draws: np.ndarray) -> int:
        return self._feed.max_steps(draws.shape[1] * draws.shape[2], STEPS_PER_CALL)

    def _steps(
        self, inputs: tf.Tensor, labels: tf.Tensor, count: tf.Tensor, *plan: tf.Tensor
    ) -> list[tf.Tensor]:
        shape = [plan[0].shape[-1], self._network.size, self._network.spec.num_classes]
        results = [
            tf.TensorArray(tf.float32, plan[0].shape[0], element_shape=s) for s in ([], shape)
        ]

        def step(i: tf.Tensor, *results: tf.TensorArray) -> list[tf.Tensor]:
            values = self._step(inputs, labels, *(tf.gather(array, i) for array in plan))
            return [i + 1, *(r.write(i, value) for r, value in zip(results, values, strict=True))]

        _, *results = tf.while_loop(lambda i, *_: i < count, step, [0, *results])
        return [result.stack() for result in results]

    def _step(
        self,
        inputs: tf.Tensor,
        labels: tf.Tensor,
        rows: tf.Tensor,
        warp: tf.Tensor,
        light: tf.Tensor,
        outlier: tf.Tensor,
        rate: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        network = self._network
        shards = [
            [
                self._feed.batch(inputs, rows[s, part], warp[s, part], light[s, part])
                for s in range(rows.shape[0])
            ]
            for part in self._compute.shards(network, rows.shape[1], training=True)
        ]
        classes = network.spec.num_classes
        targets = tf.one_hot(tf.gather(labels, tf.transpose(rows)), classes)  # [B, slots, K]
        smoothing = tf.where(tf.transpose(outlier), 1.0, self._smoothing)[..., None]
        targets = targets * (1 - smoothing) + smoothing / classes
        with tf.GradientTape() as tape:
            logits = self._compute.forward(network, shards, training=True).logits
            loss = -tf.reduce_sum(targets * tf.nn.log_softmax(logits))
            loss *= network.loss_scale / rows.shape[1]
        weights = network.trainable_variables
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")

        fast = {weight.ref() for weight in network.fast_weights}
        for weight, gradient, (m, v) in zip(
            weights, gradients, self._moments.values(), strict=True
        ):
            if weight.ref() in fast:
                # Adam normalises a gradient's scale away, so the fast weights need their own rate.
                own_rate = rate * self._fast_rate
            else:
                own_rate = rate
                loss += 2 * self._l2 * tf.nn.l2_loss(weight)
                gradient += 2 * self._l2 * weight
            # The powers are 0 because `rate` holds the bias correction.
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=m.handle,
                v=v.handle,
                beta1_power=0.0,
                beta2_power=0.0,
                lr=own_rate,
                beta1=_BETA_1,
                beta2=_BETA_2,
                epsilon=_EPSILON,
                grad=gradient,
            )
        return loss, logits
