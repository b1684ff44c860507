"""The frames that a detector learns from, and its first examples in them.

An outline is here in shares of its region's width and height, so that it fits any resolution.
"""

import collections
import contextlib
import dataclasses
import io
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from sip17_line.vision import outlines
from sip17_line.vision.background import Background, Blob, strong
from sip17_line.vision.detections import Box, region_of
from sip17_line.vision.pictures import colours_of, fitted, plain_of, reduced, resized
from sip17_tfds.errors import DataError
from sip17_tfds.images import ImageLike, read_picture

SIDE = 640  # Frames are learnt from at no more than this many pixels a side.

_SEARCH_SIDE = 416
_PLAIN = 16.0  # A `Blob.strength` beyond which a part is no plainer to see.
_ONE_CAMERA = 0.8  # If this share of the frames has one size, the camera is taken to be fixed.
_LEAST_FRAMES = 5  # Fewer do not show the belt behind their parts.
_LOWEST, _BIN = np.array([(2.7, -0.8, -0.8), (0.12, 0.03, 0.03)], np.float32)  # Of colours' bins.
_BINS = (25, 54, 54)

Found = list[list[np.ndarray]]  # The outlines in each view.


@dataclasses.dataclass(frozen=True, eq=False)
class Shot:
    """A frame to learn from. Its boxes are in the whole frame's pixels.

    Attributes:
        read: Returns the picture, or raises `DataError`.
        label: The class of any parts in it, if that is known.
        holds_parts: Whether it holds any, if that is known.
        parts: Boxes round single parts. It may hold others.
        false: Boxes round things that are no parts.
    """

    read: Callable[[], Image.Image]
    label: str | None = None
    holds_parts: bool | None = None
    parts: Sequence[Box] = ()
    false: Sequence[Box] = ()

    @classmethod
    def of(
        cls,
        image: ImageLike | bytes,
        label: str | None = None,
        is_empty: bool = False,
        parts: Sequence[Box] = (),
        false: Sequence[Box] = (),
    ) -> "Shot":
        """Returns the shot of a picture, a path, or the bytes of a file."""

        def read() -> Image.Image:
            return read_picture(io.BytesIO(image) if isinstance(image, bytes) else image)

        return cls(read, label, False if is_empty else None, parts, false)


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """A shot's region as RGB pixels, with the frame's size and the region's place in it."""

    shot: Shot
    pixels: np.ndarray
    size: tuple[int, int]
    region: Box

    def at(self, side: int) -> np.ndarray:
        """Returns the pixels at another size."""
        return resized(self.pixels, fitted(self.extent, side))

    @property
    def extent(self) -> tuple[int, int]:
        """The region's width and height in the frame's pixels."""
        return self.region[2] - self.region[0], self.region[3] - self.region[1]

    def corners(self, box: Box) -> np.ndarray:
        """Returns a box as an outline, or raises `DataError` if the region holds too little."""
        shares = ((np.reshape(box, (2, 2)) - self.region[:2]) / self.extent).clip(0, 1)
        if ((shares[1] - shares[0]) * self.pixels.shape[1::-1]).min() < 3:
            raise DataError(
                f"The box {','.join(map(str, box))} is too small, or lies outside "
                f"{','.join(map(str, self.region))}; give left,top,right,bottom round one part."
            )
        (left, top), (right, bottom) = shares
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


class Example(NamedTuple):
    """One part: the number of its view, and its outline."""

    view: int
    outline: np.ndarray


