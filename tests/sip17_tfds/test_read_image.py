"""The one decoder reads images as people save them."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from sip17_tfds import DataError
from sip17_tfds.files import find_images
from sip17_tfds.images import read_image

Y, X = np.mgrid[:48, :64]
RGB = np.dstack([X * 4, Y * 5, 255 - X * 2 - Y * 2]).astype(np.uint8)
GREY = (X * 3 + Y).astype(np.uint8)


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        file, kind, **options
    )
    file.seek(0)
    return file


def gap(first, second, color=True):
    """The mean difference between two images as inputs, in grey levels."""
    return np.abs(read_image(first, 32, color) - read_image(second, 32, color).astype(int)).mean()


@pytest.mark.parametrize("color", [False, True])
@pytest.mark.parametrize(
    ("kind", "mode", "error"),
    [
        ("BMP", "RGB", 0),
        ("TIFF", "RGB", 0),
        ("TIFF", "CMYK", 0),
        ("PPM", "RGB", 0),
        ("PNG", "RGBA", 0),
        ("JPEG", "RGB", 2),
        ("JPEG", "CMYK", 2),
        ("WEBP", "RGB", 2),
        ("GIF", "RGB", 3),
    ],
)
def test_each_format_reads_as_the_same_picture_in_png(kind, mode, error, color):
    assert gap(saved(Image.fromarray(RGB).convert(mode), kind), saved(RGB), color) <= error


@pytest.mark.parametrize("color", [False, True])
@pytest.mark.parametrize("mode", ["L", "P"])
def test_an_8_bit_bmp_reads_as_the_same_picture_in_png(mode, color):
    assert gap(saved(Image.fromarray(GREY).convert(mode), "BMP"), saved(GREY), color) == 0


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_a_16_bit_file_reads_as_the_same_picture_in_8_bits(kind):
    assert gap(saved(GREY.astype(np.uint16) * 257, kind), saved(GREY), color=False) == 0


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    file = saved(np.rot90(RGB), kind, exif=exif)
    assert gap(file, RGB) < 2
    assert gap(Image.open(file), RGB) < 2


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_picture_that_is_all_transparent_says_so(tmp_path, mode):
    picture = Image.new(mode, (20, 20), "grey")
    picture.putalpha(0)
    picture.save(tmp_path / "clear.png")
    with pytest.raises(DataError, match="transparent throughout"):
        read_image(tmp_path / "clear.png", 16, True)


def test_transparent_areas_are_white():
    half_clear_black = np.full((8, 8, 4), (0, 0, 0, 128), np.uint8)
    assert (read_image(saved(half_clear_black), 16, True) == 127).all()
    for picture in (Image.new("P", (8, 8)), Image.new("L", (8, 8)), Image.new("I;16", (8, 8))):
        picture.putpixel((7, 7), 1)
        assert (read_image(saved(picture, transparency=0), 16, False)[:8] == 255).all()


def test_grey_is_the_luma_of_rgb():
    red = np.full((5, 900, 3), (255, 0, 0), np.uint8)
    np.testing.assert_array_equal(read_image(red, 16, False), np.full((16, 16, 1), 76))  # 0.299


def test_fine_stripes_average_out_instead_of_aliasing():
    stripes = np.tile(np.array([0, 255], np.uint8), (640, 320))
    assert np.abs(read_image(stripes, 32, False) - 127.5).max() < 4


@pytest.mark.parametrize("color", [False, True])
def test_a_file_its_pillow_image_and_its_arrays_give_the_same_input(tmp_path, color):
    path = tmp_path / "PHOTO.JPG"
    Image.fromarray(RGB).resize((640, 480)).save(path)
    with Image.open(path) as picture, path.open("rb") as file:
        array = np.asarray(picture)
        opaque = np.dstack([array, np.full((480, 640), 255, np.uint8)])
        forms = [str(path), file, picture, array, opaque, array / 255, array * np.uint16(257)]
        assert [gap(form, path, color) for form in forms] == [0] * len(forms)


def test_a_grey_array_may_have_a_channel_axis_and_fills_three_in_colour():
    square = GREY[:32, :32, None]
    np.testing.assert_array_equal(read_image(square, 32, True), square.repeat(3, axis=2))


def test_threads_can_share_one_image_that_is_not_yet_decoded():
    large = Image.fromarray(RGB).resize((1500, 1500))
    picture = Image.open(saved(large))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: read_image(picture, 32, True), range(4)))
    assert (np.stack(results) == read_image(large, 32, True)).all()


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (io.BytesIO(b""), "not a JPEG"),
        (io.BytesIO(saved(RGB, "JPEG").getvalue()[:-200]), "truncated"),
        (io.BytesIO(b"P5 9000 9000 255 "), "limit of 80,000,000 pixels"),
        (io.BytesIO(b"P5 90000 90000 255 "), "limit of 80,000,000 pixels"),
        ("no/such/photo.png", "no such file"),
        (None, "NoneType is not an image"),
        (np.zeros((3, 32, 32), np.uint8), r"shape \(3, 32, 32\)"),
        (np.zeros((0, 32), np.uint8), "no pixels"),
        (np.full((8, 8), 255.0), r"\[0, 1\]"),
        (np.full((8, 8), np.nan), r"\[0, 1\]"),
        (np.zeros((8, 8), np.int64), "int64"),
    ],
)
def test_what_is_not_an_image_is_refused_with_the_reason(image, reason):
    with pytest.raises(DataError, match=reason):
        read_image(image, 32, False)


def test_the_package_and_its_decoder_import_nothing_heavy():
    code = "import sys, sip17_tfds.images, sip17_tfds.files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sip17_tfds.images" in modules
    assert not {"tensorflow", "tensorflow_datasets", "scipy"} & set(modules)


def test_every_sample_of_an_encoding_is_read(shared_data):
    folder = shared_data / "image_formats"
    files = list(find_images(folder))
    assert set(files) == set(folder.rglob("*.*"))
    for path in files:
        assert read_image(path, 32, False).shape == (32, 32, 1)
        with Image.open(path) as picture:
            assert gap(picture, path) == 0


def test_samples_of_one_picture_agree(shared_data):
    folder = shared_data / "image_formats"
    for path in folder.glob("exif/*.jpg"):
        assert gap(path, folder / "exif/Landscape_1.jpg") < 2, path
    for path in folder.glob("pillow/hopper*"):
        assert gap(path, folder / "pillow/hopper.png", color=False) < 5, path
    for path in folder.glob("pngsuite/basi*"):
        assert gap(path, path.with_name(path.name.replace("basi", "basn"))) == 0, path
