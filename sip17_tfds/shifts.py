"""Shifted data: known parts as a worse camera, or a worse day, would show them."""

import numpy as np
from scipy import ndimage

from sip17_tfds.errors import DataError

KINDS = ("blur", "noise", "lighting", "occlusion")
SEVERITIES = (1, 2, 3, 4, 5)

_CHUNK_VALUES = 2**22  # Bounds the float copy.


def corrupt(images: np.ndarray, kind: str, severity: int, seed: int = 0) -> np.ndarray:
    """Returns a shifted copy of some images.

    One seed makes the same draws at every severity, so that only their strength changes.

    Args:
        images: uint8 `[N, H, W, C]`.
        kind: One of `KINDS`.
        severity: One of `SEVERITIES`, from slight to severe.
        seed: Fixes the noise, the light and the place of the occlusion.

    Raises:
        DataError: If the kind, the severity or the array is not as above.
    """
    if kind not in KINDS:
        raise DataError(f"Shift {kind!r} is unknown; use {', '.join(KINDS)}.")
    if severity not in SEVERITIES:
        raise DataError(f"Severity {severity} is out of range; use 1 to {SEVERITIES[-1]}.")
    if images.ndim != 4 or images.dtype != np.uint8:
        raise DataError(f"Cannot shift {images.dtype} {images.shape}; pass uint8 [N, H, W, C].")
    shift = {"blur": _blur, "noise": _noise, "lighting": _lighting, "occlusion": _occlusion}[kind]
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    result = np.empty_like(images)
    step = max(1, _CHUNK_VALUES // int(np.prod(images.shape[1:])))
    for start in range(0, len(images), step):
        shifted = shift(images[start : start + step] / np.float32(255), severity, rng)
        result[start : start + step] = np.rint(shifted.clip(0, 1) * 255)
    return result


def _blur(images: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """A lens out of focus: a Gaussian whose sigma is 1/80 of the side for each step."""
    sigma = severity * images.shape[1] / 80
    return ndimage.gaussian_filter(images, sigma, mode="nearest", axes=(1, 2))


def _noise(images: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Sensor noise: Gaussian, with a sigma of 4% of the range for each step."""
    return images + 0.04 * severity * rng.standard_normal(images.shape, np.float32)


def _lighting(images: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """A lamp brighter or dimmer by 0.2 stops for each step, and as uneven from centre to edge."""
    count, height, width, _ = images.shape
    sign = rng.choice([-1, 1], (count, 1, 1, 1))
    angle = rng.uniform(0, 2 * np.pi, (count, 1, 1, 1))
    y, x = np.linspace(-1, 1, height)[:, None, None], np.linspace(-1, 1, width)[:, None]
    return images * 2 ** (0.2 * severity * (sign + np.cos(angle) * x + np.sin(angle) * y))


def _occlusion(images: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Something in the way: a grey square near the middle, a tenth of the side for each step."""
    count, height, width, _ = images.shape
    row, column = rng.uniform(0.25, 0.75, (2, count, 1, 1, 1))
    y = (np.arange(height)[:, None, None] + 0.5) / height
    x = (np.arange(width)[:, None] + 0.5) / width
    hidden = (abs(y - row) < severity / 20) & (abs(x - column) < severity / 20)
    return np.where(hidden, rng.uniform(0.2, 0.8, (count, 1, 1, 1)), images)
