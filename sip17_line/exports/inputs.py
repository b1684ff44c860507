"""What is taken from a picture at full resolution: its part's size, and a window on it."""

import dataclasses
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from PIL import Image

from sip17_line.vision import silhouettes
from sip17_line.vision.silhouettes import Size
from sip17_line.vision.windows import Window

UNMEASURED = np.full((1, 3), np.nan, np.float32)

_Side = Annotated[int, msgspec.Meta(ge=1)]


class Measured(NamedTuple):
    """A picture's size, if that was asked for and found, and its window, if damage is sought."""

    size: Size | None = None
    window: Window | None = None

    @property
    def sizes(self) -> np.ndarray:
        """The size as `[1, 3]`, with NaN for none."""
        return np.array([self.size], np.float32) if self.size else UNMEASURED

    def tensors(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """Returns each input that a network may have, by name. With no window, no patch counts."""
        detail, mask = np.zeros((16, 16, pixels.shape[-1]), np.uint8), np.zeros((2, 2), bool)
        if self.window:
            detail, mask = self.window.pixels, self.window.mask
        return {
            "images": pixels[None],
            "dimensions": self.sizes,
            "detail": detail[None],
            "mask": mask[None],
        }


NOTHING = Measured()


@dataclasses.dataclass(frozen=True)
class Measuring:
    """How the pictures of an export are measured.

    Attributes:
        outline: Whether the training photos show each part's outline.
        photo_size: The width and height of the training photos, if they share them. A picture of
            those proportions then shows the same view at another resolution.
        window: Where damage is sought, if it is: on the `part`, or in the whole `picture`.
    """

    outline: bool = False
    photo_size: tuple[_Side, _Side] | None = None
    window: Literal["part", "picture"] | None = None

    def __call__(self, picture: Image.Image, color: bool, sized: bool) -> Measured:
        """Measures a picture of one part. If `sized`, also in the training photos' pixels."""
        part = silhouettes.find(picture) if sized or self.window == "part" else None
        size = window = None
        if sized and part and not part.is_cut:
            length, width, area = part.size
            zoom = self._zoom(picture)
            size = Size(length * zoom, width * zoom, area * zoom**2)
        if self.window:
            window = Window.of(picture, part if self.window == "part" else None, color)
        return Measured(size, window)

    def _zoom(self, picture: Image.Image) -> float:
        if not self.photo_size:
            return 1.0
        short, long = np.divide(sorted(self.photo_size), sorted(picture.size))
        return float(long) if abs(long / short - 1) < 0.02 else 1.0
