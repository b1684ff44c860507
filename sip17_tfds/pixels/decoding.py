"""Decodes a catalog's images on every core, and each only once."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image

from sip17_core.cores import CORES
from sip17_tfds import images
from sip17_tfds.catalog import Catalog, Fetch, Item, digest, printable
from sip17_tfds.errors import DataError
from sip17_tfds.pixels import cache, formats, scale
from sip17_tfds.pixels.cache import Entry
from sip17_tfds.source import AUTO_CANVAS, Source
from sip17_tfds.splitting import copies

MAX_DATASET_BYTES = 16 * 2**30
_CHUNK = 32
_SAVED_AT_ONCE = 2000
_MEASURED_IMAGES = 200


class Crop(NamedTuple):
    """Cuts the part out of each picture before it is resized."""

    key: str  # Changes whenever the function's results would.
    function: Callable[[Image.Image], Image.Image]  # On `DataError` the image counts as damaged.


class _Failure(NamedTuple):
    reason: str
    levels: scale.Levels | None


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


def choose_canvas(
    catalog: Catalog, source: Source, crop: Crop | None = None, percentile: int = 75
) -> int:
    """Returns the source's canvas, or one that suits the training images.

    Photos of several sizes are taken for crops from one camera, whose size tells the part's. Their
    canvas is that `percentile` of their longer sides. Photos of one size tell nothing by it, so
    they keep only their proportions, and a later photo may have any resolution.
    """
    if source.canvas != AUTO_CANVAS:
        return source.canvas or 0
    items = sorted(_settling(catalog), key=lambda item: item.name)
    sides: list[float] = []
    with catalog.opened() as fetch:
        for item in items[:: 1 + len(items) // _MEASURED_IMAGES]:
            with contextlib.suppress(DataError):  # `decode` lists the damaged images.
                sides += filter(None, [_longer_side(fetch, item, source, crop)])
    low, high, side = np.percentile(sides or [1], [25, 75, percentile])
    return 1 if low == high else int(side)


def decode(
    catalog: Catalog, source: Source, crop: Crop | None = None, settle: bool = True
) -> tuple[dict[str, Entry], dict[str, str], str | None]:
    """Returns the readable images and the reasons for the others, by name, and the pixel scale.

    The arguments are those of `preparing.prepare`, with the canvas chosen already.

    Raises:
        DataError: Listing all damaged images, unless the source says to skip them.
    """
    store = _cache_of(catalog, source, crop)
    results: dict[str, Entry | _Failure] = {**store.load()}
    is_open = settle and source.pixel_scale is None
    chosen = source.pixel_scale
    if is_open:  # The scale of last time is likely to hold.
        scales = (e.scale for e in results.values() if isinstance(e, Entry) and e.levels)
        chosen = next(scales, None)

    def update(items: list[Item]) -> None:
        fresh = {}
        for name, result in _decode_all(catalog, items, source, chosen, crop):
            results[name] = result
            if isinstance(result, Entry):
                fresh[name] = result
            if len(fresh) == _SAVED_AT_ONCE:
                store.save(fresh)
                fresh.clear()
        store.save(fresh)

    update([item for item in catalog.items if item.name not in results])
    guessed = chosen
    if is_open:
        chosen = scale.settle(filter(None, (results[i.name].levels for i in _settling(catalog))))
    deep = [(item, results[item.name]) for item in catalog.items if results[item.name].levels]
    update([i for i, old in deep if (old.scale if isinstance(old, Entry) else guessed) != chosen])

    damaged = {name: each.reason for name, each in results.items() if isinstance(each, _Failure)}
    if damaged and not source.skip_damaged:
        lines = "".join(f"\n  {printable(name)}: {damaged[name]}" for name in sorted(damaged))
        raise DataError(
            f"{len(damaged)} image(s) in {catalog.place} cannot be read; "
            f"fix or remove them, or pass --skip_damaged:{lines}"
        )
    entries = {name: each for name, each in results.items() if isinstance(each, Entry)}
    return entries, damaged, chosen


def _settling(catalog: Catalog) -> list[Item]:
    """Returns the images that settle the canvas and the scale."""
    return [item for item in catalog.items if item.split == "train"] or list(catalog.items)


def _longer_side(fetch: Fetch, item: Item, source: Source, crop: Crop | None) -> float | None:
    if crop:
        decoded = formats.decode(fetch(item.file))
        is_deep = isinstance(decoded, formats.Deep)
        own = scale.settle([scale.levels(decoded.values)]) if is_deep else None  # type: ignore[union-attr]
        frame = images.flatten(decoded, source.pixel_scale or own)
        return max(crop.function(item.cut(frame, fetch)).size)
    size = formats.header_size(fetch(item.file))
    if size and (box := item.box):
        width, height = (1, 1) if box.in_pixels else size
        return round(max((box.right - box.left) * width, (box.bottom - box.top) * height))
    return max(size) if size else None


def _cache_of(catalog: Catalog, source: Source, crop: Crop | None) -> cache.PixelCache:
    if not catalog.stamps:
        return cache.PixelCache(None, {})
    # A chosen canvas or a crop changes now and then, and its pixels then replace the older.
    settings = f"{source.canvas or 0} {crop.key if crop else ''}"
    stamps = {i.name: f"{catalog.stamps[i.file]} {i.box or ''} {settings}" for i in catalog.items}
    kind = digest([catalog.place, str(bool(source.canvas)), str(bool(crop))])
    name = f"{source.image_size}px_{'color' if source.color else 'grey'}_{kind}.v{cache.VERSION}"
    return cache.PixelCache(source.cache_dir / "image_folder" / "pixels" / name, stamps)


def _decode_all(
    catalog: Catalog, items: list[Item], source: Source, chosen: str | None, crop: Crop | None
) -> Iterator[tuple[str, Entry | _Failure]]:
    if not items:
        return
    from tqdm import tqdm  # Not at the top: serving imports this package and must start fast.

    by_file = collections.defaultdict(list)
    for item in items:
        by_file[item.file].append(item)
    files = list(by_file.values())

    with (
        catalog.opened() as fetch,
        tqdm(total=len(items), desc="Preparing", unit=" images", leave=False, disable=None) as bar,
    ):

        def work(start: int) -> list[tuple[str, Entry | _Failure]]:
            chunk = files[start : start + _CHUNK]
            return [r for same in chunk for r in _decode_file(fetch, same, source, chosen, crop)]

        # Pillow decodes and resizes without the interpreter lock, so threads fill the cores.
        pool = ThreadPoolExecutor(CORES)
        try:
            for rows in pool.map(work, range(0, len(files), _CHUNK)):
                bar.update(len(rows))
                yield from rows
        finally:
            pool.shutdown(cancel_futures=True)


def _decode_file(
    fetch: Fetch, items: Sequence[Item], source: Source, chosen: str | None, crop: Crop | None
) -> Iterator[tuple[str, Entry | _Failure]]:
    """Yields a result for each of the items of one file, which are several if it has boxes."""
    levels = None
    try:
        decoded = formats.decode(fetch(items[0].file), chosen == scale.LEGACY)
        if isinstance(decoded, formats.Deep):
            levels = scale.levels(decoded.values)
        frame = images.flatten(decoded, chosen)
    except DataError as error:
        yield from ((item.name, _failure(item, error, levels)) for item in items)
        return
    for item in items:
        try:
            picture = item.cut(frame, fetch)
            picture = crop.function(picture) if crop else picture
            yield item.name, Entry(*_shrink(picture, source), chosen if levels else None, levels)
        except DataError as error:
            yield item.name, _failure(item, error, levels)


def _failure(item: Item, error: DataError, levels: scale.Levels | None) -> _Failure:
    if isinstance(error.__cause__, MemoryError):  # Skipping it would make the data depend on luck.
        raise DataError(f"{item.id} is {error}.") from error
    return _Failure(str(error), levels)


def _shrink(picture: Image.Image, source: Source) -> tuple[bytes, bytes]:
    """Returns the network's input, and a thumbnail that is the same whatever that input is."""
    settings = source.image_size, source.color, source.canvas or 0
    pixels = images.shrink(picture, *settings).tobytes()
    if settings == (copies.SIDE, False, 0):
        return pixels, pixels
    return pixels, images.shrink(picture, copies.SIDE, False).tobytes()
