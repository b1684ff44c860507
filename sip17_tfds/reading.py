"""Finds a source's images and reads them, with neither TensorFlow nor TFDS."""

import contextlib
import dataclasses
import logging
import os
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sip17_tfds.catalog import Catalog, Fetch, Item, hold_out, part_name, printable
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.image_folder import layout
from sip17_tfds.layouts import arrays
from sip17_tfds.layouts.words import plain_split
from sip17_tfds.pixels.decoding import Crop
from sip17_tfds.sip17 import layout as sip17
from sip17_tfds.source import LAYOUT_FIELDS, TFDS_PREFIX, CadSource, Source, is_arrays
from sip17_tfds.splits import SPLITS, Split, Splits
from sip17_tfds.splitting import preparing

_ADDED = "+/"  # Before the name of a photo from a second folder.

_log = logging.getLogger(__name__)


def resolve(source: Source) -> Source:
    """Returns the source with its data set named."""
    if isinstance(source, CadSource):
        return dataclasses.replace(source, dataset="cad")
    if is_arrays(source.manual_dir) and source.dataset is None:
        return dataclasses.replace(source, dataset=source.manual_dir, manual_dir=None)
    if source.dataset:
        return source
    is_own = any(getattr(source, name) for name in (*LAYOUT_FIELDS, "ignore", "keep"))
    if source.selects_within_sip17 or (not is_own and sip17.is_present(source)):
        return dataclasses.replace(source, dataset="sip17")
    dataset = "image_folder" if source.names_photos else "rendered_parts"
    return dataclasses.replace(source, dataset=dataset)


def find(source: Source) -> Catalog:
    """Returns each image's label, split and group as found, and warns of what it leaves out.

    Raises:
        DataError: If the layout is ambiguous or holds no labelled images.
    """
    source = resolve(source)
    if source.dataset == "image_folder":
        catalog = layout.find(source)
    elif source.dataset == "sip17":
        catalog = sip17.find(source)
    elif source.dataset == "rendered_parts":
        from sip17_tfds.rendered_parts import layout as rendered

        catalog = rendered.find(source)
    elif isinstance(source, CadSource):
        from sip17_tfds.cad import layout as cad

        catalog = cad.find(source, find(source.photos) if source.photos else None)
    else:
        catalog = arrays.find(source)
    if source.dataset not in ("image_folder", "cad"):
        items = layout.without_ignored(catalog.items, source.ignore)
        catalog = dataclasses.replace(catalog, items=items)
    warn(catalog.left_out)
    catalog = dataclasses.replace(catalog, items=hold_out(catalog.items, source.ood_classes))
    known = set(catalog.class_names)
    return dataclasses.replace(
        catalog, defects=[d for d in catalog.defects if d.item.part in known]
    )


def read(
    source: Source, catalog: Catalog | None = None, *, crop: Crop | None = None, carve: bool = True
) -> Splits:
    """Returns what `load` does, without TFDS. Only new and changed photos are decoded.

    Args:
        source: The data set and its preprocessing.
        catalog: Its images, if they have been found already.
        crop: What to do to each picture before it is resized.
        carve: If false, splits that the data lacks stay empty, and one class is enough.

    Raises:
        DataError: If the files, the options or the cache cannot be used.
    """
    source = resolve(source)
    catalog = catalog or find(source)
    prepared = preparing.prepare(catalog, source, crop, carve)
    splits = {name: prepared.split(name, catalog.class_names) for name in SPLITS}
    return assemble(catalog, prepared.source, splits, prepared.warnings)


