"""The detector, on drawn scenes in which each true box is known."""

import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from sip17_core.errors import InputError
from sip17_line.reasons import Code
from sip17_line.vision import finder, outlines
from sip17_line.vision.detections import Detection
from sip17_line.vision.drawing import draw
from sip17_line.vision.learning import Shot, learn, sketch
from sip17_line.vision.repeats import arrangements
from sip17_line.vision.trunk import Trunk
from sip17_tfds.errors import DataError

GRAIN = np.random.default_rng(0).normal(0, 1, (480, 640, 1)).astype(np.float32)
BLUE, RED = (40, 60, 130), (200, 30, 30)
DISC = (100, 100, 150, 150)


def belt(*boxes, ink=BLUE, seam=None, light=1.0, shift=(0, 0), turn=0, texture=2, seed=0):
    """A 320x240 view of a pale belt, with a rail along its top and a post at its right."""
    scene = Image.new("RGB", (400, 320), (190, 195, 190))
    pen = ImageDraw.Draw(scene)
    pen.rectangle((0, 0, 400, 75), (70, 70, 70))
    pen.rectangle((335, 0, 400, 320), (100, 90, 80))
    if seam:
        pen.line((seam + 40, 76, seam + 40, 320), (90, 90, 90), 2)
    picture = scene.rotate(turn, Image.BILINEAR, translate=shift).crop((40, 40, 360, 280))
    for left, top, right, bottom in boxes:
        ImageDraw.Draw(picture).ellipse((left, top, right - 1, bottom - 1), ink)
    grain = texture * GRAIN[7 * seed % 240 :, 11 * seed % 320 :][:240, :320]
    return Image.fromarray((np.asarray(picture) * light + grain).clip(0, 255).astype(np.uint8))


def discs(count, seed=0, top=(50, 170)):
    rng = np.random.default_rng(seed)
    places = zip(rng.integers(10, 220, count), rng.integers(*top, count), strict=True)
    return [(x, y, x + 50, y + 50) for x, y in places]


def assert_boxes(found, boxes):
    assert [part.flaw for part in found] == [None] * len(boxes)
    np.testing.assert_allclose(sorted(part.box for part in found), sorted(boxes), atol=5)


def labelled(picture):
    return dataclasses.replace(Shot.of(picture, "disc"), holds_parts=True)


@pytest.fixture(scope="module")
def detector(pretrained):
    pretrained()
    frames = [
        belt(box, seam=30 * i if i % 4 == 1 else None, light=0.8 + 0.03 * i, seed=i)
        for i, box in enumerate(discs(12))
    ]
    strays = [Shot.of(b"damaged"), Shot.of(Image.new("RGB", (50, 50)))]
    return learn([*strays, *map(labelled, frames)])


@pytest.mark.parametrize(
    "scene",
    [{}, {"seam": 125}, {"light": 0.5}, {"light": 1.25}, {"shift": (-25, 18)}, {"turn": 4}],
    ids=str,
)
def test_the_belt_is_learnt_without_empty_shots_or_boxes(detector, scene):
    assert detector.find(belt(**scene)) == []
    assert_boxes(detector.find(belt(DISC, **scene)), [DISC])


@pytest.mark.parametrize("ink", [RED, (250, 250, 250), (10, 10, 10), (140, 146, 140)])
@pytest.mark.parametrize("box", [(120, 90, 132, 102), (90, 120, 190, 132), (90, 90, 150, 140)])
def test_a_part_of_another_colour_shape_or_a_far_smaller_size_is_found(detector, ink, box):
    picture = belt()
    picture.paste(ink, box)
    (part,) = detector.find(picture)
    np.testing.assert_allclose(part.box, box, atol=6)


def test_an_unknown_part_with_limbs_is_not_cut_into_known_ones(detector):
    picture = belt()
    picture.paste(BLUE, (70, 120, 220, 160))
    picture.paste(BLUE, (125, 65, 165, 215))
    assert [part.flaw for part in detector.find(picture)] == [Code.TOUCHING]


def test_what_the_network_misses_is_unexplained_and_not_passed_over(detector):
    blind = dataclasses.replace(detector, network=lambda x, _: np.full(x.shape, -9, np.float32))
    assert [part.flaw for part in blind.find(belt(DISC))] == [Code.UNEXPLAINED]
    assert blind.find(belt()) == []


