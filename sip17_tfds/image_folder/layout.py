"""Reads splits and classes from the names of a user's folders."""

import logging
import os
from collections.abc import Sequence

from sip17_tfds.catalog import Catalog, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.images import FORMAT_NAMES

SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "ood": "ood",
}

_log = logging.getLogger(__name__)


def find(path: str) -> Catalog:
    """Returns the images in `<class>/`, `<split>/<class>/` or `<class>/<split>/` folders."""
    listing = _list_images(path)
    top = _unwrap(listing)
    homes = _split_folders(listing, top)

    items, strays = [], []
    nested_first = sorted(homes.items(), key=lambda pair: -len(pair[1]))
    for name in listing.images:
        split, home = next((p for p in nested_first if name.startswith(p[1])), ("", name))
        folder, slash, rest = name.removeprefix(home).partition("/")
        if home == top and "/" in rest:  # The other nesting, `<class>/<split>/`.
            split = SPLIT_FOLDERS.get(rest.partition("/")[0].strip().lower(), split)
        if slash or split == "ood":
            items.append(Item(name, part_name(folder) if slash else "", split))
        else:
            strays.append(name)
    if not items:
        raise DataError(
            f"The images in {listing.root} are in no class folder ({some(strays, 3)}); "
            "give each class its own folder, and name the folder that holds those."
        )
    if strays:
        _log.warning(
            f"Left out {len(strays)} image(s) outside the class folders: {some(strays)}. "
            "To use them, move them into one."
        )

    parts = {item.part for item in items}
    empty = [
        home + folder
        for home in homes.values()
        for folder in _children(listing, home)
        if part_name(folder) not in parts and f"{home}{folder}/" not in homes.values()
    ]
    if empty:
        raise DataError(
            f"Class folder {some(empty)} in {listing.root} holds no image that we read; "
            "add images or remove it."
        )
    return Catalog.of_files(listing, items)


def find_extra(path: str | os.PathLike[str], class_names: Sequence[str]) -> Catalog:
    """Returns the images below a folder that is named after a known class."""
    listing = _list_images(path)
    known = {part_name(name).casefold(): name for name in class_names}
    items, others = [], set()
    for name in listing.images:
        keys = (part_name(folder).casefold() for folder in name.split("/")[:-1])
        if part := next((known[key] for key in keys if key in known), None):
            items.append(Item(name, part, "test"))
        else:
            others.add(name.rpartition("/")[0] or name)
    if not items:
        raise DataError(
            f"{listing.root} has no images of a known part; "
            f"put them in folders named {some(class_names)}."
        )
    if others:
        _log.warning(f"Left out {some(sorted(others))} in {listing.root}: not known parts.")
    return Catalog(items, listing.opened, str(listing.root))


def _list_images(path: str | os.PathLike[str]) -> Listing:
    listing = Listing.of(path)
    listing.warn_unread()
    if not listing.images:
        raise DataError(f"{listing.root} holds no images; name a folder of {FORMAT_NAMES} files.")
    return listing


def _children(listing: Listing, prefix: str) -> list[str]:
    below = (folder.removeprefix(prefix) for folder in listing.folders if folder.startswith(prefix))
    return [folder for folder in below if "/" not in folder]


def _unwrap(listing: Listing) -> str:
    """Returns the prefix of folders that only wrap the data, as unzipping leaves them."""
    top = ""
    while len(children := _children(listing, top)) == 1:
        inner = f"{top}{children[0]}/"
        if children[0].strip().lower() in SPLIT_FOLDERS or not _children(listing, inner):
            break
        top = inner
    return top


def _split_folders(listing: Listing, top: str) -> dict[str, str]:
    """Returns the prefix under which each split keeps its class folders."""
    homes: dict[str, str] = {}
    for folder in _children(listing, top):
        if split := SPLIT_FOLDERS.get(folder.strip().lower()):
            if split in homes:
                raise DataError(
                    f"{some([homes[split], f'{top}{folder}/'])} in {listing.root} both name the "
                    f"{split} split; merge them."
                )
            homes[split] = f"{top}{folder}/"
    if "train" not in homes and (held_out := [homes[split] for split in homes if split != "ood"]):
        raise DataError(
            f"{listing.root} has {some(held_out)} but no train folder; "
            "move the training classes into one."
        )
    return {"train": top} | homes
