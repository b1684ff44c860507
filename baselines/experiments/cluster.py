"""Runs jobs on a Dask cluster, each in a process of its own under a Dask worker.

Dask cannot stop a task that has begun. A task that only watches a child process can end it when
the client has gone, so that nothing trains on or keeps a folder locked.
"""

import contextlib
import multiprocessing
import os
import threading
import uuid
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path

import dask
import distributed

from baselines.errors import UsageError
from baselines.experiments.pool import Pool
from baselines.experiments.progress import Log
from baselines.experiments.worker import Job, JobResult, Worker

_GPU = "GPU"
# Those of this Dask worker's GPUs that have a job.
_busy_gpus: set[int] = set()
_busy_gpus_lock = threading.Lock()


class ClusterPool(Pool):
    """The workers of a Dask scheduler. Dask moves a job to another worker when its own dies."""

    def __init__(self, address: str, jobs: int | None, log: Log) -> None:
        self._address, self._jobs, self._uses_gpus = address, jobs, False
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"--scheduler={address} cannot be reached ({error}); start `dask scheduler`, and "
                "give the address that it prints."
            ) from error
        try:
            if not self._resources():
                log(f"Waiting for a worker to join {address}.")
                self._client.wait_for_workers(1)
        except BaseException:
            self.close()
            raise

    def slots(self) -> int:
        workers = self._resources()
        gpus = sum(int(resources.get(_GPU, 0)) for resources in workers)
        # For good, so that no job takes a GPU unannounced while workers are being replaced.
        self._uses_gpus |= gpus > 0
        return self._jobs or max(1, gpus if self._uses_gpus else len(workers))

    def submit(self, job: Job, folder: Path) -> futures.Future[JobResult]:
        key = f"sip17-{uuid.uuid4().hex}"
        executor = self._client.get_executor(resources={_GPU: 1} if self._uses_gpus else None)
        # The images travel inside each job. Scattered ones would be lost with their worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return executor.submit(_watch, job, folder, key, key=key)

    def close(self) -> None:
        self._client.close()

    def _resources(self) -> list[dict[str, float]]:
        try:
            # Not `scheduler_info`, which answers from its cache once the scheduler has gone.
            if self._client.scheduler is None:
                raise ConnectionError
            workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        except (OSError, RuntimeError) as error:
            raise UsageError(
                f"--scheduler={self._address} no longer answers; once it is back, run the same "
                "command again to go on."
            ) from error
        return [worker["resources"] for worker in workers.values()]


def _watch(job: Job, folder: Path, key: str) -> JobResult:
    """The Dask task."""
    host = distributed.get_worker()
    # Under a nanny a worker is a daemon, which may have no children lest they outlive it.
    multiprocessing.current_process().daemon = False
    if not folder.is_dir():
        return JobResult(
            error=f"The worker {host.address} does not see {folder}; put --output_dir on storage "
            "that all machines have at the same path."
        )

    def is_cancelled() -> bool:
        task = host.state.tasks.get(key)
        is_closing = host.status not in distributed.worker.WORKER_ANY_RUNNING
        return is_closing or task is None or task.state == "cancelled"

    with _own_gpu(int(host.state.total_resources.get(_GPU, 0))) as environment:
        worker = Worker(environment)
        try:
            outcome = worker.run(job, is_cancelled)
        finally:
            worker.stop()
    if is_cancelled():
        # If only this worker is leaving, the job has not failed: another one is to take it.
        raise distributed.Reschedule
    return outcome


@contextlib.contextmanager
def _own_gpu(declared: int) -> Iterator[dict[str, str]]:
    """Yields the environment in which a process sees one free GPU of this worker's, and no more."""
    if not declared:
        yield {}
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = list(map(str, range(declared))) if visible is None else visible.split(",")
    with _busy_gpus_lock:
        index = min(set(range(len(_busy_gpus) + 1)) - _busy_gpus)
        _busy_gpus.add(index)
    try:
        yield {"CUDA_VISIBLE_DEVICES": devices[index % len(devices)]}
    finally:
        with _busy_gpus_lock:
            _busy_gpus.remove(index)
