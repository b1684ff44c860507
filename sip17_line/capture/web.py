"""A camera on HTTP: an MJPEG stream, an address that gives one picture at a time, or video."""

import contextlib
import io
import itertools
import logging
import math
import re
import ssl
import time
from collections.abc import Iterable, Iterator

import cv2
import httpx2
import numpy as np
from PIL import Image

from sip17_line.capture import streams
from sip17_line.capture.addresses import Address
from sip17_line.capture.frames import OPEN_SECONDS, STALL_SECONDS, Frame, Frames
from sip17_tfds.errors import DataError

_POLL_SECONDS = 1 / 30
_STALE_SECONDS = 1.0  # Polling gets a picture again until the next is taken, but not for longer.
_MOST_BYTES = 2**26
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", re.compile(rb"\xff[\xd8\xd9]")
_STAMP = re.compile(rb"X-Timestamp: *(\d+(?:\.\d+)?)\s", re.IGNORECASE)

logging.getLogger("httpx2").setLevel(logging.WARNING)  # It would log the whole address.


def frames(address: Address) -> Frames:
    """Yields the frames at an address as they arrive, in whichever way it gives them.

    Raises:
        DataError: It cannot be reached, refuses, or gives something else.
    """
    client = httpx2.Client(
        verify=ssl.create_default_context(),
        timeout=httpx2.Timeout(OPEN_SECONDS, connect=STALL_SECONDS),
        headers={"Cache-Control": "no-cache"},
        follow_redirects=True,
        trust_env=False,  # A camera's pictures and password go through no proxy.
    )
    try:
        with client:
            yield from _asked(client, address)
    except httpx2.ReadTimeout:
        raise DataError("it has stalled") from None
    except httpx2.TooManyRedirects:
        raise DataError("it redirects in a circle") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise DataError(streams.cause(error) or "its reply breaks off, or is not HTTP") from None


def _asked(client: httpx2.Client, address: Address) -> Frames:
    last, last_asked, asked = b"", -math.inf, -math.inf
    while True:
        time.sleep(max(0, asked + _POLL_SECONDS - time.monotonic()))
        asked = time.monotonic()
        with contextlib.closing(_reply(client, address)) as reply:
            kind = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
            what = f"status {reply.status_code}, {kind or 'no type'}"
            rest = reply.iter_bytes()
            start = next(rest, b"")
            chunks, is_jpeg = itertools.chain([start], rest), start.startswith(_JPEG_START)
            # Some streams are bare JPEGs, one after the other.
            if kind.startswith("image/") or (is_jpeg and "Content-Length" in reply.headers):
                data = _whole(chunks)
            elif kind.startswith("multipart/") or is_jpeg or start.lstrip().startswith(b"--"):
                yield from _streamed(chunks, what)
                continue
            elif kind == "text/html":
                raise DataError(
                    f"it gives a web page ({what}), not a stream; open the page, right-click the "
                    "picture, and copy the picture's address"
                )
            elif kind.startswith("video/") and "Last-Modified" in reply.headers:
                raise DataError(
                    f"it gives a file ({what}), not a stream; download it, and play that"
                )
            else:
                break
        if data != last:
            last, last_asked = data, asked
        if not 0 < asked - last_asked < _STALE_SECONDS:
            if (pixels := _pixels(data)) is None:
                raise DataError(f"its reply ({what}) is no picture that can be decoded")
            yield Frame(pixels, asked)  # It may have been taken as soon as it was asked for.
    yield from _video(address, what)


def _reply(client: httpx2.Client, address: Address) -> httpx2.Response:
    """Gets the address, with the kind of login that it asks for."""
    request = client.build_request("GET", address.url())
    reply = client.send(request, stream=True)
    if reply.status_code in (401, 403) and address.login and client.auth is None:
        reply.close()
        is_digest = "digest" in reply.headers.get("WWW-Authenticate", "").lower()
        client.auth = (httpx2.DigestAuth if is_digest else httpx2.BasicAuth)(*address.login)
        reply = client.send(request, stream=True)
    if not reply.is_success:
        reply.close()
        raise DataError(address.refusal(reply.status_code))
    reply.request.extensions["timeout"]["read"] = STALL_SECONDS  # Now that it has begun to answer.
    return reply


def _streamed(chunks: Iterable[bytes], what: str) -> Frames:
    """Yields the frames of an MJPEG stream. One that ends after a single frame is no failure."""
    count = 0
    for stamp, data in _jpegs(chunks):
        came = time.monotonic()
        if (pixels := _pixels(data)) is not None:
            count += 1
            yield Frame(pixels, came, stamp=stamp)
    if count == 0:
        raise DataError(f"its reply ({what}) holds no JPEG that can be decoded")
    if count > 1:
        raise DataError("it has ended the stream")


def _video(address: Address, what: str) -> Frames:
    arrivals = streams.decoded(address)
    if not (first := next(arrivals, None)):
        raise DataError(f"its reply ({what}) is no picture, and no video that can be decoded")
    yield first
    yield from arrivals


def _jpegs(chunks: Iterable[bytes]) -> Iterator[tuple[float | None, bytes]]:
    """Yields each JPEG as soon as it is whole, after the timestamp in its part's header.

    It goes by the JPEG's own markers, since cameras get boundaries and lengths wrong.
    """
    buffer, searched = bytearray(), 0
    for chunk in chunks:
        buffer += chunk
        while (start := buffer.find(_JPEG_START)) >= 0:
            scan = start + 2  # Segments are stepped over, as one may hold a thumbnail.
            while scan + 4 <= len(buffer) and buffer[scan] == 0xFF and buffer[scan + 1] != 0xDA:
                is_padding = buffer[scan + 1] == 0xFF
                scan += 1 if is_padding else 2 + int.from_bytes(buffer[scan + 2 : scan + 4])
            if not (end := _JPEG_END.search(buffer, max(scan, searched))):
                searched = len(buffer) - 1
                break
            is_whole = end[0] == b"\xff\xd9"  # Or else the next picture has begun.
            stamp = _STAMP.search(buffer, 0, start)
            if is_whole:
                yield float(stamp[1]) if stamp else None, bytes(buffer[start : end.end()])
            buffer, searched = buffer[end.end() if is_whole else scan :], 0
        if len(buffer) > _MOST_BYTES:
            raise DataError(f"it has sent {_MOST_BYTES >> 20} MB without a whole JPEG")


def _whole(chunks: Iterable[bytes]) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > _MOST_BYTES:
            raise DataError(f"it sends a picture of more than {_MOST_BYTES >> 20} MB")
    return bytes(data)


def _pixels(data: bytes) -> np.ndarray | None:
    """Not by OpenCV, which prints a line for each frame of a camera that pads its JPEGs."""
    try:
        picture = Image.open(io.BytesIO(data), formats=_FORMATS).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
    return cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR)