def test_a_shadow_is_no_part_nor_in_an_outline(detector):
    shade = Image.new("L", (320, 240))
    ImageDraw.Draw(shade).ellipse((112, 112, 166, 166), 90)
    picture = belt()
    picture.paste(0, mask=shade.filter(ImageFilter.GaussianBlur(5)))
    ImageDraw.Draw(picture).ellipse((100, 100, 149, 149), BLUE)
    assert_boxes(found := detector.find(picture), [DISC])
    exact = outlines.snapped(np.asarray(picture), found[0].outline)
    assert outlines.area(exact) == pytest.approx(np.pi * 25**2, rel=0.08)
    picture = belt()
    picture.paste(0, mask=shade.filter(ImageFilter.GaussianBlur(14)))
    assert detector.find(picture) == []


def test_a_blotch_that_does_not_show_in_grey_is_not_taken_for_a_part(detector):
    patch, picture = Image.new("L", (320, 240)), belt()
    ImageDraw.Draw(patch).rectangle((80, 100, 170, 150), 255)
    picture.paste((205, 200, 120), mask=patch.filter(ImageFilter.GaussianBlur(4)))
    assert all(part.flaw for part in detector.find(picture))


def test_what_lies_mostly_on_a_rail_is_not_on_the_belt(detector):
    picture = belt()
    picture.paste((20, 30, 45), (100, 0, 220, 44))
    assert detector.find(picture) == []


def test_parts_that_touch_are_parted_and_a_neighbour_is_painted_out(detector):
    pair = [(80, 100, 130, 150), (129, 100, 179, 150)]
    assert_boxes(detector.find(belt(*pair)), pair)
    picture = belt(DISC)
    ImageDraw.Draw(picture).ellipse((140, 140, 190, 190), RED)
    part = min(detector.find(picture), key=lambda part: part.box)

    def reds(found):
        pixels = np.asarray(detector.crop(picture, found), int)
        return np.count_nonzero(pixels[..., 0] > pixels[..., 1] + 60)

    assert reds(part) == 0 < reds(Detection(part.box))


def test_a_cut_part_and_a_dark_or_covered_view_are_flawed(detector):
    assert [part.flaw for part in detector.find(belt((-15, 100, 35, 150)))] == [Code.CUT]
    for grey in (5, 180):
        view = Image.new("L", (320, 240), grey)
        assert [part.flaw for part in detector.find(view)] == [Code.BLIND]


def test_belt_is_told_from_a_part(detector):
    assert detector.looks_like_belt(belt(seed=5), DISC)
    assert not detector.looks_like_belt(belt(DISC), DISC)


def test_a_stored_detector_finds_the_same_and_a_damaged_one_is_refused(detector, tmp_path):
    path, picture = tmp_path / "finder.npz", belt(DISC)
    for one in learn([], (1, 2, 30, 40)), detector:
        one.save(path)
        assert (finder.load(path).key, finder.load(path).find(picture)) == (
            one.key,
            one.find(picture),
        )
    arrays = dict(np.load(path))
    for name, message in {"spread": "do not fit", "model": "cannot be run"}.items():
        np.savez(path, **arrays | {name: np.zeros(3)})
        with pytest.raises(InputError, match=message):
            finder.load(path)


def test_boxes_teach_parts_that_always_touch_and_a_false_one_is_dropped_without_any_download():
    def scene(seed):
        left, top = discs(1, seed, (50, 130))[0][:2]
        boxes = [
            (left + 29 * i, top + 6 * i, left + 29 * i + 30, top + 6 * i + 30) for i in range(3)
        ]
        picture = belt(*boxes, texture=8, seed=seed)
        picture.paste(RED, sticker := (10 + 23 * (seed % 11), 200, 34 + 23 * (seed % 11), 224))
        return picture, boxes, sticker

    picture, boxes, sticker = scene(0)
    shots = [Shot.of(picture, parts=boxes[:2], false=[sticker])]
    taught = learn(
        shots + [Shot.of(scene(seed)[0]) for seed in range(1, 9)], trunk=Trunk.untrained()
    )
    picture, boxes, _ = scene(20)
    assert_boxes(taught.find(picture), boxes)


def test_parts_that_always_lie_in_one_place_are_not_taken_for_the_belt():
    shots = [labelled(belt(DISC, seed=i)) for i in range(6)]
    for known in shots, [*shots, Shot.of(belt(), is_empty=True)], shots[:1]:
        assert_boxes(sketch(known).find(belt(DISC)), [DISC])
        assert sketch(known).find(belt()) == []


