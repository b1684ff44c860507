"""Turns a catalog of whole frames into one of the parts in them."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sip17_line.vision import drawing
from sip17_line.vision.detections import Box, sound
from sip17_line.vision.finder import Detection, Finder, arrangements
from sip17_tfds.catalog import Catalog, Fetch, Item
from sip17_tfds.errors import DataError, some
from sip17_tfds.images import read_picture
from sip17_tfds.pixels import formats, scale

_SETTLING = 24


@dataclasses.dataclass(frozen=True)
class Frame:
    """A labelled frame.

    Attributes:
        item: Its file, class and split.
        found: All that the finder saw in it.
        parts: Those that are used.
        reason: Why there are none, if so.
    """

    item: Item
    found: Sequence[Detection] = ()
    parts: Sequence[Detection] = ()
    reason: str | None = None


class _Pictures(Sequence[Image.Image]):
    """Decodes a frame only when it is asked for."""

    def __init__(self, items: Sequence[Item], fetch: Fetch, pixel_scale: str | None) -> None:
        self._items, self._fetch, self._scale = items, fetch, pixel_scale

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, row: Any) -> Any:
        return Catalog.picture(self._fetch, self._items[row], self._scale)


class Framed:
    """Labelled frames, the finder that they teach, and the parts that it finds in them.

    Args:
        catalog: Of whole frames.
        background: Shots of the empty belt.
        roi: The region to look at.
        learn: Whether the finder learns from the frames. Without that, the region is the part.
        pixel_scale: The user's, if any.
        boxes: The one part that a frame's label is for, by the item's name.

    Attributes:
        pixel_scale: The one that the frames are read with.
        finder: What cuts the parts out.
        frames: Each frame and its parts.
    """

    def __init__(
        self,
        catalog: Catalog,
        background: Sequence[Path],
        roi: Sequence[int],
        learn: bool,
        pixel_scale: str | None,
        boxes: Mapping[str, Box],
    ) -> None:
        self._boxes = boxes
        self._catalog, items = catalog, sorted(catalog.items, key=lambda item: item.id)
        # Reviewed frames are mostly odd, and would void the cache at each update. So they only
        # teach the shapes of new parts.
        train = [item for item in items if item.split == "train"]
        known = {item.part for item in train if not item.is_fixed}
        train = [item for item in train if not (item.is_fixed and item.part in known)]
        with catalog.opened() as fetch:
            self.pixel_scale = pixel_scale or settled_scale(train, fetch)
            empty = [read_picture(shot, self.pixel_scale) for shot in background]
            pictures = _Pictures(train if learn else (), fetch, self.pixel_scale)
            labels = np.unique([item.part for item in train], return_inverse=True)[1]
            self.finder = Finder.fit(pictures, empty, roi, labels if learn else None)
            with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
                self.frames = list(pool.map(functools.partial(self._searched, fetch), items))

    @property
    def left_out(self) -> dict[str, list[Frame]]:
        """The frames without a part to use, by the reason, the commonest first."""
        reasons: dict[str, list[Frame]] = {}
        for frame in self.frames:
            if frame.reason:
                reasons.setdefault(frame.reason, []).append(frame)
        return dict(sorted(reasons.items(), key=lambda pair: -len(pair[1])))

    def warnings(self) -> Iterator[str]:
        """Yields a line for each reason for which frames were left out."""
        for reason, frames in self.left_out.items():
            names = some([frame.item.id for frame in frames], 3)
            yield f"Left out {len(frames):,} of {len(self.frames):,} frames ({names}): {reason}."

    def parts(self) -> tuple[Catalog, dict[str, Item]]:
        """Returns a catalog of the crops, and for each one's name the frame that it is from.

        Raises:
            DataError: A class is left without a part to learn from.
        """
        train = [frame for frame in self.frames if frame.item.split == "train"]
        learnt = {frame.item.part for frame in train if frame.parts}
        if lost := next((frame for frame in train if frame.item.part not in learnt), None):
            raise DataError(
                f"No training frame of {lost.item.part!r} can be used, such as {lost.item.id!r}: "
                f"{lost.reason}."
            )
        labels = np.unique([frame.item.part for frame in self.frames], return_inverse=True)[1]
        repeats = arrangements([frame.parts for frame in self.frames], labels)
        items, sources = [], {}
        for frame, repeat in zip(self.frames, repeats, strict=True):
            item = frame.item
            for number, found in enumerate(frame.parts, 1):
                name = f"{item.name}#{number}" if len(frame.parts) > 1 else item.name
                group = item.group or f"arrangement {repeat}"
                items.append(item._replace(name=name, group=group, box=None))
                sources[name] = item, found

        @contextlib.contextmanager
        def opened() -> Iterator[Fetch]:
            with self._catalog.opened() as fetch:

                @functools.lru_cache(maxsize=os.cpu_count())
                def picture(item: Item) -> Image.Image:
                    return Catalog.picture(fetch, item, self.pixel_scale)

                yield lambda name: self.finder.crop(picture(sources[name][0]), sources[name][1])

        old, key = self._catalog.stamps, f"{self.finder.key} {self.pixel_scale}"
        stamps = {n: f"{old[i.file]} {f.box} {key}" for n, (i, f) in sources.items()} if old else {}
        place = f"{self._catalog.place} (parts)"
        catalog = dataclasses.replace(
            self._catalog, items=items, opened=opened, stamps=stamps, place=place
        )
        return catalog, {name: item for name, (item, _) in sources.items()}

    def drawn(
        self, frames: Sequence[Frame], side: int
    ) -> Iterator[tuple[Frame, Image.Image | None]]:
        """Yields each frame with a picture of its boxes, or None if it cannot be read."""
        with self._catalog.opened() as fetch:
            for frame in frames:
                try:
                    picture = Catalog.picture(fetch, frame.item, self.pixel_scale)
                except DataError:
                    yield frame, None
                    continue
                unused = [not any(found is part for part in frame.parts) for found in frame.found]
                boxes, flaws = [f.box for f in frame.found], [f.flaw for f in frame.found]
                yield frame, drawing.draw(picture, boxes, flaws, unused, side)

    def _searched(self, fetch: Fetch, item: Item) -> Frame:
        found: list[Detection] = []
        try:
            found = self.finder.find(Catalog.picture(fetch, item, self.pixel_scale))
            named = self._boxes.get(item.name) if self.finder.belt else None
            parts = sound(_at(found, np.array(named)) if named else found)
        except DataError as error:
            return Frame(item, found, reason=str(error))
        return Frame(item, found, parts)


def _at(found: list[Detection], box: np.ndarray) -> list[Detection]:
    """Returns the part that shares more than half of its own box and of this one, if any."""

    def area(edges: np.ndarray) -> float:
        return (edges[2:] - edges[:2]).clip(0).prod()

    def is_there(own: np.ndarray) -> bool:
        shared = area(np.r_[np.maximum(own, box)[:2], np.minimum(own, box)[2:]])
        return 2 * shared > max(area(own), area(box))

    return [part for part in found if is_there(np.array(part.box))][:1]


def settled_scale(items: Sequence[Item], fetch: Fetch) -> str | None:
    """Returns the pixel scale of a sample of the frames, if they have more than 8 bits."""
    levels = []
    for item in items[:: 1 + len(items) // _SETTLING]:
        with contextlib.suppress(DataError):
            if isinstance(decoded := formats.decode(fetch(item.file)), formats.Deep):
                levels.append(scale.levels(decoded.values))
    return scale.settle(levels)
