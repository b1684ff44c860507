"""Gathers all that a request names into one catalog: folders of photos, and tables of examples."""

import concurrent.futures
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image

from sip17_core.cores import CORES
from sip17_line.capture import videos
from sip17_line.exports.records import Concern, Notice
from sip17_line.exports.request import Options, Request
from sip17_line.fitting.examples import filmed
from sip17_line.fitting.examples.table import TABLE, Example, Examples, Origin, table_in
from sip17_line.vision import marks
from sip17_line.vision.detections import Box, with_margin
from sip17_tfds import Source, reading
from sip17_tfds.catalog import Box as Cut
from sip17_tfds.catalog import Catalog, Defect, Fetch, Item, hold_out
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import find_images
from sip17_tfds.image_folder import layout
from sip17_tfds.pixels import formats
from sip17_tfds.source import is_arrays

UNLABELLED = "\N{INVISIBLE SEPARATOR}(unlabelled)"  # The class of photos that nobody has named.
MOST_UNLABELLED = 1500

# Downloads of earlier stations name a frame after the one part in it that the label is for.
_ONE_PART = re.compile(r"@(\d+),(\d+),(\d+),(\d+)\.\w+$")
_ANYWHERE = (0, 0, 10**6, 10**6)

T = TypeVar("T")


class Gathered:
    """A request's photos and CAD files, under the names that its examples give the classes.

    Attributes:
        catalog: The labelled photos, and the others as the training class `UNLABELLED`.
        examples: The row of each item that is from a table, by the item's name.
        boxes: The one part that a frame's label is for, by the item's name.
        meshes: The CAD file of each known part that has one.
        renamed: As in `Examples`.
        frames: Whether the parts have to be found in the photos.
        background: Shots of the empty belt.
        roi: The region to look at, if there is one.
        marks: Boxes for the detector, in an item's file or at a path.
        scene: Frames that nobody has labelled, for the detector.
        table: The last table of examples, or an empty one.
        warnings: On what was left out.
    """

    def __init__(self, source: Source, options: Options) -> None:
        self.examples: dict[str, Example] = {}
        self.boxes: dict[str, Box] = {}
        self.renamed: dict[str, str | None] = {}
        self.warnings: list[Notice] = []
        self.catalog = Catalog((), lambda: contextlib.nullcontext(str))
        self.frames, self.roi = (
            options.frames or bool(options.background or options.examples),
            options.roi,
        )
        self.marks = marks.read(options.examples) if options.examples else []
        self.scene: list[Path] = []
        self.background = list(find_images(Path(options.background))) if options.background else []
        if options.background and not self.background:
            raise DataError(f"--background={options.background} holds no images; check it.")

        own, reviewed = map(table_in, (source.manual_dir, options.reviewed_dir))
        if not own and (source.manual_dir or source.labels or source.dataset):
            self.catalog = filmed.find(dataclasses.replace(source, ood_classes=()), self.frames)
            self.frames |= any(videos.is_video(item.name) for item in self.catalog.items)
            self.frames |= all(_ONE_PART.search(item.name) for item in self.catalog.items)
        if options.examples:
            self._place_marks(Path(options.examples))
        self.table = reviewed or own or Examples([])
        self.meshes = self._meshes_in(options.cad) if options.cad else {}
        if own:
            self._add_table(own, Path(str(source.manual_dir)), "")
        self._hold_out(source.ood_classes)
        if reviewed:
            self._add_table(reviewed, Path(str(options.reviewed_dir)), "+/")
        elif options.reviewed_dir:
            drawn = dataclasses.replace(self.catalog, items=[*self.catalog.items, *self.drawn])
            both = reading.with_training_photos(drawn, options.reviewed_dir, source)
            self.catalog = dataclasses.replace(both, items=[i for i in both.items if i.name])
        if options.unlabelled:
            self._add_unlabelled(options.unlabelled, source)
        for item in self.catalog.items:
            if item.name not in self.examples and (box := _box_in(item.name)):
                self.boxes[item.name] = box

    @property
    def drawn(self) -> list[Item]:
        """An item without a name for each CAD file, to stand for its class."""
        return [Item("", name, "train") for name in self.meshes]

    def origin(self, item: Item) -> Origin:
        """Returns how a photo was picked. Those of the user's folder are parts as they came."""
        if item.name in self.examples:
            return self.examples[item.name].origin
        return Origin.REVIEWED if item.is_fixed else Origin.TAUGHT

    def _place_marks(self, table: Path) -> None:
        paths = {item.file: Path(self.catalog.place, item.file) for item in self.catalog.items}
        count, self.marks = len(self.marks), marks.among(self.marks, paths, table)
        if others := count - len(self.marks):
            self.warnings.append(
                Notice(f"Left out {others} box(es) of {table}: not in these files.")
            )

    def _meshes_in(self, folder: str) -> dict[str, Path]:
        """Returns a folder's CAD files by their classes, in the photos' spelling."""
        from sip17_tfds.cad import read_folder  # Only it needs the `cad` extra.

        spellings = {item.part.casefold(): item.part for item in self.catalog.items}
        return {spellings.get(m.name.casefold(), m.name): m.path for m in read_folder(folder)}

    def _hold_out(self, unknown: Sequence[str]) -> None:
        items = hold_out([*self.catalog.items, *self.drawn], unknown)
        known = {i.part: self.meshes[i.part] for i in items if not i.name and i.split != "ood"}
        if self.meshes and not known:
            raise DataError("All parts in --cad are unknown ones; drop it.")
        self.meshes = known
        self.catalog = dataclasses.replace(self.catalog, items=[i for i in items if i.name])

    def _rename(self, renamed: Mapping[str, str | None]) -> None:
        def moved(item: Item) -> Item:
            name = renamed.get(item.part, item.part)
            return item._replace(split="ood") if name is None else item._replace(part=name)

        defects = [defect._replace(item=moved(defect.item)) for defect in self.catalog.defects]
        items = [*map(moved, self.catalog.items)]
        self.catalog = dataclasses.replace(self.catalog, items=items, defects=defects)
        named = ((renamed.get(name, name), path) for name, path in self.meshes.items())
        self.meshes = {name: path for name, path in named if name is not None}
        self.renamed = dict(renamed)

    def _add_table(self, table: Examples, folder: Path, prefix: str) -> None:
        self._rename(table.renamed)
        self.meshes |= {name: folder / file for name, file in table.meshes.items()}
        is_first = not self.catalog.items
        self.frames |= table.frames and is_first
        rows = list(table.examples)
        if self.meshes:
            unnamed = _evenly(table.unlabelled)
            rows += [Example(file, UNLABELLED, Origin.REVIEWED, box) for file, box in unnamed]
        readable = self._readable(
            folder,
            [*(row.file for row in rows), *(mark.file for mark in table.marks), *table.background],
        )
        rows = [row for row in rows if row.file in readable]
        # Close-ups have no belt, so beside them a frame is only cut to its box.
        if self.frames or self.roi or is_first:
            self.roi = table.roi or self.roi
            self.background += [folder / f for f in table.background if f in readable]
            self.frames |= bool(self.background)
            self.scene += [folder / file for file in table.scene]
            self.marks += [
                marks.Mark(str((folder / mark.file).absolute()), None, mark.box, mark.is_part)
                for mark in table.marks
                if mark.file in readable
            ]

        trained = {item.part for item in self.catalog.items if item.split == "train"}
        trained |= {row.label for row in rows if not (row.origin == Origin.AUDITED or row.damaged)}
        trained.update(self.meshes)
        items, paths = {}, {}
        for row in rows:
            name = prefix + row.file + ("#{},{},{},{}".format(*row.box) if row.box else "")
            is_held_out = row.origin == Origin.AUDITED and row.label in trained
            is_fixed = (bool(prefix) and not is_first) or row.origin != Origin.TAUGHT
            group = f"{row.label} at {row.time}" if row.time else ""
            split = "validation" if is_held_out else "train"
            item = Item(name, row.label, split, group, None, is_fixed)
            if row.box and (self.frames or self.roi):
                self.boxes[name] = row.box
            elif row.box:
                item = item._replace(box=Cut(*with_margin(row.box, _ANYWHERE), in_pixels=True))
            items[name] = item  # The later row counts.
            self.examples[name], paths[item.file] = row, folder / row.file
        stats = {name: path.stat() for name, path in paths.items()}
        good = [item for name, item in items.items() if not self.examples[name].damaged]
        damaged = (item for name, item in items.items() if self.examples[name].damaged)
        added = Catalog(
            good,
            lambda: contextlib.nullcontext(lambda name: str(paths[name])),
            str(folder.resolve()),
            {name: f"{s.st_size} {s.st_mtime_ns} {s.st_ino}" for name, s in stats.items()},
            f"The classes are those of {TABLE}.",
            defects=[Defect(item._replace(split="validation"), "damaged") for item in damaged],
        )
        known = {item.part for item in good}.union(self.meshes)
        kept = [i for i in self.catalog.items if i.split != "ood" or i.part not in known]
        self.catalog = _joined(dataclasses.replace(self.catalog, items=kept), added)

    def _readable(self, folder: Path, names: Sequence[str]) -> set[str]:
        def is_readable(name: str) -> bool:
            with contextlib.suppress(DataError):
                return bool(formats.decode(folder / name))
            return False

        names = sorted(set(names))
        with concurrent.futures.ThreadPoolExecutor(CORES) as pool:
            readable = {n for n, ok in zip(names, pool.map(is_readable, names), strict=True) if ok}
        if damaged := [name for name in names if name not in readable]:
            text = f"Left out {len(damaged):,} example(s) that cannot be read: {some(damaged)}."
            self.warnings.append(Notice(text, Concern.UNREADABLE, damaged))
        return readable

    def _add_unlabelled(self, folder: str, source: Source) -> None:
        found = layout.find_unknown(folder, source)
        reading.warn(found.left_out)
        files = {f"?/{name}": name for name in _evenly(sorted(item.name for item in found.items))}

        @contextlib.contextmanager
        def opened() -> Iterator[Fetch]:
            with found.opened() as fetch:
                yield lambda name: fetch(files[name])

        items = [Item(name, UNLABELLED, "train", is_fixed=True) for name in files]
        stamps = {name: found.stamps[file] for name, file in files.items()}
        self.catalog = _joined(self.catalog, Catalog(items, opened, found.place, stamps))


