"""What cameras give reads as the same picture in 8 bits."""

import io
import re
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from sip17_tfds import DataError, Source, Split, read
from sip17_tfds.images import read_image, to_rgb
from sip17_tfds.pixels import scale

Y, X = np.mgrid[:48, :64]
RGB = np.dstack([X * 4, Y * 5, 255 - X * 2 - Y * 2]).astype(np.uint8)
GREY = (X * 3 + Y).astype(np.uint8)


def gap(image, expected, pixel_scale=None):
    found = read_image(image, 32, True, 0, pixel_scale)
    return np.abs(found - read_image(expected, 32, True).astype(int)).mean()


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return io.BytesIO(file.getvalue())


def png_in_16_bit_colour(values):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    body = b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + body)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda v: v.astype(np.uint16) << 2, "10bit"),
        (lambda v: v.astype(np.uint16) << 4, "12bit"),
        (lambda v: v.astype(np.uint16) * 257, None),
        (lambda v: v.astype(np.int32), "8bit"),
        (lambda v: v / np.float32(255), None),
        (lambda v: v.astype(np.float64), "0..255"),
    ],
)
def test_the_scale_is_settled_on_the_training_photos(tree, shot, convert, expected):
    photos = {f"{p}/{n}.tif": np.asarray(shot((p, n)).convert("L")) for p in "ab" for n in range(4)}
    photos["a/dark.tif"] = GREY // 16
    plain = read(Source(manual_dir=tree({n: tiff(v).read() for n, v in photos.items()}, "plain")))
    deep = read(Source(manual_dir=tree({n: tiff(convert(v)).read() for n, v in photos.items()})))
    assert (deep.pixel_scale, deep.fingerprint) == (expected, plain.fingerprint)
    assert deep.preprocessing.get("pixel_scale") == expected
    assert "pixel_scale" not in plain.preprocessing
    assert gap(convert(GREY // 16), GREY // 16, deep.pixel_scale) == 0


def test_a_brighter_photo_widens_the_scale_of_those_in_the_cache(tree):
    photos = {f"{p}/{n}.tif": tiff(GREY * np.uint16(4) + n).read() for p in "ab" for n in range(3)}
    assert read(Source(manual_dir=tree(photos))).pixel_scale == "10bit"
    root = tree({"a/bright.tif": tiff(GREY * np.uint16(16)).read()})
    fresh = read(Source(manual_dir=root, pixel_scale="12bit", data_dir=root.parent / "fresh"))
    assert read(Source(manual_dir=root)).fingerprint == fresh.fingerprint


@pytest.mark.parametrize(
    "save",
    [
        tiff,
        lambda values: tiff(values, compression="zlib", predictor=True),
        lambda values: tiff(values, byteorder=">"),
        png_in_16_bit_colour,
        lambda values: values,
    ],
)
def test_12_bit_colour_keeps_its_low_bits(save):
    assert gap(save(RGB.astype(np.uint16) << 4), RGB, "12bit") == 0
    assert gap(save(RGB.astype(np.uint16) * 257), RGB) == 0


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "packbits"])
def test_wide_tiffs_in_planes_or_with_the_high_byte_first_are_read(compression):
    planes = np.moveaxis(RGB.astype(np.uint16) << 4, 2, 0)
    planar = tiff(planes, planarconfig="separate", photometric="rgb", compression=compression)
    assert gap(planar, RGB, "12bit") == 0
    for values in (GREY.astype(np.int16) << 4, GREY / np.float32(255)):
        assert gap(tiff(values, byteorder=">", compression=compression), GREY, "12bit") == 0


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "predictor": True}])
def test_float_colour_and_doubles_are_read(order, options):
    assert gap(tiff(RGB / np.float32(255), photometric="rgb", byteorder=order, **options), RGB) == 0
    for dtype in (np.float32, np.float64):
        assert gap(tiff(GREY / dtype(255), byteorder=order, **options), GREY) == 0


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_float_colour_tiff_is_rotated_as_pillow_rotates_one_of_8_bits(tag):
    options = {"photometric": "rgb", "extratags": [(274, "H", 1, tag)]}
    assert gap(tiff(RGB / np.float32(255), **options), tiff(RGB, **options)) == 0


def test_a_tiff_reaches_no_unlisted_decoder():
    with pytest.raises(DataError, match="kind of TIFF that is not read"):
        read_image(tiff(GREY / np.float32(255), compression="lerc"), 32, True)


def depth_maps(convert):
    """Washers 2 and 8 mm thick on a belt at 800 mm, and three pixels that see the floor."""
    rng, maps = np.random.default_rng(0), {}
    for height, number in np.ndindex(2, 4):
        is_washer = abs(np.hypot(X - 20 - 6 * number, Y - 24) - 10) < 4
        depth = np.rint(rng.normal(800, 0.4, X.shape) - (2, 8)[height] * is_washer)
        depth[0, :3] = 4500
        maps[f"{'ab'[height]}/{number}.tif"] = tiff(convert(depth)).read()
    return maps


@pytest.mark.parametrize(
    "convert",
    [
        np.uint16,
        lambda mm: np.uint16(mm * (X % 9 > 0)),  # 0 where there is no reading.
        lambda mm: np.uint16(mm + 29000),
        lambda mm: np.float32(mm / 1000),
        lambda mm: np.float32(mm.clip(0, 900) / 1000),
    ],
)
def test_a_scale_that_flattens_the_parts_names_one_that_shows_them(tree, caplog, convert):
    root = tree(depth_maps(convert))
    read(Source(manual_dir=root, group_copies=False))
    (advice,) = re.findall(r"--pixel_scale=(\S+\.\.\S+\d)", caplog.text)
    caplog.clear()
    train = read(Source(manual_dir=root, pixel_scale=advice)).train
    assert "--pixel_scale" not in caplog.text
    thin, thick = (train.images[train.labels == label].mean() for label in (0, 1))
    assert thin - thick > 8  # A sixth of the pixels, by about a third of the range.


