"""The labelled photos as folders: `train/<class>`, `validation/<class>` and `ood/not_ours`."""

import contextlib
import hashlib
import io
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from PIL import Image

from sip17_line.station import normal
from sip17_line.station.station import Station
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture
from sip17_tfds.layouts.walking import is_junk

# What some file system refuses or drops, what hides a folder, and the escape itself.
_UNSAFE = re.compile(r'[\x00-\x1f\\/:*?"<>|%]|^[. ~]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def folder_name(label: str) -> str:
    """Returns a class's folder. `urllib.parse.unquote` gives the class back."""
    name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", label)
    is_reserved = _DEVICE.fullmatch(name) or is_junk(name)
    return f"%{ord(name[0]):02X}{name[1:]}" if is_reserved else name


def photos(station: Station, names: Mapping[str, str]) -> Iterator[tuple[int, str, bytes]]:
    """Yields each labelled part's id, its path, and its frame's bytes as the camera sent them.

    Only fair samples go to validation, the audit's and a new normal's: rejects would make it harder
    than the line. They join train only while nothing else would teach their class. Of a photo that
    was sent twice, the later answer counts. One of several parts has `@` and its box in the name.

    Args:
        station: It has the labels.
        names: What each class is called in the training photos, which these are to join.
    """
    classes, fair = station.classes, set(normal.in_force(station.versions.current))
    labelled = [p for p in station.reviews.labelled() if p.label not in classes.retired]
    fair |= {part.id for part in labelled if part.audit}
    known = names or map(classes.current, station.versions.class_names)
    taught = {*known, *(part.label for part in labelled if part.id not in fair)}
    seen = set()
    for part in reversed(labelled):
        data = station.log.image(part.id) or b""
        box = f"@{','.join(map(str, part.box))}" if part.box else ""
        if (key := (hashlib.sha256(data).digest(), box)) in seen and data:
            continue
        seen.add(key)
        if part.label is None:
            folder = "ood/not_ours"
        else:
            split = "validation" if part.id in fair and part.label in taught else "train"
            folder = f"{split}/{folder_name(names.get(part.label, part.label))}"
        yield part.id, f"{folder}/{part.id}{box}.{extension(data)}", data


def write(station: Station, names: Mapping[str, str], folder: Path) -> list[int]:
    """Writes the photos into a new folder, and returns the ids of those that are damaged."""
    folder.mkdir(parents=True)
    damaged, live = [], station.versions.current
    for number, name, data in photos(station, names):
        try:
            read_picture(io.BytesIO(data), live.manifest.pixel_scale if live else None)
        except DataError:
            damaged.append(number)
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return damaged


def write_taught(
    taught: Iterable[tuple[str, Path]], names: Mapping[str, str], folder: Path
) -> None:
    """Puts pictures, each given with its class, into `train/<class>` of a folder."""
    for number, (label, path) in enumerate(taught):
        home = folder / "train" / folder_name(names.get(label, label))
        home.mkdir(parents=True, exist_ok=True)
        name = f"{number}_{path.name}" if (home / path.name).exists() else path.name
        with contextlib.suppress(FileNotFoundError):  # A person has just dropped it.
            shutil.copy2(path, home / name)  # With its time, which tells the sittings apart.


def zipped(station: Station) -> Iterator[bytes]:
    """Yields a zip of the labelled photos."""
    found = photos(station, trained_names(station))
    return zip_of((f"reviewed/{name}", data) for _, name, data in found)


def zip_of(named: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """Yields a zip in pieces, with one file in memory at a time."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, data in named:
            archive.writestr(name, data)
            yield pipe.drain()
    yield pipe.drain()


def trained_names(station: Station) -> dict[str, str]:
    """Returns the name that each class has in the photos of the export that was given."""
    source = station.versions.source()
    return {station.classes.current(name): name for name in source.class_names} if source else {}


class _Pipe(io.RawIOBase):
    """A file that cannot seek, so that `zipfile` writes it from start to end."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._pieces.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def extension(data: bytes) -> str:
    """Returns the ending that suits an image file's contents."""
    try:
        with Image.open(io.BytesIO(data)) as picture:
            kind = (picture.format or "").lower()
    except Exception:  # The decoder goes by the contents, and says what is wrong with them.
        return "tif"
    return {"jpeg": "jpg", "mpo": "jpg"}.get(kind, kind)
