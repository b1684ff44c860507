"""Folders that are not classes, and classes that are not folders."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from sip17_tfds import DataError, Source, reading
from sip17_tfds.files import Listing
from sip17_tfds.image_folder import layout
from sip17_tfds.layouts import legacy, words

PARTS = ("bolt", "nut", "washer")


def paths(*patterns, count=3):
    return [p.format(part=part, n=n) for p in patterns for part in PARTS for n in range(count)]


def mask(picture, high=255):
    return picture.convert("L").point(lambda value: high * (value < 128))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{part}/{n}.png", "test_set/{part}/{n}.png"),
        ("TrainData/{part}/{n}.png", "testset/{part}/{n}.png"),
        ("seg_train/seg_train/{part}/{n}.png", "seg_test/seg_test/{part}/{n}.png"),
        ("x/train2024/{part}/{n}.png", "x/eval2024/{part}/{n}.png"),
        ("train/images/{part}/{n}.png", "test/images/{part}/{n}.png"),
        ("images/train/{part}/{n}.png", "images/test/{part}/{n}.png"),
        ("{part}/train_images/{n}.png", "{part}/test_images/{n}.png"),
        ("{part}_train/{n}.png", "{part}_test/{n}.png"),
        ("train/{part}/day 1/{n}.png", "test/{part}/day 2/{n}.png"),
        ("training/{part}.{n}.png", "testing/{part}.1{n}.png"),
        ("train/images/{part}_00{n}.png", "test/images/{part}_10{n}.png"),
        ("train/{part} ({n}).png", "test/{part} ({n}).png"),
        ("train/{n}-{part}.png", "test/{n}-{part}.png"),
        ("train/{part}{n}.png", "test/{part}{n}.png"),
        ("1_train/{part}/{n}.png", "2_test/{part}/{n}.png"),
        ("train_80/{part}_{n}.png", "test_20/{part}_{n}.png"),
        ("set_a_train/{part}_{n}.png", "set_a_eval/{part}_{n}.png"),
        ("train_{part}_{n}.png", "test_{part}_{n}.png"),
    ],
)
def test_each_layout_gives_the_same_classes_and_splits(tree, found, train, test):
    root = tree(
        dict.fromkeys(paths(train, test)) | {"train/annotations/a.xml": "<a/>"}
        if "images/{part}/" in train
        else paths(train, test)
    )
    assert found(root) == {
        pattern.format(part=part, n=n): (part, split)
        for pattern, split in ((train, "train"), (test, "test"))
        for part in PARTS
        for n in range(3)
    }


def test_parts_that_are_named_like_splits_or_masks_are_classes(tree, found):
    parts = ("test_tube", "gear train", "mask", "label", "valid_seal", "GT2", "old")
    root = tree([f"{part}/{part}_{n}.jpg" for part in parts for n in range(3)])
    assert set(found(root).values()) == {(part, "train") for part in parts}


@pytest.mark.parametrize(
    ("patterns", "message", "flags", "classes"),
    [
        (["v1/{part}/{n}.png", "v2/{part}/{n}.png"], "'v1', 'v2'", {"ignore": "v1"}, PARTS),
        (
            ["big/{part}/{n}.png", "small/{part}/{n}.png"],
            "'big', 'small'",
            {"layout": "subfolders"},
            PARTS,
        ),
        (
            ["a/train/{part}/{n}.png", "b/train/{part}/{n}.png"],
            "whole set",
            {"layout": "folders"},
            "ab",
        ),
        (
            ["{part}/{n}.png", "again/{part}/{n}.png"],
            "'again'.*once more",
            {"ignore": "again"},
            PARTS,
        ),
        (
            ["{part}/{n}.png", "Unlabeled/{n}.png"],
            "--ignore=Unlabeled",
            {"ignore": "unlabeled"},
            PARTS,
        ),
        (["{part}/{n}.png", "misc/{n}.png"], "--keep=misc", {"keep": "misc"}, (*PARTS, "misc")),
        (["{part}/{n}.png", "to_sort/{n}.png"], "'to_sort'", {"ood_classes": "to_sort"}, PARTS),
        (["{part}/{n}.png", "test/{n}.png"], "no train folder", {"keep": "test"}, (*PARTS, "test")),
        (
            ["{part}/{n}.png", "a b/{n}.png", "a\nb/{n}.png"],
            r"'a\\nb', 'a b'",
            {"ignore": "a?b"},
            PARTS,
        ),
        (["v1/{part}_{n}.png", "v2/{part}_{n}.png"], "--layout=names", {"layout": "names"}, PARTS),
        (
            ["v1/{part}/{n}.png", "v2/{part}/{n}.png", "v2/pin/{part}{n}.png"],
            "whole set",
            {"ignore": "v2"},
            PARTS,
        ),
        (
            ["train_aug/{n}/{part}.png", "test_clean/{n}/{part}.png"],
            "whole set",
            {"layout": "subfolders"},
            "012",
        ),
        (["{part}/{n}.png", "unsorted parts/{n}.png"], "--keep", {"ignore": "uns*"}, PARTS),
        (["{part}/{n}.png", "nut - Copy/{n}.png"], "--keep", {"ignore": "*copy"}, PARTS),
        (["{part}/{part}{n}.jpg", "depth/{part}{n}.png"], "masks", {"ignore": "depth"}, PARTS),
        (["PXL_{n}.png", "DSC_{n}.png"], "--labels", {"layout": "names"}, ("PXL", "DSC")),
    ],
)
def test_what_is_ambiguous_is_asked_and_a_flag_settles_it(
    tree, found, patterns, message, flags, classes
):
    root = tree(paths(*patterns))
    with pytest.raises(DataError, match=message):
        found(root)
    assert {part for part, split in found(root, **flags).values() if split != "ood"} == {*classes}


def test_names_that_may_be_cut_in_two_ways_are_asked_about(tree, found):
    root = tree(paths("{part}_1_{n}.png", "{part}_2_{n}.png"))
    with pytest.raises(DataError, match=r"'bolt_1'.* or 'bolt'"):
        found(root)


def test_a_pattern_that_matches_nothing_is_a_mistake(tree, found):
    with pytest.raises(DataError, match="--ignore names 'blot'"):
        found(tree(paths("{part}/{n}.png")), ignore="blot")


@pytest.mark.parametrize(
    ("pattern", "high"),
    [
        ("mask/{part}{n}.png", 255),
        ("SegmentationClass/{part}{n}.png", 1),
        ("{part}/ground_truth/{n}.jpg", 255),
        ("{part}/{part}{n}.png", 255),
        ("{part}/{part}{n}_mask.png", 1),
        ("{part}/gt-{n}.bmp", 255),
        ("{part}/{part}{n}_bin.png", 255),
    ],
)
def test_masks_are_left_out_with_a_line(tree, found, shot, caplog, pattern, high):
    photos = paths("{part}/{part}{n}.jpg")
    root = tree(dict.fromkeys(photos) | {name: mask(shot(name), high) for name in paths(pattern)})
    assert sorted(found(root)) == photos
    assert "Left out 9 mask(s)" in caplog.text


def test_masks_in_a_folder_of_any_name_are_asked_about(tree, found, shot):
    masks = {name: mask(shot(name)) for name in paths("binary/{part}{n}.png")}
    with pytest.raises(DataError, match="--ignore=binary"):
        found(tree(dict.fromkeys(paths("{part}/{part}{n}.jpg")) | masks))


@pytest.mark.parametrize(
    ("pattern", "paint"),
    [
        ("masks/{part}{n}.png", lambda picture: mask(picture).point(lambda v: 60 + v // 2)),
        ("{part}/{part}{n}_mask.png", lambda picture: picture),
    ],
)
def test_masks_need_not_be_black_and_white(tree, found, shot, pattern, paint):
    photos = paths("{part}/{part}{n}.jpg")
    root = tree(dict.fromkeys(photos) | {name: paint(shot(name)) for name in paths(pattern)})
    assert sorted(found(root)) == photos


@pytest.mark.parametrize("part", ["label_missing", "GT2"])
def test_a_class_that_only_resembles_masks_is_never_dropped_unasked(tree, found, shot, part):
    backlit = {f"{part}/{n}.png": mask(shot(n)) for n in range(3)}
    root = tree(dict.fromkeys(paths("{part}/{n}.png")) | backlit)
    with pytest.raises(DataError, match=f"--keep={part}"):
        found(root)
    assert len(found(root, keep=part)) == 12


def test_photos_of_one_name_in_two_formats_are_both_kept(tree, found):
    assert len(found(tree(paths("{part}/{n}.jpg", "{part}/{n}.png")))) == 18


def legacy_zip(path, names, encoding):
    class Entry(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), 0

    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(Entry(name), b"")
    return path


@pytest.mark.parametrize(
    ("encoding", "parts"),
    [
        ("gbk", ("螺栓", "螺母", "垫圈")),
        ("shift_jis", ("ボルト", "ソケット")),
        ("cp437", ("Écrou", "Vis")),
    ],
)
def test_a_zips_code_page_is_never_guessed(tmp_path, found, encoding, parts):
    path = legacy_zip(tmp_path / "a.zip", [f"{part}/0.png" for part in parts], encoding)
    with pytest.raises(DataError, match="--zip_encoding"):
        found(path)
    assert {part for part, _ in found(path, zip_encoding=encoding).values()} == {*parts}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("utf-8", ["螺栓/0.png", "nut/0.png"]), ("gbk", ["bolt/图.png", "nut/0.png"])],
)
def test_a_zip_whose_classes_are_readable_needs_no_flag(tmp_path, found, encoding, names):
    parts = {part for part, _ in found(legacy_zip(tmp_path / "a.zip", names, encoding)).values()}
    assert parts == {name.partition("/")[0] for name in names}


def test_a_zip_whose_method_has_no_bound_is_refused_at_once(tmp_path, found):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("bolt/0.png", b"")
    with pytest.raises(DataError, match="not compressed with Deflate"):
        found(tmp_path / "a.zip")


def test_a_split_may_link_to_a_pool_of_classes(tree, found):
    root = tree(paths("all/{part}/{n}.png"))
    (root / "train").mkdir()
    for part in PARTS:
        (root / "train" / part).symlink_to(root / "all" / part)
    assert sorted(found(root)) == paths("train/{part}/{n}.png")


def test_a_second_folder_joins_without_moving_a_photo(tree):
    source = Source(manual_dir=tree(paths("{part}/{n}.png", "ood/pin/{n}.png", count=8)))
    more = tree(["train/pin/0.png", "Bolt/0.png", "validation/nut/0.png"], root="reviewed")
    before = reading.read(source)
    after = reading.read(source, reading.with_training_photos(reading.find(source), more, source))
    assert after.class_names == ("bolt", "nut", "pin", "washer")
    assert set(after.train.ids) == {*before.train.ids, "+/train/pin/0.png", "+/Bolt/0.png"}
    assert set(after.validation.ids) == {*before.validation.ids, "+/validation/nut/0.png"}
    assert list(after.test.ids) == list(before.test.ids)


@pytest.fixture
def imagined(monkeypatch):
    """Gives the items that a reader finds among names, with no file on disk."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8))
    monkeypatch.setattr("sip17_tfds.pixels.formats.decode", lambda image: noise)

    def find(names, reader=layout):
        listing = Listing(Path(os.devnull, "photos"), sorted(names))
        monkeypatch.setattr(Listing, "of", lambda *arguments: listing)
        return sorted(reader.find(Source("image_folder", "photos")).items)

    return find


