"""Finds exact and near duplicates, without comparing every pair of images.

Each image is known by a grey thumbnail. Equal thumbnails are exact copies. For the rest, a few
low frequencies that no flip or quarter turn changes go into a k-d tree, which names the candidates,
and each candidate pair is then compared pixel by pixel in all eight orientations.
"""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sip17_tfds.catalog import Item
from sip17_tfds.files import stem

SIDE = 32

# How far a copy may be from its photo once their lighting is matched: as a share of the contrast
# over the whole thumbnail, and in grey levels at any one pixel.
_MAX_RMS_ERROR, _MAX_PIXEL_ERROR = 0.06, 8.0
# The distance between signatures is a lower bound on that between their thumbnails.
_SIGNATURE_RADIUS = 0.03
_MIN_CONTRAST = 2.0
_FREQUENCIES, _NEIGHBOURS, _CHUNK = 5, 4, 1024

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{16,}")
_CHANGE = (
    r"(?:aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?(?:[_ -]?(?:lr|ud|tb|h|v|x|y))?|mirror(?:ed)?"
    r"|rot(?:ated?|ation)?|bright(?:er|ness)?|darker|contrast|nois[ey]|blur(?:red)?|zoom(?:ed)?"
    r"|crop(?:ped)?|shift(?:ed)?|shear(?:ed)?|scaled|resized|copy|orig(?:inal)?)"
    r"(?:[_ (-]{0,2}\d+\)?)*"
)
_PREFIX, _SUFFIX = re.compile(rf"^{_CHANGE}?[_ -](?:of )?"), re.compile(rf"[_ .-]+{_CHANGE}$")
_NUMBERED = re.compile(r".*\d[_ .-]+(?:aug(?:mented)?[_ -]?\d+|orig(?:inal)?)")
_AUGMENTOR = re.compile(r".+_original_(.+)\.\w+_[0-9a-f-]{36}")


class Pair(NamedTuple):
    """Two images by their indices, and what shows them to be one photo."""

    first: int
    second: int
    kind: str  # "identical", "near" or "named".


def find(items: Sequence[Item], thumbnails: Sequence[bytes]) -> list[Pair]:
    """Returns enough pairs to connect each photo with all of its copies."""
    firsts: dict[bytes, int] = {}
    pairs = []
    for index, thumbnail in enumerate(thumbnails):
        if (first := firsts.setdefault(thumbnail, index)) != index:
            pairs.append(Pair(first, index, "identical"))
    indices = np.array(list(firsts.values()), np.int64)
    parts = np.unique([items[index].part for index in indices], return_inverse=True)[1]
    pixels = np.frombuffer(b"".join(firsts), np.uint8).reshape(-1, SIDE, SIDE)
    pairs += [Pair(int(indices[a]), int(indices[b]), "near") for a, b in _near(pixels, parts)]
    return pairs + list(_named(items))


def groups(items: Sequence[Item], pairs: Sequence[Pair]) -> list[int]:
    """Returns for each image the lowest index among its copies, its group and its frame."""
    from scipy.sparse import coo_array, csgraph  # Not at the top: serving imports this package.

    firsts: dict[tuple[bool, str], int] = {}
    links = [pair[:2] for pair in pairs]
    for index, item in enumerate(items):
        if item.group:
            links.append((firsts.setdefault((False, item.group), index), index))
        if item.box:
            links.append((firsts.setdefault((True, item.file), index), index))
    ends = np.array(links, np.int32).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), (len(items), len(items)))
    components = csgraph.connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components].tolist()


