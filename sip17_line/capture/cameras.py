"""Frames from a USB camera, a stream, a video file or a GenICam camera.

A `Source` says how to connect. A `Camera` keeps one connected, and holds its newest frames.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from sip17_core.errors import UsageError
from sip17_line.capture.numbering import Numbering
from sip17_tfds.errors import DataError

STALL_SECONDS = 3.0  # Without a frame for this long, a camera has failed.
MOST_DELAY = 0.5  # A frame that has waited for this many seconds is skipped.
MOST_GAP = 30  # After more missing frames than this, a moving belt shows other parts.

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_OPEN_SECONDS, _RETRY_SECONDS = 10.0, 1.0
_MOST_HELD_BYTES = 2**26
_USUAL_RATE = 30.0  # For a file that states none.

# FFmpeg and OpenCV would print the address, and a line for each damaged frame. This is read once.
os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"


class Shot(NamedTuple):
    """BGR or grey pixels, and when they are taken: by `time.monotonic`, or into a recording."""

    pixels: np.ndarray
    time: float
    stamp: float | None = None  # In seconds by a live camera's own clock, if it tells it.


Shots = Generator[Shot, None, None]


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One of a source's frames.

    Attributes:
        pixels: BGR `[H, W, 3]` or grey `[H, W]`.
        time: When it was taken, in seconds.
        number: Counts the source's frames from 0, also those that are skipped or lost.
    """

    pixels: np.ndarray
    time: float
    number: int

    @functools.cached_property
    def picture(self) -> Image.Image:
        """The frame in RGB or grey. One that is skipped is never converted."""
        if self.pixels.ndim == 2:
            return Image.fromarray(self.pixels)
        pixels = np.ascontiguousarray(self.pixels)
        return Image.frombuffer("RGB", pixels.shape[1::-1], pixels, "raw", "BGR", 0, 1)

    @functools.cached_property
    def jpeg(self) -> bytes:
        """The frame as a file, fine enough to learn from."""
        full_colour = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
        flags = (cv2.IMWRITE_JPEG_QUALITY, 95, *full_colour)
        return cv2.imencode(".jpg", self.pixels, flags)[1].tobytes()


@dataclasses.dataclass(frozen=True)
class Source:
    """Where frames come from.

    Attributes:
        name: What people are told, which holds no password.
        shots: Connects, and yields until the source ends. It raises `DataError` if it cannot.
        is_recording: Whether it has its own clock, and an end that is no fault.
        may_repeat: Whether a still scene may give the very same picture, as compressed video does.
    """

    name: str
    shots: Callable[[], Shots] = dataclasses.field(repr=False)
    is_recording: bool = False
    may_repeat: bool = False


def source(text: str) -> Source:
    """Returns the source that `--camera` names. It connects to nothing yet.

    Raises:
        Sip17Error: It names no kind of source, or a file that cannot be used.
    """
    if re.fullmatch(r"[0-9]{1,3}", text):
        return Source(f"USB camera {text}", lambda: _live(int(text), cv2.CAP_ANY))
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return Source(text, lambda: _live(text, cv2.CAP_V4L2))
    scheme, is_address, rest = text.partition("://")
    if is_address and scheme.lower() in _SCHEMES:
        address = f"{scheme.lower()}://{rest}"
        name = _without_secrets(address)
        return Source(name, lambda: _live(address, cv2.CAP_FFMPEG), may_repeat=True)
    if found := re.fullmatch(r"(.+\.cti)(?:#(.+))?", text, re.IGNORECASE):
        from sip17_line.capture import genicam

        producer = genicam.checked(found[1])
        name = f"{producer.name}#{found[2]}" if found[2] else producer.name
        return Source(name, lambda: (Shot(*s) for s in genicam.shots(producer, found[2])))
    if not is_address and os.path.isfile(text):  # noqa: PTH113 (`Path` raises on a long name.)
        try:
            next(_recorded(text))
        except DataError as error:
            raise UsageError(f"--camera={text} is {error}.") from error
        return recording(text)
    raise UsageError(
        f"--camera={_without_secrets(text)} is no file or kind of camera; give a USB camera's "
        "number, an rtsp:// or http:// address, a video file, or a GenTL producer's .cti file."
    )


def recording(path: str) -> Source:
    """Returns a video file as a source."""
    return Source(Path(path).name, lambda: _recorded(path), is_recording=True)


