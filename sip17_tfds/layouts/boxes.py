"""Reads YOLO's and COCO's boxes, each of which is cut out as a part."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from sip17_tfds.catalog import Box, Found, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing, extension
from sip17_tfds.layouts import words
from sip17_tfds.layouts.lookup import Labels, Lookup

Read = Callable[[str], bytes]

_MAX_YAML_BYTES = 2**20


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def names_yolo_classes(name: str) -> bool:
    """Returns whether a file is of a kind that may hold YOLO's class names."""
    is_usual = posixpath.basename(name) in ("classes.txt", "_darknet.labels", "labelmap.txt")
    return is_usual or extension(name) in ("yaml", "yml", "names")


def read_coco(labels: Labels, lookup: Lookup) -> Found | None:
    """Returns the boxes of a COCO file, or None if the JSON is of another kind."""
    if not re.search(rb"c\0?a\0?t\0?e\0?g\0?o\0?r\0?y\0?_\0?i\0?d", labels.data):
        return None
    try:
        coco = msgspec.json.decode(labels.text(), type=_Coco, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"{labels.name} is not valid COCO ({error}); export it again.") from None
    images = {str(image.id): image for image in coco.images}
    parts = {str(category.id): part_name(str(category.name)) for category in coco.categories}
    items, missing, crowds = [], dict[str, None](), 0
    counts, own_split = collections.Counter[str](), labels.split
    for number, each in enumerate(coco.annotations):
        where = f"{labels.name}, annotation {number},"
        image, part = images.get(str(each.image_id)), parts.get(str(each.category_id))
        if image is None or part is None:
            raise DataError(f"{where} names an image or a category that it does not list; fix it.")
        file = lookup.one(image.file_name, labels, own_split)
        if file is None:
            missing[image.file_name] = None
        elif each.iscrowd:
            crowds += 1
        else:
            box = _coco_box(where, each.bbox, image)
            split = own_split or words.split_in(file) or "train"
            items.append(Item(f"{file}#{counts[file]}", part, split, box=box))
            counts[file] += 1
    left_out = lookup.missing(labels, list(missing))
    left_out += [f"Left out {crowds} box(es) around a crowd of parts."] * bool(crowds)
    return Found(items, f"COCO boxes in {labels.name.rpartition('/')[2]!r}", left_out)


def _coco_box(where: str, bbox: list[float] | None, image: _Image) -> Box:
    if not bbox:  # The label is the whole image's.
        return Box(0, 0, 1, 1)
    if len(bbox) != 4 or not all(abs(value) < 1e9 for value in bbox):
        raise DataError(f"{where} has the box {bbox[:5]}; give [left, top, width, height].")
    left, top, right, bottom = bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3]
    width, height = size = image.width or 0, image.height or 0
    if width >= 1 and height >= 1:  # Fractions stay true if the photos have since been resized.
        return Box(left / width, top / height, right / width, bottom / height, False, size)
    return Box(left, top, right, bottom, in_pixels=True)


def read_yolo(labels: Labels, listing: Listing, lookup: Lookup, read: Read) -> Found | None:
    """Returns the boxes in the photos' text files, with the class names that `labels` has."""
    texts = dict(_text_files(listing, lookup.photos))
    settings = _settings(labels) if texts else {}
    if not (names := settings.get("names")):
        return None
    items, keypoints = [], "kpt_shape" in settings
    splits, unfound = _stated_splits(labels, settings, listing, lookup, read)
    for photo, text in texts.items():
        path = photo
        while path and path not in splits:
            path = posixpath.dirname(path)
        split = words.split_in(photo) or splits.get(path, "train")
        lines = Labels(text, read(text), labels.source).text().splitlines()
        rows = [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]
        for count, (number, cells) in enumerate(rows):
            try:
                label, box = _yolo_box(cells[:5] if keypoints else cells)
                part = names[label]
            except (ValueError, KeyError):
                raise DataError(
                    f"{text}, line {number}, is {' '.join(cells)[:60]!r}; give one of the "
                    f"{len(names)} classes of {labels.name}, then a box in shares of the frame."
                ) from None
            items.append(Item(f"{photo}#{count}", part, split, box=box))
    present = {item.split for item in items}
    left_out = [
        f"Left out {entry!r}, the {split} split of {labels.name}, which is not one folder or list "
        "of photos here; correct its path."
        for split, entry in unfound
        if split not in present
    ]
    return Found(items, f"YOLO boxes, named in {labels.name.rpartition('/')[2]!r}", left_out)


