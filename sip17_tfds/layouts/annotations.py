"""Finds and reads the files that label photos: tables, COCO's JSON and YOLO's text files."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path

from sip17_tfds.catalog import Found, Item
from sip17_tfds.errors import DataError, some
from sip17_tfds.layouts import boxes, folders, tables, words
from sip17_tfds.layouts.columns import Evidence
from sip17_tfds.layouts.files import Listing, extension, stem
from sip17_tfds.layouts.lookup import Labels, Lookup
from sip17_tfds.source import Source

# A folder with more has one for each photo, which holds something other than labels.
_MAX_FILES = 64
_WORKBOOKS = ("xlsx", "xls", "xlsm", "ods", "numbers")


def read(listing: Listing, photos: list[str], source: Source) -> Found:
    """Returns the photos as the file that `--labels` names has them."""
    path = Path(str(source.labels)).expanduser()
    name = str(source.labels).replace("\\", "/")
    if path.exists() or name not in listing.names:
        path, root = path.absolute(), listing.root.resolve()
        inside = path.parent.resolve() / path.name
        name = inside.relative_to(root).as_posix() if inside.is_relative_to(root) else str(path)
    if extension(name) in _WORKBOOKS:
        raise DataError(f"--labels={source.labels} is a workbook; save it as CSV UTF-8.")
    with listing.reader() as fetch:
        labels = Labels(name, fetch(name), source)
        if extension(name) in ("yaml", "yml", "names") or Path(name).name in boxes.YOLO_NAMES:
            found = boxes.read_yolo(labels, listing, photos, fetch)
        elif extension(name) == "json":
            found = boxes.read_coco(labels, Lookup(photos))
        else:
            found = tables.read(labels, Lookup(photos), "flag")
    if not found or not found.items:
        raise DataError(
            f"--labels={source.labels} labels none of the images in {listing.root}, such as "
            f"{some(photos, 2)}; name their folder, and a table, COCO file or YOLO file of them."
        )
    return _with_rest(found, listing)


def discover(
    listing: Listing, photos: list[str], source: Source, evidence: Evidence
) -> Found | None:
    """Returns the photos as the files of labels among them have them, or None without any."""
    kinds = collections.defaultdict(list)
    for name in listing.names:
        kind = extension(name)
        if kind in ("yaml", "yml", "names") or name.rpartition("/")[2] in boxes.YOLO_NAMES:
            kinds["yolo"].append(name)
        elif kind in ("csv", "tsv", "json") and "submission" not in words.tokens(stem(name)):
            kinds[kind].append(name)
    found: dict[str, Found] = {}
    lookup = Lookup(photos)
    with listing.reader() as fetch:

        def each(kind: str, reader: Callable[[Labels], Found | None]) -> None:
            for name in sorted(kinds[kind], key=lambda name: name.count("/"))[:_MAX_FILES]:
                if (result := reader(Labels(name, fetch(name), source))) and result.items:
                    found[name] = result
                    if kind == "yolo":  # Such a file only names the classes of all text files.
                        return

        each("yolo", lambda labels: boxes.read_yolo(labels, listing, photos, fetch))
        each("json", lambda labels: boxes.read_coco(labels, lookup))
        for kind in ("csv", "tsv"):
            each(kind, lambda labels: tables.read(labels, lookup, "headings"))
        # Beside plain labels, a table without such headings tells something else of its photos.
        for kind in ("csv", "tsv") if not found and evidence != "headings" else ():
            each(kind, lambda labels: tables.read(labels, lookup, evidence))
        if not found and evidence != "headings":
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


def _with_rest(found: Found, listing: Listing) -> Found:
    """Returns the reading with one spelling for each class, and a line on unlabelled photos."""
    used = {item.file for item in found.items}
    rest = [name for name in listing.images if name not in used]
    line = f"Left out {len(rest)} image(s) that have no label: {some(rest, 3)}."
    items = sorted(_one_spelling(found.items), key=lambda item: item.name)
    items = folders.with_splits(listing, items)
    return Found(items, found.layout, [*found.left_out, *([line] if rest else [])])


def _one_spelling(items: Sequence[Item]) -> list[Item]:
    counts = collections.Counter(item.part for item in items)
    usual = {part.casefold(): part for part in sorted(counts, key=lambda p: (counts[p], p))}
    return [item._replace(part=usual[item.part.casefold()]) for item in items]
