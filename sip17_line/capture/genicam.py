"""A GenICam camera, through its maker's GenTL producer and the `harvesters` package."""

import importlib.util
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sip17_core.errors import UsageError
from sip17_tfds.errors import DataError, some

_PATIENCE_SECONDS = 3.0
_FORMAT = re.compile(r"(Mono|RGBa?|BGRa?|Bayer(?:RG|GR|GB|BG))(8|10|12|14|16)(?:p|Packed)?")
_TO_BGR = {
    "RGB": cv2.COLOR_RGB2BGR,
    "RGBa": cv2.COLOR_RGBA2BGR,
    "BGRa": cv2.COLOR_BGRA2BGR,
    # OpenCV's two-letter names start in the second row, and its four-letter ones in the first.
    "BayerRG": cv2.COLOR_BayerRGGB2BGR,
    "BayerGR": cv2.COLOR_BayerGRBG2BGR,
    "BayerGB": cv2.COLOR_BayerGBRG2BGR,
    "BayerBG": cv2.COLOR_BayerBGGR2BGR,
}


def checked(producer: str) -> Path:
    """Returns a producer's path, or raises `UsageError` if it or the extra is missing."""
    if not Path(producer).is_file():
        raise UsageError(f"--camera={producer} does not exist; give the maker's .cti file.")
    if not importlib.util.find_spec("harvesters"):
        raise UsageError(
            f"--camera={producer} needs the GenICam extra; pip install 'sip17-ensembles[genicam]'."
        )
    return Path(producer).absolute()


def shots(producer: Path, serial: str | None) -> Iterator[tuple[np.ndarray, float]]:
    """Yields each frame's pixels and time, until the camera falls silent.

    Args:
        producer: The `.cti` file.
        serial: The camera's serial number, which a producer with one camera does not need.

    Raises:
        DataError: The camera is not there, or its pixel format is not known.
    """
    from harvesters.core import Harvester

    quiet = logging.Logger(__name__, logging.CRITICAL)  # The alarm says it once.
    with Harvester(logger=quiet) as harvester:
        harvester.add_file(str(producer))
        harvester.update()
        serials = [str(device.serial_number) for device in harvester.device_info_list]
        with harvester.create(_chosen(serials, serial)) as acquirer:
            acquirer.timeout_period_on_update_event_data_call = 100  # Milliseconds between polls.
            acquirer.start()
            heard = time.monotonic()
            while time.monotonic() - heard < _PATIENCE_SECONDS:
                if buffer := acquirer.try_fetch(timeout=0.5):  # None for an incomplete frame too.
                    with buffer:
                        heard, image = time.monotonic(), buffer.payload.components[0]
                        pixels = to_bgr(image.data, image.data_format, image.height, image.width)
                    yield pixels, heard


def to_bgr(data: Any, pixel_format: str, height: int, width: int) -> np.ndarray:
    """Returns a copy of a buffer's unpacked values as 8-bit BGR or grey."""
    if not (found := _FORMAT.fullmatch(pixel_format)):
        raise DataError(f"it sends {pixel_format}; set it to Mono8, RGB8 or a Bayer format")
    layout, bits = found[1], int(found[2])
    channels = len(layout) if layout.startswith(("RGB", "BGR")) else 1
    rows = np.reshape(data, (height, -1))[:, : width * channels]  # Rows may be padded.
    pixels = (rows >> (bits - 8)).astype(np.uint8).reshape(height, width, channels)
    if layout in _TO_BGR:
        return cv2.cvtColor(pixels, _TO_BGR[layout])
    return pixels[..., 0] if channels == 1 else pixels


def _chosen(serials: list[str], serial: str | None) -> int:
    if serial in serials:
        return serials.index(serial)
    if len(serials) == 1 and serial is None:
        return 0
    if not serials:
        raise DataError("its producer finds no camera")
    raise DataError(f"its producer has the cameras {some(serials)}; name one as FILE.cti#SERIAL")
