"""`sip17 fit`, `evaluate` and `calibrate` as a user runs them, on the real ResNet-18."""

import csv
import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from metrics.policy import AcceptRate, LeastCost, MaxError
from metrics.predictions import Predictions
from metrics.report.sources import by_data, load_runs
from metrics.runs import Record
from sip17_core.errors import Sip17Error
from sip17_line import Classifier, onnx_model
from sip17_line.backbones import DEFAULT, extractor
from sip17_line.exports import card
from sip17_line.exports.calibrate import calibrate
from sip17_line.exports.evaluate import evaluate
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.networks import Outputs
from sip17_line.fitting import Options, fit

QUICK = Options(image_size=48, backbone=DEFAULT)


@pytest.fixture(scope="module")
def fitted(pretrained, photos, tmp_path_factory):
    """The folder and the output of a fit in a process that cannot import TensorFlow."""
    pretrained()
    folder = tmp_path_factory.mktemp("fit")
    code = "import sys; sys.modules['tensorflow'] = None; import sip17_launch.fit as f; f.command()"
    flags = [f"--output_dir={folder}", "--image_size=48", "--formats=onnx", "--accept_rate=0.9"]
    flags.append(f"--backbone={DEFAULT}")
    done = subprocess.run(
        [sys.executable, "-c", code, photos, *flags],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stderr
    return folder, done


@pytest.fixture
def twelve(photos, tmp_path):
    for file in photos.glob("train/*/*.png"):
        if int(file.stem) < 12:
            (tmp_path / "few" / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, tmp_path / "few" / file.parent.name)
    return tmp_path / "few"


def test_the_export_decides_as_its_figures_say(fitted, photos):
    folder, done = fitted
    classifier = Classifier.load(folder / "export")
    for split in ("test", "ood"):
        for part in (photos / split).iterdir():
            rows = classifier.predict(part.iterdir())
            accepted = [row.label for row in rows if row.decision == "accept"]
            assert classifier.manifest.by_class[split][part.name] == {
                "images": len(rows),
                "accepted": len(accepted),
                "wrong": sum(label != part.name for label in accepted),
            }
    assert classifier.manifest.outcomes["test"]["wrong"] == 0
    assert classifier.manifest.outcomes["ood"]["accepted"] == 0
    row = classifier.decide(photos / "ood/wedge/0.png")
    assert (row.reason.split(":")[0], row.model) == ("unlike any training photo", classifier.id)
    assert "Views: " in done.stderr
    assert "AUROC of the fitted score: 1.000" in done.stderr
    assert "100.0% (13 of 13) [75.3%, 100.0%]" in done.stdout
    text = (folder / "export/model_card.md").read_text()
    assert "timm/resnet18.a1_in1k, licence apache-2.0" in text
    assert "data:image/png" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    "change",
    [
        lambda picture: picture.point(lambda value: 0.7 * value),
        lambda picture: picture.filter(ImageFilter.GaussianBlur(0.5)),
    ],
    ids=["dimmer", "soft"],
)
def test_an_everyday_change_costs_few_parts_and_lets_no_unknown_one_pass(fitted, photos, change):
    classifier = Classifier.load(fitted[0])

    def accepted(split, change):
        pictures = (change(Image.open(file)) for file in photos.glob(f"{split}/*/*"))
        rows = classifier.predict(np.clip(x, 0, 255).astype(np.uint8) for x in pictures)
        return np.mean([row.decision == "accept" for row in rows])

    assert accepted("validation", change) >= accepted("validation", np.asarray) - 0.1
    assert accepted("ood", change) == 0
    assert "How much change it bears" in (fitted[0] / "report.html").read_text()


