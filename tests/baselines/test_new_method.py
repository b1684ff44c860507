"""A user's own method and architecture, as the guide gives them today and as it was released."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from baselines import registry
from baselines.backend import tf
from baselines.errors import UsageError
from baselines.method import Method
from baselines.models.network import Network, Outputs
from baselines.options import plugins
from baselines.options.runtime import Runtime
from baselines.runs.runner import train
from baselines.single import Single
from baselines.trained import load_run
from metrics.predictions import Predictions
from sip17_core import flags
from sip17_line import Classifier

TESTS = Path(__file__).resolve().parents[1]
GUIDE = re.findall(
    r"```python\n(.*?)```", (TESTS.parent / "docs/paper/extending.md").read_text(), re.S
)
SHORT = ["--ensemble_size=2", "--train_epochs=25", "--per_core_batch_size=24"]


def test_the_released_guides_method_works_as_written(splits, tmp_path, monkeypatch):
    module = {"__name__": "builtins"}
    exec((TESTS / "format_1/bagging.py.txt").read_text(), module)
    bagging = module["Bagging"]
    monkeypatch.setitem(registry.METHODS, "bagging", bagging)
    method = flags.parse(["--bag_share=0.5", *SHORT], [bagging]).build(bagging)
    rows = method.draw_epoch(method.sampler(splits.train.labels), 0)["row"]
    assert [len(np.unique(rows[:, member])) for member in (0, 1)] == [36, 36]

    record = train(method, splits, tmp_path, Runtime(progress=False))
    assert record.config["bag_share"] == 0.5
    assert record.metrics["accuracy"] > 0.9
    stored = Predictions.load(tmp_path / "predictions/test.npz").logits
    np.testing.assert_allclose(load_run(tmp_path).network(splits.test.images), stored, atol=1e-4)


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


def test_own_files_train_and_export_with_sip17_beside_a_users_metrics_py(photos, tmp_path):
    for name, text in zip(("wide.py", "bagging.py"), GUIDE, strict=False):
        (tmp_path / name).write_text(text)
    (tmp_path / "metrics.py").write_text("raise SystemExit('the wrong metrics')")

    def sip17(*arguments):
        command = [shutil.which("sip17", path=Path(sys.executable).parent), *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert re.search(r"train .*\n.*study .*\n.*tune ", sip17("--help"))
    data = [f"--manual_dir={photos}", "--output_dir=run"]
    sip17("train", "bagging.py", "--architecture=wide.py", *SHORT, *data)
    sip17("export", "--run_dir=run", "--output_dir=export")
    assert Classifier.load(tmp_path / "export").decide(photos / "test/bar/0.png").label == "bar"
    (tmp_path / "wide.py").unlink()
    with pytest.raises(UsageError, match=r"wide\.py, which is gone"):
        load_run(tmp_path / "run")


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
    file.write_text(file.read_text() + "# Edited.\n")
    assert type(load_run(tmp_path / "run").method) is mine
    assert "mine.py has changed since" in caplog.text
