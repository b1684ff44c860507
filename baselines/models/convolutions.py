"""LeNet's two convolution stages, in the layout that each kind of hardware is fastest with.

All layouts pool before bias and ReLU, which commute with max-pooling and then touch a quarter of
the values. A stage is split in pieces so that BatchEnsemble's members can share the first one.

On a CPU, im2col products, other tiles and smaller blocks of the batch are no faster than these.
"""

import functools
from collections.abc import Callable

import numpy as np

from baselines.backend import tf

FILTERS = (6, 16)
KERNEL_SIZES = (5, 3)
_AVX2, _AVX512 = ("AVX2", "X86_V3"), ("AVX512F", "X86_V4")  # NumPy 2.4 renamed them.


def pool(maps: tf.Tensor) -> tf.Tensor:
    """Returns the maximum of each 2x2 block."""
    return tf.nn.max_pool2d(maps, 2, 2, "VALID")


class Plain:
    """Images as `[B, H, W, C]`, which GPUs, XLA and LiteRT have good kernels for.

    Several batches are joined along their channels, as MIMO needs.
    """

    def __init__(self, *slots: tf.Tensor) -> None:
        self.images = tf.concat(slots, axis=-1)

    def convolve(self, kernel: tf.Tensor) -> tf.Tensor:
        """Returns the first convolution, before pooling and bias."""
        return tf.nn.conv2d(self.images, kernel, 1, "VALID")

    def pool(self, maps: tf.Tensor) -> tf.Tensor:
        """Pools what `convolve` gave."""
        return pool(maps)

    def per_filter(self, values: tf.Tensor) -> tf.Tensor:
        """Returns one value for each filter in the shape of the last axis of pooled maps."""
        return values

    def second_stage(self, maps: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        """Convolves, pools and activates the first stage's maps, and flattens them to `[B, F]`."""
        maps = tf.nn.relu(pool(tf.nn.conv2d(maps, kernel, 1, "VALID")) + bias)
        return tf.reshape(maps, [-1, np.prod(maps.shape[1:])])


class Tiled(Plain):
    """The batch as one volume `[1, rows, tiles, B, channels]`, for oneDNN on a CPU.

    oneDNN vectorises over channels and loops along a row, and LeNet has few channels and short
    rows. So a tile of 2x4 pixels is moved into the channels, and the batch becomes the row. A
    tile's 48 outputs fill whole vectors. The batch size must be known when the graph is traced.
    """

    def __init__(self, *slots: tf.Tensor) -> None:
        self.slots = len(slots)
        self.batch, side, _, self.channels = slots[0].shape
        self.tiles = side // 4
        rows, side = 2 * self.tiles, 4 * self.tiles

        def tiled(images: tf.Tensor) -> tf.Tensor:
            images = tf.slice(images, [0] * 4, [-1, side, side, -1])
            images = tf.reshape(images, [self.batch, rows, 2, self.tiles, -1])
            return tf.transpose(images, [1, 3, 0, 2, 4])

        # Each slot's tile lies beside the others', which is cheaper than to mix their channels.
        images = tf.stack([tiled(images) for images in slots], axis=2)
        self.images = tf.reshape(images, [1, rows, self.tiles * self.slots, self.batch, -1])

    def convolve(self, kernel: tf.Tensor) -> tf.Tensor:
        # The four pixels that are pooled come first, so that pooling compares whole vectors.
        pixels = [(y, x + pair) for y in (0, 1) for x in (0, 1) for pair in (0, 2)]
        kernel = tf.reshape(_shifted(kernel, pixels, (6, 8)), [8, 3, 2, 2, 4, self.slots, -1, 6])
        kernel = tf.transpose(kernel, [1, 3, 5, 2, 4, 6, 0, 7])
        kernel = tf.reshape(kernel, [3, 2 * self.slots, 8 * self.channels, 8 * FILTERS[0]])
        maps = _convolve(self.images, kernel, self.slots)
        return tf.reshape(maps, [1, maps.shape[1], -1, 2 * FILTERS[0]])

    def pool(self, maps: tf.Tensor) -> tf.Tensor:
        maps = tf.nn.max_pool2d(maps, (1, 4), (1, 4), "VALID")
        return tf.reshape(maps, [-1, self.batch * 2 * FILTERS[0]])  # [rows * tiles, B * 2 * 6]

    def per_filter(self, values: tf.Tensor) -> tf.Tensor:
        return tf.tile(values, [2 * self.batch])

    def second_stage(self, maps: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        maps = tf.reshape(maps, [1, -1, self.tiles - 1, self.batch, 2 * FILTERS[0]])
        kernel = tf.reshape(_shifted(kernel, [(0, 0), (0, 1)], (3, 4)), [2, -1, FILTERS[1]])
        kernel = tf.reshape(tf.transpose(kernel, [1, 0, 2]), [3, 2, -1, 2 * FILTERS[1]])
        maps = _convolve(maps, kernel)
        maps = pool(tf.reshape(maps, [1, maps.shape[1], -1, FILTERS[1]]))
        flat = tf.transpose(tf.reshape(maps, [-1, self.batch, FILTERS[1]]), [1, 0, 2])
        bias = tf.tile(bias, [flat.shape[1]])
        return tf.nn.relu(tf.nn.bias_add(tf.reshape(flat, [self.batch, -1]), bias))


def _convolve(maps: tf.Tensor, kernel: tf.Tensor, slots: int = 1) -> tf.Tensor:
    """Convolves a volume over its rows and tiles, each of which may have several slots."""
    strides = [1, 1, slots, 1, 1]

    @tf.custom_gradient
    def convolve(maps: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            below = tf.nn.conv3d_transpose(upstream, kernel, maps.shape, strides, "VALID")
            return below, tf.reshape(_kernel_gradient(maps, upstream[0], slots), kernel.shape)

        return tf.nn.conv3d(maps, kernel, strides, "VALID"), gradients

    return convolve(maps, kernel[:, :, None])


def _kernel_gradient(maps: tf.Tensor, upstream: tf.Tensor, slots: int) -> tf.Tensor:
    """Convolves the maps with the upstream gradient, with the batch as their channels.

    For so few channels, that is up to twice as fast as oneDNN's own gradient.
    """
    _, rows, _, batch, channels = maps.shape
    maps = tf.transpose(tf.reshape(maps, [-1, batch, channels]), [0, 2, 1])
    if _has(*_AVX512):
        maps = tf.reshape(maps, [1, rows, -1, batch])
        return tf.nn.conv2d(maps, upstream, 1, "VALID", dilations=[1, slots * channels])
    # The same sums. Without AVX-512, the form above runs on reference code.
    maps = tf.reshape(maps, [1, rows, -1, slots * channels, batch])
    return tf.nn.conv3d(maps, upstream[:, :, None], [1] * 5, "VALID")


def _shifted(
    kernel: tf.Tensor, pixels: list[tuple[int, int]], window: tuple[int, int]
) -> tf.Tensor:
    """Returns `[pixels * window, C * F]`: for each pixel, the kernel at its place in a window."""
    side = kernel.shape[0]
    place = [
        np.kron(np.eye(window[0], side, -y, "float32"), np.eye(window[1], side, -x, "float32"))
        for y, x in pixels
    ]
    return tf.matmul(np.concatenate(place), tf.reshape(kernel, [side * side, -1]))


@functools.cache
def best_for_cpu() -> type[Plain]:
    """Returns the layout that this processor has fast kernels for."""
    # TensorFlow has no public way to ask whether oneDNN is on.
    from tensorflow.python.util import _pywrap_util_port

    return Tiled if _has(*_AVX2) and _pywrap_util_port.IsMklEnabled() else Plain


def has_bfloat16() -> bool:
    """Returns whether oneDNN is on, and this processor multiplies in bfloat16."""
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return best_for_cpu() is Tiled and (features.get("AVX512BF16") or features.get("AVX512_SPR"))


def _has(*names: str) -> bool:
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    return bool({*simd.get("baseline", ()), *simd.get("found", ())}.intersection(names))
