"""What the camera shows to Teach, and what it takes from there. Neither knows the other."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

from sip17_line.capture.frames import Frame
from sip17_line.vision.detections import Detection
from sip17_line.vision.finder import Finder
from sip17_line.vision.sampling import Sample
from sip17_line.vision.scanner import Scanner
from sip17_line.vision.tracking import TrackedPart


@dataclasses.dataclass(frozen=True)
class Tracks:
    """What a `Scanner` made of a frame.

    Attributes:
        given: The finder that it was given, if any.
        used: The one that searched the frame.
        found: The parts in the frame.
        numbers: Each one's number, once it is decided.
        due: Those that are decided now.
    """

    given: Finder | None
    used: Finder | None
    found: Sequence[Detection]
    numbers: Sequence[int | None]
    due: Sequence[TrackedPart]


def track(scanner: Scanner, frame: Frame, finder: Finder | None, roi: Sequence[int]) -> Tracks:
    """Gives a scanner its next frame, and raises `DataError` where that does."""
    due = scanner.see(frame, finder, roi)
    return Tracks(finder, scanner.finder, scanner.found, scanner.numbers, due)


class Viewer(Protocol):
    """The camera's thread uses it."""

    @property
    def detector(self) -> Finder | None:
        """One that a person has put right, for a model that brings none."""

    @property
    def resets(self) -> int:
        """How often a person has said that the scene is to be learnt anew."""

    @property
    def region(self) -> Sequence[int]:
        """Where to look."""

    def see(self, frame: Frame, tracks: Tracks | None, sample: Sample) -> None:
        """Takes each frame, with the line's tracks if it follows parts. It must not wait."""
