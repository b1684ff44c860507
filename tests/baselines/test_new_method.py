import re
from pathlib import Path

import numpy as np

from baselines import registry
from baselines.options import flags
from baselines.options.runtime import Runtime
from baselines.runs.runner import train
from baselines.runs.trained import load_run
from metrics.predictions import Predictions

GUIDE = Path(__file__).resolve().parents[2] / "docs" / "extending.md"


def test_the_guides_method_needs_only_its_file_and_a_registry_line(splits, tmp_path, monkeypatch):
    module = {"__name__": "builtins"}
    exec(re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1], module)
    bagging = module["Bagging"]
    monkeypatch.setitem(registry.METHODS, "bagging", bagging)

    typed = [
        "--bag_share=0.5",
        "--ensemble_size=2",
        "--train_epochs=25",
        "--per_core_batch_size=24",
    ]
    method = flags.parse(typed, [bagging]).build(bagging)
    rows = method.draw_epoch(method.sampler(splits.train.labels), 0)["row"]
    assert [len(np.unique(rows[:, member])) for member in (0, 1)] == [36, 36]

    record = train(method, splits, tmp_path, Runtime(progress=False))
    assert record.config["bag_share"] == 0.5
    assert record.metrics["accuracy"] > 0.9
    stored = Predictions.load(tmp_path / "predictions/test.npz").logits
    np.testing.assert_allclose(
        load_run(tmp_path).network(splits.test.images / 255), stored, atol=1e-4
    )
