import numpy as np
import pytest
from PIL import Image, ImageDraw

from sip17_line.reasons import Code
from sip17_line.vision.finder import Finder
from sip17_tfds.errors import DataError

Y, X = np.mgrid[-1:1:240j, -1:1:320j]


def frame(*boxes, light=1.0, tilt=0.0, noise=3, ink=(40, 50, 90), seed=0):
    """A belt with a dark rail along its top, under a lamp that is brightest in the middle."""
    picture = Image.new("RGB", (320, 240), (170, 180, 175))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, 320, 8), fill=(60, 60, 60))
    for left, top, right, bottom in boxes:
        pen.rectangle((left, top, right - 1, bottom - 1), fill=ink)
    lamp = light * (1 - 0.15 * (X**2 + Y**2)) * (1 + tilt * X)
    grain = np.random.default_rng(seed).normal(0, noise, (240, 320, 3))
    return Image.fromarray((picture * lamp[..., None] + grain).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def shots():
    return [frame(seed=seed) for seed in (1, 2, 3)]


@pytest.fixture(scope="module")
def finder(shots):
    return Finder.fit((), shots)


@pytest.mark.parametrize(
    "conditions", [{}, {"light": 0.5}, {"light": 1.3}, {"tilt": 0.3}, {"noise": 15}]
)
def test_parts_are_counted_and_boxed_in_any_light(finder, conditions):
    small, large = (30, 40, 60, 70), (120, 60, 290, 200)
    assert finder.find(frame(**conditions)) == []
    found = finder.find(frame(small, large, **conditions))
    assert [part.flaw for part in found] == [None, None]
    np.testing.assert_allclose([part.box for part in found], [large, small], atol=4)


@pytest.mark.parametrize("ink", [(250, 250, 250), (145, 152, 148), (200, 160, 175)])
def test_a_bright_a_faint_and_an_equally_bright_part_are_found(finder, ink):
    (part,) = finder.find(frame((100, 80, 180, 150), ink=ink))
    np.testing.assert_allclose(part.box, (100, 80, 180, 150), atol=4)


def test_a_part_that_fills_most_of_the_frame_is_not_taken_for_the_belt(finder):
    (part,) = finder.find(frame((24, 30, 296, 216)))
    np.testing.assert_allclose(part.box, (24, 30, 296, 216), atol=4)


def test_dust_is_no_part_and_close_pieces_are_one(finder):
    assert finder.find(frame((50, 50, 53, 53))) == []
    assert len(finder.find(frame((50, 50, 100, 100), (104, 50, 150, 100)))) == 1


def test_a_cut_part_and_a_dead_lamp_are_flaws_not_an_empty_belt(finder):
    assert [part.flaw for part in finder.find(frame((280, 80, 320, 150)))] == [Code.CUT]
    assert [part.flaw for part in finder.find(frame(light=0.05))] == [Code.BLIND]


def test_a_crop_is_the_same_in_dim_light(finder):
    frames = [frame((100, 80, 180, 150), light=light, noise=0) for light in (1, 0.6)]
    crops = [np.asarray(finder.crop(f, finder.labelled(f)[0]), float) for f in frames]
    assert abs(crops[0].mean() - crops[1].mean()) < 2


def test_a_part_in_one_shot_of_the_belt_leaves_no_ghost(shots):
    finder = Finder.fit((), [*shots, frame((100, 80, 180, 150))])
    assert finder.find(frame()) == []
    assert len(finder.find(frame((100, 80, 180, 150)))) == 1


def test_a_region_hides_what_lies_outside_and_is_the_part_without_a_belt(shots):
    both, roi = frame((10, 40, 60, 90), (150, 80, 220, 150)), (100, 20, 300, 220)
    (part,) = Finder.fit((), shots, roi).find(both)
    np.testing.assert_allclose(part.box, (150, 80, 220, 150), atol=4)
    fixed = Finder.fit((), [], roi)
    assert fixed.crop(both, fixed.labelled(both)[0]) == both.crop(roi)


def test_a_stored_finder_finds_the_same(finder, tmp_path):
    finder.save(tmp_path / "finder.npz")
    picture = frame((100, 80, 180, 150), light=0.8)
    assert Finder.load(tmp_path / "finder.npz").find(picture) == finder.find(picture)


def test_frames_and_regions_that_do_not_fit_are_named(finder, shots):
    with pytest.raises(DataError, match="64x48 is not the 320x240"):
        finder.find(Image.new("RGB", (64, 48)))
    with pytest.raises(DataError, match="64x48 and 320x240"):
        Finder.fit((), [*shots, Image.new("RGB", (64, 48))])
    with pytest.raises(DataError, match="does not hold --roi=0,0,400,100"):
        Finder.fit((), shots, (0, 0, 400, 100))
    with pytest.raises(DataError, match="left,top,right,bottom"):
        Finder.fit((), shots, (50, 50, 20, 20))


def test_an_export_of_format_1_finds_and_crops_as_its_release_did(tmp_path):
    belt = np.full((3, 120, 160), 150, np.float32)
    stored = {"roi": np.zeros(0, int), "size": np.array([320, 240]), "spread": 0 * belt[0]}
    np.savez(tmp_path / "old.npz", format_version=1, belt=belt, **stored)
    old = Finder.load(tmp_path / "old.npz")
    picture = Image.new("RGB", (320, 240), (120, 120, 120))
    for i in range(20):
        picture.paste(
            0, (20 + 56 * (i % 5), 20 + 56 * (i // 5), 44 + 56 * (i % 5), 44 + 56 * (i // 5))
        )
    found = old.find(picture)
    assert (len(found), found[0].box) == (16, (18, 18, 46, 46))
    assert old.crop(picture, found[0]).getpixel((0, 0)) == (150, 150, 150)
    old.save(tmp_path / "again.npz")
    assert Finder.load(tmp_path / "again.npz").key == old.key
