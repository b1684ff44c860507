"""Videos among a fit's frames. Each tracked part gives a few crops, which are one group."""

import dataclasses
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sip17_line.capture import videos
from sip17_line.vision import drawing
from sip17_line.vision.detections import Detection
from sip17_line.vision.detector import Detector
from sip17_line.vision.matching import area, centre, longer_side
from sip17_line.vision.tracking import Track, TrackedPart, Tracker
from sip17_tfds import Source, reading
from sip17_tfds.catalog import Catalog, Found, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.image_folder import layout
from sip17_tfds.layouts import folders

_AS_IMAGE = ".video.jpg"  # The layouts give a class only to what is named as an image.
_MOST_PARTS, _MOST_CROPS = 300, 300  # Of one video.
_MOST_VIEWS, _STEP = 12, 0.03  # Of one part, and the least share of the view between two.
_SHEET_SIDE = 480


class Passage(NamedTuple):
    """A tracked part.

    Attributes:
        time: The second of its best view.
        found: The part in that view.
        crops: PNG files of its views, the best first. A flawed part has none.
        sheet: A small JPEG of that frame, with its outline.
        is_belt: Whether it looks like the belt.
    """

    time: float
    found: Detection
    crops: list[bytes]
    sheet: bytes
    is_belt: bool


def find(source: Source, frames: bool) -> Catalog:
    """Returns a source's images, and its videos if it is of `frames` or holds nothing else."""
    root = Path(source.manual_dir or "").expanduser().absolute()
    if videos.is_video(root) and os.path.isfile(root):  # noqa: PTH113
        item = Item(root.name, part_name(root.stem), "train")
        return Catalog.of_files(Listing(root.parent, [root.name]), Found([item], "one video"))
    if source.labels or source.dataset not in (None, "image_folder") or not os.path.isdir(root):  # noqa: PTH112
        return reading.find(source)
    listing = Listing.of(root)
    filmed = sorted(filter(videos.is_video, listing.names))
    if not filmed or (listing.images and not frames):
        return reading.find(source)
    renamed = [name + _AS_IMAGE * (name in filmed) for name in listing.names]
    kept = layout.without_ignored([Item(name, "", "") for name in renamed], source.ignore)
    found = folders.find(Listing(root, [item.name for item in kept]), source)
    items = [item._replace(name=item.name.removesuffix(_AS_IMAGE)) for item in found.items]
    if not items:
        raise DataError(f"{some(filmed, 3)} in {root} is in no class folder; move it into one.")
    left_out = [line.replace(_AS_IMAGE, "") for line in found.left_out]
    others = dataclasses.replace(listing, names=sorted(set(listing.names).difference(filmed)))
    catalog = Catalog.of_files(others, Found(items, found.layout, left_out))
    reading.warn(catalog.left_out)
    return catalog


def passages(path: Path, detector: Detector) -> list[Passage]:
    """Returns the parts that pass in a video, or some that are spread over it if they are many."""
    kept: list[Passage] = []
    stride = 1
    for number, passage in enumerate(_passages(path, detector)):
        if not number % stride:
            kept.append(passage)
        if len(kept) > _MOST_PARTS:
            kept, stride = kept[::2], 2 * stride
        views = max(_MOST_CROPS // len(kept), 2)
        kept = [one._replace(crops=one.crops[:views]) for one in kept]
    return kept


def _passages(path: Path, detector: Detector) -> Iterator[Passage]:
    tracker = Tracker()
    views: dict[Track, list[tuple[np.ndarray, Image.Image]]] = {}
    due: dict[int, tuple[Passage, Image.Image]] = {}  # Until they have left the view.

    def note(parts: list[TrackedPart]) -> None:
        for part in parts:
            picture, found = part.views[0].frame.picture, part.views[0].found
            marks = [found.box], [found.flaw], [bool(found.flaw)], _SHEET_SIDE, [found.outline]
            sheet = _encoded(drawing.draw(picture, *marks), "JPEG")
            passage = Passage(
                part.time, found, [], sheet, detector.looks_like_belt(picture, found.box)
            )
            due[part.number] = passage, detector.crop(picture, found)

    def left(tracks: list[Track]) -> Iterator[Passage]:
        for track in tracks:
            own = views.pop(track)
            if track.number in due:
                yield _with_views(*due.pop(track.number), own)

    for frame in videos.read(path):
        found = detector.find(frame.picture)
        region = tuple(detector.roi.tolist()) or (0, 0, *frame.picture.size)
        note(tracker.see(frame, found, region))
        for part, track in zip(found, tracker.current, strict=False):
            own, box = views.setdefault(track, []), np.array(part.box, float)
            step = _STEP * longer_side(np.array(region))
            is_new = all(np.hypot(*(centre(box) - centre(old))) > step for old, _ in own)
            if is_new and not part.flaw:
                own.append((box, detector.crop(frame.picture, part)))
        yield from left([track for track in views if not tracker.follows(track)])
    note(tracker.finish())
    yield from left(list(views))
    yield from (_with_views(*one, []) for one in due.values())


def _with_views(
    passage: Passage, best: Image.Image, views: list[tuple[np.ndarray, Image.Image]]
) -> Passage:
    """Adds the views that are about as large as the best, since others hold more or less."""
    if passage.found.flaw:
        return passage
    box = np.array(passage.found.box, float)
    alike = [
        crop
        for own, crop in views
        if abs(np.log(area(own) / area(box))) < 0.25 and (own != box).any()
    ]
    spread = np.argsort(np.arange(len(alike)) * 0.618034 % 1)[: _MOST_VIEWS - 1]
    return passage._replace(crops=[_encoded(c, "PNG") for c in (best, *(alike[i] for i in spread))])


def _encoded(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, compress_level=1)
    return file.getvalue()
