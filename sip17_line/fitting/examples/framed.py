"""Turns a catalog of whole frames into one of the parts in them."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import io
import threading
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
import threadpoolctl
from PIL import Image

from sip17_core.cores import CORES
from sip17_line.capture import videos
from sip17_line.exports.records import Concern, Notice
from sip17_line.exports.request import Options
from sip17_line.fitting.examples import filmed, scenes
from sip17_line.fitting.examples.gathering import Gathered
from sip17_line.reasons import Code, Reason
from sip17_line.vision import drawing, outlines
from sip17_line.vision.detections import NO_PART, Box, Detection, overlap, sound
from sip17_line.vision.repeats import arrangements
from sip17_tfds.catalog import Catalog, Fetch, Item
from sip17_tfds.errors import DataError, some
from sip17_tfds.images import ImageLike
from sip17_tfds.pixels import formats, scale

_HINT = "Box two or three parts with --examples, or give shots of the empty belt as --background."
_UNFOUND = NO_PART, Reason(Code.TOUCHING).sentence(), Reason(Code.UNEXPLAINED).sentence()
_SAME_PART = 0.35  # The least overlap of an example's box and its part's.
_BELT = 0.5  # A class is named if this share of its parts look like belt.
_SCRAP, _RARE = 0.25, 0.1  # Of a class's median area, and of its parts.
_SETTLING = 24
_MOST_PIXELS, _HELD = 36_000_000, 8  # Held at once, and the frames that a video holds.


@dataclasses.dataclass(frozen=True)
class Frame:
    """A labelled frame, or the best view of a part in a video.

    Attributes:
        item: Its file, class and split.
        found: All that the finder saw in it.
        parts: Those that are used.
        reason: Why there are none, if so.
        like_belt: How many of the parts look like belt.
        passage: The part, if it is from a video.
    """

    item: Item
    found: Sequence[Detection] = ()
    parts: Sequence[Detection] = ()
    reason: str | None = None
    like_belt: int = 0
    passage: filmed.Passage | None = None

    @property
    def id(self) -> str:
        """Its file's name, with the second if that is a video."""
        return self.item.id + (f"#t={self.passage.time:.3f}" if self.passage else "")


