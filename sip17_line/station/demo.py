"""A simulated belt with rendered parts, and a model that is fitted on its frames."""

import io
import itertools
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from scipy.spatial.transform import Rotation

from metrics.errors import UsageError
from sip17_line.exports.manifest import MANIFEST
from sip17_line.station import fit_process
from sip17_line.station.schemas import Controls, Scene
from sip17_line.station.station import Station
from sip17_tfds.rendered_parts.renderer import Renderer
from sip17_tfds.rendered_parts.shapes import KNOWN, UNKNOWN

_WIDTH, _HEIGHT, _PART = 400, 300, 140
_SPLITS = {"train": 40, "validation": 20, "test": 12}  # Frames of each part.
_NEW, _STRAYS = "Pulley", ("Spanner", "WingNut")
_SECONDS = 0.3  # Between frames.


class Belt:
    """Parts lie on it at any angle, a little tilted, under an uneven lamp."""

    def __init__(self, controls: Controls) -> None:
        self._controls, self._rng = controls, np.random.default_rng(0)
        self._renderers: dict[str, Renderer] = {}
        y, x = np.ogrid[-1 : 1 : _HEIGHT * 1j, -1 : 1 : _WIDTH * 1j]
        self._lamp = (1 - 0.1 * (x**2 + y**2))[..., None].astype(np.float32)
        self._noise = 2.5 * self._rng.standard_normal((2 * _HEIGHT, _WIDTH, 1), np.float32)

    def frame(self, parts: list[str], scene: Scene = "normal") -> bytes:
        """Returns a JPEG of the belt with up to two parts on it."""
        rng = self._rng
        belt = Image.new("RGB", (_WIDTH, _HEIGHT), (206, 216, 222))
        lane = _WIDTH // max(len(parts), 1)
        for i, name in enumerate(parts):
            part = self._render(name)
            if scene == "camera_moved":
                part = part.resize((int(0.75 * _PART),) * 2)
            left = i * lane + int(rng.integers(6, lane - _PART - 6))
            belt.paste(part, (left, int(rng.integers(6, _HEIGHT - _PART - 6))), part)
        if scene == "dirty_lens":
            belt = belt.filter(ImageFilter.GaussianBlur(3))
        light = rng.uniform(0.95, 1.05) * (0.5 if scene == "dim_lamp" else 1)
        start = rng.integers(_HEIGHT)
        pixels = np.asarray(belt) * (self._lamp * light) + self._noise[start : start + _HEIGHT]
        file = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=88)
        return file.getvalue()

    def run(self, station: Station, stop: threading.Event) -> None:
        """Sends frames to the station until `stop` is set."""
        rng = self._rng = np.random.default_rng()  # Never the frames that the model trained on.
        for number in itertools.count(station.status().decisions + 1):
            scene = self._controls.scene
            if stop.wait(_SECONDS):
                return
            if scene == "stopped":
                continue
            parts = rng.choice(list(KNOWN), rng.choice(3, p=(0.04, 0.94, 0.02))).tolist()
            if scene == "new_part" and rng.random() < 0.4:
                parts = [_NEW]
            elif rng.random() < 0.01:
                parts = [rng.choice(_STRAYS)]
            station.decide(self.frame(parts, scene), f"P-{number:06}")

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
    shots: list[tuple[Path, list[str]]] = [(empty / f"{i}.jpg", []) for i in range(5)] + [
        (photos / split / name / f"{i}.jpg", [name])
        for (split, count), name in itertools.product(_SPLITS.items(), KNOWN)
        for i in range(count)
    ]
    for path, parts in shots:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(belt.frame(parts))
    flags = [f"--background={empty}", f"--output_dir={export.parent}"]
    command = fit_process.command(str(photos.absolute()), *flags)
    # Where the backbone cannot be downloaded, the small model still can be trained.
    if subprocess.run(command).returncode and subprocess.run([*command, "--small"]).returncode:
        raise UsageError("The demo's model could not be fitted; the lines above say why.")
    return export
