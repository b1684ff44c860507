"""Undoes a change of lamp or exposure, by scaling each colour until the belt looks as it did.

The belt is the median of an image's rim. The NumPy and ONNX forms give the same pixels.
"""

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
    pixels = images.reshape(count, side * side, channels)[:, _places(side)]
    return np.sort(pixels, axis=1)[:, pixels.shape[1] // 2]


def matched(images: np.ndarray, belt: Belt) -> np.ndarray:
    """Returns uint8 `[N, H, W, C]` in the light of `belt`."""
    if not belt:
        return images
    gains = (np.array(belt, np.float32) / rim(images).clip(1)).clip(*_GAINS)[:, _guides(belt)]
    return np.rint(images * gains[:, None, None]).clip(0, 255).astype(np.uint8)


def graph(g: Graph, pixels: str, side: int, belt: Belt) -> str:
    """Adds `matched`, for one image's uint8 `pixels` `[side * side, C]`."""
    if not belt:
        return pixels
    places = _places(side)
    edge = g("Transpose", g.cast(g("Gather", pixels, places), np.float32))  # [C, P]
    lower, _ = g.top(edge, len(places) // 2 + 1, largest=False)
    median = g("Max", g("ReduceMax", lower, [1], keepdims=0), 1.0)
    gains = g("Clip", g("Div", np.array(belt, np.float32), median), *_GAINS)
    # By whole rows, since broadcasting over three channels is slow.
    rows = g.cast(g("Reshape", pixels, [side, -1]), np.float32)
    lit = g("Mul", rows, g("Gather", gains, np.tile(_guides(belt), side)))
    return g("Reshape", g("QuantizeLinear", lit, 1.0, np.uint8(0)), [side * side, -1])


def _places(side: int) -> np.ndarray:
    return np.flatnonzero(np.pad(np.zeros((side - 2, side - 2)), 1, constant_values=1))


def _guides(belt: Belt) -> np.ndarray:
    """Returns the channel whose gain each channel takes."""
    return np.where(np.array(belt) >= _LIT, np.arange(len(belt)), np.argmax(belt))
