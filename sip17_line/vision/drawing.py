"""Draws the parts' boxes or outlines on a frame, for a person to check."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sip17_line.vision.detections import Box

_SOUND, _FLAWED = (0, 114, 178), (200, 70, 0)  # Told apart with any colour vision.


def draw(
    frame: Image.Image,
    boxes: Sequence[Box],
    names: Sequence[str | None] = (),
    flawed: Sequence[bool] = (),
    side: int | None = None,
    outlines: Sequence[np.ndarray | None] = (),
) -> Image.Image:
    """Returns an RGB copy of a frame with boxes on it.

    Args:
        frame: The whole frame.
        boxes: In its pixels.
        names: A class or a reason to write at each box.
        flawed: Which boxes are drawn in orange rather than blue.
        side: The longer side to reduce the frame to. The text keeps a legible size.
        outlines: Each is drawn in place of its box.
    """
    picture = frame.convert("RGB")
    if side:
        picture.thumbnail((side, side))
    scale, pen = picture.width / frame.width, ImageDraw.Draw(picture)
    height = max(11, max(picture.size) // (28 if len(boxes) < 5 else 55))
    font, line = ImageFont.load_default(height), max(2, height // 7)
    placed = [[round(scale * value) for value in box] for box in boxes]
    colours = [_FLAWED if i < len(flawed) and flawed[i] else _SOUND for i in range(len(boxes))]
    for i, ((left, top, right, bottom), colour) in enumerate(zip(placed, colours, strict=True)):
        if i < len(outlines) and (outline := outlines[i]) is not None:
            pen.line((scale * np.vstack([outline, outline[0]])).ravel().tolist(), colour, line)
        else:
            pen.rectangle(
                (left - line, top - line, right + line, bottom + line), None, colour, line
            )
    for (left, top, _, bottom), colour, name in zip(placed, colours, names, strict=False):
        if name:
            text = textwrap.fill(name, min(32, max(8, int(1.7 * picture.width / height))))
            _, _, wide, tall = pen.textbbox((0, 0), text, font, spacing=1)
            x = max(0, min(left - line, picture.width - wide - 4))
            y = top - tall - 3 if top >= tall + 3 else min(bottom, picture.height - tall - 3)
            pen.rectangle((x, y, x + wide + 4, y + tall + 2), colour)
            pen.text((x + 2, y), text, "white", font, spacing=1)
    return picture
