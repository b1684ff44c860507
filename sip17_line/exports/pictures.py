"""How a picture of a part looks: its light, focus, size and noise."""

import math

import numpy as np
from PIL import Image

# Each measure is a logarithm, so a change is a ratio. These are the least changes that matter.
MEASURES = {
    "brightness": 0.06,
    "sharpness": 0.2,
    "size": 0.08,
    "side": 0.08,
    "colour": 0.1,
    "noise": 0.4,
}

_SIDE = 160  # Pictures are measured at no more than this many cells a side.
_COARSE = 6  # An edge is sharp if it rises as far in one cell as in this many.


def measure(picture: Image.Image) -> np.ndarray:
    """Returns the `MEASURES` of an 8-bit picture of one part, in their order."""
    factor = -(-max(picture.size) // _SIDE)
    full = picture.convert("L")
    grey = np.asarray(full.reduce(factor), np.float32)
    few = grey[::2, ::2]
    # The bright end is the backdrop or the highlights, so a run of dark parts leaves it alone.
    brightness = _quantile(few, 0.9) + 1
    backdrop = _quantile(np.concatenate([few[0], few[-1], few[:, 0], few[:, -1]]), 0.5)
    apart = abs(few - backdrop)
    covered = np.count_nonzero(apart >= 0.35 * _quantile(apart, 0.98)) / apart.size
    side = math.sqrt(picture.width * picture.height)
    sharpness = (_edges(grey, 1) / _edges(grey, _COARSE)) ** 0.25
    size, noise = side * math.sqrt(covered), _noise(np.asarray(full), 3 * factor)
    return np.log([brightness, sharpness, size, side, _warmth(picture), noise])


def _warmth(picture: Image.Image) -> float:
    """Returns red over blue at the bright end, which is the colour of the lamp."""
    dots = np.asarray(picture.resize((20, 20), Image.Resampling.NEAREST).convert("RGB"))
    return (_quantile(dots[..., 0], 0.9) + 1) / (_quantile(dots[..., 2], 0.9) + 1)


def _noise(grey: np.ndarray, step: int) -> float:
    """Returns the mean diagonal difference in blocks of 2x2 pixels, without those on edges."""
    upper, lower = grey[:-1:step].astype(np.int16), grey[1::step]
    down = upper - lower
    values = np.sort(abs(down[:, :-1:step] - down[:, 1::step]), axis=None)
    flat = values[: 3 * values.size // 4]
    return 0.25 + int(flat.sum()) / max(flat.size, 1)


def _quantile(values: np.ndarray, share: float) -> float:
    rank = int(share * (values.size - 1))  # Ten times as fast as `np.quantile` at this size.
    return float(np.partition(values, rank, axis=None)[rank])


def _edges(grey: np.ndarray, step: int) -> float:
    """Returns the sum of the differences' fourth powers, in which edges count and noise hardly."""
    down, across = grey[step:, ::2] - grey[:-step, ::2], grey[::2, step:] - grey[::2, :-step]
    return 1 + sum(float(np.square(np.square(d)).sum()) for d in (down, across))


def chroma(picture: Image.Image) -> float:
    """Returns how far apart the channels are where the picture has most colour, 0 to 255."""
    dots = np.asarray(picture.resize((20, 20), Image.Resampling.NEAREST).convert("RGB"))
    return float(np.ptp(dots, axis=-1).max())
