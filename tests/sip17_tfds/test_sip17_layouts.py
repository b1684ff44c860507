"""SIP-17 is found in any plausible layout. The images here are stand-ins that the tests make."""

import io
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sip17_tfds import DataError, Source, load, load_extra, read

KNOWN = ("Airgun", "Electricity12", "Hammer", "Hook", "Plug")
CASES = {
    1: KNOWN,
    2: ("Fork1", "Fork2", "Fork3"),
    3: ("CouplingHalf", "Gear1", "Gear2", "Pinion"),
    4: ("Cross", "Pin1", "Pin2"),
    5: ("Back_wheel_with_screw",),
}
NESTED = "{variant}/case{case}/{split}/{part}"
BOTH = {("Syn_O", "train"): 3, ("Syn_O", "val"): 1, ("Syn_R", "train"): 2, ("Syn_R", "val"): 2}


def folders(pattern=NESTED, counts=BOTH):
    return {
        pattern.format(variant=variant, split=split, case=case, part=part, low=part.lower()): count
        for (variant, split), count in counts.items()
        for case, parts in CASES.items()
        for part in parts
    }


@pytest.mark.parametrize(
    "pattern",
    [
        NESTED,
        "SIP-17/Use case {case}/{split}/{variant}/{low}",
        "archive/data/{part}/{variant}/{split}/images",
        "usecase{case}/{variant}_{split}/{part}",
    ],
)
def test_any_nesting_gives_use_case_1_as_known_and_2_to_4_as_unknown(photos, sizes, pattern):
    data = read(Source(manual_dir=photos(folders(pattern))))
    assert (data.name, data.class_names, sizes(data)) == ("sip17", KNOWN, [10, 5, 5, 10])
    assert set(data.ood.parts) == {*CASES[2], *CASES[3], *CASES[4]}
    assert all("val" in name and "Syn_O" in name for name in [*data.test.ids, *data.ood.ids])


def test_other_counts_than_the_papers_are_told_with_both(photos, caplog):
    assert not read(Source(manual_dir=photos(folders()))).paper_protocol
    assert "10/5/5/10 train/validation/test/ood images here, and 5100/900/1500/3000" in caplog.text


def test_an_archive_with_the_papers_counts_follows_its_protocol(tmp_path, sizes):
    file = io.BytesIO()
    Image.new("L", (16, 16)).save(file, "BMP")
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        for folder, count in folders(
            counts={("Syn_O", "train"): 1200, ("Syn_O", "val"): 300}
        ).items():
            is_used = "case1" in folder or "/val/" in folder
            for number in range(count if is_used else 1):
                archive.writestr(f"{folder}/{number}.bmp", file.getvalue())
    data = read(Source(manual_dir=tmp_path / "archive.zip", image_size=16))
    assert sizes(data) == [5100, 900, 1500, 3000]
    assert Counter(data.validation.parts) == dict.fromkeys(KNOWN, 180)
    assert data.paper_protocol


def test_the_zip_its_folder_and_the_default_manual_folder_give_the_same(photos, cache):
    root = photos(folders())
    manual = cache / "downloads" / "manual"
    archive = shutil.make_archive(manual / "archive", "zip", root)
    results = [load(Source(manual_dir=path)) for path in (root, archive, manual, None)]
    assert {(data.name, data.fingerprint) for data in results} == {
        ("sip17", results[0].fingerprint)
    }


def test_another_variant_or_use_case_shows_in_the_name(photos, sizes):
    root = photos(folders(counts=BOTH | {("Real", "test"): 3}))
    data = load(Source(manual_dir=root, variant="Syn_R", use_case=3))
    assert (data.name, data.class_names) == ("sip17/Syn_R/use_case_3", CASES[3])
    assert sizes(data) == [4, 4, 8, 0]
    data = load(Source(manual_dir=root, variant="Real"))
    assert (data.name, sizes(data), data.paper_protocol) == ("sip17/Real", [5, 5, 5, 30], False)


