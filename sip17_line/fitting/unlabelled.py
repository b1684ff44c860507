"""Photos of the line that nobody has named."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
from PIL import Image

from sip17_tfds import Source, Split, Splits, reading
from sip17_tfds.catalog import Catalog, Fetch, Item
from sip17_tfds.image_folder import layout
from sip17_tfds.splits import SPLITS
from sip17_tfds.splitting import copies

PART = "(unlabelled)"
MOST = 1500

_PREFIX = "unlabelled/"


def added_to(catalog: Catalog, folder: str, source: Source) -> Catalog:
    """Returns the catalog with up to `MOST` photos of a folder, as the training class `PART`."""
    found = layout.find_unknown(folder, source)
    reading.warn(found.left_out)
    names = sorted(item.name for item in found.items)
    count = min(MOST, len(names))
    taken = {item.name for item in catalog.items}
    prefix = _PREFIX if not any(name.startswith(_PREFIX) for name in taken) else f"?/{_PREFIX}"
    own = {prefix + name: name for name in (names[i * len(names) // count] for i in range(count))}

    @contextlib.contextmanager
    def opened() -> Iterator[Fetch]:
        with catalog.opened() as first, found.opened() as second:
            yield lambda name: second(own[name]) if name in own else first(name)

    stamps = {**catalog.stamps, **{name: found.stamps[file] for name, file in own.items()}}
    return dataclasses.replace(
        catalog,
        items=[*catalog.items, *(Item(name, PART, "train", is_fixed=True) for name in own)],
        opened=opened,
        stamps=stamps if catalog.stamps or not catalog.items else {},
        place=catalog.place or found.place,
    )


def apart(catalog: Catalog) -> tuple[Catalog, Catalog]:
    """Returns the labelled photos of what `added_to` gave, and the others."""
    labelled = [item for item in catalog.items if item.part != PART]
    others = [item for item in catalog.items if item.part == PART]
    return (
        dataclasses.replace(catalog, items=labelled),
        dataclasses.replace(catalog, items=others, place=f"{catalog.place} {PART}"),
    )


def without_copies(split: Split, labelled: Splits) -> Split:
    """Returns the photos that are no copy of a labelled one, which could then not be held out."""
    images = [image for name in SPLITS for image in getattr(labelled, name).images]
    count, size = len(images), (copies.SIDE,) * 2
    pictures = (Image.fromarray(image.squeeze()).convert("L") for image in [*images, *split.images])
    thumbnails = [picture.resize(size, Image.Resampling.BOX).tobytes() for picture in pictures]
    items = [Item(str(number), PART, "train") for number in range(len(thumbnails))]
    copied = [max(a, b) - count for a, b, _ in copies.find(items, thumbnails) if min(a, b) < count]
    is_new = ~np.isin(np.arange(len(split)), copied)
    return Split(*(column[is_new] for column in vars(split).values()))
