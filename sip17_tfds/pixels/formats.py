"""Decodes a file or an array, upright and with all of its bits."""

import contextlib
import io
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from sip17_tfds.errors import DataError

ImageLike = str | os.PathLike[str] | IO[bytes] | Image.Image | np.ndarray

MAX_PIXELS = 80_000_000
FORMAT_NAMES = "JPEG, PNG, BMP, TIFF, WebP, GIF, AVIF, HEIC or PGM/PPM"

# Pillow tries no other decoder, whatever a file claims to be.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Nor does tifffile: none, LZW, Deflate under its two numbers, PackBits, LZMA and Zstandard.
_TIFF_COMPRESSIONS = (1, 5, 8, 32946, 32773, 34925, 50000)
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels; scale it down"
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow decodes on first use, which two threads must not do to one image of the caller's.
_LAZY_LOAD = threading.Lock()

# The pixels are what is read, so a bad tag is not the user's concern.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")
logging.getLogger("imagecodecs").setLevel(logging.ERROR)


class Deep(NamedTuple):
    """An image of more than 8 bits, which needs a pixel scale."""

    values: np.ndarray  # Grey `[H, W]` or RGB `[H, W, 3]`.
    alpha: np.ndarray | None = None  # `[H, W]`
    inverted: bool = False  # Whether 0 is white.


def decode(image: ImageLike, as_released: bool = False) -> Image.Image | Deep:
    """Returns an image's first frame, or raises `DataError` with the reason.

    With `as_released`, the TIFFs that Pillow scrambles stay as version 0.1 learned from them.
    """
    with reasons():
        if isinstance(image, np.ndarray):
            return _from_array(image)
        if isinstance(image, Image.Image):
            _check_size(*image.size)
            with _LAZY_LOAD:
                return _from_picture(image)
        with _open_binary(image) as file:
            try:
                picture = _identify(file)
            except UnidentifiedImageError:
                file.seek(0)
                if file.read(4) not in _TIFF_STARTS:
                    raise
                return _from_tifffile(file)
            _check_size(*picture.size)
            if isinstance(picture, TiffImagePlugin.TiffImageFile):
                if _is_deep_colour(picture) or (not as_released and _pillow_misreads(picture)):
                    return _from_tifffile(file, len(picture.getbands()))
            elif (
                picture.format == "PNG" and (values := _deep_colour_png(picture, file)) is not None
            ):
                return _from_array(_turned(values, _orientation(picture)), is_frame=False)
            return _from_picture(picture)


def header_size(image: ImageLike) -> tuple[int, int] | None:
    """Returns width and height as stored, without decoding, or None if they cannot be read."""
    if isinstance(image, np.ndarray):
        return image.shape[1], image.shape[0]
    if isinstance(image, Image.Image):
        return image.size
    with contextlib.suppress(Exception), _open_binary(image) as file:  # `decode` gives the reason.
        return _identify(file).size
    return None


def orientation(image: ImageLike) -> int:
    """Returns a file's EXIF orientation, which is 1 if it is upright or cannot be read."""
    with contextlib.suppress(Exception), _open_binary(image) as file:
        return _orientation(_identify(file))
    return 1


@contextlib.contextmanager
def reasons() -> Iterator[None]:
    """Turns whatever goes wrong with one image into a `DataError` that says why."""
    try:
        yield
    except DataError:
        raise
    except MemoryError as error:
        raise DataError("too large for the memory that is left; scale it down") from error
    except UnidentifiedImageError:
        raise DataError(f"not a {FORMAT_NAMES} image; save it as one") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes.
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise DataError(f"cannot be read ({reason}); replace it with a good copy") from error


