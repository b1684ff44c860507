"""Learns to find the parts of one scene, from its own frames.

1. The first examples are the parts that a person has boxed, or else those that stand out from the
   background and lie apart.
2. They are pasted on the frames, and the network learns to tell them from all else.
3. The frames hold parts that nobody has marked, which must not be learnt as belt. So whatever
   looks like a part is left out, and each round's finds decide that for the next, and add examples.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import threadpoolctl

from sip17_line.vision import outlines, shots
from sip17_line.vision.background import Background, fitted, resized
from sip17_line.vision.detector import LEAST_SIDE, Detector
from sip17_line.vision.network import Network, Trainer
from sip17_line.vision.pasting import Composer, Cutout
from sip17_line.vision.shots import Example, Shot, View, placed
from sip17_line.vision.trunk import STRIDE, Trunk, by_cell
from sip17_tfds.errors import DataError

__all__ = ["Shot", "learn", "sketch"]

_WIDTH, _LENGTH = 12, 30  # In the network's pixels, small parts are at least this wide and long.
_ROUNDS = 3
_PIXELS, _CELLS, _STEPS = 2_500_000, 30_000, 700  # Pasted on, learnt from and taken in a round.
_MOST_EXAMPLES = 80
_CHECK_SIDE = 160  # The background is kept at this size.
_USUALLY_CUT = 0.05  # A cut at an edge is usual if this share of the photos' parts shows it.

Found = list[list[np.ndarray]]  # The outlines in each view.


class _Belt(NamedTuple):
    """A frame to paste on, where it may hold a part, and where a person has said it holds none."""

    pixels: np.ndarray
    unknown: np.ndarray
    false: np.ndarray


def learn(
    given: Sequence[Shot], roi: Sequence[int] = (), seed: int = 0, trunk: Trunk | None = None
) -> Detector:
    """Returns the detector for a scene. With no shots, the region is the part.

    Args:
        given: Up to about a hundred. One that cannot be read and has no box is passed over.
        roi: The left, top, right and bottom of the region to look at.
        seed: All chance comes from it.
        trunk: By default the pretrained one.

    Raises:
        DataError: No shot can be used, or the region, a box or an empty shot does not fit.
    """
    if roi and not (len(roi) == 4 and 0 <= roi[0] < roi[2] and 0 <= roi[1] < roi[3]):
        raise DataError(
            f"--roi={','.join(map(str, roi))} is not a region; "
            "give left,top,right,bottom in pixels, such as 80,0,560,480."
        )
    if not given:
        return Detector(np.array(roi, int))
    views, is_fixed = shots.views_of(given, roi)
    background = shots.background_of(views) if is_fixed else None
    blobs = shots.standing_out(views, background)
    found = _without_false(views, [[blob.outline for blob in own] for own in blobs])
    marked = [
        Example(number, shots.boxed(view, box))
        for number, view in enumerate(views)
        for box in view.shot.parts
    ]
    first = _first_examples(views, found, marked)
    side = _side(views, first)
    with threadpoolctl.threadpool_limits(1):  # More only wait for each other.
        rounds = _Rounds(views, side, trunk or Trunk.pretrained(), np.random.default_rng(seed))
        examples = first
        for number in range(_ROUNDS):
            for example in marked:
                found[example.view].append(example.outline)
            network = rounds.train(examples, found, None if number else background)
            found = _without_false(views, rounds.search(network))
            examples = first + _harvest(views, found, first)
    small = background and background.resized(fitted(views[0].extent, _CHECK_SIDE))
    strengths = [blob.strength for own in blobs for blob in own]
    scale = small.size[0] / background.size[0] if small and background else 0
    return Detector(
        roi=np.array(roi, int),
        size=np.array(views[0].size if is_fixed else (), int),
        background=small,
        network=network,
        side=side,
        belt=_belt(views),
        largest=_largest(views, found),
        strength=float(scale * np.quantile(strengths or [0], 0.25)),
        cut_edges=_cut_edges(views, found),
        examples=len(examples),
    )


def sketch(given: Sequence[Shot], roi: Sequence[int] = ()) -> Detector:
    """Returns at once a detector that knows only the background of a fixed camera's shots."""
    views, _ = shots.views_of(given, roi)
    background = shots.background_of(views, LEAST_SIDE)
    return Detector(np.array(roi, int), np.array(views[0].size), background, belt=_belt(views))


