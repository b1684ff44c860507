"""Runs an export on labelled photos, without TensorFlow."""

import concurrent.futures
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metrics.errors import UsageError
from sip17_line.exports import frames, networks
from sip17_line.exports.manifest import FINDER, NETWORK, Manifest
from sip17_line.exports.outcomes import Judged
from sip17_line.frames.finder import Finder
from sip17_tfds import Source, Splits, reading
from sip17_tfds.catalog import Catalog, Fetch, Item
from sip17_tfds.errors import DataError, some
from sip17_tfds.layouts.files import find_images
from sip17_tfds.pixels.images import read_picture, shrink

# The fields of a `Source` that an export has settled, or that serve only training.
NOT_FLAGS = (
    *("dataset", "manual_dir", "image_size", "color", "canvas", "pixel_scale"),
    *("ood_dataset", "group_copies", "split_seed"),
)

# A squared distance at which a photo can only be one that the model learnt from.
_TRAINED_ON = 2e-4

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Model:
    """An export, loaded."""

    folder: Path
    manifest: Manifest
    network: networks.Network
    finder: Finder | None

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """Opens an export, or raises `InputError`."""
        manifest, finder = Manifest.load(folder), None
        if FINDER in manifest.sha256:
            manifest.verify(folder, FINDER)
            finder = Finder.load(folder / FINDER)
        return cls(folder, manifest, networks.load(manifest, folder), finder)

    def pixels(self, catalog: Catalog, item: Item, fetch: Fetch) -> np.ndarray:
        """Returns a photo as the network's input, or raises `DataError`."""
        manifest, crop = self.manifest, frames.crop(self.finder)
        picture = catalog.picture(fetch, item, manifest.pixel_scale)
        picture = crop.function(picture) if crop else picture
        return shrink(picture, manifest.image_size, manifest.color, manifest.canvas)

    def run(self, catalog: Catalog, items: Sequence[Item]) -> dict[Item, networks.Outputs | str]:
        """Returns each photo's outputs, or the reason why it cannot be used."""
        with (
            catalog.opened() as fetch,
            concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool,
        ):

            def one(item: Item) -> networks.Outputs | str:
                try:
                    return self.network(self.pixels(catalog, item, fetch))
                except DataError as error:
                    return str(error)

            return dict(zip(items, pool.map(one, items), strict=True))

    def seen(self, outputs: networks.Outputs) -> int:
        """Returns how many are photos that it learnt from, as far as an export of a fit knows."""
        is_fit = self.manifest.network == NETWORK
        return int((outputs.distances < _TRAINED_ON).sum()) if is_fit else 0

    def judge(self, items: Sequence[Item], outputs: networks.Outputs, score: str = "") -> Judged:
        """Returns the answers. Classes are matched to the export's in any letter case."""
        names = self.manifest.class_names
        spellings = {name.casefold(): name for name in names}
        parts = [spellings.get(item.part.casefold(), item.part or "unknown") for item in items]
        labels = np.array(names)[outputs.ranking(self.manifest.voting)[:, 0]]
        return Judged(np.array(parts), labels, outputs.scores(score or self.manifest.score))


def source(paths: Sequence[str], fields: Mapping[str, Any]) -> Source:
    """Returns the source of a command's one folder of photos and its data flags."""
    if len(paths) != 1:
        raise UsageError(f"{len(paths)} folders were named; give one folder or zip of photos.")
    return Source(manual_dir=paths[0], **fields)


def find(source: Source, preferred: str) -> tuple[Catalog, list[Item]]:
    """Returns the photos to measure on: the `preferred` split and ood, if it has that, or all."""
    catalog = reading.find(source)
    splits = {item.split for item in catalog.items}
    kept = next(({name} for name in (preferred, "validation", "test") if name in splits), splits)
    if skipped := sorted(splits - kept - {"ood"}):
        _log.warning(f"Only {min(kept)} and any ood photos are used, not {' or '.join(skipped)}.")
    items = (item for item in catalog.items if item.split in {*kept, "ood"})
    return catalog, sorted(items, key=lambda item: item.id)


def run(
    models: Sequence[Model], catalog: Catalog, items: Sequence[Item], skip_damaged: bool
) -> tuple[list[Item], list[networks.Outputs]]:
    """Returns the photos that every model could use, and each model's outputs for them."""
    results = [model.run(catalog, items) for model in models]
    flaws = {
        i: found for result in results for i, found in result.items() if isinstance(found, str)
    }
    if flaws:
        first = next(iter(flaws))
        found = f"{len(flaws):,} photo(s) cannot be used, such as {first.id!r}: {flaws[first]}"
        if len(flaws) == len(items):
            raise DataError(f"{found}.")
        if not (skip_damaged or any(model.finder for model in models)):
            raise DataError(f"{found}, or give --skip_damaged.")
        _log.warning(f"{found}.")
    items = [item for item in items if item not in flaws]
    return items, [networks.Outputs.joined([r[item] for item in items]) for r in results]  # type: ignore[misc]


def unknown_images(
    folder: Path, data: Splits | Manifest, finder: Finder | None
) -> list[np.ndarray]:
    """Returns the inputs for `--unknown_dir`, prepared as `data` says.

    Raises:
        UsageError: There are none, one is unreadable, or some are in the data's ood split.
    """
    settings = data.preprocessing if isinstance(data, Splits) else vars(data)
    size, color, canvas = (settings[key] for key in ("image_size", "color", "canvas"))
    images, crop = {}, frames.crop(finder)
    for path in find_images(folder):
        try:
            picture = read_picture(path, data.pixel_scale)
            images[path] = shrink(crop.function(picture) if crop else picture, size, color, canvas)
        except DataError as error:
            raise UsageError(f"{path}: {error}.") from error
    if not images:
        raise UsageError(f"--unknown_dir={folder} holds no images; check the path.")
    tested = {image.tobytes() for image in data.ood.images} if isinstance(data, Splits) else set()
    if leaked := [path.name for path, image in images.items() if image.tobytes() in tested]:
        raise UsageError(
            f"--unknown_dir={folder} holds images of the ood split ({some(leaked, 3)}), which "
            "would then no longer be a test; use other photos of unknown parts."
        )
    return list(images.values())
