"""Gives the detector a fit's frames, videos and boxes to learn the scene from."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sip17_line.capture import videos
from sip17_line.exports.request import Options
from sip17_line.fitting.examples.gathering import Gathered
from sip17_line.fitting.sampling import balanced
from sip17_line.vision import learning, marks, recordings, shots
from sip17_line.vision.detector import Detector
from sip17_line.vision.shots import Shot
from sip17_line.vision.trunk import Trunk
from sip17_tfds.catalog import Catalog, Fetch, Item
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

_MOST_PHOTOS, _MOST_FILMED, _MOST_SCENE, _MOST_EMPTY = 60, 96, 48, 8
_LOOKED_AT, _SMALL = 12, 0.12  # A part's box in a whole frame covers less of it than this.


def learn(found: Gathered, options: Options, fetch: Fetch, pixel_scale: str | None) -> Detector:
    """Returns the detector. Where the photos are no frames, its region is the part."""
    if not found.frames:
        return learning.learn((), found.roi)
    items = sorted(found.catalog.items, key=lambda item: item.id)
    # Reviewed frames are mostly odd, and would void the cache at each update. So they only teach
    # the shapes of new parts.
    train = [item for item in items if item.split == "train"]
    known = {item.part for item in train if not item.is_fixed}
    train = [item for item in train if not (item.is_fixed and item.part in known)]

    def shot(item: Item) -> Shot:
        return Shot(functools.partial(Catalog.picture, fetch, item, pixel_scale), item.part, True)

    def loose(path: Path) -> Shot:
        return Shot(functools.partial(read_picture, path, pixel_scale))

    given, filmed = [], []
    for (name, _), (parts, false) in marks.by_frame(found.marks).items():
        if not videos.is_video(name):
            item = next((item for item in items if item.file == name), None)
            own = shot(item._replace(name=name, box=None)) if item else loose(Path(name))
            given.append(dataclasses.replace(own, parts=parts, false=false))
    for item in (item for item in items if videos.is_video(item.name)):
        with named(item):
            path, own_marks = (
                Path(str(fetch(item.name))),
                [m for m in found.marks if m.file == item.name],
            )
            given += recordings.marked(path, own_marks, item.part)
            if item in train:
                filmed += recordings.sampled(path, item.part)
                filmed = _in_turns(filmed, _MOST_FILMED)
    given += filmed
    given += _in_turns(
        [shot(item) for item in train if not videos.is_video(item.name)], _MOST_PHOTOS
    )
    given += _in_turns([*map(loose, found.scene)], _MOST_SCENE)
    empty = [dataclasses.replace(loose(path), holds_parts=False) for path in found.background]
    given += _in_turns(empty, _MOST_EMPTY)
    trunk = Trunk.untrained() if options.small else Trunk.pretrained(options.backbone)
    return learning.learn(given, found.roi, options.seed, trunk)


@contextlib.contextmanager
def named(video: Item) -> Iterator[None]:
    """Makes an error name the video that it is about."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{video.id!r}: {str(error).rstrip('.')}.") from None


def are_whole_frames(catalog: Catalog, pixel_scale: str | None) -> bool:
    """Returns whether supposed close-ups show one scene, with small parts here and there."""
    train = sorted((item for item in catalog.items if item.split == "train"), key=lambda i: i.id)
    with catalog.opened() as fetch:
        own = [
            Shot(functools.partial(Catalog.picture, fetch, i, pixel_scale), i.part) for i in train
        ]
        try:
            views, is_fixed = shots.views_of(_in_turns(own, _LOOKED_AT), ())
        except (DataError, IndexError):
            return False
    if not is_fixed or len(views) < _LOOKED_AT // 2 or max(views[0].size) < 256:
        return False
    blobs = shots.standing_out(views, shots.background_of(views, 160))
    points = [np.vstack([blob.outline for blob in own]) for own in blobs if own]
    if 2 * len(points) < len(views):
        return False
    is_small = np.median([np.ptp(own, axis=0).prod() for own in points]) < _SMALL
    return bool(is_small and np.std([own.mean(axis=0) for own in points], axis=0).max() > 0.1)


def _in_turns(given: Sequence[Shot], most: int) -> list[Shot]:
    """Returns some shots of each class, spread over them, in their order."""
    spread = np.argsort(np.arange(len(given)) * 0.618034 % 1)
    labels = np.array([shot.label or "" for shot in given])
    return [given[row] for row in sorted(balanced(labels, spread, most))] if given else []
