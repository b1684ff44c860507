"""What an input gives the station, and what it is given."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Future
from time import monotonic
from typing import Literal

from PIL import Image

from sip17_line.exports.classifier import Part
from sip17_line.station.log import Record

Source = Literal["http", "watch", "camera", "trigger"]
# A camera's frame that gets no row in the log: it shows no part, or parts that are decided on
# other frames, or nobody had the time or a reason to look at it.
Passed = Literal["empty", "followed", "skipped", "unused"]


@dataclasses.dataclass(frozen=True)
class Frame:
    """A frame as it arrived.

    Attributes:
        source: Its input. With `camera`, it may show more parts than the one that is decided.
        data: Its file, which is what the log keeps.
        time: On `time.monotonic`'s clock. The deadline counts from it.
        part_id: The sender's name for it.
        path: Where its file lies, if anywhere.
        may_repeat: Whether its part may have been decided already, before a restart.
    """

    source: Source
    data: bytes = b""
    time: float = dataclasses.field(default_factory=monotonic)
    part_id: str | None = None
    path: str | None = None
    may_repeat: bool = False


@dataclasses.dataclass(frozen=True)
class Sight:
    """A decoded frame for onlookers, with the parts that the live model has judged in it."""

    frame: Frame
    picture: Image.Image
    parts: Sequence[Part] = ()


@dataclasses.dataclass(frozen=True)
class Trigger:
    """Asks the camera for the record of a frame that is taken after `time`."""

    part_id: str | None = None
    time: float = dataclasses.field(default_factory=monotonic)
    result: Future[Record] = dataclasses.field(default_factory=Future)
