"""Where the jobs of a study or a search run. This machine is the default."""

import abc
import dataclasses
import queue
import threading
from collections.abc import Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Self, TypeVar

from baselines.errors import UsageError
from baselines.experiments.worker import Job, JobResult, Worker
from baselines.options import fields
from baselines.options.fields import option
from baselines.options.runtime import Runtime
from sip17_core.errors import one_line

Key = TypeVar("Key")

_POLL_SECONDS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement:
    """Where jobs run. It may change when a study or a search resumes."""

    jobs: int | None = option(
        None,
        "Jobs at a time. By default one, so that costs are comparable; on a cluster, one for each "
        "GPU that workers declare, or else for each worker.",
        low=1,
        high=1024,
    )
    scheduler: str | None = option(
        None, "Address of a Dask scheduler, such as tcp://head:8786. Needs the `cluster` extra."
    )

    def __post_init__(self) -> None:
        fields.check(self)
        if self.scheduler == "":
            raise UsageError("--scheduler is empty; give an address such as tcp://head:8786.")


class Pool(abc.ABC):
    """Runs jobs in other processes. Leaving its `with` block ends those that are still running."""

    @abc.abstractmethod
    def slots(self) -> int:
        """Returns how many jobs can run at once, which is at least one."""

    @abc.abstractmethod
    def submit(self, job: Job, folder: Path) -> futures.Future[JobResult]:
        """Starts a job that writes under `folder`."""

    @abc.abstractmethod
    def close(self) -> None:
        """Ends all jobs."""

    def adapt(self, runtime: Runtime) -> Runtime:
        """Returns `runtime` as a job elsewhere needs it: full paths, and no progress bar."""
        shift_dir = runtime.shift_dir and str(Path(runtime.shift_dir).absolute())
        return dataclasses.replace(runtime, shift_dir=shift_dir, progress=False)

    def run(self, jobs: Iterable[tuple[Key, Job]], folder: Path) -> Iterator[tuple[Key, JobResult]]:
        """Yields each job's outcome as it comes.

        A job is drawn only when a slot is free, so it may depend on all outcomes yielded so far.
        """
        waiting = iter(jobs)
        running: dict[futures.Future[JobResult], Key] = {}
        while True:
            slots = self.slots()
            while len(running) < slots and (drawn := next(waiting, None)):
                running[self.submit(drawn[1], folder)] = drawn[0]
            if not running:
                return
            # Not for ever, because workers may join a cluster meanwhile.
            done, _ = futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED)
            for future in done:
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = JobResult(error=one_line(error))
                yield running.pop(future), outcome

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class LocalPool(Pool):
    """Worker processes on this machine."""

    def __init__(self, size: int = 1) -> None:
        self._workers = [Worker() for _ in range(size)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = futures.ThreadPoolExecutor(size)
        self._closed = threading.Event()

    def slots(self) -> int:
        return len(self._workers)

    def adapt(self, runtime: Runtime) -> Runtime:
        # A lone job has the terminal to itself.
        progress = runtime.progress and self.slots() == 1
        return dataclasses.replace(super().adapt(runtime), progress=progress)

    def submit(self, job: Job, folder: Path) -> futures.Future[JobResult]:
        return self._threads.submit(self._run, job)

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def _run(self, job: Job) -> JobResult:
        worker = self._idle.get()
        try:
            return worker.run(job, self._closed.is_set)
        finally:
            self._idle.put(worker)
