"""Makes a batch from the images in memory and what `batches` drew, inside the compiled step."""

import numpy as np
from numpy.typing import DTypeLike

from baselines.backend import tf
from baselines.training.batches import Augmentation


def make_batch(
    images: tf.Tensor,
    rows: tf.Tensor,
    warp: tf.Tensor,
    light: tf.Tensor,
    how: Augmentation,
    places: DTypeLike = np.float32,
) -> tf.Tensor:
    """Returns float images `[B, H, W, C]` in [0, 1] from all uint8 `images` and B draws.

    `places` is the type in which it works out where a resampled pixel comes from.
    """
    if how.resamples:
        batch = _warped(images, rows, tf.cast(warp, places)) * (1 / 255)
    else:
        batch = _flipped(images, rows, warp) * (1 / 255)
    if how.lighting:
        grid = _grid(images.shape[1]) / images.shape[1]
        gain = light[:, :1] + tf.matmul(light[:, 2:], grid)  # [B, H * W]
        batch = tf.reshape(batch, [*gain.shape, -1]) * gain[..., None] + light[:, 1, None, None]
        batch = tf.clip_by_value(batch, 0.0, 1.0)
    return tf.reshape(batch, [rows.shape[0], *images.shape[1:]])


def _flipped(images: tf.Tensor, rows: tf.Tensor, warp: tf.Tensor) -> tf.Tensor:
    """Picks each image from the batch or its mirror image, which is far cheaper than resampling."""
    count, (_, side, _, channels) = rows.shape[0], images.shape
    batch = tf.gather(images, rows)
    # `tf.reverse` is several times as fast in these shapes as in the images' own.
    up_down = [count, side, side * channels]
    left_right = [count * side, side, channels] if channels > 1 else [count * side, side]
    for shape, sign in (up_down, warp[:, 4]), (left_right, warp[:, 0]):
        batch = tf.reshape(batch, shape)
        both = tf.reshape(tf.concat([batch, tf.reverse(batch, [1])], axis=0), [2 * count, -1])
        batch = tf.gather(both, tf.range(count) + count * tf.cast(sign < 0, tf.int32))
    return tf.cast(batch, tf.float32)


def _warped(images: tf.Tensor, rows: tf.Tensor, warp: tf.Tensor) -> tf.Tensor:
    """Resamples bilinearly, repeating the edge. TensorFlow's own operation has no XLA kernel."""
    count, (_, side, _, channels) = rows.shape[0], images.shape
    pixels = tf.reshape(tf.cast(tf.gather(images, rows), tf.float32), [-1, channels])
    grid = np.vstack([_grid(side), np.full((1, side * side), side, np.float32)])  # [3, H * W]

    def source(matrix_row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        place = tf.cast(tf.matmul(matrix_row, tf.constant(grid, warp.dtype)), tf.float32)
        place = tf.clip_by_value(place + (side - 1) / 2, 0.0, side - 1.0)
        before = tf.minimum(tf.floor(place), side - 2.0)
        return tf.cast(before, tf.int32), tf.reshape(place - before, [-1, 1])

    (x, right), (y, down) = source(warp[:, :3]), source(warp[:, 3:])
    corner = tf.reshape(x + side * y + (side * side * tf.range(count))[:, None], [-1])
    a, b, c, d = (tf.gather(pixels, corner + step) for step in (0, 1, side, side + 1))
    top, bottom = a + (b - a) * right, c + (d - c) * right
    return top + (bottom - top) * down


def _grid(side: int) -> np.ndarray:
    """Returns each pixel's x and y from the centre, as `[2, H * W]`."""
    return np.indices((side, side), np.float32)[::-1].reshape(2, -1) - (side - 1) / 2