def _named(items: Sequence[Item]) -> Iterator[Pair]:
    """Yields the copies that augmentation tools name after their photo, however they differ."""
    families = collections.defaultdict(list)
    for index, item in enumerate(items):
        name, scope = stem(item.file).lower(), "" if item.box else item.part
        if match := _ROBOFLOW.fullmatch(name) or _AUGMENTOR.fullmatch(name):
            families[scope, match[1]].append((index, True, True))
            continue
        original = name
        while (shorter := _SUFFIX.sub("", _PREFIX.sub("", original))) not in ("", original):
            original = shorter
        families[scope, original].append((index, original != name, original == name))
    # `M6_aug_1` and `M6_aug_2` are copies only if there is an `M6`, or a class has more such.
    numbered = {
        key
        for key, family in families.items()
        if len(family) > 1 and _NUMBERED.fullmatch(stem(items[family[0][0]].file).lower())
    }
    sets = collections.Counter(scope for scope, _ in numbered)
    for key, family in families.items():
        originals = [index for index, _, is_source in family if is_source]
        if not originals and key in numbered and sets[key[0]] > 2:
            originals = [family[0][0]]
        for index, is_copy, _ in family if originals else ():
            if is_copy and items[index].file != items[originals[0]].file:
                yield Pair(originals[0], index, "named")


def _near(pixels: np.ndarray, parts: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the indices `[2]` of thumbnails `[N, SIDE, SIDE]` that are near copies."""
    from scipy.spatial import KDTree  # Not at the top: serving imports this package.

    if len(pixels) < 2:
        return
    chunks = [_signature(pixels[at : at + _CHUNK]) for at in range(0, len(pixels), _CHUNK)]
    signatures, contrast = map(np.concatenate, zip(*chunks, strict=True))
    usable = np.flatnonzero(contrast >= _MIN_CONTRAST)
    if len(usable) < 2:
        return
    _, found = KDTree(signatures[usable]).query(
        signatures[usable],
        _NEIGHBOURS + 1,
        eps=1,
        distance_upper_bound=_SIGNATURE_RADIUS,
        workers=-1,
    )
    rows, columns = np.nonzero(found < len(usable))
    pairs = np.sort(np.stack([rows, found[rows, columns]], axis=1), axis=1)
    pairs = usable[np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)]
    for at in range(0, len(pairs), _CHUNK):
        first, second = pairs[at : at + _CHUNK].T
        is_copy = _are_copies(pixels[first], pixels[second], parts[first] == parts[second])
        yield from pairs[at : at + _CHUNK][is_copy]


def _signature(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns DCT magnitudes `[N, F]`, invariant to light and orientation, and contrast `[N]`."""
    waves = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(SIDE) + 0.5) * np.pi / SIDE)
    waves = (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)
    values, contrast = _standardise(pixels)
    # A flip changes only the signs of the cosine transform, and a transposition swaps its halves.
    sizes = np.abs(waves @ values @ waves.T) / SIDE
    rows, columns = np.triu_indices(_FREQUENCIES, 1)
    upper, lower = sizes[:, rows, columns], sizes[:, columns, rows]
    diagonal = np.diagonal(sizes, axis1=1, axis2=2)[:, 1:]
    return np.hstack([np.maximum(upper, lower), np.minimum(upper, lower), diagonal]), contrast


def _standardise(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = pixels - pixels.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    contrast = np.sqrt(np.einsum("nij,nij->n", values, values)) / SIDE
    return values / np.maximum(contrast, 1e-3)[:, None, None], contrast


def _are_copies(first: np.ndarray, second: np.ndarray, same_class: np.ndarray) -> np.ndarray:
    (one, contrast), (other, other_contrast) = _standardise(first), _standardise(second)
    views = [np.rot90(side, turns, (1, 2)) for side in (other, other.mT) for turns in range(4)]
    match = np.stack([np.einsum("nij,nij->n", one, view) for view in views]) / SIDE**2  # [8, N]
    # For values of variance 1, the mean squared difference is 2 (1 - correlation).
    is_alike = 2 * (1 - match.max(axis=0)) <= _MAX_RMS_ERROR**2
    best = match.argmax(axis=0)
    for number, view in enumerate(views):
        rows = np.flatnonzero(is_alike & (best == number))
        worst = np.abs(one[rows] - view[rows]).max(axis=(1, 2), initial=0) * contrast[rows]
        is_alike[rows] = worst <= _MAX_PIXEL_ERROR
    # Two classes may have one shape and differ in shade, so between them lighting counts.
    shade = np.abs(first.mean(axis=(1, 2)) - second.mean(axis=(1, 2)))
    return is_alike & (same_class | (shade + np.abs(contrast - other_contrast) < 1))
