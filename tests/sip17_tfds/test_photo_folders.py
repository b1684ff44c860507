"""`image_folder` reads folders as people keep them."""

import os
import shutil
import unicodedata
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from sip17_tfds import DataError, Source, load, load_extra, read


def test_plain_classes_are_split_by_the_papers_shares(photos, caplog):
    data = load(Source(manual_dir=photos({"nut": 25, "bolt": 50})))
    assert (data.name, data.class_names) == ("image_folder", ("bolt", "nut"))
    assert Counter(data.train.parts) == {"bolt": 34, "nut": 17}
    assert Counter(data.validation.parts) == {"bolt": 6, "nut": 3}
    assert Counter(data.test.parts) == {"bolt": 10, "nut": 5}
    assert len({*data.train.ids, *data.validation.ids, *data.test.ids}) == 75
    assert data.ood.images.shape == (0, 32, 32, 1)
    assert not data.paper_protocol
    assert not caplog.records


def test_each_row_holds_its_own_file_in_order_of_id(photos):
    root = photos({"nut": 12, "bolt": 12})
    data = load(Source(manual_dir=root))
    for split in (data.train, data.validation, data.test):
        assert list(split.ids) == sorted(split.ids)
        assert (split.images.dtype, split.labels.dtype) == (np.uint8, np.int64)
        for image, label, name in zip(split.images, split.labels, split.ids, strict=True):
            np.testing.assert_array_equal(image[..., 0], Image.open(root / name))
            assert name.startswith(["bolt/", "nut/"][label])


def test_the_seed_alone_decides_the_split(photos):
    counts = {"a": 20, "b": 20}
    first, copy = photos(counts), photos(counts, root="copy")
    ids = set(read(Source(manual_dir=first)).test.ids)
    assert ids == set(read(Source(manual_dir=copy)).test.ids)
    assert ids != set(read(Source(manual_dir=first, split_seed=1)).test.ids)


@pytest.mark.parametrize("validation", ["Val", "valid", "VALIDATION"])
def test_split_folders_are_kept_as_given(photos, sizes, validation):
    splits = {"Train": 4, validation: 2, "test": 1}
    counts = {f"My Set/{split}/{part}": n for split, n in splits.items() for part in "ab"}
    root = photos(counts | {"My Set/OOD": 1, "My Set/OOD/c/day 2": 2})
    data = load(Source(manual_dir=root, image_size=16, color=True))
    assert sizes(data) == [8, 4, 2, 3]
    assert data.ood.images.shape == (3, 16, 16, 3)
    assert list(data.ood.labels) == [-1, -1, -1]
    assert list(data.ood.parts) == ["unknown", "c", "c"]
    assert data.ood.ids[1] == "My Set/OOD/c/day 2/0.png"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"train/a": 20, "train/b": 20, "test/a": 1, "test/b": 1}, [34, 6, 2, 0]),
        ({"train/a": 20, "train/b": 20, "val/a": 1, "val/b": 1}, [32, 2, 8, 0]),
        ({"train/a": 3, "train/b": 3}, [2, 2, 2, 0]),
        ({"wrap/a/x": 2, "wrap/a/y": 1, "wrap/b": 3, "wrap/ood": 4}, [2, 2, 2, 4]),
    ],
)
def test_missing_splits_are_carved_from_train(photos, sizes, counts, expected):
    assert sizes(read(Source(manual_dir=photos(counts)))) == expected


def test_ood_classes_leave_training_with_all_their_images(photos, sizes):
    root = photos({f"{split}/{part}": 3 for split in ("train", "val", "test") for part in "abc"})
    data = read(Source(manual_dir=root, ood_classes=("b",)))
    assert (data.class_names, sizes(data)) == (("a", "c"), [6, 6, 6, 9])
    assert set(data.ood.parts) == {"b"}


def test_odd_names_stay_text_through_the_cache(photos):
    odd = ["<b>x", "=1+1", "a_b%$", 'a,"b"', "齿轮 2", "7"]
    decomposed = unicodedata.normalize("NFD", "Écrou")
    root = photos(dict.fromkeys([*odd, decomposed, " padded "], 3), root="[my] photos")
    source = Source(manual_dir=root, data_dir=root.parent / "[my] caché", ood_classes=("Écrou",))
    for data in (load(source), load(source)):
        assert data.class_names == tuple(sorted([*odd, "padded"]))
        assert [data.class_names[label] for label in data.test.labels] == list(data.test.parts)
        assert set(data.ood.parts) == {"Écrou"}


def test_a_name_that_is_not_utf8_is_spelled_out(photos):
    try:
        root = photos({"a": 3, os.fsdecode(b"\xe9crou"): 3})
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    assert load(Source(manual_dir=root)).class_names == (r"\udce9crou", "a")


