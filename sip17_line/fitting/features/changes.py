"""Varied copies of the network's input, uint8 `[H, W, C]`: what another day or part might show."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sip17_line.exports.inputs import Measured
from sip17_line.fitting.features import light

Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]

_BLACK = 8  # Added before a ratio is taken.


class Copy(NamedTuple):
    """Makes a changed copy of an image, which its pixels and `number` seed.

    Its features are cached under `name`, which must tell it from every other copy.
    """

    name: str
    changes: Sequence[Change]
    number: int = 0

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Returns the image after each change in turn."""
        for change in self.changes:
            rng = np.random.default_rng([zlib.crc32(image.tobytes()), self.number])
            image = np.rint(change(image, rng)).clip(0, 255).astype(np.uint8).reshape(image.shape)
        return image


def _blurred(image: np.ndarray, share: float) -> np.ndarray:
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), share * len(image))


def _noise(image: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    is_grey = (image == image[..., :1]).all()  # Such a camera's noise has no colour either.
    shape = (*image.shape[:2], 1) if is_grey else image.shape
    # A sensor's noise is coarser than the input's pixels where the photo was enlarged.
    grain = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (3, 3), rng.uniform(0.1, 0.7))
    return (sigma / grain.std() * grain).reshape(shape)


def _compressed(image: np.ndarray, quality: float) -> np.ndarray:
    _, file = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, round(quality)])
    return np.reshape(cv2.imdecode(file, cv2.IMREAD_UNCHANGED), image.shape)  # type: ignore[arg-type]


def _in_photo(image: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Changes the photo, and not the plain canvas around it."""
    rows = np.flatnonzero((image != image[:, :1]).any(axis=(1, 2)))
    columns = np.flatnonzero((image != image[:1]).any(axis=(0, 2)))
    result = image.astype(np.float32)
    if len(rows) > 1 and len(columns) > 1:
        photo = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        result[photo] = change(image[photo])
    return result


def _noisy(image: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return _in_photo(image, lambda photo: photo + _noise(photo, sigma, rng))


def _warped(image: np.ndarray, degrees: float, zoom: float) -> np.ndarray:
    side = len(image)
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, degrees, zoom)
    if not degrees:
        return cv2.warpAffine(
            image, matrix, (side, side), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
        )
    belt = light.rim(image[None])[0].tolist()
    return cv2.warpAffine(image, matrix, (side, side), None, cv2.INTER_CUBIC, borderValue=belt)


def _warmer(image: np.ndarray, share: float, _: np.random.Generator) -> np.ndarray:
    return image * (1 - share * np.array([0, 0.5, 1] if image.shape[-1] == 3 else [0.5]))


def _other_light(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another strength and colour of lamp, a little uneven, through another tone curve."""
    line = np.linspace(-1, 1, len(image), dtype=np.float32)
    slope = rng.normal(0, 0.02) * line[:, None, None] + rng.normal(0, 0.02) * line[:, None]
    lamp = rng.uniform(-0.35, 0.2) + rng.uniform(-0.15, 0.15, image.shape[-1])
    gain = np.exp(slope) * np.exp(lamp, dtype=np.float32) / 255
    return 255 * (image * gain) ** math.exp(rng.normal(0, 0.05))


def _soft_focus(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _blurred(image, rng.uniform(0.003, 0.013))


def _grain(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sigma = rng.uniform(2, 8)
    # A belt without any grain looks like the canvas, so some copies get noise all over.
    return image + _noise(image, sigma, rng) if sigma < 4 else _noisy(image, sigma, rng)


# How much a change's moves count. At 1, soft focus costs up to 8 points of validation photos.
WEIGHTS: dict[Change, float] = {_soft_focus: 6}
# The everyday changes, each of a random strength, under what a fit may find to be a cue.
EVERYDAY: dict[str, tuple[Change, ...]] = {
    "light": (_other_light,),
    "texture": (
        _soft_focus,
        _grain,
        lambda x, rng: _in_photo(x, lambda photo: _compressed(photo, rng.uniform(45, 90))),
    ),
    "size": (lambda x, rng: _warped(x, 0, 1 + rng.choice([-1, 1]) * rng.uniform(0.02, 0.07)),),
}


def turned(degrees: float) -> Change:
    """Returns the change that turns an image about its centre."""
    return lambda image, _: _warped(image, degrees, 1)


def recoloured(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives the part another colour, by mixing the channels of its log ratio to the belt."""
    channels = image.shape[-1]
    belt = light.rim(image[None])[0] + np.float32(_BLACK)
    mix = rng.dirichlet([0.5] * channels, channels)
    mix *= np.exp(rng.uniform(-0.7, 0.5) + rng.uniform(-0.5, 0.5, (channels, 1)))
    ratios = np.log((image + np.float32(_BLACK)) / belt).reshape(-1, channels)
    return belt * np.exp(ratios @ mix.T.astype(np.float32)) - _BLACK


def stretched(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stretches the middle of an image along one axis, so that it shows no known part."""
    side, cut = len(image), round(0.22 * len(image))
    middle = image[cut:-cut] if rng.integers(2) else image[:, cut:-cut]
    return cv2.resize(middle, (side, side))


class Sweep(NamedTuple):
    """A change at rising strengths, for the report.

    Attributes:
        steps: The strengths.
        words: Formats one.
        change: Takes an image, a strength and a generator.
        shrinks: Whether the strength is a share by which the part gets smaller.
    """

    steps: tuple[float, ...]
    words: str
    change: Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
    shrinks: bool = False

    def __call__(
        self, images: np.ndarray, measured: Sequence[Measured], step: float
    ) -> tuple[np.ndarray, list[Measured]]:
        """Returns a network's inputs after the change. A window follows the part's size."""
        copy = Copy("", [lambda image, rng: self.change(image, step, rng)])

        def changed(own: Measured) -> Measured:
            if self.shrinks or not own.window:
                return own
            pixels = copy(own.window.pixels)
            return own._replace(window=dataclasses.replace(own.window, pixels=pixels))

        return np.stack([copy(image) for image in images]), [*map(changed, measured)]


SWEEPS = {
    "Dimmer light": Sweep((0.1, 0.3, 0.6), "{:.0%} less", lambda x, s, _: x * (1 - s)),
    "Brighter light": Sweep((0.1, 0.2, 0.4), "{:.0%} more", lambda x, s, _: x * (1 + s)),
    "A warmer lamp": Sweep((0.1, 0.25, 0.5), "{:.0%} less blue", _warmer),
    "Soft focus": Sweep((0.005, 0.01, 0.02), "{:.1%} of the side", lambda x, s, _: _blurred(x, s)),
    "Noise": Sweep((3, 6, 12), "{} grey levels", _noisy),
    "Compression": Sweep(
        (80, 50, 20), "JPEG quality {}", lambda x, s, _: _in_photo(x, lambda p: _compressed(p, s))
    ),
    "Further away": Sweep(
        (0.03, 0.06, 0.12), "{:.0%} smaller", lambda x, s, _: _warped(x, 0, 1 - s), True
    ),
}