def test_200_parts_are_each_found_and_more_are_reported():
    def tray(count):
        picture = Image.new("RGB", (288, 288), (70, 65, 60))
        for i in range(count):
            ImageDraw.Draw(picture).circle((16 + 17 * (i % 16), 16 + 17 * (i // 16)), 3.5, "white")
        return picture

    found = sketch([Shot.of(tray(0))]).find(tray(230))
    assert [part.flaw for part in found] == [None] * 200 + [Code.TOO_MANY]


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (2592, 1944)])
def test_grey_frames_of_any_size_are_searched(size):
    blank = Image.new("L", size, 120)
    assert sketch([Shot.of(blank)]).find(blank) == []


def test_a_region_hides_what_lies_outside_and_is_the_part_without_a_belt():
    both, roi = belt((10, 60, 60, 110), (150, 80, 220, 150)), (100, 50, 280, 220)
    assert_boxes(sketch([Shot.of(belt())], roi).find(both), [(150, 80, 220, 150)])
    fixed = learn([], roi)
    assert fixed.crop(both, fixed.find(both)[0]) == both.crop(roi)


def test_frames_regions_and_boxes_that_do_not_fit_are_named(detector):
    shots, small = [Shot.of(belt())], Image.new("RGB", (64, 48))
    with pytest.raises(DataError, match="64x48 is not the 320x240"):
        detector.find(small)
    for given, roi, message in [
        ([*shots, Shot.of(small, is_empty=True)], (), "64x48 and 320x240"),
        (shots, (0, 0, 400, 100), "does not hold --roi=0,0,400,100"),
        (shots, (50, 50, 20, 20), "left,top,right,bottom"),
        ([Shot.of(belt(), parts=[(400, 0, 450, 50)])], (), "400,0,450,50 is too small, or lies"),
        ([Shot.of(belt(), parts=[(0, 0, 320, 240)])], (), "holds no belt"),
    ]:
        with pytest.raises(DataError, match=message):
            learn(given, roi)


def test_one_arrangement_is_recognised_from_another_angle():
    def parts(points):
        return [Detection((x - 9, y - 9, x + 9, y + 9)) for x, y in points.astype(int).tolist()]

    first, *others = np.random.default_rng(0).uniform(0, 900, (8, 16, 2))
    turned = first[1:] @ [[0.5, 0.7], [-0.7, 0.5]] / (1 + first[1:, :1] / 9000) + 300
    frames = [parts(points) for points in (first, *others, turned, first)]
    assert arrangements(frames, [0] * 9 + [1]).tolist() == [*range(8), 0, 8]


def test_a_lone_part_repeats_only_if_it_has_not_moved_since_the_frame_before():
    here, there = [Detection((10, 10, 90, 90))], [Detection((40, 10, 120, 90))]
    assert arrangements([here, here, there, here, []]).tolist() == [0, 0, 1, 2, 3]
    assert arrangements([here] * 9).tolist() == list(range(9))  # As in a jig.


def test_boxes_and_names_are_drawn_on_a_reduced_copy():
    frame = Image.new("L", (1280, 960), 128)
    bare, named = (draw(frame, [(400, 400, 800, 800)], names, side=320) for names in ([], ["Nut"]))
    assert bare.size == (320, 240)
    assert bare.getpixel((99, 150)) != bare.getpixel((150, 150)) == (128, 128, 128)
    assert named.crop((100, 80, 140, 97)) != bare.crop((100, 80, 140, 97))
    assert frame.getextrema() == (128, 128)


def test_an_export_of_format_1_finds_and_crops_as_its_release_did(tmp_path):
    belt = np.full((3, 120, 160), 150, np.float32)
    stored = {"roi": np.zeros(0, int), "size": np.array([320, 240]), "spread": 0 * belt[0]}
    np.savez(tmp_path / "old.npz", format_version=1, belt=belt, **stored)
    old = finder.load(tmp_path / "old.npz")
    picture = Image.new("RGB", (320, 240), (120, 120, 120))
    for i in range(20):
        picture.paste(
            0, (20 + 56 * (i % 5), 20 + 56 * (i // 5), 44 + 56 * (i % 5), 44 + 56 * (i // 5))
        )
    found = old.find(picture)
    assert (len(found), found[0].box) == (16, (18, 18, 46, 46))
    assert old.crop(picture, found[0]).getpixel((0, 0)) == (150, 150, 150)
