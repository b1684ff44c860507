"""What is known of a line: its camera, its belt, its parts' colours, and how crops are framed."""

import dataclasses
import hashlib
from typing import NamedTuple

import numpy as np

from sip17_tfds.errors import DataError

Range = tuple[float, float]

MAX_TILT = 80


class Framing(NamedTuple):
    """The size of a crop, from that of the part's box.

    Along each axis it is `own` times the box's side, plus `longer` times the box's longer side,
    plus `pixels`. So `Framing(0, 0, (640, 480), 0)` is a fixed size.
    """

    own: float = 1.3
    longer: float = 0.0
    pixels: tuple[float, float] = (0.0, 0.0)
    spread: float = 0.05  # The standard deviation of a side, as a share of it.
    shift: float = 0.1  # That of the part's place, as a share of the room around it.
    # For crops that were resized, which have no scale: the box's longer side in pixels.
    resized_to: Range | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """What renders imitate. Each render draws its own value from a range.

    Attributes:
        pixels_per_mm: The scale at the part.
        camera_tilt: Degrees from straight down.
        belts: Patches of the empty belt, uint8 `[H, W, 3]`; one pixel will do. Without any, each
            render has a plain belt of its own.
        colours: The parts' colours as photographed, RGB. Without any, all colours.
        framing: How a crop lies around its part.
        blur: The standard deviation of the lens's blur, in pixels.
        noise: That of the sensor's noise, in levels out of 255.
        shadow: How dark shadows on the belt are, where 1 is as traced.
        quarter_turns: Of the picture, anticlockwise. With none, the far side is at the top.
    """

    pixels_per_mm: Range
    camera_tilt: Range = (0.0, 50.0)
    belts: tuple[np.ndarray, ...] = ()
    colours: tuple[tuple[int, int, int], ...] = ()
    framing: Framing = dataclasses.field(default_factory=Framing)
    blur: Range = (0.4, 1.1)
    noise: Range = (0.5, 3.0)
    shadow: Range = (0.1, 1.2)
    quarter_turns: int = 0

    def __post_init__(self) -> None:
        for scale, tilt in zip(self.pixels_per_mm, self.camera_tilt, strict=True):
            check_camera(scale, tilt)

    @property
    def digest(self) -> str:
        """A hash of all its fields."""
        hasher = hashlib.sha256(repr(dataclasses.replace(self, belts=())).encode())
        for belt in self.belts:
            hasher.update(repr(belt.shape).encode() + belt.tobytes())
        return hasher.hexdigest()[:16]


def check_camera(pixels_per_mm: float | None, tilt: float | None) -> None:
    """Refuses a scale or a tilt that no camera has."""
    if pixels_per_mm is not None and not 0 < pixels_per_mm < np.inf:
        raise DataError(f"--pixels_per_mm={pixels_per_mm:g} is no scale; use a number above 0.")
    if tilt is not None and not 0 <= tilt <= MAX_TILT:
        raise DataError(
            f"--camera_tilt={tilt:g} is out of range; use 0 to {MAX_TILT} degrees from straight "
            "down."
        )