@pytest.mark.parametrize("carve", [False, True])
def test_a_scale_that_makes_the_classes_the_same_is_refused(tree, carve):
    with pytest.raises(DataError, match=r"come out the same.*--pixel_scale=78\d\.\d\.\.80\d"):
        read(Source(manual_dir=tree(depth_maps(np.uint16))), carve=carve)


def test_a_second_camera_that_darkens_the_rest_is_named(tree, caplog):
    photos = {f"a/{n}.tif": tiff(GREY * np.uint16(4) + n).read() for n in range(6)}
    read(Source(manual_dir=tree(photos)), carve=False)
    assert "--pixel_scale" not in caplog.text
    read(Source(manual_dir=tree({"a/other.tif": tiff(GREY * np.uint16(257)).read()})), carve=False)
    assert "6 of 7 images of more than 8 bits are nearly black" in caplog.text


def test_a_frame_beyond_the_scale_is_refused_and_glare_is_not():
    glare = GREY.astype(np.uint16) << 4
    glare[0, 0] = 65535
    assert gap(glare, GREY, "12bit") < 0.1
    with pytest.raises(DataError, match="beyond the pixel scale 12bit"):
        gap(GREY.astype(np.uint16) * 257, GREY, "12bit")
    assert gap(GREY / 255, GREY, "12bit") == gap(GREY, GREY, "12bit") == 0
    with pytest.raises(DataError, match="--pixel_scale=12 is not"):
        Source(pixel_scale="12")


def test_inverted_grey_is_turned_round_except_for_an_export_that_learned_it_so():
    assert gap(tiff(~GREY, photometric="miniswhite"), GREY) == 0
    inverted = tiff(~GREY * np.uint16(16), photometric="miniswhite")
    assert gap(inverted, GREY, "12bit") == 0
    assert gap(inverted, ~GREY // 16, scale.LEGACY) == 0


@pytest.mark.parametrize("channels", ["BGR", "BGRA", "ARGB", "bgrx"])
def test_a_frames_channel_order_can_be_stated(channels):
    bands = dict(zip("RGB", RGB.T, strict=True)) | {"A": GREY.T | 255, "X": GREY.T * 0}
    frame = np.stack([bands[band] for band in channels.upper()]).T
    assert gap(to_rgb(frame, channels), RGB) == 0


@pytest.mark.parametrize(
    ("frame", "reason"), [(RGB[..., :2], "YUV"), (np.dstack([RGB, GREY * 0]), "BGRX")]
)
def test_a_frame_that_would_be_misread_is_refused(frame, reason):
    with pytest.raises(DataError, match=reason):
        read_image(frame, 32, True)


def test_phones_formats_are_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = Image.fromarray(np.rot90(RGB))
    turned.save(tmp_path / "a.avif", exif=exif.tobytes(), quality=95)
    assert gap(tmp_path / "a.avif", RGB) < 3
    assert gap(Path(__file__).with_name("turned.heic"), RGB) < 3  # The same, saved by libheif.


def test_a_turned_uncompressed_tiff_is_read_from_its_path(tmp_path):
    Image.fromarray(np.rot90(GREY)).save(path := tmp_path / "tagged.tif", tiffinfo={274: 6})
    with Image.open(path) as opened:
        assert gap(path, GREY) == gap(opened, GREY) == 0


@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        # Orientation 6, and a resolution that is text.
        (
            b"II*\0\x08\0\0\0\x02\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"
            b"\x1a\x01\x02\0\x02\0\0\0x\0\0\0\0\0\0\0",
            1,
        ),
        (b"not TIFF at all", 0),
    ],
)
def test_a_bad_exif_tag_does_not_spoil_a_good_jpeg(exif, turns):
    file = io.BytesIO()
    Image.fromarray(np.rot90(RGB, turns)).save(file, "JPEG", exif=b"Exif\0\0" + exif)
    assert gap(file, RGB) < 2


def test_float_images_in_a_split_are_refused():
    with pytest.raises(DataError, match="give uint8"):
        Split(np.zeros((1, 32, 32, 1)), np.zeros(1), np.array(["a"]), np.array(["a"]))


def test_no_file_is_mapped_since_a_rewrite_would_kill_the_process(tmp_path, monkeypatch):
    mapped = []
    monkeypatch.setattr("mmap.mmap", lambda *arguments, **options: mapped.append(arguments))
    Image.fromarray(GREY).save(tmp_path / "a.bmp")
    assert (gap(tmp_path / "a.bmp", GREY), mapped) == (0, [])


UNDER_A_CAP = """
import io, psutil, resource, struct, sys, zipfile
from PIL import Image
from sip17_tfds import DataError
from sip17_tfds.layouts.archives import Archive
from sip17_tfds.images import read_image

Image.new("RGBA", (3000, 3000)).save(large := io.BytesIO(), "PNG", compress_level=1)
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    archive.writestr("bomb.png", bytes(40 * 2**20), zipfile.ZIP_DEFLATED)
    archive.filelist[-1].file_size = 5000
archive = Archive(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**24 + 2**22,) * 2)
for step in (lambda: archive.read("bomb.png"), lambda: read_image(large, 32, False)):
    try:
        step()
    except DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_lying_zip_and_a_huge_image_are_errors_under_a_memory_cap(tmp_path):
    command = [sys.executable, "-c", UNDER_A_CAP, tmp_path / "a.zip"]
    bomb, large = subprocess.check_output(command, text=True).splitlines()
    assert "cannot be unpacked" in bomb
    assert "too large for the memory" in large
