"""One class alone, and data sets for finding defects."""

import shutil

import numpy as np
import pytest
from PIL import Image

from sip17_tfds import DataError, Source, reading


def spot(row, high=255):
    values = np.zeros((48, 48), np.uint8)
    values[row : row + 4, 8:16] = high
    return Image.fromarray(values)


def category(top="", good="good", mask="ground_truth/{kind}/{n}_mask.png", high=255):
    """MVTec AD's layout. A mask's row tells its kind and number."""
    files = {f"{top}{split}/{good}/{n}.png": None for split in ("train", "test") for n in range(3)}
    for first, kind in ((0, "dent"), (20, "scratch")):
        for n in range(2):
            files[f"{top}test/{kind}/{n}.png"] = None
            files[top + mask.format(kind=kind, n=n)] = spot(first + 8 * n, high)
    return files


def find(root, **flags):
    return reading.find(Source(manual_dir=root, **flags))


@pytest.mark.parametrize(
    ("root", "files"),
    [
        ("bottle", category()),
        ("mvtec", category("bottle/")),
        ("bottle", category(good="ok", mask="ground_truth/{kind}/{n}.png", high=1)),
        ("bottle", category(mask="ground_truth/{kind}/{n}/000.png")),
        ("bottle", category(mask="test/{kind}/{n}_mask.jpg")),
    ],
)
def test_a_category_is_one_class_whose_defects_have_their_masks(tree, caplog, root, files):
    catalog = find(tree(files, root))
    assert sorted((i.part, i.split) for i in catalog.items) == [
        *[("bottle", "test")] * 3,
        *[("bottle", "train")] * 3,
    ]
    with catalog.opened() as fetch:
        found = [(d.item.part, d.kind, np.argwhere(d.mask(fetch))[0, 0]) for d in catalog.defects]
        assert [d.mask(fetch).sum() for d in catalog.defects] == [32] * 4
    kinds = [("dent", 0), ("dent", 8), ("scratch", 20), ("scratch", 28)]
    assert found == [("bottle", *kind) for kind in kinds]
    assert "4 damaged part(s)" in catalog.layout and not caplog.text


def test_several_categories_are_classes_also_in_a_zip(tree, tmp_path):
    root = tree(category("nut/") | category("pin/") | category("rod/"))
    catalog = find(shutil.make_archive(tmp_path / "all", "zip", root), ood_classes="rod")
    assert catalog.class_names == ("nut", "pin")
    assert all("/good/" in item.name for item in catalog.items)
    assert [d.item.part for d in catalog.defects] == ["nut"] * 4 + ["pin"] * 4
    assert catalog.defects[4].masks == ("pin/ground_truth/dent/0_mask.png",)
    assert len(find(root, ignore="dent").defects) == 6
    assert len(find(root, layout="folders").items) == 30


def test_damaged_parts_may_lie_beside_the_splits(tree):
    folders = ("train/nut", "train/pin", "damaged/nut", "damaged/pin/bent")
    files = dict.fromkeys(f"{folder}/{n}.png" for folder in folders for n in range(3))
    catalog = find(tree(files | {"masks/nut/1.png": spot(0)}))
    assert len(catalog.items) == 6
    found = [(d.item.part, d.kind, len(d.masks)) for d in catalog.defects]
    assert found == [("nut", "damaged", n == 1) for n in range(3)] + [("pin", "bent", 0)] * 3


def test_good_and_damaged_stay_classes_where_both_are_trained_on(tree):
    for top in ("", "train/"):
        names = [f"{top}{part}/{n}.png" for part in ("good", "damaged") for n in range(3)]
        catalog = find(tree(names, f"in_{len(top)}"))
        assert catalog.class_names == ("damaged", "good") and not catalog.defects


@pytest.mark.parametrize("name", ["Set04-good.0{day}.{n}", "lot{day}_{n}", "a_2026-05-0{day}_{n}"])
def test_numbered_sessions_in_one_folder_are_one_class(tree, name):
    names = [f"bean/{name.format(day=day, n=n)}.jpg" for day in (1, 2, 3) for n in range(3)]
    root = tree(names)
    assert find(root).class_names == ("bean",)
    assert len(find(root, layout="names").class_names) == 3
    assert find(root / "bean", layout="folders").class_names == ("bean",)
    with pytest.raises(DataError, match="--layout=folders"):
        find(root / "bean")


def test_sizes_in_the_names_are_classes_inside_a_wrapper_too(tree):
    root = tree([f"nuts/M{size}_{n}.jpg" for size in (6, 8) for n in range(3)])
    assert find(root).class_names == ("M6", "M8")


def test_the_real_damaged_parts(shared_data, tmp_path):
    catalog = find(shared_data / "damaged_parts")
    assert catalog.class_names == ("bean", "bottle", "cookie", "screw")
    assert len(catalog.defects) == len(list(shared_data.glob("damaged_parts/damaged/*/*")))
    masks = [name for defect in catalog.defects for name in defect.masks]
    assert len(masks) == len(list(shared_data.glob("damaged_parts/masks/*/*")))
    (tmp_path / "bean").symlink_to(shared_data / "damaged_parts/train/bean")
    assert find(tmp_path).class_names == ("bean",)
