"""The data set `cad` trains on renders alone, and tests on photos alone."""

import dataclasses
import shutil

import numpy as np
import pytest

from sip17_tfds import CadSource, DataError, Source, cad, load, read


@pytest.fixture(scope="module")
def line(cad_folder, tmp_path_factory):
    """Stand-ins for photos: three known parts, one unknown with a mesh and one without."""
    root, meshes = tmp_path_factory.mktemp("line"), cad.read_folder(cad_folder)
    scene = cad.Scene((3, 3), (20, 30), (np.full((1, 1, 3), 220, np.uint8),), ((60, 60, 60),))
    for mesh, renders in zip(meshes, cad.render(meshes, scene, 5, seed=9), strict=True):
        for number, each in enumerate(renders):
            split = "ood" if mesh.name == "Washer" else "test" if number < 2 else "train"
            (folder := root / "photos" / split / mesh.name.lower()).mkdir(
                parents=True, exist_ok=True
            )
            each.image.save(folder / f"{number}.png")
    shutil.copytree(cad_folder, root / "cad", ignore=shutil.ignore_patterns("Spacer*"))
    return CadSource(cad=root / "cad", manual_dir=root / "photos", renders=4)


def test_renders_are_trained_on_and_photos_tested_on_through_tfds(line, sizes, cache, caplog):
    data = load(line)
    assert (data.name, data.class_names) == ("cad", ("Bolt", "Bracket", "Cone"))
    assert sizes(data) == [9, 3, 6, 10]
    assert all(name.startswith("+renders/") for name in [*data.train.ids, *data.validation.ids])
    assert all(name.endswith(".png") for name in [*data.test.ids, *data.ood.ids])
    assert set(data.ood.parts) == {"spacer", "Washer"}
    assert "'spacer' has no CAD file" in caplog.text and "pixels a millimetre" in data.layout
    assert data.train.images[:, 0, 0].mean() == pytest.approx(220, abs=15)
    assert list(cache.glob("cad/*/*/dataset_info.json"))
    assert read(dataclasses.replace(line, data_dir=cache / "other")).fingerprint == data.fingerprint


def test_photos_without_a_test_split_are_all_tested_on(line, sizes):
    source = dataclasses.replace(line, manual_dir=f"{line.manual_dir}/train", ood_classes="Cone")
    data = read(source)
    assert data.class_names == ("Bolt", "Bracket", "Washer") and sizes(data)[2:] == [6, 6]


def test_without_photos_all_is_rendered_and_a_changed_mesh_is_noticed(cad_folder, tmp_path, sizes):
    shutil.copytree(cad_folder, tmp_path / "cad")
    source = CadSource(cad=tmp_path / "cad", renders=3, ood_classes="Cone", pixels_per_mm=2)
    first = read(source)
    assert sizes(first) == [4, 4, 4, 3]
    shutil.copy(cad_folder / "Cone.stl", tmp_path / "cad/Washer.stl")
    changed = (read(source).train.images != first.train.images).any(axis=(1, 2, 3))
    assert first.train.parts[changed].tolist() == ["Washer"]


def test_options_that_make_no_sense_are_refused(line, photos):
    for make, message in [
        (lambda: Source(dataset="cad"), "needs CAD files"),
        (lambda: CadSource(camera_tilt=10), "serve only CAD files"),
        (lambda: CadSource(cad="x", dataset="sip17"), "would ignore --cad"),
        (lambda: CadSource(cad="x", renders=2), "--renders=2 is out of range"),
        (lambda: read(CadSource(cad=line.cad, manual_dir=photos({"a": 3, "b": 3}))), "No known"),
    ]:
        with pytest.raises(DataError, match=message):
            make()


def test_the_train_command_takes_cad_files(line, sip17, tmp_path):
    flags = [f"--cad={line.cad}", f"--manual_dir={line.manual_dir}", "--renders=4"]
    flags += ["--pixels_per_mm=3", "--camera_tilt=25", "--train_epochs=1", "--architecture=mlp"]
    status, out, errors = sip17("train", "single", *flags, f"--output_dir={tmp_path / 'run'}")
    assert status == 0 and "25 degrees, as given" in out + errors
    with np.load(tmp_path / "run/predictions/test.npz") as stored:
        assert stored["logits"].shape == (6, 1, 3)
