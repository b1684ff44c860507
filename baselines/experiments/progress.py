"""One line for each finished job, with an estimate of the time that is left."""

import collections
import statistics
from collections.abc import Callable, Iterable

Log = Callable[[str], None]


def silent(line: str) -> None:
    """The log of a caller who wants none."""


class Progress:
    """Counts jobs. Those of one kind are expected to take equally long."""

    def __init__(self, kinds: Iterable[str], total: int, log: Log) -> None:
        """Starts with one entry in `kinds` for each job that is left of `total`."""
        self._left = collections.Counter(kinds)
        self._seconds: dict[str, list[float]] = collections.defaultdict(list)
        self._total, self._log = total, log

    def expect(self, kind: str, seconds: float) -> None:
        """Notes how long a job of this kind took."""
        self._seconds[kind].append(seconds)

    def finish(self, kind: str, text: str, slots: int) -> None:
        """Logs that a job has ended, while `slots` jobs run at a time."""
        self._left[kind] -= 1
        left = self._left.total()
        line = f"[{self._total - left}/{self._total}] {text}"
        if left and self._seconds:
            means = {kind: statistics.fmean(times) for kind, times in self._seconds.items()}
            usual = statistics.fmean(means.values())
            work = sum(means.get(kind, usual) * count for kind, count in self._left.items())
            line += f" (about {duration(work / min(slots, left))} left)"
        self._log(line)


def duration(seconds: float) -> str:
    """Returns a time as `40 s`, `12 min` or `2.5 h`."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
