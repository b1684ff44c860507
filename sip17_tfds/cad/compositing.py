"""Gives a traced part a colour, lays it on the belt, and takes the photo."""

import colorsys
import functools
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from sip17_tfds.cad import tracing
from sip17_tfds.cad.scene import Framing, Scene
from sip17_tfds.cad.tracing import Layers

MAX_SIDE = 4096
_OTHER_COLOURS = 0.15  # The share of renders in a colour that no photo has shown.
_NOISE_SIDE = 256


class Render(NamedTuple):
    """An RGB picture as the line's camera would give it, and the part in it, bool `[H, W]`."""

    image: Image.Image
    silhouette: np.ndarray


def composite(layers: Layers, scene: Scene, rng: np.random.Generator) -> Render:
    """Returns a photo of the layers. Light adds up as the square of a pixel's value."""
    # Apart, so that the same seed gives every part the same belt and colour.
    for_belt, for_colour, for_frame, for_camera = rng.spawn(4)
    zoom = np.exp(rng.uniform(*np.log(scene.pixels_per_mm))) / layers.pixels_per_mm
    if scene.framing.resized_to:
        zoom = rng.uniform(*scene.framing.resized_to) / tracing.SIDE
    turned = (np.ascontiguousarray(np.rot90(each, scene.quarter_turns)) for each in layers[:2])
    layers = Layers(next(turned), next(turned), layers.pixels_per_mm)
    traced = np.array(layers.part.shape[1::-1])
    zoom = min(zoom, MAX_SIDE / 2 / traced.max())
    own = np.rint(traced * zoom).astype(int).clip(1)
    size, corner = _frame(own, (traced - 2 * tracing.RIM) * zoom, scene.framing, for_frame)
    belt = _belt(scene, size, for_belt)
    tint = np.square(np.array(cv2.mean(belt)[:3]) / 255)

    step = tracing.SHADOW_STEP * zoom
    x, y = corner + (own - 1 - step * (np.array(layers.shadow.shape[::-1]) - 1)) / 2
    matrix = np.array([[step, 0, x], [0, step, y]])
    depth = rng.uniform(*scene.shadow)
    shadow = cv2.addWeighted(layers.shadow, depth, layers.shadow, 0, 128 * (1 - depth))
    shadow = cv2.warpAffine(shadow, matrix, size.tolist(), borderValue=128)
    picture = cv2.multiply(belt, cv2.merge([shadow] * 3), scale=1 / 128)

    part = _painted(layers.part, _colour(scene, tint, for_colour), tint)
    part = _resized(part, own)
    low, high = corner.clip(0), np.minimum(corner + own, size)
    part = part[low[1] - corner[1] : high[1] - corner[1], low[0] - corner[0] : high[0] - corner[0]]
    place = np.s_[low[1] : high[1], low[0] : high[0]]
    behind = cv2.multiply(picture[place], cv2.merge([~part[..., 3]] * 3), scale=1 / 255)
    picture[place] = cv2.add(behind, cv2.cvtColor(part, cv2.COLOR_RGBA2RGB))
    silhouette = np.zeros(picture.shape[:2], bool)
    silhouette[place] = part[..., 3] > 127
    return Render(Image.fromarray(_photographed(picture, belt, scene, for_camera)), silhouette)


