"""Finds and reads the files that label photos: tables, COCO's JSON and YOLO's text files."""

import collections
import contextlib
import re
from pathlib import Path

from sip17_tfds.catalog import Found
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing, extension, is_picture, stem
from sip17_tfds.layouts import boxes, folders, tables, words
from sip17_tfds.layouts.columns import Evidence
from sip17_tfds.layouts.lookup import Labels, Lookup
from sip17_tfds.pixels import formats
from sip17_tfds.source import Source

# A folder with more has one for each photo, which holds something other than labels.
_MAX_FILES = 64
_UNREAD = ("xlsx", "xls", "xlsm", "ods", "numbers", "jsonl", "xml", "parquet")
_ROTATED = (
    "{!r} has an EXIF rotation, and its boxes are taken to be on the upright photo; if sip17 check "
    "shows the wrong crops, remove the orientation tags."
)


def read(listing: Listing, photos: list[str], source: Source) -> Found:
    """Returns the photos as the file that `--labels` names has them."""
    path = Path(str(source.labels)).expanduser()
    name = str(source.labels).replace("\\", "/")
    if path.exists() or name not in listing.names:
        path, root = path.absolute(), listing.root.resolve()
        inside = path.parent.resolve() / path.name
        name = inside.relative_to(root).as_posix() if inside.is_relative_to(root) else str(path)
    lookup = Lookup(photos)
    with listing.reader() as fetch:
        labels = Labels(name, fetch(name), source)
        found = _read(labels, listing, lookup, fetch, "flag")
    if not found or not found.items:
        reason = _why_unread(labels, lookup)
        raise DataError(f"--labels={source.labels} labels no image in {listing.root}: {reason}.")
    return _with_rest(found, listing)


def discover(
    listing: Listing, photos: list[str], source: Source, evidence: Evidence
) -> Found | None:
    """Returns the photos as the files of labels among them have them, or None without any."""
    kinds, lookup = _by_kind(listing), Lookup(photos)
    found: dict[str, Found] = {}
    with listing.reader() as fetch:

        def read_all(wanted: tuple[str, ...], evidence: Evidence) -> None:
            for kind in wanted:
                for name in kinds[kind][:_MAX_FILES]:
                    labels = Labels(name, fetch(name), source)
                    if (result := _read(labels, listing, lookup, fetch, evidence)) and result.items:
                        found[name] = result
                        if kind == "yolo":  # One such file serves all text files.
                            break

        read_all(("yolo", "json", "csv", "tsv"), "headings")
        # Beside plain labels, a table without such headings tells something else of its photos.
        if not found and evidence != "headings":
            read_all(("csv", "tsv"), evidence)
            if not found:
                boxes.check_unnamed_yolo(listing, photos, fetch)
    if not found:
        return None
    owners: dict[str, str] = {}
    for name, result in found.items():
        for item in result.items:
            if owners.setdefault(item.file, name) != name:
                raise DataError(
                    f"{some([owners[item.file], name])} in {listing.root} both label "
                    f"{item.file!r}; name one with --labels, or the other in --ignore."
                )
    items = [item for result in found.values() for item in result.items]
    layout = ", and ".join(result.layout for result in list(found.values())[:3])
    left_out = [line for result in found.values() for line in result.left_out]
    return _with_rest(Found(items, layout + ", and more" * (len(found) > 3), left_out), listing)


def unread(listing: Listing, source: Source) -> list[str]:
    """Returns a line on the first file that may hold labels, for when `discover` found none."""
    kinds = _by_kind(listing)
    for name in (n for kind in ("csv", "tsv", "json", *_UNREAD) for n in kinds[kind]):
        with listing.reader() as fetch:
            reason = _why_unread(Labels(name, fetch(name), source), Lookup(listing.images))
        return [f"{name} gave no labels: {reason}."]
    return []


def _by_kind(listing: Listing) -> dict[str, list[str]]:
    """Returns the files by their extension or as "yolo", the least nested first."""
    kinds = collections.defaultdict(list)
    for name in sorted(listing.names, key=lambda name: name.count("/")):
        if not is_picture(name) and "submission" not in words.tokens(stem(name)):
            kinds["yolo" if boxes.names_yolo_classes(name) else extension(name)].append(name)
    return kinds


def _read(
    labels: Labels, listing: Listing, lookup: Lookup, fetch: boxes.Read, evidence: Evidence
) -> Found | None:
    if boxes.names_yolo_classes(labels.name):
        return boxes.read_yolo(labels, listing, lookup, fetch)
    if extension(labels.name) == "json":
        return boxes.read_coco(labels, lookup)
    return None if extension(labels.name) in _UNREAD else tables.read(labels, lookup, evidence)


def _why_unread(labels: Labels, lookup: Lookup) -> str:
    fix = "save a CSV with the columns file and label, and name it with --labels"
    if (kind := extension(labels.name)) in _UNREAD:
        return f".{kind} files are not read; {fix}"
    if kind == "json":
        return f"it holds no COCO annotations, and no other JSON is read; {fix}"
    if boxes.names_yolo_classes(labels.name):
        return "it has no class names, or no photo has a YOLO text file with a box"
    cells = (cell.strip() for cell in re.split(r'[,;|"?\t\r\n]', labels.text()[: 2**16]))
    cell = next((cell for cell in cells if "." in cell and is_picture(cell)), "")
    if cell and not lookup.candidates(cell):
        nearest = lookup.nearest(cell)
        return f"it names {cell!r}, but the photos have names like {nearest!r}; make them agree"
    return f"it has no column of names such as {lookup.nearest('')!r} beside one of classes; {fix}"


def _with_rest(found: Found, listing: Listing) -> Found:
    """Returns the reading with one spelling for each class, and lines on what may be amiss."""
    counts = collections.Counter(item.part for item in found.items)
    usual = {part.casefold(): part for part in sorted(counts, key=lambda p: (counts[p], p))}
    items = [item._replace(part=usual[item.part.casefold()]) for item in found.items]
    items = folders.with_splits(listing, sorted(items, key=lambda item: item.name))
    lines = list(found.left_out)
    if rest := sorted({*listing.images} - {item.file for item in items}):
        lines.append(f"Left out {len(rest)} image(s) that have no label: {some(rest, 3)}.")
    boxed = [item for item in items if item.box and item.box[:4] != (0, 0, 1, 1)]
    # An image that cannot be fetched is listed with the damaged ones.
    with listing.opened() as fetch, contextlib.suppress(DataError):
        for item in boxed[:: 1 + len(boxed) // 8]:
            size, tag = item.box and item.box.frame_size, formats.orientation(fetch(item.file))
            if tag > 1 and not (tag > 4 and size and size[0] != size[1]):
                lines.append(_ROTATED.format(item.file))
                break
    return Found(items, found.layout, lines)
