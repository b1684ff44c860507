"""Trains the detector's network on a scene's frames, round by round."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from sip17_line.vision import outlines, shots
from sip17_line.vision.background import Background, backdrop
from sip17_line.vision.network import MAPS, Network, Trainer
from sip17_line.vision.pasting import CORE, Composer, Cutout
from sip17_line.vision.pictures import GRID, colours_of, greatest, grey_of, resized
from sip17_line.vision.separating import Norms, separated, sharp
from sip17_line.vision.shots import Example, Found, View, placed
from sip17_line.vision.trunk import STRIDE, Trunk, by_cell

_PIXELS, _CELLS, _STEPS = 2_200_000, 30_000, 600  # Pasted on, learnt from and taken in a round.
_PIECE = 160  # The least side of a training picture.
_BUMPED = 0.3  # The share of pictures whose camera has moved since the background was taken.
_DOUBT = -2.0  # What has a higher logit may be a part.
_SAME_GREY, _SAME_HUE = 0.2, 0.06  # As logarithms.
_MARK = 0.2  # Of an example's area.
_MOST_PASTED = 80
_USUAL_LENGTH = 40  # Of a part, where there is no example.


class _Canvas(NamedTuple):
    """A frame to paste on.

    Attributes:
        pixels: RGB.
        backdrop: The same without parts.
        maps: The targets `[H, W, MAPS]` of the examples that lie in it.
        unknown: Where it may hold other parts.
        false: Where a person has said that it holds none.
    """

    pixels: np.ndarray
    backdrop: np.ndarray
    maps: np.ndarray
    unknown: np.ndarray
    false: np.ndarray


class Training:
    """One network, and the samples that it has learnt from.

    Args:
        views: The scene's frames.
        side: Their longer side as the network sees them.
        background: The scene without parts, if the camera is fixed.
        kept: The same, as the detector will keep it.
        trunk: It gives the features.
        seed: All chance comes from it.
    """

    def __init__(
        self,
        views: list[View],
        side: int,
        background: Background | None,
        kept: Background | None,
        trunk: Trunk,
        seed: int,
    ) -> None:
        self._views, self._background, self._trunk = views, background, trunk
        self._kept = kept
        self._frames = [view.at(side) for view in views]
        self._backdrops = [backdrop(frame, kept) for frame in self._frames]
        self._blotches = [*map(_is_blotch, self._frames, self._backdrops)]
        self._rng = np.random.default_rng(seed)
        self._trainer = Trainer(trunk, self._rng)
        self._rounds = 0
        self._samples: list[tuple[np.ndarray, np.ndarray]] = []

    def train(self, examples: list[Example], found: Found, norms: Norms) -> Network:
        """Returns the network after one more round, in which `found` are not learnt as belt.

        Nor is what has the examples' colours. The first round learns mostly on the background and
        on the emptiest frames.
        """
        frames, order = self._frames, self._rng.permutation(len(examples))
        own = [(i, placed(outline, frames[i].shape)) for i, outline in (examples[j] for j in order)]
        length = float(np.median([outlines.length(o) for _, o in own] or [_USUAL_LENGTH]))
        # Parts lie beside parts, so at first much around them is unknown too.
        margin = 3 + length / (2, 4, 8)[min(self._rounds, 2)]
        alike = shots.alike(frames, examples, self._background)
        if self._rounds:  # By now the network knows the parts whose colours fade into the belt's.
            pairs = zip(alike, frames, strict=True)
            alike = [m & (outlines.filled(sharp(m, f, norms), m.shape) > 0) for m, f in pairs]
        blotches = self._blotches_beside(own)
        canvases = []
        for number, others in enumerate(found):
            examples_in = [outline for i, outline in own if i == number]
            canvas = self._canvas(number, examples_in, others, alike[number], margin)
            is_belt = blotches[number] & ~alike[number]
            canvases.append(canvas._replace(unknown=canvas.unknown & ~is_belt))
        corrected = [canvas for canvas in canvases if canvas.false.any()]
        if self._background and not self._rounds:
            canvases.sort(key=lambda canvas: canvas.unknown.mean())
            canvases = canvases[: len(canvases) // 6 + 1]
            bare = _Canvas(*map(np.zeros_like, canvases[0]))
            usual = resized(self._background.pixels, bare.false.shape[::-1])
            bare = bare._replace(pixels=usual, backdrop=backdrop(usual, self._kept))
            canvases += [bare] * (len(canvases) // 2 + 1)
        parts = [Cutout.of(frames[i], outline) for i, outline in own[:_MOST_PASTED]]
        fresh = self._pasted(Composer(parts, length, self._rng), canvases, corrected, length)
        self._samples = [*self._samples[::3], *fresh]
        self._rounds += 1
        rows, targets = map(np.concatenate, zip(*self._samples, strict=True))
        return self._trainer.fit(rows, targets, _STEPS)

    def norms(self, examples: list[Example]) -> Norms:
        """Returns what these parts are like, as the network sees them."""
        own = ((self._frames[i], outline, self._views[i].shot.label) for i, outline in examples)
        return Norms.of([(frame, placed(o, frame.shape), label) for frame, o, label in own])

    def search(self, network: Network, norms: Norms) -> tuple[Found, Found]:
        """Returns the parts that the network finds in each view, and all that it suspects."""
        found, doubted = [], []
        for frame in self._frames:
            logits = network(frame, self._kept)
            parts = separated(logits, frame, norms)
            found.append([shots.shares(outline, frame.shape) for outline in parts])
            doubted.append(
                [
                    shots.shares(o, frame.shape)
                    for o in (*parts, *sharp(logits[..., 0] > _DOUBT, frame, norms))
                ]
            )
        return found, doubted

    def _blotches_beside(self, examples: list[tuple[int, np.ndarray]]) -> list[np.ndarray]:
        """Returns where each frame has only another hue, and nowhere if parts can look so too."""
        masks = self._blotches
        inner = [
            masks[i][outlines.depth(outlines.filled([outline], masks[i].shape)) > 2]
            for i, outline in examples
        ]
        is_safe = bool(inner) and sum(map(np.sum, inner)) < 0.01 * sum(map(len, inner))
        return [mask & is_safe for mask in masks]

    def _canvas(
        self,
        number: int,
        examples: list[np.ndarray],
        found: list[np.ndarray],
        alike: np.ndarray,
        margin: float,
    ) -> _Canvas:
        view, frame = self._views[number], self._frames[number]
        maps = np.zeros((*frame.shape[:2], MAPS), np.float32)
        for outline in examples:
            place, corner = outlines.around(outline, 1, frame.shape)
            depth = outlines.depth(outlines.filled([outline - corner], frame[place].shape))
            maps[place][depth > 0, 0] = maps[place][depth > CORE * depth.max(), 1] = 1
        is_example = maps[..., 0] > 0
        others = np.zeros(is_example.shape, bool)
        # A photo holds parts of one class, so what is far smaller than those is a mark on the belt.
        least = _MARK * min(map(outlines.area, examples), default=0) * bool(view.shot.holds_parts)
        for outline in found:
            mask = outlines.filled([placed(outline, frame.shape)], frame.shape) > 0
            if np.count_nonzero(mask) < least and not shots.is_cut(outline).any():
                continue
            if np.count_nonzero(mask & is_example) < 0.4 * np.count_nonzero(mask):
                others |= mask
        # Around an example lies its shadow, which is belt unless it has a part's colours.
        is_alone = view.shot.holds_parts and len(examples) == 1 and not view.shot.parts
        alike = alike & (view.shot.holds_parts is not False and not (is_alone and self._rounds))
        unknown = outlines.grown((others | alike) & ~outlines.grown(is_example, 3), margin)
        boxes = [placed(view.corners(box), frame.shape) for box in view.shot.false]
        false = (outlines.filled(boxes, frame.shape) > 0) & ~(others | is_example)
        is_inner = outlines.depth(is_example) > 3  # Its rim may be a seam.
        return _Canvas(
            frame,
            self._backdrops[number],
            maps,
            ((unknown & ~is_inner) | (alike & ~is_example)) & ~false,
            false,
        )

    def _pasted(
        self, composer: Composer, canvases: list[_Canvas], corrected: list[_Canvas], length: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the features and targets of some cells in each of many training pictures."""
        rng, side, pixels_left = self._rng, max(_PIECE, int(2 * length) // GRID * GRID), _PIXELS
        while pixels_left > 0:
            if corrected and rng.random() < 0.15:
                canvas = corrected[rng.integers(len(corrected))]
                middle = (
                    rng.choice(np.argwhere(canvas.false))
                    + rng.integers(side // 2, size=2)
                    - side // 4
                )
            else:
                canvas = canvases[rng.integers(len(canvases))]
                middle = rng.integers(canvas.false.shape)
            if rng.random() < _BUMPED:
                shift = np.c_[np.eye(2), rng.normal(0, 0.05 * max(canvas.false.shape), 2)]
                size, border = canvas.false.shape[::-1], cv2.BORDER_REPLICATE
                moved = cv2.warpAffine(canvas.backdrop, shift, size, borderMode=border)
                canvas = canvas._replace(backdrop=moved)
            last = np.subtract(canvas.false.shape, side)
            top, left = np.minimum(middle - side // 2, last).clip(0)
            down, across = rng.choice([1, -1], 2, p=[0.8, 0.2])  # Mirrored, rails look new.
            piece = _Canvas(
                *(m[top : top + side, left : left + side][::down, ::across].copy() for m in canvas)
            )
            taken = piece.unknown | piece.false | outlines.grown(piece.maps[..., 0] > 0, 5)
            pixels, belt, maps = composer.compose(piece.pixels, piece.backdrop, taken)
            pixels_left -= taken.size
            targets = by_cell(cv2.resize(np.maximum(maps, piece.maps), None, fx=0.5, fy=0.5))
            # Most cells are plain belt, of which a few say all.
            middles = np.s_[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
            grey = cv2.cvtColor(cv2.resize(pixels, None, fx=0.5, fy=0.5), cv2.COLOR_RGB2GRAY)
            steps = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5)))[::2, ::2]
            weights = 0.3 + np.minimum(3 * (steps / (grey[::2, ::2] + 16.0)), 1.5)
            weights += 0.5 * (cv2.dilate(targets.max(axis=2), np.ones((3, 3))) > 0)
            weights += 2 * (piece.false[middles] | targets[..., 2::MAPS].any(axis=2))
            chances = weights * ~piece.unknown[middles] * (STRIDE**2 * _CELLS / _PIXELS)
            cells = np.flatnonzero(rng.random(weights.shape) < chances)
            yield (
                self._trunk.rows(pixels, belt, cells),
                targets.reshape(-1, targets.shape[2])[cells],
            )


def _is_blotch(frame: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Returns where only the hue is unlike the backdrop's."""
    own, belt = (grey_of(frame), grey_of(usual))
    grey = cv2.dilate(abs(own - belt), np.ones((3, 3)))
    hue = greatest(abs(colours_of(frame) - colours_of(usual))[..., 1:])
    return (grey < _SAME_GREY) & (hue > np.maximum(grey, _SAME_HUE))
