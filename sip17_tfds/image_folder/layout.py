"""Detects how a user's photos are labelled, and calls that reader of `layouts`.

1. Masks, and whatever `--ignore` names, are excluded.
2. A table or boxes give the labels, if `--labels` names them or they lie among the photos.
3. Else the folders' names do, and where there are no class folders, the files' names.

Where two rules give different labels, or a class looks like none, the error names the flag.
"""

import contextlib
import dataclasses
import fnmatch
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sip17_tfds.catalog import Catalog, Found, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.layouts import annotations, defects, folders, masks, names, words
from sip17_tfds.layouts.columns import Evidence
from sip17_tfds.pixels.formats import FORMAT_NAMES
from sip17_tfds.source import LAYOUT_FIELDS, Source

_GIVE_CLASSES = (
    "Give each class its own folder, name a table with --labels, or pass --layout=folders if all "
    "are one part."
)


def find(source: Source) -> Catalog:
    """Returns the labelled images in the source's folder or zip."""
    root = source.manual_dir or Path(str(source.labels)).expanduser().parent
    whole = _list_images(root, source)
    is_ignored = _matcher(source.ignore)
    listing = dataclasses.replace(whole, names=[n for n in whole.names if not is_ignored(n)])
    excluded, mask_lines = masks.find(listing, source)
    left_out = list(mask_lines)
    listing = dataclasses.replace(listing, names=[n for n in listing.names if n not in excluded])

    found = _labelled(whole, listing, excluded, source)
    items = without_ignored(found.items, source.ignore, whole.names)
    ignored = {name for name in whole.images if is_ignored(name)}
    ignored |= {item.name for item in found.items}.difference(item.name for item in items)
    if ignored:
        examples = some(sorted(ignored), 3)
        left_out.append(f"Left out {len(ignored)} image(s) that --ignore names: {examples}.")
    _check_labels(whole, items, source)
    damaged = defects.with_masks(found.defects, excluded.intersection(whole.images))
    rule = found.layout
    if damaged:
        kinds = some(sorted({defect.kind for defect in damaged}), 3)
        rule += f"; {len(damaged):,} damaged part(s) in {kinds} are never trained on"
    if any(defect.masks for defect in damaged):  # They are used, so they were not left out.
        left_out = [line for line in left_out if line not in mask_lines]
    return Catalog.of_files(listing, Found(items, rule, [*left_out, *found.left_out], damaged))


def find_extra(path: str | os.PathLike[str], source: Source, classes: Sequence[str]) -> Catalog:
    """Returns the images below a folder that is named after a known class."""
    listing = _list_images(path, source)
    excluded, left_out = masks.find(listing, dataclasses.replace(source, keep=tuple(classes)))
    known = {part_name(name).casefold(): name for name in classes}
    items, others = [], set()
    for name in listing.images:
        keys = (part_name(folder).casefold() for folder in name.split("/")[:-1])
        if name in excluded:
            continue
        if part := next((known[key] for key in keys if key in known), None):
            items.append(Item(name, part, "test"))
        else:
            others.add(name.rpartition("/")[0] or name)
    if not items:
        raise DataError(
            f"{listing.root} has no images of a known part; "
            f"put them in folders named {some(classes)}."
        )
    if others:
        left_out.append(f"Left out {some(sorted(others))} in {listing.root}: not known parts.")
    catalog = Catalog.of_files(listing, Found(items, "", left_out))
    return dataclasses.replace(catalog, stamps={}, may_hold_copies=False)  # So it is not cached.


def find_unknown(path: str, source: Source) -> Catalog:
    """Returns every photo in a folder as an unknown part, named after the folder that it is in."""
    listing = _list_images(path, source)
    excluded, left_out = masks.find(listing, source)
    photos = [name for name in listing.images if name not in excluded]
    items = [Item(n, part_name(n.split("/")[-2]) if "/" in n else "", "ood") for n in photos]
    return Catalog.of_files(listing, Found(items, "", left_out))


