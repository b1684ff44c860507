import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from baselines import registry
from baselines.backend import tf
from baselines.errors import UsageError
from baselines.exporting.convert import convert
from baselines.exporting.export import export
from baselines.models.network import Spec
from baselines.options.runtime import Runtime
from baselines.runs import runner
from metrics import uncertainty
from metrics.policy import AcceptRate, LeastCost
from metrics.predictions import Predictions
from sip17_line import Classifier, onnx_model
from sip17_line.exports import card
from sip17_line.exports.manifest import DEFAULT_SCORE, Manifest
from sip17_tfds import Source, read


def stored(run, split):
    return Predictions.load(run / "predictions" / f"{split}.npz")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_decides_as_evaluation_did(folder, run, photos, splits, score=DEFAULT_SCORE):
    classifier = Classifier.load(folder)
    for split in splits:
        expected = stored(run, split)
        scores = uncertainty.score(score, expected.probs, expected.distances)
        rows = classifier.predict(photos / name for name in expected.ids)
        labels = expected.class_names[expected.mean_probs.argmax(axis=-1)]
        assert [row.label for row in rows] == labels.tolist()
        np.testing.assert_allclose([row.score for row in rows], scores, atol=0.02)
        np.testing.assert_allclose(
            [(row.confidence, row.total, row.aleatoric, row.epistemic) for row in rows],
            np.transpose([expected.mean_probs.max(-1), *uncertainty.decompose(expected.probs)]),
            atol=1e-4,
        )
        accepted = scores < classifier.manifest.threshold
        assert [row.decision for row in rows] == np.where(accepted, "accept", "reject").tolist()
        assert classifier.manifest.outcomes[split] == {
            "images": len(rows),
            "accepted": accepted.sum(),
            "wrong": (accepted & ~expected.correct).sum(),
        }


def test_both_forms_of_an_export_give_what_the_run_evaluated(
    exported, finished_run, photos, splits
):
    run, folder = finished_run("deep"), exported("deep")
    assert_decides_as_evaluation_did(folder, run, photos, ["test", "ood"])
    saved = tf.saved_model.load(str(folder / "saved_model"))
    logits = saved.signatures["serving_default"](images=tf.constant(splits.test.images))["logits"]
    np.testing.assert_allclose(logits, stored(run, "test").logits, atol=1e-3)
    # 49 is the ceiling of 0.8 * (60 + 1).
    assert Manifest.load(folder).outcomes["validation"]["accepted"] == 49


