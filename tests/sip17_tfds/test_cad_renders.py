"""Renders obey geometry, repeat exactly, and are traced once."""

import dataclasses

import numpy as np
import pytest
import trimesh

from sip17_tfds import DataError, cad
from sip17_tfds.cad.tracing import Tracer

GREY = (np.full((1, 1, 3), 200, np.uint8),)
SCENE = cad.Scene((4, 4), (0, 0), GREY, blur=(0, 0), noise=(0, 0), shadow=(1, 1))


@pytest.fixture(scope="module")
def parts(cad_folder):
    return {mesh.name: mesh for mesh in cad.read_folder(cad_folder)}


def renders_of(mesh, count=4, **changes):
    return next(cad.render([mesh], dataclasses.replace(SCENE, **changes), count))


def pixels(renders):
    return [each.image.tobytes() for each in renders]


@pytest.mark.parametrize(("scale", "tilt"), [(2, 0), (9, 0), (5, 60)])
def test_a_disc_has_its_area_at_that_scale_and_tilt(tmp_path, scale, tilt):
    trimesh.creation.cylinder(10, 0.05).export(tmp_path / "disc.stl")
    disc = cad.read_mesh(tmp_path / "disc.stl")
    for each in renders_of(disc, pixels_per_mm=(scale, scale), camera_tilt=(tilt, tilt)):
        expected = np.pi * (10 * scale) ** 2 * np.cos(np.radians(tilt))
        assert each.silhouette.sum() == pytest.approx(expected, rel=0.07)
        assert each.silhouette.shape == each.image.size[::-1]


def test_a_part_has_the_scenes_colour_and_casts_a_shadow_that_fades(parts):
    framing = cad.Framing(0, 0, (300, 260), 0, 0)
    renders = renders_of(parts["Cone"], 8, colours=((200, 40, 40),), framing=framing)
    images = np.array([each.image for each in renders], float)
    assert images.shape == (8, 260, 300, 3)
    colours = [image[r.silhouette].mean(axis=0) for image, r in zip(images, renders, strict=True)]
    np.testing.assert_allclose(np.median(colours, axis=0), (200, 40, 40), atol=25)
    for image, each in zip(images, renders, strict=True):
        belt = image[~each.silhouette][:, 0]
        assert np.ptp(image[0]) == 0 and (belt < 0.95 * image[0, 0, 0]).sum() > 200


def test_the_far_side_is_at_the_top_until_the_picture_is_turned(parts):
    plain = {"camera_tilt": (50, 50), "framing": cad.Framing(0, 0, (160, 160), 0, 0)}
    upright, turned = (renders_of(parts["Bolt"], **plain, quarter_turns=n) for n in (0, 1))
    for one, other in zip(upright, turned, strict=True):
        assert (np.rot90(one.silhouette) != other.silhouette).sum() < 0.15 * one.silhouette.sum()
    washers = renders_of(parts["Washer"], 3, **plain)
    assert np.median([r.silhouette.any(0).sum() / r.silhouette.any(1).sum() for r in washers]) > 1.2


def test_a_render_depends_on_its_seed_and_number_but_not_on_the_other_parts(parts):
    scene, bolt = cad.Scene((2, 3)), parts["Bolt"]
    (alone,) = cad.render([bolt], scene, 3)
    cones, among = cad.render([parts["Cone"], bolt], scene, 5)
    (reseeded,) = cad.render([bolt], scene, 3, seed=1)
    assert pixels(alone) == pixels(among)[:3]
    assert len({*pixels(among), *pixels(reseeded)}) == 8
    corners = [[np.asarray(r.image)[:4, :4].mean() for r in each] for each in (cones, among)]
    assert np.corrcoef(corners)[0, 1] > 0.95  # So the belt is no cue for a class.


def test_only_what_the_cache_lacks_is_traced(parts, tmp_path, monkeypatch):
    traced, layers = [], Tracer.layers
    monkeypatch.setattr(Tracer, "layers", lambda *given: traced.append(1) or layers(*given))

    def run(names, count=3, scene=SCENE):
        traced.clear()
        found = list(cad.render([parts[name] for name in names], scene, count, 0, tmp_path))
        return len(traced), pixels(found[0])

    count, first = run(["Bolt"])
    assert count == 3 and run(["Bolt"]) == (0, first)
    assert run(["Bolt", "Cone"]) == (3, first)
    assert run(["Bolt"], 4)[0] == 1
    assert run(["Bolt"], scene=cad.Scene((1, 2), SCENE.camera_tilt))[0] == 0
    for file in (tmp_path / "sip17_renders").iterdir():
        file.write_bytes(file.read_bytes()[:5000])
    assert run(["Bolt"]) == (3, first)


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_an_absurd_scale_still_gives_a_picture_of_bounded_size(parts, scale):
    (only,) = renders_of(parts["Bolt"], 1, pixels_per_mm=(scale, scale))
    assert 8 <= min(only.image.size) <= max(only.image.size) <= 4096


@pytest.mark.parametrize(
    "given",
    [{"pixels_per_mm": 0}, {"pixels_per_mm": np.nan}, {"camera_tilt": -1}, {"camera_tilt": 90}],
)
def test_an_impossible_camera_is_refused_by_its_flag(parts, given):
    with pytest.raises(DataError, match=f"--{next(iter(given))}="):
        cad.estimate(list(parts.values()), **given)
