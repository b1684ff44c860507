"""Estimates a scene from crops of the line, whether or not their classes are known."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import threadpoolctl
from PIL import Image

from sip17_tfds.cad import doubts, matching
from sip17_tfds.cad.meshes import Mesh
from sip17_tfds.cad.scene import MAX_TILT, Framing, Range, Scene, check_camera
from sip17_tfds.cad.sightings import Sighting, empty_belt, sight

MOST_PHOTOS = 200

_BELTS = 32
_LEAST_OUTLINES, _LEAST_EXPLAINED = 3, 0.2
_USUAL_SPREAD = 0.05
_TRACED_SHADE = 0.075  # The usual `Sighting.shade` of a render with shadows as traced.
_TILT_RANGE, _GIVEN_TILT_RANGE = 10, 7  # Degrees to either side: a lens sees from many angles.
_USUAL_PIXELS = 120  # Along a middling part, where nothing tells the scale.

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A scene, and where it comes from.

    Attributes:
        scene: What to render.
        pixels_per_mm: The scale as given or found, or None where nothing tells it.
        camera_tilt: The same for the tilt.
        given: The names of those two that were given.
        photos: How many photos showed a part.
        warnings: What the user should check about the scene, as sentences.
        doubts: The same about the CAD files.
    """

    scene: Scene
    pixels_per_mm: float | None
    camera_tilt: float | None
    given: frozenset[str]
    photos: int
    warnings: tuple[str, ...]
    doubts: tuple[str, ...]

    def words(self) -> dict[str, str]:
        """Returns each finding as a user is told it."""
        scene, framing = self.scene, self.scene.framing
        words = {
            "Scale": self._told("pixels_per_mm", "pixels a millimetre"),
            "Camera tilt": self._told("camera_tilt", "degrees"),
            "Belt": "unknown, so each render has its own",
            "Crops": f"{'cut' if framing.own else 'square'} around the part",
        }
        if framing.resized_to:
            words["Scale"] = "none, since the crops were resized"
        if far_side := ("", "left", "bottom", "right")[scene.quarter_turns]:
            words["Camera tilt"] += f", looking towards the picture's {far_side}"
        if scene.belts:
            colour = np.mean([each.mean(axis=(0, 1)) for each in scene.belts], axis=0)
            code = bytes(colour.astype(np.uint8)).hex()
            words["Belt"] = f"about #{code}, from {len(scene.belts)} photos"
        if not (framing.own or framing.longer):
            words["Crops"] = "{:.0f}x{:.0f} pixels".format(*framing.pixels)
        return words

    def _told(self, name: str, unit: str) -> str:
        value, (low, high) = getattr(self, name), getattr(self.scene, name)
        if value is None:
            return f"unknown, so renders take {low:.3g} to {high:.3g} {unit}"
        return f"{value:.3g} {unit}, {'as given' if name in self.given else 'from the photos'}"


@threadpoolctl.threadpool_limits.wrap(limits=1, user_api="blas")  # More only wait for each other.
def estimate(
    meshes: Sequence[Mesh],
    photos: Sequence[Image.Image] = (),
    labels: Sequence[str | None] | None = None,
    pixels_per_mm: float | None = None,
    camera_tilt: float | None = None,
) -> Estimate:
    """Returns the scene that makes renders of the meshes look like the photos.

    Args:
        meshes: The parts. Any may be absent from the photos, and the photos may show others.
        photos: Crops with one part each, at the camera's own size. `MOST_PHOTOS` are used.
        labels: Each photo's class, or None. One without a mesh tells nothing of scale and tilt.
        pixels_per_mm: Settles the scale.
        camera_tilt: Settles the tilt, in degrees from straight down.
    """
    check_camera(pixels_per_mm, camera_tilt)
    given = {"pixels_per_mm": pixels_per_mm, "camera_tilt": camera_tilt}
    settled = frozenset(name for name, value in given.items() if value is not None)
    rows = evenly(range(len(photos)))
    seen = {row: shown for row in rows if (shown := sight(photos[row]))}
    whole = {row: each for row, each in seen.items() if each.is_whole}
    index = {None: -1} | {mesh.name: number for number, mesh in enumerate(meshes)}
    names = [None] * len(photos) if labels is None else labels
    classes = {row: index[names[row]] for row in whole if names[row] in index}
    sightings = list((whole or seen).values())

    scale, tilt, spread, warnings = pixels_per_mm, camera_tilt, _USUAL_SPREAD, []
    scene = Scene(_around(scale, spread) if scale else _guessed_scales(meshes, sightings))
    doubtful = list(doubts.of_meshes(meshes))
    if len(classes) >= _LEAST_OUTLINES:
        outlines = [whole[row].outline for row in classes]
        found = matching.match(meshes, outlines, list(classes.values()), scale, tilt)
        warnings = _poor_match(found, scale is not None)
        # A few chance likenesses say less than the photos' sizes do.
        if found.explained >= _LEAST_EXPLAINED:
            scale, tilt, spread = scale or found.pixels_per_mm, found.tilt, found.spread
            tilts = _tilts(tilt, _TILT_RANGE, *found.tilts)
            scene = Scene(_around(scale, spread), tilts, quarter_turns=found.quarter_turns)
            doubtful = list(doubts.given_photos(meshes, list(classes.values()), found))
        else:
            spread = np.inf
    elif len(photos) and len(settled) < 2:
        warnings = [
            f"Only {len(classes)} of the photos show a whole part that may have a CAD file, which "
            "is too few to find the scale and the tilt; add some, or give --pixels_per_mm and "
            "--camera_tilt."
        ]
    if camera_tilt is not None:
        scene = dataclasses.replace(scene, camera_tilt=_tilts(camera_tilt, _GIVEN_TILT_RANGE))
    if sightings:
        scene = _with_looks(scene, sightings, pixels_per_mm is None and spread > 0.1)
    if scene.framing.resized_to:
        scale, warnings, doubtful = None, [], list(doubts.of_meshes(meshes))
    return Estimate(scene, scale, tilt, settled, len(seen), tuple(warnings), tuple(doubtful))


