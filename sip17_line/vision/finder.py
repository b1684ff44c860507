"""Finds the parts in a camera frame, by what the labelled frames taught of belt and parts.

The finder keeps no state: a frame gives the same crops in training, in `sip17 predict` and in the
station.
"""

import collections
import contextlib
import dataclasses
import hashlib
import zlib
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image

from sip17_core import files
from sip17_core.formats import Format, validated
from sip17_line.reasons import MOST_PARTS, Code
from sip17_line.vision import crops, outlines
from sip17_line.vision.belt import Belt, View, cells_of
from sip17_line.vision.detections import (
    Box,
    Detection,
    region_of,
    relit,
    sound,
    with_margin,
)
from sip17_line.vision.format_1 import Format1Finder
from sip17_line.vision.outlines import Tracer
from sip17_line.vision.repeats import arrangements
from sip17_tfds.errors import DataError

__all__ = ["MOST_PARTS", "Box", "Detection", "Finder", "arrangements", "with_margin"]

_MOST_FRAMES, _MOST_EMPTY = 60, 8  # The belt is learnt from no more.
_SIDE, _FINE_SIDE = 320, 640  # Cells on a frame's longer side; the finer grid is for thin parts.
_ONE_CAMERA = 0.8  # If this share of the frames has one size, the camera is taken to be fixed.
_USUALLY_CUT = 0.05  # A cut at an edge is usual if this share of the parts shows it.
_BLOCKED = 0.15  # This share of the view, unlike the belt and with no outline, is a blurred cover.
_MOST_SHAPES = 400
_FORMAT = Format(dict[str, Any], migrations=[lambda old: {"format_1": old}])


