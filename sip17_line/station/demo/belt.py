"""A simulated belt with rendered parts under a camera, and a model that is fitted on its frames."""

import itertools
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from sip17_core.errors import UsageError
from sip17_line.capture.frames import Frame, Frames, Source
from sip17_line.exports.manifest import MANIFEST
from sip17_line.station.core.settings import Controls, Scene
from sip17_line.station.learning import fit_process
from sip17_tfds.rendered_parts.renderer import Renderer
from sip17_tfds.rendered_parts.shapes import KNOWN, UNKNOWN

_WIDTH, _HEIGHT, _PART = 400, 300, 140
_SPLITS = {"train": 40, "validation": 20, "test": 12}  # Frames of each part.
_NEW, _STRAYS = "Pulley", ("Spanner", "WingNut")
_RATE, _STEP = 15, 26  # Frames a second, and pixels a frame.
_GAPS = (10, 90)  # Pixels between the squares in which two parts lie.

_Placed = tuple[Image.Image, int, int]  # A part, with the left and the top of its square.


class Belt:
    """Parts lie on it at any angle, a little tilted, under an uneven lamp.

    Attributes:
        source: Its camera.
    """

    def __init__(self, controls: Controls) -> None:
        self._controls, self._rng = controls, np.random.default_rng(0)
        self._renderers: dict[str, Renderer] = {}
        y, x = np.ogrid[-1 : 1 : _HEIGHT * 1j, -1 : 1 : _WIDTH * 1j]
        self._lamp = (1 - 0.1 * (x**2 + y**2))[..., None].astype(np.float32)
        self._noise = 2.5 * self._rng.standard_normal((2 * _HEIGHT, _WIDTH, 1), np.float32)
        self.source = Source("the simulated belt", self._frames)

    def photo(self, name: str | None) -> bytes:
        """Returns a JPEG of the belt with one part anywhere on it, or with none."""
        left = int(self._rng.integers(6, _WIDTH - _PART - 6))
        pixels = self._pixels([self._placed(name, left)] if name else [], "normal")
        return Frame(pixels, 0).jpeg

    def _frames(self) -> Frames:
        rng = self._rng = np.random.default_rng()  # Never the frames that the model trained on.
        placed: list[_Placed] = []
        due = time.monotonic()
        while True:
            if (scene := self._controls.scene) != "stopped":
                placed = [(part, x + _STEP, y) for part, x, y in placed if x < _WIDTH]
            if not placed or placed[-1][1] > -_PART:
                name = rng.choice(_STRAYS if rng.random() < 0.01 else list(KNOWN))
                name = _NEW if scene == "new_part" and rng.random() < 0.4 else name
                left = (placed[-1][1] if placed else 0) - _PART - int(rng.integers(*_GAPS))
                placed.append(self._placed(name, left, 0.75 if scene == "camera_moved" else 1))
            pixels, due = self._pixels(placed, scene), max(due + 1 / _RATE, time.monotonic())
            yield Frame(pixels, due)

    def _placed(self, name: str, left: int, scale: float = 1) -> _Placed:
        part = self._render(name).resize((int(scale * _PART),) * 2)
        return part, left, int(self._rng.integers(6, _HEIGHT - _PART - 6))

    def _pixels(self, placed: Sequence[_Placed], scene: Scene) -> np.ndarray:
        belt = Image.new("RGB", (_WIDTH, _HEIGHT), (206, 216, 222))
        for part, left, top in placed:
            belt.paste(part, (left, top), part)
        pixels = cv2.cvtColor(np.asarray(belt), cv2.COLOR_RGB2BGR)
        if scene == "dirty_lens":
            pixels = cv2.GaussianBlur(pixels, (0, 0), 3)
        light = self._rng.uniform(0.98, 1.02) * (0.5 if scene == "dim_lamp" else 1)
        start = self._rng.integers(_HEIGHT)
        lit = pixels * (self._lamp * np.float32(light)) + self._noise[start : start + _HEIGHT]
        return lit.clip(0, 255).astype(np.uint8)

    def _render(self, name: str) -> Image.Image:
        if name not in self._renderers:
            self._renderers[name] = Renderer((KNOWN | UNKNOWN)[name], _PART)
        angles = (*self._rng.normal(0, 0.25, 2), self._rng.uniform(0, 2 * np.pi))
        pixels = self._renderers[name].render(self._rng, Rotation.from_euler("xyz", angles))
        opaque = (pixels != pixels[0, 0]).any(axis=-1)
        return Image.fromarray(np.dstack([pixels, opaque * np.uint8(255)]))


def prepare(belt: Belt, folder: Path) -> Path:
    """Returns the demo's export. The first time, it shoots the photos and fits a model."""
    export, photos, empty = folder / "fit" / "export", folder / "photos", folder / "empty"
    if (export / MANIFEST).exists():
        return export
    print("Rendering parts, and fitting a model on them. This happens once.", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    shots: list[tuple[Path, str | None]] = [(empty / f"{i}.jpg", None) for i in range(5)] + [
        (photos / split / name / f"{i}.jpg", name)
        for (split, count), name in itertools.product(_SPLITS.items(), KNOWN)
        for i in range(count)
    ]
    for path, name in shots:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(belt.photo(name))
    flags = [f"--background={empty}", f"--output_dir={export.parent}"]
    command = fit_process.command(str(photos.absolute()), *flags)
    # Where the backbone cannot be downloaded, the small model still can be trained.
    if subprocess.run(command).returncode and subprocess.run([*command, "--small"]).returncode:
        raise UsageError("The demo's model could not be fitted; the lines above say why.")
    return export
