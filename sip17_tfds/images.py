"""The one way from an image to the network's input, for training and serving."""

import numpy as np
from PIL import Image

from sip17_tfds.errors import DataError
from sip17_tfds.pixels import formats, scale
from sip17_tfds.pixels.formats import Deep, ImageLike

__all__ = ["CHANNELS", "ImageLike", "flatten", "read_image", "read_picture", "shrink", "to_rgb"]

# X is padding, which some cameras fill with 0.
CHANNELS = ("RGB", "BGR", "RGBA", "BGRA", "ARGB", "ABGR", "RGBX", "BGRX", "XRGB", "XBGR")

_FILTER = Image.Resampling.BILINEAR  # Pillow's is antialiased.


def read_image(
    image: ImageLike, size: int, color: bool, canvas: int = 0, pixel_scale: str | None = None
) -> np.ndarray:
    """Returns an image as the network's input: upright, opaque, 8-bit and square.

    Transparent areas become white, and the whole picture is squeezed into the square. Files are
    decoded in full, so that a file, its Pillow image and its array give the same pixels. Safe to
    call from several threads.

    Args:
        image: A path, a binary file, a Pillow image, or an array `[H, W]` or `[H, W, C]` of grey,
            RGB or RGBA values. `to_rgb` takes other channel orders.
        size: The side of the result in pixels.
        color: Whether to return RGB rather than grey.
        canvas: With 0 the picture is stretched to a square. Otherwise it is centred on a square
            of its border's median colour, which has this side or the picture's longer one.
        pixel_scale: What is white in an image of more than 8 bits, such as "12bit" or "0..255".
            By default 65,535 for integers and 1 for floats.

    Returns:
        uint8 `[size, size, 3 if color else 1]`.

    Raises:
        DataError: With the reason, which leaves it to the caller to name the image.
    """
    return shrink(read_picture(image, pixel_scale), size, color, canvas)


def read_picture(image: ImageLike, pixel_scale: str | None = None) -> Image.Image:
    """Returns an image at its full size: upright, opaque, and in 8-bit grey or RGB."""
    return flatten(formats.decode(image, pixel_scale == scale.LEGACY), pixel_scale)


def to_rgb(frame: np.ndarray, channels: str) -> np.ndarray:
    """Returns a camera's frame `[H, W, C]`, whose order is one of `CHANNELS`, as RGB or RGBA."""
    order = channels.upper()
    if order not in CHANNELS:
        raise DataError(f"channels={channels!r} is unknown; use {', '.join(CHANNELS)}")
    if frame.ndim != 3 or frame.shape[2] != len(order):
        raise DataError(f"an array of shape {frame.shape} is not {order}; state its own channels")
    return frame[..., [order.index(band) for band in "RGBA" if band in order]]


def flatten(decoded: Image.Image | Deep, pixel_scale: str | None) -> Image.Image:
    """Returns what `formats.decode` gave in 8-bit grey or RGB, on white."""
    with formats.reasons():
        picture = _in_8_bits(decoded, pixel_scale) if isinstance(decoded, Deep) else decoded
        if picture.has_transparency_data:
            picture = picture.convert("RGBA")
            if not picture.getbbox(alpha_only=True):
                raise DataError("transparent throughout; save it without its alpha channel")
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")


def shrink(picture: Image.Image, size: int, color: bool, canvas: int = 0) -> np.ndarray:
    """Returns what `read_picture` gave as `read_image` would."""
    with formats.reasons():
        if not color and picture.mode != "L":
            picture = picture.convert("L")
        if canvas:
            picture = _on_canvas(picture, max(canvas, *picture.size), size)
        small = picture.resize((size, size), _FILTER)
        if color and small.mode != "RGB":
            small = small.convert("RGB")
        return np.array(small).reshape(size, size, -1)


def _in_8_bits(deep: Deep, pixel_scale: str | None) -> Image.Image:
    values = scale.to_bytes(deep.values, pixel_scale)
    if deep.inverted and pixel_scale != scale.LEGACY:
        values = ~values
    if deep.alpha is not None:
        try:
            alpha = scale.to_bytes(deep.alpha, pixel_scale)
        except DataError:  # Writers fill it to the type's range, whatever the camera's.
            alpha = scale.to_bytes(deep.alpha)
        values = np.dstack([values, alpha])
    return Image.fromarray(values)


def _on_canvas(picture: Image.Image, side: int, size: int) -> Image.Image:
    """Returns the picture centred on its square, with the rows already resized.

    Pillow resizes the rows first too, so the pixels are the same, and the plain rows cost nothing.
    """
    if picture.size == (side, side):
        return picture
    if (factor := side // (8 * size)) > 1:  # Keeps the canvas small, however long the picture is.
        picture, side = picture.reduce(factor), -(-side // factor)
    pixels = np.asarray(picture).reshape(picture.height, picture.width, -1)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    lower, upper = np.sort(border, axis=0, kind="stable")[len(border) // 2 - 1 :][:2].tolist()
    median = tuple((a + b) // 2 for a, b in zip(lower, upper, strict=True))
    rows = Image.new(picture.mode, (side, picture.height), median)
    rows.paste(picture, ((side - picture.width) // 2, 0))
    square = Image.new(picture.mode, (size, side), median)
    square.paste(rows.resize((size, rows.height), _FILTER), (0, (side - rows.height) // 2))
    return square
