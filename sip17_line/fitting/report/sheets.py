"""What the pages of `sip17 fit` and `sip17 check` share. Neither needs any other file."""

import base64
import io
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from sip17_line.fitting.examples.framed import Frame, Framed

_USED, _FOR_A_REASON = 18, 12
_SIDE, _TRAY_SIDE, _TRAY = 320, 640, 5


class Sheet(NamedTuple):
    """Frames under a heading: how many there are, and some as an id, a class and a picture."""

    title: str
    frames: int
    cards: list[tuple[str, str, str]]


def render(template: str, **values: Any) -> str:
    """Fills in a template of `fitting`. Values stay text."""
    loader = jinja2.PackageLoader("sip17_line", "fitting")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(values)


def uri(pixels: np.ndarray) -> str:
    """Returns a picture as text. A small one keeps every pixel, and a large one the page light."""
    file, kind = io.BytesIO(), "png" if len(pixels) <= 64 else "jpeg"
    Image.fromarray(pixels.squeeze(-1) if pixels.shape[-1] == 1 else pixels).save(
        file, kind, quality=85
    )
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def frames(framed: Framed | None) -> list[Sheet]:
    """Returns what `frames.html.jinja` shows: frames that were used, and those left out."""
    if not framed:
        return []
    used = [frame for frame in framed.frames if frame.parts]
    count = sum(len(frame.parts) for frame in used)
    side = _TRAY_SIDE if count >= _TRAY * len(used) else _SIDE

    def sheet(title: str, own: list[Frame], most: int) -> Sheet:
        drawn = framed.drawn(own[:: -(-len(own) // most)], side)
        cards = [(f.id, f.item.part, uri(np.asarray(p)) if p else "") for f, p in drawn]
        return Sheet(title, len(own), cards)

    return [
        sheet(f"Frames with {count:,} parts to learn from or measure on", used, _USED),
        *(sheet(f"Left out: {why}", own, _FOR_A_REASON) for why, own in framed.left_out.items()),
    ]
