"""The loss of the paper's methods."""

from baselines.backend import tf
from baselines.models.network import Outputs


def cross_entropy(outputs: Outputs, targets: tf.Tensor) -> tf.Tensor:
    """Returns `[B, M]` in nats, for target distributions `[B, M, K]` or `[B, 1, K]`."""
    return -tf.reduce_sum(targets * tf.nn.log_softmax(outputs.logits), axis=-1)
