"""A compressed video stream, as RTSP carries it."""

import base64
import collections
import contextlib
import hashlib
import math
import re
import secrets
import socket
import ssl
import threading

import cv2
import numpy as np

from sip17_line.capture import opencv
from sip17_line.capture.addresses import Address
from sip17_line.capture.frames import OPEN_SECONDS, STALL_SECONDS, Frame, Frames
from sip17_tfds.errors import DataError

_CAUSES: dict[type[BaseException], str] = {
    socket.gaierror: "no host has that name",
    ConnectionRefusedError: "it refuses the connection; check the port",
    ssl.SSLCertVerificationError: "its certificate is not trusted; set SSL_CERT_FILE to its file",
    ssl.SSLError: "it does not speak TLS on this port",
    TimeoutError: "it does not answer; check its power, its cable and the address",
    ConnectionError: "it has closed the connection",
}


def decoded(address: Address) -> Frames:
    """Yields a stream's frames as they arrive, and nothing if FFmpeg cannot open it.

    Raises:
        DataError: It has changed its size, which only a new connection follows.
    """
    sizes = _SizeCheck(address)
    with _opened(address) as capture:
        for frame in opencv.arrivals(capture):
            sizes.see(frame, is_key=capture.get(cv2.CAP_PROP_FRAME_TYPE) == ord("I"))
            yield frame


def _opened(address: Address) -> contextlib.AbstractContextManager[cv2.VideoCapture]:
    settings = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: int(1000 * OPEN_SECONDS),
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: int(1000 * STALL_SECONDS),
        cv2.CAP_PROP_N_THREADS: 1,  # Each further thread of the decoder holds a frame back.
    }
    return opencv.capture(address.url(with_login=True), cv2.CAP_FFMPEG, settings)


class _SizeCheck:
    """Notices a change of size, which OpenCV hides by stretching each frame to the first one's.

    A new size starts at a key frame. So a second connection asks for the size after one that breaks
    their beat, or at which the picture or the timestamps jump.
    """

    _JUMP = 2.0  # Times the greatest recent change between two frames,
    _NOISE = (0.5, 0.005)  # and so many grey levels or seconds more.
    _PAUSE_SECONDS = 10.0  # Between two such connections.

    def __init__(self, address: Address) -> None:
        self._address, self._count = address, 0
        self._last: tuple[np.ndarray, float] | None = None
        self._changes: collections.deque[tuple[float, float]] = collections.deque(maxlen=8)
        self._keys: collections.deque[int] = collections.deque(maxlen=4)
        self._is_in_doubt, self._asked_at = False, -math.inf
        self._answer: tuple[int, ...] = ()

    def see(self, frame: Frame, is_key: bool) -> None:
        """Takes the next frame, and raises `DataError` once the size is known to be another."""
        size, stamp = frame.pixels.shape[1::-1], frame.stamp or 0.0
        if self._answer and self._answer != size:
            raise DataError("its size has changed from {}x{} to {}x{}".format(*size, *self._answer))
        few = cv2.resize(frame.pixels, (128, 96), interpolation=cv2.INTER_NEAREST)
        look = cv2.resize(few, (32, 24), interpolation=cv2.INTER_AREA)
        if self._last:
            change = float(cv2.absdiff(look, self._last[0]).mean()), abs(stamp - self._last[1])
            if is_key and self._changes:
                self._keys.append(self._count)
                beats, usual = np.diff(self._keys), np.max(self._changes, axis=0)
                self._is_in_doubt |= len(beats) == 3 and beats[0] == beats[1] != beats[2]
                self._is_in_doubt |= (change > self._JUMP * usual + self._NOISE).any()
            self._changes.append(change)
        self._last, self._count = (look, stamp), self._count + 1
        if self._is_in_doubt and frame.time - self._asked_at >= self._PAUSE_SECONDS:
            self._is_in_doubt, self._asked_at = False, frame.time
            threading.Thread(target=self._ask, name="stream size", daemon=True).start()

    def _ask(self) -> None:
        with _opened(self._address) as capture:
            if (pixels := capture.read()[1]) is not None:
                self._answer = pixels.shape[1::-1]