def is_plain(name):
    known = {*words.SPLIT_WORDS, *words.RARER_SPLIT_WORDS, *words.METADATA, *words.VERSIONS}
    return known.isdisjoint(words.tokens(name)) and not words.is_placeholder(name)


CLASSES = st.lists(
    st.text("abgnosté齿06_#=<%-", min_size=3, max_size=8).filter(is_plain),
    min_size=2,
    max_size=5,
    unique=True,
)
FUZZ = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


@FUZZ
@given(
    CLASSES,
    st.sampled_from(["", "archive/", "My Set/data/", "test_data/"]),
    st.sampled_from(["{split}/{part}/", "{part}/{split}/", "{split}/{part}/day {n}/", "{part}/"]),
    st.sampled_from([("train", "val"), ("Training", "VALID", "Testing"), ("train", "test")]),
)
def test_a_clean_folder_reads_as_it_always_has(imagined, classes, wrapper, pattern, splits):
    names = {
        wrapper + pattern.format(split=split, part=part, n=n) + f"{n}.jpg"
        for split in splits
        for part in classes
        for n in range(2)
    }
    items = imagined(names)
    assert items == imagined(names, legacy)
    assert ({item.name for item in items}, {item.part for item in items}) == (names, {*classes})


STEPS = st.sampled_from(
    [
        "train",
        "Test",
        "val_set",
        "ood",
        "images",
        "masks",
        "unsorted",
        "v1",
        "v2",
        "a",
        "b",
        "a ",
        "good",
    ]
)
FILES = st.sampled_from(["0.png", "0.jpg", "0_mask.png", "a.1.jpg", "b.2.jpg", "notes.md", ""])


@settings(FUZZ, max_examples=250)
@given(st.sets(st.tuples(st.lists(STEPS, max_size=4).map(tuple), FILES), min_size=1, max_size=12))
def test_any_folder_is_read_soundly_or_refused_in_a_line(imagined, caplog, entries):
    names = {"/".join([*steps, file]) for steps, file in entries} - {""}
    try:
        items = imagined(names)
    except DataError as error:
        assert "\n" not in str(error)
        return
    assert len({item.name for item in items}) == len(items) > 0
    for item in items:
        steps = item.name.split("/")[:-1]
        assert item.name in names
        named = {"a", "b", "v1", "v2", "good", "masks", "part", *steps}
        assert item.split == "ood" or item.part in named
        assert item.split == "ood" or item.part not in ("images", "unsorted")
        assert item.split == "train" or {"Test", "val_set", "ood"} & set(steps)