class Framed:
    """Labelled frames and videos, the detector that they teach, and the parts that it finds.

    Attributes:
        pixel_scale: The one that the frames are read with.
        finder: What cuts the parts out.
        frames: Each frame and its parts.
    """

    def __init__(self, found: Gathered, options: Options, pixel_scale: str | None) -> None:
        self._boxes, self._catalog = found.boxes, found.catalog
        items = sorted(found.catalog.items, key=lambda item: item.id)
        with found.catalog.opened() as fetch:
            photos = [i for i in items if i.split == "train" and not videos.is_video(i.name)]
            self.pixel_scale = pixel_scale or settled_scale(photos, fetch)
            self.finder = scenes.learn(found, options, fetch, self.pixel_scale)
            is_filmed = any(videos.is_video(item.name) for item in items)
            workers = self._at_once(_HELD if is_filmed else 1)
            with (
                threadpoolctl.threadpool_limits(1),
                concurrent.futures.ThreadPoolExecutor(workers) as pool,
            ):
                # Only this thread can reuse the memory that learning has freed.
                each = pool.map if workers > 1 else map
                searched = each(functools.partial(self._searched, fetch), items)
                frames = [frame for own in searched for frame in own]
        self.frames = _without_scraps(frames, self._boxes)

    @property
    def left_out(self) -> dict[str, list[Frame]]:
        """The frames without a part to use, by the reason, the commonest first."""
        reasons: dict[str, list[Frame]] = {}
        for frame in self.frames:
            if frame.reason:
                reasons.setdefault(frame.reason, []).append(frame)
        return dict(sorted(reasons.items(), key=lambda pair: -len(pair[1])))

    def warnings(self) -> Iterator[Notice]:
        """Yields a line for each reason to leave frames out, and one for belt among the parts."""
        for reason, frames in self.left_out.items():
            names = some([frame.id for frame in frames], 3)
            hint = f" {_HINT}" * (reason in _UNFOUND and len(frames) > 0.1 * len(self.frames))
            count = f"{len(frames):,} of {len(self.frames):,}"
            yield Notice(f"Left out {count} frames ({names}): {reason}.{hint}")
        if classes := self.like_belt():
            text = f"Many of the parts that were found for {some(classes)} look like belt. {_HINT}"
            yield Notice(text, Concern.BELT, classes)

    def like_belt(self) -> list[str]:
        """Returns the classes of which many parts look like belt."""
        parts, belt = collections.Counter[str](), collections.Counter[str]()
        for frame in self.frames:
            parts[frame.item.part] += len(frame.parts)
            belt[frame.item.part] += frame.like_belt
        return sorted(name for name in parts if belt[name] > _BELT * parts[name])

    def parts(self) -> tuple[Catalog, dict[str, Item]]:
        """Returns a catalog of the crops, and for each one's name the frame that it is from.

        Raises:
            DataError: A class is left without a part to learn from.
        """
        train = [frame for frame in self.frames if frame.item.split == "train"]
        learnt = {frame.item.part for frame in train if frame.parts}
        if lost := next((frame for frame in train if frame.item.part not in learnt), None):
            raise DataError(
                f"No training frame of {lost.item.part!r} can be used, such as {lost.id!r}: "
                f"{lost.reason}.{f' {_HINT}' * (lost.reason in _UNFOUND)}"
            )
        photos = [frame for frame in self.frames if not frame.passage]
        labels = np.unique([frame.item.part for frame in photos], return_inverse=True)[1]
        repeats = arrangements([frame.parts for frame in photos], labels)
        items, sources, crops = [], {}, {}
        for frame, repeat in zip(photos, repeats, strict=True):
            item = frame.item
            for number, found in enumerate(frame.parts, 1):
                name = f"{item.name}#{number}" if len(frame.parts) > 1 else item.name
                group = item.group or f"arrangement {repeat}"
                items.append(item._replace(name=name, group=group, box=None))
                sources[name] = item, found
        tracked = (frame for frame in self.frames if frame.passage and frame.parts)
        for number, frame in enumerate(tracked, 1):
            for view, crop in enumerate(frame.passage.crops if frame.passage else (), 1):
                name = f"{frame.id} part {number} view {view}"
                items.append(frame.item._replace(name=name, group=f"tracked part {number}"))
                sources[name], crops[name] = (frame.item, frame.parts[0]), crop

        @contextlib.contextmanager
        def opened() -> Iterator[Fetch]:
            with self._catalog.opened() as fetch:
                turn = threading.Semaphore(self._at_once())

                @functools.lru_cache(maxsize=self._at_once())
                def picture(item: Item) -> Image.Image:
                    return Catalog.picture(fetch, item, self.pixel_scale)

                def cut(name: str) -> ImageLike:
                    if name in crops:
                        return io.BytesIO(crops[name])
                    with turn:
                        return self.finder.crop(picture(sources[name][0]), sources[name][1])

                yield cut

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
                if frame.passage:
                    yield frame, Image.open(io.BytesIO(frame.passage.sheet))
                    continue
                try:
                    picture = Catalog.picture(fetch, frame.item, self.pixel_scale)
                except DataError:
                    yield frame, None
                    continue
                unused = [not any(found is part for part in frame.parts) for found in frame.found]
                boxes, flaws = [f.box for f in frame.found], [f.flaw for f in frame.found]
                lines = [found.outline for found in frame.found]
                yield frame, drawing.draw(picture, boxes, flaws, unused, side, lines)

    def _at_once(self, frames: int = 1) -> int:
        """Returns how many threads may each hold so many frames."""
        fitting = _MOST_PIXELS // (frames * int(self.finder.size.prod()))
        return min(CORES, 4, max(fitting, 1))

    def _searched(self, fetch: Fetch, item: Item) -> list[Frame]:
        if videos.is_video(item.name):
            with scenes.named(item):
                passages = filmed.passages(Path(str(fetch(item.name))), self.finder)
            return [_tracked(item, one) for one in passages] or [Frame(item, reason=NO_PART)]
        found: list[Detection] = []
        try:
            picture = Catalog.picture(fetch, item, self.pixel_scale)
            found = self.finder.find(picture)
            named = self._boxes.get(item.name) if self.finder.finds_parts else None
            parts = sound(_at(found, named) if named else found)
        except DataError as error:
            return [Frame(item, found, reason=str(error))]
        like_belt = self.finder.looks_like_belt(picture, parts[-1].box)
        return [Frame(item, found, parts, like_belt=int(like_belt))]


def _without_scraps(frames: Sequence[Frame], boxed: Container[str]) -> list[Frame]:
    """Returns the frames without a class's few parts that are far smaller than its others.

    Those are crumbs or false finds. Learnt under the class's name, their like would be accepted.
    A file that is `boxed` says itself where its part is.
    """

    def area(part: Detection) -> float:
        return np.nan if part.outline is None else outlines.area(part.outline)

    areas = collections.defaultdict[str, list[float]](list)
    least, kept = {}, []
    for frame in frames:
        areas[frame.item.part] += map(area, frame.parts)
    for name, own in areas.items():
        limit = _SCRAP * np.median(own or 0)
        least[name] = limit if np.less(own, limit).sum() <= _RARE * len(own) else 0
    for frame in frames:
        needed = 0 if frame.item.name in boxed else least[frame.item.part]
        parts = [part for part in frame.parts if not area(part) < needed]
        reason = frame.reason or (None if parts else "far smaller than the rest of its class")
        kept.append(dataclasses.replace(frame, parts=parts, reason=reason))
    return kept


def _tracked(video: Item, passage: filmed.Passage) -> Frame:
    found = [passage.found]
    if flaw := passage.found.flaw:
        return Frame(video, found, reason=Reason(flaw).sentence(), passage=passage)
    return Frame(video, found, found, like_belt=passage.is_belt, passage=passage)


def _at(found: list[Detection], box: Box) -> list[Detection]:
    """Returns the part that is most nearly in this box, if any is."""
    near = [part for part in found if overlap(part.box, box) > _SAME_PART]
    return sorted(near, key=lambda part: overlap(part.box, box))[-1:]


def settled_scale(items: Sequence[Item], fetch: Fetch) -> str | None:
    """Returns the pixel scale of a sample of the frames, if they have more than 8 bits."""
    levels = []
    for item in items[:: 1 + len(items) // _SETTLING]:
        with contextlib.suppress(DataError):
            if isinstance(decoded := formats.decode(fetch(item.file)), formats.Deep):
                levels.append(scale.levels(decoded.values))
    return scale.settle(levels)
