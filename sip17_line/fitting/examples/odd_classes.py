"""Notices a class that was photographed otherwise than the rest.

A model would know such a class by its camera, look perfect in every check, and fail on the line.
"""

import collections
import contextlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from sip17_tfds.catalog import Catalog
from sip17_tfds.errors import DataError, some

# What is measured on the belt at a photo's rim, and by how much its logarithm must stand apart.
_GAPS = {"grain": 0.3, "brightness": 0.25, "colour": 0.15}
_OF_EACH, _MOST = 10, 400
_RIM = 4


def warnings(catalog: Catalog, pixel_scale: str | None) -> Iterator[str]:
    """Yields a line for each way in which the training photos of a few classes stand apart."""
    by_class = collections.defaultdict(list)
    for item in catalog.items:
        if item.split == "train":
            by_class[item.part].append(item)
    count = max(3, min(_OF_EACH, _MOST // max(1, len(by_class))))
    parts, measures, sizes = [], [], []
    with catalog.opened() as fetch:
        for part, items in by_class.items():
            for item in sorted(items, key=lambda item: item.id)[:: 1 + len(items) // count]:
                with contextlib.suppress(DataError):
                    picture = catalog.picture(fetch, item, pixel_scale)
                    parts.append(part)
                    sizes.append(picture.size)
                    measures.append(_measure(picture))
    odd = collections.defaultdict(list)
    for part in dict.fromkeys(parts):
        is_own = np.array(parts) == part
        if min(is_own.sum(), (~is_own).sum()) < 3:
            continue
        own, others = np.median(np.array(measures)[is_own], axis=0), np.array(measures)[~is_own]
        low, high = np.quantile(others, [0.05, 0.95], axis=0)
        gaps = dict(zip(_GAPS, np.maximum(low - own, own - high), strict=True))
        ways = [f"the belt's {name}" for name, gap in gaps.items() if gap > _GAPS[name]]
        usual = {size for size, mine in zip(sizes, is_own, strict=True) if not mine}
        if len(usual) == 1 and not any(s in usual for s, m in zip(sizes, is_own, strict=True) if m):
            ways.append("their size")
        if ways:
            odd[ways[-1]].append(part)
    for way, names in odd.items():
        yield (
            f"The photos of {some(names)} differ from the others in {way}. If they are from "
            "another camera or lamp, the model learns that, and its figures flatter; take them "
            "on the line."
        )


def _measure(picture: Image.Image) -> np.ndarray:
    pixels = np.asarray(picture.convert("RGB"))
    sides = [side[:_RIM] for turn in (pixels, pixels.swapaxes(0, 1)) for side in (turn, turn[::-1])]
    rim = np.concatenate([side.reshape(-1, 3) for side in sides]).astype(np.float32)
    red, green, blue = np.median(rim, axis=0) + 8
    bends = np.sort(abs(np.diff(rim[:, 1], 2)))
    grain = bends[: 1 + len(bends) * 9 // 10].mean() + 0.2  # Without the part's own edges.
    return np.log([grain, (red + green + blue) / 3, red / blue])
