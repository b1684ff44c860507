"""Casts rays at a part with Embree, for layers that hold no scale, colour or belt yet.

The light is a lamp of some width, an even sky, and what the belt throws back. Each pixel sends one
ray to the lamp and one to the sky. Their directions repeat in tiles of 4x4 pixels, so a blur over
one tile gives soft shadows without grain.
"""

import threading
from typing import NamedTuple

import cv2
import numpy as np

from sip17_tfds.cad import extra
from sip17_tfds.cad.meshes import Mesh
from sip17_tfds.cad.views import View

SIDE = 120  # Pixels along the longer side of the part's box.
RIM = 2  # Pixels around that box.
SHADOW_STEP, _SHADOW_RIM = 4, 40  # The shadow's pixel and its reach, in the part's pixels.

_METAL_SHARE = 0.2
_TILE = 4
_RANKS = np.array([0, 8, 2, 10, 12, 4, 14, 6, 3, 11, 1, 9, 15, 7, 13, 5])  # Bayer's order.
_RADII, _ANGLES = np.sqrt((_RANKS + 0.5) / _TILE**2), 2.39996 * _RANKS
_DISC = (_RADII * [np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)  # [2, 16]
_HEIGHTS = 1 - 2 * _RADII**2
_SPHERE = np.vstack([_DISC / _RADII * np.sqrt(1 - _HEIGHTS**2), _HEIGHTS]).astype(np.float32)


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
    """A lamp `[3, 1]` with 16 points `[3, 16]` on it, its share of the light, and the belt's albedo."""

    lamp: np.ndarray
    points: np.ndarray
    width: float
    share: float
    belt: float


class Tracer:
    """Makes a mesh's layers. Threads may share it."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._lock, self._scene = mesh, threading.Lock(), None
        # Rays leave a little above the surface, and more so where fine detail was merged.
        is_merged = len(mesh.triangles) < 0.9 * mesh.triangle_count
        self._lift = mesh.size[0] * (4e-3 if is_merged else 1e-3)

    def layers(self, view: View, rng: np.random.Generator) -> Layers:
        """Returns the part in a view, with a light and a finish of its own."""
        outline = view.project(self._mesh.corners)
        low, extent = outline.min(axis=0), np.ptp(outline, axis=0)
        scale = float(SIDE / extent.max())
        corner, size = low - RIM / scale, np.ceil(extent * scale).astype(int) + 2 * RIM
        light = _light(view, rng)
        part = self._part(view, light, _rays(view, corner, size, 1 / scale), size, rng)
        middle, size = corner + size / 2 / scale, (size + 2 * _SHADOW_RIM) // SHADOW_STEP
        rays = _rays(view, middle - size / 2 * SHADOW_STEP / scale, size, SHADOW_STEP / scale)
        return Layers(part, self._shadow(view, light, rays, size), scale)

    def _part(
        self,
        view: View,
        light: _Light,
        rays: np.ndarray,
        size: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Vectors are `[3, N]` here, which NumPy handles much faster than `[N, 3]`."""
        eye, up = -view.distance * view.camera[2][:, None], view.belt[2]
        # Single precision would lose the surface on the long way from the eye.
        starts = eye + rays * np.float32(view.distance - 2 * self._mesh.size[0]).clip(0)
        hits = self._cast(starts, rays, output=1)
        on = np.flatnonzero(hits["primID"] >= 0)
        rays, normals = rays.take(on, 1), self._mesh.normals.take(hits["primID"][on], 0).T.copy()
        normals *= -np.sign(_dot(normals, rays))  # Open meshes show their inside too.
        points = starts.take(on, 1) + rays * hits["tfar"][on] + self._lift * normals
        cell = on // size[0] % _TILE * _TILE + on % size[0] % _TILE

        def image(*rows: np.ndarray) -> np.ndarray:
            full = np.zeros((len(rows), size[0] * size[1]), np.float32)
            for target, row in zip(full, rows, strict=True):
                target[on] = row
            return full.reshape(-1, size[1], size[0])

        def blurred(rows: np.ndarray, blur) -> np.ndarray:  # type: ignore[no-untyped-def]
            return np.array([blur(plane).ravel()[on] for plane in image(*rows)]).reshape(
                len(rows), -1
            )

        # A unit normal plus a point on the unit sphere is distributed as diffuse light is.
        skyward = normals + 0.999 * _SPHERE.take(cell, 1)
        free = [self._is_free(points, way) for way in (light.points.take(cell, 1), skyward)]
        lit, sky, weight = blurred(
            np.array([*free, np.ones(len(on))]), lambda x: cv2.blur(x, (_TILE, _TILE))
        )
        lit, sky = lit / weight, sky / weight

        # No real edge is sharp, and a rounded one catches the light.
        rounding = rng.uniform(0.4, 0.8)
        normals = blurred(normals, lambda x: cv2.GaussianBlur(x, (3, 3), rounding))
        normals /= np.sqrt(_dot(normals, normals)) + 1e-6
        facing, rise = -_dot(normals, rays).clip(-1, 0), up @ normals
        lamp = light.share / float(up @ light.lamp) * lit
        around = (1 - light.share) * (1 + rise) / 2 + light.belt * (1 - rise) / 2
        diffuse = lamp * (light.lamp @ normals).clip(0) + sky * around

        mirrored = rays + 2 * facing * normals
        roughness = light.width**2 / 2 + rng.uniform(0.1, 0.4) ** 2
        glint = np.exp((light.lamp @ mirrored - 1) / roughness) / (2 * roughness)
        horizon = (0.5 + 2 * (up @ mirrored)).clip(0, 1)
        reflected = lamp * glint + sky * (horizon * (1 - light.share) + (1 - horizon) * light.belt)
        fresnel = 0.04 + 0.96 * np.square(np.square(1 - facing)) * (1 - facing)
        if rng.random() < _METAL_SHARE:
            polish = rng.uniform(0.4, 0.9)
            body, gloss = polish * reflected + (1 - polish) * diffuse, 0.3 * fresnel * reflected
        else:
            body, gloss = diffuse, rng.uniform(0.2, 1) * fresnel * reflected
        planes = image(np.full(len(on), 4), body, 0.6 * (1 - sky).clip(0), gloss)
        return cv2.merge([_encoded(plane) for plane in planes])

    def _shadow(self, view: View, light: _Light, rays: np.ndarray, size: np.ndarray) -> np.ndarray:
        eye, up = -view.distance * view.camera[2][:, None], view.belt[2]
        floor = (self._mesh.corners @ up).min() - self._lift
        points = eye + rays * (floor - up @ eye) / (up @ rays).clip(None, -0.02)
        rows, columns = np.divmod(np.arange(rays.shape[1]), size[0])
        # Four rays each, so 2x2 pixels hold all sixteen directions.
        cell = (rows % 2 * 8 + columns % 2 * 2 + np.array([[0], [1], [4], [5]])).ravel()
        skyward = view.belt.T @ np.vstack([_DISC, np.sqrt(1 - _RADII**2)])
        lit, sky = (
            self._is_free(np.tile(points, 4), ways.take(cell, 1)).reshape(4, size[1], -1).mean(0)
            for ways in (light.points, skyward)
        )
        shade = 1 - light.share * lit - (1 - light.share) * sky
        shade = cv2.GaussianBlur(shade, (3, 3), 0.85)
        fade = [np.minimum(np.arange(n), np.arange(n)[::-1]).clip(0, 4) / 4 for n in size]
        return _encoded(1 - shade * np.outer(fade[1], fade[0]))

    def _is_free(self, starts: np.ndarray, ways: np.ndarray) -> np.ndarray:
        return self._cast(starts, ways, query="OCCLUDED") < 0

    def _cast(self, starts: np.ndarray, ways: np.ndarray, **options: object):  # type: ignore[no-untyped-def]
        rays = [np.ascontiguousarray(each.T, np.float32) for each in (starts, ways)]
        with self._lock:
            if self._scene is None:
                scene = extra.module("embreex.rtcore_scene").EmbreeScene()
                extra.module("embreex.mesh_construction").TriangleMesh(scene, self._mesh.triangles)
                scene.run(*(each[:1] for each in rays))  # The first ray builds the tree.
                self._scene = scene
        return self._scene.run(*rays, **options)


def _light(view: View, rng: np.random.Generator) -> _Light:
    """Returns a lamp somewhere above the belt, and more often than not on the camera's side."""
    towards = view.belt[2] - rng.uniform(0, 1.5) * view.camera[2]
    lamp = towards / np.linalg.norm(towards) + rng.normal(0, 0.3, 2) @ view.belt[:2]
    lamp = (lamp / np.linalg.norm(lamp)).astype(np.float32)
    width = rng.uniform(0.15, 0.6)
    points = lamp[:, None] + width * view.belt[:2].T @ _DISC
    return _Light(lamp, points, width, rng.uniform(0.15, 0.65), rng.uniform(0.2, 0.8))


def _rays(view: View, corner: np.ndarray, size: np.ndarray, step: float) -> np.ndarray:
    """Returns unit vectors `[3, H * W]` from the eye through a grid in the picture."""
    x, y = (np.float32(corner[i] + step * (np.arange(size[i]) + 0.5)) for i in (0, 1))
    right, down, ahead = view.camera[:, :, None, None]
    rays = (right * x + (down * y[:, None] + ahead * view.distance)).reshape(3, -1)  # type: ignore[index]
    return rays / np.sqrt(_dot(rays, rays))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _encoded(light: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.sqrt(light.clip(0)), alpha=128)
