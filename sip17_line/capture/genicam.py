"""A GenICam camera, through its maker's GenTL producer and the `harvesters` package."""

import contextlib
import logging
import re
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sip17_core import optional
from sip17_core.errors import UsageError
from sip17_line.capture.frames import STALL_SECONDS, Frame, Frames
from sip17_tfds.errors import DataError, some

# Not 14p, which harvesters 1.4 unpacks wrongly.
_FORMAT = re.compile(r"(Mono|RGBa?|BGRa?|Bayer(?:RG|GR|GB|BG))(8|10|12|14(?!p)|16)(?:p|Packed)?")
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
    with optional.imports(f"--camera={producer}", "genicam"):
        import harvesters.core  # noqa: F401
    return Path(producer).absolute()


def frames(producer: Path, serial: str | None) -> Frames:
    """Yields frames as they arrive, until the camera falls silent.

    Args:
        producer: The `.cti` file.
        serial: The camera's serial number, which a producer with one camera does not need.

    Raises:
        DataError: The camera is not there or fails, or its pixel format is not known.
    """
    from genicam import genapi, gentl
    from harvesters.core import Harvester

    quiet = logging.Logger(__name__, logging.CRITICAL)  # The alarm says it once.
    try:
        with Harvester(logger=quiet) as harvester:
            harvester.add_file(str(producer), check_validity=True)
            harvester.update()
            serials = [str(device.serial_number) for device in harvester.device_info_list]
            with harvester.create(_chosen(serials, serial)) as acquirer:
                yield from _fetched(acquirer)
    except (gentl.AccessDeniedException, gentl.ResourceInUseException):
        raise DataError("another program has it; close the maker's viewer") from None
    except (gentl.GenericException, genapi.GenericException) as error:
        raise DataError(f"its producer says: {' '.join(str(error).split())}") from None
    except OSError:
        raise DataError("the file is no GenTL producer that this PC can load") from None


def _fetched(acquirer: Any) -> Frames:
    from genicam import gentl

    acquirer.timeout_period_on_update_event_data_call = 100  # Milliseconds between polls.
    acquirer.start()
    heard, number = time.monotonic(), 0
    while time.monotonic() - heard < STALL_SECONDS:
        if buffer := acquirer.try_fetch(timeout=0.5):  # None for an incomplete frame too.
            with buffer:
                heard, image = time.monotonic(), buffer.payload.components[0]
                pixels = to_bgr(image.data, image.data_format, image.height, image.width)
                with contextlib.suppress(gentl.GenericException):  # Not every producer counts.
                    number = buffer.module.frame_id
            yield Frame(pixels, heard, number)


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
