"""A part in a frame, and the reasons why one cannot be judged."""

import dataclasses

import numpy as np
from PIL import Image

from sip17_line.reasons import MOST_PARTS, Code, Reason
from sip17_tfds.errors import DataError

Box = tuple[int, int, int, int]  # Left, top, right and bottom, in the frame's pixels.

NO_PART = "no part stands out from the belt"

_MARGIN = 0.08  # Of a part's longer side, on each side of its crop.


@dataclasses.dataclass(frozen=True)
class Detection:
    """One part in a frame.

    Attributes:
        box: Where it is.
        flaw: Why it cannot be judged, if it cannot.
        gain: For an older finder, the light at the part as multiples of the belt's usual RGB.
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
    raise DataError(Reason(flaw).sentence() if flaw else NO_PART)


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


def with_neighbours(found: list[Detection]) -> list[Detection]:
    """Returns the first `MOST_PARTS` with their neighbours, and one flawed box for the rest."""
    if len(found) < 2:
        return found
    boxes = np.array([part.box for part in found])
    parts = []
    for i, part in enumerate(found[:MOST_PARTS]):
        reach = boxes[i] + np.array([-1, -1, 1, 1]) * np.max(boxes[i, 2:] - boxes[i, :2]) / 6
        is_near = (boxes[:, :2] < reach[2:]).all(axis=1) & (boxes[:, 2:] > reach[:2]).all(axis=1)
        near = [found[j].outline for j in np.flatnonzero(is_near) if j != i]
        parts.append(dataclasses.replace(part, neighbours=tuple(n for n in near if n is not None)))
    if len(rest := boxes[MOST_PARTS:]):
        (left, top), (right, bottom) = rest[:, :2].min(0).tolist(), rest[:, 2:].max(0).tolist()
        parts.append(Detection((left, top, right, bottom), Code.TOO_MANY))
    return parts
