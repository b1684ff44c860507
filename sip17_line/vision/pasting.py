"""Makes training pictures: pieces of a scene's own frames, with parts pasted on them.

The parts are turned, scaled and relit, cast shadows, and mostly touch. Made-up shapes of any
colour and size lie among them, so that a part which is unlike the examples is found too.
"""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from sip17_line.vision import outlines
from sip17_line.vision.pictures import relit

_FOREIGN, _DECOY = 0.42, 0.1  # The shares of made-up shapes, and of things that are no part.
_TOUCHING = 0.6
CORE = 0.4  # Of a part's greatest depth.
_SMALLEST = 7  # A made-up shape's length, in pixels.


@dataclasses.dataclass(frozen=True, eq=False)
class Cutout:
    """RGB pixels `[h, w, 3]`, and a mask `[h, w]` that is 255 on the part."""

    pixels: np.ndarray
    mask: np.ndarray

    @classmethod
    def of(cls, frame: np.ndarray, outline: np.ndarray) -> "Cutout":
        """Returns what an outline holds."""
        place, corner = outlines.around(outline, 2, frame.shape)
        return cls(frame[place], 255 * outlines.filled([outline - corner], frame[place].shape))

    def turned(self, degrees: float, scale: float, stretch: float = 1) -> "Cutout":
        """Returns it turned and resized, and mirrored if `stretch` is negative."""
        linear = cv2.getRotationMatrix2D((0, 0), degrees, scale)[:, :2] * (stretch, 1)
        points = cv2.findNonZero(self.mask).reshape(-1, 2)
        corners = cv2.convexHull(points)[:, 0] @ linear.T
        move, size = np.c_[linear, 2 - corners.min(axis=0)], np.ptp(corners, axis=0).astype(int) + 5
        pixels = cv2.warpAffine(self.pixels, move, size, None, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
        return Cutout(pixels, cv2.warpAffine(self.mask, move, size))


class Composer:
    """Pastes parts, and tells where they are.

    Args:
        parts: Examples, if there are any.
        length: The usual length of a part.
        rng: All chance comes from it.
    """

    def __init__(self, parts: Sequence[Cutout], length: float, rng: np.random.Generator) -> None:
        self._parts, self._length, self._rng = parts, length, rng

    def compose(
        self, belt: np.ndarray, backdrop: np.ndarray, taken: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Returns RGB pixels, their backdrop, and maps `[H, W, 3]` of parts, cores and seams.

        Args:
            belt: A piece of a frame.
            backdrop: The same without parts.
            taken: Where nothing may be pasted.
        """
        rng, (height, width) = self._rng, taken.shape
        owners = np.where(taken, -1, 0).astype(np.int16)
        shade, depths = np.zeros((2, height, width), np.float32)
        layers = []
        last: np.ndarray | None = None
        usual = np.median(belt[::8, ::8], axis=(0, 1)) + 16
        sun = rng.normal(0, 0.15, 2)  # Where shadows fall, in lengths of a part.
        room = height * width * rng.uniform(0.05, 0.5)
        for number in range(1, 19):
            cutout, is_part = self._chosen(usual)
            beside = last if is_part and rng.random() < _TOUCHING else None
            if (spot := self._spot(cutout.mask > 127, owners, beside)) is None:
                continue
            there, own = _overlap(spot, cutout.mask.shape, owners.shape)
            layers.append((there, cutout.pixels[own], cutout.mask[own]))
            if is_part:
                inner, is_on = outlines.depth(cutout.mask > 127), cutout.mask[own] > 127
                owners[there][is_on] = number
                depths[there][is_on] = inner[own][is_on] / inner.max()
                thickness = min(2 * inner.max() + 0.2 * max(inner.shape), max(inner.shape))
                shift = (sun * thickness).astype(int)
                below, own = _overlap(spot + shift, cutout.mask.shape, owners.shape)
                shade[below] = np.maximum(shade[below], cutout.mask[own])
                last = spot + np.array(cutout.mask.shape) // 2
                if (room := room - is_on.sum()) < 0:
                    break
        blur = 2 * int(self._length * rng.uniform(0, 0.12)) + 3
        soft = cv2.blur(cv2.blur(shade, (blur, blur)), (blur, blur))
        pixels = _lit(belt, 1 - soft * (rng.uniform(0, 0.75) / 255))
        for there, own_pixels, mask in layers:
            alpha = cv2.GaussianBlur(mask.astype(np.float32) / 255, (3, 3), rng.uniform(0.3, 1))
            pixels[there] = cv2.blendLinear(own_pixels, pixels[there], alpha, 1 - alpha)
        if rng.random() < 0.5:  # In a heap, parts shade each other.
            pixels = _lit(
                pixels,
                _field(rng, pixels.shape, 2 + int(2 * width / self._length), rng.uniform(0, 0.15)),
            )
        is_owned, window = owners > 0, np.ones((5, 5), np.uint8)
        is_seam = cv2.dilate(owners, window) > cv2.erode(np.where(is_owned, owners, 99), window)
        maps = np.dstack([is_owned, (depths > CORE) & ~is_seam, is_seam])
        return *self._photographed(pixels, backdrop), maps.astype(np.float32)

    def _chosen(self, usual: np.ndarray) -> tuple[Cutout, bool]:
        """Returns something to paste on a belt of the `usual` RGB, and whether it is a part."""
        rng = self._rng
        kind = rng.random()
        if kind < _DECOY:
            return self._stain(usual), False
        if kind < _DECOY + _FOREIGN or not self._parts:
            return self._foreign(usual), True
        part = self._parts[int(rng.integers(len(self._parts)))]
        stretch = rng.choice([-1, 1]) * rng.uniform(0.9, 1.1)
        part = part.turned(rng.uniform(0, 360), np.exp(rng.normal(0, 0.13)), stretch)
        gain = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.03, 3))
        vivid = rng.uniform(0.6, 1.2)
        pixels = cv2.transform(part.pixels, vivid * np.eye(3) + (1 - vivid) / 3)
        return Cutout(relit(pixels, gain), part.mask), True

    def _foreign(self, usual: np.ndarray) -> Cutout:
        """Returns a made-up part, with facets and marks, whose colour is not the belt's."""
        rng = self._rng
        length = (
            _SMALLEST * (2.2 * min(max(self._length, 40), 60) / _SMALLEST) ** rng.random() ** 0.8
        )
        side = int(max(length, 24))
        corners = rng.choice([3, 4, 4, 4, 5, 6, 8, 24, 24])
        angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners
        radii = rng.uniform(rng.choice([0.55, 1]) if corners < 9 else 1, 1, corners)
        points = side / 2 * (1 + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)])
        while True:
            vivid = rng.choice([0, 0.1, 0.4, 1])
            colour = 255 * (vivid * rng.beta(0.6, 0.6, 3) + (1 - vivid) * rng.beta(0.6, 0.6))
            if abs(np.log((colour + 16) / usual)).max() > 0.2:
                break
        pixels = np.full((side, side, 3), colour, np.uint8)
        for _ in range(rng.choice([0, 0, 1, 3, 5])):
            shade = (colour * rng.uniform(0.5, 1.4)).clip(0, 255).tolist()
            a, b, c = rng.integers(side, size=(3, 2))
            if rng.random() < 0.5:
                cv2.circle(pixels, a.tolist(), int(b[0]) // 5 + 1, shade, int(rng.choice([-1, 1])))
            else:
                cv2.fillPoly(pixels, [np.array([a, b, c])], shade)
        pixels = _lit(
            pixels, _field(rng, pixels.shape, int(rng.integers(2, 9)), rng.uniform(0, 0.15))
        )
        whole = Cutout(pixels, 255 * outlines.filled([points], pixels.shape))
        thinnest = min(1, max(0.1, 0.6 * _SMALLEST / length))
        degrees = rng.choice(
            [rng.uniform(0, 360), 90 * int(rng.integers(4))], p=[0.7, 0.3]
        )  # As rails lie.
        return whole.turned(degrees, length / side, thinnest ** rng.random())

    def _stain(self, usual: np.ndarray) -> Cutout:
        """Returns a patch of shade or glare with no outline, or a hairline."""
        rng, side = self._rng, int(self._length * self._rng.uniform(0.5, 2)) + 8
        mask: np.ndarray = np.zeros((side, side), np.uint8)
        if rng.random() < 0.5:
            cv2.line(mask, (0, side // 2), (side, side // 2), 200)
        else:
            cv2.circle(mask, (side // 2,) * 2, side // 4, 170, -1)
            mask = cv2.blur(cv2.blur(mask, (side // 4 + 1,) * 2), (side // 4 + 1,) * 2)
        colour = usual * np.exp(rng.normal(0, 0.4)) - 16
        pixels = np.full((side, side, 3), colour.clip(0, 255), np.uint8)
        return Cutout(pixels, mask).turned(rng.uniform(0, 360), 1)

    def _spot(
        self, mask: np.ndarray, owners: np.ndarray, beside: np.ndarray | None
    ) -> np.ndarray | None:
        """Returns a free top and left for a mask: anywhere, or the first on a way from `beside`."""
        rng, half = self._rng, np.array(mask.shape) // 2
        if beside is None:
            spots = rng.integers(owners.shape, size=(4, 2))
        else:
            angle, step = rng.uniform(0, 2 * np.pi), max(1, min(mask.shape) / 12)
            way = np.arange(min(half), 2 * (max(half) + self._length), step)
            spots = beside + np.outer(way, (np.sin(angle), np.cos(angle))).astype(int)
        allowed = rng.uniform(0, 0.06) * np.count_nonzero(mask)
        for spot in spots - half:
            there, own = _overlap(spot, mask.shape, owners.shape)
            if np.count_nonzero(owners[there][mask[own]]) <= allowed:
                return spot if mask[own].any() else None
        return None

    def _photographed(self, pixels: np.ndarray, backdrop: np.ndarray) -> list[np.ndarray]:
        """Returns both under another lamp, and the pixels perhaps blurred by motion."""
        rng = self._rng
        if rng.random() < 0.3:
            pixels = cv2.blur(pixels, rng.permutation([1, rng.choice([3, 5])]).tolist())
        tint = np.exp(rng.normal(0, 0.045, 3))
        light = _field(rng, pixels.shape, 3, 0.12) * np.exp(rng.normal(0, 0.25))
        light = np.minimum(light, 265 / (np.median(backdrop[::8, ::8]) + 16))  # Glare hides all.
        error = _field(rng, pixels.shape, 3, 0.05)  # No backdrop is exact.
        return [_lit(relit(pixels, tint), light), _lit(relit(backdrop, tint), light * error)]


def _field(rng: np.random.Generator, shape: tuple[int, ...], knots: int, size: float) -> np.ndarray:
    """Returns a gain that changes smoothly over a picture."""
    return cv2.resize(np.exp(rng.normal(0, size, (knots, knots)), dtype="f"), shape[1::-1])


def _lit(pixels: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return cv2.multiply(pixels, cv2.merge([gain.astype(np.float32)] * 3), dtype=cv2.CV_8U)


def _overlap(
    corner: np.ndarray, shape: tuple[int, ...], whole: tuple[int, ...]
) -> tuple[outlines.Place, outlines.Place]:
    """Returns where a picture at a top and left meets a larger one, in that and in itself."""
    (y, x), (height, width) = corner.tolist(), shape
    top, left = max(y, 0), max(x, 0)
    bottom, right = max(min(y + height, whole[0]), top), max(min(x + width, whole[1]), left)
    return np.s_[top:bottom, left:right], np.s_[top - y : bottom - y, left - x : right - x]
