"""Which image is which part, and which split it goes to. Decided before any is decoded."""

import collections
import dataclasses
import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.images import ImageLike

# The paper's shares: of 1,500 images, 300 are for the test and 180 of the rest for validation.
_SHARES = {"test": 0.2, "validation": 0.15}


class Item(NamedTuple):
    """An image's relative path, its part ("" if that has no name) and the split it came in."""

    name: str
    part: str
    split: str

    @property
    def id(self) -> str:
        """The name as valid Unicode, which a file's need not be."""
        return printable(self.name)


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The images of a data set.

    Attributes:
        items: The images.
        opened: Gives a context with a thread-safe function from an item's name to its image.
        place: Where the images are. A newer preparation from one place replaces the older.
        state: Changes whenever an image does.
    """

    items: Sequence[Item]
    opened: Callable[[], AbstractContextManager[Callable[[str], ImageLike]]]
    place: str = ""
    state: str = ""

    @classmethod
    def of_files(cls, listing: Listing, items: Sequence[Item]) -> "Catalog":
        """Returns the catalog of some images in a folder or a zip."""
        state = digest(listing.stamps([item.name for item in items]))
        return cls(items, listing.opened, str(listing.root.resolve()), state)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The known parts, sorted."""
        return tuple(sorted({item.part for item in self.items if item.split != "ood"}))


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


def check_classes(items: Sequence[Item]) -> None:
    """Refuses classes that cannot be trained or told apart."""
    parts = collections.defaultdict(set)
    for item in items:
        parts[item.split].add(item.part)
    known = parts["train"] | parts["validation"] | parts["test"]

    spellings = collections.defaultdict(list)
    for part in sorted(known | parts["ood"]):
        spellings[part.casefold()].append(part)
    if twins := [part for group in spellings.values() if len(group) > 1 for part in group]:
        raise DataError(f"Classes {some(twins)} differ only in case; merge or rename them.")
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
    if len(known) < 2:
        raise DataError(
            f"Found {len(known)} known class(es) [{some(known)}], but telling parts apart takes "
            "two; give each its own folder, and keep two out of --ood_classes."
        )


def carve(items: Sequence[Item], seed: int) -> list[Item]:
    """Returns the items with test and validation, where there is none, taken from train.

    Each class gives the same share and keeps at least one image. Images are drawn by a hash of the
    seed and their file name, so the draw is the same on any machine and in any folder, and a new
    photo moves at most one other across each boundary.
    """
    missing = [split for split in _SHARES if all(item.split != split for item in items)]
    result = [item for item in items if item.split != "train"]
    classes = collections.defaultdict(list)
    for item in items:
        if item.split == "train":
            classes[item.part].append(item)
    for pool in classes.values():
        pool.sort(key=lambda item: (digest([str(seed), item.name.rpartition("/")[2]]), item.name))
        for split in missing:
            count = min(max(1, round(len(pool) * _SHARES[split])), len(pool) - 1)
            result += [item._replace(split=split) for item in pool[:count]]
            del pool[:count]
        result += pool
    for split in missing:
        if all(item.split != split for item in result):
            raise DataError(
                f"Classes {some(classes)} have too few images to spare any for {split}; "
                "give each at least 3."
            )
    return result
