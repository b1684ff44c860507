"""The scene is found again from photos. Those made here show only that the code runs."""

import functools

import numpy as np
import pytest
from PIL import Image, ImageOps

from sip17_tfds import cad

PALE = {"belts": (np.full((1, 1, 3), (200, 210, 190), np.uint8),), "colours": ((70, 60, 90),)}
DARK = {"belts": (np.full((1, 1, 3), (20, 50, 30), np.uint8),), "colours": ((170, 170, 175),)}
CAMERAS = {
    "above": cad.Scene((2.9, 3.1), (0, 6), framing=cad.Framing(0, 0, (160, 140), 0, 0.2), **DARK),
    "tilted": cad.Scene((4.8, 5.2), (50, 60), framing=cad.Framing(0, 1.4), **PALE),
}


@pytest.fixture(scope="module")
def meshes(cad_folder):
    return cad.read_folder(cad_folder)


@pytest.fixture(scope="module")
def shots(meshes):
    """Gives ten photos of each mesh in turn, from one of the cameras."""
    made = functools.cache(lambda name: list(cad.render(meshes, CAMERAS[name], 10, seed=7)))
    return lambda name: [each.image for renders in made(name) for each in renders]


def assert_camera(found, name):
    assert found.pixels_per_mm == pytest.approx(np.mean(CAMERAS[name].pixels_per_mm), rel=0.06)
    assert found.camera_tilt == pytest.approx(np.mean(CAMERAS[name].camera_tilt), abs=10)


@pytest.mark.parametrize("name", CAMERAS)
def test_scale_tilt_belt_and_framing_are_found_without_labels(meshes, shots, name):
    found, truth = cad.estimate(meshes, shots(name)), CAMERAS[name]
    assert_camera(found, name)
    assert not found.warnings and not found.doubts and "from the photos" in found.words()["Scale"]
    for belt in found.scene.belts:  # No part is left in them.
        assert np.percentile(abs(belt - truth.belts[0].astype(int)), 99) < 30
    framing = found.scene.framing
    if name == "above":
        assert framing[:3] == (0, 0, (160, 140)) and not framing.resized_to
    else:
        assert not framing.own and framing.longer * 100 + framing.pixels[0] == pytest.approx(
            140, 0.06
        )


@pytest.mark.parametrize("case", ["absent classes", "mostly one class", "a fifth unknown"])
def test_an_uneven_mix_of_photos_does_not_mislead(meshes, shots, case):
    photos = shots("tilted")
    known, photos = {
        "absent classes": (meshes, photos[10:20] + photos[40:]),
        "mostly one class": (meshes, photos[30:40] * 3 + photos[::10]),
        "a fifth unknown": (meshes[1:], photos),
    }[case]
    assert_camera(cad.estimate(known, photos), "tilted")


def test_labels_settle_which_of_two_similar_parts_is_seen(meshes, shots, tmp_path):
    bolt = meshes[0]
    double = cad.Mesh("Large", bolt.path, 2 * bolt.triangles, bolt.normals, bolt.triangle_count)
    photos = shots("tilted")[:10]
    assert "give --pixels_per_mm, or label" in cad.estimate([bolt, double], photos).warnings[0]
    found = cad.estimate([bolt, double], photos, ["Large"] * 9 + ["No mesh"])
    assert found.pixels_per_mm == pytest.approx(2.5, rel=0.06) and not found.warnings


@pytest.mark.parametrize("labelled", [True, False])
def test_photos_show_which_mesh_is_wrong(meshes, shots, labelled):
    bolt, *others = meshes
    wrong = cad.Mesh(bolt.name, bolt.path, bolt.triangles / 2, bolt.normals, bolt.triangle_count)
    labels = [mesh.name for mesh in meshes for _ in range(10)] if labelled else None
    (line,) = cad.estimate([wrong, *others], shots("tilted"), labels, camera_tilt=55).doubts
    assert "'Bolt.stl'," in line and line.count(".stl") == 1


def test_a_camera_on_its_side_and_resized_crops_are_recognised(meshes, shots):
    photos = shots("tilted")
    turned = cad.estimate(meshes, [photo.rotate(90, expand=True) for photo in photos])
    assert turned.scene.quarter_turns % 2 == 1
    resized = cad.estimate(meshes, [ImageOps.fit(photo, (140, 140)) for photo in photos])
    assert resized.pixels_per_mm is None
    for renders in cad.render(meshes, resized.scene, 1):
        sides = [renders[0].silhouette.any(axis).sum() for axis in (0, 1)]
        assert renders[0].image.size == (140, 140) and max(sides) == pytest.approx(100, abs=12)


def test_what_the_user_gives_is_kept(meshes, shots):
    found = cad.estimate(meshes, shots("tilted")[::4], pixels_per_mm=4.7, camera_tilt=43)
    assert (found.pixels_per_mm, found.camera_tilt) == (4.7, 43)
    assert np.mean(found.scene.camera_tilt) == 43
    assert np.prod(found.scene.pixels_per_mm) == pytest.approx(4.7**2)
    assert found.words()["Camera tilt"] == "43 degrees, as given"
    wrong = cad.estimate(meshes, shots("tilted")[::4], pixels_per_mm=50, camera_tilt=55)
    assert "check --pixels_per_mm" in wrong.warnings[0]


def test_without_a_part_to_see_the_scene_is_wide(meshes):
    blank = [Image.new("RGB", size, "grey") for size in ((60, 60), (1, 1), (900, 3))]
    for photos in ([], blank):
        found = cad.estimate(meshes, photos)
        assert found.pixels_per_mm is found.camera_tilt is None
        assert len(found.warnings) == bool(photos)
        assert found.scene.pixels_per_mm[1] > 2 * found.scene.pixels_per_mm[0]
        assert found.words()["Scale"].startswith("unknown")


def test_the_sorters_camera_is_found_in_real_photos(shared_data):
    files = sorted(shared_data.glob("sorter_photos/train/*/*"))[::15]
    found = cad.estimate(cad.read_folder(shared_data / "sorter_cad"), list(map(Image.open, files)))
    # A level plate of 24 mm spans 152 pixels, and the top of a brick of 32 mm 234.
    assert 6 < found.pixels_per_mm < 7.3 and 30 <= found.camera_tilt <= 50