def _open_binary(file: object) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Opens a path here: Pillow would map it, and be killed if the file then shrank."""
    if isinstance(file, str | os.PathLike):
        if not Path(file).is_file():  # Opening a pipe would wait for ever.
            raise DataError("no such file; check the path, or the link's target")
        return Path(file).open("rb")
    if not hasattr(file, "read"):
        raise DataError(
            f"a {type(file).__name__} is not an image; "
            "pass a path, a binary file, a Pillow image or an array"
        )
    is_seekable = getattr(file, "seekable", lambda: False)()
    return contextlib.nullcontext(file if is_seekable else io.BytesIO(file.read()))  # type: ignore[arg-type]


def _identify(file: IO[bytes]) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=_DECODERS)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(8)[4:] != b"ftyp":
            raise
    import pi_heif  # Not at the top: few have such files, and it slows start-up.

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return Image.open(file, formats=("HEIF",))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise DataError(f"{width}x{height} is {_TOO_LARGE}")
    if width * height == 0:
        raise DataError(f"{width}x{height} holds no pixels; pass a whole frame")


def _orientation(picture: Image.Image) -> int:
    with contextlib.suppress(Exception):  # Damaged EXIF data does not make a damaged picture.
        return int(picture.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _upright(picture: Image.Image) -> Image.Image:
    name = getattr(picture, "filename", "")
    if name and isinstance(picture, ImageFile.ImageFile):
        picture.filename = ""  # Or Pillow maps the file, which also scrambles a turned TIFF.
        try:
            picture.load()
        finally:
            picture.filename = name
    picture.load()  # This already turns a TIFF, and drops its tag.
    turn = _EXIF_TRANSPOSES.get(_orientation(picture))
    return picture if turn is None else picture.transpose(turn)


def _from_picture(picture: Image.Image) -> Image.Image | Deep:
    upright = _upright(picture)
    if not picture.mode.startswith(("I", "F")):
        return upright
    is_pgm = picture.mode == "I" and picture.format == "PPM"
    values = np.asarray(upright, np.uint16 if is_pgm else None)
    clear = picture.info.get("transparency")
    inverted = getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    return Deep(values, None if clear is None else values != clear, inverted)


def _pillow_misreads(picture: TiffImagePlugin.TiffImageFile) -> bool:
    """Returns whether this is one of the wide TIFFs that Pillow opens and then misreads."""
    tags, is_raw = picture.tag_v2, picture.info["compression"] == "raw"
    if max(tags.get(ExifTags.Base.BitsPerSample, (1,))) <= 8:
        return False
    if picture.mode in ("I", "F"):  # It swaps their bytes once too often.
        return tags.prefix == b"MM" and not is_raw
    return tags.get(ExifTags.Base.PlanarConfiguration) == 2 and picture.mode.startswith("RGB")


def _is_deep_colour(picture: TiffImagePlugin.TiffImageFile) -> bool:
    """Returns whether Pillow would keep only the high bytes of a TIFF's pixels."""
    tags = picture.tag_v2
    is_wide = max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    is_premultiplied = 1 in tags.get(ExifTags.Base.ExtraSamples, ())
    is_plain = tags.get(ExifTags.Base.PlanarConfiguration) != 2 and not is_premultiplied
    return is_wide and is_plain and picture.mode.startswith("RGB")


def _deep_colour_png(picture: Image.Image, file: IO[bytes]) -> np.ndarray | None:
    """Returns a PNG's values if it has 16-bit colour, of which Pillow keeps the high bytes."""
    file.seek(24)  # The header's bit depth and colour type.
    if file.read(2) not in (b"\x10\x02", b"\x10\x06") or "transparency" in picture.info:
        return None
    import imagecodecs

    file.seek(0)
    return imagecodecs.png_decode(file.read())


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    flips = [axis for axis, tags in enumerate([(3, 4, 7, 8), (2, 3, 6, 7)]) if orientation in tags]
    return np.flip(values, tuple(flips))


def _from_tifffile(file: IO[bytes], bands: int = 4) -> Image.Image | Deep:
    """Reads the kinds that Pillow does not, such as float colour and doubles."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        is_plain = page.photometric in (0, 1, 2) and page.compression in _TIFF_COMPRESSIONS
        if not is_plain or page.axes not in ("YX", "YXS", "SYX") or page.samplesperpixel > 4:
            raise DataError("a kind of TIFF that is not read; save it in grey or RGB, with LZW")
        values, tag = page.asarray(), page.tags.valueof(ExifTags.Base.Orientation, 1)
    values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    decoded = _from_array(_turned(np.atleast_3d(values)[..., :bands], tag), is_frame=False)
    is_inverted = isinstance(decoded, Deep) and page.photometric == 0
    return decoded._replace(inverted=True) if is_inverted else decoded  # type: ignore[union-attr]


def _from_array(array: np.ndarray, is_frame: bool = True) -> Image.Image | Deep:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (3, 4)):
        is_yuv = array.ndim == 3 and array.shape[2] == 2
        raise DataError(
            f"an array of shape {array.shape} is not an image; use [H, W] or [H, W, 1, 3 or 4]"
            + (", and convert a YUV frame to RGB first" if is_yuv else "")
        )
    if array.dtype.kind not in "biuf":
        raise DataError(f"{array.dtype} values are not pixels; use uint8, uint16 or floats")
    _check_size(array.shape[1], array.shape[0])
    has_alpha = array.ndim == 3 and array.shape[2] == 4
    if is_frame and has_alpha and not array[..., 3].any():
        raise DataError(
            "the fourth channel is 0 throughout, so the frame is transparent; "
            "if that is padding, state the channels as RGBX or BGRX"
        )
    if array.dtype == bool:
        array = array * np.uint8(255)
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    return Deep(array[..., :3], array[..., 3]) if has_alpha else Deep(array)