def test_tfds_load_takes_options_in_the_name(photos, cache):
    import tensorflow_datasets as tfds

    import sip17_tfds.sip17.sip17_dataset_builder  # noqa: F401

    photos(folders(), root=cache / "downloads" / "manual")
    test = tfds.load("sip17/variant=Syn_R,use_case=2", split="test")
    assert Counter(row["part"].decode() for row in tfds.as_numpy(test)) == dict.fromkeys(
        CASES[2], 2
    )


def test_the_authors_bare_layout_loads_with_a_warning_and_without_their_test(photos, sizes, caplog):
    root = photos(folders("{split}/{part}", {("", "train"): 3, ("", "val"): 1, ("", "test"): 2}))
    assert sizes(read(Source(manual_dir=root))) == [10, 5, 5, 10]
    assert "taken to be Syn_O" in caplog.text


def test_one_variants_folder_is_never_passed_off_as_another(photos):
    with pytest.raises(DataError, match=r"--variant=Syn_O has no images .* has 'Syn_R'"):
        read(Source(manual_dir=photos(folders()) / "Syn_R"))


def test_two_copies_are_listed_as_candidates(photos, tmp_path):
    root = photos(folders("old/" + NESTED) | folders("new/" + NESTED))
    with pytest.raises(DataError, match=r"'new/Syn_O/case1/train/Airgun', 'old/Syn_O/case1/tr"):
        read(Source(manual_dir=root))
    for name in ("old", "new"):
        shutil.make_archive(tmp_path / "zips" / name, "zip", root / name)
    with pytest.raises(DataError, match=r"new\.zip', '.*old\.zip'"):
        read(Source(manual_dir=tmp_path / "zips"))


def test_without_the_data_the_error_says_where_to_get_it_and_where_to_put_it(cache):
    with pytest.raises(DataError, match="mandymm/synthetic-industrial-parts") as error:
        load(Source(dataset="sip17"))
    assert str(cache / "downloads" / "manual") in str(error.value)


def test_a_users_own_hooks_and_hammers_are_not_sip17(photos):
    root = photos({"Hook": 3, "Hammer": 3, "Plug": 3})
    assert read(Source(manual_dir=root)).name == "image_folder"
    with pytest.raises(DataError, match="Found no SIP-17"):
        read(Source(dataset="sip17", manual_dir=root))


def test_the_genuine_samples_are_recognised(shared_data, tmp_path, sizes):
    samples = shared_data / "sip17_samples"
    with pytest.raises(DataError, match=r"'Airgun', .*'Plug' have too few images"):
        load(Source(manual_dir=samples))

    for path in samples.rglob("figure.*"):
        for name in ("train/1.jpg", "train/2.jpg", "val/1.jpg"):
            copy = Path(tmp_path, "padded", path.parent.relative_to(samples), name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    data = load(Source(manual_dir=tmp_path / "padded"))
    assert (data.name, sizes(data)) == ("sip17", [5, 5, 5, 10])
    assert np.median(data.test.images) > 240  # Syn_O has a white background.
    assert list(load_extra(samples / "Real", Source(), KNOWN).labels) == [0, 1, 2, 3, 4]


def test_one_flag_trains_on_a_synthetic_variant_and_tests_on_real_photos(photos, sizes):
    root = photos(folders(counts=BOTH | {("Real", "test"): 2}))
    data = read(Source(manual_dir=root, variant="Syn_R", test_on_real=True))
    assert (data.name, sizes(data)) == ("sip17/Syn_R/test_on_real", [5, 5, 10, 20])
    assert all(name.startswith("Syn_R") for name in [*data.train.ids, *data.validation.ids])
    assert all(name.startswith("Real") for name in [*data.test.ids, *data.ood.ids])
    assert not data.paper_protocol

    shutil.rmtree(root / "Real")
    with pytest.raises(DataError, match="--test_on_real needs Real images"):
        read(Source(manual_dir=root, test_on_real=True))
    with pytest.raises(DataError, match="drop --variant=Real"):
        Source(variant="Real", test_on_real=True)
