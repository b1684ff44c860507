"""Composes 640x480 frames from photos of single parts, to measure the part finder.

python tests/benchmarks/frames.py PHOTOS CROPS_EXPORT FOLDER

PHOTOS has `train`, `validation` and `test` folders, and CROPS_EXPORT is its `sip17 fit`. FOLDER
gets the frames and their fit.

The belt has the photos' own backdrop colour and a grain that moves. Each frame has its own light
(up to a quarter brighter or dimmer, and uneven), sensor noise and JPEG artefacts.
"""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from sip17_line import Classifier
from sip17_tfds.files import find_images

WIDTH, HEIGHT = 640, 480
_Y, _X = np.meshgrid(np.linspace(-1, 1, HEIGHT), np.linspace(-1, 1, WIDTH), indexing="ij")
_Y, _X = _Y.astype(np.float32), _X.astype(np.float32)


def backdrop(pixels):
    return np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)


def pixels_of(path):
    with Image.open(path) as picture:
        picture.thumbnail((WIDTH - 40, HEIGHT - 40))
        return np.asarray(picture.convert("RGB"), np.float32)


class Composer:
    def __init__(self, train_paths, seed=0):
        self.rng = np.random.default_rng(seed)
        colours = [backdrop(pixels_of(path)) for path in train_paths[:: len(train_paths) // 40]]
        self.colour = np.minimum(np.median(colours, axis=0), 200).astype(np.float32)
        grain = Image.fromarray(self.rng.integers(0, 256, (HEIGHT, 2 * WIDTH), np.uint8))
        grain = np.asarray(grain.filter(ImageFilter.GaussianBlur(1.5)), np.float32)
        self.grain = 1 + 0.02 * (grain - grain.mean()) / grain.std()
        self.noise = 4 * self.rng.standard_normal((2 * HEIGHT, WIDTH, 3), np.float32)

    def frame(self, parts=(), cut=False):
        """Returns JPEG bytes with the parts side by side, or with one half outside."""
        rng = self.rng
        start = rng.integers(WIDTH)
        scene = np.repeat(self.grain[:, start : start + WIDTH, None], 3, axis=2)
        slack = WIDTH - 16 - sum(part.shape[1] for part in parts)
        left = 8
        for part in parts:
            height, width = part.shape[:2]
            left += rng.integers(slack // len(parts) + 1)
            top = rng.integers(8, HEIGHT - height - 7)
            edge = [np.minimum(np.arange(n), np.arange(n)[::-1]) for n in (height, width)]
            alpha = (np.minimum.outer(*edge) / 10).clip(0, 1)[..., None]
            place = scene[top : top + height, left : left + width]
            place += alpha * (part / backdrop(part) - place)
            if cut:
                scene = np.roll(scene, -(left + width // 2), axis=1)
                scene[:, WIDTH // 2 :] = self.grain[:, : WIDTH // 2, None]
            left += width
        tilt = rng.uniform(-0.08, 0.08, 2).astype(np.float32)
        light = (1 - 0.12 * (_X**2 + _Y**2)) * (1 + tilt[0] * _X + tilt[1] * _Y)
        start = rng.integers(HEIGHT)
        scene *= light[..., None] * (rng.uniform(0.75, 1.25) * self.colour)
        scene += self.noise[start : start + HEIGHT]
        file = io.BytesIO()
        Image.fromarray(scene.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=92)
        return file.getvalue()

    def pair(self, paths):
        """Returns a frame with two parts that fit side by side."""
        while True:
            parts = [pixels_of(paths[i]) for i in self.rng.integers(len(paths), size=2)]
            if sum(part.shape[1] for part in parts) <= WIDTH - 16:
                return self.frame(parts)


def main(photos, crops_export, folder):
    splits = {name: list(find_images(photos / name)) for name in ("train", "validation", "test")}
    composer, test = Composer(splits["train"]), splits["test"]
    framed = {
        path: (folder / "photos" / path.relative_to(photos)).with_suffix(".jpg")
        for paths in splits.values()
        for path in paths
    }
    for path, frame in [
        *((None, folder / "empty" / f"{i}.jpg") for i in range(5)),
        *framed.items(),
    ]:
        if not frame.exists():
            frame.parent.mkdir(parents=True, exist_ok=True)
            frame.write_bytes(composer.frame([pixels_of(path)] if path else []))
    flags = [f"--background={folder / 'empty'}", f"--output_dir={folder / 'fit'}"]
    subprocess.run(
        [sys.executable, "-m", "sip17_launch.main", "fit", folder / "photos", *flags], check=True
    )

    whole = Classifier.load(folder / "fit" / "export")
    print("| Test photos | Accuracy | Accepted |\n|---|---|---|")
    for name, rows in {
        "Crops": Classifier.load(crops_export).predict(test),
        "Composed frames": whole.predict([framed[path] for path in test]),
    }.items():
        right = np.mean(
            [row.label == path.parent.name for row, path in zip(rows, test, strict=True)]
        )
        print(f"| {name} | {right:.1%} | {np.mean([r.decision == 'accept' for r in rows]):.1%} |")
    for wanted, frames in {
        "empty": (composer.frame() for _ in range(300)),
        "multiple": (composer.pair(test) for _ in range(300)),
        "reject": (composer.frame([pixels_of(path)], cut=True) for path in test[::3]),
    }.items():
        found = [whole.decide(io.BytesIO(frame)).decision for frame in frames]
        print(f"{found.count(wanted)} of {len(found)} frames that should be {wanted} are")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
