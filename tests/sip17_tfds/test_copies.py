"""Photos that belong together stay in one split, and work that was begun keeps its own."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from sip17_tfds import DataError, Source, load, read
from sip17_tfds.catalog import Item, digest
from sip17_tfds.pixels import formats
from sip17_tfds.splitting import carving, copies

CHANGES = {
    "{n}_again.png": lambda photo: photo,
    "{n}_saved.jpg": lambda photo: photo,
    "{n}_large.png": lambda photo: photo.resize((150, 150)),
    "{n}_turned.png": lambda photo: photo.transpose(Image.Transpose.TRANSVERSE),
    "{n}_dim.png": lambda photo: ImageEnhance.Brightness(photo).enhance(0.7),
    "{n}_aug_2.png": lambda photo: photo.rotate(20),
    "rot20_{n}.png": lambda photo: photo.rotate(20),
}


def homes(data):
    """Returns the splits of each photo, which is known by its class and the number in its name."""
    found = collections.defaultdict(set)
    for name in ("train", "validation", "test"):
        for path in getattr(data, name).ids:
            part, file = path.split("/")
            found[part, file.removeprefix("rot20_")[:2]].add(name)
    return found


@pytest.fixture
def originals(shot):
    return {(part, n): shot((part, n)) for part in "ab" for n in range(10, 22)}


@pytest.fixture
def doubled(tree, originals):
    def make(pattern="{n}_again.png"):
        tree({f"{part}/{n}.png": photo for (part, n), photo in originals.items()})
        change = CHANGES[pattern]
        return tree({f"{p}/{pattern.format(n=n)}": change(x) for (p, n), x in originals.items()})

    return make


@pytest.mark.parametrize("pattern", CHANGES)
def test_a_photo_and_its_copy_share_a_split(doubled, pattern):
    source = {"manual_dir": doubled(pattern)}
    data = read(Source(**source))
    assert {len(splits) for splits in homes(data).values()} == {1}
    assert (len(data.test), len(set(data.train.groups))) == (8, len(data.train) // 2)
    assert max(map(len, homes(read(Source(**source, group_copies=False))).values())) == 2
    assert list(read(Source(**source, image_size=64, color=True)).test.ids) == list(data.test.ids)


def test_roboflows_copies_are_known_by_their_names(tree):
    names = [f"{p}/{n}_jpg.rf.{k:032x}.jpg" for p in "ab" for n in range(10, 20) for k in range(3)]
    data = read(Source(manual_dir=tree(names)))
    assert {len(splits) for splits in homes(data).values()} == {1}
    assert len(set(data.train.groups)) == len(data.train) // 3


def test_one_photo_under_two_labels_is_reported_with_both_paths(tree, originals, caplog):
    photos = {f"{part}/{n}.png": photo for (part, n), photo in originals.items()}
    root = tree(photos | {"b/stray.jpg": originals["a", 10]})
    for _ in range(2):
        caplog.clear()
        load(Source(manual_dir=root))
        assert "'a/10.png' is 'a' and 'b/stray.jpg' is 'b'" in caplog.text


def test_copies_across_given_splits_are_left_there_with_a_warning(tree, originals, caplog):
    photos = {f"train/{part}/{n}.png": photo for (part, n), photo in originals.items()}
    data = read(Source(manual_dir=tree(photos | {"test/a/x.png": originals["a", 10].rotate(90)})))
    assert list(data.test.ids) == ["test/a/x.png"]
    assert "'test/a/x.png' does with 'train/a/10.png'" in caplog.text


@pytest.mark.parametrize("noise", [0, 1])
def test_a_part_that_always_looks_the_same_is_still_split(tree, shot, caplog, noise):
    photos = {f"{part}/{n}.png": shot(part, 32) for part in "ab" for n in range(25)}
    for n, photo in enumerate(photos.values()):
        photo.putpixel((n % 25, 0), tuple(v + 4 * noise for v in photo.getpixel((n % 25, 0))))
    assert len(read(Source(manual_dir=tree(photos))).test) == 10
    assert "copies of" in caplog.text


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 25)), min_size=9, max_size=60))
def test_carving_keeps_every_group_whole_and_every_class_in_train(rows):
    items = [Item(f"{part}/{n}", part, "train") for n, (part, _) in enumerate(rows)]
    groups = [group for _, group in rows]
    try:
        carved = carving.carve(items, groups, 0)
    except DataError:
        assert len(set(groups)) < 3 + len({part for part, _ in rows})
        return
    assert [item.name for item in carved] == [item.name for item in items]
    assert len({(g, item.split) for g, item in zip(groups, carved, strict=True)}) == len({*groups})
    assert {item.split for item in carved} == {"train", "validation", "test"}
    assert {item.part for item in carved if item.split == "train"} == {part for part, _ in rows}


@given(st.integers(3, 60), st.integers(0, 9))
def test_without_groups_the_draw_is_by_the_hash_of_the_name(count, seed):
    items = [Item(f"a/{n}.png", "a", "train") for n in range(count)]
    order = sorted(range(count), key=lambda n: digest([str(seed), f"{n}.png"]))
    tested = max(1, round(count * 0.2))
    validated = max(1, round((count - tested) * 0.15))
    carved = carving.carve(items, range(count), seed)
    expected = ["test"] * tested + ["validation"] * validated
    assert [carved[n].split for n in order] == expected + ["train"] * (count - len(expected))


def test_begun_work_keeps_splits_that_part_copies_or_would_be_refused(doubled, tree, caplog):
    root = doubled()
    earlier = read(Source(manual_dir=root, group_copies=False)).fingerprint
    assert load(Source(manual_dir=root), lambda data: False).fingerprint != earlier
    assert "earlier version" not in caplog.text
    assert load(Source(manual_dir=root), lambda d: d.fingerprint == earlier).fingerprint == earlier
    assert "earlier version" in caplog.text
    tree([f"misc/{n}.png" for n in range(3)])
    with pytest.raises(DataError, match="--keep=misc"):
        load(Source(manual_dir=root), lambda data: False)
    assert load(Source(manual_dir=root), lambda data: True).class_names == ("a", "b", "misc")


@pytest.mark.parametrize(("reader", "kind"), [(load, "L"), (read, "I;16")])
def test_adding_one_photo_decodes_one_photo(tree, shot, monkeypatch, reader, kind):
    root = tree(
        {f"{p}/{n}.png": shot((p, n)).convert("L").convert(kind) for p in "ab" for n in range(6)}
    )
    source, decode, decoded = Source(manual_dir=root, canvas=-1), formats.decode, []
    reader(source)
    monkeypatch.setattr(
        formats, "decode", lambda *given: decoded.append(given[0]) or decode(*given)
    )
    tree({"a/new.png": shot("new").convert("L").convert(kind)})
    cached = reader(source)
    assert decoded == [f"{root}/a/new.png"]
    fresh = read(Source(manual_dir=root, canvas=-1, data_dir=root.parent / "fresh"))
    assert cached.fingerprint == fresh.fingerprint


def test_a_damaged_pixel_cache_names_its_folder(photos, cache):
    source = Source(manual_dir=photos({"a": 3, "b": 3}))
    read(source)
    (path,) = (cache / "image_folder" / "pixels").iterdir()
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(DataError, match=r"pixels .*delete that folder"):
        read(source)


@pytest.mark.parametrize(("photos", "pairs"), [(1, 0), (3, 6)])
def test_augmented_copies_are_known_without_their_photo_where_a_class_has_several(photos, pairs):
    names = [f"M6/M6_{n}_{end}.png" for n in range(photos) for end in ("aug0", "aug1", "orig")]
    noise = np.random.default_rng(0).integers(0, 256, (len(names), copies.SIDE**2), np.uint8)
    found = copies.find([Item(name, "M6", "train") for name in names], [*map(bytes, noise)])
    assert len(found) == pairs
    assert all(pair.first // 3 == pair.second // 3 for pair in found)
