"""Finds the parts in a camera frame, by what differs from a few shots of the empty belt.

The light is estimated anew in every frame, as a smooth gain on the empty belt. So the finder keeps
no state: a frame gives the same crop in training, in `sip17 predict` and in the station.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from metrics.storage import files
from metrics.storage.formats import Format
from sip17_tfds.errors import DataError

Box = tuple[int, int, int, int]  # Left, top, right and bottom, in the frame's pixels.

MOST_PARTS = 16
CUT = "cut by the frame's edge"
BLIND = "no belt to be seen: the lamp is off or the view is blocked"

_SIDE = 224  # Frames are searched at no more than this many cells a side.
_FEW = np.s_[..., ::6, ::6]  # The cells on which the light and the noise are estimated.
_DARK = 8.0  # Added before a ratio is taken, since black has no gain.
_SIGMAS = 6.0  # A part differs from the belt by this many times the noise,
_CONTRAST = 0.08  # and by this share of the belt's brightness.
_LEAST_CELLS = 16  # Anything smaller is dust,
_CRUMB = 0.02  # and so is anything under this share of the largest part's area.
_GAP = 3  # Pieces at most this many cells apart are one part.
_SHADOW = 0.3  # A patch this much fainter than its neighbour is that one's shadow or reflection.
_MARGIN = 0.08  # Of a part's longer side, on each side of its crop.
_MOST_GAIN = 4.0
_LIT = 40.0  # A darker belt says too little about the light to correct a crop by.


@dataclasses.dataclass(frozen=True)
class Found:
    """One part in a frame.

    Attributes:
        box: Where it is.
        flaw: Why it cannot be judged, if it cannot.
        gain: The light at the part, for each colour, as a multiple of the empty belt's mean.
    """

    box: Box
    flaw: str | None = None
    gain: tuple[float, ...] = (1.0, 1.0, 1.0)


@dataclasses.dataclass(frozen=True, eq=False)
class Finder:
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

    @classmethod
    def fit(cls, shots: Sequence[Image.Image], roi: Sequence[int] = ()) -> "Finder":
        """Returns the finder for shots of the empty belt, for a fixed region, or for both.

        Raises:
            DataError: The shots differ in size, or the region does not lie inside them.
        """
        if roi and not (len(roi) == 4 and 0 <= roi[0] < roi[2] and 0 <= roi[1] < roi[3]):
            raise DataError(
                f"--roi={','.join(map(str, roi))} is not a region; "
                "give left,top,right,bottom in pixels, such as 80,0,560,480."
            )
        none = np.zeros((3, 0, 0), np.float32)
        fixed = cls(np.array(roi, int), np.zeros(0, int), none, none[0])
        if not shots:
            return fixed
        if len(sizes := sorted({shot.size for shot in shots})) > 1:
            listed = " and ".join(f"{width}x{height}" for width, height in sizes[:2])
            raise DataError(f"--background holds shots of {listed}; use one camera's frames.")
        cells = np.stack([_cells(shot, fixed._region(shot))[0] for shot in shots])
        level = np.median(cells + _DARK, axis=(2, 3), keepdims=True)
        cells = (cells + _DARK) * (np.median(level, axis=0) / level) - _DARK  # Lamps flicker.
        belt = np.median(cells, axis=0).clip(0)
        # The median, so that a part that strayed into one shot leaves no blind spot.
        spread = 1.48 * np.median(abs(cells - belt), axis=0).max(axis=0)
        return cls(fixed.roi, np.array(sizes[0]), belt, _blur(_blur(_blur(spread))))

    def find(self, frame: Image.Image) -> list[Found]:
        """Returns the parts in an 8-bit frame, the largest first, and `MOST_PARTS` at most.

        Raises:
            DataError: The frame is not of the size that the finder was made for.
        """
        region = self._region(frame)
        if not self.belt.size:
            return [Found(region)]
        cells, factor = _cells(frame, region)
        gain = self._light(cells)
        if not 1 / _MOST_GAIN < gain[_FEW].mean() < _MOST_GAIN:
            return [Found(region, BLIND)]
        lit = (self.belt + _DARK) * gain
        difference = abs(_blur(cells + _DARK - lit)).max(axis=0)
        # The lower quartile is belt even where a part fills most of the frame.
        noise = 1.2 * _lower_quartile(difference[_FEW])
        least = np.maximum(_SIGMAS * np.maximum(noise, self.spread / 2), _CONTRAST * lit.mean(0))
        level = self.belt[_FEW].mean(axis=(1, 2)) + _DARK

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
            found.append(Found(box, CUT if cut else None, tuple(light)))
        return found

    def crop(self, frame: Image.Image, part: Found, relight: bool = True) -> Image.Image:
        """Returns a part with a margin. `relight` shows it in the light of the empty belt."""
        if not self.belt.size:
            return frame.crop(part.box)
        picture = frame.crop(with_margin(part.box, self._region(frame)))
        if not relight:
            return picture
        gains = part.gain if picture.mode == "RGB" else [float(np.mean(part.gain))]
        table = (np.arange(256) + _DARK) / np.array(gains)[:, None] - _DARK
        return picture.point(np.rint(table).clip(0, 255).astype(int).ravel().tolist())

    def only_part(self, frame: Image.Image) -> Found:
        """Returns the one whole part of a labelled frame, or raises `DataError` with the reason."""
        found = self.find(frame)
        if len(found) != 1:
            raise DataError(f"shows {len(found) or 'no'} parts; a labelled frame needs one")
        if found[0].flaw:
            raise DataError(f"{found[0].flaw}; a labelled frame needs one whole part")
        return found[0]

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically."""
        _FORMAT.write_npz(path, **vars(self))

    @classmethod
    def load(cls, path: files.StrPath) -> "Finder":
        """Reads what `save` wrote, or raises `InputError`."""
        return _FORMAT.read_npz(path)

    def _region(self, frame: Image.Image) -> Box:
        width, height = frame.size
        if self.size.size and frame.size != tuple(self.size):
            raise DataError(
                f"{width}x{height} is not the {self.size[0]}x{self.size[1]} of the empty belt's "
                "shots; give whole frames of that camera"
            )
        left, top, right, bottom = self.roi.tolist() or (0, 0, width, height)
        if right > width or bottom > height:
            raise DataError(
                f"{width}x{height} does not hold --roi={left},{top},{right},{bottom}; "
                "give whole frames, or a region inside them"
            )
        return left, top, right, bottom

    def _light(self, cells: np.ndarray) -> np.ndarray:
        """Returns the gain `[3, h, w]`: a quartic in the log, fitted where the belt shows."""
        terms = _powers(*self.spread.shape)  # [15, h, w]
        ratio = np.log((cells[_FEW] + _DARK) / (self.belt[_FEW] + _DARK))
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


_FORMAT = Format(Finder)


def with_margin(box: Box, region: Box) -> Box:
    """Returns a part's box with some belt around it, as far as `region` reaches."""
    left, top, right, bottom = box
    margin = round(_MARGIN * max(right - left, bottom - top))
    return (
        max(left - margin, region[0]),
        max(top - margin, region[1]),
        min(right + margin, region[2]),
        min(bottom + margin, region[3]),
    )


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
    largest = np.argsort(-areas, kind="stable")[:MOST_PARTS]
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
