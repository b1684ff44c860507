"""How a part comes to rest on a flat belt.

A dropped part lands on a face of its convex hull, as often as that face's solid angle about the
centre of mass says. It then topples over edges until the centre lies above the face. A pose with a
high centre is easily shaken out again, so each is weighted by one over that height (the centroid
solid angle method: Ngoi, Lim and Lee, 1995).
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull


class Poses(NamedTuple):
    """Resting poses, the likeliest first."""

    down: np.ndarray  # [P, 3], the unit vector of the mesh that points into the belt.
    probability: np.ndarray  # [P]


def centre_of_mass(triangles: np.ndarray) -> np.ndarray:
    """Returns that of the solid within `[T, 3, 3]`, or that of the surface if it is open."""
    a, b, c = triangles.transpose(1, 0, 2).astype(float)
    areas, middles = np.cross(b - a, c - a), (a + b + c) / 3
    sizes = np.linalg.norm(areas, axis=1)
    surface = sizes @ middles / sizes.sum()
    # A closed surface encloses the same volume along each axis.
    along = (areas * (middles - surface)).sum(axis=0)
    is_open = np.linalg.norm(areas.sum(axis=0)) > 1e-3 * sizes.sum()
    if is_open or np.ptp(along) >= 0.05 * abs(along.mean()):
        return surface
    volumes = (areas * (middles - surface)).sum(axis=1)
    return surface + 0.75 * volumes @ (middles - surface) / volumes.sum()


def convex_hull(points: np.ndarray) -> ConvexHull:
    """Returns the hull of `[N, 3]`, which may lie in a plane."""
    points = points if len(points) > 3 else np.tile(points, (2, 1))
    nudge = np.random.default_rng(0).normal(0, 1e-5 * np.ptp(points, axis=0).max(), points.shape)
    return ConvexHull(points + nudge)


def poses(corners: np.ndarray) -> Poses:
    """Returns the poses of a hull with these corners `[N, 3]` about the centre of mass."""
    hull = convex_hull(corners)
    normals, heights = hull.equations[:, :3], abs(hull.equations[:, 3])
    faces = hull.points[hull.simplices]  # [F, 3, 3]

    a, b, c = (faces / np.linalg.norm(faces, axis=2, keepdims=True)).transpose(1, 0, 2)
    spread = 1 + (a * b + b * c + c * a).sum(axis=1)
    solid_angles = 2 * np.arctan2(abs((a * np.cross(b, c)).sum(axis=1)), spread)

    # Edge i lies opposite corner i, as Qhull's neighbour i does.
    start = np.roll(faces, -1, axis=1)
    inward = np.cross(normals[:, None], np.roll(faces, -2, axis=1) - start)
    inward *= np.sign((inward * (faces - start)).sum(axis=2, keepdims=True))
    inside = -(inward * start).sum(axis=2) / np.linalg.norm(inward, axis=2).clip(1e-30)
    own = np.arange(len(faces))
    ends = np.where(inside.min(axis=1) < 0, hull.neighbors[own, inside.argmin(axis=1)], own)
    for _ in range(len(faces).bit_length()):
        ends = ends[ends]

    weights = solid_angles / heights[ends].clip(1e-3 * heights.max())
    _, first, pose = np.unique(normals[ends].round(2) + 0.0, True, True, axis=0)
    probability = np.bincount(pose.ravel(), weights) / weights.sum()
    order = np.argsort(-probability, kind="stable")
    return Poses(normals[ends][first][order], probability[order])
