import dataclasses
import io
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metrics.neighbours import Reference
from sip17_core.errors import InputError
from sip17_line import Classifier
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.networks import Outputs

EXPORT = Path(__file__).resolve().parents[2] / "format_1" / "export"


@pytest.fixture(scope="module")
def classifier():
    return Classifier.load(EXPORT)


@pytest.fixture
def copy(tmp_path):
    """The export, with its manifest in today's format."""
    folder = shutil.copytree(EXPORT, tmp_path / "export")
    remake(folder)
    return folder


def edit(folder, **changes):
    path = folder / "export.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def remake(folder, **changes):
    dataclasses.replace(Manifest.load(folder), **changes).save(folder)


@pytest.mark.parametrize(
    ("probs", "reason"),
    [
        ([0.1, 0.4, 0.5], "between ring and disc"),
        ([0.001, 0.01, 0.989], "unlike any training photo"),
    ],
)
def test_a_reject_names_the_export_the_runner_up_and_a_reason(probs, reason, copy, splits):
    outputs = Outputs(np.log([[probs]]), np.ones(1), np.ones((1, 1)))
    row = Classifier(Manifest.load(copy), lambda *_: outputs, copy).decide(splits.test.images[0])
    stated = json.loads((copy / "export.json").read_text())["id"]
    assert (row.decision, row.model, row.runner_up, row.reason) == (
        "reject",
        stated,
        "disc",
        reason,
    )


def test_paths_pillow_images_and_camera_arrays_get_one_answer(classifier, photos):
    path = photos / "test/ring/0.png"
    picture = Image.open(path)
    grey, rgb = np.asarray(picture), np.asarray(picture.convert("RGB"))
    forms = [path, str(path), picture, grey, rgb, grey / 255, grey.astype(np.uint16) * 257]
    rows = classifier.predict([*forms, io.BytesIO(path.read_bytes())])
    assert {(row.label, row.score) for row in rows} == {("ring", rows[0].score)}
    assert [row.path for row in rows[:3]] == [str(path), str(path), None]
    for lone in [*forms, io.BytesIO(path.read_bytes())]:
        assert [row.score for row in classifier.predict(lone)] == [rows[0].score]
    for stack in (np.stack([grey] * 3), np.stack([rgb] * 3)):
        assert [row.score for row in classifier.predict(stack)] == [rows[0].score] * 3
    assert classifier.predict([]) == []


def test_an_unreadable_image_is_an_error_and_the_rest_go_on(classifier, photos, tmp_path):
    (tmp_path / "cut.png").write_bytes((photos / "test/bar/0.png").read_bytes()[:60])
    images = [tmp_path / "cut.png", None, np.full((9, 9), np.nan), photos / "test/bar/0.png"]
    *bad, good = classifier.predict(images)
    assert all(row.decision == "error" and row.reason and row.label is None for row in bad)
    assert (good.label, good.reason) == ("bar", None)


def test_threads_get_the_answers_of_one_thread(classifier, splits):
    images = list(splits.ood.images) * 20
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            rows = list(pool.map(classifier.decide, images))
    finally:
        sys.setswitchinterval(interval)
    assert rows == classifier.predict(images)


def test_a_score_at_the_threshold_is_rejected_and_keeps_its_label(copy, classifier, splits):
    row = classifier.decide(splits.test.images[0])
    for threshold, decision in [(row.score, "reject"), (row.score + 1e-9, "accept")]:
        remake(copy, threshold=threshold)
        again = Classifier.load(copy).decide(splits.test.images[0])
        assert (again.label, again.decision) == (row.label, decision)


def test_a_nan_score_is_rejected(copy, splits, monkeypatch):
    remake(copy, score="distance", threshold=1e9)
    monkeypatch.setattr(Reference, "distances", lambda self, features: np.array([np.nan]))
    assert Classifier.load(copy).decide(splits.test.images[0]).decision == "reject"


@pytest.mark.parametrize(("voting", "label"), [("soft", "bar"), ("hard", "disc")])
def test_the_stored_voting_rule_picks_the_label(voting, label, copy, splits):
    logits = np.log([[[0.98, 0.01, 0.01], [0.4, 0.5, 0.1], [0.4, 0.5, 0.1]]])
    outputs = Outputs(logits, np.zeros(1), np.ones((1, 1)))
    remake(copy, voting=voting, score="total")
    classifier = Classifier(Manifest.load(copy), lambda *_: outputs, copy)
    assert classifier.decide(splits.test.images[0]).label == label


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "newer.*upgrade"),
        ({"threshold": None}, "damaged.*threshold"),
        ({"threshold": float("nan")}, "damaged.*threshold"),
        ({"canvas": -1}, "damaged.*canvas"),
        ({"score": "luck"}, "damaged.*score"),
        ({"voting": "rank"}, "damaged.*voting"),
        ({"score": "fitted"}, "damaged.*score"),
        ({"sha256": {"../other": ""}}, "damaged.*not in the export"),
        ({"class_names": ["ring", "disc", "bar"]}, "was changed.*sip17 calibrate"),
        ({"threshold": -4}, "was changed.*sip17 calibrate"),
        ({"pixel_scale": "12bit"}, "was changed"),
        ({"image_size": 64, "format_version": 1}, "damaged.*do not fit"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(changes, message, copy):
    edit(copy, **changes)
    with pytest.raises(InputError, match=message):
        Classifier.load(copy)


@pytest.mark.parametrize("name", ["model.tflite", "reference.npz"])
def test_one_changed_bit_or_a_missing_file_is_refused(name, copy):
    data = bytearray((copy / name).read_bytes())
    data[len(data) // 2] ^= 1
    (copy / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Classifier.load(copy)
    (copy / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        Classifier.load(copy)
