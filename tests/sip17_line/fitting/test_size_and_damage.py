"""Sizes, limits and damage, on plates that the tests draw."""

import csv
import dataclasses
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from sip17_core.errors import Sip17Error
from sip17_line import Classifier, onnx_model
from sip17_line.backbones import DEFAULT
from sip17_line.exports.calibrate import with_limits
from sip17_line.exports.evaluate import evaluate
from sip17_line.exports.inputs import Measuring
from sip17_line.exports.limits import Limits
from sip17_line.exports.records import Concern
from sip17_line.fitting import Options, examples, fit
from sip17_line.fitting.examples import Example, Examples, Origin
from sip17_line.fitting.features import framing
from sip17_line.fitting.features.framing import Framing
from sip17_line.reasons import Code
from sip17_line.vision import silhouettes
from sip17_tfds.images import read_image

QUICK = Options(image_size=48, backbone=DEFAULT)
PLATES = {"short": (60, 30), "long": (72, 36)}  # In pixels, of which four make a millimetre.


def plate(sides, seed, spot=False, belt=200, ink=70, side=160):
    """Returns a plate at any angle with a soft shadow, and where a spot on it is, or would be."""
    rng, fine = np.random.default_rng(seed), np.zeros((4 * side, 4 * side), np.uint8)
    centre, angle = side / 2 + rng.uniform(-8, 8, 2), rng.uniform(0, 180)
    corners = cv2.boxPoints((4 * centre, np.multiply(sides, 4.0) - 1, angle))
    cv2.fillConvexPoly(fine, np.int32(np.rint(16 * corners)), 255, shift=4)
    cover = cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA) / 255
    shade = 1 - 0.25 * cv2.GaussianBlur(np.roll(cover, (4, 4), (0, 1)), (0, 0), 3)
    pixels = belt * shade * (1 - cover) + ink * rng.uniform(0.95, 1.05) * cover
    place = centre + sides[0] / 4 * np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    if spot:
        cv2.circle(pixels, np.int32(place).tolist(), 2, ink + 60, -1)
    noisy = pixels + rng.normal(0, 1.5, pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), place


def save(folder, pictures):
    folder.mkdir(parents=True)
    for number, (picture, _) in enumerate(pictures):
        picture.save(folder / f"{number}.png")


@pytest.mark.parametrize(("belt", "ink"), [(200, 70), (110, 35), (250, 110), (30, 180)])
def test_a_size_is_right_to_a_pixel_at_any_angle_and_in_any_light(belt, ink):
    for seed in range(6):
        size = silhouettes.find(plate((100, 40), seed, belt=belt, ink=ink)[0]).size
        assert size[:2] == pytest.approx((100, 40), abs=1)
        assert size.area == pytest.approx(4000, rel=0.03)


@pytest.mark.parametrize(("belt", "ink"), [(200, 70), (110, 35), (30, 180)])
def test_the_network_measures_a_plate_and_turns_it_to_its_long_axis(belt, ink):
    plates = [plate((100, 40), seed, belt=belt, ink=ink)[0] for seed in range(6)]
    images = np.stack([read_image(picture, 112, color=belt == 200) for picture in plates])
    sizes = framing.sizes(images) * [160, 160, 160**2]
    np.testing.assert_allclose(sizes, [[100, 40, 4000]] * 6, rtol=0.08)
    on_plate = abs(Framing(64, turned=True)(images)[..., 0].astype(int) - ink) < 20
    assert on_plate[:, 26:38, 12:52].all()
    assert not on_plate[:, :18].any()


def test_a_round_part_is_left_as_it_lies_in_any_light():
    disc = cv2.circle(np.full((48, 48, 1), 200, np.uint8), (22, 25), 15, 40)
    lit = np.stack([np.uint8(disc * share) for share in (1, 0.9, 0.8, 0.7)])
    rings = np.stack([square < square.mean() for square in Framing(48, turned=True)(lit)])
    assert np.mean(rings != rings[0]) < 0.01


def test_a_blank_picture_is_framed_as_it_is():
    blank = np.full((1, 112, 112, 3), 90, np.uint8)
    assert np.isfinite(framing.sizes(blank)).all()
    assert {*Framing(64, turned=True)(blank).flat, *Framing(64)(blank).flat} == {90}


def test_a_cut_part_a_bare_belt_and_a_tiny_picture_have_no_size():
    picture = plate((100, 40), 0)[0]
    for box in ((0, 0, 80, 80), (0, 0, 160, 14), (0, 0, 3, 3)):
        assert Measuring(outline=True)(picture.crop(box), False, sized=True).size is None


