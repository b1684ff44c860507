"""What format 1 stored must open in every later release. Never make these files anew.

`format_1/` holds a tuned study of one run, that run's export, and two of its photos.
`bagging.py.txt` is the method that its manual taught.
"""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import sip17_tfds
from baselines import registry
from baselines.backend import tf
from baselines.errors import UsageError
from baselines.experiments.search import Search
from baselines.experiments.study import Study, run_study
from baselines.exporting.export import export
from baselines.options.runtime import Runtime
from baselines.runs.runner import train
from baselines.trained import load_run
from metrics.predictions import Predictions
from sip17_line import Classifier
from sip17_tfds.images import read_image

STORED = Path(__file__).parent / "format_1"
RUN = "study/batchensemble_2/seed_0"
PHOTOS = [STORED / "photos/ring.png", STORED / "photos/cross.png"]
PIXELS = np.stack([read_image(path, 16, False) for path in PHOTOS])


def stored_logits(run):
    test, ood = (Predictions.load(run / "predictions" / f"{s}.npz") for s in ("test", "ood"))
    rows = test.logits[test.ids == "test/ring/0.png"], ood.logits[ood.ids == "ood/cross/0.png"]
    return np.concatenate(rows)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED, tmp_path / "copy")


@pytest.fixture
def same_data(photos):
    """The photos that were trained on, under their fingerprint whichever Pillow drew them."""
    data = sip17_tfds.load(sip17_tfds.Source(manual_dir=photos, image_size=16, canvas=1))
    return dataclasses.replace(data, fingerprint="7bcfe75e44300126")


def test_the_run_gives_its_logits():
    logits = load_run(STORED / RUN).network(PIXELS / 255)
    np.testing.assert_allclose(logits, stored_logits(STORED / RUN), atol=1e-4)


def test_the_export_decides_and_its_saved_model_runs():
    ring, cross = Classifier.load(STORED / "export").predict(PHOTOS)
    assert (ring.label, ring.decision, cross.decision) == ("ring", "accept", "reject")
    assert (ring.score, cross.score) == pytest.approx((-14.241, -2.751), abs=0.02)
    model = tf.saved_model.load(str(STORED / "export/saved_model"))
    logits = model.signatures["serving_default"](images=tf.constant(PIXELS))["logits"]
    np.testing.assert_allclose(logits, stored_logits(STORED / RUN), atol=1e-4)


def test_exporting_again_keeps_the_export_and_gives_its_figures(copy):
    assert export(copy / RUN, copy / "export").by_class["test"]["ring"]["images"] == 9
    assert (copy / "export/export.json").read_bytes() == (
        STORED / "export/export.json"
    ).read_bytes()


def test_the_run_exports_to_the_same_threshold(tmp_path):
    export(STORED / RUN, tmp_path)
    assert Classifier.load(tmp_path).manifest.threshold == pytest.approx(-5.740836)


def test_the_checkpoint_finishes_an_interrupted_run(copy, same_data):
    method = load_run(copy / RUN).method
    (copy / RUN / "run.json").unlink()
    record = train(method, same_data, copy / RUN, Runtime(progress=False))
    assert record.cost["train_seconds"] == load_run(STORED / RUN).record.cost["train_seconds"]
    np.testing.assert_allclose(stored_logits(copy / RUN), stored_logits(STORED / RUN), atol=1e-4)


def test_the_study_and_its_search_are_finished_and_give_a_report(copy, same_data):
    result = run_study(
        Study(methods=("batchensemble_2",), seeds=1),
        same_data,
        copy / "study",
        settings={"recipe": "line", "train_epochs": 150},
        search=Search(trials=2),
    )
    stored = json.loads((STORED / RUN / "run.json").read_text())
    assert result.records["batchensemble_2"][0].cost == stored["cost"]
    assert not list(copy.glob("study/tuning/*/trial_*"))
    assert result.report.exists()


def test_a_released_method_file_needs_the_changelogs_renames_and_nothing_else(splits, tmp_path):
    text = (STORED / "bagging.py.txt").read_text()
    (tmp_path / "old.py").write_text(text)
    with pytest.raises(UsageError, match=r"^[^\n]*old\.py.*CHANGELOG\.md[^\n]*$"):
        registry.method_class(str(tmp_path / "old.py"))

    changelog = (STORED.parents[1] / "CHANGELOG.md").read_text()
    for old, new in re.findall(r"^\| `([^`]+)`.* \| `([^`]+)`", changelog, re.MULTILINE):
        (module, _, name), (new_module, _, new_name) = old.rpartition("."), new.rpartition(".")
        text = text.replace(f"{module} import {name}", f"{new_module} import {new_name} as {name}")
        text = text.replace(old, new)
    (tmp_path / "new.py").write_text(text.replace('"bagging"', '"released_bagging"'))
    bagging = registry.method_class(str(tmp_path / "new.py"))
    method = bagging(bag_share=0.5, ensemble_size=2, train_epochs=25, per_core_batch_size=24)
    rows = method.draw_epoch(method.sampler(splits.train.labels), 0)["row"]
    assert [len(np.unique(rows[:, member])) for member in (0, 1)] == [36, 36]
    record = train(method, splits, tmp_path / "run", Runtime(progress=False))
    assert record.metrics["accuracy"] > 0.9
    stored = Predictions.load(tmp_path / "run/predictions/test.npz").logits
    logits = load_run(tmp_path / "run").network(splits.test.images)
    np.testing.assert_allclose(logits, stored, atol=1e-4)
