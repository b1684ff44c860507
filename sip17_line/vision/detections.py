"""A part in a frame, and the reasons why one cannot be judged."""

import dataclasses

import numpy as np
from PIL import Image

from sip17_line.reasons import Code, Reason
from sip17_tfds.errors import DataError

Box = tuple[int, int, int, int]  # Left, top, right and bottom, in the frame's pixels.


DARK = 8.0  # Added before a ratio is taken, since black has no gain.
_MARGIN = 0.08  # Of a part's longer side, on each side of its crop.


@dataclasses.dataclass(frozen=True)
class Detection:
    """One part in a frame.

    Attributes:
        box: Where it is.
        flaw: Why it cannot be judged, if it cannot.
        gain: The light at the part, for each colour, as a multiple of the belt's usual light.
        is_cut: Whether it reaches the frame's edge. That is no flaw where it is usual.
        outline: A polygon `[N, 2]` around it, as x and y in the frame's pixels.
        neighbours: The outlines of the other parts that reach into its crop.
    """

    box: Box
    flaw: Code | None = None
    gain: tuple[float, ...] = (1.0, 1.0, 1.0)
    is_cut: bool = False
    outline: np.ndarray | None = dataclasses.field(default=None, compare=False, repr=False)
    neighbours: tuple[np.ndarray, ...] = dataclasses.field(default=(), compare=False, repr=False)


def sound(found: list[Detection]) -> list[Detection]:
    """Returns the parts without a flaw, or raises `DataError` with the reason why there is none."""
    if parts := [part for part in found if not part.flaw]:
        return parts
    flaw = found[0].flaw if found else None
    raise DataError(Reason(flaw).sentence() if flaw else "no part stands out from the belt")


def region_of(frame: Image.Image, roi: np.ndarray, size: np.ndarray) -> Box:
    """Returns where to look. An empty `roi` is the whole frame, and an empty `size` is any.

    Raises:
        DataError: The frame is of another size, or does not hold the region.
    """
    width, height = frame.size
    if size.size and frame.size != tuple(size):
        raise DataError(
            f"{width}x{height} is not the {size[0]}x{size[1]} of the belt's frames; "
            "give whole frames of that camera"
        )
    left, top, right, bottom = roi.tolist() or (0, 0, width, height)
    if right > width or bottom > height:
        raise DataError(
            f"{width}x{height} does not hold --roi={left},{top},{right},{bottom}; "
            "give whole frames, or a region inside them"
        )
    return left, top, right, bottom


def with_margin(box: Box, region: Box) -> Box:
    """Returns a part's box with some belt around it, as far as `region` reaches."""
    left, top, right, bottom = box
    margin = round(_MARGIN * max(right - left, bottom - top))
    return (
        max(left - margin, region[0]),
        max(top - margin, region[1]),
        min(right + margin, region[2]),
        min(bottom + margin, region[3]),
    )


def overlap(one: Box, other: Box) -> float:
    """Returns the intersection of two boxes over their union."""
    a, b = np.reshape(one, (2, 2)), np.reshape(other, (2, 2))
    shared = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0).prod()
    return float(shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared))


def relit(picture: Image.Image, gain: tuple[float, ...]) -> Image.Image:
    """Returns a crop as it would look in the belt's usual light."""
    gains = gain if picture.mode == "RGB" else [float(np.mean(gain))]
    table = (np.arange(256) + DARK) / np.array(gains)[:, None] - DARK
    return picture.point(np.rint(table).clip(0, 255).astype(int).ravel().tolist())