def test_a_reject_names_what_is_wrong_with_the_picture(fitted, photos):
    wedge = Image.open(photos / "ood/wedge/0.png")
    pictures = wedge.resize((24, 24)), wedge.point(lambda value: value // 5)
    reasons = [
        row.reason.partition(": ")[2] for row in Classifier.load(fitted[0]).predict(pictures)
    ]
    assert reasons == ["the picture is much smaller", "the picture is much darker"]


def test_a_pc_that_computes_other_scores_refuses_the_export(fitted, monkeypatch):
    scores = Outputs.scores
    monkeypatch.setattr(Outputs, "scores", lambda *arguments: scores(*arguments) + 0.4)
    with pytest.raises(Sip17Error, match="on this PC"):
        Classifier.load(fitted[0])


def test_the_nearest_training_photos_are_of_the_same_part(fitted, photos):
    classifier = Classifier.load(fitted[0])
    _, embedding = classifier.examine(photos / "test/ring/0.png")
    found = classifier.nearest(embedding, 3)
    assert [(name, jpeg[:2]) for name, jpeg in found] == [("ring", b"\xff\xd8")] * 3


def assert_vectors_hold(export):
    expected = json.loads((export / "onnx/vectors/expected.json").read_text())
    session = onnx_model.session((export / "onnx/model.onnx").read_bytes())
    classifier = Classifier.load(export)
    assert json.loads(session.get_modelmeta().custom_metadata_map["id"]) == classifier.id
    assert {vector["accept"] for vector in expected["vectors"]} == {True, False}
    for vector in expected["vectors"]:
        pixels = np.fromfile(export / "onnx/vectors" / vector["file"], np.uint8)
        pixels = pixels.reshape(session.get_inputs()[0].shape)
        label, accept = session.run(["label", "accept"], {"images": pixels})
        assert (label[0], accept[0]) == (vector["label"], vector["accept"])
        row = classifier.decide(pixels[0])
        assert (row.label, row.decision == "accept") == (expected["class_names"][label[0]], accept)


def test_calibrate_makes_a_new_export_and_evaluate_compares_the_two(
    fitted, photos, sip17, tmp_path
):
    old, new = fitted[0] / "export", tmp_path / "new"
    flags = [f"--model_dir={old}", f"--output_dir={new}", "--accept_rate=0.5"]
    assert sip17("calibrate", photos / "test", *flags)[0] == 0
    assert Manifest.load(new).outcomes["validation"]["accepted"] == 14  # Half of 27 + 1.
    assert Manifest.load(new).id != Manifest.load(old).id
    assert_vectors_hold(old)
    assert_vectors_hold(new)

    flags = [f"--model_dir={old}", f"--model_dir={new}", f"--output={tmp_path}/rows.csv"]
    status, printed, _ = sip17("evaluate", photos, *flags)
    lost = Manifest.load(old).outcomes["test"]["accepted"] - 14
    assert status == 0
    assert f"Sorted right by A alone: {lost}; by B alone: 0 (p = {2 / 2**lost:.2g}" in printed
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert (len(rows), sum(row["outcome_B"] == "sorted right" for row in rows)) == (53, 14)


def test_calibrate_refuses_training_photos_and_a_missing_class(fitted, photos, tmp_path):
    with pytest.raises(Sip17Error, match="learnt from"):
        calibrate(fitted[0], photos / "train", tmp_path / "out")
    shutil.copytree(photos / "test", tmp_path / "some", ignore=shutil.ignore_patterns("ring"))
    with pytest.raises(Sip17Error, match="no image of 'ring'"):
        calibrate(fitted[0], tmp_path / "some", tmp_path / "out", AcceptRate(0.5))
    assert not (tmp_path / "out").exists()


def test_a_few_training_photos_among_new_ones_are_named(fitted, photos, tmp_path, monkeypatch):
    mixed = shutil.copytree(photos / "test", tmp_path / "mixed")
    shutil.copy(photos / "train/bar/0.png", mixed / "bar/trained.png")
    made = calibrate(fitted[0], mixed, tmp_path / "out")
    assert "1 of the 28 photos" in card.summary(made)
    assert "1 of the 28 photos" in evaluate([fitted[0]], mixed)[0].summary()
    monkeypatch.setattr("sip17_line.exports.calibrate._MOST_SEEN", 0)
    with pytest.raises(Sip17Error, match="learnt from"):
        calibrate(fitted[0], mixed, tmp_path / "other")


def test_a_class_of_nothing_but_copies_does_not_let_unknown_parts_pass(
    fitted, twelve, photos, tmp_path, caplog
):
    for file in (twelve / "ring").iterdir():
        shutil.copy(photos / "train/ring/0.png", file)
    made = fit(twelve, tmp_path / "out", options=QUICK)
    assert "photos of 'ring' are copies" in caplog.text
    assert made.outcomes["validation"]["wrong"] == 0
    rows = Classifier.load(tmp_path / "out").predict(photos.glob("ood/*/0.png"))
    assert [row.decision for row in rows] == ["reject"] * 2


def test_twelve_photos_of_each_part_all_train_and_the_promise_is_modest(
    fitted, twelve, photos, sip17, tmp_path, monkeypatch
):
    with pytest.raises(Sip17Error, match=r"from 3\d photos; at least 300"):
        fit(twelve, tmp_path / "out", MaxError(0.01), QUICK)
    passes = []
    run = extractor._run
    monkeypatch.setattr(extractor, "_run", lambda *args: passes.append(1) or run(*args))
    status, printed, _ = sip17(
        "fit", twelve, f"--output_dir={tmp_path}/out", "--image_size=48", f"--backbone={DEFAULT}"
    )
    assert (status, passes) == (0, [])
    assert all(text in printed for text in (" out-of-fold", "not a guarantee", "300 at 1%"))
    classifier = Classifier.load(tmp_path / "out")
    assert "36 training images" in classifier.manifest.source.about["Data"]
    assert {row.decision for row in classifier.predict(photos.glob("ood/*/*"))} == {"reject"}
    with pytest.raises(Sip17Error, match="seed is 0 there and 1 here"):
        fit(twelve, tmp_path / "out", options=dataclasses.replace(QUICK, seed=1))


def test_a_reviewed_class_is_learnt_named_as_uncertified_and_compared(
    fitted, photos, sip17, tmp_path
):
    name = "<i>wedge"
    shutil.copytree(photos / "ood/wedge", tmp_path / "reviewed/train" / name)
    options = dataclasses.replace(QUICK, reviewed_dir=str(tmp_path / "reviewed"))
    with pytest.raises(Sip17Error, match=f"validation has no image of '{name}'"):
        fit(photos, tmp_path / "out", MaxError(0.1), options)
    made = fit(photos, tmp_path / "out", options=options)
    assert f"validation has no image of '{name}'" in made.policy.advice[0]
    assert made.outcomes["validation"]["images"] == 60 + 13
    assert name not in (tmp_path / "out/report.html").read_text()
    models = [f"--model_dir={fitted[0]}", f"--model_dir={tmp_path}/out"]
    assert f"Only B knows '{name}'" in sip17("evaluate", photos / "test", *models)[1]


def test_reviewed_photos_of_a_known_class_do_not_set_the_threshold(
    pretrained, twelve, photos, tmp_path
):
    pretrained()
    shutil.copytree(photos / "ood/wedge", tmp_path / "reviewed/train/bar")
    options = dataclasses.replace(QUICK, reviewed_dir=str(tmp_path / "reviewed"))
    made = fit(twelve, tmp_path / "out", options=options)
    assert made.by_class["validation"]["bar"]["images"] <= 12


def test_turns_that_change_the_label_are_not_averaged(fitted, photos, tmp_path):
    for name, angle in (("up", 0), ("down", 180)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for file in sorted(photos.glob("ood/wedge/*"))[angle > 0 :: 2]:
            for shift in (-3, 3):
                picture = Image.open(file).rotate(angle + shift, fillcolor=220)
                picture.save(tmp_path / "photos" / name / f"{file.stem}{'ab'[shift > 0]}.png")
    made = fit(tmp_path / "photos", tmp_path / "out", options=QUICK)
    assert made.source.about["Views"] in ("upright and mirrored", "as photographed")
    assert made.outcomes["validation"]["wrong"] == 0


def test_the_cost_rule_refuses_unknown_parts_of_the_ood_split(fitted, photos, tmp_path):
    (tmp_path / "aside").mkdir()
    Image.open(photos / "ood/wedge/5.png").save(tmp_path / "aside/renamed.bmp")
    rule = LeastCost(100, 1, unknown_share=0.5)
    with pytest.raises(Sip17Error, match=r"ood split \('renamed.bmp'\)"):
        fit(photos, tmp_path / "out", rule, QUICK, unknown_dir=tmp_path / "aside")


def test_its_predictions_are_a_run_that_the_report_sets_beside_others(fitted, photos):
    record, test = (
        Record.load(fitted[0] / "run"),
        Predictions.load(fitted[0] / "run/predictions/test.npz"),
    )
    rows = Classifier.load(fitted[0]).predict(photos / name for name in test.ids)
    assert [row.confidence for row in rows] == pytest.approx(test.mean_probs.max(axis=1), abs=1e-3)
    assert {"dq1", "nra"} <= record.metrics.keys()
    runs, _ = load_runs([fitted[0], Path(__file__).parents[2] / "format_1/study"])
    assert len(by_data(runs)) == 1
    assert sorted(run.method for run in runs) == ["batchensemble", "fit"]
