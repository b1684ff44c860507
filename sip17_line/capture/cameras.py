"""Keeps a camera connected, and holds its newest frames."""

import collections
import contextlib
import dataclasses
import math
import os
import re
import threading
import time
from pathlib import Path

import cv2

from sip17_core.errors import UsageError
from sip17_line.capture import opencv, videos
from sip17_line.capture.frames import OPEN_SECONDS, STALL_SECONDS, Frame, Frames, Source
from sip17_line.capture.freezes import FreezeDetector
from sip17_tfds.errors import DataError

MOST_DELAY = 0.5  # A frame that has waited for this many seconds is skipped.
MOST_GAP = 30
Shot, Shots = Frame, Frames

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_RETRY_SECONDS = 1.0
_FROZEN_SECONDS = 2.0
_MOST_HELD_BYTES = 2**26


def source(text: str, size: tuple[int, int] | None = None) -> Source:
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
        return Source(name, lambda: (Frame(*s) for s in genicam.shots(producer, found[2])))
    if not is_address and os.path.isfile(text):  # noqa: PTH113 (`Path` raises on a long name.)
        try:
            next(videos.read(text))
        except DataError as error:
            raise UsageError(f"--camera={text} is {error}.") from error
        return recording(text)
    raise UsageError(
        f"--camera={_without_secrets(text)} is no file or kind of camera; give a USB camera's "
        "number, an rtsp:// or http:// address, a video file, or a GenTL producer's .cti file."
    )


def recording(path: str) -> Source:
    """Returns a video file as a source."""
    return Source(Path(path).name, lambda: videos.read(path), is_recording=True)


class Camera:
    """Reads a source in the thread that calls `run`, for another thread to `take` from.

    A recording is played once, at its own rate. Frames carry the time of `time.monotonic`.

    Attributes:
        name: The source's.
        newest: The last frame that came.
        skipped: How many frames came in time, and were dropped because the taker was too slow.
        has_ended: Whether a recording is over.
    """

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source
        self.newest: Frame | None = None
        self.skipped, self.has_ended = 0, False
        self._held: collections.deque[Frame] = collections.deque()
        self._arrival = threading.Condition()
        self._heard, self._failure = time.monotonic(), ""
        self._count = 0
        self._freezes = FreezeDetector(_FROZEN_SECONDS)

    def __enter__(self) -> "Camera":
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self.run, args=[self._closing], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(STALL_SECONDS + 1)

    @property
    def fault(self) -> str | None:
        """Why no frames come, if none do. It does not wait for the driver to notice."""
        if self._failure:
            return self._failure
        patience = STALL_SECONDS if self.newest else OPEN_SECONDS
        is_silent = time.monotonic() - self._heard > patience and not self.has_ended
        return "it has stalled" if is_silent else None

    @property
    def is_frozen(self) -> bool:
        """Whether frames come, but show nothing new."""
        return self._freezes.is_frozen and not self.fault

    def run(self, stop: threading.Event) -> None:
        """Reads until `stop` is set, and connects again whenever the source fails.

        An unforeseen error becomes the `fault` and is raised. `run` may then be called again.
        """
        if not self.newest:
            self._heard = time.monotonic()
        while not (stop.is_set() or self.has_ended):
            try:
                self._read(stop)
            except DataError as error:
                self._failure = str(error)
            except Exception as error:  # A driver's own words could hold the address.
                self._failure = f"its driver failed with {type(error).__name__}"
                raise
            finally:
                self.has_ended = self._source.is_recording
            self._count += MOST_GAP * bool(self.newest)
            stop.wait(_RETRY_SECONDS)
        stop.wait()

    def take(self, timeout: float) -> Frame | None:
        """Returns the next frame, or None if none comes within this many seconds.

        Frames may queue for `MOST_DELAY`, which bridges a busy moment. A taker that falls further
        behind gets every second one, and so on, so that those it sees stay evenly spaced.
        """
        with self._arrival:
            if not self._arrival.wait_for(lambda: self._held, timeout):
                return None
            behind = self._held[-1].time - self._held[0].time
            for _ in range(int(len(self._held) * max(0, behind / MOST_DELAY - 0.5))):
                if len(self._held) > 1:
                    self._skip()
            return self._held.popleft()

    def _skip(self) -> None:
        self._held.popleft()
        self.skipped += 1

    def _read(self, stop: threading.Event) -> None:
        start = -math.inf
        with contextlib.closing(self._source.frames()) as frames:
            for frame in frames:
                taken = frame.time
                if self._source.is_recording:
                    # One that decodes too slowly for its rate is played more slowly.
                    if (now := time.monotonic()) - (start + taken) > MOST_DELAY:
                        start = now - taken
                    taken += start
                else:
                    self._freezes.see(frame)
                if stop.wait(max(0, taken - time.monotonic())):
                    return
                self._hold(dataclasses.replace(frame, time=taken, number=self._count))
                self._count += 1
        if not self._source.is_recording:
            raise DataError("it has stalled or was unplugged")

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


def _live(what: int | str, backend: int) -> Frames:
    stream = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: int(1000 * OPEN_SECONDS),
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: int(1000 * STALL_SECONDS),
        cv2.CAP_PROP_N_THREADS: 1,  # Each further thread of the decoder holds a frame back.
    }
    is_stream = backend == cv2.CAP_FFMPEG
    with opencv.capture(what, backend, stream if is_stream else {}) as capture:
        if not capture.isOpened():
            raise DataError(
                "it does not answer, or refuses the address or the password"
                if is_stream
                else "it is not plugged in, or another program has it"
            )
        while (read := capture.read())[0]:
            yield Frame(read[1], time.monotonic())
