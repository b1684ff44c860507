"""What the belt usually looks like, and where a frame departs from that.

All is measured in the logarithm of the pixels, where exposure is an offset and leaves an edge as it
is. A frame is searched in cells of a few pixels.
"""

import dataclasses
import functools
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from sip17_line.frames.found import DARK, Box

FAINTEST = 0.035  # The least step in the logarithm that counts as an edge.

_LOG = np.log(np.arange(256, dtype=np.float32) + 2 * DARK)
_NOISE = 5.5  # An edge is this many times the lower quartile of the belt's own edges,
_RAIL = 2.0  # and this many times what is usual at a rail.
_PLAY = 5  # Cells by which a rail may stray, once the camera's shift is allowed for.
_MOST_SHIFT = 0.15  # Of the frame's longer side.
_COARSE = 4  # The camera's shift is sought in squares of this many cells a side.
_PATCH = 0.3  # A patch that differs from the belt by this much needs no closed outline.
_TINT = 0.07
_MOST_GAIN = 4.0
_LIT = 40.0  # A darker belt says too little about the light to correct a crop by.


@dataclasses.dataclass(frozen=True)
class View:
    """One frame, set against the belt. The maps are `[h, w]` in cells.

    Attributes:
        edges: The step in the logarithm at each cell, and 0 where the belt explains it.
        patches: 1 where the colour is far from the belt's.
        tints: 1 where it differs at all, as a pale part does, and a shadow too.
        is_open: 1 on the open belt, away from rails and from what a shifted camera newly sees.
        light: The gain `[h', w', 3]` on the belt's mean, on a coarse grid.
        is_blind: Whether the belt is not to be seen at all.
    """

    edges: np.ndarray
    patches: np.ndarray
    tints: np.ndarray
    is_open: np.ndarray
    light: np.ndarray
    is_blind: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Belt:
    """The scene without parts, in cells. Hand-held photos have no fixed scene, and one cell.

    Attributes:
        colour: The logarithm of its pixels `[h, w, 3]`.
        rails: The usual edges `[h, w]` of all that stands still, and 0 elsewhere.
        grain: The lower quartile `[h, w]` of the edges that move with the belt.
    """

    colour: np.ndarray
    rails: np.ndarray
    grain: np.ndarray

    def __post_init__(self) -> None:
        shape = self.rails.shape
        if len(shape) != 2 or self.colour.shape != (*shape, 3) or self.grain.shape != shape:
            raise ValueError("'colour', 'rails' and 'grain' do not fit")

    @classmethod
    def plain(cls, frames: Sequence[np.ndarray]) -> "Belt":
        """Returns the backdrop of photos that share nothing but its colour."""
        colour = np.median([_level(_LOG[cells[::4, ::4]]) for cells in frames], axis=0)
        return cls(colour.reshape(1, 1, 3), *np.zeros((2, 1, 1), np.float32))

    @classmethod
    def learn(cls, frames: Sequence[np.ndarray], groups: np.ndarray) -> "Belt":
        """Returns what one camera's frames have in common.

        Args:
            frames: Cells `[h, w, 3]`, with or without parts.
            groups: Each frame's class, and -1 for an empty shot. The scene is in all of them.
        """
        first = cls._still(frames, groups)
        shifts = [first._shift(_edges(_LOG[cells])) for cells in frames]
        moved = [_moved(cells, -x, -y) for cells, (x, y) in zip(frames, shifts, strict=True)]
        return cls._still(moved, groups) if np.any(shifts) else first

    @classmethod
    def _still(cls, frames: Sequence[np.ndarray], groups: np.ndarray) -> "Belt":
        logs = _LOG[np.stack(frames)]  # [N, h, w, 3]
        levels = np.stack([_level(log[::4, ::4]) for log in logs])
        logs += (np.median(levels, axis=0) - levels)[:, None, None]
        edges = np.stack([_edges(log) for log in logs])
        # A rail is in nearly every frame, where a spot that parts often come to is not.
        always = np.sort([widened(one, 2) for one in edges], axis=0)[len(edges) // 8]
        edges.sort(axis=0)
        grain = cv2.blur(edges[len(edges) // 4], (9, 9))
        # Parts that always lie in the middle are no grain.
        grain = np.minimum(grain, np.quantile(grain, 0.7))

        # An edge stands still if its direction does too. Those of parts cancel in the median.
        slopes = np.stack([_slopes(cv2.blur(log.mean(axis=2), (3, 3))) for log in logs])
        is_fixed = np.ones(grain.shape, bool)
        for rows in (slice(None), *(groups == group for group in np.unique(groups))):
            steady = np.hypot(*_median(slopes[rows])) > FAINTEST / 2
            is_fixed &= widened(steady.astype(np.uint8), 2 * _PLAY) > 0
        usual = np.minimum(edges[int(0.6 * (len(edges) - 1))], 1.5 * always)
        rails = usual * (is_fixed & (usual > np.maximum(FAINTEST / _RAIL, 3 * grain)))
        # Where parts lie more often than not, only the empty shots show the belt.
        colour = _median(logs)
        if (groups < 0).any():
            colour = np.where(is_fixed[..., None], colour, _median(logs[groups < 0]))
        return cls(colour, rails, grain)

    def view(self, cells: np.ndarray) -> View:
        """Returns where a frame's cells `[h, w, 3]` depart from the belt."""
        height, width = cells.shape[:2]
        log = cv2.LUT(cells, _LOG)
        edges = _edges(log)
        x, y = self._shift(edges)
        half = (max(width // 2, 1), max(height // 2, 1))
        colour = cv2.resize(_moved(self._half_colour, x / 2, y / 2), half)
        change = cv2.resize(log, half, interpolation=cv2.INTER_AREA) - colour
        limit, is_open = (
            cv2.resize(values, (width, height), interpolation=cv2.INTER_NEAREST)
            for values in (_moved(self._limit, x, y), _moved(self._open, x, y, cv2.BORDER_CONSTANT))
        )

        step = max(1, max(half) // 32)
        few = np.s_[step // 2 :: step, step // 2 :: step] if min(half) > step else np.s_[:, :]
        light, noise = _light(change[few])
        change -= cv2.resize(light, half)
        far = functools.reduce(
            cv2.max, cv2.split(cv2.absdiff(cv2.blur(change, (2, 2)), 0 * change))
        )
        far = cv2.resize(far, (width, height))
        patches = (far > max(_PATCH, 8 * noise)) & is_open
        tints = (far > max(_TINT, 3 * noise)).view(np.uint8)

        is_blind = not _is_lit(_level(colour[few]), _level(light))
        if self._has_rails:
            rails = _moved(self.rails, x, y)[::2, ::2]
            seen = np.minimum(widened(edges[::2, ::2], 2), rails).sum()
            is_blind |= bool(seen < 0.25 * rails.sum())
        grain = _NOISE * _lower_quartile(edges[::5, ::5])
        edges *= edges > np.maximum(limit, grain)
        usual = np.exp(self._mean) - DARK
        gain = np.where(
            usual > _LIT, ((np.exp(colour[few] + light) - DARK) / usual).clip(0.5, 2), 1
        )
        return View(edges, patches, tints, is_open, gain, is_blind)

    @functools.cached_property
    def _mean(self) -> np.ndarray:
        return _level(self.colour)

    @functools.cached_property
    def _half_colour(self) -> np.ndarray:
        half = [max(side // 2, 1) for side in self.rails.shape[::-1]]
        return cv2.resize(self.colour, half, interpolation=cv2.INTER_AREA)

    @functools.cached_property
    def _limit(self) -> np.ndarray:
        limit = np.maximum(_RAIL * widened(self.rails, _PLAY), _NOISE * self.grain)
        return np.where(widened(self._open, 2 * _PLAY), limit, np.inf)

    @functools.cached_property
    def _open(self) -> np.ndarray:
        is_open = widened(self.rails, _PLAY) < FAINTEST
        # On a pegboard or a printed grid, parts can only lie on what stands still.
        if is_open.mean() < 0.3:
            return np.ones(is_open.shape, np.uint8)
        # The strips behind the rails are no belt.
        _, zones, stats, _ = cv2.connectedComponentsWithStats(is_open.view(np.uint8))
        areas = stats[:, cv2.CC_STAT_AREA]
        return (is_open & (areas >= 0.2 * areas[1:].max())[zones]).view(np.uint8)

    @functools.cached_property
    def _has_rails(self) -> bool:
        return bool(np.count_nonzero(self.rails > 2 * FAINTEST) > max(self.rails.shape))

    @functools.cached_property
    def _landmarks(self) -> np.ndarray:
        coarse = _coarse(self.rails)
        return coarse - cv2.blur(coarse, (7, 7))

    def _shift(self, edges: np.ndarray) -> tuple[int, int]:
        """Returns by how many cells the rails have moved right and down."""
        if not self._has_rails:
            return 0, 0
        reach = round(_MOST_SHIFT * max(edges.shape) / _COARSE)
        padded = cv2.copyMakeBorder(_coarse(edges), *[reach] * 4, cv2.BORDER_REPLICATE)
        match = cv2.matchTemplate(padded, self._landmarks, cv2.TM_CCORR)
        # Along a straight rail every shift fits, and the least is the likeliest.
        match *= 1 - 0.2 * np.hypot(*np.ogrid[-1 : 1 : len(match) * 1j, -1 : 1 : len(match) * 1j])
        fine = cv2.resize(match, None, fx=_COARSE, fy=_COARSE, interpolation=cv2.INTER_CUBIC)
        x, y = (int(place - (len(fine) - 1) / 2) for place in cv2.minMaxLoc(fine)[3])
        return x, y


def cells_of(frame: Image.Image, region: Box, side: int) -> np.ndarray:
    """Returns a region as RGB `[h, w, 3]`, with no more than `side` cells a side."""
    width, height = region[2] - region[0], region[3] - region[1]
    scale = min(1.0, side / max(width, height))
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    if scale > 0.5:
        small = frame.resize(size, Image.Resampling.BILINEAR, region)
    else:  # The mean of four pixels in each cell, so that a large frame takes no longer.
        double = (2 * size[0], 2 * size[1])
        if double != frame.size or (width, height) != frame.size:
            frame = frame.resize(double, Image.Resampling.NEAREST, region)
        small = frame.reduce(2)
    return np.asarray(small if small.mode == "RGB" else small.convert("RGB"))


def widened(values: np.ndarray, radius: int) -> np.ndarray:
    """Returns the greatest value within `radius` of each cell."""
    return cv2.dilate(values, np.ones((2 * radius + 1,) * 2, np.uint8))


def _slopes(log: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(log, -1, 1, 0, scale=0.25), cv2.Sobel(log, -1, 0, 1, scale=0.25)


def _edges(log: np.ndarray) -> np.ndarray:
    """Returns the height of the step at each cell, in the colour where it is highest."""
    return functools.reduce(cv2.max, [cv2.magnitude(*_slopes(one)) for one in cv2.split(log)])


def _coarse(edges: np.ndarray) -> np.ndarray:
    size = [max(side // _COARSE, 1) for side in edges.shape[::-1]]
    return cv2.resize(np.minimum(edges, 0.2), size, interpolation=cv2.INTER_AREA)


def _moved(
    values: np.ndarray, x: float, y: float, border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    x, y = round(x), round(y)
    if not (x or y):
        return values
    padded = cv2.copyMakeBorder(values, max(y, 0), max(-y, 0), max(x, 0), max(-x, 0), border)
    return padded[max(-y, 0) :, max(-x, 0) :][: values.shape[0], : values.shape[1]]


def _median(stack: np.ndarray) -> np.ndarray:
    ranked = np.sort(stack, axis=0)  # Several times quicker than `np.median` on this axis.
    return (ranked[len(stack) // 2] + ranked[(len(stack) - 1) // 2]) / 2


def _level(log: np.ndarray) -> np.ndarray:
    return _median(log.reshape(-1, 3))


def _lower_quartile(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 4, axis=None)[values.size // 4])


def _is_lit(usual: np.ndarray, change: np.ndarray) -> bool:
    # Half of the offset is left in, so that a black belt may flicker.
    now, then = ((np.exp(log) - 1.5 * DARK).clip(1).mean() for log in (usual + change, usual))
    return bool(1 / _MOST_GAIN < now / then < _MOST_GAIN)


def _light(change: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns a smooth surface through `change [h, w, 3]` where the belt shows, and its misfit."""
    terms = _powers(*change.shape[:2])  # [6, h w]
    values = np.ascontiguousarray(change.reshape(-1, 3).T)
    rim = np.concatenate([change[0], change[-1], change[:, 0], change[:, -1]])
    fitted = _median(rim)[:, None]
    # A plane comes first: a curved surface could bend to a large part before it is left out.
    for count in (3, 6, 6):
        miss = abs(values - fitted).max(axis=0)
        noise = _lower_quartile(miss)
        shown = terms[:count] * (miss <= 3 * noise + 0.04)
        weights = np.linalg.solve(shown @ shown.T + 0.02 * np.eye(count), shown @ values.T)
        fitted = weights.T.astype(np.float32) @ terms[:count]
    return np.ascontiguousarray(fitted.T).reshape(change.shape), noise


@functools.lru_cache(maxsize=4)
def _powers(height: int, width: int) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1)
    return np.array([x**0, x, y, x * x, x * y, y * y], np.float32)
