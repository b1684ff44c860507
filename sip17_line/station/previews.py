"""Pictures for the pages."""

import asyncio
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from PIL import ImageDraw

from sip17_line.station.log import Record
from sip17_line.station.refusal import Refusal
from sip17_line.vision import finder
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

T = TypeVar("T")

_SIDES = {True: 448, False: 960}  # Of a part, and of a whole frame.
_viewer = ThreadPoolExecutor(1, "previews")


async def in_turn(work: Callable[[], T]) -> T:
    """Runs work that decodes a kept image, one at a time: that bounds its memory and its cores."""
    return await asyncio.get_running_loop().run_in_executor(_viewer, work)


def preview(data: bytes, record: Record, pixel_scale: str | None, part_only: bool) -> bytes:
    """Returns a JPEG that any browser shows: the part, or the frame with each part's box."""
    try:
        picture = read_picture(io.BytesIO(data), pixel_scale)
    except DataError as error:
        raise Refusal(404, f"The image of decision {record['id']} is damaged: {error}.") from error
    boxes = [part["box"] for part in record["parts"] or [record] if part.get("box")]
    if part_only and record.get("box"):
        picture, boxes = picture.crop(finder.with_margin(boxes[0], (0, 0, *picture.size))), []
    width = picture.width
    picture.thumbnail((_SIDES[part_only],) * 2)
    picture, file = picture.convert("RGB"), io.BytesIO()
    for box in boxes:
        corners = [side * picture.width / width for side in box]
        ImageDraw.Draw(picture).rectangle(corners, outline="#1757c2", width=3)
    picture.save(file, "JPEG", quality=88)
    return file.getvalue()
