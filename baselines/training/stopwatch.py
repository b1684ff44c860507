"""Measures time, and whether other processes competed for the machine meanwhile."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import psutil

_TOLERATED_SHARE = 0.05
_CLOCK_TICKS_SECONDS = 0.05


@dataclasses.dataclass
class Stopwatch:
    """Adds up wall time, and the processor time of all other processes during it."""

    seconds: float = 0.0
    others_seconds: float = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Times the block."""
        others, start = _others(), time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start
        self.others_seconds += _others() - others

    @property
    def undisturbed(self) -> bool:
        """Whether other processes took less than 5% of the machine."""
        capacity = self.seconds * (psutil.cpu_count() or 1)
        return self.others_seconds <= _TOLERATED_SHARE * capacity + _CLOCK_TICKS_SECONDS


def _others() -> float:
    machine = psutil.cpu_times()
    busy = machine.user + machine.system + getattr(machine, "nice", 0.0)
    return float(busy - time.process_time())
