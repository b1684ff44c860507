"""A fit's photos at full resolution: their outlines and their windows."""

import concurrent.futures
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image

from sip17_core.cores import CORES
from sip17_line.exports.inputs import UNMEASURED, Measured, Measuring
from sip17_line.fitting.sampling import balanced, shuffled
from sip17_line.vision import silhouettes
from sip17_line.vision.finder import Finder
from sip17_tfds import Splits
from sip17_tfds.catalog import Catalog

_SAMPLE, _CHUNK = 60, 32
_MOSTLY = 0.8
_ALONE = 0.3  # With a greater share of its edges outside the outline, that is not all of a part.

T = TypeVar("T")


class Measurer:
    """Measures the photos of a catalog by their ids, as the export will.

    Args:
        catalog: Of close-ups or crops.
        data: The same, as the network sees them.
        finder: What cut them from their frames, if anything.
        inspect: Whether damage is sought.

    Attributes:
        measuring: What a sample of the training photos allows.
        has_outline: Whether nearly all of those show a whole part on a belt.
        has_sizes: Whether, besides, their scale is fixed.
    """

    def __init__(
        self, catalog: Catalog, data: Splits, finder: Finder | None, inspect: bool
    ) -> None:
        self._catalog, self._items = catalog, {item.id: item for item in catalog.items}
        self._pixel_scale, self._color = data.pixel_scale, bool(data.preprocessing["color"])
        ids = data.train.ids
        some = ids[balanced(data.train.labels, shuffled(ids, 0), _SAMPLE)] if len(ids) else ids
        found = [*filter(None, self.each(some, _look))]
        outside = [share for _, share in found if share is not None]
        self.has_outline = len(outside) > _MOSTLY * len(found)
        self.has_sizes = self.has_outline and has_one_scale(finder)
        is_alone = self.has_outline and np.median(outside) < _ALONE
        shapes = [shape for shape, _ in found if not finder]
        shared = [shape for shape in shapes if shapes.count(shape) > _MOSTLY * len(shapes)]
        window = ("part" if is_alone else "picture") if inspect else None
        self.measuring = Measuring(self.has_outline, shared[0] if shared else None, window)  # type: ignore[arg-type]

    def __call__(self, ids: Sequence[str] | np.ndarray, sized: bool = False) -> Iterator[Measured]:
        """Yields each photo's measures, as `Measuring` gives them. A render has none."""
        if not (sized or self.measuring.window):
            yield from [Measured()] * len(ids)
            return
        work = functools.partial(self.measuring, color=self._color, sized=sized)
        yield from (found or Measured() for found in self.each(ids, work))

    def sizes(self, ids: Sequence[str] | np.ndarray) -> np.ndarray:
        """Returns each photo's length, width and area, `[N, 3]`, with NaN where there is none."""
        return np.concatenate([UNMEASURED[:0], *(own.sizes for own in self(ids, sized=True))])

    def each(
        self, ids: Sequence[str] | np.ndarray, work: Callable[[Image.Image], T]
    ) -> Iterator[T | None]:
        """Yields what `work` makes of each photo, or None for an id that is no photo's."""
        with (
            self._catalog.opened() as fetch,
            concurrent.futures.ThreadPoolExecutor(CORES) as pool,
        ):

            def one(name: str) -> T | None:
                item = self._items.get(name)
                return work(Catalog.picture(fetch, item, self._pixel_scale)) if item else None

            for start in range(0, len(ids), _CHUNK):
                yield from pool.map(one, ids[start : start + _CHUNK])


def has_one_scale(finder: Finder | None) -> bool:
    """Returns whether a part's size in pixels can be trusted, unlike in frames of several sizes."""
    return not finder or bool(finder.size.size or finder.roi.size)


def _look(picture: Image.Image) -> tuple[tuple[int, int], float | None]:
    """Returns a picture's size and, if it shows an outline, the share of its edges outside that."""
    if not (part := silhouettes.find(picture)) or part.is_cut:
        return picture.size, None
    step = 1 + max(picture.size) // 128
    grey = np.asarray(picture.reduce(step).convert("L"))
    slopes = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    inside = cv2.fillConvexPoly(np.zeros_like(grey), np.int32(part.hull / step), 1)  # type: ignore[call-overload]
    is_near = cv2.dilate(inside, np.ones((7, 7))) > 0
    is_edge = slopes >= 0.35 * np.quantile(slopes[is_near], 0.95)
    return picture.size, float(np.mean(~is_near[is_edge]))
