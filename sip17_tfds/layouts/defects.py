"""Sets apart the photos of damaged parts, with their masks, so that nothing trains on them.

[<part>/]train/good, test/good, test/<defect>, ground_truth/<defect>    MVTec AD and anomalib
train/<part>, test/<part>, damaged/<part>, masks/<part>
"""

import collections
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from sip17_tfds.catalog import Defect, Item, part_name
from sip17_tfds.files import stem
from sip17_tfds.layouts import words

_MASK_ENDING = re.compile(r"[_ .-](mask|gt)$", re.IGNORECASE)


class Place(NamedTuple):
    """What a folder of images stands for."""

    split: str
    part: str
    inner: str = ""  # Its first subfolder name that is no mere container.
    defect: str = ""


def marked(places: dict[str, Place], used: Collection[str], root: Path) -> dict[str, Place]:
    """Returns the places with their defects named, if every training photo is in `good`.

    Args:
        places: By their paths.
        used: The paths that hold images.
        root: The folder or zip, after which a single part is named if no folder in it is.
    """
    trained = {path: places[path] for path in used if path in places}
    trained = {path: place for path, place in trained.items() if place.split == "train"}
    if not trained:
        return places
    if len({place.part for place in trained.values()}) == 1:
        path, first = min(trained.items())
        if _is_good(first.part) and (part := _above_train(path, root)):
            named = {p: Place(place.split, part, place.part) for p, place in places.items()}
            return _by_inner(named) | {p: places[p] for p in places if places[p].split == "ood"}
    return _by_inner(places) if all(_is_good(p.inner) for p in trained.values()) else places


def with_masks(defects: Iterable[Defect], masks: Iterable[str]) -> list[Defect]:
    """Returns the defects with the masks, or the folders of masks, that are named after them."""
    found = collections.defaultdict(list)
    for name in sorted(masks):
        found[key := _key(name)].append(name)
        found[key[:-1]].append(name)
    return [defect._replace(masks=tuple(found[_key(defect.item.name)])) for defect in defects]


def of(name: str, place: Place) -> Defect:
    """Returns an image of a place that has a defect."""
    return Defect(Item(name, place.part, place.split), place.defect)


def _by_inner(places: dict[str, Place]) -> dict[str, Place]:
    def mark(place: Place) -> Place:
        is_sound = place.split in ("train", "ood") or _is_good(place.inner)
        return place._replace(inner="", defect=place.defect or ("" if is_sound else place.inner))

    return {path: mark(place) for path, place in places.items()}


def _is_good(name: str) -> bool:
    return name.casefold() in words.DEFECT_FREE


def _above_train(path: str, root: Path) -> str:
    """Returns the name of the folder that holds `train`, or "" if there is no `train`."""
    steps = [root.stem if root.is_file() else root.resolve().name, *path.split("/")[:-1]]
    splits = [at for at, step in enumerate(steps) if at and words.split_and_rest(step)[0]]
    if not splits:
        return ""
    names = (step for step in reversed(steps[: splits[-1]]) if not words.is_placeholder(step))
    return part_name(next(names, "part"))


def _key(name: str) -> tuple[str, ...]:
    """Returns what a photo's path shares with its mask's."""
    folders = [
        step
        for step in name.split("/")[:-1]
        if not (words.split_and_rest(step)[0] or words.is_container(step))
        and words.letters(step) not in words.MASKS | words.DEFECTIVE
    ]
    return (*folders, _MASK_ENDING.sub("", stem(name)))
