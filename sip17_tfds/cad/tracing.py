"""Casts rays at a part with Embree, for layers that hold no scale, colour or belt yet.

The light is a lamp of some width, an even sky, and what the belt throws back. Each pixel sends a
ray to the lamp, one to the sky and one that is mirrored. The first two repeat their directions in
tiles of 4x4 pixels, so a blur over one tile gives soft shadows without grain.

Vectors are `[3, N]` here, which NumPy handles much faster than `[N, 3]`.
"""

import threading
from typing import Any, NamedTuple

import cv2
import numpy as np

from sip17_tfds.cad import extra
from sip17_tfds.cad.meshes import Mesh
from sip17_tfds.cad.views import View

SIDE = 120  # Pixels along the longer side of the part's box.
RIM = 2  # Pixels around that box.
SHADOW_STEP, _SHADOW_RIM = 5, 40  # The shadow's pixel and its reach, in the part's pixels.

_METAL_SHARE, _CLEAR_SHARE = 0.15, 0.1
_TILE = 4
_RANKS = np.array([0, 8, 2, 10, 12, 4, 14, 6, 3, 11, 1, 9, 15, 7, 13, 5], np.float32)  # Bayer's.
_RADII, _ANGLES = np.sqrt((_RANKS + 0.5) / _TILE**2), 2.39996 * _RANKS
_DISC = _RADII * [np.cos(_ANGLES), np.sin(_ANGLES)]  # [2, 16]
_SPHERE = np.vstack([2 * _DISC * np.sqrt(1 - _RADII**2), 1 - 2 * _RADII**2])
_DOME = np.vstack([_DISC, np.sqrt(1 - _RADII**2)])


class Layers(NamedTuple):
    """A lit part. Amounts of light are square roots, and 128 is as much as the open belt gets.

    Attributes:
        part: uint8 `[H, W, 4]`: 255 on the part; the light that takes the part's colour; the light
            that takes it twice, from the part's other faces; and the gloss, which takes none.
        shadow: uint8 `[h, w]`, the light on the belt around it, with the same middle.
        pixels_per_mm: The scale of `part`.
    """

    part: np.ndarray
    shadow: np.ndarray
    pixels_per_mm: float


class _Light(NamedTuple):
    lamp: np.ndarray  # [3], towards its middle.
    points: np.ndarray  # [3, 16], towards points on it.
    width: float  # Its radius, in radians.
    share: float  # Of the light on the belt. The rest is the sky's.
    belt: float  # How much the belt throws back.


class _Pixels(NamedTuple):
    """The pixels of a picture that show the part."""

    width: int
    height: int
    on: np.ndarray

    def image(self, values: np.ndarray | float) -> np.ndarray:
        full = np.zeros(self.height * self.width, np.float32)
        full[self.on] = values
        return full.reshape(self.height, self.width)

    def smoothed(self, values: np.ndarray | float, kernel: np.ndarray) -> np.ndarray:
        return cv2.sepFilter2D(self.image(values), -1, kernel, kernel).ravel()[self.on]


