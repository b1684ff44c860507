import time
from concurrent import futures

import pytest

from baselines.errors import DivergedError, UsageError
from baselines.experiments.pool import LocalPool
from baselines.experiments.worker import JobResult


@pytest.fixture
def in_process(monkeypatch):
    """Runs jobs in the test's own process, where TensorFlow is loaded and patches apply."""

    def submit(pool, job, folder):
        future = futures.Future()
        try:
            future.set_result(JobResult(job(), seconds=1))
        except UsageError as error:
            future.set_result(
                JobResult(error=str(error), diverged=isinstance(error, DivergedError))
            )
        return future

    monkeypatch.setattr(LocalPool, "submit", submit)


@pytest.fixture
def wait_for():
    """Waits until a function gives something true, and returns that."""

    def wait(condition):
        deadline = time.monotonic() + 300
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return value

    return wait