class Photo(NamedTuple):
    """A picture, its class, and the part's box if the picture is a whole frame that states one."""

    picture: Image.Image
    part: str
    box: Box | None


def held_out(request: Request, split: str, most: int, pixel_scale: str | None) -> Iterator[Photo]:
    """Yields up to `most` readable photos of the request's own `test` or `ood` folder.

    No fit trains on them. Their classes are the folder's, which `Provenance.renamed` maps.
    """
    place = request.photos
    if not (place and Path(place).exists()) or is_arrays(place) or table_in(place):
        return
    catalog = filmed.find(request.source, request.options.frames)
    with catalog.opened() as fetch:
        for item in _evenly([item for item in catalog.items if item.split == split], most):
            with contextlib.suppress(DataError):
                yield Photo(
                    catalog.picture(fetch, item, pixel_scale), item.part, _box_in(item.name)
                )


def reviewed_rows(folder: Path) -> list[Example]:
    """Returns the labelled photos of a `reviewed_dir`, with a table or without, if it is there."""
    if table := table_in(folder):
        return table.examples
    if not folder.is_dir():
        return []
    nothing = Catalog((), lambda: contextlib.nullcontext(str))
    return [
        Example(
            item.name.partition("/")[2],
            item.part,
            Origin.REVIEWED if item.split == "train" else Origin.AUDITED,
            _box_in(item.name),
        )
        for item in reading.with_training_photos(nothing, folder, Source()).items
    ]


def _box_in(name: str) -> Box | None:
    found = _ONE_PART.search(name)
    return (int(found[1]), int(found[2]), int(found[3]), int(found[4])) if found else None


def _evenly(rows: Sequence[T], most: int = MOST_UNLABELLED) -> list[T]:
    count = min(most, len(rows))
    return [rows[number * len(rows) // count] for number in range(count)]


def _joined(first: Catalog, second: Catalog) -> Catalog:
    if not first.items:
        return second

    @contextlib.contextmanager
    def opened() -> Iterator[Fetch]:
        with first.opened() as one, second.opened() as other:
            yield lambda name: other(name) if name in second.stamps else one(name)

    stamps = {**first.stamps, **second.stamps} if first.stamps else {}
    items, defects = [*first.items, *second.items], [*first.defects, *second.defects]
    return dataclasses.replace(first, items=items, defects=defects, opened=opened, stamps=stamps)
