"""What has arrived lately: whether parts are being judged, and what became of every frame."""

import collections
import dataclasses
import threading
import time
from typing import Any

from sip17_line.exports.drift import Alarm
from sip17_line.station.log import Record, iso, now, outcome
from sip17_line.station.schemas import Flow

IDLE_SECONDS = 30  # Without a part for this long, the line counts as standing still.
RECENT = 200
NO_MODEL = "there is no model yet"

_FAILURES = ("error", "refused", "late")
_FAILURE_WINDOW, _FAILURES_RAISE, _FAILURES_CLEAR = 20, 5, 1
_LATE = "The result came after --deadline_ms, and went to bin 0."
_FROZEN_RUN = 20
_RUNNING_WITHIN = 5  # This many frames in a row that cannot be judged end the state `running`.


@dataclasses.dataclass
class _Seen:
    """What outlives a restart. Times are in milliseconds."""

    outcomes: list[str] = dataclasses.field(default_factory=list)
    last_frame: int | None = None
    last_outcome: int | None = None  # A camera's frames come also while the line stands still.
    last_part: int | None = None
    reason: str | None = None  # Why the newest frame that failed did so.
    is_failing: bool = False
    empty_run: int = 0
    fingerprint: int | None = None
    same_run: int = 0


class Activity:
    """Hears of every frame, whatever its input and its outcome. Any thread may call it.

    It works in memory, so that the Live page goes on while the disk is full.
    """

    def __init__(
        self, state: dict[str, Any], latest: list[Record], empty_frames: int, silence_minutes: float
    ) -> None:
        self._seen, self._lock = _Seen(**state), threading.Lock()
        self._empty_frames, self._silence_minutes = empty_frames, silence_minutes
        self._latest = collections.deque((r for r in latest if r["decision"] != "empty"), RECENT)
        self._times: collections.deque[float] = collections.deque(maxlen=RECENT)
        self._seen.outcomes = self._seen.outcomes or [*map(_outcome, latest)]
        self._started = now()
        self._passed: collections.deque[tuple[int, collections.Counter[str]]]  # By the second.
        self._passed = collections.deque(maxlen=60)

    def decided(self, record: Record, fingerprint: int | None = None) -> None:
        """Takes in a frame's record, and a hash of its parts' pixels if it shows any."""
        with self._lock:
            self._add(_outcome(record), _LATE if record["late"] else record["reason"])
            seen = self._seen
            seen.same_run = seen.same_run + 1 if fingerprint == seen.fingerprint else 1
            seen.fingerprint = fingerprint
            if record["decision"] != "empty":
                self._latest.append(record)
            if fingerprint is not None:
                seen.last_part = seen.last_frame
                self._times.extend([time.monotonic()] * (len(record["parts"]) or 1))

    def passed(self, kind: str, frames: int) -> None:
        """Takes in a camera's frames that get no record."""
        second = int(time.monotonic())
        with self._lock:
            self._seen.last_frame = now()
            if not self._passed or self._passed[-1][0] != second:
                self._passed.append((second, collections.Counter()))
            self._passed[-1][1][kind] += frames

    def failed(self, kind: str, reason: str) -> None:
        """Takes in a frame that got no decision: it was `refused`, or cut off as `late`."""
        with self._lock:
            self._add(kind, reason)

    def flow(self) -> Flow:
        """Returns whether parts are arriving and being judged."""
        seen, newest = self._seen, self._seen.outcomes[-_RUNNING_WITHIN:]
        is_judging = _is_recent(seen.last_part) and not set(newest) <= set(_FAILURES)
        is_fed = _is_recent(seen.last_frame)
        return Flow(
            state="running" if is_judging else "no_parts" if is_fed else "idle",
            last_frame=iso(seen.last_frame) if seen.last_frame else None,
            last_part=iso(seen.last_part) if seen.last_part else None,
            last_outcome=newest[-1] if newest else None,
            reason=seen.reason if newest and newest[-1] in _FAILURES else None,
        )

    def alarms(self) -> list[Alarm]:
        """Returns what is wrong with the frames that arrive, or with their absence."""
        seen, found = self._seen, []
        silent = (now() - (seen.last_outcome or self._started)) / 60_000
        if 0 < self._silence_minutes < silent:
            message = f"Nothing has come to be judged for over {self._silence_minutes:g} min"
            found.append(Alarm("silence", message, "Check the line, the camera and its link."))
        if seen.is_failing:
            last = seen.outcomes[-_FAILURE_WINDOW:]
            message = f"{_failures(last)} of the last {len(last)} frames could not be judged"
            message += " in time" if "late" in last else ""
            is_over = not _failures(last[-_FAILURE_WINDOW // 2 :])
            cause = "Recovering: the newest frames were judged." if is_over else seen.reason
            found.append(Alarm("refused", message, cause or "", recovering=is_over))
        if 0 < self._empty_frames <= seen.empty_run:
            cause = "No part is found in them. Check the feeder, the trigger and the view."
            found.append(Alarm("empty", f"The last {seen.empty_run:,} frames were empty", cause))
        if seen.fingerprint is not None and seen.same_run >= _FROZEN_RUN:
            message = f"The last {seen.same_run:,} frames were the very same picture"
            found.append(
                Alarm("frozen", message, "The camera, or what sends its frames, is stuck.")
            )
        return found

    def live(self) -> dict[str, Any]:
        """Returns the fields of `schemas.Live` that are about the newest frames."""
        with self._lock:
            recent, times, outcomes = list(self._latest), list(self._times), self._seen.outcomes
            moment = time.monotonic()
            passed = sum((n for at, n in self._passed if at > moment - 60), collections.Counter())
        minute = [each for each in times if each > moment - 60]
        span = max(moment - minute[0], 1) if len(minute) == RECENT else 60
        parts = [outcome(p) for r in recent for p in r["parts"] or [r] if p["label"] is not None]
        return {
            "latest": recent[:-10:-1],
            "recent": collections.Counter(record["decision"] for record in recent),
            "frames": collections.Counter(outcomes),
            "camera": passed,
            "parts": collections.Counter(parts[-RECENT:]),
            "per_minute": 60 * len(minute) / span,
        }

    def state(self) -> dict[str, Any]:
        """Returns what the next start is to be given."""
        with self._lock:
            return dict(vars(self._seen))

    def _add(self, kind: str, reason: str | None) -> None:
        seen = self._seen
        seen.outcomes, seen.last_frame = [*seen.outcomes[1 - RECENT :], kind], now()
        seen.last_outcome = seen.last_frame
        seen.empty_run = seen.empty_run + 1 if kind == "empty" else 0
        seen.reason = reason if kind in _FAILURES else seen.reason
        least = _FAILURES_CLEAR + 1 if seen.is_failing else _FAILURES_RAISE
        seen.is_failing = _failures(seen.outcomes[-_FAILURE_WINDOW:]) >= least


def _outcome(record: Record) -> str:
    if record["reason"] == NO_MODEL:  # It is no fault of the frame.
        return "no_model"
    return "late" if record["late"] else record["decision"]


def _is_recent(moment: int | None) -> bool:
    return moment is not None and abs(now() - moment) < 1000 * IDLE_SECONDS


def _failures(outcomes: list[str]) -> int:
    return sum(kind in _FAILURES for kind in outcomes)
