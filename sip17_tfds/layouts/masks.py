"""Finds the masks among photos. Names give the candidates, and pixels confirm them."""

import collections
import heapq
import re
import shlex
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from sip17_tfds.catalog import Fetch, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing, ancestors, extension, stem
from sip17_tfds.layouts import words
from sip17_tfds.pixels import formats
from sip17_tfds.source import Source

_SAMPLE = 6
_MAX_ENDINGS = 8
_KINDS = words.MASKS | {"depth"}
# All that the name of a folder says if it is plainly one of masks. `label_missing` is not.
_PLAIN = _KINDS | words.CONTAINERS | {*words.SPLIT_WORDS, "ground", "class", "object", "binary"}
_WORDS = "|".join(sorted(_KINDS | {"alpha", "matte"}))
_ENDING = re.compile(r"(.+)[_ .-]([^\W\d_]+)")
_AFFIX = re.compile(rf"(?:^|[_ .\d-])({_WORDS})[_ .\d-]*$|^({_WORDS})[_ .\d-]")


def find(listing: Listing, source: Source) -> tuple[set[str], list[str]]:
    """Returns the masks, with any folders that hold nothing else, and a line on each kind."""
    keep = {part_name(name).casefold() for name in source.keep}
    excluded, lines = set[str](), list[str]()
    with listing.opened() as fetch:
        for family, folder in _candidates(listing.images, keep):
            members = set(family) - excluded
            others = [n for n in listing.images if n not in members and n not in excluded]
            is_depth = all("depth" in words.tokens(stem(name))[-1:] for name in family)
            if not (members and others):
                continue
            is_named = folder is not None and _is_plain(folder)
            is_sure = is_depth or (folder is None and _are_named_after(members, others))
            are_masks = is_sure or _are_masks(fetch, sorted(members))
            # Soft masks and depth maps look like photos, but there is one for each.
            if not (are_masks or (is_named and _mirrors(members, others))):
                continue
            stand_out = is_sure or (are_masks and not _are_masks(fetch, others))
            if stand_out and (folder is None or is_named):
                excluded |= members
                kind = "depth map" if is_depth else "mask"
                lines.append(f"Left out {len(members)} {kind}(s): {some(sorted(members), 3)}.")
            elif folder and not source.labels and (stand_out or words.letters(folder) in _KINDS):
                raise DataError(
                    f"{folder!r} in {listing.root} may hold masks of the other photos; pass "
                    f"--ignore={shlex.quote(folder)} to leave it out, or "
                    f"--keep={shlex.quote(folder)} if it is a class."
                )
    if excluded:
        used = {up for name in listing.images if name not in excluded for up in ancestors(name)}
        emptied = {up for name in excluded for up in ancestors(name)} - used
        excluded |= {name for name in listing.names if not emptied.isdisjoint(ancestors(name))}
    return excluded, lines


def _candidates(images: list[str], keep: set[str]) -> Iterator[tuple[list[str], str | None]]:
    """Yields families of images, each with the name of its folder if that is what marks it."""
    by_folder = collections.defaultdict(list)
    for name in images:
        by_folder[name.rpartition("/")[0]].append(name)
    named, leaves, beside, ended = (collections.defaultdict[str, list[str]](list) for _ in range(4))
    for path, members in by_folder.items():
        steps = [step for step in path.split("/") if part_name(step).casefold() not in keep]
        for step in set(steps):
            if not _KINDS.isdisjoint(words.forms(step)):
                named[step] += members
        if steps and path.endswith(steps[-1]):
            leaves[steps[-1]] += members
        stems = [stem(name).lower() for name in members]
        uses, folder_words = collections.Counter(stems), words.tokens(path)
        for name, short in zip(members, stems, strict=True):
            match = _AFFIX.search(short)
            if match and (word := match[1] or match[2]) not in keep and word not in folder_words:
                beside[word].append(name)
            elif uses[short] > 1:
                beside[f".{extension(name)}"].append(name)
            elif (match := _ENDING.fullmatch(short)) and match[1] in uses and match[2] not in keep:
                ended[match[2]].append(name)
    yield from ((named[folder], folder) for folder in sorted(named))
    yield from ((beside[key], None) for key in sorted(beside, reverse=True))
    # An ending of any kind after a photo's name, as in `3_m.png`.
    yield from ((family, None) for family in heapq.nlargest(_MAX_ENDINGS, ended.values(), len))

    # A folder of any name that has one image for each of all the others.
    for folder, members in leaves.items() if len(leaves) > 2 else ():
        if folder not in named and 2 * len(members) == len(images):
            stems = [stem(name) for name in images]
            if collections.Counter(stems) == collections.Counter(2 * [*map(stem, members)]):
                yield members, folder


def _is_plain(folder: str) -> bool:
    found = words.tokens(folder)
    is_one_word = "".join(found) in _KINDS
    return is_one_word or (_PLAIN.issuperset(found) and not _KINDS.isdisjoint(found))


def _are_named_after(members: set[str], others: list[str]) -> bool:
    """Returns whether each name is a photo's and `mask`, which leaves no doubt."""
    matches = [_ENDING.fullmatch(name.rpartition(".")[0].lower()) for name in members]
    if not all(match and match[2] == "mask" for match in matches):
        return False
    photos = {name.rpartition(".")[0].lower() for name in others}
    return all(match and match[1] in photos for match in matches)


def _mirrors(members: set[str], others: list[str]) -> bool:
    """Returns whether there is one of the same name for each photo of several folders."""
    is_paired = sorted(map(stem, members)) == sorted(map(stem, others))
    return is_paired and len({name.rpartition("/")[0] for name in others}) > 1


def _are_masks(fetch: Fetch, names: Sequence[str]) -> bool:
    sample = names[:: -(-len(names) // _SAMPLE)]
    return sum(_is_mask(fetch, name) for name in sample) > 0.75 * len(sample)


def _is_mask(fetch: Fetch, name: str) -> bool:
    """Returns whether an image has a few flat values, or is all black and white."""
    try:
        decoded = formats.decode(fetch(name))
    except DataError:
        return False
    if isinstance(decoded, formats.Deep):
        return len(np.unique(decoded.values[::4, ::4])) <= 32
    values = np.asarray(decoded.resize((64, 64), Image.Resampling.NEAREST).convert("L"))
    shades = np.unique(values)
    is_flat = len(shades) <= 32 and (shades[0] == 0 or shades[-1] <= len(shades) + 1)
    is_flat |= 1 < len(shades) <= 8  # Painted in a few colours.
    dark, bright = np.mean(values < 24), np.mean(values > 231)
    return bool(is_flat or (dark > 0 and dark + bright > 0.97))
