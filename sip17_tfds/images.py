"""The one decode-and-resize, for training and serving. It needs only Pillow and NumPy."""

import os
import threading
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sip17_tfds.errors import DataError

ImageLike = str | os.PathLike[str] | IO[bytes] | Image.Image | np.ndarray

MAX_PIXELS = 80_000_000
FORMAT_NAMES = "JPEG, PNG, BMP, TIFF, WebP, GIF or PGM/PPM"

# Pillow tries no other decoder, whatever a file claims to be.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels; scale it down"

# Pillow decodes on first use, which two threads must not do to one image of the caller's.
_LAZY_LOAD = threading.Lock()


def read_image(image: ImageLike, size: int, color: bool, canvas: int = 0) -> np.ndarray:
    """Returns an image as the network's input: upright, opaque, 8-bit and square.

    Transparent areas become white, and the whole picture is squeezed into the square. Files are
    decoded in full, so that a file, its Pillow image and its array give the same pixels. Safe to
    call from several threads.

    Args:
        image: A path, a binary file, a Pillow image, or an array `[H, W]` or `[H, W, C]` of grey,
            RGB or RGBA values, as uint8, uint16 or floats in [0, 1].
        size: The side of the result in pixels.
        color: Whether to return RGB rather than grey.
        canvas: With 0 the picture is stretched to a square. Otherwise it is centred on a square
            of its border's median colour, which has this side or the picture's longer one.

    Returns:
        uint8 `[size, size, 3 if color else 1]`.

    Raises:
        DataError: With the reason, which leaves it to the caller to name the image.
    """
    try:
        if isinstance(image, np.ndarray):
            return _shrink(_from_array(image), size, color, canvas)
        if isinstance(image, Image.Image):
            _check_size(*image.size)
            with _LAZY_LOAD:
                picture = _upright(image)
            return _shrink(picture, size, color, canvas)
        _check_file(image)
        with Image.open(image, formats=_DECODERS) as opened:
            _check_size(*opened.size)
            return _shrink(_upright(opened), size, color, canvas)
    except (DataError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise DataError(f"not a {FORMAT_NAMES} image; save it as one") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes.
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot be read ({reason}); replace it with a good copy") from error


def _check_file(file: object) -> None:
    if isinstance(file, str | os.PathLike):
        if not Path(file).is_file():  # Opening a pipe would wait for ever.
            raise DataError("no such file; check the path, or the link's target")
    elif not hasattr(file, "read"):
        raise DataError(
            f"a {type(file).__name__} is not an image; "
            "pass a path, a binary file, a Pillow image or an array"
        )


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise DataError(f"{width}x{height} is {_TOO_LARGE}")
    if width * height == 0:
        raise DataError(f"{width}x{height} holds no pixels; pass a whole frame")


def _upright(picture: Image.Image) -> Image.Image:
    picture.load()  # This already turns a TIFF, and drops its tag.
    if picture.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        return picture
    return ImageOps.exif_transpose(picture)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (2, 3, 4)):
        raise DataError(
            f"an array of shape {array.shape} is not an image; use [H, W] or [H, W, 1, 3 or 4]"
        )
    _check_size(array.shape[1], array.shape[0])
    return Image.fromarray(_to_bytes(array))


def _to_bytes(array: np.ndarray) -> np.ndarray:
    """Returns uint8 values, scaled by the type's range and never by the picture's own."""
    kind, width = array.dtype.kind, array.dtype.itemsize
    if array.dtype == np.uint8:
        return array
    if kind in "fb":
        if not (array.min() >= 0 and array.max() <= 1):  # NaN fails too.
            raise DataError(
                f"float values run from {array.min()} to {array.max()}; scale them to [0, 1]"
            )
        return np.rint(array * np.float32(255)).astype(np.uint8)
    # Pillow holds a 16-bit PGM as int32, but int32 values that all fit in a byte may be either.
    is_wide = (kind, width) == ("i", 4) and array.min() >= 0 and 2**8 <= array.max() < 2**16
    if is_wide or (kind, width) == ("u", 2):  # Pillow keeps the high byte of 16-bit colour too.
        return (array >> 8).astype(np.uint8)
    raise DataError(f"{array.dtype} values have no known range; use uint8, uint16 or floats")


def _shrink(picture: Image.Image, size: int, color: bool, canvas: int) -> np.ndarray:
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to white.
        is_pgm = picture.mode == "I" and picture.format == "PPM"
        values = np.asarray(picture, np.uint16 if is_pgm else None)
        clear = values == picture.info.get("transparency", -1)
        picture = Image.fromarray(np.where(clear, np.uint8(255), _to_bytes(values)))
    elif picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode not in ("L", "RGB"):
        picture = picture.convert("RGB")
    if not color and picture.mode != "L":
        picture = picture.convert("L")
    if canvas:
        picture = _on_canvas(picture, max(canvas, *picture.size), size)
    small = picture.resize((size, size), Image.Resampling.BILINEAR)  # Pillow's is antialiased.
    return np.array(small.convert("RGB") if color else small).reshape(size, size, -1)


def _on_canvas(picture: Image.Image, side: int, size: int) -> Image.Image:
    if picture.size == (side, side):
        return picture
    factor = max(1, side // (8 * size))  # Keeps the canvas small, however long the picture is.
    picture, side = picture.reduce(factor), -(-side // factor)
    pixels = np.asarray(picture).reshape(picture.height, picture.width, -1)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = Image.new(picture.mode, (side, side), tuple(map(int, np.median(border, axis=0))))
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
    return square


def longer_side(image: ImageLike) -> int | None:
    """Returns a picture's longer side without decoding it, or None if it cannot be read."""
    if isinstance(image, np.ndarray):
        return int(max(image.shape[:2]))
    if isinstance(image, Image.Image):
        return max(image.size)
    try:
        _check_file(image)
        with Image.open(image, formats=_DECODERS) as opened:
            return max(opened.size)
    except Exception:  # `read_image` gives the reason.
        return None
