"""What was taught, as plain files: `train/<class>/`, `cad/`, the empty belt, and the view."""

import dataclasses
import datetime
import io
import re
import threading
import time
import urllib.parse
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from sip17_core import files
from sip17_core.formats import Format
from sip17_line.station import handout, teach_cad
from sip17_line.vision.detections import Box, with_margin
from sip17_tfds.images import read_picture

FOLDER = "taught"
BACKGROUND = ".background"  # Hidden, so that `sip17 fit` does not take it for a class.

_VIEW = "view.json"
# The time in a name tells a fit's sittings apart, and the box which part of the frame is meant.
_NAME = re.compile(r"(\d{8}_\d{9})(?:@(\d+),(\d+),(\d+),(\d+))?\.\w+")
_STAMP = "%Y%m%d_%H%M%S%f"
_THUMBNAIL = 160


@dataclasses.dataclass(frozen=True)
class View:
    """Where the parts are in a picture.

    Attributes:
        region: Left, top, right and bottom in pixels, or None for all of it.
        whole_frames: Whether sent pictures show a belt or a tray, and not one part close up. With
            None, their sizes decide.
    """

    region: Box | None = None
    whole_frames: bool | None = None


_FORMAT = Format(View)


@dataclasses.dataclass(frozen=True)
class Picture:
    """A taught picture. Its id is the time in milliseconds, and `box` the part in a whole frame."""

    id: int
    label: str
    path: Path
    box: Box | None

    def thumbnail(self, pixel_scale: str | None) -> bytes:
        """Returns a small JPEG of the part, or raises `DataError`."""
        picture, file = read_picture(self.path, pixel_scale), io.BytesIO()
        if self.box:
            picture = picture.crop(with_margin(self.box, (0, 0, *picture.size)))
        picture.thumbnail((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BILINEAR)
        picture.save(file, "JPEG", quality=85)
        return file.getvalue()


class Store:
    """Any thread may call it. Writing raises `OSError` where the disk is full.

    Attributes:
        pictures: By id, the oldest first. A change replaces the whole mapping.
        view: What `set_view` was last given.
    """

    def __init__(self, state_dir: Path) -> None:
        self.folder, self._lock = (state_dir / FOLDER).absolute(), threading.Lock()
        path = self.folder / _VIEW
        self.view = _FORMAT.read_json(path) if path.exists() else View()
        found = filter(None, map(_parsed, self.folder.glob("train/*/*")))
        self.pictures = {one.id: one for one in sorted(found, key=lambda one: one.id)}
        self._last = max(self.pictures, default=0)

    def set_view(self, view: View) -> None:
        """Stores the view."""
        with self._lock:
            _FORMAT.write_json(self.folder / _VIEW, view)
            self.view = view

    def add(self, label: str, data: bytes, box: Box | None) -> None:
        """Stores an image file as a picture of a class."""
        if not (self.folder / _VIEW).exists():  # It holds the folder's version.
            self.set_view(self.view)
        with self._lock:
            self._last = number = max(time.time_ns() // 10**6, self._last + 1)
            moment = datetime.datetime.fromtimestamp(number // 1000, datetime.UTC)
            name = moment.replace(microsecond=number % 1000 * 1000).strftime(_STAMP)[:-3]
            name += f"@{','.join(map(str, box))}" if box else ""
            home = self.folder / "train" / handout.folder_name(label)
            with files.atomic_write(path := home / f"{name}.{handout.extension(data)}") as file:
                file.write(data)
            self.pictures = self.pictures | {number: Picture(number, label, path, box)}

    def drop(self, ids: Iterable[int]) -> None:
        """Deletes pictures. One that is gone already is no error."""
        with self._lock:
            dropped = set(ids) & self.pictures.keys()
            for number in dropped:
                self.pictures[number].path.unlink(missing_ok=True)
            self.pictures = {n: one for n, one in self.pictures.items() if n not in dropped}

    def meshes(self) -> dict[str, Path]:
        """Returns the CAD files by class."""
        return dict(teach_cad.listed(self.folder / teach_cad.FOLDER))

    def add_mesh(self, label: str, upload: Path) -> None:
        """Moves a file from the same disk here, as the CAD file of a class."""
        self.set_view(self.view)
        with self._lock:
            (home := self.folder / teach_cad.FOLDER).mkdir(exist_ok=True)
            upload.replace(home / f"{handout.folder_name(label)}{upload.suffix}")

    def background(self) -> list[Path]:
        """Returns the shots of the empty belt."""
        return sorted((self.folder / BACKGROUND).glob("*.jpg"))

    def set_background(self, shots: Sequence[bytes]) -> None:
        """Replaces the shots of the empty belt with these JPEGs."""
        with self._lock:
            for number, shot in enumerate(shots):
                with files.atomic_write(self.folder / BACKGROUND / f"{number}.jpg") as file:
                    file.write(shot)
            for path in self.background()[len(shots) :]:
                path.unlink()


def _parsed(path: Path) -> Picture | None:
    if not (found := _NAME.fullmatch(path.name)):
        return None
    moment = datetime.datetime.strptime(found[1], _STAMP).replace(tzinfo=datetime.UTC)
    left, top, right, bottom = (int(side or 0) for side in found.groups()[1:])
    box = (left, top, right, bottom) if right else None
    return Picture(
        round(1000 * moment.timestamp()), urllib.parse.unquote(path.parent.name), path, box
    )
