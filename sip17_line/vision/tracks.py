"""One part as it is followed from frame to frame."""

import dataclasses
import enum

import cv2
import numpy as np

from sip17_line.capture.frames import Frame
from sip17_line.vision import crops, matching
from sip17_line.vision.detections import Detection
from sip17_line.vision.matching import longer_side

CONFIRMED = 3  # Sightings that tell a part from a flicker.
STILL = 0.006  # Of the view's longer side: how far a box at rest may wander.
REST_SECONDS = 0.4

_MOST_VIEWS = 5
_ALIKE = 0.6  # The correlation between two thumbnails of one part at rest.


@dataclasses.dataclass(frozen=True, eq=False)
class Observation:
    """A part as one frame shows it."""

    frame: Frame
    found: Detection

    def cut_out(self) -> Frame:
        """Returns the part with a margin, as a photo of it alone would show it."""
        picture = self.frame.picture
        pixels = np.asarray(crops.cut_out(picture, self.found, (0, 0, *picture.size)))
        return dataclasses.replace(
            self.frame, pixels=pixels[..., ::-1] if pixels.ndim == 3 else pixels
        )


class State(enum.Enum):
    """How far a track has come."""

    TENTATIVE = enum.auto()
    CONFIRMED = enum.auto()
    DECIDED = enum.auto()


@dataclasses.dataclass(eq=False)
class Track:
    """One part.

    Attributes:
        box: Where it is thought to be.
        velocity: In pixels a second.
        anchor: The box from which it has not moved, and since when.
        doubts: Frames that showed it as a piece of another part, or did not show it.
        cut: The sides of its box that the view's edge hid when it was last seen.
        travel: How far it has come since it was first seen, and `followed` until it was last seen.
        hits: Frames that showed it, and `whole` those with no flaw or cut.
        misses: Frames since the last of those.
        look: A thumbnail of it at rest.
    """

    box: np.ndarray
    velocity: np.ndarray
    anchor: tuple[np.ndarray, float]
    doubts: int = 0
    state: State = State.TENTATIVE
    number: int | None = None
    cut: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(4, bool))
    travel: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    followed: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    views: list[Observation] = dataclasses.field(default_factory=list)
    hits: int = 0
    whole: int = 0
    misses: int = 0
    seen_at: float = 0.0
    rests: bool = False
    look: np.ndarray | None = None

    def add(self, sight: Observation, view: np.ndarray) -> None:
        """Takes in a sighting."""
        box, frame = np.array(sight.found.box, float), sight.frame
        self.box, self.cut, self.followed = box, matching.cuts(box, view), self.travel
        self.hits, self.misses, self.seen_at = self.hits + 1, 0, frame.time
        self.whole += not any(faults(sight))
        # One side of each axis is enough, since a shadow comes and goes on the other.
        wander = np.where(self.cut & ~self.cut[[2, 3, 0, 1]], np.inf, abs(box - self.anchor[0]))
        if np.minimum(wander[:2], wander[2:]).max() > STILL * longer_side(view):
            self.anchor, self.look = (box, frame.time), None
        self.rests = frame.time - self.anchor[1] >= REST_SECONDS
        if self.rests:
            if self.look is not None and not self.looks_as_before(frame):
                self.state, self.number = State.CONFIRMED, None  # Another is in its place.
            self.look = _thumbnail(frame, self.anchor[0])
        if self.state == State.TENTATIVE and self.hits >= CONFIRMED and self.hits > self.doubts:
            self.state = State.CONFIRMED
        if self.state != State.DECIDED:
            self.views.append(sight)
            if len(self.views) > _MOST_VIEWS:
                self.views.remove(max(self.views[:-1], key=faults))

    def looks_as_before(self, frame: Frame) -> bool:
        """Returns whether the place where it rested still shows it."""
        return self.look is not None and _thumbnail(frame, self.anchor[0]) @ self.look > _ALIKE


def faults(sight: Observation) -> tuple[bool, bool]:
    """Returns whether a view is flawed, and whether it is cut. The least is the best."""
    return bool(sight.found.flaw), sight.found.is_cut


def _thumbnail(frame: Frame, box: np.ndarray) -> np.ndarray:
    """Returns a box and its surroundings as a unit vector, which the light does not change."""
    margin = 0.1 * longer_side(box) * np.array([-1, -1, 1, 1])
    left, top, right, bottom = (box + margin).clip(0).astype(int)
    step = 1 + min(right - left, bottom - top) // 48
    pixels = frame.pixels[top : bottom + 1 : step, left : right + 1 : step]
    small = cv2.resize(pixels, (12, 12), interpolation=cv2.INTER_AREA).ravel().astype(float)
    return (small - small.mean()) / (np.linalg.norm(small - small.mean()) + 1e-9)
