"""The one place where a fit's photos become pixels."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from metrics.policy import Policy
from sip17_core.errors import UsageError
from sip17_line.capture import videos
from sip17_line.exports import frames
from sip17_line.exports.baseline import Baseline
from sip17_line.exports.records import Concern, Notice
from sip17_line.exports.request import FITTED_SCORE, Options
from sip17_line.fitting.examples import odd_classes, scenes, sessions, unlabelled
from sip17_line.fitting.examples.framed import Framed, settled_scale
from sip17_line.fitting.examples.gathering import UNLABELLED, Gathered
from sip17_line.fitting.examples.measured import Measurer, has_one_scale
from sip17_line.fitting.examples.table import Origin
from sip17_line.fitting.sampling import shuffled
from sip17_line.vision.detector import Detector
from sip17_tfds import Source, Split, Splits, reading
from sip17_tfds.catalog import Item, check_classes, digest
from sip17_tfds.errors import some
from sip17_tfds.pixels import decoding
from sip17_tfds.source import AUTO_CANVAS
from sip17_tfds.splits import SPLITS

# With fewer photos than this, in all or of one class, none is set aside for validation or test.
_PLENTY, _PLENTY_OF_EACH = 300, 20
WHOLE_FRAMES = (
    "The photos look mostly like belt: they show one scene, with small parts here and there. "
    "Add --frames, so that the parts are cut out."
)


class Photos:
    """The user's photos and the reviewed ones, found but not yet decoded.

    Attributes:
        source: The user's data flags.
        catalog: Each photo's class and split.
        unlabelled: The photos of `--unlabelled`.
        framed: The frames that the photos are cut from, if they are.
        renders: The parts of `--cad`, if any.
        renamed: What a table of examples did to the classes of the photos.
        class_names: The known parts, whether from photos or from CAD files.
        table: The last table of examples, whose settings override the options.
        damaged: A catalog whose `defects` are the damaged parts, in whole frames if there are any.
        boxes: The one part that a frame's label is for, by the item's name.
        inspect: Whether damage is sought.
    """

    def __init__(self, source: Source, options: Options) -> None:
        self.renders, self.framed = None, None
        self._found = found = Gathered(source, options)
        catalog, self.renamed = found.catalog, found.renamed
        if found.meshes:
            from sip17_line.fitting.examples.renders import (
                Renders,  # Only it needs the `cad` extra.
            )

            self.renders = Renders(found.meshes, options, source.cache_dir)
        if not (source.manual_dir or source.labels or source.dataset):  # It means `rendered_parts`.
            source = dataclasses.replace(source, manual_dir=options.cad or options.reviewed_dir)
        named = [*(item for item in catalog.items if item.part != UNLABELLED), *found.drawn]
        check_classes(named, least=2 if options.small else 1)
        self.class_names = dataclasses.replace(catalog, items=named).class_names
        known = [
            d for d in catalog.defects if d.item.part in self.class_names and d.item.split != "ood"
        ]
        self.damaged = dataclasses.replace(catalog, defects=known)
        self.table, self.boxes = found.table, found.boxes
        self.inspect = self._inspects(options)
        self._measurers: dict[bool, Measurer] = {}
        self._whole, self._frames = catalog, {item.name: item for item in catalog.items}
        if found.frames or found.roi:
            if not catalog.items:
                raise UsageError("The belt is learnt from frames; give some, or --unlabelled.")
            self.framed = Framed(found, options, source.pixel_scale)
            source = dataclasses.replace(source, pixel_scale=self.framed.pixel_scale)
            catalog, self._frames = self.framed.parts()
        elif self.renders and not source.pixel_scale:  # The scene is found before any is read.
            with catalog.opened() as fetch:
                train = [item for item in catalog.items if item.split == "train"]
                source = dataclasses.replace(source, pixel_scale=settled_scale(train, fetch))
        self.source, self._all = source, catalog
        self._read: dict[tuple, Split] = {}
        self.catalog, self.unlabelled = unlabelled.apart(catalog)
        if self.renders:
            self.renders.look_at([self.catalog, self.unlabelled], source.pixel_scale)

    def _inspects(self, options: Options) -> bool:
        wanted = options.inspect if self.table.inspect is None else self.table.inspect
        shown = {item.part for item in self._found.catalog.items if item.split == "train"}
        unseen = sorted(set(self.class_names) - shown)
        can = not options.small and options.score in (None, FITTED_SCORE)
        if wanted and (unseen or not can):
            why = f"photos of good parts of {some(unseen)}" if can else "the fitted score"
            raise UsageError(f"Looking for damage needs {why}; add that, or turn --inspect off.")
        return can and not unseen and len(self.class_names) == 1 if wanted is None else wanted

    def measurer(self, data: Splits) -> Measurer:
        """Returns what measures these photos at full resolution."""
        if (color := bool(data.preprocessing["color"])) not in self._measurers:
            self._measurers[color] = Measurer(self.catalog, data, self.finder(), self.inspect)
        return self._measurers[color]

    def typed_lengths(self) -> dict[str, float]:
        """Returns the length in millimetres of each photo's part that has one, by its id."""
        rows = (
            (i, self._found.examples.get(self._frames[i.name].name)) for i in self.catalog.items
        )
        return {item.id: row.length_mm for item, row in rows if row and row.length_mm}

    @functools.cached_property
    def _sessions(self) -> dict[str, int]:
        of_file = sessions.find(self._whole, self._found.examples)
        return {
            item.id: of_file.get(self._frames[item.name].file, sessions.UNKNOWN)
            for item in self.catalog.items
        }

    def sessions(self, ids: Sequence[str] | np.ndarray) -> np.ndarray:
        """Returns the session of each of these photos."""
        return np.array([self._sessions.get(name, sessions.UNKNOWN) for name in ids], int)

    def carves(self, policy: Policy | None) -> bool:
        """Returns whether validation and test are to be carved from train where they are missing.

        A carved photo shares its session with train. So where folds can keep sessions apart, they
        say more of another day, and only a rule's guarantee is worth the carving.
        """
        own = [item for item in self.catalog.items if not item.is_fixed]
        train = [item for item in own if item.split == "train"]
        parts = [item.part for item in train]
        if self.framed:  # The parts of one arrangement could only be carved together.
            counts = collections.Counter(part for part, _ in {(i.part, i.group) for i in train})
        else:
            counts = collections.Counter(parts)
        is_enough = counts.total() >= _PLENTY and min(counts.values()) >= _PLENTY_OF_EACH
        # A memory of good patches needs every good part, unless a rule asks for a guarantee.
        is_enough &= len(counts) > 1 and (bool(policy) or not self.inspect)
        if not is_enough or any(item.split == "validation" for item in own):
            return False
        apart = sessions.told_apart(parts, self.sessions([item.id for item in train]))
        return bool(policy) or not apart.all()

    def warnings(self, pixel_scale: str | None) -> Iterator[Notice]:
        """Yields what a user must know of these photos before trusting a model of them."""
        yield from self._found.warnings
        yield from self.framed.warnings() if self.framed else ()
        if not self.framed and scenes.are_whole_frames(self.catalog, pixel_scale):
            yield Notice(WHOLE_FRAMES, Concern.BELT)
        yield from self.renders.warnings() if self.renders else ()
        yield from map(Notice, odd_classes.warnings(self.catalog, pixel_scale))

    def canvases(self, roomy: bool = False) -> list[int]:
        """Returns the canvases that are worth trying, the likeliest first.

        A picture that is larger than its canvas is shrunk, so a size signal needs a `roomy` one.
        """
        if self.source.canvas not in (None, AUTO_CANVAS):
            return [self.source.canvas or 0]
        auto = dataclasses.replace(self.source, canvas=AUTO_CANVAS)
        if self.renders and not any(item.split == "train" for item in self._all.items):
            side = self.renders.longer_side()
        else:
            side = decoding.choose_canvas(self._all, auto, percentile=90 if roomy else 75)
        # In steps of an octave's half or quarter, so that more photos seldom void the cache.
        octaves = (
            np.ceil(4 * np.log2(1.15 * side)) / 4 if roomy else round(2 * np.log2(1.1 * side)) / 2
        )
        stepped = round(2**octaves)
        if side == 1:
            return [1, 0]
        return [stepped, 1, 0] if has_one_scale(self.finder()) else [1, stepped, 0]

    def read(
        self, size: int, color: bool, canvas: int, carve: bool, only: Sequence[str] | None = None
    ) -> Splits:
        """Returns the pixels of all photos, or `only` of those with these ids."""
        source = dataclasses.replace(self.source, image_size=size, color=color, canvas=canvas)
        catalog = self.catalog
        if only is not None:
            catalog = dataclasses.replace(catalog, items=self._items(only))
            source = dataclasses.replace(source, group_copies=False, ood_dataset=None)
        return self.with_all_classes(reading.read(source, catalog, carve=carve))

    def with_all_classes(self, data: Splits) -> Splits:
        """Returns photos with their labels among `class_names`, which CAD files may add to."""
        if not self.renders:
            return data
        labels = np.array([*map(self.class_names.index, data.class_names), -1])
        own = {name: getattr(data, name) for name in SPLITS}
        own = {name: dataclasses.replace(s, labels=labels[s.labels]) for name, s in own.items()}
        return dataclasses.replace(data, class_names=self.class_names, **own)

    def read_unlabelled(self, data: Splits) -> Split:
        """Returns the unlabelled photos as `data` has its own, but for those that it holds."""
        if not self.unlabelled.items:
            return Split(*(column[:0] for column in vars(data.train).values()))
        if (key := tuple(data.preprocessing.items())) not in self._read:
            source = dataclasses.replace(
                self.source, **dict(key), ood_dataset=None, skip_damaged=True
            )
            split = reading.read(source, self.unlabelled, carve=False).train
            self._read[key] = unlabelled.without_copies(split, data)
        return self._read[key]

    def baselines(self, data: Splits, guessed: Mapping[str, str]) -> dict[str, Baseline]:
        """Returns what known parts' photos look like, the unlabelled as they were `guessed`."""
        known = self._items([*data.train.ids, *data.validation.ids])
        known += [i._replace(part=guessed[i.id]) for i in self.unlabelled.items if i.id in guessed]
        return frames.baselines(None, self._all, known, data.pixel_scale)

    def tracks(self, ids: np.ndarray) -> np.ndarray:
        """Returns a name for each of these photos, which the views of one tracked part share."""
        names = {}
        for item in self._items(ids.tolist()):
            source = self._frames[item.name]
            if source.name in self._found.examples:
                names[item.id] = source.group
            elif videos.is_video(source.name):
                names[item.id] = item.group
        return np.array([names.get(name) or name for name in ids])

    def is_reviewed(self, ids: np.ndarray) -> np.ndarray:
        """Returns whether each of these photos was picked for being rejected."""
        return np.isin(ids, self._ids(lambda item: self._found.origin(item) == Origin.REVIEWED))

    def is_added(self, ids: np.ndarray) -> np.ndarray:
        """Returns whether each of these photos was taught after the others."""
        return np.isin(ids, self._ids(lambda item: item.is_fixed)) & ~self.is_reviewed(ids)

    def order(self, ids: np.ndarray, seed: int) -> np.ndarray:
        """Returns the order in which photos are sampled. Every other one is a later example."""
        order = shuffled(ids, seed)
        is_later = np.isin(ids, self._ids(lambda item: item.is_fixed))[order]
        turns = np.where(is_later, is_later.cumsum(), (~is_later).cumsum())
        return order[np.argsort(turns, kind="stable")]

    def _ids(self, is_wanted: Callable[[Item], bool]) -> list[str]:
        return [item.id for item in self.catalog.items if is_wanted(self._frames[item.name])]

    def new_classes(self, data: Splits) -> list[str]:
        """Returns the classes that only reviewed photos or CAD files teach."""
        own = data.train.parts[~np.isin(data.train.ids, self._ids(lambda item: item.is_fixed))]
        return sorted(set(data.class_names).difference(own.tolist()))

    def digest(self) -> str:
        """Returns a hash of the photos' names, classes and splits."""
        meshes = [f"{m.name}\0{m.digest}" for m in self.renders.meshes] if self.renders else []
        items = [
            *self._whole.items,
            *(d.item for d in self._whole.defects if d.item.split != "test"),
        ]
        return digest(sorted(f"{i.id}\0{i.part}\0{i.split}" for i in items) + meshes)

    def finder(self) -> Detector | None:
        """Returns what cuts parts out. A part that no photo shows may be of any size."""
        if not (self.framed and set(self.class_names).difference(self.catalog.class_names)):
            return self.framed.finder if self.framed else None
        return dataclasses.replace(self.framed.finder, knows_all=False)

    def _items(self, ids: Sequence[str]) -> list[Item]:
        wanted = set(ids)
        return [item for item in self.catalog.items if item.id in wanted]