@dataclasses.dataclass(frozen=True, eq=False)
class Finder:
    """What an export knows of the camera's view.

    Attributes:
        roi: The region to look at `[4]`, or `[0]` for the whole frame.
        size: The width and height of every frame `[2]`, or `[0]` if they differ.
        belt: The scene without parts. Without one, the region is the part.
        side: The most cells on a side of the region.
        tracer: How edges are joined into parts.
        shapes: The `outlines.shape_of` single parts `[N, 5]`, in pixels.
        leeway: How unlike those a single part may be.
        cut_edges: Whether parts are usually cut by the left, top, right and bottom edge `[4]`.
        format_1: What finds and crops instead, in an export from before format 2.
    """

    roi: np.ndarray
    size: np.ndarray
    belt: Belt | None = None
    side: int = _SIDE
    tracer: Tracer = dataclasses.field(default_factory=Tracer)
    shapes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 5), np.float32))
    leeway: float = 0.0
    cut_edges: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(4, bool))
    format_1: Format1Finder | None = None

    def __post_init__(self) -> None:
        fits = self.roi.shape in ((0,), (4,)) and self.size.shape in ((0,), (2,))
        if not fits or self.shapes.shape[1:] != (5,) or self.cut_edges.shape != (4,):
            raise ValueError("'roi', 'size', 'shapes' and 'cut_edges' do not fit")

    @classmethod
    def fit(
        cls,
        frames: Sequence[Image.Image],
        empty: Sequence[Image.Image] = (),
        roi: Sequence[int] = (),
        labels: Sequence[int] | np.ndarray | None = None,
    ) -> "Finder":
        """Learns the belt and the parts' sizes. With a `roi` alone, that region is the part.

        Args:
            frames: Labelled frames. A few hundred at most are read, one at a time, and any
                that raises `DataError` is passed over.
            empty: Shots of the empty belt.
            roi: The left, top, right and bottom of the region to look at.
            labels: Each frame's class index.

        Raises:
            DataError: No frame can be used, the empty shots are not of the frames' size, or the
                region does not lie inside them.
        """
        if roi and not (len(roi) == 4 and 0 <= roi[0] < roi[2] and 0 <= roi[1] < roi[3]):
            raise DataError(
                f"--roi={','.join(map(str, roi))} is not a region; "
                "give left,top,right,bottom in pixels, such as 80,0,560,480."
            )
        finder = cls(np.array(roi, int), np.zeros(0, int))
        if not len(frames) and not len(empty):
            return finder
        classes = np.zeros(len(frames), int) if labels is None else np.asarray(labels, int)
        rows = _in_turns(classes)
        finder, is_coarse = finder._with_belt(frames, classes, rows[:_MOST_FRAMES], empty)
        if is_coarse:
            finer = dataclasses.replace(finder, side=_FINE_SIDE)
            finder = finer._with_belt(frames, classes, rows[: _MOST_FRAMES // 2], empty)[0]
        return finder._with_shapes(frames, rows[:_MOST_SHAPES])

    def find(self, frame: Image.Image) -> list[Detection]:
        """Returns the parts in an 8-bit frame, the largest first.

        Past `MOST_PARTS`, one more box holds all the others, with the flaw `Code.TOO_MANY`.

        Raises:
            DataError: The frame is not of the size that the finder was made for.
        """
        if self.format_1:
            return self.format_1.find(frame)
        region = region_of(frame, self.roi, self.size)
        if not self.belt:
            return [Detection(region)]
        view = self.belt.view(cells_of(frame, region, self.side))
        traced = [] if view.is_blind else self.tracer.trace(view)
        if view.is_blind or (not traced and view.patches.mean() > _BLOCKED):
            return [Detection(region, Code.BLIND)]
        known = self._known(traced, _cell(region, view).mean())
        parts: list[tuple[np.ndarray, str | None]] = []
        for outline in traced:
            pieces = outlines.separate(outline, known, self.leeway)
            parts += [(piece, None) for piece in pieces] if pieces else [(outline, Code.TOUCHING)]
        parts.sort(key=lambda part: -cv2.contourArea(part[0]))
        return _with_neighbours([self._found(*part, view, region) for part in parts])

    def labelled(self, frame: Image.Image) -> list[Detection]:
        """Returns a labelled frame's parts to learn from, or raises `DataError` with the reason."""
        return sound(self.find(frame))

    def crop(self, frame: Image.Image, found: Detection, relight: bool = True) -> Image.Image:
        """Returns a part with a margin and no neighbour. `relight` shows it in the usual light."""
        if self.format_1:
            return self.format_1.crop(frame, found, relight)
        if not self.belt:
            return frame.crop(found.box)
        picture = crops.cut_out(frame, found, region_of(frame, self.roi, self.size))
        return relit(picture, found.gain) if relight else picture

    @property
    def finds_parts(self) -> bool:
        """Whether it knows the belt. If not, the region is the part."""
        return bool(self.belt or self.size.size)

    @property
    def key(self) -> str:
        """A hash of all that affects a crop."""
        digest = hashlib.sha256()
        for name, value in self._arrays().items():
            digest.update(f"{name}{np.shape(value)}".encode() + np.asarray(value).tobytes())
        return digest.hexdigest()

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically."""
        (Format(dict) if self.format_1 else _FORMAT).write_npz(path, **self._arrays())

    @classmethod
    def load(cls, path: files.StrPath) -> "Finder":
        """Reads what `save` wrote, or raises `InputError`."""
        stored = _FORMAT.read_npz(path)
        if "format_1" in stored:
            old = validated(path, stored["format_1"], Format1Finder)
            return cls(old.roi, old.size, format_1=old)
        flat = {name: value if value.ndim else value.item() for name, value in stored.items()}
        nested = {"tracer": flat, "belt": flat if "colour" in flat else None}
        return validated(path, flat | nested, cls)

    def _arrays(self) -> dict[str, Any]:
        if self.format_1:
            return dataclasses.asdict(self.format_1)
        own = dataclasses.asdict(self)
        nested = [own.pop(name) or {} for name in ("belt", "tracer", "format_1")]
        return own | {name: value for fields in nested for name, value in fields.items()}

    def _with_belt(
        self,
        frames: Sequence[Image.Image],
        classes: np.ndarray,
        rows: list[int],
        empty: Sequence[Image.Image],
    ) -> tuple["Finder", bool]:
        """Returns the finder with a belt and a tracer, and whether the parts need a finer grid."""
        shots = _in_turns(np.zeros(len(empty), int))[:_MOST_EMPTY]
        samples, met = [self._sample(empty[row], -1) for row in shots], set[int]()
        for row in rows:
            with contextlib.suppress(DataError):  # `labelled` gives the reason later.
                if _is_new((sample := self._sample(frames[row], classes[row])).cells, met):
                    samples.append(sample)
        samples = samples or [self._sample(frames[0], classes[0])]
        size, count = collections.Counter(sample.size for sample in samples).most_common(1)[0]
        if is_fixed := count >= _ONE_CAMERA * len(samples) or not len(frames):
            if odd := [one.size for one in samples if one.label < 0 and one.size != size]:
                listed = " and ".join(
                    f"{width}x{height}" for width, height in sorted([odd[0], size])
                )
                raise DataError(
                    f"--background and the frames hold shots of {listed}; use one camera's frames."
                )
            samples = [sample for sample in samples if sample.size == size]
        cells = [sample.cells for sample in samples]
        labels = np.array([sample.label for sample in samples])
        belt = Belt.learn(cells, labels) if is_fixed else Belt.plain(cells)

        views = {one: belt.view(one.cells) for one in samples if one.label >= 0}
        seen = {one: view for one, view in views.items() if not view.is_blind}
        tracer = Tracer.learn(list(seen.values()), [one.label for one in seen])
        traced = [outline for view in seen.values() for outline in tracer.trace(view)]
        width = np.quantile([outlines.shape_of(outline)[2] for outline in traced] or [_SIDE], 0.25)
        is_thin = width < (
            20 if len(traced) > 2 * len(seen) else 8
        )  # Trays need room to part them.
        fixed = np.array(size if is_fixed else (), int)
        finder = dataclasses.replace(self, size=fixed, belt=belt, tracer=tracer)
        return finder, bool(is_thin and max(size) > _SIDE)

    def _with_shapes(self, frames: Sequence[Image.Image], rows: list[int]) -> "Finder":
        """Returns the finder with the shapes of single parts, and the edges that cut them."""
        shapes, cuts, met = [self.shapes], [], set[int]()
        for row in rows:
            with contextlib.suppress(DataError):
                frame = frames[row]
                region = region_of(frame, self.roi, self.size)
                cells = cells_of(frame, region, self.side)
                view = self.belt.view(cells) if self.belt and _is_new(cells, met) else None
                if view and not view.is_blind and (traced := self.tracer.trace(view)):
                    own = np.array([outlines.shape_of(outline) for outline in traced])
                    is_single = _are_single(own)
                    shapes.append(own[is_single] * np.float32(_cell(region, view).mean()))
                    cuts += [_cut_edges(traced[i], view) for i in np.flatnonzero(is_single)]
        known = np.concatenate(shapes)
        known = known[:: 1 + len(known) // (2 * _MOST_SHAPES)]
        is_usual = np.reshape(cuts, (-1, 4)).sum(axis=0) >= max(2, _USUALLY_CUT * len(cuts))
        leeway = outlines.leeway(known)
        return dataclasses.replace(self, shapes=known, leeway=leeway, cut_edges=is_usual)

    def _sample(self, frame: Image.Image, label: int) -> "_Sample":
        region = region_of(frame, self.roi, np.zeros(0))
        return _Sample(frame.size, cells_of(frame, region, self.side), label)

    def _known(self, traced: list[np.ndarray], cell: float) -> np.ndarray:
        """Returns the known shapes in cells, enlarged if a whole tray is seen from nearer."""
        known = self.shapes / cell
        if len(traced) < 5 or not len(known):
            return known
        middle = np.median([cv2.contourArea(outline) for outline in traced]) ** 0.5
        return known * middle / np.clip(middle, *np.quantile(known[:, 0], [0.1, 0.9]))

    def _found(self, outline: np.ndarray, flaw: str | None, view: View, region: Box) -> Detection:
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


@dataclasses.dataclass(frozen=True, eq=False)
class _Sample:
    size: tuple[int, int]
    cells: np.ndarray
    label: int  # -1 for an empty shot.


def _in_turns(classes: np.ndarray) -> list[int]:
    """Returns all rows, from each class in turn, so that any first few are spread over the set."""
    turns = np.zeros(len(classes), int)
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        turns[rows[np.argsort(np.arange(len(rows)) * 0.618034 % 1)]] = np.arange(len(rows))
    return np.argsort(turns, kind="stable").tolist()


def _is_new(cells: np.ndarray, met: set[int]) -> bool:
    """Notes a frame. One that is there once for each of its parts must count only once."""
    count = len(met)
    met.add(zlib.crc32(cells.tobytes()))
    return len(met) > count


def _cell(region: Box, view: View) -> np.ndarray:
    """Returns a cell's width and height in pixels."""
    return np.subtract(region[2:], region[:2]) / view.edges.shape[::-1]


def _cut_edges(outline: np.ndarray, view: View) -> np.ndarray:
    far = np.subtract(view.edges.shape[::-1], 1)
    return np.concatenate([outline.min(axis=0) <= 0, outline.max(axis=0) >= far])


def _are_single(shapes: np.ndarray) -> np.ndarray:
    """Returns which of one frame's shapes are single parts: all are of one class."""
    if len(shapes) < 3:
        return shapes[:, 0] >= 0.7 * shapes[:, 0].max()
    return abs(np.log(shapes[:, 0] / np.median(shapes[:, 0]))) < np.log(1.22)


def _with_neighbours(found: list[Detection]) -> list[Detection]:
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