class Tracer:
    """Makes a mesh's layers. Threads may share it."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._lock = mesh, threading.Lock()
        self._scene: Any = None
        # Rays leave a little above the surface, and more so where fine detail was merged.
        is_merged = len(mesh.triangles) < 0.9 * mesh.triangle_count
        self._lift = mesh.size[0] * (4e-3 if is_merged else 1e-3)

    def layers(self, view: View, rng: np.random.Generator) -> Layers:
        """Returns the part in a view, with a light and a finish of its own."""
        outline = view.project(self._mesh.corners)
        extent = np.ptp(outline, axis=0)
        middle, scale = outline.min(axis=0) + extent / 2, float(SIDE / extent.max())
        size, light = np.ceil(extent * scale).astype(int) + 2 * RIM, _light(view, rng)
        part = self._part(view, light, _rays(view, middle, size, 1 / scale), rng)
        size = (size + 2 * _SHADOW_RIM) // SHADOW_STEP
        shadow = self._shadow(view, light, _rays(view, middle, size, SHADOW_STEP / scale))
        return Layers(part, shadow, scale)

    def _part(
        self, view: View, light: _Light, grid: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        rays, up = grid.reshape(3, -1), view.belt[2]
        # Single precision would lose the surface on the long way from the eye.
        starts = _eye(view) + rays * max(0, float(view.distance) - 2 * self._mesh.size[0])
        on, points, normals = self._hits(starts, rays)
        rays, points = rays.take(on, 1), points + self._lift * normals
        pixels = _Pixels(grid.shape[2], grid.shape[1], on)

        cell = on // pixels.width % _TILE * _TILE + on % pixels.width % _TILE
        # A unit normal plus a point on the unit sphere is distributed as diffuse light is.
        ways = light.points.take(cell, 1), normals + 0.999 * _SPHERE.take(cell, 1)
        tile = np.ones(_TILE, np.float32)
        weight = pixels.smoothed(1, tile)
        lit, sky = (pixels.smoothed(self._is_free(points, way), tile) / weight for way in ways)
        is_open = self._is_free(points, rays - 2 * _dot(normals, rays) * normals)

        # No real edge is sharp, and a rounded one catches the light.
        rounding = cv2.getGaussianKernel(3, rng.uniform(0.4, 0.7), cv2.CV_32F)
        normals = np.array([pixels.smoothed(row, rounding) for row in normals]).reshape(3, -1)
        normals /= np.sqrt(_dot(normals, normals)) + 1e-6
        facing, rise = -_dot(normals, rays).clip(-1, 0), up @ normals
        lamp = light.share / float(up @ light.lamp) * lit
        around = (1 - light.share) * (1 + rise) / 2 + light.belt * (1 - rise) / 2
        body = lamp * (light.lamp @ normals).clip(0) + sky * around

        mirrored, roughness = rays + 2 * facing * normals, rng.uniform(0.05, 0.3)
        blur = light.width**2 / 2 + roughness**2
        glint = lamp * np.exp((light.lamp @ mirrored - 1) / blur) / (2 * blur + 0.1)
        below = (0.5 - 2 * (up @ mirrored)).clip(0, 1)
        seen = (1 - 2 * roughness) * pixels.smoothed(is_open, rounding) + 2 * roughness * sky
        reflected = glint + seen * (below * light.belt + (1 - below) * (1 - light.share) / 2)
        fresnel = 0.04 + 0.96 * np.square(np.square(1 - facing)) * (1 - facing)
        gloss, finish = rng.uniform(0.5, 2) * fresnel * reflected, rng.random()
        if finish < _METAL_SHARE:
            body += rng.uniform(0.4, 0.9) * (reflected - body)
        elif finish > 1 - _CLEAR_SHARE:
            through = self._through(points - 3 * self._lift * normals, rays - 0.2 * normals)
            body += rng.uniform(0.6, 0.9) * (pixels.smoothed(through, rounding) - body)
        planes = map(pixels.image, (4, body, 0.6 * (1 - sky), gloss))
        return cv2.merge([_encoded(plane) for plane in planes])

    def _through(self, starts: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """Returns the belt's light through a clear part. Faces that a ray grazes take the most."""
        left, which = np.ones(rays.shape[1], np.float32), np.arange(rays.shape[1])
        rays = rays / np.sqrt(_dot(rays, rays))
        for _ in range(3):
            on, points, normals = self._hits(starts, rays)
            which, rays, starts = which[on], rays.take(on, 1), points - 2 * self._lift * normals
            left[which] *= 0.25 - 0.7 * _dot(normals, rays)
        return left

    def _shadow(self, view: View, light: _Light, grid: np.ndarray) -> np.ndarray:
        rays, up, (height, width) = grid.reshape(3, -1), view.belt[2], grid.shape[1:]
        drop = (self._mesh.corners @ up).min() - self._lift - up @ _eye(view)
        points = np.tile(_eye(view) + rays * drop / (up @ rays).clip(None, -0.02), 4)
        rows, columns = np.divmod(np.arange(height * width), width)
        # Four rays each, so 2x2 pixels hold all sixteen directions.
        cell = (rows % 2 * 8 + columns % 2 * 2 + np.array([[0], [1], [4], [5]])).ravel()
        lit, sky = (
            self._is_free(points, ways.take(cell, 1)).reshape(4, height, width).mean(axis=0)
            for ways in (light.points, view.belt.T @ _DOME)
        )
        shade = cv2.GaussianBlur(1 - light.share * lit - (1 - light.share) * sky, (3, 3), 0.85)
        fade = [np.minimum(np.arange(n), np.arange(n)[::-1]).clip(0, 3) / 3 for n in shade.shape]
        return _encoded(1 - shade * np.outer(*fade))

    def _hits(self, starts: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns which rays hit, where, and the normals on their side: a mesh may be open."""
        hits = self._cast(starts, rays, output=1)
        on = np.flatnonzero(hits["primID"] >= 0)
        rays, normals = rays.take(on, 1), self._mesh.normals.take(hits["primID"][on], 0).T.copy()
        normals *= -np.sign(_dot(normals, rays))
        return on, starts.take(on, 1) + rays * hits["tfar"][on], normals

    def _is_free(self, starts: np.ndarray, rays: np.ndarray) -> np.ndarray:
        return self._cast(starts, rays, query="OCCLUDED") < 0

    def _cast(self, starts: np.ndarray, rays: np.ndarray, **options: object) -> Any:
        with self._lock:
            if self._scene is None:
                scene = extra.module("embreex.rtcore_scene").EmbreeScene()
                extra.module("embreex.mesh_construction").TriangleMesh(scene, self._mesh.triangles)
                scene.run(*np.ones((2, 1, 3), np.float32))  # The first ray builds the tree.
                self._scene = scene
        pair = (np.stack(list(each), axis=1, dtype=np.float32) for each in (starts, rays))
        return self._scene.run(*pair, **options)


def _light(view: View, rng: np.random.Generator) -> _Light:
    """Returns a lamp somewhere above the belt, and more often than not on the camera's side."""
    towards = view.belt[2] - rng.uniform(0, 4) * view.camera[2]
    lamp = towards / np.linalg.norm(towards) + rng.normal(0, 0.25, 2) @ view.belt[:2]
    lamp = (lamp / np.linalg.norm(lamp)).astype(np.float32)
    width = rng.uniform(0.1, 0.5)
    points = lamp[:, None] + width * view.belt[:2].T @ _DISC
    return _Light(lamp, points, width, rng.uniform(0.25, 0.8), rng.uniform(0.4, 1.3))


def _eye(view: View) -> np.ndarray:
    return -view.distance * view.camera[2][:, None]


def _rays(view: View, middle: np.ndarray, size: np.ndarray, step: float) -> np.ndarray:
    """Returns unit vectors `[3, H, W]` from the eye through a grid in the picture."""
    x, y = (
        (centre + step * (np.arange(count) - (count - 1) / 2)).astype(np.float32)
        for centre, count in zip(middle, size, strict=True)
    )
    right, down, ahead = view.camera[:, :, None, None]
    rays = right * x + (down * y[:, None] + ahead * view.distance)
    return rays / np.sqrt(_dot(rays, rays))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _encoded(light: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.sqrt(light.clip(0)), alpha=128)
