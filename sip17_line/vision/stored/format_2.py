"""The finder of format 2, which closes the edges that its belt does not explain into outlines."""

import dataclasses

import cv2
import numpy as np
from PIL import Image

from sip17_line.reasons import Code
from sip17_line.vision import crops
from sip17_line.vision.detections import Box, Detection, region_of, with_neighbours
from sip17_line.vision.stored.belt import Departure, Scenery, cells_of
from sip17_line.vision.stored.format_1 import relit
from sip17_line.vision.stored.tracer import Tracer, separate

_BLOCKED = 0.15  # This share of the view, unlike the belt and with no outline, is a blurred cover.


@dataclasses.dataclass(frozen=True, eq=False)
class Format2Finder:
    """What an export knows of the camera's view.

    Attributes:
        roi: The region to look at `[4]`, or `[0]` for the whole frame.
        size: The width and height of every frame `[2]`, or `[0]` if they differ.
        belt: The scene without parts. Without one, the region is the part.
        side: The most cells on a side of the region.
        tracer: How edges are joined into parts.
        shapes: The `tracer.shape_of` single parts `[N, 5]`, in pixels.
        leeway: How unlike those a single part may be.
        cut_edges: Whether parts are usually cut by the left, top, right and bottom edge `[4]`.
    """

    roi: np.ndarray
    size: np.ndarray
    belt: Scenery | None = None
    side: int = 320
    tracer: Tracer = dataclasses.field(default_factory=Tracer)
    shapes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 5), np.float32))
    leeway: float = 0.0
    cut_edges: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(4, bool))

    def __post_init__(self) -> None:
        fits = self.roi.shape in ((0,), (4,)) and self.size.shape in ((0,), (2,))
        if not fits or self.shapes.shape[1:] != (5,) or self.cut_edges.shape != (4,):
            raise ValueError("'roi', 'size', 'shapes' and 'cut_edges' do not fit")

    def find(self, frame: Image.Image) -> list[Detection]:
        """Returns the parts in an 8-bit frame, the largest first.

        Past `MOST_PARTS`, one more box holds all the others, with the flaw `Code.TOO_MANY`.

        Raises:
            DataError: The frame is not of the size that the finder was made for.
        """
        region = region_of(frame, self.roi, self.size)
        if not self.belt:
            return [Detection(region)]
        view = self.belt.view(cells_of(frame, region, self.side))
        traced = [] if view.is_blind else self.tracer.trace(view)
        if view.is_blind or (not traced and view.patches.mean() > _BLOCKED):
            return [Detection(region, Code.BLIND)]
        known = self._known(traced, _cell(region, view).mean())
        parts: list[tuple[np.ndarray, Code | None]] = []
        for outline in traced:
            pieces = separate(outline, known, self.leeway)
            parts += [(piece, None) for piece in pieces] if pieces else [(outline, Code.TOUCHING)]
        parts.sort(key=lambda part: -cv2.contourArea(part[0]))
        return with_neighbours([self._found(*part, view, region) for part in parts])

    def looks_like_belt(self, frame: Image.Image, box: Box) -> bool:
        """It cannot tell."""
        return False

    def crop(self, frame: Image.Image, found: Detection, relight: bool = True) -> Image.Image:
        """Returns a part with a margin and no neighbour. `relight` shows it in the usual light."""
        if not self.belt:
            return frame.crop(found.box)
        picture = crops.cut_out(frame, found, region_of(frame, self.roi, self.size))
        return relit(picture, found.gain) if relight else picture

    @property
    def finds_parts(self) -> bool:
        """Whether it knows the belt. If not, the region is the part."""
        return bool(self.belt or self.size.size)

    def _known(self, traced: list[np.ndarray], cell: float) -> np.ndarray:
        """Returns the known shapes in cells, enlarged if a whole tray is seen from nearer."""
        known = self.shapes / cell
        if len(traced) < 5 or not len(known):
            return known
        middle = np.median([cv2.contourArea(outline) for outline in traced]) ** 0.5
        return known * middle / np.clip(middle, *np.quantile(known[:, 0], [0.1, 0.9]))

    def _found(
        self, outline: np.ndarray, flaw: Code | None, view: Departure, region: Box
    ) -> Detection:
        cut = _cut_edges(outline, view)
        cell = _cell(region, view)
        low, high = outline.min(axis=0), outline.max(axis=0) + 1
        left, top, right, bottom = (
            np.rint(np.array([low, high]) * cell + region[:2]).ravel().tolist()
        )
        x, y = ((low + high) / 2 / view.edges.shape[::-1] * view.light.shape[1::-1]).astype(int)
        return Detection(
            box=(int(left), int(top), int(right), int(bottom)),
            flaw=Code.CUT if (cut & ~self.cut_edges).any() else flaw,
            gain=tuple(view.light[y, x].tolist()),
            is_cut=bool(cut.any()),
            outline=((outline + 0.5) * cell + region[:2]).astype(np.int32),
        )


def _cell(region: Box, view: Departure) -> np.ndarray:
    """Returns a cell's width and height in pixels."""
    return np.subtract(region[2:], region[:2]) / view.edges.shape[::-1]


def _cut_edges(outline: np.ndarray, view: Departure) -> np.ndarray:
    far = np.subtract(view.edges.shape[::-1], 1)
    return np.concatenate([outline.min(axis=0) <= 0, outline.max(axis=0) >= far])
