"""The one record of each part: what the model said of it, and where it really went."""

import dataclasses
import enum
import time
from typing import Literal

from sip17_line.exports.classifier import Decision

Source = Literal["http", "watch", "camera", "trigger"]
Answer = Literal["class", "damaged", "not_ours", "unclear"]
Delivery = Literal["queued", "taken", "overrun"]
# A camera's frame that gets no record: it shows no part, or parts that are decided on other
# frames, or nobody had the time or a reason to look at it.
Passed = Literal["empty", "followed", "skipped", "unused"]


class Outcome(enum.StrEnum):
    """Where a part went. Only with `accept` is that its class's bin, and not a person."""

    ACCEPT = "accept"
    REJECT = "reject"
    LATE = "late"
    OVERRUN = "overrun"  # The PLC never heard of it, or was out of step when it did.
    SEVERAL = "several"  # One of several in a frame, for which a PLC gets a single result.
    ERROR = "error"
    WAITING = "waiting"  # For the PLC to take it, after which it has one of the others.
    # These two are a frame's, and no part's.
    EMPTY = "empty"
    MULTIPLE = "multiple"


OF_FRAMES = (Outcome.EMPTY, Outcome.MULTIPLE)
OF_PARTS = tuple(outcome for outcome in Outcome if outcome not in OF_FRAMES)


@dataclasses.dataclass(frozen=True)
class Arrival:
    """A picture as an input got it. Times are on `time.monotonic`'s clock.

    Attributes:
        source: Its input. With `camera`, it may show more parts than the one that is decided.
        data: Its file, which is what the store keeps.
        since: When its deadline began to run.
        part_id: The sender's name for it.
        path: Where its file lies, if anywhere.
        digest: With `part_id`, what tells a retry from another picture.
        taken: When it was taken, if that is known better than by `since`.
        place: Its part's place across and along the belt, if a track has shown that.
        is_out_of_step: Whether its part may be a repeat, long gone, or behind one that was missed.
    """

    source: Source
    data: bytes = b""
    since: float = dataclasses.field(default_factory=time.monotonic)
    part_id: str | None = None
    path: str | None = None
    digest: bytes | None = None
    taken: float | None = None
    place: tuple[float, float] | None = None
    is_out_of_step: bool = False

    def age_ms(self, now: float) -> int:
        """Returns how long ago it was taken."""
        return max(round(1000 * (now - (self.taken or self.since))), 0)


@dataclasses.dataclass(frozen=True)
class Review:
    """A person's answer. `audit` says that the part was drawn at random. `key` names the save."""

    answer: Answer
    label: str | None
    audit: bool
    key: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record(Decision):
    """A decision as the station logged it. `id` is null if it could not be recorded.

    `decision` is the model's, and `outcome` where the part really went. `bin` is 0 for all that
    goes to a person. Each of a frame's several `parts` has an `id` of its own, and that frame's as
    `frame`. `label` is what the class was called then, and `class_name` what it is called now.
    `age_ms` is the picture's age at the decision. `across` and `along` give the part's centre on
    the belt, as shares of the picture.
    """

    id: int | None
    time: str
    part_id: str | None = None
    has_image: bool = False
    review: Review | None = None
    frame: int | None = None
    parts: tuple["Record", ...] = ()
    source: Source | None = None
    bin: int | None = None
    late: bool = False
    plc: Delivery | None = None
    outcome: Outcome
    class_id: int | None = None
    class_name: str | None = None
    version: int | None = None
    threshold: float | None = None
    age_ms: int | None = None
    across: float | None = None
    along: float | None = None

    @property
    def rows(self) -> tuple["Record", ...]:
        """It and its several parts, each of which has a row in the log."""
        return self, *self.parts

    def routed(self, plc: Delivery | None, late: bool, overrun: bool = False) -> "Record":
        """Returns a record that the model's decision has given its bin, after these events."""
        is_shared = plc is not None and self.frame is not None
        if self.outcome in OF_FRAMES:
            outcome = self.outcome
        elif late or overrun:
            outcome = Outcome.LATE if late else Outcome.OVERRUN
        elif plc == "queued":
            outcome = Outcome.WAITING
        else:
            outcome = Outcome.SEVERAL if is_shared else self.outcome
        return dataclasses.replace(
            self,
            parts=tuple(part.routed(plc, late, overrun) for part in self.parts),
            bin=0 if late or overrun or is_shared else self.bin,
            late=late,
            plc=plc,
            outcome=outcome,
        )

    def stored(self, has_id: bool = True, has_image: bool = False) -> "Record":
        """Returns it as far as the store has taken it."""
        return dataclasses.replace(
            self,
            parts=tuple(part.stored(has_id, has_image) for part in self.parts),
            id=self.id if has_id else None,
            frame=self.frame if has_id else None,
            has_image=has_image,
        )