def _around(scale: float, spread: float) -> Range:
    reach = 1.5 * max(spread, 0.04)
    return scale * math.exp(-reach), scale * math.exp(reach)


def _guessed_scales(meshes: Sequence[Mesh], sightings: Sequence[Sighting]) -> Range:
    lengths = [np.ptp(each.outline, axis=0).max() for each in sightings] or [_USUAL_PIXELS]
    return _around(float(np.median(lengths) / np.median([mesh.size[0] for mesh in meshes])), 0.27)


def _tilts(tilt: float, reach: float, *likely: float) -> Range:
    tilts = (tilt - reach, tilt + reach, *likely)
    return max(0.0, min(tilts)), min(MAX_TILT, max(tilts))


def _poor_match(found: matching.Match, is_scale_given: bool) -> list[str]:
    if found.explained < 0.5:
        fix = "check --pixels_per_mm" if is_scale_given else "give --pixels_per_mm"
        return [
            f"Only {found.explained:.0%} of the photos have the outline of a CAD file; check that "
            f"each shows one of these parts on a plain belt, and {fix}."
        ]
    if found.rival:
        return [
            f"The photos fit {found.rival:.3g} pixels a millimetre about as well as "
            f"{found.pixels_per_mm:.3g}; give --pixels_per_mm, or label a few photos."
        ]
    return []


def _with_looks(scene: Scene, sightings: list[Sighting], may_be_resized: bool) -> Scene:
    """Returns the scene with the belt, the colours, the framing and the camera of the photos."""
    # A small patch would be mirrored many times behind a large part.
    by_area = sorted(sightings, key=lambda each: each.photo.width * each.photo.height)
    larger = by_area[min(len(by_area) // 3, max(0, len(by_area) - _BELTS)) :]
    belts, noises = zip(*map(empty_belt, evenly(larger, _BELTS)), strict=True)
    noise, blur = float(np.median(noises)), float(np.median([each.blur for each in sightings]))
    shadow = float(np.clip(np.median([each.shade for each in sightings]) / _TRACED_SHADE, 0, 1.3))
    return dataclasses.replace(
        scene,
        belts=belts,
        colours=tuple(each.colour for each in sightings),
        framing=_framing(sightings, may_be_resized),
        shadow=(0.4 * shadow, 1.6 * shadow + 0.1),
        blur=(0.5 * blur, 1.1 * blur),
        noise=(0.3 * noise, noise),  # The belts bring their own.
    )


def _framing(sightings: list[Sighting], may_be_resized: bool) -> Framing:
    """Returns the simplest rule that gives the crops' sizes from the parts' boxes."""
    sizes = np.array([each.photo.size for each in sightings], float)  # [N, 2]
    boxes = np.array([np.ptp(each.outline, axis=0) for each in sightings], float)
    corners = np.array([each.outline.min(axis=0) for each in sightings])
    shift = _deviation((corners - (sizes - boxes) / 2) / (sizes - boxes).clip(4))
    usual, longer = np.median(sizes, axis=0), boxes.max(axis=1, keepdims=True)
    if len(sizes) > 1 and (sizes == usual).all(axis=1).mean() > 0.8:
        low, high = np.percentile(longer, [15, 85]).tolist()
        resized_to: Range | None = (low, high) if may_be_resized and high < 1.2 * low else None
        return Framing(0, 0, (usual[0], usual[1]), 0, shift, resized_to)

    is_square = (abs(sizes[:, 0] - sizes[:, 1]) <= 1).mean() > 0.8
    terms = [np.broadcast_to(x, boxes.shape).ravel() for x in (boxes * (not is_square), longer, 1)]
    shares = np.transpose(terms) / sizes.reshape(-1, 1)
    plain = float(np.median(sizes / (longer if is_square else boxes)))
    rule = start = np.array([0, plain, 0] if is_square else [plain, 0, 0])
    # Least absolute errors, held near a plain margin where the photos say little.
    prior = np.diag([0.3, 0.3, 0.3 / longer.mean()])
    for _ in range(10):
        weights = 1 / abs(shares @ rule - 1).clip(0.02)
        gram = shares.T @ (weights[:, None] * shares) + prior**2
        rule = start + np.linalg.solve(gram, shares.T @ (weights * (1 - shares @ start)))
    own, along, pixels = rule.tolist()
    return Framing(own, along, (pixels, pixels), _deviation(shares @ rule - 1), shift)


def _deviation(errors: np.ndarray) -> float:
    """Returns a standard deviation about 0 that a fifth of wild values do not change."""
    return float(np.percentile(abs(errors), 68))


def evenly(items: Sequence[T], most: int = MOST_PHOTOS) -> list[T]:
    """Returns up to `most` of the items, at even steps."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]
