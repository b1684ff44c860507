"""Undoes a change of lamp or exposure, by scaling each colour until the belt looks as it did.

The belt is the median of an image's rim. The NumPy and ONNX forms give the same pixels.
"""

import functools

import cv2
import numpy as np

from sip17_line.backbones.graph import Graph

Belt = tuple[int, ...]  # The level of each channel, or none where the light is left as it is.

_LIT = 40  # A darker channel says too little about the light, and follows the brightest.
_GAINS = np.float32(0.4), np.float32(2.5)
_STEP = 16


def belt_of(images: np.ndarray) -> Belt:
    """Returns the usual belt of uint8 `[N, H, W, C]`, or none if it is too dark to go by."""
    # In steps, so that more photos seldom change it and void the cached features.
    levels = np.median(rim(images), axis=0).astype(int) // _STEP * _STEP
    return tuple(levels.tolist()) if levels.max() >= _LIT else ()


def rim(images: np.ndarray) -> np.ndarray:
    """Returns the median `[N, C]` of each image's outermost pixels."""
    count, side, _, channels = images.shape
    pixels = images.reshape(count, side * side, channels).take(rim_places(side), axis=1)
    return np.sort(pixels, axis=1, kind="stable")[:, pixels.shape[1] // 2]


def gains(images: np.ndarray, belt: Belt) -> np.ndarray:
    """Returns the factors `[N, C]` that bring uint8 `[N, H, W, C]` to the light of `belt`."""
    if not belt:
        return np.ones((len(images), images.shape[-1]), np.float32)
    return (np.array(belt, np.float32) / rim(images).clip(1)).clip(*_GAINS)[:, _guides(belt)]


def relit(image: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Returns uint8 `[H, W, C]` times its gains."""
    table = np.rint(np.arange(256, dtype=np.float32)[:, None, None] * factors).clip(0, 255)
    return cv2.LUT(np.ascontiguousarray(image), table.astype(np.uint8)).reshape(image.shape)


def matched(images: np.ndarray, belt: Belt) -> np.ndarray:
    """Returns uint8 `[N, H, W, C]` in the light of `belt`."""
    if not (belt and len(images)):
        return images
    return np.stack([*map(relit, images, gains(images, belt))])


def gains_graph(g: Graph, pixels: str, side: int, belt: Belt) -> str | None:
    """Adds `gains`, for one image's uint8 `pixels` `[side * side, C]`, unless there is no belt."""
    if not belt:
        return None
    places = rim_places(side)
    edge = g("Transpose", g.cast(g("Gather", pixels, places), np.float32))  # [C, P]
    median = g("Max", median_graph(g, edge, len(places)), 1.0)
    factors = g("Clip", g("Div", np.array(belt, np.float32), median), *_GAINS)
    return g("Gather", factors, _guides(belt))


def relit_graph(g: Graph, image: str, factors: str | None) -> str:
    """Adds `relit`, for uint8 `[1, H, W, C]`."""
    if not factors:
        return image
    # By whole rows, since broadcasting over three channels is slow.
    rows = g.cast(g("Reshape", image, [0, 0, -1]), np.float32)
    lit = g("Mul", rows, g("Tile", factors, g("Shape", image, start=2, end=3)))
    return g("Reshape", g("QuantizeLinear", lit, 1.0, np.uint8(0)), g("Shape", image))


def median_graph(g: Graph, rows: str, count: int) -> str:
    """Adds the median `[C]` of float `rows` `[C, count]`."""
    lower, _ = g.top(rows, count // 2 + 1, largest=False, ordered=False)
    return g("ReduceMax", lower, [1], keepdims=0)


@functools.cache
def rim_places(side: int) -> np.ndarray:
    """Returns where a square's outermost pixels are, among all of them in a row."""
    return np.flatnonzero(np.pad(np.zeros((side - 2, side - 2)), 1, constant_values=1))


def _guides(belt: Belt) -> np.ndarray:
    """Returns the channel whose gain each channel takes."""
    return np.where(np.array(belt) >= _LIT, np.arange(len(belt)), np.argmax(belt))
