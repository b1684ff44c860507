"""Reads classes from the names of files, as in `bolt.3.jpg`."""

import collections
import re
from collections.abc import Sequence

from sip17_tfds.catalog import Found, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing, stem
from sip17_tfds.layouts import folders, words
from sip17_tfds.source import Source

_MIN_IMAGES = 3
_LABELLED_SHARE = 0.9
# Tried in this order. The label is what is left of a name without its counter.
_RULES = (
    re.compile(r"(.+?)(?:[\s._-]+|\s*\()\d+\)?"),  # M6_12
    re.compile(r"(.+?)(?:[\s._-]+\(?\d+\)?)+"),  # bolt_2024-05-01_12
    re.compile(r"(.*[^\d\s._-])[\s._-]*\d+"),  # bolt12
    re.compile(r"\d+(?:[\s._-]+\d+)*[\s._-]+(\D.*)"),  # 12_bolt
    re.compile(r"([^.]+)\..+"),  # bolt.1a2b3c
)
_ROBOFLOW = re.compile(r"(?:_(?:jpe?g|png|bmp))?\.rf\.[0-9a-f]+$", re.IGNORECASE)
_CAMERAS = words.CONTAINERS | words.CONDITIONS | words.SPLIT_WORDS.keys()
_CAMERAS |= {"dsc", "dscn", "dscf", "pxl", "dji", "gopr", "frame", "screenshot", "capture", "scan"}
_CAMERAS |= {"pic", "win", "whats", "app", "snapshot", "p", "vid", "mvimg"}


def find(listing: Listing, source: Source) -> Found | None:
    """Returns the images whose names give a class, or None if no rule fits nearly all."""
    if not (readings := _readings(listing, source)):
        return None
    rule, classes = readings[0]
    if not source.layout and (other := next((c for _, c in readings if c != classes), None)):
        raise DataError(
            f"The names in {listing.root} may give the classes {some(sorted(classes), 4)} or "
            f"{some(sorted(other), 4)}; pass --layout=names for the first, or give each class "
            "its own folder."
        )
    items, rest = [], []
    inner = _splits_within(classes)
    for name in listing.images:
        part, split = _label(rule, name), words.split_in(name) or "train"
        if part in classes or split == "ood":
            items.append(Item(name, *inner.get(part, (part, split))))
        else:
            rest.append(name)
    items = folders.with_splits(listing, items)
    line = f"Left out {len(rest)} image(s) whose names give no known class: {some(rest, 3)}."
    layout = f"the class in each file's name, as in {items[0].id!r}"
    return Found(items, layout, [line] if rest else [])


def sessions(listing: Listing, source: Source) -> list[str]:
    """Returns the classes that the names would give, if those only count sessions of one part."""
    labels = {label for _, classes in _readings(listing, source) for label in classes}
    return sorted(labels) if len(set(map(words.without_counters, labels))) == 1 else []


def _readings(listing: Listing, source: Source) -> list[tuple[re.Pattern[str], set[str]]]:
    """Returns each rule that fits the training images, with the classes that it gives."""
    training = [name for name in listing.images if words.split_in(name) in ("", "train")]
    readings = [(rule, _classes(rule, training or listing.images, source)) for rule in _RULES]
    return [(rule, classes) for rule, classes in readings if classes]


def _splits_within(labels: set[str]) -> dict[str, tuple[str, str]]:
    """Returns each label's class and split if all name one, as `train_bolt` does."""
    splits = {label: words.split_and_rest(label)[0] for label in labels}
    if not all(splits.values()) or "train" not in splits.values():
        return {}
    return {label: (folders.without_split(label), split) for label, split in splits.items()}


def _label(rule: re.Pattern[str], name: str) -> str:
    match = rule.fullmatch(_ROBOFLOW.sub("", stem(name)))
    return part_name(match[1]) if match else ""


def _classes(rule: re.Pattern[str], names: Sequence[str], source: Source) -> set[str]:
    """Returns the classes that a rule gives, or none if they look like no labels."""
    counts = collections.Counter(_label(rule, name) for name in names)
    counts.pop("", None)
    labelled = sum(count for count in counts.values() if count >= _MIN_IMAGES)
    if len(counts) < 2 or labelled < _LABELLED_SHARE * len(names):
        return set()
    for label in () if source.layout else counts:
        found = [token for token in words.tokens(label) if not token.isdigit()]
        if not found or _CAMERAS.issuperset(found) or found[0] in ("img", "dsc", "pxl"):
            return set()
    return {label for label, count in counts.items() if count > 1}
