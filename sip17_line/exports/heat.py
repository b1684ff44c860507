"""Where on a part the damage is."""

import dataclasses

import cv2
import numpy as np
from PIL import Image

from sip17_line.vision.windows import PATCH, Window

_LARGEST, _SMALLEST = 640, 256  # A drawing's longer side.
_COLOURS = [value for level in range(256) for value in (255, 220 - 220 * level // 255, 0)]
_OPACITY = [min(level, 140) for level in range(256)]


@dataclasses.dataclass(frozen=True, eq=False)
class HeatMap:
    """How unlike the good parts of its class each patch of a part is.

    Attributes:
        values: `[h, w]` over the window, on the scale of the score.
        picture: What was judged: the photo, or the part's crop from its frame.
        window: Where the patches lie in it.
        corner: The x and y of the picture in the frame.
    """

    values: np.ndarray
    picture: Image.Image
    window: Window
    corner: tuple[int, int] = (0, 0)

    @property
    def hottest(self) -> tuple[float, float]:
        """The x and y of the least familiar patch, in the photo or the frame."""
        row, column = np.unravel_index(self.values.argmax(), self.values.shape)
        x, y = self.window.in_picture(int(row), int(column))
        return x + self.corner[0], y + self.corner[1]

    @property
    def patch(self) -> float:
        """The distance between two patches, in the picture's pixels."""
        return PATCH * float(np.linalg.norm(self.window.matrix[:, :2], axis=0).max())

    def drawn(self) -> Image.Image:
        """Returns the picture with its odd spots in yellow, and the worst in red."""
        longer = max(self.picture.size)
        zoom = min(max(longer, _SMALLEST), _LARGEST) / longer
        size = max(1, round(self.picture.width * zoom)), max(1, round(self.picture.height * zoom))
        picture = self.picture.resize(size, Image.Resampling.BILINEAR).convert("RGB")
        matrix = zoom * np.c_[PATCH * self.window.matrix[:, :2], self.window.in_picture(0, 0)]
        # Few good parts have a patch at 1. Bad damage is odd far around, so it starts higher.
        top = max(1.0, float(self.values.max()))
        start = 0.45 * top - 0.5
        levels = (255 * (self.values - start) / (top - start)).clip(0, 255).astype(np.uint8)
        heat = Image.fromarray(cv2.warpAffine(levels, matrix, size, flags=cv2.INTER_LINEAR))
        opacity = heat.point(_OPACITY)
        heat.putpalette(_COLOURS)
        picture.paste(heat.convert("RGB"), mask=opacity)
        return picture
