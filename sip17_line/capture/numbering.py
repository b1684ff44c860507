"""Numbers a live camera's frames so that those which never arrived leave a gap."""

import collections
import statistics
from typing import Generic, TypeVar

T = TypeVar("T")

_SPAN_SECONDS, _SPANS = 0.2, 15  # A stall or a burst spoils one span, whatever its length.
_GAP, _HURRIED = 2.5, 0.75  # In periods between two frames.
_BURST = 3  # This many frames that come in a hurry had been waiting in a buffer.
_MOST_STAMPED_SECONDS = 3.0  # A greater step is the camera's clock being set.


class Numbering(Generic[T]):
    """Goes by the frames' own timestamps, or else by when they arrive.

    A frame that arrives after a pause is new if those before it were lost, and old if a burst
    follows. Without a timestamp it is therefore held back until the next one tells which.

    Attributes:
        lost: How many frames never arrived.
    """

    def __init__(self) -> None:
        self.lost = self._arrived = 0
        self._last: tuple[float, float | None] | None = None
        self._periods: collections.deque[float] = collections.deque(maxlen=_SPANS)
        self._span: list[float] = []
        self._doubtful: list[T] = []
        self._behind: float | None = None  # The frames that a pause still owes.

    def add(self, frame: T, time: float, stamp: float | None = None) -> list[tuple[int, T]]:
        """Returns the frames whose numbers are now known, each after its number.

        Args:
            frame: The next one.
            time: When it arrived, in seconds.
            stamp: When it was taken by the camera's own clock, if that is known.
        """
        (before, stamped), self._last = self._last or (time, None), (time, stamp)
        by_stamp = 0 if stamp is None or stamped is None else stamp - stamped
        is_stamped = 0 < by_stamp < _MOST_STAMPED_SECONDS
        steps, known = self._in_periods(by_stamp if is_stamped else time - before), []
        if self._behind is not None:
            if steps < _HURRIED and not is_stamped:
                self._behind += steps - 1
                if 0 < len(self._doubtful) < _BURST - 1:
                    self._doubtful.append(frame)
                    return []
                return self._numbered(frame)  # A buffer that overflows loses the later frames.
            self.lost += round(self._behind) if self._behind > _GAP - 1 else 0
            known, self._behind = self._numbered(), None
        if steps > _GAP and not is_stamped:
            self._behind, self._doubtful = steps - 1, [frame]
            return known
        self.lost += round(steps) - 1 if steps > _GAP else 0
        return known + self._numbered(frame)

    def _numbered(self, *further: T) -> list[tuple[int, T]]:
        frames, first = [*self._doubtful, *further], self._arrived + self.lost
        self._doubtful, self._arrived = [], self._arrived + len(frames)
        return list(enumerate(frames, first))

    def _in_periods(self, seconds: float) -> float:
        # The first span alone tells nothing, since a stream may open with a burst.
        steps = seconds / statistics.median_high(self._periods) if len(self._periods) > 1 else 1
        self._span += [seconds] if seconds > 0 else []
        if sum(self._span) >= _SPAN_SECONDS:
            self._periods.append(statistics.fmean(self._span))
            self._span = []
        return steps
