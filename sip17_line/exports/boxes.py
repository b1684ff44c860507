"""Saves images with their parts' boxes and names, for a person to look at."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from sip17_core import files, folder
from sip17_line.exports.classifier import Decision
from sip17_line.exports.manifest import Manifest
from sip17_line.vision import drawing
from sip17_tfds.images import read_picture

_SIDE, _LONGEST_STEM = 1600, 50


@contextlib.contextmanager
def saver(boxes_dir: Path, manifest: Manifest) -> Iterator[Callable[[Decision, bytes], None]]:
    """Yields a function that saves a decision's image, numbered as its row is.

    That is the file at its path, unless a video's frame is given with it.

    Raises:
        UsageError: The folder holds other files or another export's pictures, or is in use.
    """
    numbers = itertools.count(1)

    def save(row: Decision, still: bytes = b"") -> None:
        number = next(numbers)
        if row.decision == "error" or row.path is None:
            return
        frame = read_picture(io.BytesIO(still) if still else row.path, manifest.pixel_scale)
        parts = row.parts or [row] * bool(row.label)
        picture = drawing.draw(
            frame,
            [part.box or (0, 0, *frame.size) for part in parts],
            [part.reason or part.label for part in parts],
            [part.decision != "accept" for part in parts],
            _SIDE,
        )
        stem = Path(row.path.rpartition("#")[0] if still else row.path).stem
        name = f"{number:06}_{stem[:_LONGEST_STEM]}.jpg"
        with files.atomic_write(boxes_dir / name) as file:
            picture.save(file, "JPEG", quality=90)

    with folder.claim(boxes_dir, "boxes.json", {"model": manifest.id}, flag="--boxes_dir"):
        yield save
