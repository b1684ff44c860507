"""Three generated photo sets, each hard in a way of its own, with splits and unknown classes."""

import functools
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy import ndimage

from sip17_tfds.rendered_parts import shapes
from sip17_tfds.rendered_parts.renderer import Renderer

SIDE = 112
COUNTS = {"train": 60, "validation": 20, "test": 25, "ood": 25}
FONTS = sorted(Path(matplotlib.get_data_path(), "fonts/ttf").glob("DejaVuS[ae][nr][si]*[!y].ttf"))
# Grain along and across, in pixels; the number of pits; the number of scratches.
SURFACES = {
    "fine": (0.8, 0.8, 0, 0),
    "coarse": (2.0, 2.0, 0, 0),
    "brushed": (9.0, 0.7, 0, 0),
    "pitted": (0.8, 0.8, 14, 0),
    "scratched": (0.8, 0.8, 0, 4),
    "rolled": (6.0, 2.0, 0, 0),
    "blotchy": (4.0, 4.0, 0, 0),
    "brushed_pitted": (9.0, 0.7, 14, 0),
    "coarse_scratched": (2.0, 2.0, 0, 4),
}


@functools.cache
def renderer(name):
    return Renderer((shapes.KNOWN | shapes.UNKNOWN)[name], SIDE)


def part(name, rng):
    """A rendered part in any pose and tint."""
    return Image.fromarray(renderer(name).render(rng))


def surface(name, rng):
    """A metal surface under uneven light."""
    along, across, pits, scratches = SURFACES[name]
    sigma = np.array([along, across]) * rng.uniform(0.75, 1.3)
    grain = ndimage.gaussian_filter(rng.normal(size=(160, 160)), sigma)
    light = rng.uniform(90, 170) + np.linspace(-1, 1, 160) * rng.uniform(-25, 25)
    values = light + grain / grain.std() * rng.uniform(6, 20)
    image = Image.fromarray(values.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    for x, y in rng.uniform(20, 140, (pits, 2)):
        pen.circle((x, y), rng.uniform(1, 2.5), fill=int(rng.integers(30, 80)))
    for ends in rng.uniform(30, 130, (scratches, 4)):
        pen.line(ends.tolist(), fill=int(rng.integers(170, 230)))
    return image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR).crop((24, 24, 136, 136))


def stamp(name, rng):
    """An upright character, of which a turn or a mirror would make another."""
    image = surface("fine", rng)
    mask = Image.new("L", image.size)
    font = ImageFont.truetype(FONTS[rng.integers(len(FONTS))], int(rng.integers(50, 80)))
    ImageDraw.Draw(mask).text(tuple(rng.uniform(46, 66, 2)), name[-1], 255, font, anchor="mm")
    image.paste(int(rng.integers(0, 70)), mask=mask.rotate(rng.uniform(-12, 12)))
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.8)))


SETS = {
    "look_alike": (part, "Bolt Pin Pinion Gear Pulley Flange", "Fork Nut Spanner Cross"),
    "textures": (surface, " ".join(list(SURFACES)[:5]), " ".join(list(SURFACES)[5:])),
    "upright": (stamp, "6 9 b d p q", "8 h 2 a"),
}


def write(name, folder, seed=0):
    """Writes one of `SETS`."""
    draw, known, unknown = SETS[name]
    rng = np.random.default_rng(seed)
    for split, count in COUNTS.items():
        for label in (unknown if split == "ood" else known).split():
            (folder / split / label).mkdir(parents=True)
            for index in range(count):
                draw(label, rng).save(folder / split / label / f"{index}.png")
