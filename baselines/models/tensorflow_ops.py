"""A backbone as TensorFlow operations, which convert to a SavedModel and to LiteRT."""

from collections.abc import Sequence

import numpy as np

from baselines.backend import tf
from sip17_line.backbones.weights import Backbone


def forward(backbone: Backbone, images: tf.Tensor) -> tf.Tensor:
    """Returns the features `[B, F]` of grey or RGB `[B, H, W, C]` in [0, 1].

    They are those of `Extractor.of(backbone, ...)`. The weights become constants of the graph.
    """
    images = tf.concat([images] * 3, axis=-1) if images.shape[-1] == 1 else images
    return backbone(_TensorFlow(), images, images.shape[1])


class _TensorFlow:
    """Implements `ops.Ops`, with channels last."""

    relu = staticmethod(tf.nn.relu)
    gelu = staticmethod(tf.nn.gelu)
    add = staticmethod(tf.add)

    def maps(self, images: tf.Tensor, mean: np.ndarray, std: np.ndarray) -> tf.Tensor:
        return (images - mean) / std

    def conv(
        self, x: tf.Tensor, kernel: np.ndarray, bias: np.ndarray, stride: int, pad: int
    ) -> tf.Tensor:
        return tf.nn.conv2d(_padded(x, pad), kernel.transpose(2, 3, 1, 0), stride, "VALID") + bias

    def max_pool(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.max_pool2d(_padded(x, 1), 3, 2, "VALID")

    def tokens(self, x: tf.Tensor, positions: np.ndarray) -> tf.Tensor:
        patches = tf.reshape(x, [-1, len(positions) - 1, x.shape[-1]])
        return tf.pad(patches, [[0, 0], [1, 0], [0, 0]]) + positions

    def dense(self, x: tf.Tensor, kernel: np.ndarray, bias: np.ndarray) -> tf.Tensor:
        return tf.matmul(x, kernel) + bias

    def layer_norm(
        self, x: tf.Tensor, scale: np.ndarray, bias: np.ndarray, epsilon: float
    ) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + epsilon) * scale + bias

    def attention(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, heads: int, dim: int
    ) -> tf.Tensor:
        count = query.shape[1]
        query, key, value = (
            tf.transpose(tf.reshape(x, [-1, count, heads, dim]), [0, 2, 1, 3])
            for x in (query, key, value)
        )
        mixed = tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value  # [B, heads, T, dim]
        return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, count, heads * dim])

    def mean_of_maps(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(x, [1, 2])

    def mean_of_tokens(self, x: tf.Tensor, start: int, stop: int) -> tf.Tensor:
        return tf.reduce_mean(x[:, start:stop], 1)

    def concat(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(parts), axis=-1)


def _padded(x: tf.Tensor, pad: int) -> tf.Tensor:
    # On both sides, as PyTorch does. "SAME" pads one side more at stride 2.
    return tf.pad(x, [[0, 0], [pad, pad], [pad, pad], [0, 0]]) if pad else x
