"""What has arrived lately: whether parts are being judged, and what became of every frame."""

import collections
import dataclasses
import itertools
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

from sip17_line.exports.drift import Alarm
from sip17_line.reasons import Code
from sip17_line.station.core import clock
from sip17_line.station.core.records import Outcome, Record

IDLE_SECONDS = 30  # Without a part for this long, the line counts as standing still.
RECENT = 200

_FAILURES = ("error", "refused", "late")
_FAILURE_WINDOW, _FAILURES_RAISE, _FAILURES_CLEAR = 20, 5, 1
_LATE = "The result was not taken within --deadline_ms, and went to bin 0."
_RUNNING_WITHIN = 5  # This many frames in a row that cannot be judged end the state `running`.
_LATEST = 9


class _Event(NamedTuple):
    """What became of a frame. One that was turned away has no id."""

    time: str
    outcome: str
    reason: str | None
    id: int | None = None


_Item = TypeVar("_Item", Record, _Event)


@dataclasses.dataclass
class Memory:
    """What outlives a restart, beside the log. Times are as the store keeps them."""

    turned_away: list[_Event] = dataclasses.field(default_factory=list)
    last_frame: int | None = None
    last_outcome: int | None = None  # A camera's frames come also while the line stands still.
    last_part: int | None = None
    is_failing: bool = False
    empty_run: int = 0


@dataclasses.dataclass(frozen=True)
class Flow:
    """Whether parts are arriving and being judged.

    With `no_parts`, frames come, but are empty or cannot be judged. With `idle`, none come.
    `last_outcome` may also be `refused` or `no_model`, and `reason` then says why.
    """

    state: Literal["running", "no_parts", "idle"]
    last_frame: str | None
    last_part: str | None
    last_outcome: str | None
    reason: str | None


@dataclasses.dataclass(frozen=True)
class Recent:
    """The latest records, of which only the first can be empty, and counts of the last 200."""

    latest: list[Record]
    recent: dict[str, int]
    frames: dict[str, int]
    parts: dict[str, int]
    camera: dict[str, int]
    per_minute: float


