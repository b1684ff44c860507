"""The station's threads: a supervisor that keeps each going, and a mailbox to hand one work."""

import contextlib
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

from sip17_core.errors import Sip17Error, one_line
from sip17_line.station.core.errors import Busy

P = ParamSpec("P")
T = TypeVar("T")
Worker = Callable[[threading.Event], None]  # It works until the event is set.

PROBATION_SECONDS = 3.0  # A restarted worker counts as failed until it has lasted this long.

_RESTART_SECONDS = 0.25
_JOIN_SECONDS = 8.0  # A camera's driver may never return.

_log = logging.getLogger(__name__)


class Supervisor:
    """Runs each worker in a thread of its own, and starts it again whenever it ends."""

    def __init__(self) -> None:
        self._failed: dict[str, tuple[float, str]] = {}

    @property
    def failures(self) -> dict[str, str]:
        """What went wrong, for each worker that is not yet known to work again."""
        since = time.monotonic() - PROBATION_SECONDS
        return {name: why for name, (at, why) in self._failed.copy().items() if at > since}

    @contextlib.contextmanager
    def running(self, name: str, worker: "Worker | Mailbox") -> Iterator[None]:
        """Keeps a worker, or a mailbox's thread, going for the length of the block."""
        stop, work = threading.Event(), worker.run if isinstance(worker, Mailbox) else worker
        thread = threading.Thread(
            None, self._keep, name, [name, work, stop, isinstance(worker, Mailbox)], daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            stop.set()
            if isinstance(worker, Mailbox):
                worker.post(lambda: None)  # It wakes the thread.
            thread.join(_JOIN_SECONDS)

    def _keep(self, name: str, worker: Worker, stop: threading.Event, has_queue: bool) -> None:
        while True:
            try:
                worker(stop)
                if stop.is_set():
                    return
                raise RuntimeError("it ended by itself")
            except Exception as error:
                first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                if (why := one_line(first)) != self.failures.get(name):
                    _log.exception(f"The worker {name!r} failed, and is started again.")
                self._failed[name] = time.monotonic(), why
            if stop.wait(_RESTART_SECONDS) and not has_queue:  # Its callers wait for answers.
                return


class Mailbox:
    """Work for the one thread that calls `run`, which does it in order.

    Args:
        tick: Is called between two pieces of work, in the same thread.
        seconds: The time between two ticks.
    """

    def __init__(self, tick: Callable[[], None] = lambda: None, seconds: float = 0.25) -> None:
        self._tick, self._seconds, self._is_closed = tick, seconds, False
        self._queue: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._busy_since: float | None = None

    def __len__(self) -> int:
        """Returns how many pieces of work wait or are under way."""
        return self._queue.qsize() + (self._busy_since is not None)

    @property
    def stalled_seconds(self) -> float:
        """How long the work that is under way has taken so far."""
        since = self._busy_since
        return 0 if since is None else time.monotonic() - since

    def post(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Hands over some work, and never waits."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # A caller who leaves takes nothing back.
        if self._is_closed:
            future.set_exception(Busy("The station is stopping."))
        else:
            self._queue.put((future, functools.partial(work, *args, **kwargs)))
        return future

    def call(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Returns what some work returns, or raises what it raises."""
        return self.post(work, *args, **kwargs).result()

    def run(self, stop: threading.Event) -> None:
        """Works until `stop` is set and nothing waits. An unforeseen error ends it too."""
        due = time.monotonic() + self._seconds
        while not (stop.is_set() and self._queue.empty()):
            with contextlib.suppress(queue.Empty):
                self._do(*self._queue.get(timeout=max(due - time.monotonic(), 0)))
            if time.monotonic() >= due:
                self._do(Future(), self._tick)
                due = time.monotonic() + self._seconds
        self._is_closed = True

    def _do(self, future: Future[T], work: Callable[[], T]) -> None:
        self._busy_since = time.monotonic()
        try:
            future.set_result(work())
        except Sip17Error as refusal:
            future.set_exception(refusal)
        except Exception as error:
            future.set_exception(error)
            raise
        finally:
            self._busy_since = None