def test_a_zip_loads_as_its_folder_does(photos):
    root = photos({"a": 3, "bé": 3, "__MACOSX/a": 1})
    packed = read(Source(manual_dir=shutil.make_archive(root, "zip", root)))
    assert packed.fingerprint == read(Source(manual_dir=root)).fingerprint


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"a": 3, "b": 3, "gear": 0}, "'gear' .* holds no image"),
        ({"train/a": 3, "train/b": 3, "test/gear": 1}, "'gear' is missing from train"),
        ({"train/a": 3, "train/gear": 3, "ood/gear": 1}, "'gear' is both known and under ood"),
        ({"train/a": 3, "train/gear": 3, "test/Gear": 1}, "'Gear', 'gear' differ only in case"),
        ({"train/a": 3, "val/a": 1, "valid/a": 1}, "'val/', 'valid/' .* both name"),
        ({"a": 3, "b": 3, "test/a": 1}, "no train folder"),
        ({"gear": 9}, r"1 known class\(es\) \['gear'\]"),
        ({"a": 2, "b": 2}, "too few images"),
        ({"": 3}, "in no class folder"),
        ({"a": 0}, "holds no images"),
        ({}, "Cannot list"),
    ],
)
def test_a_mistaken_folder_gets_one_line_that_names_the_mistake(photos, counts, message):
    with pytest.raises(DataError, match=message) as error:
        read(Source(manual_dir=photos(counts)))
    assert "\n" not in str(error.value)


def test_a_mistyped_ood_class_gets_the_choices(photos):
    with pytest.raises(DataError, match=r"'gaer'.*choose from 'a', 'b', 'gear'"):
        read(Source(manual_dir=photos({"a": 3, "b": 3, "gear": 3}), ood_classes=("gaer",)))


def test_doubtful_folders_warn_on_every_load(photos, caplog):
    root = photos({"train/a": 5, "train/gear": 5, "val/a": 1, "test/a": 1, "spare/a": 1})
    for name in ("0.png", "1.png"):
        shutil.copy(root / "train/a" / name, root / "test/a" / f"copy_{name}")
    (root / "train/a/IMG_1.dng").touch()
    for _ in range(2):
        caplog.clear()
        load(Source(manual_dir=root))
        assert "'gear' is missing from validation" in caplog.text
        assert "2 of 3 test images are identical to a training image" in caplog.text
        assert "'spare/a/0.png'" in caplog.text
        assert "IMG_1.dng" in caplog.text


def test_all_damaged_images_are_listed_and_a_flag_skips_them(photos, sizes, caplog):
    root = photos({"a": 4, "b": 4})
    (root / "a/0.png").write_bytes((root / "a/0.png").read_bytes()[:200])
    (root / "b/1.png").write_bytes(b"")
    (root / "b/link.png").symlink_to(root / "gone.png")
    with pytest.raises(DataError, match="--skip_damaged") as error:
        load(Source(manual_dir=root))
    listed = [line.split(":")[0].strip() for line in str(error.value).splitlines()[1:]]
    assert listed == ["a/0.png", "b/1.png", "b/link.png"]
    for _ in range(2):
        caplog.clear()
        assert sizes(load(Source(manual_dir=root, skip_damaged=True))) == [2, 2, 2, 0]
        assert "Skipped 3 damaged image(s): 'a/0.png'" in caplog.text


def test_skipping_cannot_leave_a_class_empty(photos):
    root = photos({"a": 3, "b": 3, "gear": 0})
    (root / "gear/0.png").touch()
    with pytest.raises(DataError, match="'gear' has only damaged"):
        read(Source(manual_dir=root, skip_damaged=True))


def test_an_extra_folder_takes_the_runs_labels_and_leaves_out_other_parts(photos, caplog):
    root = photos({"case 1/NUT": 1, "bolt": 2, "washer": 1})
    extra = load_extra(root, Source(), ("nut", "gear", "bolt"))
    assert list(extra.ids) == ["bolt/0.png", "bolt/1.png", "case 1/NUT/0.png"]
    assert (list(extra.labels), list(extra.parts)) == ([2, 2, 0], ["bolt", "bolt", "nut"])
    np.testing.assert_array_equal(extra.images[1, ..., 0], Image.open(root / "bolt/1.png"))
    assert "'washer'" in caplog.text
    with pytest.raises(DataError, match="no images of a known part"):
        load_extra(root, Source(), ("hook",))


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": "mnist"},
        {"dataset": "image_folder"},
        {"dataset": "rendered_parts", "manual_dir": "photos"},
        {"dataset": "rendered_parts", "use_case": 2},
        {"image_size": 15},
        {"image_size": 257},
        {"split_seed": -1},
        {"variant": "Syn_X"},
        {"use_case": 5},
    ],
)
def test_a_bad_option_is_refused_with_its_value(options):
    flag, value = next(iter(options.items()))
    with pytest.raises(DataError, match=f"--{flag}={value}"):
        Source(**options)


def test_the_sorter_photos_load_with_their_published_counts(shared_data, sizes):
    data = read(Source(manual_dir=shared_data / "sorter_photos"))
    assert sizes(data) == [731, 227, 233, 771]
    assert (len(data.class_names), len(set(data.ood.parts))) == (5, 10)
