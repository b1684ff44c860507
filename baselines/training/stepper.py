"""Many training steps in one graph call, so that little time goes to Python."""

from collections.abc import Callable, Sequence

import numpy as np

from baselines.backend import keras, tf
from baselines.errors import UsageError
from baselines.models import penalties
from baselines.models.network import Network, Outputs, joined
from baselines.training import optimizers
from baselines.training.compute import Compute
from baselines.training.feed import Feed
from baselines.training.losses import cross_entropy

STEPS_PER_CALL = 20


class Stepper:
    """Trains a network. Call it with what `batches` drew and the rate of each step.

    Args:
        network: What to train.
        feed: The training data.
        compute: Where and how.
        member_losses: From outputs and targets to a loss `[B, M]`.
        optimizer: In place of Adam.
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
        member_losses: Callable[[Outputs, tf.Tensor], tf.Tensor] = cross_entropy,
        optimizer: keras.optimizers.Optimizer | None = None,
        l2: float = 0.0,
        label_smoothing: float = 0.0,
        fast_rate: float = 1.0,
    ) -> None:
        self._network, self._feed, self._compute = network, feed, compute
        self._member_losses = member_losses
        self._l2, self._smoothing, self._fast_rate = l2, label_smoothing, fast_rate
        self._weights = {name: w for name, w in network.named_variables.items() if w.trainable}
        fast = {weight.ref() for weight in network.fast_weights}
        self._fast = {name: w for name, w in self._weights.items() if w.ref() in fast}
        self._slow = {name: w for name, w in self._weights.items() if w.ref() not in fast}
        with tf.device(compute.device):
            self._optimizer = (
                optimizers.Adam(self._weights)
                if optimizer is None
                else optimizers.FromKeras(optimizer, [self._slow, self._fast])
            )
        self.graph = tf.function(self._steps, autograph=False, jit_compile=compute.jit_compile)

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """The weights and the optimiser's state by name, which are all that a checkpoint needs."""
        return self._network.named_variables | self._optimizer.variables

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
        rates = self._optimizer.step_sizes(rates, done).astype(np.float32)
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
            loss, logits = self._loss(shards, targets)
        gradients = tape.gradient(loss, self._weights, unconnected_gradients="zero")
        for name, weight in self._slow.items():
            loss += 2 * self._l2 * tf.nn.l2_loss(weight)
            gradients[name] += 2 * self._l2 * weight
        # Adam normalises a gradient's scale away, so the fast weights need their own rate.
        rates = dict.fromkeys(self._slow, rate) | dict.fromkeys(self._fast, rate * self._fast_rate)
        self._optimizer.apply(gradients, rates)
        return loss, logits

    def _loss(
        self, shards: Sequence[Sequence[tf.Tensor]], targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the method's loss with the layers' own, and the logits."""
        network, count, parts, added = self._network, targets.shape[0], [], []
        for slots in shards:
            with penalties.collecting() as found:
                parts.append(network.forward(slots, self._compute.layout, training=True))
            added += [tf.reduce_sum(loss) * (slots[0].shape[0] / count) for loss in found.losses()]
        outputs = joined(parts)
        losses = self._member_losses(outputs, targets)
        if not losses.shape.is_compatible_with([count, network.size]):
            raise UsageError(
                f"member_losses gave shape {losses.shape}; return [{count}, {network.size}], a "
                "loss for each image and member."
            )
        return sum(added, tf.reduce_sum(losses) * (network.loss_scale / count)), outputs.logits