@pytest.fixture(scope="module")
def gauged(pretrained, tmp_path_factory):
    pretrained()
    root = tmp_path_factory.mktemp("plates")
    for name, sides in PLATES.items():
        save(root / "photos" / name, (plate(sides, 100 * len(name) + n) for n in range(12)))
    table = "Class;Length (mm);Max. length\r\nSHORT;15;15,3 mm\r\n;;\r\n"
    (root / "limits.csv").write_text(table, "utf-16")
    options = dataclasses.replace(QUICK, limits=str(root / "limits.csv"))
    fit(root / "photos", root / "model", options=options, formats=["onnx"])
    return Classifier.load(root / "model")


def test_parts_that_differ_only_in_size_are_told_apart_and_another_size_is_rejected(gauged):
    for name, sides in PLATES.items():
        rows = gauged.predict(plate(sides, seed)[0] for seed in range(20))
        assert {row.label for row in rows} == {name}
        assert sum(row.decision == "accept" for row in rows) >= 15
    for sides in ((108, 36), (48, 24), (90, 45), (66, 33)):
        rows = gauged.predict(plate(sides, seed)[0] for seed in range(4))
        assert {row.decision for row in rows} == {"reject"}
    assert {row.why.code for row in rows} == {Code.ODD_SIZE}
    assert gauged.manifest.policy.caught == 1


def test_a_typed_length_gives_millimetres_at_any_resolution_and_limits_reject(gauged):
    picture = plate(PLATES["long"], 0)[0]
    for row in gauged.predict([picture, picture.resize((400, 400))]):
        assert (row.length_mm, row.width_mm) == pytest.approx((18, 9), abs=0.2)
    row = gauged.decide(plate((62.5, 30), 0)[0])
    assert row.reason == f"length of {row.length_mm:.2f} mm is above the limit of 15.3 mm"
    assert row.length_mm == pytest.approx(62.5 / 4, abs=0.2)


def assert_onnx_matches(classifier, pictures):
    session = onnx_model.session((classifier.folder / "onnx/model.onnx").read_bytes())
    manifest = classifier.manifest
    names = [
        "images",
        *["dimensions"] * bool(manifest.limits),
        *["detail", "mask"] * manifest.inspects,
    ]
    parts = [classifier.parts(picture)[0] for picture in pictures]
    for part in parts:
        tensors = part.measured.tensors(part.pixels)
        score, accept = session.run(["score", "accept"], {name: tensors[name] for name in names})
        assert score.item() == pytest.approx(part.decision.score, abs=1e-4)
        assert accept.item() == (part.decision.decision == "accept")
    assert {part.decision.decision for part in parts} == {"accept", "reject"}


def test_limits_change_without_a_fit_and_the_onnx_file_follows(gauged, tmp_path):
    made = with_limits(gauged.folder, tmp_path / "new", 4, {"long": Limits(min_width=9.5)})
    new = Classifier.load(tmp_path / "new")
    assert (new.id, new.manifest.threshold) == (made.id, gauged.manifest.threshold)
    assert new.id != gauged.id
    pictures = [plate(sides, 1)[0] for sides in (*PLATES.values(), (62.5, 30), (108, 36))]
    assert new.decide(pictures[1]).why.values["side"] == "below"
    with_limits(new.folder, tmp_path / "free", None, {})
    with_limits(tmp_path / "free", tmp_path / "again", 4, {"long": Limits(min_width=8)})
    vectors = json.loads((tmp_path / "again/onnx/vectors/expected.json").read_text())["vectors"]
    assert any(vector["accept"] for vector in vectors if vector["label"] == 0)
    for classifier in (gauged, new, Classifier.load(tmp_path / "free")):
        assert_onnx_matches(classifier, [*pictures, pictures[0].crop((0, 0, 80, 80))])
    for scale, limits in ((None, {"long": Limits(1)}), (4, {"nut": Limits(1)}), (0, {})):
        with pytest.raises(Sip17Error):
            with_limits(gauged.folder, tmp_path / "other", scale, limits)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("class,max_length\nshort,16", "need the camera's scale"),
        ("class,max_lenght\nshort,16", "the column 'max_lenght'"),
        ("class,length\nshort,15\nnut,3", "line 3: 'nut'"),
        ("class,length\nshort,15\nshort,3", "line 3: 'short' is repeated"),
        ("class,length\nshort,nan", "line 2: 'nan' is no size"),
        ("class,min_width,max_width\nshort,5,4", "line 2: No part has"),
        ("", "no table of limits"),
    ],
)
def test_a_wrong_table_of_limits_is_refused_before_the_fit(gauged, tmp_path, table, words):
    (tmp_path / "limits.csv").write_text(table)
    options = Options(limits=str(tmp_path / "limits.csv"))
    with pytest.raises(Sip17Error, match=words):
        fit(gauged.folder.parents[1] / "photos", tmp_path / "out", options=options)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def inspected(pretrained, tmp_path_factory):
    """A fit of one product, laid out as in MVTec AD."""
    pretrained()
    root, sides = tmp_path_factory.mktemp("spots") / "plate", PLATES["long"]
    save(root / "train/good", (plate(sides, seed) for seed in range(20)))
    save(root / "test/good", (plate(sides, seed) for seed in range(20, 30)))
    save(root / "test/spot", (plate(sides, seed, spot=True) for seed in range(30, 36)))
    fit(root, root.parent / "model", options=QUICK, formats=["onnx"])
    return root, Classifier.load(root.parent / "model")


