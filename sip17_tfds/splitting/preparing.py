"""From a catalog to splits: decodes the images, groups those that belong together, and carves."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from sip17_tfds.catalog import Catalog, Item, check_classes
from sip17_tfds.errors import DataError, some
from sip17_tfds.pixels import decoding, scale
from sip17_tfds.pixels.cache import Entry
from sip17_tfds.source import Source
from sip17_tfds.splits import Split
from sip17_tfds.splitting import carving, copies
from sip17_tfds.splitting.copies import Pair

# A group beyond this size, and half of its class, shows a part that always looks the same.
_MOST_COPIES = 20
_MOST_CONFLICTS = 10


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A data set that is ready to be stored or trained on."""

    source: Source  # With its canvas and pixel scale chosen.
    items: list[Item]  # The readable images in their final splits, sorted by id.
    groups: list[int]  # For each, the index of the first image that it must stay with.
    pairs: list[Pair]  # The copies among them.
    pixels: dict[str, bytes]  # By name. `split` takes them out, to spare memory.
    damaged: Mapping[str, str]  # The reason for each skipped image, by name.
    warnings: list[str]  # To be logged whenever this data set is used.
    faults: list[str]  # Those of them that only sum up `damaged` and `conflicts`.

    def families(self) -> list[int]:
        """Returns for each image the place of the first that shows the same photo."""
        return _families(self.items, self.pairs)

    def split(self, name: str, class_names: Sequence[str]) -> Split:
        """Returns one split as arrays. It can be asked for once."""
        places = [place for place, item in enumerate(self.items) if item.split == name]
        items = [self.items[place] for place in places]
        images = np.empty((len(items), *self.source.image_shape), np.uint8)
        for image, item in zip(images, items, strict=True):
            image.reshape(-1)[:] = np.frombuffer(self.pixels.pop(item.name), np.uint8)
        labels = {} if name == "ood" else {part: label for label, part in enumerate(class_names)}
        return Split(
            images=images,
            labels=np.array([labels.get(item.part, -1) for item in items], np.int64),
            ids=np.array([item.id for item in items], str),
            parts=np.array([item.part or "unknown" for item in items], str),
            groups=np.array([self.groups[place] for place in places], np.int64),
        )


def prepare(
    catalog: Catalog,
    source: Source,
    crop: decoding.Crop | None = None,
    carve: bool = True,
    settle: bool = True,
) -> Prepared:
    """Returns the catalog's images in their splits.

    Args:
        catalog: The images as found.
        source: Gives the preprocessing and the draw.
        crop: What to do to each picture before it is resized.
        carve: Whether the images are to be trained on, and so need classes and all splits.
        settle: Whether a source without a pixel scale gets the one of its training images.
    """
    if carve:
        check_classes(catalog.items)
    decoding.check_memory(len(catalog.items), source)
    source = dataclasses.replace(source, canvas=decoding.choose_canvas(catalog, source, crop))
    entries, damaged, pixel_scale = decoding.decode(catalog, source, crop, settle)
    is_chosen = settle and source.pixel_scale is None
    source = dataclasses.replace(source, pixel_scale=pixel_scale)
    items = sorted((i for i in catalog.items if i.name in entries), key=lambda item: item.id)
    trained = {item.part for item in items if item.split == "train"}
    if carve and (lost := sorted(set(catalog.class_names) - trained)):
        raise DataError(f"Class {some(lost)} has only damaged training images; replace them.")

    poor_scale = list(_poor_scale(entries.values(), pixel_scale, is_chosen))
    warnings, pairs, faults = [*poor_scale], [], []
    if damaged:
        skipped = sorted(item.id for item in catalog.items if item.name in damaged)
        faults.append(f"Skipped {len(skipped)} damaged image(s): {some(skipped)}.")
    if source.group_copies and catalog.may_hold_copies:
        pairs = copies.find(items, [entries[item.name].thumbnail for item in items])
        pairs = _without_look_alikes(items, pairs, warnings)
    if is_chosen and poor_scale and len(conflicts(items, pairs)) > len(items) / 10:
        raise DataError(f"Images of different classes come out the same. {poor_scale[0]}")
    groups = copies.groups(items, pairs)
    if carve:
        items = _carved(items, pairs, source.split_seed, warnings)
    faults += _conflicts(items, pairs)
    warnings += [*faults, *_leaks(items, pairs)]
    pixels = {name: entry.pixels for name, entry in entries.items()}
    return Prepared(source, items, groups, pairs, pixels, damaged, warnings, faults)