class Activity:
    """Holds the newest of the log's records, so that Live goes on while the disk is full.

    Args:
        memory: From before this start.
        records: The log's last, the oldest first.
        empty_frames: How many in a row raise an alarm, or 0.
        silence_minutes: Likewise.
    """

    def __init__(
        self, memory: Memory, records: Sequence[Record], empty_frames: int, silence_minutes: float
    ) -> None:
        self._memory, self._empty_frames, self._silence = memory, empty_frames, silence_minutes
        events = sorted([*map(_event, records), *memory.turned_away], key=lambda each: each.time)
        self._events = collections.deque(events, RECENT)
        self._records = collections.deque((r for r in records if r.decision != "empty"), RECENT)
        self._newest = records[-1] if records else None
        self._frame_at, self._part_at, self._outcome_at = (
            clock.as_monotonic(stored)
            for stored in (
                memory.last_frame or 0,
                memory.last_part or 0,
                memory.last_outcome or clock.now(),
            )
        )
        self._part_times = collections.deque[float](maxlen=RECENT)
        self._passed = collections.deque[tuple[int, collections.Counter[str]]](maxlen=60)

    def decided(self, record: Record) -> None:
        """Takes in a frame's record."""
        self._add(_event(record))
        self._newest = record
        if record.decision != "empty":
            self._records.append(record)
        if record.decision not in ("empty", "error"):
            self._memory.last_part, self._part_at = self._memory.last_frame, self._frame_at
            self._part_times.extend([self._frame_at] * (len(record.parts) or 1))

    def revised(self, record: Record) -> None:
        """Takes in a recent record whose outcome has changed."""
        if self._newest and self._newest.id == record.id:
            self._newest = record
        _replace(self._records, record)
        _replace(self._events, _event(record))
        self._judge_failures()

    def turned_away(self, outcome: str, reason: str) -> None:
        """Takes in a frame that got no record: it was `refused`, or cut off as `late`."""
        self._add(_Event(clock.iso(clock.now()), outcome, reason))

    def passed(self, kind: str, frames: int) -> None:
        """Takes in a camera's frames that get no record."""
        self._memory.last_frame, self._frame_at = clock.now(), time.monotonic()
        if not self._passed or self._passed[-1][0] != int(self._frame_at):
            self._passed.append((int(self._frame_at), collections.Counter()))
        self._passed[-1][1][kind] += frames

    def flow(self) -> Flow:
        """Returns whether parts are arriving and being judged."""
        memory, newest = self._memory, self._last(_RUNNING_WITHIN)
        idle = time.monotonic() - IDLE_SECONDS
        is_judging = self._part_at > idle and len(_failed(newest)) < len(newest)
        return Flow(
            state="running" if is_judging else "no_parts" if self._frame_at > idle else "idle",
            last_frame=clock.iso(memory.last_frame) if memory.last_frame else None,
            last_part=clock.iso(memory.last_part) if memory.last_part else None,
            last_outcome=newest[0].outcome if newest else None,
            reason=newest[0].reason if _failed(newest[:1]) else None,
        )

    def alarms(self) -> list[Alarm]:
        """Returns what is wrong with the frames that arrive, or with their absence."""
        found = []
        if 0 < self._silence < (time.monotonic() - self._outcome_at) / 60:
            message = f"Nothing has come to be judged for over {self._silence:g} min"
            found.append(Alarm("silence", message, "Check the line, the camera and its link."))
        if self._memory.is_failing and (failed := _failed(last := self._last(_FAILURE_WINDOW))):
            message = f"{len(failed)} of the last {len(last)} frames could not be judged"
            message += " in time" if any(each.outcome == "late" for each in failed) else ""
            is_over = not _failed(last[: _FAILURE_WINDOW // 2])
            cause = "Recovering: the newest frames were judged." if is_over else failed[0].reason
            found.append(Alarm("refused", message, cause or "", recovering=is_over))
        if 0 < self._empty_frames <= (run := self._memory.empty_run):
            cause = "No part is found in them. Check the feeder, the trigger and the view."
            found.append(Alarm("empty", f"The last {run:,} frames were empty", cause))
        return found

    def recent(self) -> Recent:
        """Returns the latest records and their counts."""
        moment, records = time.monotonic(), list(self._records)
        minute = [each for each in self._part_times if each > moment - 60]
        span = max(moment - minute[0], 1) if len(minute) == RECENT else 60
        parts = [part.outcome.value for record in records for part in record.parts or [record]]
        empty = [self._newest] if self._newest and self._newest.decision == "empty" else []
        passed = (counts for second, counts in self._passed if second > moment - 60)
        return Recent(
            latest=[*empty, *reversed(records[-_LATEST:])][:_LATEST],
            recent=collections.Counter(record.decision for record in records),
            frames=collections.Counter(event.outcome for event in self._events),
            parts=collections.Counter(parts[-RECENT:]),
            camera=sum(passed, collections.Counter()),
            per_minute=60 * len(minute) / span,
        )

    def memory(self) -> Memory:
        """Returns what the next start is to be given."""
        turned_away = [event for event in self._events if event.id is None]
        return dataclasses.replace(self._memory, turned_away=turned_away)

    def _last(self, count: int) -> list[_Event]:
        return list(itertools.islice(reversed(self._events), count))

    def _add(self, event: _Event) -> None:
        memory = self._memory
        self._events.append(event)
        memory.last_frame = memory.last_outcome = clock.now()
        self._frame_at = self._outcome_at = time.monotonic()
        memory.empty_run = memory.empty_run + 1 if event.outcome == Outcome.EMPTY else 0
        self._judge_failures()

    def _judge_failures(self) -> None:
        least = _FAILURES_CLEAR + 1 if self._memory.is_failing else _FAILURES_RAISE
        self._memory.is_failing = len(_failed(self._last(_FAILURE_WINDOW))) >= least


def _event(record: Record) -> _Event:
    outcome: str = record.outcome.value
    if record.why and record.why.code == Code.NO_MODEL:  # It is no fault of the frame.
        outcome = "no_model"
    elif record.late and record.parts:
        outcome = "late"
    return _Event(record.time, outcome, _LATE if record.late else record.reason, record.id)


def _failed(events: Sequence[_Event]) -> list[_Event]:
    return [event for event in events if event.outcome in _FAILURES]


def _replace(items: collections.deque[_Item], new: _Item) -> None:
    for back, item in enumerate(reversed(items), 1):
        if item.id == new.id:
            items[-back] = new
            return
