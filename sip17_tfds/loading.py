"""From a `Source` to arrays in memory, through TFDS."""

import contextlib
import dataclasses
import importlib
import os
from collections.abc import Callable, Sequence

from sip17_tfds import reading
from sip17_tfds.errors import DataError
from sip17_tfds.image_folder import layout
from sip17_tfds.layouts import arrays, legacy
from sip17_tfds.pixels import scale
from sip17_tfds.source import DATASETS, Source
from sip17_tfds.splits import SPLITS, Split, Splits
from sip17_tfds.splitting import preparing


def load(source: Source, is_begun: Callable[[Splits], bool] | None = None) -> Splits:
    """Returns a data set in memory, preparing it through TFDS first if its files have changed.

    Args:
        source: The data set and its preprocessing.
        is_begun: Tells whether work on some splits has been begun. If that is so only for the
            splits that version 0.1 made of these files, those are returned.

    Raises:
        DataError: If the files, the options or the cache cannot be used.
    """
    source = reading.resolve(source)
    if is_begun is None or not legacy.applies(source):
        return _load(source)
    with reading.held_warnings() as held:
        try:
            data: Splits | DataError = _load(source)
        except DataError as error:
            data = error
    if isinstance(data, DataError) or not is_begun(data):
        with reading.held_warnings(), contextlib.suppress(DataError):
            old = dataclasses.replace(source, group_copies=False, pixel_scale=scale.LEGACY)
            if is_begun(earlier := reading.read(old, legacy.find(old))):
                data, held = earlier, [legacy.NOTICE]
    reading.warn(held)
    if isinstance(data, DataError):
        raise data
    return data


def load_extra(folder: str | os.PathLike[str], source: Source, class_names: Sequence[str]) -> Split:
    """Returns further images of known parts, such as real photos for a model trained on renders.

    Args:
        folder: A folder or zip with a folder for each class, at any depth and in any letter case.
            Other classes are left out with a warning.
        source: Gives the preprocessing, and whether to skip damaged images.
        class_names: The known parts, in the order of their labels.

    Raises:
        DataError: If there is no image of a known part, or one is damaged.
    """
    catalog = layout.find_extra(folder, source, class_names)
    reading.warn(catalog.left_out)
    prepared = preparing.prepare(catalog, source, carve=False, settle=False)
    if not prepared.items:
        raise DataError(f"All images of known parts in {folder} are damaged; replace them.")
    reading.warn(prepared.warnings)
    return prepared.split("test", class_names)


def _load(source: Source) -> Splits:
    if source.dataset not in DATASETS:
        return reading.read(source)
    options = dataclasses.asdict(source) | {"ood_dataset": None}
    dataset = options.pop("dataset")
    module = importlib.import_module(f"sip17_tfds.{dataset}.{dataset}_dataset_builder")
    with arrays.quiet_tfds():
        builder = module.Builder(**options)
        builder.download_and_prepare()
        splits = {split: builder.read(split) for split in SPLITS}
    notes = builder.info.metadata
    settled = {"canvas": builder.source.canvas, "pixel_scale": notes["pixel_scale"]}
    source = dataclasses.replace(source, **settled)
    return reading.assemble(builder.catalog, source, splits, notes["warnings"])
