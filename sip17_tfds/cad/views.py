"""Where a part lies before the camera in each of its renders."""

from typing import NamedTuple

import numpy as np

from sip17_tfds.cad.meshes import Mesh
from sip17_tfds.cad.scene import Range

# Steps of a sequence whose every beginning covers the unit cube evenly (Roberts's R3).
_STEPS = 1.2207440846 ** -np.arange(1.0, 4.0)
_NEARNESS = (0.03, 0.35)  # The part's length over the camera's distance.
_ROLL = 4.0  # Degrees. A part beside the middle of the picture is seen a little from the side.


class View(NamedTuple):
    """A camera that looks at the centre of mass. All vectors are in the mesh's own axes."""

    belt: np.ndarray  # Rows: to the right, away from the camera, and up from the belt.
    camera: np.ndarray  # Rows: to the right, down the picture, and along the line of sight.
    distance: float  # In millimetres.

    def project(self, points: np.ndarray) -> np.ndarray:
        """Returns `[..., 3]` in the picture, `[..., 2]`, in millimetres at the centre of mass."""
        seen = points @ self.camera.T
        return seen[..., :2] / (1 + seen[..., 2:] / self.distance)


def view(mesh: Mesh, tilt: Range, seed: int, number: int) -> View:
    """Returns one of a seed's endless sequence of views."""
    pose, turn, lean = (np.random.default_rng([seed, 0]).random(3) + number * _STEPS) % 1
    rng = np.random.default_rng([seed, 1, number])
    up = -mesh.poses.down[np.searchsorted(mesh.poses.probability.cumsum()[:-1], pose)]
    across = np.cross(up, np.eye(3)[abs(up).argmin()])
    across /= np.linalg.norm(across)
    belt = _turn(2 * np.pi * turn) @ np.array([across, np.cross(up, across), up])
    angle = np.radians(tilt[0] + lean * (tilt[1] - tilt[0]))
    cos, sin = np.cos(angle), np.sin(angle)
    camera = _turn(np.radians(rng.normal(0, _ROLL))) @ [[1, 0, 0], [0, -cos, -sin], [0, sin, -cos]]
    length = 2 * np.linalg.norm(mesh.corners, axis=1).max()
    distance = float(length / rng.uniform(*_NEARNESS))
    return View(belt.astype(np.float32), (camera @ belt).astype(np.float32), distance)


def _turn(angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
