"""Which rendered parts there are, and in which splits."""

import contextlib
from collections.abc import Iterator

import numpy as np

from sip17_tfds.catalog import Catalog, Fetch, Item
from sip17_tfds.rendered_parts.renderer import Renderer
from sip17_tfds.rendered_parts.shapes import KNOWN, UNKNOWN
from sip17_tfds.source import Source

# Images of each part, as in SIP-17. Validation is carved from train.
_PLAN = (("train", KNOWN, 1200), ("test", KNOWN, 300), ("ood", UNKNOWN, 300))


def find(source: Source) -> Catalog:
    """Returns the images, each of which is rendered when it is asked for."""
    items = [
        Item(f"{split}/{part}/{number:04}", part, split)
        for split, parts, count in _PLAN
        for part in parts
        for number in range(count)
    ]
    return Catalog(items, lambda: _renderers(source.image_size), may_hold_copies=False)


@contextlib.contextmanager
def _renderers(image_size: int) -> Iterator[Fetch]:
    """Yields a function from an image's name, which is also its seed, to its picture."""
    side = min(2 * image_size, max(image_size, 128))  # Larger frames smooth the edges.
    renderers = {part: Renderer(solid, side) for part, solid in (KNOWN | UNKNOWN).items()}
    yield lambda name: renderers[name.split("/")[1]].render(np.random.default_rng([*name.encode()]))