def with_training_photos(
    catalog: Catalog, folder: str | os.PathLike[str], source: Source
) -> Catalog:
    """Returns the catalog with the photos of a second folder, which change none of its splits.

    Photos in `<class>/` and `train/<class>/` join train, and those in `validation/<class>/` join
    validation. A class may be new, and is then no longer an unknown part. The folder may be empty.
    """
    listing = Listing.of(folder, source.zip_encoding)
    spellings = {name.casefold(): name for name in catalog.class_names}
    added = []
    for name in listing.images:
        *folders, _ = name.split("/")
        split = plain_split(folders.pop(0)) if folders and plain_split(folders[0]) else "train"
        if folders and split in ("train", "validation"):
            # The station escapes what a folder's name cannot hold, such as the slash of M6/20.
            part = part_name(urllib.parse.unquote(folders[0]))
            part = spellings.setdefault(part.casefold(), part)
            added.append(Item(_ADDED + name, part, split, is_fixed=True))
    trained = {item.part for item in (*catalog.items, *added) if item.split == "train"}
    added = [item for item in added if item.part in trained]
    kept = [item for item in catalog.items if item.split != "ood" or item.part not in trained]

    @contextlib.contextmanager
    def opened() -> Iterator[Fetch]:
        names = {item.name for item in added}
        with catalog.opened() as first, listing.opened() as second:
            yield lambda name: second(name.removeprefix(_ADDED)) if name in names else first(name)

    stamps = {_ADDED + name: stamp for name, stamp in listing.stamps(listing.images).items()}
    stamps = {**catalog.stamps, **stamps} if catalog.stamps else {}
    return dataclasses.replace(catalog, items=kept + added, opened=opened, stamps=stamps)


def assemble(
    catalog: Catalog, source: Source, splits: dict[str, Split], warnings: Sequence[str]
) -> Splits:
    """Returns prepared splits as a data set, with the unknown parts of `ood_dataset` if any."""
    if source.ood_dataset:
        splits = splits | {"ood": _unknown_parts(source)}
    is_sip17 = source.dataset == "sip17"
    data = Splits(
        name=sip17.name(source) if is_sip17 else arrays.name(str(source.dataset)),
        fingerprint=preparing.fingerprint(catalog.class_names, splits),
        class_names=catalog.class_names,
        paper_protocol=is_sip17 and not source.ood_dataset and sip17.follows_paper(source, splits),
        skip_damaged=source.skip_damaged,
        canvas=source.canvas or 0,
        pixel_scale=source.pixel_scale,
        layout=catalog.layout,
        title=printable(Path(catalog.place).name) if source.dataset == "image_folder" else "",
        **splits,
    )
    warn(warnings)
    for name in ("validation", "test"):
        absent = sorted(set(data.class_names).difference(splits[name].parts))
        if absent and len(splits[name]):
            _log.warning(
                f"Class {some(absent)} is missing from {name}, so it is not scored there; "
                "add images of it."
            )
    warn_of_leaks(data.train, {name: splits[name] for name in SPLITS[1:]})
    return data


def _unknown_parts(source: Source) -> Split:
    """Returns the second data set's test images, or all that it has if there are none."""
    name = str(source.ood_dataset)
    if is_arrays(name):
        catalog = arrays.find(Source(name, data_dir=source.data_dir), labelled=False)
    else:
        catalog = layout.find_unknown(name, source)
    tested = [item for item in catalog.items if item.split == "test"]
    items = [item._replace(split="ood") for item in tested or catalog.items]
    catalog = dataclasses.replace(catalog, items=items, may_hold_copies=False)
    # A file of arrays has its own range, whereas photos come from the first set's camera.
    is_apart = is_arrays(name) and not name.startswith(TFDS_PREFIX) and not source.pixel_scale
    prepared = preparing.prepare(catalog, source, carve=False, settle=is_apart)
    warn([*catalog.left_out, *prepared.warnings])
    if not prepared.items:
        raise DataError(f"All images in {name} are damaged; replace them.")
    split = prepared.split("ood", ())
    # The two data sets may well have the same names for their images.
    return dataclasses.replace(split, ids=np.char.add("ood_dataset/", split.ids))


def warn(lines: Sequence[str]) -> None:
    """Logs each line as a warning."""
    for line in lines:
        _log.warning(line)


@contextlib.contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Collects what reading warns of, in place of showing it."""
    held: list[str] = []

    def hold(record: logging.LogRecord) -> bool:
        held.append(record.getMessage())
        return False

    _log.addFilter(hold)
    try:
        yield held
    finally:
        _log.removeFilter(hold)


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
