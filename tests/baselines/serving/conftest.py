import functools

import pytest

from baselines.serving.export import export
from metrics.policy import AcceptRate


@pytest.fixture(scope="session")
def exported(finished_run, tmp_path_factory):
    """Gives the folder of a method's export, which tests must not change."""

    @functools.cache
    def folder(name):
        output = tmp_path_factory.mktemp(f"export_{name}")
        export(finished_run(name), output, AcceptRate(0.8))
        return output

    return folder
