"""Fits from CAD files. The photos are renders of another seed, so they show only that it runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from sip17_line import Classifier
from sip17_line.fitting import Options, from_cad
from sip17_line.fitting.ensemble import transfer
from sip17_line.fitting.ensemble.head import Rows
from sip17_line.fitting.examples.photos import Photos
from sip17_tfds import DataError, Source, cad

QUICK = [f"--backbone={Path(__file__).parents[2] / 'format_2/backbone'}", "--image_size=32"]
SCENE = ["--pixels_per_mm=3", "--camera_tilt=10"]


@pytest.fixture(autouse=True)
def few_renders(monkeypatch):
    monkeypatch.setattr(from_cad, "RENDERS", 24)


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """Three parts in `cad`, with photos in `labelled`, `unlabelled` and `later`."""
    root, make = tmp_path_factory.mktemp("line"), trimesh.creation
    for name in ("cad", "unlabelled"):
        (root / name).mkdir()
    parts = {"Pin": make.cylinder(2, 30), "Ring": make.annulus(7, 11, 2), "Stud": make.box([7] * 3)}
    for name, part in parts.items():
        part.export(root / f"cad/{name}.stl")
    meshes = cad.read_folder(root / "cad")
    scene = cad.Scene((3, 3), (5, 15), (np.full((1, 1, 3), 210, np.uint8),), ((70, 60, 50),))
    for mesh, renders in zip(meshes, cad.render(meshes, scene, 28, seed=7), strict=True):
        for number, render in enumerate(renders):
            folder = f"labelled/{mesh.name}" if number < 8 else f"later/{mesh.name}"
            (folder := root / ("unlabelled" if number >= 16 else folder)).mkdir(
                exist_ok=True, parents=True
            )
            render.image.save(folder / f"{mesh.digest}{number}.png")
    return root


def accuracy(model, folder):
    rows = Classifier.load(model).predict(sorted(folder.glob("*/*")))
    return np.mean([row.label == Path(row.path).parent.name for row in rows]), rows


def test_without_a_label_the_threshold_is_from_photos_and_the_accuracy_unmeasured(
    line, sip17, tmp_path
):
    flags = [f"--cad={line}/cad", f"--unlabelled={line}/unlabelled", *QUICK, "--formats=onnx"]
    status, printed, progress = sip17("fit", f"--output_dir={tmp_path}/model", *flags)
    assert status == 0
    assert "pixels a millimetre, from the photos" in progress
    assert "accuracy is unmeasured" in printed and "Error among" not in printed
    stored = json.loads((tmp_path / "model/export/export.json").read_text())
    assert stored["outcomes"] == {"validation": {"images": 0, "accepted": 0, "wrong": 0}}
    assert "named by the model" in (tmp_path / "model/report.html").read_text()
    right, rows = accuracy(tmp_path / "model", line / "later")
    assert right > 0.9 and sum(row.decision == "accept" for row in rows) > len(rows) / 2
    status, _, error = sip17("fit", f"--output_dir={tmp_path}/bound", "--max_error=0.1", *flags)
    assert status == 1 and "without labelled photos" in error


def test_renders_alone_name_parts_and_accept_none_until_calibrated(line, sip17, tmp_path):
    assert sip17("fit", f"--cad={line}/cad", f"--output_dir={tmp_path}/a", *QUICK, *SCENE)[0] == 0
    right, rows = accuracy(tmp_path / "a", line / "later")
    assert right > 0.6
    assert {row.reason for row in rows} == {
        "no threshold yet: the model has seen too few real photos"
    }
    flags = [f"--model_dir={tmp_path}/a", f"--output_dir={tmp_path}/b"]
    assert sip17("calibrate", line / "labelled", *flags)[0] == 0
    assert sum(row.decision == "accept" for row in accuracy(tmp_path / "b", line / "later")[1]) > 12


def test_parts_may_have_photos_a_cad_file_or_both(line, sip17, tmp_path):
    shutil.copytree(line / "cad", tmp_path / "cad", ignore=shutil.ignore_patterns("Stud*"))
    (tmp_path / "cad/Pin.stl").rename(tmp_path / "cad/pin.stl")
    for name in ("Pin", "Stud"):
        for folder in ("labelled", "later"):
            shutil.copytree(line / folder / name, tmp_path / "photos" / name, dirs_exist_ok=True)
    flags = [f"--cad={tmp_path}/cad", f"--output_dir={tmp_path}/model", *QUICK]
    status, printed, _ = sip17("fit", tmp_path / "photos", *flags)
    assert status == 0
    assert " out-of-fold images" in printed
    assert "No labelled photo shows 'Ring'" in printed
    model = Classifier.load(tmp_path / "model")
    assert model.manifest.class_names == ["Pin", "Ring", "Stud"]
    assert [row.label for row in model.predict((line / "later/Ring").iterdir())].count("Ring") >= 7


def test_unlabelled_frames_teach_the_belt_and_the_parts(line, sip17, tmp_path):
    def framed(photo, number):
        frame, part = Image.new("RGB", (320, 240)), Image.open(photo)
        frame.paste(part.getpixel((0, 0)), (0, 0, 320, 240))
        frame.paste(part, (10 + 37 * number % 170, 10 + 23 * number % 90))
        return frame

    (tmp_path / "frames").mkdir()
    for number, photo in enumerate(sorted((line / "unlabelled").iterdir())):
        framed(photo, number).save(tmp_path / f"frames/{number}.png")
    flags = [f"--cad={line}/cad", f"--unlabelled={tmp_path}/frames", "--frames", *QUICK, *SCENE]
    assert sip17("fit", f"--output_dir={tmp_path}/model", *flags)[0] == 0
    model, later = Classifier.load(tmp_path / "model"), sorted(line.glob("later/*/*"))
    rows = [model.decide(framed(photo, number)) for number, photo in enumerate(later)]
    assert np.mean([r.label == p.parent.name for r, p in zip(rows, later, strict=True)]) > 0.8


def test_check_gives_sizes_and_renders_and_names_twins(line, sip17, pretrained, tmp_path):
    pretrained()
    shutil.copytree(line / "cad", tmp_path / "cad")
    trimesh.creation.box([7, 7, 7.02]).export(tmp_path / "cad/Twin.stl")
    status, printed, _ = sip17(
        "check", f"--cad={tmp_path}/cad", f"--output_dir={tmp_path}/check", QUICK[1], *SCENE
    )
    assert status == 0
    assert "22 x 22 x 2 mm" in printed
    assert printed.count("cannot be told apart") == 1 and "'Stud' and 'Twin' cannot" in printed
    assert (tmp_path / "check/check.html").read_text().count('alt="A render"') == 48


def test_flags_for_cad_files_need_them(line, sip17, tmp_path):
    status, _, error = sip17("fit", line / "labelled", f"--output_dir={tmp_path}", SCENE[1])
    assert status == 1 and "give --cad" in error


def test_photos_of_12_bits_give_the_belt_its_true_colour(line, tmp_path):
    for file in (line / "unlabelled").iterdir():
        grey = np.asarray(Image.open(file).convert("L"))
        Image.fromarray(grey.astype(np.uint16) * 16).save(tmp_path / file.name)
    photos = Photos(
        Source(), Options(cad=line / "cad", unlabelled=tmp_path, pixels_per_mm=3, camera_tilt=10)
    )
    assert photos.source.pixel_scale == "12bit"
    assert np.mean([x.mean() for x in photos.renders.estimate.scene.belts]) == pytest.approx(
        210, abs=15
    )


def test_a_cad_file_makes_a_class_that_can_be_held_out_or_validated(line, tmp_path):
    shutil.copytree(line / "labelled/Pin", tmp_path / "validation/pin")
    options = Options(cad=line / "cad", reviewed_dir=tmp_path)
    photos = Photos(Source(ood_classes="Stud"), options)
    assert photos.class_names == ("Pin", "Ring")
    assert [(item.part, item.split) for item in photos.catalog.items] == [("Pin", "validation")] * 8
    with pytest.raises(DataError, match="'Stdu'"):
        Photos(Source(ood_classes="Stdu"), options)


def test_an_unlabelled_copy_of_a_labelled_photo_is_not_learnt(line, tmp_path):
    for file in line.glob("labelled/*/*"):
        Image.open(file).save(tmp_path / f"{file.stem}.jpg", quality=95)
    shutil.copytree(line / "later/Ring", tmp_path / "others")
    photos = Photos(
        Source(manual_dir=line / "labelled"), Options(cad=line / "cad", unlabelled=tmp_path)
    )
    kept = photos.read_unlabelled(photos.read(112, True, 128, carve=False)).ids
    assert {name.split("/")[1] for name in kept} == {"others"}


def clusters(labels, rng, gap=0.0):
    centres = 5 * np.eye(8, 64)
    features = centres[labels] + gap + rng.normal(size=(len(labels), 64)) / 2
    return Rows(features.astype(np.float32), labels, np.arange(len(labels)))


def test_the_gap_to_the_renders_is_found_where_one_class_is_most_of_the_photos():
    rng = np.random.default_rng(0)
    renders, photos = (
        clusters(np.arange(400) % 4, rng),
        clusters(np.repeat([0, 1], [190, 10]), rng, 1),
    )
    moved = transfer.aligned(renders, photos).features - renders.features
    assert moved == pytest.approx(1, abs=0.6)


def test_guesses_invent_no_absent_class_and_leave_unknown_parts_alone():
    rng = np.random.default_rng(0)
    photos = clusters(np.repeat([0, 1, 2, 6], [120, 20, 20, 40]), rng)
    guesses = transfer.guess(clusters(np.arange(400) % 4, rng), photos.features, 4)
    is_named = guesses != transfer.UNNAMED
    assert (guesses == photos.labels)[is_named].all()
    assert [is_named[photos.labels == label].mean() > 0.5 for label in range(3)] == [True] * 3
