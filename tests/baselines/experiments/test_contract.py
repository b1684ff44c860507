"""The contract that every method meets on every architecture."""

import numpy as np
import pytest

from baselines import registry
from baselines.experiments.search import Search, run_search
from baselines.exporting.export import export
from baselines.models import weights
from baselines.models.architectures import ARCHITECTURES
from baselines.options.runtime import Runtime
from baselines.runs.runner import train, validation_nll
from baselines.trained import load_run
from metrics.predictions import Predictions
from sip17_line import Classifier


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", registry.METHODS)
def test_it_tunes_learns_resumes_exactly_reloads_and_exports(
    name, architecture, splits, photos, tmp_path, monkeypatch, in_process
):
    kind, run = registry.METHODS[name], tmp_path / "run"
    size = min(2, kind.__dataclass_fields__["ensemble_size"].metadata["high"])
    settings = {"architecture": architecture, "ensemble_size": size, "standardize": True}
    settings |= {"train_epochs": 30, "per_core_batch_size": 16, "base_learning_rate": 0.005}
    settings |= {"width": 8} if architecture == "resnet" else {}
    runtime = Runtime(progress=False, checkpoint_interval=17)
    # The first trial has the default values, so it is the run that nothing interrupts.
    found = run_search(
        name, splits, tmp_path / "search", Search(trials=1), settings=settings, runtime=runtime
    )
    unbroken = found.best.nll
    if name == "deep":  # Its search trains one member.
        unbroken = validation_nll(kind(**settings), splits, tmp_path / "whole", runtime)
    save = weights.save

    def save_and_stop(*arguments, **extras):
        save(*arguments, **extras)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(weights, "save", save_and_stop)
        train(kind(**settings), splits, run, runtime)
    assert weights.restore(run / "checkpoints/fit_0.npz", {})["steps"] == 68
    record = train(kind(**settings), splits, run, runtime)
    assert record.metrics["validation_nll"] == unbroken
    assert record.metrics["accuracy"] > 0.9

    stored = Predictions.load(run / "predictions/test.npz")
    assert len({member.tobytes() for member in stored.logits.swapaxes(0, 1)}) == size
    np.testing.assert_allclose(load_run(run).network(splits.test.images), stored.logits, atol=1e-3)
    export(run, tmp_path / "export")
    rows = Classifier.load(tmp_path / "export").predict(photos / name for name in stored.ids)
    confidence = stored.mean_probs.max(axis=-1)
    np.testing.assert_allclose([row.confidence for row in rows], confidence, atol=1e-4)
