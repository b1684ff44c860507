"""Where `sip17 fit` meets the paper: its small network, and its place in a report."""

import csv
import functools
import shutil
from pathlib import Path

import pytest

from baselines.batchensemble import BatchEnsemble
from baselines.errors import Sip17Error
from baselines.experiments.configurations import MAIN
from baselines.experiments.fit import Options, fit
from baselines.options import recipes
from metrics.policy import MaxError
from metrics.runs import Record
from sip17_line import Classifier

TINY_BACKBONE = str(Path(__file__).parents[2] / "format_2/backbone")


def test_small_refuses_a_rule_before_it_trains(photos, tmp_path):
    with pytest.raises(Sip17Error, match="at least 300 are needed"):
        fit(photos, tmp_path / "out", MaxError(0.01), Options(small=True))
    assert not (tmp_path / "out").exists()


def test_small_exports_a_lenet_without_a_backbone(photos, tmp_path, monkeypatch):
    monkeypatch.setitem(recipes.LINE, "min_train_steps", 0)
    monkeypatch.setitem(recipes.LINE, "train_epochs", 5)
    monkeypatch.setattr("sip17_line.backbones.load", None)
    two_members = functools.partial(BatchEnsemble, ensemble_size=2)  # Eight take long to trace.
    monkeypatch.setattr("baselines.batchensemble.BatchEnsemble", two_members)
    shutil.copytree(photos / "ood/wedge", tmp_path / "reviewed/train/wedge")
    options = Options(small=True, reviewed_dir=str(tmp_path / "reviewed"))
    made = fit(photos, tmp_path / "out", options=options)
    assert "validation has no image of 'wedge'" in made.policy.advice[0]
    rows = Classifier.load(tmp_path / "out").predict(photos.glob("test/*/*"))
    assert (made.network, made.color) == ("model.tflite", False)
    assert sum(row.decision == "accept" for row in rows) == made.outcomes["test"]["accepted"]


def test_a_report_shows_a_fit_beside_the_five_methods(
    finished_run, photos, sip17, tmp_path, unrendered
):
    fit(photos, tmp_path / "fit", options=Options(backbone=TINY_BACKBONE, image_size=48))
    paths = [tmp_path / "fit", *map(finished_run, MAIN)]
    assert sip17("report", *paths, f"--output_dir={tmp_path / 'report'}")[0] == 0

    def column(table, heading):
        with (tmp_path / f"report/tables/{table}.csv").open(encoding="utf-8-sig") as file:
            return {r["Configuration"].split()[0]: float(r[heading]) for r in csv.DictReader(file)}

    dq, nra = column("diversity", "DQ, β=1"), column("unknown_parts", "NRA (%)")
    assert list(dq) == list(nra) == ["Single", "Deep", "Snapshot", "BatchEnsemble", "MIMO", "Fit"]
    stored = Record.load(tmp_path / "fit/run").metrics
    assert (dq["Fit"], nra["Fit"]) == pytest.approx((stored["dq1"], 100 * stored["nra"]))
    assert "Fit" not in column("cost", "Parameters")
    page = (tmp_path / "report/report.html").read_text("utf-8")
    assert "pretrained weights" in page and "num_bins" not in page  # All five methods share that.
