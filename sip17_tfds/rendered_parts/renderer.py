"""A small renderer: a part is a dense cloud of surface points, drawn through a depth buffer."""

import itertools

import numpy as np
from scipy.spatial.transform import Rotation

from sip17_tfds.rendered_parts.shapes import Solid

_RADIUS = (0.36, 0.46)  # Of a part, as a share of the frame.
_MAX_OFFSET = 0.04
_INDEX_BITS = 22


class Renderer:
    """Draws one part on square RGB frames of one size. Safe to call from several threads."""

    def __init__(self, solid: Solid, side: int) -> None:
        self._side = side
        # Points about half a pixel apart leave no gaps in any pose.
        self._points, self._normals = _surface(solid, spacing=0.55 / (side * _RADIUS[1]))

    def render(self, rng: np.random.Generator, turn: Rotation | None = None) -> np.ndarray:
        """Returns uint8 `[side, side, 3]` in a random finish and light, and by default pose."""
        side = self._side
        # A normal quaternion makes all poses equally likely.
        turn = Rotation.from_quat(rng.standard_normal(4)) if turn is None else turn
        pose = turn.as_matrix().astype(np.float32)
        scale = side * rng.uniform(*_RADIUS)
        centre = side * (0.5 + rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, (3, 1)))

        # Unlike `@`, einsum starts no BLAS threads beside the ones that render.
        placed = np.einsum("ij,jn->in", pose * np.float32(scale), self._points)
        placed += centre.astype(np.float32)
        column, row = placed[:2].astype(np.int32).clip(0, side - 1)
        # With depth in the high bits, the largest key in a pixel names its nearest point.
        depth = ((placed[2] + side) * 64).astype(np.int64)
        keys = depth << _INDEX_BITS | np.arange(len(depth))
        nearest = np.full(side * side, -1)
        np.maximum.at(nearest, row * side + column, keys)
        covered = np.flatnonzero(nearest >= 0)
        visible = nearest[covered] & (2**_INDEX_BITS - 1)

        frame = np.full((side * side, 3), rng.uniform(0.85, 1), np.float32)
        frame[covered] = _shade(np.einsum("ij,nj->ni", pose, self._normals[visible]), rng)
        return (frame.clip(0, 1) * 255).astype(np.uint8).reshape(side, side, 3)


def _shade(normals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns Blinn-Phong colours `[N, 3]`. The tint is random, so it says nothing of the part."""
    light = np.array([*rng.uniform(-1, 1, 2), rng.uniform(0.5, 1.2)])
    light /= np.linalg.norm(light)
    halfway = light + np.array([0, 0, 1])
    halfway /= np.linalg.norm(halfway)
    diffuse = (normals * light).sum(axis=1, keepdims=True).clip(0)
    glint = (normals * halfway).sum(axis=1, keepdims=True).clip(0) ** 24
    finish = rng.uniform(0.3, 0.65) * rng.uniform(0.8, 1.2, 3)
    return finish * (rng.uniform(0.2, 0.4) + 0.7 * diffuse) + rng.uniform(0.05, 0.25) * glint


def _surface(solid: Solid, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns points `[3, N]` on a solid's surface and their unit normals `[N, 3]`."""
    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=3))).T  # [3, 8]
    cell = spacing * 2 ** np.ceil(np.log2(2.4 / spacing))
    points = np.zeros((3, 1))
    while cell > 1.5 * spacing:  # An octree: only cells near the surface are divided.
        cell /= 2
        points = (points[:, :, None] + cell * corners[:, None, :]).reshape(3, -1)
        distance = solid(*points)
        near = abs(distance) < (1.5 if cell > 1.5 * spacing else 0.6) * cell
        points, distance = points[:, near], distance[near]
    slope = np.array([solid(*(points + step[:, None])) - distance for step in 1e-4 * np.eye(3)])
    normals = slope / np.maximum(np.linalg.norm(slope, axis=0), 1e-12)
    points -= distance * normals
    return np.ascontiguousarray(points, np.float32), np.ascontiguousarray(normals.T, np.float32)
