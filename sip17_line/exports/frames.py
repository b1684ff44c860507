"""How an export's pictures of parts usually look."""

from collections.abc import Sequence

import numpy as np

from sip17_line.exports.baseline import CHROMA, Baseline, baseline, measured_baselines
from sip17_line.exports.pictures import chroma, measure
from sip17_line.vision.finder import Finder
from sip17_tfds.catalog import Catalog, Item

_MOST_MEASURED = 400


def baselines(
    finder: Finder | None, catalog: Catalog, items: Sequence[Item], pixel_scale: str | None
) -> dict[str, Baseline]:
    """Returns what a sample of these photos of known parts looks like, for the drift alarms."""
    measures: list[np.ndarray] = []
    parts: list[str] = []
    chromas: list[float] = []
    with catalog.opened() as fetch:
        for item in items[:: 1 + len(items) // _MOST_MEASURED]:
            picture = catalog.picture(fetch, item, pixel_scale)
            pictures = [picture]
            if finder:
                whole = (found for found in finder.find(picture) if not found.flaw)
                pictures = [finder.crop(picture, found, relight=False) for found in whole]
            measures += map(measure, pictures)
            chromas += map(chroma, pictures)
            parts += [item.part] * len(pictures)
    return measured_baselines(measures, parts) | baseline(CHROMA, chromas, parts)
