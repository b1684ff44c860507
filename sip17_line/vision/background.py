"""What a scene usually looks like, and what stands out from that.

This gives the learnt detector its first examples, and afterwards checks it: whatever stands out
and is not detected goes to a person.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sip17_line.vision import outlines
from sip17_line.vision.pictures import (
    LOG,
    colours_of,
    greatest,
    light_in,
    painted_over,
    plain_of,
    ranked,
    relit,
    resized,
)

_LEAST_SPREAD = np.array([0.02, 0.012, 0.012], np.float32)  # Of brightness, and of the two hues.
_SPREADS = 4.5  # What stands out is this many times the usual difference from the median.
_SHARP, _FAINT = 0.18, 0.03  # Of a patch's strongest edges. Fainter ones are its shadow's.
_SOFT = 0.05  # A stray with less contrast is a shadow.
_LEAST_AREA = 16
_FAINTEST, _WEAKER = 0.8, 0.3  # The least `Blob.strength` of a part, and its share of the usual.
_LEAST_STRAY, _SEAM = 0.0012, 0.025  # Of the view: the least area of a stray, and its least width.
_RAIL = 0.1  # The least step in the background that may be the belt's side.
_MOST_GAIN = 4.0
_MOST_FRAMES = 32
_PLAY, _BUMP = 0.02, 0.1  # Of the view: how far a camera may drift, and be knocked.


class Blob(NamedTuple):
    """Something that stands out.

    Attributes:
        outline: Without its soft shadow.
        contrast: The median step along the outline, as a logarithm.
        width: Its greatest thickness, in pixels.
    """

    outline: np.ndarray
    contrast: float
    width: float

    @property
    def strength(self) -> float:
        """Low for a scratch, which is thin, and for a stain or a shadow, which fades in."""
        return self.contrast * self.width


@dataclasses.dataclass(frozen=True, eq=False)
class Background:
    """The scene without its parts.

    Attributes:
        pixels: Its usual RGB `[h, w, 3]`.
        spread: How far brightness and hues `[h, w, 3]` usually are from that, as a belt moves.
    """

    pixels: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        if self.pixels.shape[2:] != (3,) or self.spread.shape != self.pixels.shape:
            raise ValueError("'pixels' and 'spread' do not fit")

    @classmethod
    def of(cls, frames: Sequence[np.ndarray]) -> "Background":
        """Returns what RGB frames of one size have in common, each in its own light."""
        frames = frames[:: 1 + (len(frames) - 1) // _MOST_FRAMES]
        levels = np.array([np.median(frame[::8, ::8], axis=(0, 1)) for frame in frames]) + 16
        gains = np.median(levels, axis=0) / levels
        level = [relit(frame, gain) for frame, gain in zip(frames, gains, strict=True)]
        # A lane may hold parts more often than not, so frames unlike its sides are left out.
        plain = plain_of(_quantile(level, 0.5))
        away = [cv2.blur(greatest(cv2.absdiff(frame, plain)), (5, 5)) for frame in level]
        limit, stack = _quantile(away, 0.55), np.stack(level, axis=-1)
        is_far = np.stack(away, axis=-1) > limit[..., None]
        stack = np.sort(stack | 255 * is_far.view(np.uint8)[:, :, None], kind="stable")
        middle = (~is_far).sum(axis=-1) // 2
        pixels = np.take_along_axis(stack, middle[..., None, None], -1)[..., 0]
        half = cls.exact(resized(pixels, (pixels.shape[1] // 2 + 1, len(pixels) // 2 + 1)))
        changes = [cv2.blur(abs(half.difference(frame)), (3, 3)) for frame in frames]
        play = np.ones((1 + 2 * round(_PLAY * max(half.size)),) * 2)
        spread = 1.5 * _quantile(changes, 0.3)
        spread = cv2.resize(np.maximum(spread, 0.7 * cv2.dilate(spread, play)), pixels.shape[1::-1])
        return cls(pixels, np.maximum(spread, _LEAST_SPREAD))

    @classmethod
    def exact(cls, pixels: np.ndarray) -> "Background":
        """Returns a background that never varies."""
        return cls(pixels, np.tile(_LEAST_SPREAD, (*pixels.shape[:2], 1)))

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def resized(self, size: tuple[int, int]) -> "Background":
        """Returns it at another size."""
        return Background(resized(self.pixels, size), resized(self.spread, size))

    def cleared(self) -> "Background":
        """Returns it without the islands on a plain belt, which may be parts that never moved."""
        shape, spread = self.pixels.shape, self.spread.copy()
        islands = [
            cv2.convexHull(blob.outline)[:, 0]
            for blob in self.exact(plain_of(self.pixels)).blobs(self.pixels)
            if not outlines.cut_edges(blob.outline, shape, 2).any()
        ]
        hidden = outlines.grown(outlines.filled(islands, shape), max(shape) / 30)
        spread[hidden] = np.median(spread[::8, ::8], axis=(0, 1))
        return Background(painted_over(self.pixels, hidden), spread)

    def difference(self, frame: np.ndarray) -> np.ndarray:
        """Returns how a frame's brightness and hues differ, once its light is allowed for."""
        change = colours_of(resized(frame, self.size)) - self._colours
        step = 1 + max(self.size) // 40
        return change - cv2.resize(
            light_in(change[step // 2 :: step, step // 2 :: step]), self.size
        )

    def differs(self, frame: np.ndarray) -> np.ndarray:
        """Returns where an RGB frame is unlike the background."""
        return self._compared(frame)[1]

    def blobs(self, frame: np.ndarray) -> list[Blob]:
        """Returns what stands out in an RGB frame of any size, in the background's own pixels."""
        frame = resized(frame, self.size)
        change, differs = self._compared(frame)
        return [
            blob._replace(outline=blob.outline + corner)
            for place, corner, inside in _patches(differs, _LEAST_AREA)
            for blob in _bodies(frame[place], change[place], inside)
        ]

    def strays(
        self, frame: np.ndarray, parts: Sequence[np.ndarray], lane: np.ndarray | bool = True
    ) -> list[Blob]:
        """Returns what stands out besides these outlines, but for specks, seams and shadows.

        Args:
            frame: RGB, of any size.
            parts: Outlines in the background's own pixels, as are those that it returns.
            lane: A mask, beside which nothing is sought.
        """
        frame = resized(frame, self.size)
        change, differs = self._compared(frame)
        hulls = [cv2.convexHull(part)[:, 0] for part in parts]
        known = cv2.dilate(outlines.filled(hulls, frame.shape), np.ones((7, 7))) > 0  # Shadows.
        least, thinnest, is_free = _LEAST_STRAY * known.size, _SEAM * max(self.size), lane & ~known
        blobs = []
        for place, corner, inside in _patches(differs, least):
            is_in = inside > 0
            if np.count_nonzero(is_in & ~known[place]) < max(least, 0.5 * np.count_nonzero(is_in)):
                continue
            # Outlining takes long, and most patches are too thin or too soft to be worth it.
            is_open = is_in & is_free[place]
            if outlines.depth(is_open).max() < 0.4 * thinnest:
                continue
            if np.count_nonzero(is_open & (_edges(change[place]) > _SOFT)) < thinnest:
                continue
            for blob in _bodies(frame[place], change[place], inside):
                own = known[place][outlines.filled([blob.outline], inside.shape) > 0]
                is_solid = len(own) >= least and blob.width > thinnest and blob.contrast > _SOFT
                if is_solid and own.mean() < 0.1:
                    blobs.append(blob._replace(outline=blob.outline + corner))
        if not any(outlines.cut_edges(blob.outline, known.shape, 2).any() for blob in blobs):
            return blobs
        # What reaches the edge and has colours that lie nearby is a rail, of a camera that moved.
        colours, (low, high) = self._colours + self.difference(frame), self._nearby
        is_new = greatest(np.maximum(low - colours, colours - high) / self.spread) > _SPREADS
        return [
            blob
            for blob in blobs
            if not outlines.cut_edges(blob.outline, known.shape, 2).any()
            or is_new[outlines.filled([blob.outline], known.shape) > 0].mean() > 0.5
        ]

    def lane(self, parts: np.ndarray) -> np.ndarray:
        """Returns a mask of the belt: all that no standing edge parts from a mask of some parts."""
        smooth = cv2.GaussianBlur(self._colours, (3, 3), 0)
        is_open = greatest(cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3)))) < _RAIL
        _, zones = cv2.connectedComponents((outlines.depth(is_open) > 2).view(np.uint8))
        inner = outlines.depth(parts > 0) > 1
        counts = np.bincount(zones[inner], minlength=zones.max() + 1)
        counts[0] = 0
        reached = (counts > 0.05 * counts.sum())[zones]
        if not reached.any():
            return np.ones(parts.shape, bool)
        points = cv2.findNonZero((outlines.grown(reached, 3) | inner).view(np.uint8))
        return outlines.filled([cv2.convexHull(points).reshape(-1, 2)], parts.shape) > 0

    def is_hidden(self, frame: np.ndarray) -> bool:
        """Returns whether a frame shows nothing of the scene: it is dark, glaring or covered."""
        now, then = (colours_of(resized(x, (24, 18)))[..., 0] for x in (frame, self.pixels))
        gain = (np.exp(now).mean() - 12) / (np.exp(then).mean() - 12)
        if gain < 1 / _MOST_GAIN or (gain > 1.5 and ranked(now.ravel(), 0.5) > LOG[250]):
            return True
        # A lamp changes the shading slowly, so only what is finer than that must still be there.
        now, then = (abs(x - cv2.blur(x, (5, 5))) for x in (now, then))
        landmarks = then[then > 0.08]
        shown = np.minimum(cv2.dilate(now, np.ones((5, 5)))[then > 0.08], landmarks)
        return bool(len(landmarks) > 0.15 * now.size and shown.sum() < 0.25 * landmarks.sum())

    def _compared(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        change = cv2.GaussianBlur(self.difference(frame), (3, 3), 0.7)
        far = greatest(abs(change) / self.spread)
        noise = 2 * ranked(far[::6, ::6].ravel(), 0.25)  # A frame may be noisier.
        return change, far > _SPREADS * max(noise, 1)

    @functools.cached_property
    def _colours(self) -> np.ndarray:
        return colours_of(self.pixels)

    @functools.cached_property
    def _nearby(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest colours that a knock against the camera brings to each pixel."""
        reach = np.ones((1 + 2 * round(_BUMP * max(self.size)),) * 2)
        return cv2.erode(self._colours, reach), cv2.dilate(self._colours, reach)


def strong(blobs: Sequence[Blob], usual: float | None = None, share: float = _WEAKER) -> list[Blob]:
    """Returns the blobs with a share of the `usual` strength, by default that of the strongest."""
    if usual is None:
        usual = max((blob.strength for blob in blobs), default=0)
    return [blob for blob in blobs if blob.strength > max(share * usual, _FAINTEST)]


def backdrop(pixels: np.ndarray, background: Background | None) -> np.ndarray:
    """Returns an RGB frame as it would be without parts: the background, if any, in its light."""
    usual = background.pixels if background else np.zeros((24, 24, 3), np.uint8)
    size, step = usual.shape[1::-1], max(1, min(max(usual.shape) // 24, *usual.shape[:2]))
    few = np.s_[step // 2 :: step, step // 2 :: step]
    gain = np.exp(light_in(LOG[resized(pixels, size)[few]] - LOG[usual[few]]))
    lit = cv2.multiply(usual + np.float32(16), cv2.resize(gain, size)) - 16
    return cv2.resize(lit.clip(0, 255).astype(np.uint8), pixels.shape[1::-1])


def _patches(
    differs: np.ndarray, least: float
) -> Iterator[tuple[outlines.Place, np.ndarray, np.ndarray]]:
    """Yields the box round each patch with the `least` area, its corner, and the patch in it."""
    for patch in outlines.traced(_closed(differs, 1)):
        if len(patch) > 8 and cv2.contourArea(patch) >= least:
            place, corner = outlines.around(patch, 4, differs.shape)
            yield place, corner, outlines.filled([patch - corner], differs[place].shape)


def _edges(change: np.ndarray) -> np.ndarray:
    across, down = (cv2.Sobel(change, -1, *axis, scale=0.25) ** 2 for axis in ((1, 0), (0, 1)))
    brightness, *hues = cv2.split(across + down)
    return np.sqrt(np.maximum(brightness, 2 * np.maximum(*hues)))


def _bodies(pixels: np.ndarray, change: np.ndarray, patch: np.ndarray) -> list[Blob]:
    """Returns what has a sharp outline within a patch that differs from the background."""
    edges, near = _edges(change), cv2.dilate(patch, np.ones((3, 3))) > 0
    sharp = near & (edges > max(_SHARP * ranked(edges[near], 0.97), _FAINT))
    far = greatest(abs(change))
    sharp |= near & (far > 0.6 * ranked(far[near], 0.97))
    sharp = _closed(sharp, round(0.08 * np.count_nonzero(patch) ** 0.5))
    solid = outlines.filled(outlines.traced(sharp), patch.shape)
    blobs = []
    for core in outlines.traced(outlines.depth(solid) > 1.9):
        inside = outlines.filled([core], patch.shape) > 0
        others = (solid > 0) & ~outlines.grown(inside, 5)
        outline = outlines.between(pixels, inside, (~near & ~inside) | others)
        if outline is not None and outlines.area(outline) >= _LEAST_AREA:
            outline = _without_shadow(outline, change)
            contrast = float(ranked(edges[outline[:, 1], outline[:, 0]], 0.5))
            blobs.append(Blob(outline, contrast, outlines.width(outline)))
    return blobs


def _without_shadow(outline: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Trims what is only a darker belt, if most of the outline holds something else."""
    inside, darker = outlines.filled([outline], change.shape), -change[..., 0]
    is_shade = (
        (darker > -0.1)
        & (darker < 1)
        & (greatest(abs(change[..., 1:])) < 0.04 + 0.3 * darker.clip(0))
    )
    body = cv2.morphologyEx(inside & ~is_shade, cv2.MORPH_OPEN, np.ones((2, 2)), borderValue=0)
    if np.count_nonzero(body) < max(0.25 * np.count_nonzero(inside), _LEAST_AREA):
        return outline
    hull = outlines.filled([cv2.convexHull(cv2.findNonZero(body)).reshape(-1, 2)], change.shape)
    return max(outlines.traced(inside & hull), key=cv2.contourArea)


def _quantile(arrays: Sequence[np.ndarray], share: float) -> np.ndarray:
    in_order = np.sort(np.stack(arrays, axis=-1), kind="stable")
    return in_order[..., int(share * len(arrays))].copy()


def _closed(mask: np.ndarray, radius: int) -> np.ndarray:
    """Returns a mask with its gaps filled, but not those to the picture's edge."""
    padded = outlines.padded(mask, radius + 1)
    closed = outlines.depth(outlines.grown(padded, radius + 0.5)) > radius + 0.5
    return closed[radius + 1 : -radius - 1, radius + 1 : -radius - 1] | mask
