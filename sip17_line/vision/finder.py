"""What an export knows of the camera's view: today's detector, or a stored older finder."""

from typing import Any, Protocol

import numpy as np
from PIL import Image

from sip17_core import files
from sip17_core.formats import validated
from sip17_line.vision.detections import Box, Detection
from sip17_line.vision.detector import FORMAT, Detector
from sip17_line.vision.stored.format_1 import Format1Finder
from sip17_line.vision.stored.format_2 import Format2Finder


class Finder(Protocol):
    """Finds and crops parts. It keeps no state, so a frame gives the same crops everywhere."""

    @property
    def roi(self) -> np.ndarray:
        """The region to look at `[4]`, or `[0]` for the whole frame."""

    @property
    def size(self) -> np.ndarray:
        """The width and height of every frame `[2]`, or `[0]` if they may differ."""

    @property
    def finds_parts(self) -> bool:
        """Whether it knows the scene. If not, the region is the part."""

    def find(self, frame: Image.Image) -> list[Detection]:
        """Returns the parts in an 8-bit frame, the largest first.

        Raises:
            DataError: The frame is not of the size that the finder was made for.
        """

    def looks_like_belt(self, frame: Image.Image, box: Box) -> bool:
        """Returns whether a box shows little that the scene's background does not."""

    def crop(self, frame: Image.Image, found: Detection, relight: bool = True) -> Image.Image:
        """Returns a part with a margin and no neighbour. Only older formats can `relight` it."""


def load(path: files.StrPath) -> Finder:
    """Reads a `finder.npz` of any release, or raises `InputError`."""
    stored = FORMAT.read_npz(path)
    if "format_2" not in stored:
        return Detector.of(path, stored)
    old: dict[str, Any] = stored["format_2"]
    if "format_1" in old:
        return validated(path, old["format_1"], Format1Finder)
    flat = {name: value if value.ndim else value.item() for name, value in old.items()}
    nested = {"tracer": flat, "belt": flat if "colour" in flat else None}
    return validated(path, flat | nested, Format2Finder)
