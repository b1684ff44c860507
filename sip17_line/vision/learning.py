"""Learns to find the parts of one scene, from its own frames.

1. The first examples are the parts that a person has boxed, or else those that stand out from the
   background and lie apart.
2. They are pasted on the frames, and the network learns to tell them from all else.
3. The frames hold parts that nobody has marked, which must not be learnt as belt. So whatever
   looks like a part is left out, and each round's finds decide that for the next, and add examples.
"""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np
import threadpoolctl

from sip17_line.vision import outlines, shots
from sip17_line.vision.background import Background
from sip17_line.vision.detector import LEAST_SIDE, Detector
from sip17_line.vision.pictures import fitted
from sip17_line.vision.shots import Example, Found, Shot, View, placed
from sip17_line.vision.training import Training
from sip17_line.vision.trunk import Trunk
from sip17_tfds.errors import DataError

__all__ = ["Shot", "learn", "sketch"]

_WIDTH, _LENGTH = 12, 30  # In the network's pixels, small parts are at least this wide and long.
_ROUNDS = 3
_MOST_EXAMPLES = 80
_FAINTEST_STRAY = 0.8  # The least `Blob.strength` of what is unexplained.
_SKETCH_SIDE = 352
_CHECK_SIDE = 160  # The background is kept at this size.
_USUALLY_CUT = 0.25  # A cut at an edge is usual if this share of the photos' parts shows it.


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
    small = background and background.resized(fitted(views[0].extent, _CHECK_SIDE))
    with threadpoolctl.threadpool_limits(1):  # More only wait for each other.
        training = Training(views, side, background, small, trunk or Trunk.pretrained(), seed)
        examples, doubted, norms = first, found, training.norms(first)
        for _ in range(_ROUNDS):
            network = training.train(examples, doubted, norms)
            found, doubted = (_without_false(views, f) for f in training.search(network, norms))
            examples = first + _harvest(views, found, first)
    large = [[one for one in own if _area(one) > 0.5 * norms.smallest] for own in found]
    largest = max(norms.largest, training.norms(examples).largest)
    return Detector(
        roi=np.array(roi, int),
        size=np.array(views[0].size if is_fixed else (), int),
        background=small,
        network=network,
        side=side,
        belt=_belt(views),
        norms=dataclasses.replace(norms, largest=largest),
        knows_all=bool(first) and any(view.shot.label for view in views),
        lane=_lane([one for own in large for one in own], small),
        strength=_stray_strength(views, found, small) if small else 0.0,
        cut_edges=_cut_edges(views, large),
        examples=len(examples),
    )


def sketch(given: Sequence[Shot], roi: Sequence[int] = ()) -> Detector:
    """Returns at once a detector that knows only the background of a fixed camera's shots."""
    views, _ = shots.views_of(given, roi)
    background = shots.background_of(views, side := min(_SKETCH_SIDE, max(views[0].pixels.shape)))
    return Detector(
        np.array(roi, int), np.array(views[0].size), background, side=side, belt=_belt(views)
    )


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
    rows = [row for row in rows if not any(_is_same(row, other) for other in first)]
    solid = [outlines.solidity(placed(outline, views[i].pixels.shape)) for i, outline in first]
    least, examples = np.quantile(solid, 0.25) - 0.03, []
    for number, outline in rows[:: 1 + len(rows) // (2 * _MOST_EXAMPLES)]:
        pixels = views[number].pixels
        rough = placed(outline, pixels.shape)
        snapped = outlines.snapped(pixels, rough)
        # Where the network and the picture's own edge agree, both are right.
        if outlines.solidity(snapped) > least and outlines.agreement(rough, snapped) > 0.8:
            examples.append(Example(number, shots.shares(snapped, pixels.shape)))
    return examples[:: 1 + len(examples) // _MOST_EXAMPLES]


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
    sizes = [(outlines.width(outline), outlines.length(outline)) for outline in points]
    scale = np.max((_WIDTH, _LENGTH) / np.quantile(sizes, 0.2, axis=0)) if sizes else 0
    most = max(max(view.pixels.shape) for view in views)
    return int(min(max(shots.SIDE * scale, LEAST_SIDE), most))


def _stray_strength(views: list[View], found: Found, background: Background) -> float:
    """Returns how strongly something must stand out to be more than this belt's own marks."""
    strongest = []
    for view, own in zip(views, found, strict=True):
        if own or not view.shot.holds_parts:  # Else what stands out is a part that was missed.
            points = [placed(outline, background.pixels.shape) for outline in own]
            strongest.append(
                max((b.strength for b in background.strays(view.pixels, points)), default=0)
            )
    return max(_FAINTEST_STRAY, 1.5 * float(np.quantile(strongest or [0], 0.95)))


def _is_same(one: Example, other: Example) -> bool:
    if one.view != other.view:
        return False
    middle = one.outline.mean(axis=0)
    return bool(
        (other.outline.min(axis=0) < middle).all() and (middle < other.outline.max(axis=0)).all()
    )


def _lane(parts: list[np.ndarray], background: Background | None) -> np.ndarray:
    if not background:
        return np.ones((1, 1), bool)
    shape = background.pixels.shape
    return background.lane(outlines.filled([placed(outline, shape) for outline in parts], shape))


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
