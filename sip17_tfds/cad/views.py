"""Where a part lies before the camera in each of its renders."""

from typing import NamedTuple

import numpy as np

from sip17_tfds.cad.meshes import Mesh
from sip17_tfds.cad.scene import Range

# Steps of a sequence whose every beginning covers the unit cube evenly (Roberts's R5).
_STEPS = 1.1347241384 ** -np.array([4.0, 2, 3, 1, 5])
_RARE = 0.04
_NEARNESS = (0.05, 0.4)  # The part's length over the camera's distance.
_ROLL = 7.0  # Degrees. A part beside the middle of the picture is seen a little from the side.


class View(NamedTuple):
    """A camera that looks at the centre of mass, or several along a first axis.

    All vectors are in the mesh's own axes.
    """

    belt: np.ndarray  # Rows: to the right, away from the camera, and up from the belt.
    camera: np.ndarray  # Rows: to the right, down the picture, and along the line of sight.
    distance: np.ndarray  # In millimetres.

    def project(self, points: np.ndarray) -> np.ndarray:
        """Returns `[N, 3]` in the picture, `[..., N, 2]`, in millimetres at the centre of mass."""
        seen = points @ self.camera.swapaxes(-1, -2)
        return seen[..., :2] / (1 + seen[..., 2:] / self.distance[..., None, None])


def view(mesh: Mesh, tilt: Range, seed: int, number: int | np.ndarray) -> View:
    """Returns one or several of a seed's endless sequence of views."""
    start = np.random.default_rng([seed, 0]).random(len(_STEPS))
    pose, turn, lean, roll, near = ((start + np.multiply.outer(number, _STEPS)) % 1).T
    # A rare pose takes as many pictures to learn as a usual one, so it gets more than its share.
    shares = (mesh.poses.probability / np.sqrt(mesh.poses.probability.clip(_RARE))).cumsum()
    up = -mesh.poses.down[np.searchsorted(shares[:-1], pose * shares[-1])]
    across = np.cross(up, np.eye(3)[abs(up).argmin(axis=-1)])
    across /= np.linalg.norm(across, axis=-1, keepdims=True)
    belt = _turn(360 * turn, 0, 1) @ np.stack([across, np.cross(up, across), up], axis=-2)
    # Half a turn about the first axis looks straight down.
    looking = _turn(180 - np.interp(lean, (0, 1), tilt), 1, 2)
    camera = _turn(_ROLL * (2 * roll - 1), 0, 1) @ looking @ belt
    length = 2 * np.linalg.norm(mesh.corners, axis=1).max()
    distance = length / np.interp(near, (0, 1), _NEARNESS)
    return View(*(np.asarray(each, np.float32) for each in (belt, camera, distance)))


def _turn(degrees: np.ndarray, first: int, second: int) -> np.ndarray:
    """Returns rotations `[..., 3, 3]` from one axis towards another."""
    matrix = np.tile(np.eye(3), (*np.shape(degrees), 1, 1))
    matrix[..., first, first] = matrix[..., second, second] = np.cos(np.radians(degrees))
    matrix[..., second, first] = np.sin(np.radians(degrees))
    matrix[..., first, second] = -matrix[..., second, first]
    return matrix
