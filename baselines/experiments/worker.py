"""A child process that runs one job after another, and never outlives its parent.

A crash in TensorFlow then costs one attempt and no more. The process is loky's, since that of
`multiprocessing` would import the caller's script a second time.
"""

import contextlib
import dataclasses
import os
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any
from unittest import mock

import psutil
from tqdm import tqdm

from baselines.errors import DivergedError, Sip17Error
from sip17_core.errors import one_line

_POLL_SECONDS = 0.25
_SECONDS_BEFORE_RETRY = 1

Job = Callable[[], Any]


@dataclasses.dataclass(frozen=True)
class JobResult:
    """What a job returned, or in `error` the one line that says why it did not."""

    value: Any = None
    error: str | None = None
    diverged: bool = False
    seconds: float = 0.0


class Worker:
    """Runs jobs in a child process, which it starts when it needs one. For one thread at a time."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = dict(environment or {})
        self._executor: Any = None

    def run(self, job: Job, is_cancelled: Callable[[], bool]) -> JobResult:
        """Runs `job`, and once more if it fails other than by diverging."""
        outcome = self._attempt(job, is_cancelled)
        if outcome.error and not outcome.diverged and not is_cancelled():
            # The folder's lock may be with a process that is just dying.
            time.sleep(_SECONDS_BEFORE_RETRY)
            outcome = self._attempt(job, is_cancelled)
        return outcome

    def stop(self) -> None:
        """Kills the process, if there is one. Whatever it trained goes on from a checkpoint."""
        if self._executor:
            self._executor.shutdown(kill_workers=True)
            self._executor = None

    def _attempt(self, job: Job, is_cancelled: Callable[[], bool]) -> JobResult:
        import loky

        self._executor = self._executor or self._start()
        try:
            future = self._executor.submit(_call, job)
            while not is_cancelled():
                if futures.wait([future], _POLL_SECONDS).done:
                    return future.result()
            error = "It was cancelled."
        except loky.BrokenProcessPool:
            error = "Its process died; if memory ran out, lower --per_core_batch_size or --jobs."
        self.stop()
        return JobResult(error=error)

    def _start(self) -> Any:
        import loky
        from loky.backend import resource_tracker

        # TensorFlow keeps memory for every graph that it has traced. loky notices such growth and
        # replaces the process between two jobs, which is no news to the user.
        warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
        # Nor is it that loky's helper process tidies up after a kill.
        with mock.patch.dict(os.environ, PYTHONWARNINGS="ignore"):
            resource_tracker.ensure_running()
        return loky.ProcessPoolExecutor(
            1, initializer=_attach, initargs=(os.getpid(),), env=self._environment
        )


def _attach(parent: int) -> None:
    """Makes the child end with its parent, however that ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill leaves behind.

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _call(job: Job) -> JobResult:
    start = time.monotonic()
    try:
        return JobResult(job(), seconds=time.monotonic() - start)
    except Exception as error:
        if not isinstance(error, (Sip17Error, OSError, MemoryError)):
            traceback.print_exc()
        diverged = isinstance(error, DivergedError)
        return JobResult(None, one_line(error), diverged, time.monotonic() - start)
