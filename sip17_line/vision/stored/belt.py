"""What the belt of a format 2 finder looks like, and where a frame departs from that.

All is measured in the logarithm of the pixels, where exposure is an offset and leaves an edge as it
is. A frame is searched in cells of a few pixels.
"""

import dataclasses
import functools
import itertools

import cv2
import numpy as np
from PIL import Image

from sip17_line.vision.detections import Box
from sip17_line.vision.stored.format_1 import DARK

FAINTEST = 0.035  # The least step in the logarithm that counts as an edge.

_LOG = np.log(np.arange(256, dtype=np.float32) + 2 * DARK)
_NOISE = 5.5  # An edge is this many times the lower quartile of the belt's own edges,
_RAIL = 2.0  # and this many times what is usual at a rail.
_PLAY = 5  # Cells by which a rail may stray, once the camera's shift is allowed for.
_MOST_SHIFT = 0.15  # Of the frame's longer side.
_TURN, _ZOOM, _MOST_STEPS = 2.5, 1.04, 2  # A step in degrees, and one as a factor.
_GOOD_MATCH = 0.8  # With this much of the rails in place, no turn or zoom is tried.
_COARSE = 4  # The camera's shift is sought in squares of this many cells a side.
_PATCH = 0.3  # A patch that differs from the belt by this much needs no closed outline.
_TINT = 0.07
_MOST_GAIN = 4.0
_LIT = 40.0  # A darker belt says too little about the light to correct a crop by.


