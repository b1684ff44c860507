"""From a `Source` to arrays in memory."""

import contextlib
import dataclasses
import hashlib
import importlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sip17_tfds import decoding
from sip17_tfds.errors import DataError, some
from sip17_tfds.image_folder.layout import find_extra
from sip17_tfds.sip17 import layout as sip17
from sip17_tfds.source import Source
from sip17_tfds.splits import SPLITS, Split, Splits

_log = logging.getLogger(__name__)


def load(source: Source) -> Splits:
    """Returns a data set in memory, preparing it through TFDS first if its files have changed.

    Raises:
        DataError: If the files, the options or the cache cannot be used.
    """
    options = dataclasses.asdict(source)
    dataset = options.pop("dataset") or _choose_dataset(source)
    module = importlib.import_module(f"sip17_tfds.{dataset}.{dataset}_dataset_builder")
    with _quiet_tfds():
        builder = module.Builder(**options)
        builder.download_and_prepare()
        splits = {split: builder.read(split) for split in SPLITS}

    class_names = builder.catalog.class_names
    is_sip17 = dataset == "sip17"
    data = Splits(
        name=sip17.name(source) if is_sip17 else dataset,
        fingerprint=_fingerprint(class_names, splits),
        class_names=class_names,
        paper_protocol=is_sip17 and sip17.follows_paper(source, splits),
        skip_damaged=source.skip_damaged,
        canvas=builder.source.canvas,
        **splits,
    )
    if source.skip_damaged:
        decoding.warn_skipped(builder.catalog.items, (i for s in splits.values() for i in s.ids))
    _warn_of_gaps(data)
    warn_of_leaks(data.train, {name: splits[name] for name in SPLITS[1:]})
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
    catalog = find_extra(folder, class_names)
    decoding.check_memory(len(catalog.items), source)
    pixels = decoding.decode(catalog, source)
    items = sorted((i for i in catalog.items if i.name in pixels), key=lambda item: item.id)
    if not items:
        raise DataError(f"All images of known parts in {folder} are damaged; replace them.")
    ids = [item.id for item in items]
    decoding.warn_skipped(catalog.items, ids)
    images = np.empty((len(items), *source.image_shape), np.uint8)
    for image, item in zip(images, items, strict=True):
        image.reshape(-1)[:] = np.frombuffer(pixels.pop(item.name), np.uint8)
    labels = {name: label for label, name in enumerate(class_names)}
    return Split(
        images=images,
        labels=np.array([labels[item.part] for item in items], np.int64),
        ids=np.array(ids, str),
        parts=np.array([item.part for item in items], str),
    )


def _choose_dataset(source: Source) -> str:
    if source.selects_within_sip17 or sip17.is_present(source):
        return "sip17"
    return "image_folder" if source.manual_dir else "rendered_parts"


@contextlib.contextmanager
def _quiet_tfds() -> Iterator[None]:
    import tensorflow_datasets as tfds

    def is_worth_showing(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR or "tensorflow_datasets" not in record.pathname

    tfds.disable_progress_bar()
    logger = logging.getLogger("absl")
    logger.addFilter(is_worth_showing)
    try:
        yield
    finally:
        logger.removeFilter(is_worth_showing)


def _fingerprint(class_names: tuple[str, ...], splits: dict[str, Split]) -> str:
    hasher = hashlib.sha256("\0".join(class_names).encode())
    for name, split in splits.items():
        hasher.update(f"\0{name}{split.images.shape}".encode())
        for array in (split.images, split.labels, split.ids, split.parts):
            hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()[:16]


def _warn_of_gaps(data: Splits) -> None:
    for name, split in (("validation", data.validation), ("test", data.test)):
        if absent := sorted(set(data.class_names).difference(split.parts)):
            _log.warning(
                f"Class {some(absent)} is missing from {name}, so it is not scored there; "
                "add images of it."
            )


def warn_of_leaks(train: Split, held_out: Mapping[str, Split]) -> None:
    """Counts the images of each named split that are also training images."""
    trained = {hash(image.tobytes()) for image in train.images}
    for name, split in held_out.items():
        leaked = split.ids[[hash(image.tobytes()) in trained for image in split.images]]
        if len(leaked):
            _log.warning(
                f"{len(leaked)} of {len(split)} {name} images are identical to a training image "
                f"({some(leaked, 3)}), which distorts the scores; remove the copies."
            )
