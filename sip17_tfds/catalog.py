"""Which image is which part, in which split and with which others. Nothing is decoded for it."""

import collections
import dataclasses
import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from PIL import Image

from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.images import ImageLike, read_picture
from sip17_tfds.pixels import formats

MAX_CLASSES = 10_000

Fetch = Callable[[str], ImageLike]


class Box(NamedTuple):
    """A part's edges, in pixels or as fractions of the frame, and the frame's size if stated."""

    left: float
    top: float
    right: float
    bottom: float
    in_pixels: bool = False
    frame_size: tuple[float, float] | None = None

    def upright(self, size: tuple[int, int], orientation: Callable[[], int]) -> "Box":
        """Returns the box in the upright frame, if its stated size shows it to be in the stored."""
        width, height = self.frame_size or size
        aspect = width / height
        if abs(aspect * size[0] / size[1] - 1) > 0.02 or abs(aspect - 1) < 0.02:
            return self
        if (tag := orientation()) in (5, 6, 7, 8):
            across, down = size if self.in_pixels else (1, 1)
            left, right = self.top / across, self.bottom / across
            top, bottom = self.left / down, self.right / down
            left, right = (1 - right, 1 - left) if tag in (6, 7) else (left, right)
            top, bottom = (1 - bottom, 1 - top) if tag in (7, 8) else (top, bottom)
            return Box(left, top, right, bottom)
        if self.in_pixels:  # These do not depend on the stated size.
            return self
        raise DataError(
            f"it is {size[0]}x{size[1]}, but was labelled at {width:g}x{height:g}; "
            "rotate it back, or correct the labels"
        )

    def cut(self, frame: Image.Image) -> Image.Image:
        """Returns what of the box lies in the frame, or raises `DataError` if nothing does."""
        left, top, right, bottom = (
            min(side, max(0, round(edge * (1 if self.in_pixels else side))))
            for edge, side in zip(self[:4], frame.size * 2, strict=True)
        )
        if right <= left or bottom <= top:
            raise DataError(f"its box holds none of the {frame.width}x{frame.height} frame; fix it")
        return frame.crop((left, top, right, bottom))


class Item(NamedTuple):
    """One image."""

    name: str  # Its relative path. For a box, `#` and its number in the frame follow.
    part: str  # Its class, or "" for an unknown part without a name.
    split: str
    group: str = ""  # Images of one group stay in one carved split.
    box: Box | None = None
    is_fixed: bool = False  # Added to a split later, so it does not change what is carved.

    @property
    def id(self) -> str:
        """The name as valid Unicode, which a file's need not be."""
        return printable(self.name)

    @property
    def file(self) -> str:
        """The relative path of its file."""
        return self.name.rpartition("#")[0] if self.box else self.name

    def cut(self, frame: Image.Image, fetch: Fetch) -> Image.Image:
        """Returns its box's part of its file's upright frame, or without a box all of it."""
        if not self.box:
            return frame
        box = self.box.upright(frame.size, lambda: formats.orientation(fetch(self.file)))
        return box.cut(frame)


class Defect(NamedTuple):
    """A photo of a damaged part of a known class. Nothing trains on it."""

    item: Item
    kind: str  # Its folder's name, such as `scratch`.
    masks: tuple[str, ...] = ()  # The files that show where the damage is.

    def mask(self, fetch: Fetch) -> np.ndarray | None:
        """Returns bool `[H, W]`, true where the part is damaged, or None without a mask."""
        marks = []
        for name in self.masks:
            decoded = formats.decode(fetch(name))
            if isinstance(decoded, formats.Deep):
                values = decoded.values
            else:  # A palette's indices are the labels, whatever their colours.
                values = np.asarray(decoded if decoded.mode == "P" else decoded.convert("RGB"))
            values = np.atleast_3d(values).max(axis=2)
            marks.append(values > values.max() / 8)  # A JPEG's black is not quite 0.
        if len({mark.shape for mark in marks}) > 1:
            raise DataError(f"The masks {some(self.masks)} differ in size; save them at one.")
        return np.any(marks, axis=0) if marks else None


