"""The one place where a fit's photos become pixels."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metrics.errors import UsageError
from sip17_line.exports import drift, frames
from sip17_line.fitting.options import Options
from sip17_line.frames.finder import Finder
from sip17_tfds import Source, Splits, reading
from sip17_tfds.catalog import Item, check_classes, digest
from sip17_tfds.layouts.files import find_images
from sip17_tfds.pixels import decoding
from sip17_tfds.pixels.images import read_picture
from sip17_tfds.source import AUTO_CANVAS

# With fewer photos than this, in all or of one class, none is set aside for validation or test.
_PLENTY, _PLENTY_OF_EACH = 300, 20


class Photos:
    """The user's photos and the reviewed ones, found but not yet decoded.

    Attributes:
        source: The user's data flags.
        catalog: Each photo's class and split.
        finder: What cuts the part out, if the photos are whole frames.
    """

    def __init__(self, source: Source, options: Options) -> None:
        self.catalog, self.finder = reading.find(source), None
        if options.reviewed_dir:
            self.catalog = reading.with_training_photos(self.catalog, options.reviewed_dir, source)
        check_classes(self.catalog.items)
        if options.background or options.roi:
            shots = list(find_images(Path(options.background))) if options.background else []
            if options.background and not shots:
                raise UsageError(f"--background={options.background} holds no images; check it.")
            pictures = [read_picture(shot, source.pixel_scale) for shot in shots]
            self.finder = Finder.fit((), pictures, options.roi)
            # A frame without exactly one whole part is left out, with a warning.
            source = dataclasses.replace(source, skip_damaged=True)
        self.source, self._crop = source, frames.crop(self.finder)

    @property
    def is_plenty(self) -> bool:
        """Whether validation and test are to be carved from train where they are missing."""
        own = [item for item in self.catalog.items if not item.is_fixed]
        counts = collections.Counter(item.part for item in own if item.split == "train")
        has_validation = any(item.split == "validation" for item in own)
        is_enough = counts.total() >= _PLENTY and min(counts.values()) >= _PLENTY_OF_EACH
        return is_enough and not has_validation

    def canvases(self) -> list[int]:
        """Returns the canvases that are worth trying, the likeliest first."""
        if self.source.canvas not in (None, AUTO_CANVAS):
            return [self.source.canvas or 0]
        auto = dataclasses.replace(self.source, canvas=AUTO_CANVAS)
        side = decoding.choose_canvas(self.catalog, auto, self._crop)
        # In steps of half an octave, so that more photos seldom change it and void the cache.
        stepped = round(2 ** (round(2 * np.log2(1.1 * side)) / 2))
        return [1, 0] if side == 1 else [stepped, 1, 0]

    def read(
        self, size: int, color: bool, canvas: int, carve: bool, only: Sequence[str] | None = None
    ) -> Splits:
        """Returns the pixels of all photos, or `only` of those with these ids."""
        source = dataclasses.replace(self.source, image_size=size, color=color, canvas=canvas)
        catalog = self.catalog
        if only is not None:
            catalog = dataclasses.replace(catalog, items=self._items(only))
            source = dataclasses.replace(source, group_copies=False, ood_dataset=None)
        return reading.read(source, catalog, crop=self._crop, carve=carve)

    def usual(self, data: Splits) -> dict[str, drift.Usual]:
        """Returns what the known parts' photos look like, for the station's drift alarms."""
        items = self._items([*data.train.ids, *data.validation.ids])
        return frames.usual(self.finder, self.catalog, items, data.pixel_scale)

    def is_reviewed(self, ids: np.ndarray) -> np.ndarray:
        """Returns whether each of these photos came from `--reviewed_dir`."""
        return np.isin(ids, [item.id for item in self.catalog.items if item.is_fixed])

    def new_classes(self, data: Splits) -> list[str]:
        """Returns the classes that only reviewed photos teach."""
        own = data.train.parts[~self.is_reviewed(data.train.ids)]
        return sorted(set(data.class_names).difference(own.tolist()))

    def digest(self) -> str:
        """Returns a hash of the photos' names, classes and splits."""
        return digest(sorted(f"{i.id}\0{i.part}\0{i.split}" for i in self.catalog.items))

    def _items(self, ids: Sequence[str]) -> list[Item]:
        wanted = set(ids)
        return [item for item in self.catalog.items if item.id in wanted]


def shuffled(ids: np.ndarray, seed: int) -> np.ndarray:
    """Returns an order of the rows in which further photos move none of the others."""
    return np.argsort([hashlib.sha256(f"{seed}{name}".encode()).hexdigest() for name in ids])


def balanced(labels: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """Returns the sorted first `count` rows of `order`, taking from each class in turn."""
    turns = np.empty(len(order), int)
    for label in np.unique(labels):
        of_class = labels[order] == label
        turns[of_class] = np.arange(of_class.sum())
    return np.sort(order[np.argsort(turns, kind="stable")[:count]])