def without_ignored(
    items: Sequence[Item], patterns: Sequence[str], paths: Iterable[str] = ()
) -> list[Item]:
    """Returns the items whose path and class match no pattern. Each has to match something."""
    if not patterns:
        return list(items)
    everything = [*{item.part for item in items}, *paths, *(item.file for item in items)]
    if idle := [p for p in patterns if not any(map(_matcher([p]), everything))]:
        raise DataError(f"--ignore names {some(idle)}, which is no folder, file or class here.")
    is_ignored = _matcher(patterns)
    return [item for item in items if not (is_ignored(item.file) or is_ignored(item.part))]


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Returns a test of whether a path has a run of folders, or a file, that a pattern names."""
    if not patterns:
        return lambda _: False
    texts = [pattern.replace("\\", "/").removeprefix("./").strip("/") for pattern in patterns]
    forms = [form for text in texts for form in (re.escape(text) + r"\Z", fnmatch.translate(text))]
    pattern = re.compile("|".join(forms), re.IGNORECASE)

    def matches(path: str) -> bool:
        steps = path.rstrip("/").split("/")
        runs = (steps[a:b] for a in range(len(steps)) for b in range(a + 1, len(steps) + 1))
        return any(pattern.match("/".join(run)) for run in runs)

    return matches


def _list_images(path: str | os.PathLike[str], source: Source) -> Listing:
    listing = Listing.of(path, source.zip_encoding)
    if not listing.images:
        unread = "".join(f" {line}" for line in listing.unread()[:1])
        raise DataError(
            f"{listing.root} holds no images; name a folder of {FORMAT_NAMES} files.{unread}"
        )
    return listing


def _labelled(whole: Listing, listing: Listing, excluded: set[str], source: Source) -> Found:
    # A row may name an ignored photo, which is then not missing.
    photos = [name for name in whole.images if name not in excluded]
    if source.labels:
        return annotations.read(listing, photos, source)
    if source.layout:
        return _by_names(listing, source)
    has_columns = any(getattr(source, field) for field in LAYOUT_FIELDS)
    own = None
    with contextlib.suppress(DataError):  # It is raised below, unless a file has the labels.
        found = folders.find(listing, source)
        _check_labels(listing, found.items, source)
        own = found
    if own and not has_columns and (own.defects or len(_known(own)) > 1):
        return _unless_contradicted(own, listing, photos, source)
    if stated := annotations.discover(listing, photos, source, "any"):
        return stated
    if has_columns:
        raise DataError(f"{listing.root} has no table of its images; name one with --labels.")
    return _by_names(listing, source)


def _unless_contradicted(own: Found, listing: Listing, photos: list[str], source: Source) -> Found:
    """Returns the folders' classes, unless a file among them gives others."""
    parts = sorted(_known(own))
    # Folders such as `day 1` and `day 2` are classes only if nothing else may give any.
    are_batches = all(map(words.is_batch, parts))
    try:
        evidence: Evidence = "any" if are_batches else "headings"
        stated = annotations.discover(listing, photos, source, evidence)
        named = names.find(listing, source) if are_batches and not stated else None
    except DataError as error:
        if are_batches:
            raise DataError(
                f"{error} If {some(parts, 3)} are the classes, pass --layout=folders."
            ) from None
        return own._replace(left_out=[*own.left_out, f"Left out what may be labels: {error}"])
    if (other := stated or named) and not _agree(own.items, other.items):
        if stated and _are_splits(own.items, stated.items):
            return stated
        raise DataError(
            f"{listing.root} has {own.layout} ({some(parts, 3)}) and also {other.layout}, and "
            "they disagree; pass --layout=folders for the first, or "
            + ("name the file with --labels." if stated else "--layout=names.")
        )
    if stated:
        return own._replace(layout=f"{own.layout} (--labels would use {stated.layout})")
    unread = annotations.unread(listing, source) if are_batches else []
    return own._replace(left_out=[*own.left_out, *unread])


def _by_names(listing: Listing, source: Source) -> Found:
    if not listing.images:
        raise DataError(f"{listing.root} holds no images that --ignore leaves; drop a pattern.")
    if source.layout != "names":
        found = folders.find(listing, source)
        trained = _known(found)
        if len(trained) > 1 or found.defects or (trained and source.layout):
            return found
        folder = min(trained, default=part_name(listing.root.resolve().stem))
        if source.layout == "folders":
            return Found([Item(n, folder, "train") for n in listing.images], "one class")
        if not words.is_container(folder) and (sessions := names.sessions(listing, source)):
            doubt = f"The names in {listing.root} differ only in numbers ({some(sessions, 3)})"
            if not trained:
                raise DataError(
                    f"{doubt}; pass --layout=folders if all are one part, or --layout=names."
                )
            line = f"{doubt}, so all are {folder!r}; pass --layout=names if they are classes."
            return found._replace(left_out=[*found.left_out, line])
    if source.layout in (None, "names") and (named := names.find(listing, source)):
        return named
    unread = [] if source.layout else annotations.unread(listing, source)
    if source.layout != "names" and found.items and not any(map(words.is_container, trained)):
        # One class, or only unknown parts, is enough to evaluate on.
        return found._replace(left_out=[*found.left_out, *unread])
    raise DataError(
        f"The images in {listing.root} are in no class folder, and their names do not plainly "
        f"give classes ({some(listing.images, 3)}). " + "".join(unread or [_GIVE_CLASSES])
    )


def _known(found: Found) -> set[str]:
    return {item.part for item in found.items if item.split != "ood"}


def _agree(first: Sequence[Item], second: Sequence[Item]) -> bool:
    """Returns whether two labellings partition their common files alike, whatever the names."""
    parts = {item.file: item.part for item in first if item.part}
    pairs = {(parts[item.file], item.part) for item in second if item.file in parts}
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def _are_splits(own: Sequence[Item], stated: Sequence[Item]) -> bool:
    """Returns whether the labels hold out whole folders, which are then no classes."""
    splits = {item.file: item.split for item in stated}
    pairs = {(item.part, splits[item.file]) for item in own if item.file in splits}
    return len(pairs) == len(dict(pairs)) and any(s in ("validation", "test") for _, s in pairs)


def _check_labels(listing: Listing, items: Sequence[Item], source: Source) -> None:
    known = {item.part for item in items if item.split != "ood"}
    garbled = {i.part for i in items if i.file in listing.misencoded and not i.part.isascii()}
    if garbled := {part for part in garbled if any(part in name for name in listing.misencoded)}:
        raise DataError(
            f"{listing.root} does not say how its names are encoded, so its classes read as "
            f"{some(sorted(garbled), 3)}; pass the code page of the computer that made it, such "
            "as --zip_encoding=gbk (Chinese), shift_jis, cp949, cp866 or cp437 (Western)."
        )
    settled = {part_name(name).casefold() for name in (*source.keep, *source.ood_classes)}
    unsettled = sorted(part for part in known if part.casefold() not in settled)
    if placeholders := list(filter(words.is_placeholder, unsettled)):
        listed = ",".join(placeholders)
        raise DataError(
            f"{some(placeholders)} in {listing.root} may not be a class of parts; pass "
            f"--ignore={shlex.quote(listed)} to leave it out, or --keep={shlex.quote(listed)} "
            "to train on it."
        )