def test_one_class_is_inspected_and_the_heat_map_finds_the_spot(inspected):
    root, classifier = inspected
    outcomes = classifier.manifest.outcomes
    assert (outcomes["damaged"]["images"], outcomes["damaged"]["accepted"]) == (6, 0)
    assert outcomes["test"]["accepted"] >= 7
    assert "20 training images" in classifier.manifest.source.about["Data"]
    for seed in range(40, 44):
        picture, place = plate(PLATES["long"], seed, spot=True)
        part = classifier.part_at(picture)
        assert part.decision.reason.startswith("damaged")
        assert np.linalg.norm(part.heat.hottest - place) <= 1.5 * part.heat.patch
        red, _, blue = part.heat.drawn().resize(picture.size).getpixel(tuple(np.int32(place)))
        assert red > blue + 60
    other = classifier.decide(Image.fromarray(np.uint8(np.indices((160, 160)).sum(0) % 16 * 16)))
    assert (other.decision, other.why.code, other.runner_up) == ("reject", Code.UNFAMILIAR, None)
    assert "Damage AUROC: 1.0000" in evaluate([classifier.folder], root)[0].summary()
    assert "Damaged parts <small>(6 of 6)" in (root.parent / "model/report.html").read_text()
    assert_onnx_matches(classifier, map(Image.open, root.glob("test/*/[012].png")))
    vectors = json.loads((classifier.folder / "onnx/vectors/expected.json").read_text())["vectors"]
    assert (classifier.folder / "onnx/vectors" / vectors[0]["detail"]["file"]).is_file()


def test_predict_saves_heat_maps_and_ends_its_rows_with_the_size(
    inspected, gauged, sip17, tmp_path
):
    root, classifier = inspected
    spots, flag = root / "test/spot", f"--heat_dir={tmp_path}/heat"
    assert sip17("predict", f"--model_dir={classifier.folder}", spots, flag)[0] == 0
    assert len(list(tmp_path.glob("heat/*.jpg"))) == 6
    assert "with --inspect" in sip17("predict", f"--model_dir={gauged.folder}", spots, flag)[2]
    header, row, *_ = csv.reader(
        sip17("predict", f"--model_dir={gauged.folder}", spots)[1].split("\n")
    )
    assert (header[-2:], round(float(row[-2]))) == (["length_mm", "width_mm"], 18)


def test_a_damaged_example_never_trains_and_views_of_one_part_count_as_one(inspected, tmp_path):
    root, _ = inspected
    rows = [
        Example(f"train/good/{n}.png", "plate", Origin.TAUGHT, time=1 + n // 3, length_mm=18)
        for n in range(12)
    ]
    rows += [Example(f"test/spot/{n}.png", "plate", o, damaged=True) for n, o in enumerate(Origin)]
    rows = [dataclasses.replace(row, file=str(root / row.file)) for row in rows]
    table = Examples(rows, inspect=False, limits={"plate": Limits(max_width=8), "gone": Limits(1)})
    examples.FORMAT.write_json(tmp_path / "taught" / examples.TABLE, table)
    made = fit(tmp_path / "taught", tmp_path / "out", options=QUICK)
    assert "12 training images" in made.source.about["Data"]
    assert (made.outcomes["damaged"]["images"], made.inspects) == (len(Origin), False)
    assert made.pixels_per_mm == pytest.approx(4, abs=0.05)
    assert made.policy.parts_needed == {"plate": 9 - 4}
    assert [n.names for n in made.policy.warnings if n.code == Concern.FEW_PARTS] == [["plate"]]
    assert any("outside its limits" in notice.text for notice in made.policy.warnings)
