"""Finds SIP-17's classes, splits and variants by their folder names, however they are nested."""

import collections
import contextlib
import dataclasses
import logging
import re
from pathlib import Path
from typing import NamedTuple

from sip17_tfds.catalog import Catalog, Found, Item
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.layouts.words import SPLIT_WORDS
from sip17_tfds.source import VARIANTS, Source
from sip17_tfds.splits import Split

URL = "https://www.kaggle.com/datasets/mandymm/synthetic-industrial-parts-dataset-sip-17"
USE_CASES = {
    1: ("Airgun", "Electricity12", "Hammer", "Hook", "Plug"),
    2: ("Fork1", "Fork2", "Fork3"),
    3: ("CouplingHalf", "Gear1", "Gear2", "Pinion"),
    4: ("Cross", "Pin1", "Pin2"),
}

_PARTS = {part.lower(): part for parts in USE_CASES.values() for part in parts}
_UNKNOWN = USE_CASES[2] + USE_CASES[3] + USE_CASES[4]
_VARIANT_WORDS = {"Syn_O": r"\bsyn ?o\b", "Syn_R": r"\bsyn ?r\b", "Real": r"\breal\b"}
_PAPER_IMAGES_PER_PART = {"train": 1020, "validation": 180, "test": 300, "ood": 300}

_log = logging.getLogger(__name__)


class _Folder(NamedTuple):
    """What a path's names say, and the path down to the last name that says anything."""

    part: str
    split: str
    variant: str
    path: str


def is_present(source: Source) -> bool:
    """Returns whether the user's folder, or else TFDS's manual folder, holds SIP-17."""
    return bool(_candidates(source))


def name(source: Source) -> str:
    """Returns `sip17`, followed by the variant and use case where they are not the default."""
    variant = f"/{source.variant}" if source.variant != VARIANTS[0] else ""
    variant += "/test_on_real" if source.test_on_real else ""
    return "sip17" + variant + (f"/use_case_{source.use_case}" if source.use_case else "")


def find(source: Source) -> Catalog:
    """Returns the images of the source's variant and use cases.

    The authors' `train` is our train and validation, and their `val` our test or ood. The real
    photos have no training images, so they are pooled and split afresh.
    """
    listing = _locate(source)
    folders = _folders_of_variant(listing, source.variant)
    real = _real_folders(listing, source) if source.test_on_real else {}
    (known, unknown), items = _parts(source), []
    for part in known + unknown:
        splits = _images_by_split(listing, {f: n for f, n in folders.items() if f.part == part})
        if source.variant == "Real":
            train, held_out = [image for images in splits.values() for image in images], []
        else:
            train = splits.get("train") or splits.get("", [])
            # Beside `val`, the authors' code keeps the real photos in `test`.
            held_out = splits.get("validation") or splits.get("test", [])
        if real:
            splits = _images_by_split(listing, {f: n for f, n in real.items() if f.part == part})
            held_out = [image for images in splits.values() for image in images]
        if part in unknown:
            items += [
                Item(image, part, "ood") for image in (held_out if real else held_out or train)
            ]
        elif train:
            items += [Item(image, part, "train") for image in train]
            items += [Item(image, part, "test") for image in held_out]
        else:
            raise DataError(
                f"{listing.root} has no {source.variant} training images of {part}; "
                f"download all of SIP-17 from {URL}."
            )
    catalog = Catalog.of_files(listing, Found(items, "SIP-17's classes, splits and variants"))
    return dataclasses.replace(catalog, may_hold_copies=source.variant == "Real")


def follows_paper(source: Source, splits: dict[str, Split]) -> bool:
    """Returns whether these are the paper's use cases and counts; warns if the counts differ."""
    if source.variant == "Real" or source.ood_classes or source.test_on_real:
        return False
    (known, unknown), found, paper, odd_parts = _parts(source), [], [], set()
    for split, each in _PAPER_IMAGES_PER_PART.items():
        parts = unknown if split == "ood" else known
        counts = collections.Counter(splits[split].parts)
        odd_parts |= {part for part in parts if counts[part] != each}
        found.append(str(len(splits[split])))
        paper.append(str(each * len(parts)))
    if odd_parts:
        _log.warning(
            f"SIP-17 has {'/'.join(found)} train/validation/test/ood images here, and "
            f"{'/'.join(paper)} in the paper; the counts of {some(sorted(odd_parts))} differ. "
            "Results are not comparable; check that the download is complete."
        )
    return not odd_parts and source.use_case is None