class _Rounds:
    """Trains one network on, round by round."""

    def __init__(self, views: list[View], side: int, trunk: Trunk, rng: np.random.Generator):
        self._views, self._trunk, self._rng = views, trunk, rng
        self._frames = [view.at(side) for view in views]
        self._trainer = Trainer(trunk, rng)
        self._samples: list[tuple[np.ndarray, np.ndarray]] = []

    def train(self, examples: list[Example], found: Found, usual: Background | None) -> Network:
        """Returns the network. With a background it learns on that and on the emptiest frames."""
        chosen = [examples[i] for i in self._rng.permutation(len(examples))[:_MOST_EXAMPLES]]
        own = [(self._frames[i], placed(outline, self._frames[i].shape)) for i, outline in chosen]
        length = float(np.median([_length(outline) for _, outline in own] or [_LENGTH]))
        belts = []
        for view, frame, inside in zip(self._views, self._frames, found, strict=True):
            parts = outlines.filled([placed(one, frame.shape) for one in inside], frame.shape)
            boxes = [placed(view.corners(box), frame.shape) for box in view.shot.false]
            false = outlines.filled(boxes, frame.shape) > parts
            belts.append(_Belt(frame, outlines.grown(parts, 3 + length / 10) & ~false, false))
        corrected = [belt for belt in belts if belt.false.any()]
        if usual:
            belts = sorted(belts, key=lambda belt: belt.unknown.mean())[: len(belts) // 4 + 1]
            nowhere = np.zeros_like(belts[0].unknown)
            bare = _Belt(resized(usual.pixels, nowhere.shape[::-1]), nowhere, nowhere)
            belts += [bare] * (len(belts) // 2 + 1)
        composer = Composer([Cutout.of(*one) for one in own], length, self._rng)
        self._samples = [*self._samples[::3], *self._pasted(composer, belts, corrected, length)]
        rows, targets = map(np.concatenate, zip(*self._samples, strict=True))
        return self._trainer.fit(rows, targets, _STEPS)

    def search(self, network: Network) -> Found:
        """Returns what the network finds in each view."""
        return [
            [shots.shares(outline, frame.shape) for outline in outlines.separated(network(frame))]
            for frame in self._frames
        ]

    def _pasted(
        self, composer: Composer, belts: list[_Belt], corrected: list[_Belt], length: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the features and targets of some cells in each of many training pictures."""
        rng, side, pixels_left = self._rng, max(128, int(2.5 * length) // 8 * 8), _PIXELS
        while pixels_left > 0:
            if corrected and rng.random() < 0.15:
                belt = corrected[rng.integers(len(corrected))]
                middle = rng.choice(np.argwhere(belt.false)) + rng.integers(
                    -side // 4, side // 4, 2
                )
            else:
                belt = belts[rng.integers(len(belts))]
                middle = rng.integers(belt.unknown.shape)
            top, left = np.minimum(middle - side // 2, np.subtract(belt.unknown.shape, side)).clip(
                0
            )
            piece = _Belt(*(maps[top : top + side, left : left + side] for maps in belt))
            pixels, maps = composer.compose(piece.pixels, piece.unknown | piece.false)
            pixels_left -= piece.unknown.size
            targets = by_cell(cv2.resize(maps, None, fx=0.5, fy=0.5))
            # Most cells are plain belt, of which a few say all.
            middles = np.s_[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
            grey = cv2.cvtColor(cv2.resize(pixels, None, fx=0.5, fy=0.5), cv2.COLOR_RGB2GRAY)
            steps = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5)))[::2, ::2]
            weights = 0.3 + np.minimum(3 * (steps / (grey[::2, ::2] + 16.0)), 1.5)
            weights += 0.5 * (cv2.dilate(targets.max(axis=2), np.ones((3, 3))) > 0)
            weights = (weights + 2 * piece.false[middles]) * ~piece.unknown[middles]
            chances = weights * (STRIDE**2 * _CELLS / _PIXELS)
            cells = np.flatnonzero(rng.random(weights.shape) < chances)
            yield self._trunk.rows(pixels, cells), targets.reshape(-1, targets.shape[2])[cells]


def _first_examples(views: list[View], found: Found, marked: list[Example]) -> list[Example]:
    """Returns the boxed parts, and the single ones of each class that has no box."""
    boxed = {views[example.view].shot.label for example in marked}
    singles = shots.singles(views, found)
    others = [one for one in singles if views[one.view].shot.label not in {*boxed, None}]
    return marked * max(4, len(others) // (2 * len(marked))) + others if marked else singles


def _harvest(views: list[View], found: Found, first: list[Example]) -> list[Example]:
    """Returns single parts of about the first examples' sizes, each cut out along its edge."""
    if not first:
        return []
    low, high = np.quantile([_area(outline) for _, outline in first], [0.05, 0.95]) * (0.7, 1.3)
    rows = shots.singles(views, [[one for one in own if low < _area(one) < high] for own in found])
    examples = []
    for number, outline in rows[:: 1 + len(rows) // _MOST_EXAMPLES]:
        pixels = views[number].pixels
        snapped = outlines.snapped(pixels, placed(outline, pixels.shape))
        examples.append(Example(number, shots.shares(snapped, pixels.shape)))
    return examples


def _without_false(views: list[View], found: Found) -> Found:
    """Returns the outlines but for those in an empty shot or in a box that holds no part."""

    def is_false(view: View, outline: np.ndarray) -> bool:
        boxes, middle = map(view.corners, view.shot.false), outline.mean(axis=0)
        is_boxed = any((box[0] <= middle).all() and (middle <= box[2]).all() for box in boxes)
        return is_boxed or view.shot.holds_parts is False

    pairs = zip(views, found, strict=True)
    return [[outline for outline in own if not is_false(view, outline)] for view, own in pairs]


def _side(views: list[View], examples: list[Example]) -> int:
    """Returns the least size of a frame at which the small examples are large enough."""
    points = [outline * views[i].extent / max(views[i].extent) for i, outline in examples]
    points = [(shots.SIDE * outline).astype(np.float32) for outline in points]
    sizes = [(outlines.width(outline), _length(outline) + 1) for outline in points]
    scale = np.max((_WIDTH, _LENGTH) / np.quantile(sizes, 0.2, axis=0)) if sizes else 0
    most = max(max(view.pixels.shape) for view in views)
    return int(min(max(shots.SIDE * scale, LEAST_SIDE), most))


def _largest(views: list[View], found: Found) -> float:
    """Returns the area of a large single part of the largest class, in the frame's pixels."""
    areas: dict[str, list[float]] = {}
    for number, outline in shots.singles(views, found):
        if label := views[number].shot.label:
            areas.setdefault(label, []).append(_area(outline) * np.prod(views[number].extent))
    return max((float(np.quantile(own, 0.95)) for own in areas.values()), default=np.inf)


def _cut_edges(views: list[View], found: Found) -> np.ndarray:
    """Returns the edges that cut parts as they are photographed, or that parts always overhang."""
    pairs = list(zip(views, found, strict=True))
    photos = [one for view, own in pairs if view.shot.holds_parts for one in own]
    cuts = np.reshape(
        [*map(shots.is_cut, photos or [one for own in found for one in own])], (-1, 4)
    )
    return cuts.sum(axis=0) >= max(2, (_USUALLY_CUT if photos else 0.7) * len(cuts))


def _belt(views: list[View]) -> np.ndarray:
    return np.median([np.median(view.pixels[::8, ::8], axis=(0, 1)) for view in views], axis=0)


def _area(outline: np.ndarray) -> float:
    return cv2.contourArea(outline.astype(np.float32))


def _length(outline: np.ndarray) -> float:
    return max(cv2.minAreaRect(outline)[1])
