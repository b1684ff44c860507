"""Pictures for the pages."""

import asyncio
import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from PIL import Image, ImageDraw

from sip17_line.station.core.errors import Missing
from sip17_line.station.core.model import Model
from sip17_line.station.learning.scene import Shown
from sip17_line.vision import drawing
from sip17_line.vision.detections import Box, with_margin
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

T = TypeVar("T")

THUMBNAIL, PART, FRAME = 160, 448, 960  # Their longer sides.

_LIVE = 800
_viewer = ThreadPoolExecutor(1, "previews")


async def in_turn(work: Callable[[], T]) -> T:
    """Runs work that decodes a kept image, one at a time: that bounds its memory and its cores."""
    try:
        return await asyncio.get_running_loop().run_in_executor(_viewer, work)
    except DataError as error:
        raise Missing(f"The image is damaged: {error}.") from error


def part(data: bytes, pixel_scale: str | None, box: Box | None, side: int) -> bytes:
    """Returns a JPEG of one part, which any browser shows."""
    picture = read_picture(io.BytesIO(data), pixel_scale)
    return _jpeg(picture.crop(with_margin(box, (0, 0, *picture.size))) if box else picture, side)


def frame(data: bytes, pixel_scale: str | None, boxes: Sequence[Box]) -> bytes:
    """Returns a JPEG of a frame with each part's box."""
    return _jpeg(read_picture(io.BytesIO(data), pixel_scale), FRAME, boxes)


def heat(data: bytes, model: Model, box: Box | None) -> bytes:
    """Returns a JPEG of a part that shows where it is unlike the good ones."""
    parts = model.parts_at(model.read(data), box)
    if len(parts) != 1 or not parts[0].heat:
        raise Missing("That model does not look for damage, or finds no one part there.")
    return _jpeg(parts[0].heat.drawn(), PART)


def live(shown: Shown) -> bytes:
    """Returns a JPEG of Teach's picture with its outlines."""
    found, file = shown.found, io.BytesIO()
    flaws = [each.flaw and each.flaw.value for each in found]
    boxes, outlines = [each.box for each in found], [each.outline for each in found]
    drawn = drawing.draw(shown.picture, boxes, flaws, [*map(bool, flaws)], _LIVE, outlines)
    drawn.save(file, "JPEG", quality=80)
    return file.getvalue()


def _jpeg(picture: Image.Image, side: int, boxes: Sequence[Box] = ()) -> bytes:
    width, file = picture.width, io.BytesIO()
    picture.thumbnail((side, side))
    picture = picture.convert("RGB")
    for box in boxes:
        corners = [edge * picture.width / width for edge in box]
        ImageDraw.Draw(picture).rectangle(corners, outline="#1757c2", width=3)
    picture.save(file, "JPEG", quality=88)
    return file.getvalue()
