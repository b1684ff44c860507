"""Photos of the line that nobody has named."""

import dataclasses

import numpy as np
from PIL import Image

from sip17_line.fitting.examples.gathering import UNLABELLED
from sip17_tfds import Split, Splits
from sip17_tfds.catalog import Catalog, Item
from sip17_tfds.splits import SPLITS
from sip17_tfds.splitting import copies


def apart(catalog: Catalog) -> tuple[Catalog, Catalog]:
    """Returns the labelled photos of a catalog, and the others."""
    labelled = [item for item in catalog.items if item.part != UNLABELLED]
    others = [item for item in catalog.items if item.part == UNLABELLED]
    return (
        dataclasses.replace(catalog, items=labelled),
        dataclasses.replace(catalog, items=others, place=f"{catalog.place} {UNLABELLED}"),
    )


def without_copies(split: Split, labelled: Splits) -> Split:
    """Returns the photos that are no copy of a labelled one, which could then not be held out."""
    images = [image for name in SPLITS for image in getattr(labelled, name).images]
    count, size = len(images), (copies.SIDE,) * 2
    pictures = (Image.fromarray(image.squeeze()).convert("L") for image in [*images, *split.images])
    thumbnails = [picture.resize(size, Image.Resampling.BOX).tobytes() for picture in pictures]
    items = [Item(str(number), UNLABELLED, "train") for number in range(len(thumbnails))]
    copied = [max(a, b) - count for a, b, _ in copies.find(items, thumbnails) if min(a, b) < count]
    is_new = ~np.isin(np.arange(len(split)), copied)
    return Split(*(column[is_new] for column in vars(split).values()))