class Found(NamedTuple):
    """What a rule made of a folder: the images, the rule in words, and what it left out."""

    items: list[Item]
    layout: str
    left_out: Sequence[str] = ()
    defects: Sequence[Defect] = ()


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The images of a data set."""

    items: Sequence[Item]
    opened: Callable[[], AbstractContextManager[Fetch]]  # Threads may share the `Fetch`.
    place: str = ""  # Where the images are. A newer cache of one place replaces the older.
    # For each file, text that changes when it does. Without these nothing is cached.
    stamps: Mapping[str, str] = dataclasses.field(default_factory=dict)
    layout: str = ""  # The rule that gave the labels, in words.
    left_out: Sequence[str] = ()  # A line for each kind of unused file, with the reason.
    order: Sequence[str] = ()  # Of the classes, if it is not alphabetical.
    may_hold_copies: bool = True
    defects: Sequence[Defect] = ()  # They are not among the items.

    @classmethod
    def of_files(cls, listing: Listing, found: Found) -> "Catalog":
        """Returns the catalog of some images in a folder or a zip."""
        items = (*found.items, *(defect.item for defect in found.defects))
        stamps = listing.stamps(dict.fromkeys(item.file for item in items))
        place, left_out = str(listing.root.resolve()), (*listing.unread(), *found.left_out)
        catalog = cls(found.items, listing.opened, place, stamps, found.layout, left_out)
        return dataclasses.replace(catalog, defects=found.defects)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The known parts, in the order of their labels."""
        known = {item.part for item in self.items if item.split != "ood"}
        return (*(name for name in self.order if name in known), *sorted(known - {*self.order}))

    @staticmethod
    def picture(fetch: Fetch, item: Item, pixel_scale: str | None = None) -> Image.Image:
        """Returns an item as `read_picture` does, cut out of its frame if it has a box."""
        return item.cut(read_picture(fetch(item.file), pixel_scale), fetch)


def digest(texts: Iterable[str]) -> str:
    """Returns a short hash of some texts."""
    hasher = hashlib.sha256()
    for text in texts:
        hasher.update(text.encode(errors="backslashreplace") + b"\0")
    return hasher.hexdigest()[:16]


def printable(name: str) -> str:
    """Returns a file name with any bytes that are not UTF-8 spelled out."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def part_name(folder: str) -> str:
    """Returns a class's name, the same however a system composes accents or pads with spaces."""
    return " ".join(unicodedata.normalize("NFC", printable(folder)).split()) or repr(folder)


def hold_out(items: Sequence[Item], ood_classes: Iterable[str]) -> list[Item]:
    """Returns the items with all images of these classes as unknown parts."""
    unknown = {part_name(name) for name in ood_classes}
    parts = {item.part for item in items if item.part}
    if absent := sorted(unknown - parts):
        raise DataError(
            f"--ood_classes names {some(absent)}, which the data lacks; "
            f"choose from {some(sorted(parts), 30)}."
        )
    return [item._replace(split="ood") if item.part in unknown else item for item in items]


def check_classes(items: Sequence[Item], least: int = 2) -> None:
    """Refuses classes that cannot be trained or told apart, or fewer than `least`."""
    parts = collections.defaultdict(set)
    for item in items:
        parts[item.split].add(item.part)
    known = parts["train"] | parts["validation"] | parts["test"]
    if len(known) > MAX_CLASSES:
        raise DataError(
            f"Found {len(known):,} classes ({some(sorted(known), 3)}), over the limit of "
            f"{MAX_CLASSES:,}; check that these are labels, and not the names of images."
        )

    spellings = collections.defaultdict(list)
    for part in sorted(known | parts["ood"]):
        visible = "".join(char for char in part if unicodedata.category(char) != "Cf")
        spellings[visible.casefold()].append(part)
    if twins := [part for group in spellings.values() if len(group) > 1 for part in group]:
        raise DataError(
            f"Classes {some(twins)} differ only in case or in what does not show; "
            "merge or rename them."
        )
    if both := sorted(known & parts["ood"]):
        raise DataError(
            f"Class {some(both)} is both known and under ood; remove it from one of the two, "
            "or name it in --ood_classes."
        )
    if untrained := sorted(known - parts["train"]):
        raise DataError(
            f"Class {some(untrained)} is missing from train; add images there, "
            "or name it in --ood_classes."
        )
    if len(known) < least:
        raise DataError(
            f"Found {len(known)} known class(es) [{some(known)}], but telling parts apart takes "
            "two; give each its own folder, and keep two out of --ood_classes."
        )
