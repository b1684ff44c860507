"""Reads a folder as version 0.1 did, only so that work which it began finds its splits again."""

import dataclasses

from sip17_tfds.catalog import Catalog, Found, Item, hold_out, part_name
from sip17_tfds.files import PHONE_IMAGES, Listing, extension
from sip17_tfds.layouts.words import plain_split
from sip17_tfds.sip17 import layout as sip17
from sip17_tfds.source import LAYOUT_FIELDS, Source

NOTICE = (
    "This work was begun by an earlier version, and keeps the classes and splits that it had. "
    "New work reads these photos otherwise; sip17 check shows how."
)

_NEWER_FIELDS = (*LAYOUT_FIELDS, "ignore", "keep", "zip_encoding", "pixel_scale", "ood_dataset")


def applies(source: Source) -> bool:
    """Returns whether that version could have been given this source, and read it otherwise."""
    is_photos = source.dataset == "image_folder" or source.variant == "Real"
    return is_photos and not any(getattr(source, name) for name in _NEWER_FIELDS)


def find(source: Source) -> Catalog:
    """Returns the images in `<class>/`, `<split>/<class>/` or `<class>/<split>/` folders."""
    catalog = sip17.find(source) if source.dataset == "sip17" else _find(str(source.manual_dir))
    return dataclasses.replace(catalog, items=hold_out(catalog.items, source.ood_classes))


def _find(path: str) -> Catalog:
    listing, top = Listing.of(path), ""
    while len(children := _children(listing, top)) == 1:  # Wrappers, as unzipping leaves them.
        if plain_split(children[0]) or not _children(listing, f"{top}{children[0]}/"):
            break
        top += f"{children[0]}/"
    splits = {plain_split(name): name for name in _children(listing, top)}
    homes = {"train": top} | {split: f"{top}{name}/" for split, name in splits.items() if split}
    nested_first = sorted(homes.items(), key=lambda pair: -len(pair[1]))
    items = []
    for name in listing.images:
        split, home = next((p for p in nested_first if name.startswith(p[1])), ("", name))
        folder, slash, rest = name.removeprefix(home).partition("/")
        if home == top and "/" in rest:
            split = plain_split(rest.partition("/")[0]) or split
        if (slash or split == "ood") and extension(name) not in PHONE_IMAGES:
            items.append(Item(name, part_name(folder) if slash else "", split))
    return Catalog.of_files(listing, Found(items, "a folder for each class, as this work began"))


def _children(listing: Listing, prefix: str) -> list[str]:
    below = (folder.removeprefix(prefix) for folder in listing.folders if folder.startswith(prefix))
    return [folder for folder in below if "/" not in folder]
