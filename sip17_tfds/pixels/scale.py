"""The pixel scale: which values of an image with more than 8 bits are black and white.

A file does not say whether its 16-bit words hold 10, 12 or 16 bits, and a frame's own range cannot
tell, since a dark frame must stay dark. So the scale is settled once, from all training photos.
By default white is 65,535 for integers and 1 for floats. `12bit` changes the first, `0..255` both.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sip17_tfds.errors import DataError

# As None, but a deep TIFF whose 0 is white stays a negative. Format 1 learned from such pixels.
LEGACY = "legacy"

_CAMERA_BITS = (8, 10, 12, 14, 16)
_NUMBER = r"(-?\d{1,12}(?:\.\d{1,12})?)"
# Glare may lie beyond the scale. More than this share means that the camera was set otherwise.
_MAX_CLIPPED = 0.25


class Levels(NamedTuple):
    """The range of an image with more than 8 bits, and that of the bulk of its pixels."""

    low: float
    high: float
    is_float: bool
    bulk_low: float
    bulk_high: float


def check(scale: str | None) -> None:
    """Raises `DataError` unless `scale` is valid."""
    _parse(scale)


def levels(values: np.ndarray) -> Levels:
    """Returns an image's levels, or raises `DataError` if it has none."""
    low, high, sample = *_range(values), values[::3, ::3]
    readings = sample[sample != 0]  # A depth camera writes 0 where it has none.
    bulk = np.percentile(readings, [2, 98]).tolist() if readings.size else (low, high)
    return Levels(low, high, values.dtype.kind == "f", *bulk)


def _range(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        raise DataError(f"float values run from {low} to {high}; replace them, such as by [0, 1]")
    return low, high


def settle(found: Iterable[Levels]) -> str | None:
    """Returns the narrowest usual scale that holds these images, or None if their types' does."""
    found = list(found)
    floats = [each for each in found if each.is_float]
    # Resampling and sharpening overshoot a little.
    if all(low > -0.1 and high < 1.1 for low, high, *_ in floats):
        found = [each for each in found if not each.is_float]
        floats = []
    if not found:
        return None
    low, high = min(each.low for each in found), max(each.high for each in found)
    bits = next((bits for bits in _CAMERA_BITS if high < 2**bits), None)
    if bits and low >= 0 and not floats:
        return None if bits == 16 else f"{bits}bit"
    if bits and high > 16 and low > -0.1 * high:
        return f"0..{2**bits - 1}"
    scale = f"{min(0, math.floor(low))}..{max(1, math.ceil(high))}"
    if max(-low, high) >= 1e11:
        raise DataError(f"Pixel values run from {low:g} to {high:g}; give a --pixel_scale.")
    return scale


def narrower(found: Sequence[Levels], scale: str | None) -> str | None:
    """Returns a range around the images' bulk, if `scale` leaves that under 16 grey levels."""
    bits, span = _parse(scale)
    black, white = span or (0, 1 if found[0].is_float else 2 ** (bits or 16))
    low, high = np.percentile([(each.bulk_low, each.bulk_high) for each in found], [5, 95])
    if not 1e-9 < high - low < (white - black) / 16:
        return None
    digits, margin = max(0, 1 - math.floor(math.log10(high - low))), (high - low) / 2
    return f"{low - margin:.{digits}f}..{high + margin:.{digits}f}"


def to_bytes(values: np.ndarray, scale: str | None = None) -> np.ndarray:
    """Returns uint8 values, by the scale and never by the picture's own range."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return values * np.uint8(255)
    bits, span = _parse(scale)
    low, high = _range(values)
    if span:
        _check_clipping(values, *span, scale)
        gain = np.float32(255 / (span[1] - span[0]))
        shades = (values.astype(np.float32) - np.float32(span[0])) * gain
        return np.rint(shades.clip(0, 255)).astype(np.uint8)
    if values.dtype.kind == "f":
        if not (low > -0.1 and high < 1.1):
            raise DataError(
                f"float values run from {low} to {high}; scale them to [0, 1], "
                "or train with a --pixel_scale such as 0..255"
            )
        return np.rint(values.clip(0, 1) * np.float32(255)).astype(np.uint8)
    # Other integers that all fit in a byte may be 8-bit values or dark 16-bit ones.
    is_word = values.dtype.kind == "u" and values.dtype.itemsize == 2
    if not (bits or is_word or (values.dtype.itemsize == 4 and low >= 0 and 2**8 <= high < 2**16)):
        raise DataError(f"{values.dtype} values have no known range; use uint8, uint16 or floats")
    white = 2 ** (bits or 16) - 1
    if low < 0 or high > white:
        _check_clipping(values, 0, white, scale)
        values = values.clip(0, min(white, int(high)))
    return (values >> ((bits or 16) - 8)).astype(np.uint8)


def _check_clipping(values: np.ndarray, black: float, white: float, scale: str | None) -> None:
    margin = 0.05 * (white - black)
    beyond = np.mean((values < black - margin) | (values > white + margin))
    if beyond > _MAX_CLIPPED:
        raise DataError(
            f"values run from {values.min()} to {values.max()}, and {beyond:.0%} lie beyond the "
            f"pixel scale {scale}; set the camera as in training, or train with a --pixel_scale"
        )


def _parse(scale: str | None) -> tuple[int | None, tuple[float, float] | None]:
    """Returns the scale's bits, or its black and white."""
    if scale is None or scale == LEGACY:
        return None, None
    if (match := re.fullmatch(r"(\d\d?)bit", scale)) and 8 <= int(match[1]) <= 16:
        return int(match[1]), None
    match = re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", scale)
    if match and float(match[1]) < float(match[2]):
        return None, (float(match[1]), float(match[2]))
    raise DataError(
        f"--pixel_scale={scale} is not a scale; use 8bit to 16bit, or black..white as in 0..255."
    )