def _parts(source: Source) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the known parts and the unknown ones."""
    return USE_CASES[source.use_case or 1], () if source.use_case else _UNKNOWN


def _manual_dir(source: Source) -> Path:
    return Path(source.manual_dir or source.cache_dir / "downloads" / "manual")


def _candidates(source: Source) -> list[Listing]:
    """Returns the manual folder if it has the known parts' folders, else the zips in it that do."""

    def has_known_parts(listing: Listing) -> bool:
        parts = {_parse(folder).part for folder in listing.folders}
        return parts.issuperset(USE_CASES[source.use_case or 1])

    if not source.manual_dir and not _manual_dir(source).is_dir():
        return []
    listing = Listing.of(_manual_dir(source), source.zip_encoding)
    if has_known_parts(listing):
        return [listing]
    archives = []
    for file in listing.names if listing.root.is_dir() else []:
        if "/" not in file and file.lower().endswith(".zip"):
            try:
                archives.append(Listing.of(listing.root / file))
            except DataError as error:  # It may belong to another data set.
                _log.warning(f"Passed over a zip while looking for SIP-17: {error}")
    return [archive for archive in archives if has_known_parts(archive)]


def _locate(source: Source) -> Listing:
    candidates = _candidates(source)
    if not candidates:
        raise DataError(
            f"Found no SIP-17 in {_manual_dir(source)} (no folders named "
            f"{', '.join(USE_CASES[source.use_case or 1])}); download it from {URL} and put the "
            "zip there, or name it with --manual_dir."
        )
    if len(candidates) > 1:
        raise DataError(
            f"Several zips hold SIP-17 ({some(listing.root for listing in candidates)}); "
            "name one with --manual_dir."
        )
    return candidates[0]


def _words(folder: str) -> list[str]:
    return re.findall(r"[^\W_]+", folder.lower())


def _variant(folder: str) -> str:
    """Returns the one variant that a name such as `Syn_O` or `syn-o_train` gives, or ""."""
    text = " ".join(_words(folder))
    named = [variant for variant, words in _VARIANT_WORDS.items() if re.search(words, text)]
    return named[0] if len(named) == 1 else ""


def _parse(path: str) -> _Folder:
    found = _Folder("", "", "", "")
    names = path.split("/")
    for depth, folder in enumerate(names, 1):
        words = _words(folder)
        part, variant = _PARTS.get("".join(words), ""), _variant(folder)
        split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), "")
        if part or split or variant:  # The deeper name wins.
            named = part or found.part, split or found.split, variant or found.variant
            found = _Folder(*named, "/".join(names[:depth]))
    return found


def _folders_of_variant(listing: Listing, variant: str) -> dict[_Folder, list[str]]:
    """Returns the class folders of a variant, with their images."""
    parsed = {folder: _parse(folder) for folder in ("", *listing.folders)}
    folders = collections.defaultdict(list)
    for image in listing.images:
        folder = parsed[image.rpartition("/")[0]]
        if folder.part:
            folders[folder].append(image)

    # The user may have named the variant's own folder, or one just below it.
    outer = next(filter(None, map(_variant, listing.root.parts[:-3:-1])), "")
    present = {folder.variant or outer for folder in folders}
    if variant in present:
        return {f: images for f, images in folders.items() if (f.variant or outer) == variant}
    if variant == VARIANTS[0] and "" in present and present <= {"", "Real"}:
        _log.warning(
            f"No folder in {listing.root} names a synthetic variant, so its images are taken to "
            f"be {variant}; if they are not, move them into a folder named after theirs."
        )
        return {f: images for f, images in folders.items() if not f.variant}
    others = some(sorted(present - {""})) or "no variant folders with images"
    raise DataError(
        f"--variant={variant} has no images in {listing.root}, which has {others}; "
        "choose another, or name the whole download with --manual_dir."
    )


def _real_folders(listing: Listing, source: Source) -> dict[_Folder, list[str]]:
    with contextlib.suppress(DataError):
        folders = _folders_of_variant(listing, "Real")
        if any(folder.part in _parts(source)[0] for folder in folders):
            return folders
    raise DataError(
        f"--test_on_real needs Real images of the known parts, and {listing.root} has none; name "
        "the whole download with --manual_dir."
    )


def _images_by_split(listing: Listing, folders: dict[_Folder, list[str]]) -> dict[str, list[str]]:
    """Returns one part's images by the split that their folder names, which must be plain."""
    splits = {folder.split: images for folder, images in folders.items()}
    for split in splits:
        if len(paths := sorted(folder.path for folder in folders if folder.split == split)) > 1:
            raise DataError(
                f"{listing.root} is ambiguous: {some(paths)} all hold the same part, split and "
                "variant; keep one, or name the folder above it with --manual_dir."
            )
    return splits
