"""LeNet's two convolution stages, in the layout that each kind of hardware is fastest with.

All layouts pool before bias and ReLU, which commute with max-pooling and then touch a quarter of
the values. A stage is split in pieces so that BatchEnsemble's members can share the first one.

On a CPU, im2col products, space-to-depth convolutions and smaller blocks of the batch are no faster
than these.
"""

import functools
from collections.abc import Callable

import numpy as np

from baselines.backend import tf

FILTERS = (6, 16)
KERNEL_SIZES = (5, 3)
_LANES = 16  # float32 values in an AVX-512 register, and two AVX2 registers' worth.
_LARGEST_CACHED_BATCH = 256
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
    """The batch as one volume `[1, H, tiles, B, tile * C]`, for oneDNN on a CPU.

    oneDNN vectorises over channels and loops along a row, and LeNet has few channels and short
    rows. So neighbouring columns, a tile, are moved into the channels, and the batch becomes the
    row. The batch size must be known when the graph is traced.
    """

    def __init__(self, *slots: tf.Tensor) -> None:
        self.slots = len(slots)
        self.batch, side, _, self.channels = slots[0].shape
        self.tiles = side // 4
        side = 4 * self.tiles
        images = tf.slice(tf.stack(slots, axis=1), [0] * 5, [-1, -1, side, side, -1])
        images = tf.reshape(images, [self.batch * self.slots, -1, 4 * self.channels])
        images = tf.transpose(images, [1, 0, 2])  # [H * tiles, B * slots, 4 * C]
        self.images = tf.reshape(images, [1, side, self.tiles * self.batch, -1])

    def convolve(self, kernel: tf.Tensor) -> tf.Tensor:
        # Columns 0 and 2 of a tile fill one vector and columns 1 and 3 the next, so that pooling
        # compares whole vectors.
        kernel = _shifted(kernel, (0, 2, 1, 3))
        kernel = tf.reshape(kernel, [-1, 4, self.slots, self.channels * 4 * FILTERS[0]])
        kernel = tf.reshape(tf.transpose(kernel, [0, 2, 1, 3]), [-1, 2 * FILTERS[0]])
        kernel = tf.pad(kernel, [[0, 0], [0, _LANES - 2 * FILTERS[0]]])
        return self._convolve(self.images, tf.reshape(kernel, [KERNEL_SIZES[0], 2, -1, 2 * _LANES]))

    def pool(self, maps: tf.Tensor) -> tf.Tensor:
        maps = tf.reshape(pool(maps), [-1, _LANES])
        # A product drops the padding, because the gradient of a slice is ten times as slow.
        maps = tf.matmul(maps, tf.eye(_LANES, 2 * FILTERS[0]))
        return tf.reshape(maps, [-1, self.batch * 2 * FILTERS[0]])  # [rows * tiles, B * 2 * 6]

    def per_filter(self, values: tf.Tensor) -> tf.Tensor:
        return tf.tile(values, [2 * self.batch])

    def second_stage(self, maps: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        maps = tf.reshape(maps, [1, -1, (self.tiles - 1) * self.batch, 2 * FILTERS[0]])
        kernel = tf.reshape(_shifted(kernel, (0, 1)), [KERNEL_SIZES[1], 2, -1, 2 * FILTERS[1]])
        maps = tf.reshape(pool(self._convolve(maps, kernel)), [-1, self.batch, FILTERS[1]])
        flat = tf.reshape(tf.transpose(maps, [1, 0, 2]), [self.batch, -1])
        return tf.nn.relu(tf.nn.bias_add(flat, tf.tile(bias, [maps.shape[0]])))

    def _convolve(self, maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        # A dilated 2D convolution is no faster, and without AVX-512 it runs on reference code.
        maps = tf.reshape(maps, [1, maps.shape[1], -1, self.batch, maps.shape[-1]])
        maps = (_conv3d if _has(*_AVX512) else _conv3d_for_avx2)(maps, kernel[:, :, None])
        return tf.reshape(maps, [1, maps.shape[1], -1, _LANES])


class Paired(Tiled):
    """Tiles of two columns in the usual layout, for as many channels as a large MIMO has.

    They fill a vector as they are, and a narrow tile multiplies fewer zeros. The second stage is
    `Tiled`'s.
    """

    MIN_CHANNELS = 6

    def __init__(self, *slots: tf.Tensor) -> None:
        self.batch, side, _, channels = slots[0].shape
        self.tiles = side // 4
        side = 4 * self.tiles
        images = tf.slice(tf.stack(slots, axis=1), [0] * 5, [-1, -1, side, side, -1])
        images = tf.reshape(images, [self.batch, len(slots), side * side, channels])
        self.images = tf.reshape(
            tf.transpose(images, [0, 2, 1, 3]), [self.batch, side, side // 2, -1]
        )

    def convolve(self, kernel: tf.Tensor) -> tf.Tensor:
        if not _has(*_AVX512):  # One column's filters fill an AVX2 register.
            images = tf.reshape(self.images, [self.batch, 4 * self.tiles, -1, kernel.shape[2]])
            # Not `tf.pad`: TensorFlow takes it for the images' padding, and aborts.
            kernel = tf.tensordot(kernel, tf.eye(FILTERS[0], _LANES // 2), 1)
            return tf.nn.conv2d(images, kernel, 1, "VALID")
        kernel = tf.pad(_shifted(kernel, (0, 1), 3), [[0, 0]] * 4 + [[0, _LANES // 2 - FILTERS[0]]])
        kernel = tf.reshape(kernel, [KERNEL_SIZES[0], 3, -1, _LANES])
        maps = tf.nn.conv2d(self.images, kernel, 1, "VALID")
        return tf.reshape(maps, [self.batch, maps.shape[1], -1, _LANES // 2])

    def pool(self, maps: tf.Tensor) -> tf.Tensor:
        maps = tf.matmul(tf.reshape(pool(maps), [-1, _LANES // 2]), tf.eye(_LANES // 2, FILTERS[0]))
        maps = tf.transpose(tf.reshape(maps, [self.batch, -1, 2 * FILTERS[0]]), [1, 0, 2])
        return tf.reshape(maps, [-1, self.batch * 2 * FILTERS[0]])


def _conv3d(maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.nn.conv3d(maps, kernel, [1] * 5, "VALID")


@tf.custom_gradient
def _conv3d_for_avx2(maps: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Gives `_conv3d` a kernel gradient that is up to twice as fast as oneDNN's own for AVX2."""

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if maps.shape[3] <= _LARGEST_CACHED_BATCH:
            # It is itself a convolution, of the maps with the upstream gradient over the batch.
            own = _conv3d(tf.transpose(maps, [0, 1, 2, 4, 3]), upstream[0][:, :, None])
        else:
            usual, above = (tf.transpose(x[0], [2, 0, 1, 3]) for x in (maps, upstream))
            shape = kernel.shape[:2] + kernel.shape[3:]
            own = tf.compat.v1.nn.conv2d_backprop_filter(usual, shape, above, [1] * 4, "VALID")
        below = tf.nn.conv3d_transpose(upstream, kernel, maps.shape, 1, "VALID")
        return below, tf.reshape(own, kernel.shape)

    return _conv3d(maps, kernel), gradients


def _shifted(kernel: tf.Tensor, columns: tuple[int, ...], tiles: int = 2) -> tf.Tensor:
    """Returns a copy of `kernel` for each column of a tile, in a window of so many tiles."""
    place = [np.eye(kernel.shape[1], tiles * len(columns), column, "float32") for column in columns]
    return tf.einsum("jkw,hkcf->hwcjf", np.stack(place), kernel)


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
