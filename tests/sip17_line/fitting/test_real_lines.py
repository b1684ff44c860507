"""Whole frames, sessions and stray cameras, on pictures that the tests draw."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw

from sip17_core.errors import Sip17Error
from sip17_line.exports.baseline import CHROMA, baseline, measured_baselines, oddity
from sip17_line.exports.pictures import chroma, measure
from sip17_line.fitting import Options
from sip17_line.fitting.examples import odd_classes, scenes, sessions
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.features import changes
from sip17_line.fitting.sampling import assign_folds
from sip17_tfds import Source, reading
from sip17_tfds.pixels import decoding

BACKBONE = Path(__file__).parents[2] / "format_2/backbone"
INKS = {"red": (200, 30, 30), "blue": (30, 50, 190)}


def tray(inks, seed):
    """Returns a frame with a disc of each ink, and their centres."""
    rng = np.random.default_rng(seed)
    frame = Image.fromarray(rng.normal(190, 2, (240, 320, 3)).astype(np.uint8))
    cells = rng.permutation(12)[: len(inks)]
    centres = np.c_[cells % 4, cells // 4] * 75 + 45 + rng.integers(-9, 9, (len(inks), 2))
    for ink, (x, y) in zip(inks, centres.tolist(), strict=True):
        ImageDraw.Draw(frame).ellipse((x - 18, y - 18, x + 18, y + 18), INKS[ink])
    return frame, centres


@pytest.fixture(scope="module")
def trays(tmp_path_factory):
    """Four trays of six discs for each ink. Two show one arrangement, and one more is dark."""
    root = tmp_path_factory.mktemp("trays")
    for number, ink in enumerate(INKS):
        (root / ink).mkdir()
        for shot in range(4):
            frame, _ = tray([ink] * 6, 10 * number + min(shot, 2))
            frame.point(lambda value, shot=shot: value - 4 * shot).save(root / ink / f"{shot}.png")
    Image.new("RGB", (320, 240), (2, 2, 2)).save(root / "red/dark.png")
    return root


@pytest.fixture(scope="module", autouse=True)
def one_scene():
    """All frames here are of one scene, which is learnt once."""
    learn, learnt = scenes.learn, []

    def once(*arguments):
        learnt[:] = learnt or [learn(*arguments)]
        return learnt[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scenes, "learn", once)
        yield


def test_every_part_of_a_frame_teaches_and_is_decided_and_drawn(trays, sip17, tmp_path):
    flags = ["--frames", f"--backbone={BACKBONE}", "--image_size=32"]
    status, printed, _ = sip17("fit", trays, f"--output_dir={tmp_path}/model", *flags)
    assert status == 0
    assert " out-of-fold images" in printed
    assert "Left out 1 of 9 frames ('red/dark.png'): no belt to be seen" in printed
    assert sip17("check", trays, f"--output_dir={tmp_path}/check", "--frames")[0] == 0
    for page in ("model/report.html", "check/check.html"):
        text = (tmp_path / page).read_text()
        assert "Frames with 48 parts" in text
        assert "Left out: no belt to be seen" in text

    inks = ["red", "blue", "blue", "red", "blue"]
    frame, centres = tray(inks, seed=99)
    frame.save(tmp_path / "mixed.png")
    flags = [f"--model_dir={tmp_path}/model", "--format=jsonl", f"--boxes_dir={tmp_path}/boxes"]
    row = json.loads(sip17("predict", tmp_path / "mixed.png", *flags)[1])
    assert (row["decision"], len(row["parts"])) == ("multiple", 5)
    drawn = np.asarray(Image.open(tmp_path / "boxes/000001_mixed.jpg")).astype(int)
    for part in row["parts"]:
        left, top, right, bottom = part["box"]
        nearest = abs(centres - ((left + right) / 2, (top + bottom) / 2)).sum(axis=1).argmin()
        assert part["label"] == inks[nearest]
        assert abs(drawn[bottom + 1, (left + right) // 2] - 190).max() > 60


def test_a_frames_parts_and_repeats_of_one_arrangement_are_one_group(trays):
    photos = Photos(Source(manual_dir=trays), Options(frames=True))
    train = photos.read(32, True, 1, False).train
    frames = {name.split("#")[0]: set() for name in train.ids}
    for name, group in zip(train.ids, train.groups, strict=True):
        frames[name.split("#")[0]].add(group)
    assert all(len(groups) == 1 for groups in frames.values())
    assert frames["red/2.png"] == frames["red/3.png"]
    # Reading joins more of them, since the discs are drawn alike and so are copies.
    assert len({item.group for item in photos.catalog.items}) == 6


def test_a_reviewed_frame_teaches_only_the_part_that_it_is_named_after(trays, tmp_path):
    frame, centres = tray(["red", "blue", "red"], seed=7)
    (x, y), folder = centres[1], tmp_path / "train/blue"
    folder.mkdir(parents=True)
    frame.save(folder / f"5@{x - 18},{y - 18},{x + 18},{y + 18}.png")
    photos = Photos(Source(manual_dir=trays), Options(frames=True, reviewed_dir=str(tmp_path)))
    train = photos.read(32, True, 1, False).train
    (image,) = train.images[photos.is_reviewed(train.ids)]
    np.testing.assert_allclose(image[16, 16], INKS["blue"], atol=15)


def test_a_crumb_is_not_learnt_as_its_frames_class_unless_it_is_boxed(trays, tmp_path):
    shutil.copytree(trays, tmp_path, dirs_exist_ok=True)
    for name, inks in (("with", ["red"] * 6), ("alone", []), ("boxed@293,213,307,227", [])):
        frame, _ = tray(inks, seed=1)
        ImageDraw.Draw(frame).ellipse((293, 213, 307, 227), INKS["blue"])
        frame.save(tmp_path / f"red/{name}.png")
    framed = Photos(Source(manual_dir=tmp_path), Options(frames=True)).framed
    counts = {frame.id[4:8]: (len(frame.found), len(frame.parts)) for frame in framed.frames}
    assert [counts[name] for name in ("with", "alon", "boxe")] == [(7, 6), (1, 0), (1, 1)]
    assert any("('red/alone.png'): far smaller" in notice.text for notice in framed.warnings())


def test_size_in_pixels_is_no_cue_by_default_where_frames_differ_in_size(trays, monkeypatch):
    monkeypatch.setattr(decoding, "choose_canvas", lambda *_, **__: 40)  # These discs are alike.
    photos = Photos(Source(manual_dir=trays), Options(frames=True))
    kept, proportions, _ = photos.canvases()
    photos.framed.finder = dataclasses.replace(photos.finder(), size=np.zeros(0, int))
    assert photos.canvases()[:2] == [proportions, kept] and kept > proportions == 1


def test_a_class_without_a_usable_frame_is_refused_with_the_reason(trays, tmp_path):
    (tmp_path / "train/green").mkdir(parents=True)
    tray([], seed=0)[0].save(tmp_path / "train/green/0.png")
    with pytest.raises(Sip17Error, match=r"'green' can be used.*no part stands out"):
        Photos(Source(manual_dir=trays), Options(frames=True, reviewed_dir=str(tmp_path)))


@pytest.mark.parametrize(
    "name",
    [
        "2024050{}1030{:02}",
        "IMG_2024050{}_1030{:02}123",
        "1_M6_24050{}1030{:02}",
        "2024-05-0{} at 10.30.{:02}",
        "exif",
    ],
)
def test_sessions_are_told_by_the_time_in_a_name_or_in_exif(name, tmp_path):
    for part, days in (("nut", (1, 2)), ("bolt", (2, 3))):
        (tmp_path / part).mkdir()
        for number, day in enumerate(days * 2):
            tags, stem = Image.Exif(), name.format(day, number) if name != "exif" else number
            if name == "exif":
                when = f"2024:05:0{day} 10:30:0{number}"
                tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = when
            Image.new("L", (8, 8)).save(tmp_path / part / f"{stem}.jpg", exif=tags)
    found = sessions.find(reading.find(Source(manual_dir=tmp_path)), {})
    assert sorted(v for k, v in found.items() if "nut" in k) == [0, 0, 1, 1]
    assert sorted(v for k, v in found.items() if "bolt" in k) == [1, 1, 2, 2]


def test_folds_keep_sessions_apart_but_never_hold_out_most_of_a_class():
    labels, days = np.repeat([0, 1], [18, 12]), np.r_[np.arange(18) % 3, [0] * 9, [1] * 3]
    assigned = assign_folds(labels, sessions.blocks(labels, np.arange(30), days), 5, seed=0)
    assert len(set(zip(days[:18], assigned[:18], strict=True))) == len(set(assigned[:18])) == 3
    assert len(set(assigned[18:])) == 5
    assert "1 of the 2 parts are all or mostly of one" in sessions.describe(labels, days, None)
    assert "saw none of its part" in sessions.describe(labels[:18], days[:18], None)
    assert "from other sessions" in sessions.describe(labels, days, np.array([5]))
    assert "50% of the measured" in sessions.describe(labels, days, np.array([0, 5]))
    assert "No capture times" in sessions.describe(labels, days * 0 - 1, None)


@pytest.mark.parametrize(
    ("change", "way"),
    [
        (lambda picture: picture, None),
        (lambda picture: picture.resize((3 * picture.width, 3 * picture.height)), "grain"),
        (lambda picture: picture.point(lambda value: 0.6 * value), "brightness"),
    ],
)
def test_a_class_from_another_camera_is_named(change, way, tmp_path):
    rng = np.random.default_rng(0)
    for part, side in (("nut", 40), ("bolt", 90), ("washer", 60)):
        (tmp_path / part).mkdir()
        for number in range(6):
            picture = Image.fromarray(rng.normal(180, 3, (side + number, side, 3)).astype("u1"))
            (change(picture) if part == "washer" else picture).save(
                tmp_path / part / f"{number}.png"
            )
    lines = list(odd_classes.warnings(reading.find(Source(manual_dir=tmp_path)), None))
    expected = [f"The photos of 'washer' differ from the others in the belt's {way}"] * bool(way)
    assert [line.split(".")[0] for line in lines] == expected


def test_a_grey_picture_is_odd_only_for_a_model_of_coloured_ones():
    frames = [tray(["red"], seed)[0].point(lambda v, s=seed: v - s) for seed in range(6)]
    for mode, reason in (("RGB", "the picture has no colour"), ("L", None)):
        usual = measured_baselines([measure(f.convert(mode)) for f in frames], ["red"] * 6)
        usual |= baseline(CHROMA, [chroma(frames[0].convert(mode))], ["red"])
        assert oddity(frames[0].convert("L"), usual, "red") == reason


def test_a_grey_cameras_copies_get_grey_noise():
    grey = np.random.default_rng(0).integers(90, 160, (8, 24, 24, 1), np.uint8).repeat(3, axis=-1)
    noisy, _ = changes.SWEEPS["Noise"](grey, [], 6)
    assert (noisy == noisy[..., :1]).all()
    assert np.std(noisy.astype(int) - grey) == pytest.approx(6, abs=0.3)
