"""Decodes a catalog's images on every core."""

import contextlib
import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sip17_tfds.catalog import Catalog, Item, printable
from sip17_tfds.errors import DataError, some
from sip17_tfds.images import longer_side, read_image
from sip17_tfds.source import AUTO_CANVAS, Source

MAX_DATASET_BYTES = 16 * 2**30
_CHUNK = 32
_MEASURED_IMAGES = 200

_log = logging.getLogger(__name__)


def check_memory(count: int, source: Source) -> None:
    """Refuses a number of images that is beyond the limit, or that this process cannot hold."""
    size = count * int(np.prod(source.image_shape))
    problem = f"{count:,} images at --image_size={source.image_size} take {size / 2**30:.1f} GiB"
    fix = "use a smaller --image_size, grey images or fewer of them"
    if size > MAX_DATASET_BYTES:
        raise DataError(f"{problem}, over the limit of {MAX_DATASET_BYTES // 2**30} GiB; {fix}.")
    try:
        np.empty(size, np.uint8)  # Asks for the memory without touching it.
    except MemoryError:
        raise DataError(f"{problem}, more than this process may use; {fix}.") from None


def choose_canvas(catalog: Catalog, source: Source) -> int:
    """Returns the source's canvas, or one that suits the training images.

    Photos of several sizes are taken for crops from one camera, whose size tells the part's. Their
    canvas is the upper quartile of their longer sides. Photos of one size tell nothing by it, so
    they keep only their proportions, and a later photo may have any resolution.
    """
    if source.canvas != AUTO_CANVAS:
        return source.canvas or 0
    names = sorted(item.name for item in catalog.items if item.split == "train")
    with catalog.opened() as fetch:
        sides: list[int] = []
        for name in names[:: 1 + len(names) // _MEASURED_IMAGES]:
            with contextlib.suppress(DataError):  # `decode` lists the damaged images.
                sides += filter(None, [longer_side(fetch(name))])
    low, high = np.percentile(sides or [1], [25, 75])
    return 1 if low == high else int(high)


def decode(catalog: Catalog, source: Source) -> dict[str, bytes]:
    """Returns the pixels of each readable image by its name.

    Raises:
        DataError: Listing all damaged images, unless the source says to skip them.
    """
    from tqdm import tqdm  # Not at the top: serving imports this package and must start fast.

    items, canvas = catalog.items, choose_canvas(catalog, source)
    pixels: dict[str, bytes] = {}
    damaged: dict[str, str] = {}

    with (
        catalog.opened() as fetch,
        tqdm(total=len(items), desc="Preparing", unit=" images", leave=False, disable=None) as bar,
    ):

        def work(start: int) -> int:
            chunk = items[start : start + _CHUNK]
            for name, _, _ in chunk:
                try:
                    image = read_image(fetch(name), source.image_size, source.color, canvas)
                    pixels[name] = image.tobytes()
                except DataError as error:
                    damaged[name] = str(error)
            return len(chunk)

        # Pillow decodes and resizes without the interpreter lock, so threads fill the cores.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        pool = ThreadPoolExecutor(cores)
        try:
            for count in pool.map(work, range(0, len(items), _CHUNK)):
                bar.update(count)
        finally:
            pool.shutdown(cancel_futures=True)

    if damaged and not source.skip_damaged:
        lines = "".join(f"\n  {printable(name)}: {damaged[name]}" for name in sorted(damaged))
        raise DataError(
            f"{len(damaged)} image(s) in {catalog.place} cannot be read; "
            f"fix or remove them, or pass --skip_damaged:{lines}"
        )
    return pixels


def warn_skipped(items: Iterable[Item], loaded_ids: Iterable[str]) -> None:
    """Names the images that were left out as damaged."""
    if skipped := sorted({item.id for item in items}.difference(loaded_ids)):
        _log.warning(f"Skipped {len(skipped)} damaged image(s): {some(skipped)}.")
