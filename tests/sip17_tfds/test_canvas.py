import numpy as np
import pytest
from PIL import Image

from sip17_tfds import DataError, Source, load
from sip17_tfds.images import read_image


def crop(height, width):
    """A black part that fills a grey crop but for a margin of 2 pixels."""
    return np.pad(np.zeros((height - 4, width - 4), np.uint8), 2, constant_values=180)


def extent(image):
    dark = image[..., 0] < 90
    return dark.any(axis=1).sum(), dark.any(axis=0).sum()


@pytest.mark.parametrize(
    ("canvas", "expected"), [(0, (30, 32)), (1, (15, 32)), (160, (15, 32)), (320, (8, 16))]
)
def test_a_canvas_keeps_proportions_and_size(canvas, expected):
    assert extent(read_image(crop(80, 160), 32, False, canvas)) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("color", [False, True])
def test_the_canvas_has_the_borders_colour(color):
    assert set(read_image(crop(40, 60), 32, color, 200)[0].ravel()) == {180}


def test_a_long_thin_picture_needs_no_huge_canvas():
    assert read_image(np.full((1, 2_000_000), 7, np.uint8), 32, False, 1).max() == 7


@pytest.mark.parametrize(("widths", "canvas"), [((40, 120), 120), ((64, 64), 1)])
def test_the_canvas_is_chosen_from_the_training_photos(widths, canvas, tmp_path):
    root = tmp_path / "photos"
    for name, width in zip("ab", widths, strict=True):
        (root / name).mkdir(parents=True)
        for i in range(10):
            Image.fromarray(crop(20 + i, width)).save(root / name / f"{i}.png")
    data = load(Source(manual_dir=root, canvas=-1))
    assert data.canvas == canvas
    again = read_image(root / data.test.ids[0], 32, False, data.canvas)
    np.testing.assert_array_equal(data.test.images[0], again)
    assert load(Source(manual_dir=root)).canvas == 0


def test_a_negative_canvas_is_refused():
    with pytest.raises(DataError, match="--canvas=-2"):
        Source(canvas=-2)
