"""What one photo shows: the part's outline, colour and shadow, the belt, blur and noise."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

_WORKING_SIDE = 256
_LEAST_PIXELS = 24
_SHADOW = 0.4  # How much a darker belt counts, beside a change of hue.
_MAD = 1.4826  # From a median absolute deviation to a standard deviation.


class Sighting(NamedTuple):
    """A part in a photo. Lengths are in the photo's pixels."""

    photo: Image.Image
    outline: np.ndarray  # [N, 2], the corners of the part's convex hull.
    is_whole: bool  # Whether it is clear of the photo's edges, or nearly.
    colour: tuple[int, int, int]
    blur: float
    shade: float  # How much darker the belt is close to the part, as a share.
    objects: np.ndarray  # uint8, 1 on all that is not belt. It may be smaller than the photo.


def sight(photo: Image.Image) -> Sighting | None:
    """Returns the largest thing that differs from the belt at the photo's rim, if there is one."""
    factor = -(-max(photo.size) // _WORKING_SIDE)
    pixels = np.asarray(photo.convert("RGB").reduce(factor))
    if min(pixels.shape[:2]) < 8:
        return None
    smooth = cv2.GaussianBlur(pixels, (0, 0), 0.8).astype(np.float32)
    rim = np.ones(pixels.shape[:2], bool)
    width = max(2, min(rim.shape) // 16)
    rim[width:-width, width:-width] = False
    belt = _plane(smooth, rim)

    change, along = smooth - belt, belt.mean(axis=(0, 1)) + 1
    along /= np.linalg.norm(along)
    brighter = change @ along
    hue = (np.square(change) @ np.ones(3, np.float32) - np.square(brighter)).clip(0)
    contrast = np.sqrt(hue + np.square(np.where(brighter < 0, _SHADOW, 1) * brighter))
    floor = 3 * float(np.median(contrast[rim])) + 4
    if (above := contrast[contrast > floor]).size < _LEAST_PIXELS:
        return None
    # An edge lies where half of the part's contrast is reached.
    level = max(floor, 0.5 * float(np.percentile(above, 70)))
    objects = (contrast > level).astype(np.uint8)

    # Closing joins what highlights have cut apart, and opening drops seams and dust.
    solid = cv2.morphologyEx(objects, cv2.MORPH_CLOSE, _disc(2))
    solid = cv2.morphologyEx(solid, cv2.MORPH_OPEN, _disc(1))
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(solid)
    if count < 2 or stats[1:, cv2.CC_STAT_AREA].max() < _LEAST_PIXELS:
        return None
    part = (pieces == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()).astype(np.uint8)
    hull = cv2.convexHull(cv2.findNonZero(part)).reshape(-1, 1, 2)
    outline = (hull + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).reshape(-1, 2) * factor
    is_whole = all(edge.mean() < 0.15 for edge in (part[0], part[-1], part[:, 0], part[:, -1]))
    red, green, blue = np.sqrt(np.square(smooth[part > 0]).mean(axis=0)).astype(int).tolist()
    blur = _blur(photo, part, factor)
    away = cv2.distanceTransform(1 - objects, cv2.DIST_L2, 3) * factor
    is_close = (away > 2 * factor + blur) & (
        away < 4 * factor + 0.06 * np.ptp(outline, axis=0).max()
    )
    shade = -float(brighter[is_close].sum() / (1 + (belt[is_close] @ along).sum()))
    return Sighting(photo, outline, is_whole, (red, green, blue), blur, shade, objects)


def empty_belt(seen: Sighting) -> tuple[np.ndarray, float]:
    """Returns the photo with its parts and their shadows painted out, and its noise."""
    pixels = np.asarray(seen.photo.convert("RGB"), np.float32)
    objects = cv2.morphologyEx(seen.objects, cv2.MORPH_OPEN, _disc(1))
    objects = cv2.resize(objects, seen.photo.size, interpolation=cv2.INTER_NEAREST)
    away = cv2.distanceTransform(1 - objects, cv2.DIST_L2, 3)
    reach = min(0.15 * np.ptp(seen.outline, axis=0).max(), np.percentile(away[away > 0], 60))
    is_clean = away >= reach
    plane = _plane(pixels, is_clean)
    weight = is_clean[..., None].astype(np.float32)
    around = [cv2.blur(x, (15, 15)) for x in ((pixels - plane) * weight, weight)]
    grain = (pixels - plane - around[0] / around[1][..., None].clip(1e-3)) * weight
    fine = (grain - cv2.blur(grain, (3, 3)))[is_clean]

    # The hole takes its grain from shifted copies of what is clean.
    filled, is_filled, rng = grain.copy(), is_clean.copy(), np.random.default_rng(0)
    for shift in (rng.random((12, 2)) * is_clean.shape).astype(int):
        new = np.roll(is_clean, shift, (0, 1)) & ~is_filled
        filled[new] = np.roll(grain, shift, (0, 1))[new]
        is_filled |= new
    own = (2 * away / max(reach, 1) - 2).clip(0, 1)[..., None]
    belt = own * pixels + (1 - own) * (plane + filled)
    return np.rint(belt).clip(0, 255).astype(np.uint8), _MAD * float(np.median(abs(fine)))


def _plane(pixels: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Returns the even slope of colour that fits most of the pixels at `where`."""
    rows, columns = (each[:: 1 + len(each) // 1000] for each in np.nonzero(where))
    places, values = np.stack([np.ones(len(rows)), rows, columns], axis=1), pixels[rows, columns]
    errors = abs(values - np.median(values, axis=0)).sum(axis=1)
    for _ in range(3):
        fits = errors <= 2.5 * np.median(errors)
        slopes = np.linalg.lstsq(places[fits], values[fits])[0].astype(np.float32)
        errors = abs(values - places @ slopes).sum(axis=1)
    down, across = (np.arange(side, dtype=np.float32)[:, None] for side in where.shape)
    return (slopes[0] + down * slopes[1])[:, None] + across * slopes[2]


def _blur(photo: Image.Image, part: np.ndarray, factor: int) -> float:
    """Returns the deviation of the Gaussian blur that would give the part's edge its slope."""
    grey = np.asarray(photo.convert("L"))
    edge = cv2.morphologyEx(part, cv2.MORPH_GRADIENT, _disc(1))
    rows, columns = (each * factor for each in np.nonzero(edge))
    window = np.ones((8 * factor + 1,) * 2, np.uint8)
    step = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, window)[rows, columns]
    slope = cv2.magnitude(*(cv2.Sobel(grey, cv2.CV_32F, *way) / 8 for way in ((1, 0), (0, 1))))
    steepest = cv2.dilate(slope, window)[rows, columns].clip(0.1)
    measured = np.median(step / steepest) / np.sqrt(2 * np.pi)
    return float(np.sqrt(max(measured**2 - 0.6, 0.1)))  # Sobel's operator blurs too.


def _disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
