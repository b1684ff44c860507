"""Trained runs and their exports, which tests share and must not change."""

import pytest

# First, so that TensorFlow starts here as it does in the binaries.
from baselines import backend  # noqa: F401  # isort: skip
from baselines import registry
from baselines.exporting.export import export
from baselines.options.runtime import Runtime
from baselines.runs import runner
from metrics.policy import AcceptRate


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