def views_of(shots: Sequence[Shot], roi: Sequence[int]) -> tuple[list[View], bool]:
    """Returns the shots that can be read, each once, and whether they are of one fixed camera.

    Raises:
        DataError: None can be used, or an empty or marked one is not of the camera's size.
    """
    views: dict[object, View] = {}

    def view(shot: Shot) -> View:
        frame = shot.read()
        region = region_of(frame, np.array(roi, int), np.zeros(0))
        extent = region[2] - region[0], region[3] - region[1]
        pixels = reduced(frame, region, fitted(extent, min(SIDE, max(extent))))
        return View(shot, pixels, frame.size, region)

    for shot in shots:
        is_needed = shot.parts or shot.false or shot.holds_parts is False
        with contextlib.suppress(*() if is_needed else (DataError,)):
            one = view(shot)
            views.setdefault(shot if is_needed else zlib.crc32(one.pixels.tobytes()), one)
    found = list(views.values()) or [view(shots[0])]
    sizes = collections.Counter(one.size for one in found if one.shot.holds_parts is not False)
    sizes = sizes or collections.Counter([found[0].size])
    size, count = sizes.most_common(1)[0]
    if count < _ONE_CAMERA * sizes.total():
        return found, False
    for one in found:
        if one.size != size and (one.shot.holds_parts is False or one.shot.parts or one.shot.false):
            listed = " and ".join(f"{width}x{height}" for width, height in sorted([one.size, size]))
            what = "--background" if one.shot.holds_parts is False else "The boxes"
            raise DataError(
                f"{what} and the frames hold shots of {listed}; use one camera's frames."
            )
    return [one for one in found if one.size == size], True