def test_large_colour_files_get_the_same_score_and_decision_from_evaluation_and_export(
    photos, tmp_path
):
    for source in photos.glob("[tv]*/*/[0-3].png"):
        target = tmp_path / "photos" / source.relative_to(photos).with_suffix(".jpg")
        target.parent.mkdir(parents=True, exist_ok=True)
        grey = Image.open(source).resize((640, 480))
        Image.merge("RGB", [grey, grey.point(lambda v: v // 2), grey.rotate(90)]).save(target)
    data = read(Source(manual_dir=tmp_path / "photos", color=True, image_size=24, canvas=700))
    method = registry.METHODS["single"](train_epochs=10, standardize=True)
    runner.train(method, data, tmp_path / "run", Runtime(progress=False))
    manifest = export(tmp_path / "run", tmp_path / "export", AcceptRate(0.5), score="confidence")

    folders = (tmp_path / name for name in ("export", "run", "photos"))
    assert_decides_as_evaluation_did(*folders, ["test"], "confidence")
    assert "no ood split" in card.summary(manifest)
    rows = Classifier.load(tmp_path / "export").predict(tmp_path.glob("photos/test/*/*"))
    sure = {d: [row.confidence for row in rows if row.decision == d] for d in ("accept", "reject")}
    assert min(sure["accept"]) > max(sure["reject"])


def test_batchensemble_of_eight_stays_near_the_size_of_its_parameters(tmp_path):
    network = registry.METHODS["batchensemble"](ensemble_size=8).build(Spec((32, 32, 1), 5))
    rng = np.random.default_rng(0)
    for variable in network.variables:  # The converter would store equal constants once.
        variable.assign(rng.normal(size=variable.shape))
    convert(network, tmp_path)
    for size in (
        (tmp_path / "model.tflite").stat().st_size,
        sum(map(len, contents(tmp_path / "saved_model").values())),
    ):
        assert size < 1.5 * 4 * 90_626


@pytest.mark.parametrize("field", ["logits", "distances"])
def test_export_fails_and_writes_nothing_if_it_differs_from_the_run(field, finished_run, tmp_path):
    run = shutil.copytree(finished_run("single"), tmp_path / "run")
    test = stored(run, "test")
    changed = dataclasses.replace(test, **{field: getattr(test, field) * 1.5 + 0.1})
    changed.save(run / "predictions/test.npz")
    with pytest.raises(UsageError, match=r"test\.npz is not|distances in the run's predictions"):
        export(run, tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_the_litert_file_is_checked_apart_from_the_saved_model(
    exported, finished_run, tmp_path, monkeypatch
):
    other = (exported("deep") / "model.tflite").read_bytes()
    converter = type("Converter", (), {"convert": lambda self: other})
    monkeypatch.setattr(tf.lite.TFLiteConverter, "from_saved_model", lambda path: converter())
    with pytest.raises(UsageError, match=r"model\.tflite differs"):
        export(finished_run("single"), tmp_path / "export")


def test_cost_rule_takes_set_aside_unknown_parts_but_not_the_ood_split(
    finished_run, photos, tmp_path
):
    run, aside, rng = finished_run("single"), tmp_path / "aside", np.random.default_rng(0)
    aside.mkdir()
    for i in range(10):
        Image.fromarray(rng.integers(0, 256, (48, 48), np.uint8)).save(aside / f"{i}.png")
    rule = LeastCost(100, 1, unknown_share=0.5)
    manifest = export(run, tmp_path / "export", rule, unknown_dir=aside)
    rows = Classifier.load(tmp_path / "export").predict(aside.iterdir())
    assert {row.decision for row in rows} == {"reject"}
    assert manifest.outcomes["test"]["accepted"] > 0

    Image.open(photos / "ood/wedge/5.png").save(aside / "renamed.bmp")
    with pytest.raises(UsageError, match=r"ood split \('renamed.bmp'\)"):
        export(run, tmp_path / "again", rule, unknown_dir=aside)


def test_other_files_and_other_exports_are_never_overwritten(exported, finished_run, tmp_path):
    earlier = shutil.copytree(exported("single"), tmp_path / "earlier")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/model.tflite").write_text("my own")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=r"other files, such as model\.tflite"):
        export(finished_run("single"), tmp_path / "mine")
    with pytest.raises(UsageError, match=r"accept_rate is 0\.8 there and 0\.9 here"):
        export(finished_run("single"), earlier, AcceptRate(0.9))
    export(finished_run("single"), earlier, AcceptRate(0.8))
    assert contents(tmp_path) == before


def test_card_states_the_policy_and_keeps_class_names_in_a_code_block(exported):
    text = (exported("single") / "model_card.md").read_text()
    assert "accept at least 80% of known parts" in text
    assert "same distribution" in text
    names = ["<b>x</b>", "a|b`", "x\n# y"]
    manifest = dataclasses.replace(Manifest.load(exported("single")), class_names=names)
    lines = card.render(manifest).splitlines()
    assert [json.loads(line) for line in lines if line.startswith('    "')] == names
    assert not any("<b>" in line for line in lines if not line.startswith("    "))


@pytest.mark.parametrize("name", ["predictions/validation.npz", "reference.npz"])
def test_another_runs_file_is_refused_by_name(name, finished_run, tmp_path):
    run = shutil.copytree(finished_run("deep"), tmp_path / "run")
    shutil.copy(finished_run("snapshot") / name, run / name)
    with pytest.raises(UsageError, match=f"{name}.* is not this run's own"):
        export(run, tmp_path / "export")


def test_a_runs_onnx_file_decides_as_its_export_does(finished_run, splits, tmp_path):
    export(finished_run("batchensemble"), tmp_path, voting="hard", formats=["onnx"])
    session = onnx_model.session((tmp_path / "onnx/model.onnx").read_bytes())
    images = [*splits.test.images, *splits.ood.images]
    for image, row in zip(images, Classifier.load(tmp_path).predict(images), strict=True):
        label, accept = session.run(["label", "accept"], {"images": image[None]})
        assert (splits.class_names[label[0]], accept[0]) == (row.label, row.decision == "accept")
