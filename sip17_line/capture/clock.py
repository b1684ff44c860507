"""Dates a live camera's frames by when they were taken, which may be well before they arrive."""

import collections
import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable

from sip17_line.capture.frames import MOST_DELAY, STALL_SECONDS, Frame, Frames
from sip17_tfds.errors import DataError

_DRIFT = 0.005  # How much slower than this PC's a camera's clock may run.
_OPENING_SECONDS = 2.0
_LEAST_STALL_SECONDS = 0.2


def dated(arrivals: Iterable[Frame]) -> Frames:
    """Moves each frame's `time` from when it arrived back to when it was taken.

    Raises:
        DataError: The frames stay late. Connecting again drops the backlog.
    """
    for is_stamped, frames in itertools.groupby(arrivals, lambda frame: frame.stamp is not None):
        yield from (_by_stamps if is_stamped else _by_pace)(frames)


class LossCounter:
    """Counts the frames that one connection never delivered, by the camera's numbers or stamps.

    By stamps it takes two or more in a row, since a camera may halve its rate in dim light.
    """

    def __init__(self) -> None:
        self._steps: collections.deque[float] = collections.deque(maxlen=15)
        self._last: Frame | None = None

    def lost_before(self, frame: Frame) -> int:
        """Takes the next frame, and returns how many are missing before it."""
        last, self._last = self._last or frame, frame
        if last.stamp is None or frame.stamp is None:
            return max(0, frame.number - last.number - 1)
        if not 0 < frame.stamp - last.stamp < STALL_SECONDS:
            return 0  # A longer gap is an outage, or a clock that was set.
        self._steps.append(frame.stamp - last.stamp)
        lost = round(self._steps[-1] / statistics.median_high(self._steps)) - 1
        return lost if lost >= 2 else 0


def _by_stamps(arrivals: Iterable[Frame]) -> Frames:
    """A camera's clock differs from this PC's by an unknown offset.

    The frame that came quickest bounds that offset best, so it counts as having come at once. So
    does one whose stamp stands still or goes back. The frames that piled up while the connection
    opened come before any quick one, and are left out.
    """
    offset, punctual_at, opening_ends = math.inf, math.inf, math.inf
    for before, frame in itertools.pairwise(arrivals):
        assert frame.stamp is not None and before.stamp is not None
        step, own_offset = frame.stamp - before.stamp, frame.time - frame.stamp
        offset = min(offset + _DRIFT * step, own_offset) if step > 0 else own_offset
        opening_ends = min(opening_ends, before.time + _OPENING_SECONDS)
        if frame.time < opening_ends and frame.time - before.time < step / 2:
            continue
        opening_ends, lag = -math.inf, own_offset - offset
        if lag <= MOST_DELAY:
            punctual_at = frame.time
        elif frame.time - punctual_at > 2 * STALL_SECONDS:  # A stall, and as long to catch up.
            raise DataError(
                f"by their timestamps, its frames come {lag:.1f} seconds late; lower its frame "
                "rate or size, so that it, the link and this PC keep up"
            )
        yield dataclasses.replace(frame, time=frame.time - lag)


def _by_pace(arrivals: Iterable[Frame]) -> Frames:
    """Without stamps a frame is as old as its arrival, unless it is in the rush after a stall.

    Those get the earliest time that the camera's pace allows, so that none passes for newer than it
    is.
    """
    came, taken, period, pace = None, 0.0, 0.0, 0.0
    for count, frame in enumerate(arrivals):
        pause = 0.0 if came is None else frame.time - came
        is_stall = count > 1 and pause > max(3 * period, _LEAST_STALL_SECONDS)
        pace = (pace or period) if is_stall or pause < pace / 2 else 0.0
        taken = min(taken + pace, frame.time) if pace else frame.time
        came, period = frame.time, period + (pause - period) / min(max(count, 1), 10)
        yield dataclasses.replace(frame, time=taken)