def rtsp(address: Address) -> Frames:
    """Yields an RTSP camera's frames as they arrive.

    Raises:
        DataError: It cannot be played.
    """
    has_played = False
    for frame in decoded(address):
        has_played = True
        yield frame
    if has_played:
        return
    # OpenCV gives no reason when it fails, so the camera is asked.
    _, has_video, video = _description(address).partition("m=video")
    if not has_video:
        raise DataError("it describes no video at this path")
    codec = found[1] if (found := re.search(r"a=rtpmap:\d+ ([\w-]+)", video)) else "video"
    raise DataError(f"it offers {codec}, but sends no frame that can be decoded")


def cause(error: BaseException | None) -> str | None:
    """Returns why a connection failed, in words that hold nothing of the address."""
    while error is not None:
        for kind, words in _CAUSES.items():
            if isinstance(error, kind):
                return words
        if isinstance(error, OSError) and error.strerror:
            return f"it cannot be reached ({error.strerror.lower()})"
        error = error.__cause__ or error.__context__
    return None


def _description(address: Address) -> str:
    """Returns the reply to DESCRIBE, which lists the stream's media."""
    try:
        link = socket.create_connection((address.host.strip("[]"), address.port), STALL_SECONDS)
        link.settimeout(OPEN_SECONDS)
        if address.scheme == "rtsps":
            link = ssl.create_default_context().wrap_socket(link, server_hostname=address.host)
        with link:
            status, reply = _describe(link, address, "CSeq: 1")
            if status == 401 and address.login:
                login = _authorization(address.login, address.url(), reply)
                status, reply = _describe(link, address, f"CSeq: 2\r\nAuthorization: {login}")
    except OSError as error:
        raise DataError(cause(error) or "it cannot be reached") from None
    if status >= 400:
        raise DataError(address.refusal(status))
    return reply


def _describe(link: socket.socket, address: Address, headers: str) -> tuple[int, str]:
    request = f"DESCRIBE {address.url()} RTSP/1.0\r\n{headers}\r\nAccept: application/sdp\r\n\r\n"
    link.sendall(request.encode())
    with link.makefile("rb") as file:
        lines = [file.readline(4096)]
        if not (status := re.match(rb"RTSP/\d\.\d (\d{3})", lines[0])):
            raise DataError("it does not speak RTSP on this port; most cameras use 554")
        while lines[-1].strip() and len(lines) < 100:
            lines.append(file.readline(4096))
        length = re.search(rb"^Content-Length: *(\d{1,5})", b"".join(lines), re.I | re.M)
        lines.append(file.read(int(length[1]) if length else 0))
    return int(status[1]), b"".join(lines).decode("latin-1")


def _authorization(login: tuple[str, str], url: str, challenge: str) -> str:
    """Answers a challenge by RFC 2617. No library does that for RTSP's methods."""
    if not (digest := re.search(r"^WWW-Authenticate: *Digest (.*)", challenge, re.I | re.M)):
        return "Basic " + base64.b64encode(":".join(login).encode()).decode()
    asked = dict(re.findall(r'(\w+)="?((?<=")[^"]*|[\w-]+)', digest[1]))
    algorithm = "sha256" if asked.get("algorithm") == "SHA-256" else "md5"

    def hashed(*parts: str) -> str:
        return hashlib.new(algorithm, ":".join(parts).encode()).hexdigest()

    realm, nonce = asked.get("realm", ""), asked.get("nonce", "")
    quality = ("00000001", secrets.token_hex(8), "auth") if "qop" in asked else ()
    response = hashed(hashed(login[0], realm, login[1]), nonce, *quality, hashed("DESCRIBE", url))
    answer = f'Digest username="{login[0]}", realm="{realm}", nonce="{nonce}", uri="{url}"'
    answer += ', nc={}, cnonce="{}", qop={}'.format(*quality) if quality else ""
    answer += f", algorithm={asked['algorithm']}" if "algorithm" in asked else ""
    return f'{answer}, response="{response}"'
