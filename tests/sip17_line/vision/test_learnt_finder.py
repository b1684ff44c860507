"""Finders that learn from labelled frames. The scenes are drawn, so each true box is known."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from sip17_core.errors import InputError
from sip17_line.reasons import Code
from sip17_line.vision import outlines
from sip17_line.vision.drawing import draw
from sip17_line.vision.finder import Detection, Finder, arrangements
from sip17_tfds.errors import DataError

GRAIN = np.random.default_rng(0).normal(0, 1, (480, 640, 1)).astype(np.float32)
BLUE, RED = (40, 60, 130), (200, 30, 30)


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


def tray(centres, size=(640, 480), inks=()):
    picture = Image.new("RGB", size, (70, 65, 60))
    for i, (x, y) in enumerate(centres):
        ink = inks[i] if inks else (220, 220, 220)
        ImageDraw.Draw(picture).ellipse((x - 10, y - 10, x + 10, y + 10), ink)
    return picture


def grid(count):
    return [(25 + 30 * (i % 20), 25 + 30 * (i // 20)) for i in range(count)]


def assert_boxes(found, boxes):
    assert [part.flaw for part in found] == [None] * len(boxes)
    np.testing.assert_allclose(sorted(part.box for part in found), sorted(boxes), atol=5)


@pytest.fixture(scope="module")
def finder():
    frames = [
        belt(box, seam=30 * i if i % 4 == 1 else None, light=0.8 + 0.03 * i, seed=i)
        for i, box in enumerate(discs(12))
    ]
    return Finder.fit(frames, labels=np.arange(12) % 2)


@pytest.fixture(scope="module")
def tray_finder():
    return Finder.fit([tray(grid(30 + i), (640 - 9 * i, 480 - 5 * i)) for i in range(3)])


@pytest.mark.parametrize(
    "scene",
    [
        {},
        {"seam": 125},
        {"seam": 40},
        {"light": 0.5},
        {"shift": (-25, 18)},
        {"turn": 4},
        {"ink": (170, 176, 170)},
    ],
    ids=str,
)
def test_the_belt_is_learnt_without_empty_shots(finder, scene):
    assert finder.find(belt(**scene)) == []
    assert_boxes(finder.find(belt((100, 100, 150, 150), **scene)), [(100, 100, 150, 150)])


def test_a_soft_shadow_is_no_part(finder):
    shade = Image.new("L", (320, 240))
    ImageDraw.Draw(shade).ellipse((90, 90, 170, 170), 130)
    picture = belt()
    picture.paste(0, mask=shade.filter(ImageFilter.GaussianBlur(18)))
    assert finder.find(picture) == []


def test_a_coarse_belt_that_moves_is_no_part():
    frames = [belt(box, texture=30, seed=i) for i, box in enumerate(discs(8))]
    coarse = Finder.fit(frames)
    assert coarse.find(belt(texture=30, seed=20)) == []
    assert_boxes(coarse.find(belt((90, 90, 140, 140), texture=30, seed=21)), [(90, 90, 140, 140)])


def test_parts_that_always_stop_in_one_place_are_not_taken_for_the_belt():
    boxes = [(110 + i % 3 * 4, 90 + i % 4 * 3, 180 + i % 5 * 3, 160 + i % 2 * 7) for i in range(10)]
    centred = Finder.fit([belt(box, seed=i) for i, box in enumerate(boxes)])
    assert_boxes(centred.find(belt(boxes[3])), [boxes[3]])
    assert centred.find(belt()) == []


def test_an_empty_shot_tells_a_part_in_a_jig_from_the_jig():
    box = (110, 90, 180, 160)
    jig = Finder.fit([belt(box, seed=i) for i in range(6)], [belt()])
    assert_boxes(jig.find(belt(box)), [box])
    assert jig.find(belt()) == []


@pytest.mark.parametrize("colour", [(5, 5, 5), (180, 180, 180)])
def test_a_dark_or_covered_view_is_flawed(finder, colour):
    assert [part.flaw for part in finder.find(Image.new("RGB", (320, 240), colour))] == [Code.BLIND]


def test_a_cut_part_is_judged_only_at_an_edge_where_that_is_usual(finder):
    low, left = belt((100, 205, 150, 255)), belt((-15, 100, 35, 150))
    used_to_it = Finder.fit([belt(box) for box in discs(6) + discs(4, 1, (200, 210))])
    assert [(part.is_cut, part.flaw) for part in used_to_it.find(low)] == [(True, None)]
    assert [part.flaw for part in used_to_it.find(left) + finder.find(low)] == [Code.CUT, Code.CUT]


def test_a_frame_that_teaches_nothing_gives_its_reason(finder):
    with pytest.raises(DataError, match="no part stands out"):
        finder.labelled(belt())
    with pytest.raises(DataError, match=Code.CUT):
        finder.labelled(belt((-15, 100, 35, 150)))
    assert len(finder.labelled(belt((-15, 100, 35, 150), (99, 99, 149, 149)))) == 1


def test_parts_that_touch_are_split_or_flawed(finder):
    pair = [(80, 100, 130, 150), (128, 100, 178, 150)]
    assert_boxes(finder.find(belt(*pair)), pair)
    heap = belt((80, 100, 130, 150), (105, 100, 155, 150), (92, 120, 142, 170), (99, 80, 149, 130))
    assert [part.flaw for part in finder.find(heap)] == [Code.TOUCHING]


def test_200_parts_are_each_found_and_more_are_reported(tray_finder):
    boxes = [(x - 10, y - 10, x + 11, y + 11) for x, y in grid(200)]
    assert_boxes(tray_finder.find(tray(grid(200), (630, 470))), boxes)
    assert [part.flaw for part in tray_finder.find(tray(grid(230)))] == [None] * 200 + [
        Code.TOO_MANY
    ]


def test_a_neighbour_is_painted_out_of_a_crop(finder):
    picture = belt((100, 100, 150, 150))
    ImageDraw.Draw(picture).ellipse((142, 142, 192, 192), RED)
    part = min(finder.find(picture), key=lambda part: part.box)

    def reds(image):
        pixels = np.asarray(image, int)
        return np.count_nonzero(pixels[..., 0] > pixels[..., 1] + 60)

    crop = finder.crop(picture, part, relight=False)
    assert reds(finder.crop(picture, Detection(part.box), relight=False)) > 10
    assert reds(crop) == 0
    np.testing.assert_allclose(crop.getpixel((28, 28)), BLUE, atol=10)


def test_a_box_is_steady_while_its_part_moves(finder):
    boxes = [finder.find(belt((x, 100, x + 50, 150), seed=x))[0].box for x in range(40, 200, 23)]
    sizes = np.array(boxes)[:, 2:] - np.array(boxes)[:, :2]
    assert np.ptp(sizes, axis=0).max() <= 2


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (2592, 1944)])
def test_grey_frames_of_any_size_are_searched(size):
    blank = Image.new("L", size, 120)
    assert Finder.fit([blank], [blank]).find(blank) == []


def test_damaged_and_stray_frames_do_not_stop_the_learning():
    class Frames(list):
        def __getitem__(self, row):
            if row == 2:
                raise DataError("damaged")
            return super().__getitem__(row)

    finder = Finder.fit(Frames([Image.new("RGB", (50, 50)), *map(belt, discs(8))]))
    assert_boxes(finder.find(belt((100, 100, 150, 150))), [(100, 100, 150, 150)])


def test_a_stored_finder_keeps_its_key_and_a_damaged_one_is_refused(finder, tray_finder, tmp_path):
    path = tmp_path / "finder.npz"
    finders = [Finder.fit([], roi=(1, 2, 30, 40)), tray_finder, finder]
    for one in finders:
        one.save(path)
        assert Finder.load(path).key == one.key
        assert Finder.load(path).find(belt(*discs(1))) == one.find(belt(*discs(1)))
    assert len({one.key for one in finders}) == 3
    np.savez(path, **dict(np.load(path)) | {"grain": np.zeros(3)})
    with pytest.raises(InputError, match="do not fit"):
        Finder.load(path)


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


def test_a_frame_that_is_there_once_for_each_of_its_parts_teaches_no_belt():
    boxes = [(60, 90, 110, 140), (170, 130, 220, 180)]
    empty = [belt(seed=seed) for seed in range(3)]
    assert Finder.fit([belt(*boxes)] * 8, empty).key == Finder.fit([belt(*boxes)], empty).key


def test_a_part_with_a_long_shadow_is_not_cut_in_two():
    square = np.array([[(0, 0), (40, 0), (40, 40), (0, 40)]], np.int32)
    bent = np.array([[(0, 0), (40, 0), (40, 40), (52, 78), (12, 78), (0, 40)]], np.int32)
    masks = [cv2.fillPoly(np.zeros((99, 99), np.uint8), one + 5, 1) for one in (square, bent)]
    single, shadowed = (outlines._contours(mask)[0] for mask in masks)
    known = outlines.shape_of(single) * np.float32([[1], [1.1]])
    assert outlines.separate(shadowed, known, 0.15) is None


def test_a_pale_parts_pieces_join_each_other_and_not_its_neighbour():
    edges = np.zeros((80, 160), np.uint8)
    edges[20:60, 20:60] = edges[20:36, 68:92] = edges[41:57, 70:94] = 1
    pieces = sorted(outlines._contours(edges), key=cv2.contourArea, reverse=True)
    joined = outlines.Tracer(gap=36)._joined(pieces, least_area=150)
    assert sorted(cv2.boundingRect(one)[0] for one in joined) == [20, 68]