def fingerprint(class_names: Sequence[str], splits: Mapping[str, Split]) -> str:
    """Returns a hash of the pixels, labels, ids, splits and class names."""
    hasher = hashlib.sha256("\0".join(class_names).encode())
    for name, split in splits.items():
        hasher.update(f"\0{name}{split.images.shape}".encode())
        for array in (split.images, split.labels, split.ids, split.parts):
            hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()[:16]


def _carved(items: list[Item], pairs: list[Pair], seed: int, warnings: list[str]) -> list[Item]:
    # Photos that were added later must not move those that were there.
    own = [pair for pair in pairs if not any(items[place].is_fixed for place in pair[:2])]
    try:
        return carving.carve(items, copies.groups(items, own), seed)
    except DataError:
        if not own:
            raise
    carved = carving.carve(items, copies.groups(items, []), seed)
    warnings.append(
        "Nearly all images are copies of a few photos, too few to keep each in one split, so the "
        "scores will flatter; give each class at least 3 different photos."
    )
    return carved


def _families(items: list[Item], pairs: list[Pair]) -> list[int]:
    return copies.groups([item._replace(group="", box=None) for item in items], pairs)


def _without_look_alikes(items: list[Item], pairs: list[Pair], warnings: list[str]) -> list[Pair]:
    """Returns the pairs, but not the near ones that chain most of a class together."""
    if not any(pair.kind == "near" for pair in pairs):
        return pairs
    groups = _families(items, pairs)
    classes = collections.Counter(item.part for item in items)
    sizes = collections.Counter(zip(groups, (item.part for item in items), strict=True))
    chains = {key for key, size in sizes.items() if size > max(_MOST_COPIES, classes[key[1]] / 2)}
    if chains:
        warnings.append(
            f"Most photos of {some(sorted(part for _, part in chains))} look like copies of one "
            "another, so they are split as if none did; if they come from one video or burst, "
            "split them yourself, by time."
        )
    chained = {group for group, _ in chains}
    return [pair for pair in pairs if pair.kind != "near" or groups[pair.first] not in chained]


def conflicts(items: Sequence[Item], pairs: Sequence[Pair]) -> list[tuple[Item, Item]]:
    """Returns the pairs that show one photo under two labels."""
    found = ((items[pair.first], items[pair.second]) for pair in pairs if pair.kind != "named")
    return [(one, other) for one, other in found if one.part != other.part]


def _conflicts(items: list[Item], pairs: list[Pair]) -> Iterator[str]:
    found = conflicts(items, pairs)
    for one, other in found[:_MOST_CONFLICTS]:
        yield (
            f"One photo has two labels: {one.id!r} is {one.part or 'unknown'!r} and {other.id!r} "
            f"is {other.part or 'unknown'!r}; remove the wrong one."
        )
    if len(found) > _MOST_CONFLICTS:
        yield f"{len(found) - _MOST_CONFLICTS} more photos have two labels; sip17 check lists them."


def _leaks(items: list[Item], pairs: list[Pair]) -> Iterator[str]:
    """Yields a line for each split that shares a photo or a group with train, as given ones may."""
    # Identical inputs are counted when the data set is loaded.
    groups = copies.groups(items, [pair for pair in pairs if pair.kind != "identical"])
    trained = {g: item for g, item in zip(groups, items, strict=True) if item.split == "train"}
    leaks = collections.defaultdict(list)
    for group, item in zip(groups, items, strict=True):
        if item.split in ("validation", "test") and group in trained:
            leaks[item.split].append((item.id, trained[group].id))
    for split, found in leaks.items():
        yield (
            f"{len(found)} {split} image(s) share a photo or a group with a training image, as "
            f"{found[0][0]!r} does with {found[0][1]!r}, which flatters the scores; "
            "put them in one split."
        )


def _poor_scale(entries: Iterable[Entry], in_use: str | None, is_chosen: bool) -> Iterator[str]:
    """Yields a line if an offset, stray values or a second camera leave images little contrast."""
    deep = [(entry.thumbnail, entry.levels) for entry in entries if entry.levels]
    dark = sum(max(thumbnail) < 16 for thumbnail, _ in deep)
    if is_chosen and deep and (narrow := scale.narrower([levels for _, levels in deep], in_use)):
        yield (
            "In 8 bits, nearly all pixels fall within 16 grey levels, which may hide the parts; "
            f"give the range that matters, such as --pixel_scale={narrow}."
        )
    elif dark > len(deep) / 4:
        yield (
            f"{dark} of {len(deep)} images of more than 8 bits are nearly black at the pixel scale "
            f"{in_use or '16bit'}; give the camera's own, such as --pixel_scale=12bit."
        )
