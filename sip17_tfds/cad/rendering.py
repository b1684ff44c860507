"""Renders of many parts, on all cores. The costly step, tracing, is cached for each mesh."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sip17_core import files
from sip17_core.cores import CORES
from sip17_core.errors import InputError
from sip17_tfds.cad import views
from sip17_tfds.cad.compositing import Render, composite
from sip17_tfds.cad.meshes import Mesh
from sip17_tfds.cad.scene import Range, Scene
from sip17_tfds.cad.tracing import Layers, Tracer
from sip17_tfds.catalog import digest
from sip17_tfds.pixels import cache

VERSION = 4  # A change to the pictures needs a new one.
RENDERS = 150


def render(
    meshes: Sequence[Mesh],
    scene: Scene,
    count: int = RENDERS,
    seed: int = 0,
    cache_dir: Path | None = None,
    title: str = "Rendering",
) -> Iterator[list[Render]]:
    """Yields each mesh's renders in turn, so that only one part's are in memory.

    A render depends on its mesh, the scene, the seed and its number, and on nothing else. Renders
    of the same number share their light, colour and belt, so none of these is a cue for a class.

    Args:
        meshes: The parts.
        scene: What the renders imitate. Only another `camera_tilt` makes the cache useless.
        count: How many of each part.
        seed: For the poses, the light and all else.
        cache_dir: The folder in which `sip17_renders` is kept, if any.
        title: Of the progress bar, or "" for none.
    """
    total, disable = count * len(meshes), None if title else True
    # Embree, NumPy and OpenCV work without the interpreter lock, so threads fill the cores.
    pool = ThreadPoolExecutor(CORES)
    try:
        with tqdm(desc=title, total=total, unit=" renders", leave=False, disable=disable) as bar:
            for mesh in meshes:
                renderer, renders = Renderer(mesh, scene, seed, cache_dir), []
                for each in pool.map(renderer, range(count)):
                    renders.append(each)
                    bar.update()
                renderer.save()
                yield renders
    finally:
        pool.shutdown(cancel_futures=True)


class Renderer:
    """Gives one mesh's renders by their number. Threads may share it."""

    def __init__(self, mesh: Mesh, scene: Scene, seed: int, cache_dir: Path | None = None) -> None:
        self._mesh, self._scene, self._seed, self._tracer = mesh, scene, seed, Tracer(mesh)
        self._path = _path(cache_dir, mesh, scene.camera_tilt, seed) if cache_dir else None
        self._layers = _load(self._path) if self._path else {}
        self._stored = len(self._layers)

    def __call__(self, number: int) -> Render:
        if (layers := self._layers.get(number)) is None:
            view = views.view(self._mesh, self._scene.camera_tilt, self._seed, number)
            layers = self._tracer.layers(view, self._rng(2, number))
            if self._path:
                self._layers[number] = layers
        return composite(layers, self._scene, self._rng(3, number))

    def save(self) -> None:
        """Adds what was traced to the cache."""
        if not self._path or len(self._layers) == self._stored:
            return
        parts, shadows, scales = zip(*self._layers.values(), strict=True)
        arrays = {
            "numbers": list(self._layers),
            "scales": scales,
            "shapes": [(*a.shape[:2], *b.shape) for a, b in zip(parts, shadows, strict=True)],
            "parts": np.concatenate([each.ravel() for each in parts]),
            "shadows": np.concatenate([each.ravel() for each in shadows]),
        }
        try:
            files.write_npz(self._path, arrays, compress=False)
        except OSError as error:
            raise cache.unusable(self._path.parent, error) from error

    def _rng(self, step: int, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence([self._seed, step, number]))


def _path(cache_dir: Path, mesh: Mesh, tilt: Range, seed: int) -> Path:
    settings = digest(map(str, (VERSION, *map(float, tilt), seed)))
    return Path(cache_dir, "sip17_renders", f"{mesh.digest}_{settings}.npz")


def _load(path: Path) -> dict[int, Layers]:
    """Returns the cached layers by their number. A damaged file counts as none."""
    with contextlib.suppress(InputError, OSError, KeyError, ValueError):
        stored = files.read_npz(path)
        shapes = stored["shapes"]
        parts = np.split(stored["parts"], np.cumsum(4 * shapes[:, 0] * shapes[:, 1])[:-1])
        shadows = np.split(stored["shadows"], np.cumsum(shapes[:, 2] * shapes[:, 3])[:-1])
        rows = zip(
            stored["numbers"].tolist(), shapes, parts, shadows, stored["scales"], strict=True
        )
        return {
            number: Layers(part.reshape(*shape[:2], 4), shadow.reshape(shape[2:]), float(scale))
            for number, shape, part, shadow, scale in rows
        }
    return {}