def background_of(views: Sequence[View], side: int = _SEARCH_SIDE) -> Background:
    """Returns the background of a fixed camera's views."""
    empty = [view for view in views if view.shot.holds_parts is False]
    background = Background.of([view.at(side) for view in empty or views])
    if empty:
        return background
    # Parts that always lie in one place, as in a jig, are in the median too.
    held = [view for view in views if view.shot.holds_parts]
    held = held[:: 1 + len(held) // 8]
    bare = sum(not strong(background.blobs(view.pixels)) for view in held)
    return (
        background.cleared() if len(views) < _LEAST_FRAMES or 2 * bare > len(held) else background
    )


def standing_out(views: Sequence[View], background: Background | None) -> list[list[Blob]]:
    """Returns what stands out in each view about as much as its class's parts do."""
    blobs = []
    for view in views:
        usual = background or Background.exact(plain_of(view.at(_SEARCH_SIDE)))
        own = [] if view.shot.holds_parts is False else usual.blobs(view.pixels)
        blobs.append([b._replace(outline=(b.outline + 0.5) / usual.size) for b in own])
    best = np.array([max((blob.strength for blob in own), default=0) for own in blobs])
    labels = np.array([view.shot.label or "" for view in views])
    top = {label: np.median(np.sort(best[labels == label])[-5:]) for label in set(labels)}
    for label in set(top).difference(view.shot.label or "" for view in views if view.shot.parts):
        top[label] = min(top[label], _PLAIN)  # A pale part is one too, beside black ones.
    return [
        strong(own, None if view.shot.holds_parts else top[label])
        for view, own, label in zip(views, blobs, labels, strict=True)
    ]


def singles(views: Sequence[View], found: Sequence[Sequence[np.ndarray]]) -> list[Example]:
    """Returns the outlines most likely of one whole part: the compact ones of each class."""
    rows = [Example(number, outline) for number, own in enumerate(found) for outline in own]
    rows = [row for row in rows if not is_cut(row.outline).any()] or rows
    points = [placed(outline, views[number].pixels.shape) for number, outline in rows]
    areas = np.array([outlines.area(outline) for outline in points])
    solid = np.array([*map(outlines.solidity, points)])
    labels = np.array([views[row.view].shot.label or "" for row in rows])
    keep = np.zeros(len(rows), bool)
    for own in (labels == label for label in set(labels)):
        is_compact = solid >= np.quantile(solid[own], 0.75) - 0.12
        keep |= own & is_compact & (areas > 0.3 * np.median(areas[own]))
    return [row for row, is_kept in zip(rows, keep, strict=True) if is_kept]


def alike(
    frames: Sequence[np.ndarray], examples: Sequence[Example], background: Background | None
) -> list[np.ndarray]:
    """Returns a mask for each RGB frame of where it has colours that are typical of the examples.

    Such a place may be a part that nobody has marked. Unlike a network, colours cannot tell a
    pasted part from a real one.
    """
    if not examples:
        return [np.zeros(frame.shape[:2], bool) for frame in frames]

    if background:  # A lamp lights the middle more than the corners.
        light = resized(plain_of(background.pixels), frames[0].shape[1::-1]).mean(axis=2) + 16
        evening = cv2.merge([(np.median(light) / light).clip(0.5, 2).astype(np.float32)] * 3)

    def bins(frame: np.ndarray) -> np.ndarray:
        steps = (
            colours_of(cv2.multiply(frame, evening, dtype=cv2.CV_8U) if background else frame)
            - _LOWEST
        ) / _BIN
        return np.asarray(np.ravel_multi_index(cv2.split(steps.astype(np.int32)), _BINS, "clip"))

    def density(values: Sequence[np.ndarray]) -> np.ndarray:
        counts = np.bincount(np.concatenate(values), minlength=np.prod(_BINS)).reshape(_BINS)
        return gaussian_filter(counts / counts.sum(), (2.5, 1, 1), mode="constant").ravel()

    binned = [*map(bins, frames)]
    points = [(number, placed(outline, frames[number].shape)) for number, outline in examples]
    own = density([binned[i][outlines.filled([p], frames[i].shape) > 0] for i, p in points])
    is_typical = own > density([values[::3, ::3].ravel() for values in binned]) + 1e-5
    radius = 0.2 * np.median([outlines.width(outline) for _, outline in points])
    masks = [is_typical[values] for values in binned]
    if background:  # A lamp or a rail may have a part's colour.
        is_scene = is_typical[bins(resized(background.pixels, frames[0].shape[1::-1]))]
        masks = [mask & ~outlines.grown(is_scene, 2) for mask in masks]
    return [outlines.grown(outlines.depth(mask) > radius, radius) for mask in masks]


def boxed(view: View, box: Box) -> np.ndarray:
    """Returns the outline of the part in a box, by GrabCut."""
    corners = placed(view.corners(box), view.pixels.shape)
    length = int(np.ptp(corners, axis=0).max())
    place, corner = outlines.around(corners, length // 3 + 4, view.pixels.shape)
    crop = np.ascontiguousarray(view.pixels[place])
    inside = outlines.filled([corners - corner], crop.shape)
    mask = np.where(inside, cv2.GC_PR_FGD, cv2.GC_BGD).astype(np.uint8)
    if inside.all():
        raise DataError(f"The box {','.join(map(str, box))} holds no belt; draw it round one part.")
    cv2.setRNGSeed(0)
    cv2.grabCut(crop, mask, None, None, None, 4, cv2.GC_INIT_WITH_MASK)  # type: ignore[call-overload]
    cut = outlines.traced(cv2.morphologyEx(mask & 1, cv2.MORPH_OPEN, np.ones((3, 3))))
    outline = max(cut, key=cv2.contourArea, default=None)
    if outline is None or (np.ptp(outline, axis=0) < 0.6 * np.ptp(corners, axis=0)).any():
        # Its colours are the belt's, so only its edge can tell.
        middle = corners.mean(axis=0) - corner
        core = outlines.filled([middle + 0.3 * (corners - corner - middle)], crop.shape)
        outline = outlines.between(crop, core > 0, inside == 0)
    return shares(corners if outline is None else outline + corner, view.pixels.shape)


def placed(outline: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Returns an outline in the pixels of a picture."""
    return (outline * shape[1::-1] - 0.5).astype(np.float32)


def shares(outline: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Returns a picture's outline in shares of its width and height."""
    return (outline + 0.5) / shape[1::-1]


def is_cut(outline: np.ndarray) -> np.ndarray:
    """Returns whether it reaches the left, top, right and bottom edge."""
    return np.r_[outline.min(axis=0) < 0.01, outline.max(axis=0) > 0.99]
