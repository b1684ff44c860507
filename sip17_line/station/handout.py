"""The labelled photos as folders: `train/<class>`, `validation/<class>` and `ood/not_ours`."""

import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from sip17_line.station.station import Station
from sip17_tfds.layouts.walking import is_junk

# What some file system refuses or drops, what hides a folder, and the escape itself.
_UNSAFE = re.compile(r'[\x00-\x1f\\/:*?"<>|%]|^[. ~]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def folder_name(label: str) -> str:
    """Returns a class's folder. `urllib.parse.unquote` gives the class back."""
    name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", label)
    is_reserved = _DEVICE.fullmatch(name) or is_junk(name)
    return f"%{ord(name[0]):02X}{name[1:]}" if is_reserved else name


def photos(station: Station) -> Iterator[tuple[str, bytes]]:
    """Yields each labelled photo's path and its bytes as the camera sent them.

    Only the audit's random sample goes to validation: rejects would make it harder than the line.
    An audited part joins train only while nothing else would teach its class. Of a photo that was
    sent twice, the later answer counts. One of several parts has its box in the name, after `@`.
    """
    labelled = station.reviews.labelled()
    taught = {*station.versions.source().class_names, *(p.label for p in labelled if not p.audit)}
    seen = set()
    for part in reversed(labelled):
        data = station.log.image(part.id) or b""
        box = f"@{','.join(map(str, part.box))}" if part.box else ""
        if not data or (key := (hashlib.sha256(data).digest(), box)) in seen:
            continue
        seen.add(key)
        if part.label is None:
            folder = "ood/not_ours"
        else:
            split = "validation" if part.audit and part.label in taught else "train"
            folder = f"{split}/{folder_name(part.label)}"
        yield f"{folder}/{part.id}{box}.{_extension(data)}", data


def write(station: Station, folder: Path) -> None:
    """Writes the photos into a new folder."""
    folder.mkdir(parents=True)
    for name, data in photos(station):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def zipped(station: Station) -> Iterator[bytes]:
    """Yields a zip of the photos in pieces, with one photo in memory at a time."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, data in photos(station):
            archive.writestr(f"reviewed/{name}", data)
            yield pipe.drain()
    yield pipe.drain()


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


def _extension(data: bytes) -> str:
    try:
        with Image.open(io.BytesIO(data)) as picture:
            kind = (picture.format or "").lower()
    except UnidentifiedImageError:  # The decoder goes by the contents, so any picture's name does.
        return "tif"
    return {"jpeg": "jpg", "mpo": "jpg"}.get(kind, kind)
