"""Whether the parts that a camera follows are still those that pass, after a time without sight."""

import math

REPEAT_SECONDS = 2.0  # A part that is in view when sight returns is decided within this time.

_LEAST_GAP, _GAP_FRAMES = 0.7, 5  # A gap is longer than this, and than so many usual intervals.
_RUNNING_SECONDS = 10.0  # A belt that carried a part this lately may have carried more.


class Continuity:
    """Takes each frame that was searched, and showed the belt.

    Args:
        had_run: Whether the camera decided parts before this start.
    """

    def __init__(self, had_run: bool) -> None:
        self._had_run, self._seen_at, self._interval = had_run, math.nan, math.nan
        self._part_at = self._doubt_until = -math.inf
        self._may_have_missed = False

    def see(self, time: float, has_parts: bool) -> float:
        """Returns since when the parts that are due on this frame have been."""
        before, self._seen_at, gap = self._seen_at, time, time - self._seen_at
        is_gap = gap > _LEAST_GAP and gap > _GAP_FRAMES * self._interval
        if has_parts and (is_gap or (math.isnan(before) and self._had_run)):
            self._doubt_until = time + REPEAT_SECONDS
        self._may_have_missed |= is_gap and before - self._part_at < _RUNNING_SECONDS
        if not is_gap:
            self._interval = gap if math.isnan(self._interval) else (3 * self._interval + gap) / 4
        elif gap < _RUNNING_SECONDS:  # The camera may have become this slow for good.
            self._interval *= 1.5
        self._part_at = time if has_parts else self._part_at
        return before if is_gap else time

    def doubts(self) -> bool:
        """Returns whether the next part may be a repeat, or may follow one that was missed."""
        missed, self._may_have_missed = self._may_have_missed, False
        return missed or self._seen_at < self._doubt_until
