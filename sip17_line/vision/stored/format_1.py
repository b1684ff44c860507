"""The finder of format 1, kept so that the exports that hold one decide as they always did.

It takes for parts what differs from a few shots of the empty belt, under a smooth gain.
"""

import dataclasses
import functools

import numpy as np
from PIL import Image

from sip17_line.reasons import Code
from sip17_line.vision.detections import Box, Detection, region_of, with_margin

DARK = 8.0  # Added before a ratio is taken, since black has no gain.

_MOST_PARTS = 16
_SIDE = 224  # Frames are searched at no more than this many cells a side.
_FEW = np.s_[..., ::6, ::6]  # The cells on which the light and the noise are estimated.
_SIGMAS = 6.0  # A part differs from the belt by this many times the noise,
_CONTRAST = 0.08  # and by this share of the belt's brightness.
_LEAST_CELLS = 16  # Anything smaller is dust,
_CRUMB = 0.02  # and so is anything under this share of the largest part's area.
_GAP = 3  # Pieces at most this many cells apart are one part.
_SHADOW = 0.3  # A patch this much fainter than its neighbour is that one's shadow or reflection.
_MOST_GAIN = 4.0
_LIT = 40.0  # A darker belt says too little about the light to correct a crop by.


@dataclasses.dataclass(frozen=True, eq=False)
class Format1Finder:
    """What an export knows of the camera's view.

    Attributes:
        roi: The region to look at `[4]`, or `[0]` for the whole frame.
        size: The width and height of every frame `[2]`, or `[0]` without a background.
        belt: The empty region `[3, h, w]` in cells. Without cells, the region is the part.
        spread: How much each cell `[h, w]` varies from shot to shot, as a rail's glint does.
    """

    roi: np.ndarray
    size: np.ndarray
    belt: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        fits = self.belt.shape == (3, *self.spread.shape) and self.roi.shape in ((0,), (4,))
        if not fits or self.size.shape != ((2,) if self.belt.size else (0,)):
            raise ValueError("'roi', 'size', 'belt' and 'spread' do not fit")

    @property
    def finds_parts(self) -> bool:
        """Whether it knows the belt. If not, the region is the part."""
        return bool(self.size.size)

    def find(self, frame: Image.Image) -> list[Detection]:
        """Returns the parts in an 8-bit frame, the largest first, and 16 at most.

        Raises:
            DataError: The frame is not of the size that the finder was made for.
        """
        region = region_of(frame, self.roi, self.size)
        if not self.belt.size:
            return [Detection(region)]
        cells, factor = _cells(frame, region)
        gain = self._light(cells)
        if not 1 / _MOST_GAIN < gain[_FEW].mean() < _MOST_GAIN:
            return [Detection(region, Code.BLIND)]
        lit = (self.belt + DARK) * gain
        difference = abs(_blur(cells + DARK - lit)).max(axis=0)
        # The lower quartile is belt even where a part fills most of the frame.
        noise = 1.2 * _lower_quartile(difference[_FEW])
        least = np.maximum(_SIGMAS * np.maximum(noise, self.spread / 2), _CONTRAST * lit.mean(0))
        level = self.belt[_FEW].mean(axis=(1, 2)) + DARK

        found = []
        for rows, columns in _blobs(difference / np.maximum(least, 4)):
            box = (
                region[0] + columns.start * factor,
                region[1] + rows.start * factor,
                min(region[0] + columns.stop * factor, region[2]),
                min(region[1] + rows.stop * factor, region[3]),
            )
            cut = any(side == edge for side, edge in zip(box, region, strict=True))
            light = lit[:, rows, columns].mean(axis=(1, 2)) / level
            light = np.where(level > _LIT, light.clip(0.5, 2), 1).tolist()
            found.append(Detection(box, Code.CUT if cut else None, tuple(light), cut))
        return found

    def looks_like_belt(self, frame: Image.Image, box: Box) -> bool:
        """It cannot tell."""
        return False

    def crop(self, frame: Image.Image, found: Detection, relight: bool = True) -> Image.Image:
        """Returns a part with a margin. `relight` shows it in the light of the empty belt."""
        if not self.belt.size:
            return frame.crop(found.box)
        picture = frame.crop(with_margin(found.box, region_of(frame, self.roi, self.size)))
        return relit(picture, found.gain) if relight else picture

    def _light(self, cells: np.ndarray) -> np.ndarray:
        """Returns the gain `[3, h, w]`: a quartic in the log, fitted where the belt shows."""
        terms = _powers(*self.spread.shape)  # [15, h, w]
        ratio = np.log((cells[_FEW] + DARK) / (self.belt[_FEW] + DARK))
        rim = np.concatenate([ratio[:, 0], ratio[:, -1], ratio[:, :, 0], ratio[:, :, -1]], axis=1)
        x, y = terms[_FEW].reshape(len(terms), -1).astype(float), ratio.reshape(3, -1)
        fitted = np.median(rim, axis=1, keepdims=True)
        # A plane comes first: a curved surface could bend to a large part before it is left out.
        for count in (3, 3, 6, 15, 15):
            miss = abs(y - fitted).max(axis=0)
            shown = x[:count] * (miss <= 4 * _lower_quartile(miss) + 0.04)
            weights = np.linalg.solve(shown @ shown.T + 0.02 * np.eye(count), shown @ y.T).T
            fitted = weights @ x[:count]
        return np.exp(np.tensordot(weights.astype(np.float32), terms, 1).clip(-5, 5))


