"""Reads and writes video files."""

import contextlib
import dataclasses
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from sip17_core.files import StrPath, atomic_write
from sip17_line.capture import containers, opencv
from sip17_line.capture.frames import Frame, Frames
from sip17_line.capture.restoring import restored
from sip17_tfds.errors import DataError

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv"}
    | {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".dv", ".dav", ".y4m"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
_USUAL_RATE = 30.0  # For a file that states none.
_LEAD_SECONDS = 3.0  # Restoring a frame goes by those before it.
_MOST_MISSES = 1000  # Reading on after a damaged frame tells it from the end of the file.
_MOST_LOST_SECONDS = 0.5  # A part can pass unseen in a longer stretch of damage.
_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}

_log = logging.getLogger(__name__)


def is_video(path: StrPath) -> bool:
    """Returns whether a file is named as a video."""
    return Path(path).suffix.lower() in SUFFIXES


def read(path: StrPath, start: float = 0.0) -> Frames:
    """Yields a video's frames as a player shows them, from the one nearest to the second `start`.

    They are upright, with square pixels, and restored. Their times count from the first frame.

    Raises:
        DataError: The file cannot be read, changes its size, is damaged or breaks off. The frames
            that are sound come first. The message does not repeat the path.
    """
    with _opened(path) as (file, capture):
        start -= 0.5 / _rate(capture)
        turn = _TURNS.get(int(capture.get(cv2.CAP_PROP_ORIENTATION_META)))
        across, down = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # Combs and bands lie in the sensor's rows.
        for frame in restored(_decoded(file, capture, start - _LEAD_SECONDS)):
            if frame.time < start:
                continue
            pixels, (height, width) = frame.pixels, frame.pixels.shape[:2]
            if across > 0 and down > 0 and 0.01 < abs(across / down - 1) < 2:
                size = round(width * across / down), height
                pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
            yield dataclasses.replace(
                frame, pixels=pixels if turn is None else cv2.rotate(pixels, turn)
            )


def frame_at(path: StrPath, seconds: float) -> Frame:
    """Returns the first frame of `read(path, seconds)`, or raises `DataError`."""
    with contextlib.closing(read(path, seconds)) as frames:
        for frame in frames:
            return frame
    raise DataError(f"the video ends before second {seconds:g}")


def rate(path: StrPath) -> float:
    """Returns a video's mean frames a second, or raises `DataError`."""
    with _opened(path) as (_, capture):
        return _rate(capture)


@contextlib.contextmanager
def writer(path: StrPath, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds BGR or grey pixels to a video, which appears once it is whole.

    Raises:
        DataError: The suffix names no format that can be written, or the disk is full.
    """
    path, video, count = Path(path), cv2.VideoWriter(), 0
    if not (codec := _CODECS.get(path.suffix.lower())):
        raise DataError(f"{path} cannot be written; end its name in one of {', '.join(_CODECS)}.")
    size = (0, 0)

    def write(pixels: np.ndarray) -> None:
        nonlocal count, size
        if not count:
            size = pixels.shape[1::-1]
            code = cv2.VideoWriter.fourcc(*codec)
            video.open(str(draft), cv2.CAP_FFMPEG, code, round(rate, 2), size)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else pixels
        video.write(cv2.resize(pixels, size))
        count += 1

    # OpenCV needs a name with the right suffix, and does not say when it fails to write.
    with atomic_write(path) as file, tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft" + path.suffix)
        try:
            yield write
        finally:
            video.release()
        with opencv.file(draft, opencv.PACKETS) as packets:
            written = sum(iter(packets.grab, False))
        if not count or written < count:
            raise DataError(f"{path} got {written} of {count} frames; check the disk's free space.")
        with draft.open("rb") as finished:
            shutil.copyfileobj(finished, file)


@contextlib.contextmanager
def _opened(path: StrPath) -> Iterator[tuple[Path, cv2.VideoCapture]]:
    if not os.path.isfile(path):  # noqa: PTH113 (`Path` raises on a long name.)
        raise DataError("no such file; check the path")
    if not os.access(path, os.R_OK):
        raise DataError("this user may not read the file")
    if containers.describes_a_stream(file := Path(path)):
        raise DataError("it describes a stream, and holds no video; give the stream's address")
    with opencv.file(file) as capture:
        if not capture.isOpened():
            raise DataError(containers.why_unreadable(file))
        yield file, capture


def _rate(capture: cv2.VideoCapture) -> float:
    return stated if 0 < (stated := capture.get(cv2.CAP_PROP_FPS)) <= 1000 else _USUAL_RATE


def _decoded(file: Path, capture: cv2.VideoCapture, start: float) -> Frames:
    """Yields the frames from the second `start` on, as they are stored."""
    period, size = 1 / _rate(capture), None
    number, misses, time, stamp, gap, has_missed = 0, 0, 0.0, 0.0, None, False
    with opencv.file(file, opencv.PACKETS) as packets:
        while misses < _MOST_MISSES:
            own = containers.key_frame_size(packets) if packets.grab() else None
            if (size := size or own) and own and own != size:
                sizes = "{}x{} to {}x{}".format(*size, *own)
                raise DataError(
                    f"its size changes from {sizes} after {time:.1f} seconds; cut it there"
                )
            if not capture.grab():
                misses += 1
                continue
            before, stamp = stamp, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if number:
                # Raw streams have no stamps, and those of joined recordings start again.
                step = stamp - before if stamp > before else period
                has_missed |= misses > 0
                if step > max(_MOST_LOST_SECONDS, 3 * period):
                    gap = gap or f"from second {time:.1f} to {time + step:.1f}"
                time += step
            if time >= start and (pixels := capture.retrieve()[1]) is not None:
                yield Frame(pixels, time, number)
            number, misses = number + 1, 0
    if not number:
        raise DataError(containers.why_unreadable(file))
    if gap and has_missed:
        raise DataError(f"the video is damaged {gap}")
    seconds = capture.get(cv2.CAP_PROP_FRAME_COUNT) * period
    if time + 3 * period < seconds and containers.is_cut_short(file):
        raise DataError(f"the video breaks off after {time:.1f} of {seconds:.1f} seconds")
    if time + period + _MOST_LOST_SECONDS < seconds and containers.states_its_frames(file):
        raise DataError(f"the video is damaged, and holds {time:.1f} of its {seconds:.1f} seconds")
    if gap:  # Or its recorder paused, which cannot be told.
        _log.warning("%s has no frames %s, so what passed then is not seen.", file, gap)
