"""Saves images with their parts' boxes and names, or their heat maps, for a person to look at."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from sip17_core import files, folder
from sip17_core.errors import UsageError
from sip17_line.exports.classifier import Classifier, Decision
from sip17_line.exports.manifest import Manifest
from sip17_line.vision import drawing
from sip17_tfds.images import read_picture

_SIDE, _LONGEST_STEM = 1600, 50

# Takes a row, and a video's frame if it is from one. Else its image is the file at its path.
Sink = Callable[[Decision, bytes], None]


def saver(boxes_dir: Path, manifest: Manifest) -> contextlib.AbstractContextManager[Sink]:
    """Gives a function that saves a decision's image, numbered as its row is.

    Raises:
        UsageError: The folder holds other files or another export's pictures, or is in use.
    """

    def draw(frame: Image.Image, parts: Sequence[Decision]) -> list[Image.Image]:
        boxes = [part.box or (0, 0, *frame.size) for part in parts]
        names = [part.reason or part.label for part in parts]
        return [drawing.draw(frame, boxes, names, [p.decision != "accept" for p in parts], _SIDE)]

    return _saver(boxes_dir, "boxes", manifest, draw)


def heat_saver(heat_dir: Path, classifier: Classifier) -> contextlib.AbstractContextManager[Sink]:
    """Gives a function that saves each part's heat map, and raises as `saver` does."""
    if not classifier.manifest.inspects:
        raise UsageError("--heat_dir needs an export that looks for damage; fit with --inspect.")

    def draw(frame: Image.Image, parts: Sequence[Decision]) -> list[Image.Image]:
        maps = (classifier.part_at(frame, part.box).heat for part in parts)
        return [heat.drawn() for heat in maps if heat]

    return _saver(heat_dir, "heat", classifier.manifest, draw)


@contextlib.contextmanager
def _saver(
    place: Path,
    kind: str,
    manifest: Manifest,
    draw: Callable[[Image.Image, Sequence[Decision]], list[Image.Image]],
) -> Iterator[Sink]:
    numbers = itertools.count(1)

    def save(row: Decision, still: bytes = b"") -> None:
        number = next(numbers)
        if row.decision == "error" or row.path is None:
            return
        frame = read_picture(io.BytesIO(still) if still else row.path, manifest.pixel_scale)
        pictures = draw(frame, row.parts or [row] * bool(row.label))
        stem = Path(row.path.rpartition("#")[0] if still else row.path).stem[:_LONGEST_STEM]
        for index, picture in enumerate(pictures, 1):
            name = f"{number:06}_{stem}{f'_{index}' * (len(pictures) > 1)}.jpg"
            with files.atomic_write(place / name) as file:
                picture.save(file, "JPEG", quality=90)

    with folder.claim(place, f"{kind}.json", {"model": manifest.id}, flag=f"--{kind}_dir"):
        yield save
