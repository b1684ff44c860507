import numpy as np
import pytest
from PIL import Image

from sip17_tfds import DataError, Source, read
from sip17_tfds.images import read_image


def test_splits_inside_the_classes_are_kept(photos):
    data = read(
        Source(manual_dir=photos({f"{c}/{s}": 4 for c in "ab" for s in ("Train", "val", "test")}))
    )
    assert data.class_names == ("a", "b")
    for split, folder in ((data.train, "Train"), (data.validation, "val"), (data.test, "test")):
        assert [name.split("/")[1] for name in split.ids] == [folder] * 8


def test_runs_and_reports_among_the_photos_are_no_classes(photos):
    root = photos({"a": 5, "b": 5, "report/figures": 5, "review/unlabelled": 5, "runs/data/one": 0})
    markers = ["report/.sip17-report", "review/.lock", "review/review.json"]
    for name in [*markers, "runs/data/one/.lock", "runs/data/one/config.json", "a/config.json"]:
        (root / name).touch()
    assert read(Source(manual_dir=root)).class_names == ("a", "b")


def test_int32_values_that_fit_a_byte_are_refused_but_a_dark_16_bit_pgm_is_read(tmp_path):
    values = np.full((16, 16), 200, np.int32)
    Image.fromarray(values).save(tmp_path / "wide.tif")
    for image in (values, tmp_path / "wide.tif"):
        with pytest.raises(DataError, match="no known range"):
            read_image(image, 16, False)
    (tmp_path / "dark.pgm").write_bytes(b"P5 16 16 65535 " + values.astype(">u2").tobytes())
    assert read_image(tmp_path / "dark.pgm", 16, False).max() == 0