class Camera:
    """Reads a source in a thread of its own, and connects again whenever it fails.

    A recording is played once, at its own rate. Frames carry the time of `time.monotonic`.

    Attributes:
        name: The source's.
        newest: The last frame that came.
        skipped: How many frames were never taken, because they were lost or had waited too long.
        has_ended: Whether a recording is over.
    """

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source
        self.newest: Frame | None = None
        self.skipped, self.has_ended = 0, False
        self._held: collections.deque[Frame] = collections.deque()
        self._arrival, self._closing = threading.Condition(), threading.Event()
        self._heard, self._failure = time.monotonic(), ""
        self._thread = threading.Thread(target=self._run, name="camera", daemon=True)

    def __enter__(self) -> "Camera":
        self._heard = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(STALL_SECONDS + 1)  # A driver may hang for good.

    @property
    def fault(self) -> str | None:
        """Why no frames come, if none do. It does not wait for the driver to notice."""
        if self._failure:
            return self._failure
        patience = STALL_SECONDS if self.newest else _OPEN_SECONDS
        is_silent = time.monotonic() - self._heard > patience and not self.has_ended
        return "it has stalled" if is_silent else None

    def take(self, seconds: float) -> Frame | None:
        """Returns the next frame, or None if none comes within this time.

        Frames may queue for `MOST_DELAY`, which bridges a busy moment. A taker that falls further
        behind gets every second one, and so on, so that those it sees stay evenly spaced.
        """
        with self._arrival:
            if not self._arrival.wait_for(lambda: self._held, seconds):
                return None
            behind = self._held[-1].time - self._held[0].time
            for _ in range(int(len(self._held) * max(0, behind / MOST_DELAY - 0.5))):
                if len(self._held) > 1:
                    self._skip()
            return self._held.popleft()

    def _skip(self) -> None:
        self._held.popleft()
        self.skipped += 1

    def _run(self) -> None:
        numbering, breaks = Numbering[Shot](), 0
        while not self._closing.is_set():
            try:
                with contextlib.closing(self._source.shots()) as shots:
                    start = -math.inf
                    for number, (pixels, taken, stamp) in enumerate(shots):
                        if self._source.is_recording:
                            # One that decodes too slowly for its rate is played more slowly.
                            if (now := time.monotonic()) - (start + taken) > MOST_DELAY:
                                start = now - taken
                            taken += start
                        if self._closing.wait(max(0, taken - time.monotonic())):
                            return
                        shot, lost = Shot(pixels, taken), numbering.lost
                        is_live = not self._source.is_recording
                        known = numbering.add(shot, taken, stamp) if is_live else [(number, shot)]
                        with self._arrival:
                            self.skipped += numbering.lost - lost
                        for own, each in known:
                            self._hold(Frame(each.pixels, each.time, own + MOST_GAP * breaks))
                failure = "" if self._source.is_recording else "it has stalled or was unplugged"
            except DataError as error:
                failure = str(error)
            except Exception as error:  # A driver's own words could hold the address.
                failure = f"its driver failed with {type(error).__name__}"
            self._failure, self.has_ended = failure, self._source.is_recording
            if self.has_ended:
                return
            breaks += bool(self.newest)
            self._closing.wait(_RETRY_SECONDS)

    def _hold(self, frame: Frame) -> None:
        with self._arrival:
            self.newest, self._heard, self._failure = frame, time.monotonic(), ""
            self._held.append(frame)
            most = max(2, _MOST_HELD_BYTES // frame.pixels.nbytes)
            while len(self._held) > most or frame.time - self._held[0].time > MOST_DELAY:
                self._skip()
            self._arrival.notify()


def _without_secrets(text: str) -> str:
    """Returns an address's host alone: some cameras take the password in the path or the query."""
    scheme, is_address, rest = text.partition("://")
    if not is_address:
        return re.split(r"[?;&=]", text.rpartition("@")[2])[0]
    login, _, host = rest.rpartition("@")
    if re.search(r"[/?#]", login):  # That @ may end a password or lie in one.
        host = "..."
    return f"{scheme}://{re.split(r'[/?#;]', host)[0]}"


@contextlib.contextmanager
def _capture(
    what: int | str, backend: int, settings: Sequence[int] = ()
) -> Generator[cv2.VideoCapture, None, None]:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(what, backend, settings)
    try:
        yield capture
    finally:
        capture.release()


def _live(what: int | str, backend: int) -> Shots:
    stream = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: int(1000 * _OPEN_SECONDS),
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: int(1000 * STALL_SECONDS),
        cv2.CAP_PROP_N_THREADS: 1,  # Each further thread of the decoder holds a frame back.
    }
    is_stream = backend == cv2.CAP_FFMPEG
    # MJPEG over HTTP has no timestamps, so FFmpeg makes some up by counting the frames.
    has_stamps = str(what).startswith("rtsp") or not is_stream
    with _capture(what, backend, [*itertools.chain(*stream.items())] * is_stream) as capture:
        if not capture.isOpened():
            raise DataError(
                "it does not answer, or refuses the address or the password"
                if is_stream
                else "it is not plugged in, or another program has it"
            )
        while True:
            worked = time.thread_time()
            is_read, pixels = capture.read()
            if not is_read:
                return
            came = time.monotonic() - (time.thread_time() - worked)  # Before decoding.
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if has_stamps else None
            yield Shot(pixels, came, stamp)


def _recorded(path: str) -> Shots:
    if not os.path.isfile(path):  # noqa: PTH113
        raise DataError("no such file; check the path")
    # An absolute path cannot be mistaken for one of FFmpeg's protocols.
    with _capture(str(Path(path).absolute()), cv2.CAP_FFMPEG) as capture:
        rate = capture.get(cv2.CAP_PROP_FPS)
        period, last = 1 / (rate if 0 < rate <= 1000 else _USUAL_RATE), -math.inf
        while (read := capture.read())[0]:
            stated = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            last = stated if stated > last else last + period
            yield Shot(read[1], last)
        if last == -math.inf:
            raise DataError("not a video that can be read; save it as MP4 or AVI")
        # Not by the count of frames, which some files only estimate from their length.
        if last + 1 < 0.9 * (seconds := capture.get(cv2.CAP_PROP_FRAME_COUNT) * period) < 1e6:
            raise DataError(f"the video breaks off after {last:.0f} of {seconds:.0f} seconds")
