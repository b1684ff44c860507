"""A child process that runs one job after another, and never outlives its parent.

A crash in TensorFlow then costs one attempt and no more. `multiprocessing` would not do: Dask's
workers may not start its children, and it imports the caller's script a second time.
"""

import contextlib
import dataclasses
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import IO, Any

import cloudpickle

from baselines.errors import DivergedError, Sip17Error, one_line

# Ctrl-C reaches the whole process group, and only the parent is to act on it.
_START = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"import {__name__} as sip17_worker; sip17_worker.serve()"
)
# TensorFlow keeps some memory for every graph that it has traced.
_JOBS_PER_PROCESS = 10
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
        self._process: subprocess.Popen[bytes] | None = None
        self._outcomes: queue.SimpleQueue[JobResult | None] = queue.SimpleQueue()
        self._jobs_done = 0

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
        if self._process is None:
            return
        process, self._process = self._process, None
        process.kill()
        process.wait()
        assert process.stdin
        with contextlib.suppress(OSError):
            process.stdin.close()

    def _attempt(self, job: Job, is_cancelled: Callable[[], bool]) -> JobResult:
        if self._jobs_done >= _JOBS_PER_PROCESS:
            self.stop()
        process = self._process or self._start()
        assert process.stdin
        # A dead process is noticed below. The bytes are wrapped so that the child's reader
        # imports nothing, and is always free to see the pipe close.
        with contextlib.suppress(OSError):
            pickle.dump(cloudpickle.dumps(job), process.stdin)
            process.stdin.flush()
        while not is_cancelled():
            try:
                outcome = self._outcomes.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if outcome is None:
                self.stop()
                return JobResult(
                    error=f"Its process died with status {process.returncode}; "
                    "if memory ran out, lower --per_core_batch_size or --jobs."
                )
            self._jobs_done += 1
            return outcome
        self.stop()
        return JobResult(error="It was cancelled.")

    def _start(self) -> subprocess.Popen[bytes]:
        # The child finds the modules that this process finds, and no others.
        paths = {"PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | paths | self._environment,
        )
        self._outcomes, self._jobs_done = queue.SimpleQueue(), 0
        arguments = (self._process.stdout, self._outcomes.put, self._outcomes.put)
        threading.Thread(target=_read, args=arguments, daemon=True).start()
        return self._process


def serve() -> None:
    """The child's side. It ends at once when the pipe closes, however the parent has ended."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a job prints must stay out of the replies.
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    arguments = (requests, jobs.put, lambda _: os._exit(0))
    threading.Thread(target=_read, args=arguments, daemon=True).start()
    while True:
        pickle.dump(_call(jobs.get()), replies)
        replies.flush()


def _read(pipe: IO[bytes], deliver: Callable[[Any], None], end: Callable[[None], None]) -> None:
    try:
        with pipe, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                deliver(pickle.load(pipe))
    finally:
        end(None)


def _call(job: bytes) -> JobResult:
    start = time.monotonic()
    try:
        return JobResult(pickle.loads(job)(), seconds=time.monotonic() - start)
    except Exception as error:
        if not isinstance(error, (Sip17Error, OSError, MemoryError)):
            traceback.print_exc()
        diverged = isinstance(error, DivergedError)
        return JobResult(None, one_line(error), diverged, time.monotonic() - start)
