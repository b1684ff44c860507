"""A user's own method and architecture. `test_packaging.py` runs the guide's two files."""

import dataclasses
import shutil

import pytest

from baselines.backend import tf
from baselines.errors import UsageError
from baselines.method import Method
from baselines.models.network import Network, Outputs
from baselines.options import plugins
from baselines.options.runtime import Runtime
from baselines.runs.runner import train
from baselines.single import Single
from baselines.trained import load_run
from metrics.runs import Record
from sip17_core import flags


def test_a_network_written_against_the_release_trains(splits, tmp_path):
    class Linear(Network):
        def __init__(self, spec):
            super().__init__(spec, 1, [tf.Variable(tf.zeros([1024, 3]))])

        def _stock(self, slots):
            flat = tf.reshape(slots[0], [-1, 1, 1024]) - 0.7
            return Outputs(flat @ self.variables[0], flat)

        def _fast(self, slots, layout):
            return self._stock(slots)

    class Softmax(Single):
        name = "softmax"

        def build(self, spec):
            return Linear(spec)

    record = train(Softmax(train_epochs=60), splits, tmp_path, Runtime(progress=False))
    assert record.metrics["accuracy"] > 0.9
    assert load_run(tmp_path).network.variables[0].numpy().any()


def test_a_subclass_under_a_built_in_name_loads_as_itself_and_an_edit_is_noticed(
    splits, tmp_path, caplog
):
    file = tmp_path / "mine.py"
    file.write_text(
        "import dataclasses\nfrom baselines.single import Single\n"
        "@dataclasses.dataclass(frozen=True, kw_only=True)\n"
        "class Mine(Single):\n    width: float = 0.5\n"
    )
    mine = plugins.find(Method, {}, file)
    assert flags.parse(["--width=0.25"], [mine]).build(mine).width == 0.25
    train(mine(train_epochs=1), splits, tmp_path / "run", Runtime(progress=False))
    file.write_text(f'"""Explained."""\n{file.read_text()}# Commented.\n')
    assert type(load_run(tmp_path / "run").method) is mine and "has changed" not in caplog.text
    file.write_text(file.read_text() + "EDITED = True\n")
    assert type(load_run(tmp_path / "run").method) is not mine  # As in a notebook, it is run again.
    assert "mine.py has changed since" in caplog.text


def test_a_run_whose_architecture_file_is_gone_says_so(finished_run, tmp_path):
    run = shutil.copytree(finished_run("single"), tmp_path / "run")
    record, file = Record.load(run), tmp_path / "wide.py"
    config, sources = record.config | {"architecture": "gone"}, {"architecture": str(file)}
    dataclasses.replace(record, config=config, sources=sources).save(run)
    with pytest.raises(UsageError, match=r"wide\.py, which is gone"):
        load_run(run)


@pytest.mark.parametrize("place", ["sources", "method", "architecture"])
def test_another_persons_run_has_its_code_run_only_once_it_is_named(place, finished_run, tmp_path):
    run, file = shutil.copytree(finished_run("single"), tmp_path / "run"), tmp_path / "theirs.py"
    file.write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\nfrom baselines.single import Single\n"
        f"class Theirs(Single):\n    name = 'theirs_{place}'\n"
    )
    record = Record.load(run)
    changes = {
        "sources": {"method": "theirs_sources", "sources": {"method": str(file)}},
        "method": {"method": str(file)},
        "architecture": {"config": record.config | {"architecture": str(file)}},
    }
    dataclasses.replace(record, **changes[place]).save(run)
    with pytest.raises(UsageError, match="give --code=" if place == "sources" else "is unknown"):
        load_run(run)
    assert not (tmp_path / "ran").exists()
    if place == "sources":
        assert load_run(run, code=[file]).method.name == "theirs_sources"