def _stated_splits(
    labels: Labels, settings: dict[str, Any], listing: Listing, lookup: Lookup, read: Read
) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Returns the split of each folder and photo that the YAML names, and the entries not found."""
    splits, unfound, home = dict[str, str](), [], posixpath.dirname(labels.name)
    places = [*listing.folders, *(name for name in listing.names if extension(name) == "txt")]
    for key, split in words.SPLIT_WORDS.items():  # Train comes first, and keeps what two name.
        stated = settings.get(key) or []
        for entry in stated if isinstance(stated, list) else [stated]:
            if not isinstance(entry, str):
                raise DataError(f"{key} in {labels.name} is not a path or a list of them; fix it.")
            # The entry may start from another computer's root, or from a folder beside this one.
            path = posixpath.normpath("/" + entry.replace("\\", "/").lstrip("/"))
            ends = ((place, "/" + place.removeprefix(f"{home}/")) for place in places)
            found = [place for place, end in ends if end.endswith(path) or path.endswith(end)]
            found = [p for p in found if p == f"{home}{path}".lstrip("/")] or found
            if len(found) != 1:
                unfound.append((split, entry))
                continue
            if extension(found[0]) == "txt":
                listed = Labels(found[0], read(found[0]), labels.source)
                lines = filter(None, map(str.strip, listed.text().splitlines()))
                found = [photo for line in lines if (photo := lookup.one(line, listed))]
            splits = dict.fromkeys(found, split) | splits
    return splits, unfound


def check_unnamed_yolo(listing: Listing, photos: Sequence[str], read: Read) -> None:
    """Refuses boxes whose classes nothing names."""
    texts = [text for _, text in _text_files(listing, photos)]
    for text in texts[:10]:
        with contextlib.suppress(ValueError):
            _yolo_box(read(text).decode().partition("\n")[0].split())
            break
    else:
        return
    raise DataError(
        f"{listing.root} has YOLO boxes ({some(texts, 2)}) but no names for their classes; "
        "add a classes.txt with one on each line."
    )


def _text_files(listing: Listing, photos: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each photo that has a text file beside it, or in `labels` for its `images`."""
    texts = {name.casefold(): name for name in listing.names if extension(name) == "txt"}
    for photo in photos if texts else ():
        *folders, file = f"{photo.rpartition('.')[0]}.txt".casefold().split("/")
        places = [[*folders[:at], "labels", *folders[at + 1 :]] for at in range(len(folders))]
        places = [p for p, name in zip(places, folders, strict=True) if words.is_container(name)]
        paths = (
            "/".join([*place, file]) for place in (*places[::-1], folders, [*folders, "labels"])
        )
        if text := next((texts[path] for path in paths if path in texts), None):
            yield photo, text


def _settings(labels: Labels) -> dict[str, Any]:
    """Returns the file's settings, of which `names` holds the classes by their numbers."""
    if extension(labels.name) not in ("yaml", "yml"):
        lines = [line for line in labels.text().splitlines() if line.strip()]
        return {"names": dict(enumerate(map(part_name, lines)))}
    import yaml  # Not at the top: serving imports this package.

    try:
        if len(labels.data) > _MAX_YAML_BYTES:
            raise ValueError("it is over 1 MiB")
        # This loader keeps all as text, such as the classes `no` and `007`.
        settings = yaml.load(labels.text(), yaml.BaseLoader)
        settings = settings if isinstance(settings, dict) else {}
        names = settings.get("names", [])
        pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
        if isinstance(names, str) or not all(isinstance(name, str) for _, name in pairs):
            raise ValueError("its names are not a list of words")
        return settings | {"names": {int(n): part_name(name) for n, name in pairs}}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())[:200]
        raise DataError(f"{labels.name} cannot be read ({reason}); fix it.") from None


def _yolo_box(cells: list[str]) -> tuple[int, Box]:
    """Returns a line's class and box, or the box around its outline. Raises `ValueError`."""
    label, *values = map(float, cells)
    is_box, is_outline = len(values) in (4, 5), len(values) >= 6 and len(values) % 2 == 0
    if not (label.is_integer() and (is_box or is_outline) and all(-1 < v < 2 for v in values)):
        raise ValueError(cells)
    if is_box:  # A fifth value is a detector's confidence.
        x, y, width, height = values[:4]
        return int(label), Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    xs, ys = values[::2], values[1::2]
    return int(label), Box(min(xs), min(ys), max(xs), max(ys))