def _resized(part: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Returns RGBA at another size. An enlarged outline is smoothed, or its steps would show."""
    zoom = size.max() / max(part.shape[:2])
    if zoom < 1:
        return cv2.resize(part, size.tolist(), interpolation=cv2.INTER_AREA)
    inner, cover = cv2.resize(part, size.tolist()), cv2.GaussianBlur(part[..., 3], (3, 3), 0.8)
    cover, steep = cv2.resize(cover, size.tolist()), 1.2 * zoom
    cover = cv2.addWeighted(cover, steep, cover, 0, 127.5 * (1 - steep))
    return cv2.multiply(
        cv2.divide(inner, cv2.merge([inner[..., 3]] * 4), scale=255),
        cv2.merge([cover] * 4),
        scale=1 / 255,
    )


def _frame(
    own: np.ndarray, box: np.ndarray, framing: Framing, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the crop's width and height, and where the layers' corner lies in it."""
    size = framing.own * box + framing.longer * box.max() + framing.pixels
    is_square = not framing.own
    size = size * (1 + framing.spread * rng.normal(size=1 if is_square else 2).clip(-2, 2))
    size = np.rint(size).astype(int).clip(8, MAX_SIDE)
    share = (framing.shift * rng.normal(size=2)).clip(-0.5, 0.5)
    return size, np.rint((size - own) / 2 + share * (size - box).clip(0)).astype(int)


def _belt(scene: Scene, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns uint8 `[H, W, 3]`: a piece of a patch, which is mirrored where it ends."""
    if scene.belts:
        patch = scene.belts[rng.integers(len(scene.belts))]
    else:
        plain = colorsys.hsv_to_rgb(rng.random(), 0.6 * rng.random() ** 2, rng.uniform(30, 240))
        clouds = cv2.resize(rng.normal(1, 0.04, (4, 4)), (96, 96), interpolation=cv2.INTER_CUBIC)
        patch = cv2.convertScaleAbs(clouds[..., None] * plain)
    room = (np.array(patch.shape[1::-1]) - size).clip(0)
    x, y = (rng.random(2) * room).astype(int)
    patch = patch[y : y + size[1], x : x + size[0]]
    right, below = size - patch.shape[1::-1]
    return cv2.copyMakeBorder(patch, 0, below, 0, right, cv2.BORDER_REFLECT)


def _colour(scene: Scene, tint: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the part's mean light in each channel, which is never quite the belt's."""
    if scene.colours and rng.random() > _OTHER_COLOURS:
        seen = np.array(scene.colours[rng.integers(len(scene.colours))]) / 255
        return np.square(seen * rng.uniform(0.9, 1.1) * rng.uniform(0.96, 1.04, 3))
    while True:
        saturation = rng.uniform(0, 0.15) if rng.random() < 0.4 else rng.uniform(0.3, 0.95)
        colour = np.array(colorsys.hsv_to_rgb(rng.random(), saturation, rng.uniform(0.08, 0.9)))
        if abs(colour - np.sqrt(tint)).max() > 0.15:
            return np.square(colour)


def _painted(layers: np.ndarray, colour: np.ndarray, tint: np.ndarray) -> np.ndarray:
    """Returns uint8 RGBA, which is black where it is transparent."""
    light = cv2.LUT(layers, np.square(np.arange(256, dtype=np.float32) / 128))
    _, body, twice, gloss = cv2.mean(light, layers[..., 0].copy())
    # A white part is about as bright as a pale belt, and under a dark one the lamp is white.
    white = 0.6 * tint + 0.4 * tint.max() + max(0.0, 0.5 - tint.max())
    # The gloss mostly mirrors the belt, and may make up over half of a dark part's colour.
    shine = (0.9 * tint + 0.1 * white) * min(
        1.5, 0.6 * (colour.mean() + 0.004) / (gloss * white.mean() + 1e-6)
    )
    shine *= min(1.0, ((colour + 0.004) / (gloss * shine + 1e-6)).min())  # In each channel.
    rest = np.maximum(colour - gloss * shine, 0.3 * colour)
    albedo = (colour / white).clip(0, 0.9)
    paint = rest / (body + twice * albedo + 1e-6)
    matrix = np.zeros((4, 4))
    matrix[:3, 1:], matrix[3, 0] = np.transpose([paint, paint * albedo, shine]), 0.26
    return cv2.convertScaleAbs(cv2.sqrt(cv2.transform(light, matrix)), alpha=255)


def _photographed(
    picture: np.ndarray, belt: np.ndarray, scene: Scene, rng: np.random.Generator
) -> np.ndarray:
    """Returns the picture with a camera's blur, noise and exposure."""
    blur, noise, gain = rng.uniform(*scene.blur), rng.uniform(*scene.noise), rng.uniform(0.95, 1.05)
    if blur:
        # A real belt has been through the lens already, so only what was added to it is blurred.
        added = cv2.GaussianBlur(cv2.subtract(picture, belt, dtype=cv2.CV_16S), (0, 0), blur)
        picture = cv2.add(belt, added, dtype=cv2.CV_8U)
    x, y = rng.integers(_NOISE_SIDE // 2, size=2)
    height, width = picture.shape[:2]
    piece = _grain()[y : y + height, x : x + width]
    grain = cv2.copyMakeBorder(
        piece, 0, height - len(piece), 0, width - piece.shape[1], cv2.BORDER_WRAP
    )
    return cv2.addWeighted(picture, gain, grain, noise / 32, -4 * noise)


@functools.cache
def _grain() -> np.ndarray:
    """Returns noise of mean 128 and deviation 32, which is mostly grey and slightly coarse."""
    white = np.random.default_rng(0).normal(size=(_NOISE_SIDE, _NOISE_SIDE, 4))
    noise = cv2.GaussianBlur(white[..., :1] + 0.5 * white[..., 1:], (0, 0), 0.6)
    return (128.5 + 32 * noise / noise.std()).clip(0, 255).astype(np.uint8)