@dataclasses.dataclass(frozen=True)
class Departure:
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
class Scenery:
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

    def view(self, cells: np.ndarray) -> Departure:
        """Returns where a frame's cells `[h, w, 3]` depart from the belt."""
        height, width = cells.shape[:2]
        edges = _edges(cells)
        pose = self._pose(edges)
        limit, is_open = self._limit, self._open
        if pose is not None:  # The rails' new place is known less well.
            limit = _moved(limit, pose)
            is_open = 1 - widened(1 - _moved(is_open, pose, 1, cv2.BORDER_CONSTANT), _PLAY)
        grain = _NOISE * _lower_quartile(edges[::5, ::5])
        kept = edges * (edges > np.maximum(limit, grain))

        half = (max(width // 2, 1), max(height // 2, 1))
        colour = cv2.resize(_moved(self._half_colour, pose, 0.5), half)
        change = cv2.LUT(cv2.resize(cells, half), _LOG) - colour
        step = max(1, max(half) // 26)
        few = np.s_[step // 2 :: step, step // 2 :: step] if min(half) > step else np.s_[:, :]
        light, noise = _light(change[few])
        far = functools.reduce(cv2.max, cv2.split(cv2.absdiff(change, cv2.resize(light, half))))
        far = cv2.resize(cv2.GaussianBlur(far, (3, 3), 0.6), (width, height))
        patches = (far > max(_PATCH, 8 * noise)).view(np.uint8) & is_open
        tints = (far > max(_TINT, 3 * noise)).view(np.uint8)

        # Half of the offset is left in, so that a black belt may flicker.
        then, now = (np.exp(log) - 1.5 * DARK for log in (colour[few], colour[few] + light))
        is_blind = not 1 / _MOST_GAIN < max(now.mean(), 1) / then.mean() < _MOST_GAIN
        if self._has_rails:
            rails = _moved(self.rails, pose)[::2, ::2]
            seen = np.minimum(widened(edges[::2, ::2], 2), rails).sum()
            is_blind |= bool(seen < 0.25 * rails.sum())
        usual = np.exp(self._mean) - 1.5 * DARK
        gain = np.where(usual > _LIT, ((now + DARK / 2) / (usual + DARK / 2)).clip(0.5, 2), 1)
        return Departure(
            kept, patches, tints, np.broadcast_to(is_open, edges.shape), gain, is_blind
        )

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
        return np.where(widened(self._open, 2 * _PLAY), limit, np.float32(99))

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
    def _landmarks(self) -> dict[tuple[int, int], np.ndarray]:
        """The rails on the coarse grid, after each number of steps of turn and of zoom."""
        landmarks = {}
        for steps in itertools.product(range(-_MOST_STEPS, _MOST_STEPS + 1), repeat=2):
            coarse = _coarse(_moved(self.rails, self._turned(*steps), 1, cv2.BORDER_CONSTANT))
            landmarks[steps[0], steps[1]] = coarse - cv2.blur(coarse, (7, 7))
        return landmarks

    def _turned(self, turn: int, zoom: int) -> np.ndarray:
        height, width = self.rails.shape
        return cv2.getRotationMatrix2D((width / 2, height / 2), _TURN * turn, _ZOOM**zoom)

    def _pose(self, edges: np.ndarray) -> np.ndarray | None:
        """Returns the affine map `[2, 3]` by which the rails have moved, if they have."""
        if not self._has_rails:
            return None
        reach = round(_MOST_SHIFT * max(edges.shape) / _COARSE)
        padded = cv2.copyMakeBorder(
            _coarse(edges), reach, reach, reach, reach, cv2.BORDER_REPLICATE
        )
        # Along a straight rail every shift fits, and the least is the likeliest.
        away = np.arange(-reach, reach + 1, dtype=np.float32) / (reach or 1)
        prior = 1 - 0.2 * np.hypot(away, away[:, None])
        whole = cv2.norm(self._landmarks[0, 0]) ** 2 + 1e-9

        @functools.cache
        def match(steps: tuple[int, int]) -> np.ndarray:
            scores = cv2.matchTemplate(padded, self._landmarks[steps], cv2.TM_CCORR)
            return scores * prior / (whole * _ZOOM ** steps[1])

        best = (0, 0)
        for axis in (0, 1, 0):  # The best zoom at this turn, then the best turn at that zoom.
            if match(best).max() < _GOOD_MATCH:
                line = [steps for steps in self._landmarks if steps[axis] == best[axis]]
                best = max(line, key=lambda steps: match(steps).max() - 0.01 * np.abs(steps).sum())
        fine = cv2.resize(match(best), None, fx=_COARSE, fy=_COARSE, interpolation=cv2.INTER_CUBIC)
        shift = [int(place - (len(fine) - 1) / 2) for place in cv2.minMaxLoc(fine)[3]]
        if best == (0, 0) and max(map(abs, shift)) <= 1:
            return None
        return self._turned(*best) + np.c_[np.zeros((2, 2)), shift]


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


def _edges(cells: np.ndarray) -> np.ndarray:
    """Returns the height of the step at each cell, in the colour where it is highest."""
    # Not `cv2.magnitude`, whose last bit depends on where the arrays lie in memory.
    slopes = (_slopes(cv2.LUT(plane, _LOG)) for plane in cv2.split(cells))
    return np.sqrt(functools.reduce(cv2.max, (x * x + y * y for x, y in slopes)))


def _coarse(edges: np.ndarray) -> np.ndarray:
    size = [max(side // _COARSE, 1) for side in edges.shape[::-1]]
    return cv2.resize(np.minimum(edges, 0.2), size, interpolation=cv2.INTER_AREA)


def _moved(
    values: np.ndarray, pose: np.ndarray | None, cell: float = 1, border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    if pose is None:
        return values
    size = values.shape[1::-1]
    return cv2.warpAffine(values, pose * [1, 1, cell], size, None, cv2.INTER_NEAREST, border)


def _rim(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _median(stack: np.ndarray) -> np.ndarray:
    ranked = np.sort(stack, axis=0)  # Several times quicker than `np.median` on this axis.
    return (ranked[len(stack) // 2] + ranked[(len(stack) - 1) // 2]) / 2


def _level(log: np.ndarray) -> np.ndarray:
    return _median(log.reshape(-1, 3))


def _lower_quartile(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 4, axis=None)[values.size // 4])


def _light(change: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns a smooth surface through `change [h, w, 3]` where the belt shows, and its misfit."""
    terms = _powers(*change.shape[:2])  # [6, h w]
    values = np.ascontiguousarray(change.reshape(-1, 3).T)
    fitted = _median(_rim(change))[:, None]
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
