"""Writes a fit's predictions as a run, so that `sip17 report` shows it beside other methods."""

import importlib.metadata
import platform
from pathlib import Path

from metrics import runs
from sip17_line.fitting.fitted import Fitted

_PACKAGES = ("sip17-ensembles", "numpy", "onnxruntime")


def write(folder: Path, fitted: Fitted, seed: int) -> None:
    """Writes the run, unless the fit has no test photos, or no classes to tell apart."""
    data, splits = fitted.data, {name: fitted.predictions(name) for name in fitted.outputs}
    test, ood = splits.get("test"), splits.get("ood")
    if test is None or len(data.class_names) == 1:
        return
    for name, predictions in splits.items():
        if predictions:
            predictions.save(folder / "predictions" / f"{name}.npz")
    runs.save_examples(folder, test, data.test.images, ood, data.ood.images)
    runs.Record(
        method=runs.FIT,
        config={"seed": seed, "ensemble_size": test.logits.shape[1]},
        dataset=data.description,
        versions={package: importlib.metadata.version(package) for package in _PACKAGES},
        device=platform.machine(),
        metrics=runs.summarize(test, ood),
        cost={},  # Its features are cached and its weights pretrained, so none would compare.
    ).save(folder)
