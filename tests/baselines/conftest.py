"""Trained runs and their exports, which tests share and must not change."""

import time
from concurrent import futures

import pytest

# First, so that TensorFlow starts here as it does in the binaries.
from baselines import backend  # noqa: F401  # isort: skip
from baselines import registry
from baselines.errors import DivergedError, UsageError
from baselines.experiments.pool import LocalPool
from baselines.experiments.worker import JobResult
from baselines.exporting.export import export
from baselines.options.runtime import Runtime
from baselines.runs import runner
from metrics.policy import AcceptRate


@pytest.fixture(scope="session", autouse=True)
def trusted_files(tmp_path_factory):
    """Keeps the record of files that were trained with out of the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def finished_run(splits, made_once):
    """Gives the folder of a short run of a method, with three members, on `photos`."""

    def run(name):
        size = {} if name == "single" else {"ensemble_size": 3}
        method = registry.METHODS[name](
            train_epochs=30, per_core_batch_size=16, base_learning_rate=0.003, **size
        )
        quiet = Runtime(progress=False)
        return made_once(f"run_{name}", lambda folder: runner.train(method, splits, folder, quiet))

    return run


@pytest.fixture(scope="session")
def exported(finished_run, made_once):
    """Gives the folder of a method's export."""
    return lambda name: made_once(
        f"export_{name}", lambda folder: export(finished_run(name), folder, AcceptRate(0.8))
    )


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
