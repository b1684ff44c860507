"""Labels from a table as a spreadsheet saves it, and boxes cut out as parts."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from sip17_tfds import DataError, Source, read, reading

PARTS = ("bolt", "nut, M6", "Ölring")
ROWS = [(f"{n:03}.jpg", PARTS[n % 3]) for n in range(12)]
TRUTH = {f"images/{name}": (part, "train") for name, part in ROWS}
FUZZ = settings(
    max_examples=100,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def root(tree):
    return tree(TRUTH.keys())


@FUZZ
@given(
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([[], [["Parts, line 3"], []], [["Images", "12"], ["", ""]], [["sep=;"]]]),
    st.sampled_from([("image_id", "label"), ("File Name", " CLASS "), ("Foto", "Teil")]),
    st.sampled_from([str, str.upper, "C:\\shots\\images\\{}".format, lambda n: str(int(n[:3]))]),
    st.booleans(),
    st.booleans(),
)
def test_how_a_table_was_saved_makes_no_difference(
    root, found, separator, encoding, ending, title, header, spell, swapped, numbered
):
    rows = [header, *((spell(name), part) for name, part in ROWS)]
    rows = [row[::-1] if swapped else row for row in rows]
    rows = [[n - 1 if n else "", *row] if numbered else row for n, row in enumerate(rows)]
    rows[5:5] = [[], ["", ""]]
    text = table([*title, *rows, []], delimiter=separator, lineterminator=ending)
    (root / "labels.csv").write_bytes(text.encode(encoding))
    assert found(root) == TRUTH


@FUZZ
@given(
    st.lists(
        st.lists(
            st.sampled_from(["000.jpg", "1", "0", "label", "split", "image", "x", "", '"', "xmin"]),
            max_size=4,
        ),
        max_size=6,
    )
)
def test_any_table_is_read_or_refused_in_a_line(root, found, rows):
    (root / "labels.csv").write_text("\n".join(map(",".join, rows)))
    try:
        assert found(root, labels=root / "labels.csv").keys() <= TRUTH.keys()
    except DataError as error:
        assert "\n" not in str(error)


def test_a_table_wins_over_folders_that_only_hold_the_images(tree, found, caplog):
    photos = [f"{folder}/{name}" for name, _ in ROWS for folder in ("train_images", "test_images")]
    others = {
        "train.csv": table([("image_id", "label"), *ROWS]),
        "sample_submission.csv": table(ROWS),
    }
    assert found(tree(dict.fromkeys(photos) | others)) == {
        f"train_images/{name}": (part, "train") for name, part in ROWS
    }
    assert "12 image(s) that have no label" in caplog.text


def test_each_split_may_have_a_table_with_a_column_for_each_class(tree, found):
    hot = [("filename", *PARTS), *((n, *(f" {int(p == q)}" for q in PARTS)) for n, p in ROWS)]
    truth = {
        f"{f}/{n}": (p, s)
        for n, p in ROWS
        for f, s in (("train", "train"), ("valid", "validation"))
    }
    tables = {f"{folder}/_classes.csv": table(hot) for folder in ("train", "valid")}
    assert found(tree(dict.fromkeys(truth) | tables)) == truth


def test_flags_name_the_columns_and_a_group_stays_in_one_split(tree, tmp_path):
    rows = [
        (
            f"{n}.png",
            "ab"[n % 2].upper() if n == 7 else "ab"[n % 2],
            f"lot {n // 4}",
            "Test" * (n < 8),
            "x",
        )
        for n in range(48)
    ]
    (tmp_path / "list.tsv").write_text(
        table([("Bild", "Art", "Los", "Menge", "Wer"), *rows], delimiter="\t")
    )
    flags = {"manual_dir": tree([row[0] for row in rows]), "labels": tmp_path / "list.tsv"}
    with pytest.raises(DataError, match=r"'Art', 'Los'.*--label_column"):
        read(Source(**flags))
    data = read(Source(**flags, label_column="art", group_column="LOS", split_column="Menge"))
    lots = [{int(i[:-4]) // 4 for i in s.ids} for s in (data.train, data.validation, data.test)]
    assert data.class_names == ("a", "b")
    assert lots[2] == {0, 1}
    assert sum(map(len, lots)) == 12 and lots[1]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("000.jpg,gear\n", r"'bolt' \(train\) in line 2 and as 'gear' \(train\) in line 14"),
        ("999.jpg,bolt\n", "999.jpg in line 14.*--skip_damaged"),
        ("001.jpg,nut, M6\n", "line 14 does not fit"),
        ('002.jpg,"Öl\n003.jpg,bolt\n004.jpg,bolt\n', "line 14 does not fit"),
    ],
)
def test_a_wrong_row_is_named_by_its_line(root, found, extra, message):
    (root / "labels.csv").write_text(table([("file", "label"), *ROWS]) + extra)
    with pytest.raises(DataError, match=message):
        found(root)


def test_folders_of_deliveries_are_no_classes_beside_a_table(tree, found):
    truth = {f"batch {n % 2}/{name}": (part, "train") for n, (name, part) in enumerate(ROWS)}
    root = tree(dict.fromkeys(truth) | {"list.csv": table([("Datei", "Teil"), *ROWS])})
    with pytest.raises(DataError, match=r"--layout=folders.*--labels"):
        found(root)
    assert found(root, labels="list.csv") == truth


@pytest.mark.parametrize(
    "other",
    [
        [("id", "label"), *enumerate(PARTS)],
        [("class", "count"), *zip(PARTS, (3, 4, 5), strict=True)],
    ],
)
def test_a_list_of_the_classes_labels_no_photo(tree, found, other):
    truth = {f"{part}/{name}": (part, "train") for name, part in ROWS}
    assert found(tree(dict.fromkeys(truth) | {"classes.csv": table(other)})) == truth


def test_a_table_of_unlabelled_photos_gives_no_class(root, tree, found):
    rest = [(f"t{n}.jpg", "left") for n in range(4)]
    tables = {"train.csv": [("file", "label"), *ROWS], "test.csv": [("file", "camera"), *rest]}
    tree({name: None for name, _ in rest} | {name: table(rows) for name, rows in tables.items()})
    assert found(root) == TRUTH


def test_splits_and_edges_are_found_under_other_headings(root):
    rows = [(*row, "train" if n < 9 else "val", 1, 2, 30, 40) for n, row in enumerate(ROWS)]
    header = ("file", "label", "phase", "x1", "y1", "x2", "y2")
    (root / "labels.csv").write_text(table([header, *rows]))
    items = reading.find(Source(manual_dir=root)).items
    assert [item.split for item in items] == ["train"] * 9 + ["validation"] * 3
    assert {item.box[:4] for item in items} == {(1, 2, 30, 40)}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("file", "part", "seen", "blurry"), *((*row, 1, 0) for row in ROWS)], "--label_column"),
        ([("file", "label"), ("000.jpg", "#N/A"), *ROWS[1:]], "--ignore='#N/A'"),
        ([("file", "label"), ("000.jpg", "-1"), *ROWS[1:]], "--ignore=-1"),
    ],
)
def test_notes_and_blanks_in_a_table_are_no_classes(root, found, rows, message):
    (root / "labels.csv").write_text(table(rows))
    with pytest.raises(DataError, match=message):
        found(root)


def test_a_code_page_takes_a_flag_and_a_table_may_be_in_a_zip(root, found):
    (root / "labels.csv").write_bytes(table([("file", "label"), *ROWS]).encode("cp1252"))
    archive = shutil.make_archive(root, "zip", root)
    with pytest.raises(DataError, match="--labels_encoding"):
        found(archive)
    assert found(archive, labels="labels.csv", labels_encoding="cp1252") == TRUTH


def test_a_table_beside_class_folders_changes_nothing_unless_it_disagrees(tree, found):
    truth = {f"{part}/{name}": (part, "train") for name, part in ROWS}
    root = tree(truth.keys())
    for rows in (
        [("file", "label"), *((name, PARTS.index(part)) for name, part in ROWS)],
        [("file", "weight", "by"), *((name, name[:3], "x") for name, _ in ROWS)],
        [("file", "operator"), *((name, name < "006") for name, _ in ROWS)],
        [("path", "label", "decision"), *((name, "bolt", "reject") for name, _ in ROWS)],
    ):
        (root / "notes.csv").write_text(table(rows))
        assert found(root) == truth
    (root / "notes.csv").write_text(table([("file", "label"), *((n, n < "006") for n, _ in ROWS)]))
    with pytest.raises(DataError, match="disagree; pass --layout=folders"):
        found(root)
    assert found(root, layout="folders") == truth


def box_files(kind):
    """Labels for frames of 96x32 with a bolt on the left and a nut on the right."""
    frames = [f"{n}.png" for n in range(10)]
    if kind == "coco":
        coco = {
            "images": [
                {"id": n, "file_name": f, "width": 96, "height": 32} for n, f in enumerate(frames)
            ],
            "categories": [
                {"id": 0, "name": "parts"},
                {"id": 5, "name": "bolt"},
                {"id": 9, "name": "no"},
            ],
            "annotations": [
                {"image_id": n, "category_id": part, "bbox": [left, 0, 32, 32]}
                for n in range(10)
                for part, left in ((5, 0), (9, 64))
            ],
        }
        return {"annotations/instances.json": json.dumps(coco)}
    if kind == "table":
        rows = [(f, p, x, 0, x + 32, 32) for f in frames for p, x in (("bolt", 0), ("no", 64))]
        return {"boxes.csv": table([("filename", "class", "xmin", "ymin", "xmax", "ymax"), *rows])}
    lines = "0 0.16667 0.5 0.33333 1\r\n\r\n1 0.66667 0 1.01 0 1 1 0.66667 1\r\n"
    if kind == "yolo":
        return {"data.yaml": "names: {0: bolt, 1: no}"} | {
            f"labels/{n}.txt": lines for n in range(10)
        }
    return {"images/classes.txt": "bolt\nno\n"} | {f"images/{n}.txt": lines for n in range(10)}


@pytest.mark.parametrize("kind", ["yolo", "darknet", "coco", "table"])
def test_each_box_is_a_part_and_a_frames_boxes_stay_together(tree, shot, kind):
    thirds = {n: [np.asarray(shot((n, k), 32)) for k in range(3)] for n in range(10)}
    frames = {f"images/{n}.png": Image.fromarray(np.hstack(parts)) for n, parts in thirds.items()}
    data = read(Source(manual_dir=tree(frames | box_files(kind)), color=True))
    assert (data.class_names, len(data.train), len(data.test)) == (("bolt", "no"), 14, 4)
    for split in (data.train, data.validation, data.test):
        numbers = [int(name.removeprefix("images/")[0]) for name in split.ids]
        assert numbers[::2] == numbers[1::2]
        for number, label, image in zip(numbers, split.labels, split.images, strict=True):
            np.testing.assert_array_equal(image, thirds[number][2 * label])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels/3.txt": "2 0.5 0.5 1 1"}, "labels/3.txt, line 1"),
        ({"labels/3.txt": "0 48 16 30 30"}, "shares of the frame"),
        ({"data.yaml": "nc: 2"}, "add a classes.txt"),
        ({"data.yaml": "names: [a"}, "data.yaml cannot be read"),
    ],
)
def test_wrong_boxes_are_named(tree, change, message):
    root = tree(dict.fromkeys(f"images/{n}.png" for n in range(10)) | box_files("yolo") | change)
    with pytest.raises(DataError, match=message):
        reading.find(Source(manual_dir=root))


def test_boxes_take_the_splits_of_any_pair_of_folders(tree, found):
    splits = {"obj_train_data": "train", "obj_valid_data": "validation"}
    boxes = {f"{folder}/0.txt": "0 .5 .5 .4 .4" for folder in splits} | {"obj.names": "bolt"}
    root = tree({f"{folder}/0.jpg": None for folder in splits} | boxes)
    assert found(root) == {f"{f}/0.jpg#0": ("bolt", split) for f, split in splits.items()}


@pytest.mark.parametrize(
    ("stated", "splits"),
    [
        ("train: images/day1\nval: images/day2\ntest: images/day3", "train validation test"),
        ("path: /home/x\ntrain: images\nval: [./images/day2/, ../images/day3]", "train val val"),
        ("train: C:\\set\\images\\day1\nval: C:\\set\\images\\day2\ntest:", "train val train"),
        ("train: images\nval: second.txt", "train val train"),
        ("train: images\nval: images", "train train train"),
    ],
)
@pytest.mark.parametrize("wrapper", ["", "export/"])
def test_yolos_yaml_gives_the_splits(tree, found, caplog, stated, splits, wrapper):
    files = {"data.yaml": f"{stated}\nnames: [bolt]", "second.txt": "./images/day2/0.jpg\r\n"}
    for day in "123":
        files |= {f"images/day{day}/0.jpg": None, f"labels/day{day}/0.txt": "0 .5 .5 .4 .4"}
    root = tree({wrapper + name: content for name, content in files.items()})
    expected = [{"val": "validation"}.get(split, split) for split in splits.split()]
    flags = {} if "validation" in expected else {"labels": wrapper + "data.yaml"}
    assert list(found(root, **flags).values()) == [("bolt", split) for split in expected]
    assert not caplog.text


def test_a_yolo_split_that_is_not_there_is_named(tree, found, caplog):
    files = {"0.jpg": None, "0.txt": "0 .5 .5 .4 .4", "data.yaml": "val: val.txt\nnames: [bolt]"}
    found(tree(files))
    assert "'val.txt', the validation split of data.yaml" in caplog.text


def boxed_photo(tag, kind, size, box):
    """A stored 80x60 frame that is white from (8, 4) to (28, 16), with one box."""
    pixels, exif, file = np.zeros((60, 80), np.uint8), Image.Exif(), io.BytesIO()
    pixels[4:16, 8:28], exif[274] = 255, tag
    Image.fromarray(pixels).save(file, "PNG", exif=exif)
    left, top, right, bottom = box or ImageOps.exif_transpose(Image.open(file)).getbbox()
    if kind == "csv":
        header = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax")
        text = table([header, ("a.png", *size, "bolt", left, top, right, bottom)])
    else:
        bbox = [left, top, right - left, bottom - top]
        coco = {
            "images": [{"id": 0, "file_name": "a.png", "width": size[0], "height": size[1]}],
            "annotations": [{"image_id": 0, "category_id": 0, "bbox": bbox}],
            "categories": [{"id": 0, "name": "bolt"}],
        }
        text = json.dumps(coco)
    return {"a.png": file.getvalue(), f"boxes.{kind}": text}


@pytest.mark.parametrize("kind", ["json", "csv"])
@pytest.mark.parametrize("tag", [5, 6, 7, 8])
@pytest.mark.parametrize(("size", "box"), [((80, 60), (8, 4, 28, 16)), ((60, 80), None)])
def test_the_stated_size_tells_if_boxes_are_of_the_stored_pixels(
    tree, caplog, kind, tag, size, box
):
    data = read(Source(manual_dir=tree(boxed_photo(tag, kind, size, box))), carve=False)
    assert data.train.images.min() == 255 and "EXIF" not in caplog.text


def test_a_rotation_that_the_labels_do_not_settle_is_named(tree, caplog):
    data = read(Source(manual_dir=tree(boxed_photo(3, "json", (80, 60), None))), carve=False)
    assert data.train.images.min() == 255 and "'a.png' has an EXIF rotation" in caplog.text
    with pytest.raises(DataError, match="it is 80x60, but was labelled at 60x80"):
        read(Source(manual_dir=tree(boxed_photo(1, "json", (60, 80), None))), carve=False)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "image,choice\n/upload/9e37-007.jpg,x", "9e37-007.jpg'.* like 'images/007.jpg'"),
        ("a.csv", "image;label\n007.png;x", "'007.png'.* like 'images/007.jpg'"),
        ("a.csv", "serial,label\nA7,x", "no column of names"),
        ("a.json", '{"classes": ["x"], "labels": {"007": 0}}', "no COCO annotations"),
        ("a.jsonl", '{"file_name": "007.jpg", "label": "x"}', "jsonl files are not read"),
        ("a.xlsx", "PK", "xlsx files are not read; save a CSV"),
    ],
)
def test_labels_that_cannot_be_read_are_named_with_the_cause(root, found, name, text, cause):
    (root / name).write_text(text)
    for flags in ({}, {"labels": name}):
        with pytest.raises(DataError, match=f"{name}.*{cause}"):
            found(root, **flags)


def test_unread_labels_are_named_beside_folders_that_may_be_no_classes(tree, found, caplog):
    found(tree({"day 1/0.jpg": None, "day 2/1.jpg": None, "labels.json": '{"0.jpg": "x"}'}))
    assert "labels.json gave no labels" in caplog.text
