"""Names a camera, keeps it connected, and holds its newest frames."""

import collections
import contextlib
import dataclasses
import math
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sip17_core import optional
from sip17_core.errors import UsageError
from sip17_line.capture import addresses, clock, genicam, streams, usb, videos
from sip17_line.capture.frames import (
    MOST_DELAY,
    OPEN_SECONDS,
    STALL_SECONDS,
    Frame,
    Frames,
    Source,
)
from sip17_line.capture.freezes import FreezeDetector
from sip17_line.capture.restoring import restored
from sip17_tfds.errors import DataError

_RETRY_SECONDS = 1.0
_FROZEN_SECONDS = 2.0
_MOST_HELD_BYTES = 2**26


def source(text: str, size: tuple[int, int] | None = None) -> Source:
    """Returns the source that `--camera` names. It connects to nothing yet.

    Args:
        text: A USB camera's number or device, a stream's address, a GenTL producer or a video file.
        size: The width and height that a USB camera is asked for. Other sources set their own.

    Raises:
        Sip17Error: It names no kind of source, or a file that cannot be used.
    """
    if re.fullmatch(r"[0-9]{1,3}", text):
        return _live(f"USB camera {text}", lambda: usb.frames(int(text), size), is_sensor=True)
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return _live(text, lambda: usb.frames(text, size), is_sensor=True)
    if address := addresses.parse(text):
        if address.scheme.startswith("rtsp"):
            return _live(address.name, lambda: streams.rtsp(address))
        with optional.imports(f"--camera={address.name}"):
            from sip17_line.capture import web
        return _live(address.name, lambda: web.frames(address))
    if "://" not in text and (found := re.fullmatch(r"(?i)(.+\.cti)(?:#(.+))?", text)):
        producer, serial = genicam.checked(found[1]), found[2]
        name = f"{producer.name}#{serial}" if serial else producer.name
        return _live(name, lambda: genicam.frames(producer, serial), is_sensor=True)
    if os.path.isfile(text):  # noqa: PTH113 (`Path` raises on a long name.)
        try:
            videos.frame_at(text, 0)
        except DataError as error:
            raise UsageError(f"--camera={text} cannot be played: {error}.") from error
        return recording(text)
    raise UsageError(
        f"--camera={addresses.without_secrets(text)} is no file or kind of camera; give a USB "
        "camera's number, an rtsp:// or http:// address, a video file, or a GenTL producer's .cti "
        "file."
    )


def recording(path: str) -> Source:
    """Returns a video file as a source."""
    return Source(Path(path).name, lambda: videos.read(path), is_recording=True)


def _live(name: str, connect: Callable[[], Frames], is_sensor: bool = False) -> Source:
    def frames() -> Frames:
        with contextlib.closing(connect()) as arrivals:
            yield from restored(clock.dated(arrivals))

    return Source(name, frames, is_sensor=is_sensor)


class _Held(NamedTuple):
    frame: Frame
    arrival: float
    is_backlog: bool  # It came in the rush that follows an outage.


class Camera:
    """Reads a source in the thread that calls `run`, for another thread to `take` from.

    A recording is played once, at its own rate. Frames carry the time of `time.monotonic`.

    Attributes:
        name: The source's.
        newest: The last frame that came.
        skipped: How many frames came in time, and were dropped because the taker was too slow.
        lost: How many the camera or its link left out, as far as its numbers or timestamps show.
        has_ended: Whether a recording is over.
    """

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source
        self.newest: Frame | None = None
        self.skipped, self.lost, self.has_ended = 0, 0, False
        self._held: collections.deque[_Held] = collections.deque()
        self._arrival = threading.Condition()
        self._heard, self._failure = time.monotonic(), ""
        self._count, self._pause, self._rush_ends = 0, 0.0, -math.inf
        self._freezes = FreezeDetector(_FROZEN_SECONDS, source.is_sensor)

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
            behind = self._held[-1].arrival - self._held[0].arrival
            for _ in range(int(len(self._held) * max(0, behind / MOST_DELAY - 0.5))):
                if len(self._held) > 1:
                    self._skip()
            return self._held.popleft().frame

    def _skip(self) -> None:
        self.skipped += not self._held.popleft().is_backlog

    def _read(self, stop: threading.Event) -> None:
        start, losses = -math.inf, clock.LossCounter()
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
                    self.lost += losses.lost_before(frame)
                if stop.wait(max(0, taken - time.monotonic())):
                    return
                self._hold(
                    dataclasses.replace(frame, time=taken, number=self._count), time.monotonic()
                )
                self._count += 1
        if not self._source.is_recording:
            raise DataError("it has stalled or was unplugged")

    def _hold(self, frame: Frame, now: float) -> None:
        pause = now - self._heard
        if pause > max(MOST_DELAY, 3 * self._pause):  # An outage, and not just a slow camera.
            self._rush_ends = now + 2 * MOST_DELAY
        with self._arrival:
            self.newest, self._heard, self._pause, self._failure = frame, now, pause, ""
            self._held.append(_Held(frame, now, now < self._rush_ends))
            most = max(2, _MOST_HELD_BYTES // frame.pixels.nbytes)
            while len(self._held) > most or now - self._held[0].arrival > MOST_DELAY:
                self._skip()
            self._arrival.notify()
