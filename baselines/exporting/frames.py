"""What an export keeps about whole pictures: its part finder, and the baseline for drift."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sip17_line import drift
from sip17_line.finder import Finder
from sip17_tfds.catalog import Catalog, Item
from sip17_tfds.decoding import Crop

FINDER, DRIFT = "finder.npz", "drift.npz"
MOST_MEASURED = 400


def crop(finder: Finder | None) -> Crop | None:
    """Returns what cuts the one part out of a labelled frame."""
    if finder is None:
        return None
    key = hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in vars(finder).values()))
    return Crop(key.hexdigest(), lambda frame: finder.crop(frame, finder.only_part(frame)))


def save(
    staged: Path,
    finder: Finder | None,
    catalog: Catalog,
    items: Sequence[Item],
    class_names: Sequence[str],
    pixel_scale: str | None,
) -> None:
    """Writes the finder, if any, and the drift baseline of some photos of known parts."""
    measures = []
    with catalog.opened() as fetch:
        for item in items:
            picture = catalog.picture(fetch, item, pixel_scale)
            if finder:
                picture = finder.crop(picture, finder.only_part(picture), relight=False)
            measures.append(drift.measure(picture))
    labels = np.array([class_names.index(item.part) for item in items])
    drift.Baseline(labels, np.array(measures)).save(staged / DRIFT)
    if finder:
        finder.save(staged / FINDER)