def relit(picture: Image.Image, gain: tuple[float, ...]) -> Image.Image:
    """Returns a crop as it would look in the belt's usual light."""
    gains = gain if picture.mode == "RGB" else [float(np.mean(gain))]
    table = (np.arange(256) + DARK) / np.array(gains)[:, None] - DARK
    return picture.point(np.rint(table).clip(0, 255).astype(int).ravel().tolist())


def _cells(frame: Image.Image, region: Box) -> tuple[np.ndarray, int]:
    """Returns a region as the means `[3, h, w]` of square cells, and a cell's side in pixels."""
    factor = -(-max(region[2] - region[0], region[3] - region[1]) // _SIDE)
    small = np.asarray(frame.reduce(factor, region).convert("RGB"))
    return np.ascontiguousarray(small.transpose(2, 0, 1), np.float32), factor


@functools.lru_cache(maxsize=4)
def _powers(height: int, width: int) -> np.ndarray:
    """Returns the products of x and y up to the fourth degree, the lower degrees first."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    return np.array([x**i * y ** (n - i) for n in range(5) for i in range(n + 1)], np.float32)


def _lower_quartile(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 4, axis=None)[values.size // 4])


def _blur(values: np.ndarray) -> np.ndarray:
    """Returns `[..., h, w]` with half of each cell shared among its four neighbours."""
    mixed = 4 * values
    mixed[..., 1:, :] += values[..., :-1, :]
    mixed[..., :-1, :] += values[..., 1:, :]
    mixed[..., 1:] += values[..., :-1]
    mixed[..., :-1] += values[..., 1:]
    return mixed / 8


def _blobs(strength: np.ndarray) -> list[tuple[slice, slice]]:
    """Returns the rows and columns of each patch that is above 1, with its fainter outskirts."""
    from scipy import ndimage  # Not at the top: an export for crops starts faster without it.

    strong, faint = strength > 1, strength > 0.7
    if np.count_nonzero(strong) < _LEAST_CELLS:
        return []
    # A part has an outline. A patch of light or shade that the fit has missed fades in slowly.
    steep = np.zeros_like(strong)
    steep[3:] = abs(strength[3:] - strength[:-3]) > 1
    steep[:, 3:] |= abs(strength[:, 3:] - strength[:, :-3]) > 1
    labels, count = ndimage.label(ndimage.maximum_filter(faint, _GAP + 1))
    areas = np.bincount(labels[strong], minlength=count + 1)[1:]
    areas *= np.bincount(labels[steep], minlength=count + 1)[1:] > np.sqrt(areas)
    largest = np.argsort(-areas, kind="stable")[:_MOST_PARTS]
    places = ndimage.find_objects(labels * faint)
    blobs = [
        (places[i], strength[places[i]][labels[places[i]] == i + 1].max())
        for i in largest[areas[largest] >= max(_LEAST_CELLS, _CRUMB * areas.max())]
    ]
    return [
        place
        for place, peak in blobs
        if not any(peak < _SHADOW * higher and _touch(place, other) for other, higher in blobs)
    ]


def _touch(one: tuple[slice, slice], other: tuple[slice, slice]) -> bool:
    pairs = zip(one, other, strict=True)
    return all(a.start <= b.stop + _GAP and b.start <= a.stop + _GAP for a, b in pairs)
