"""Cuts a part out of its frame, without its neighbours."""

import cv2
import numpy as np
from PIL import Image

from sip17_line.vision.detections import Box, Detection, with_margin


def cut_out(frame: Image.Image, found: Detection, region: Box) -> Image.Image:
    """Returns a part as it lies in the frame, with a margin."""
    box = with_margin(found.box, region)
    picture = frame.crop(box)
    if found.outline is not None and found.neighbours:
        _paint_out(picture, found.outline - box[:2], [one - box[:2] for one in found.neighbours])
    return picture


def _paint_out(picture: Image.Image, own: np.ndarray, neighbours: list[np.ndarray]) -> None:
    """Covers the neighbours and their shadows with the colour of the belt around the part."""
    step = 1 + max(picture.size) // 200
    small = np.asarray(picture.reduce(step))
    part, others = np.zeros((2, *small.shape[:2]), np.uint8)
    cv2.fillPoly(part, [own // step], 255)
    for outline in neighbours:
        cv2.fillPoly(others, [outline // step], 255)
    to_part, to_others = (cv2.distanceTransform(~m, cv2.DIST_L2, 3) for m in (part, others))
    rim = max(2, 0.05 * max(part.shape))
    cover = np.minimum(2 - to_others / rim, (to_part - to_others) / 2 + 0.5).clip(0, 1) * (
        part == 0
    )
    belt = small[(to_part >= min(rim, to_part.max())) & (to_others >= min(rim, to_others.max()))]
    colour = np.median(belt if len(belt) else small[0], axis=0)
    mask = Image.fromarray((255 * cover).astype(np.uint8))
    picture.paste(
        tuple(np.atleast_1d(colour).astype(int).tolist()),
        mask=mask.resize(picture.size, Image.Resampling.BILINEAR),
    )
