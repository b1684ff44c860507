"""What OpenCV hides of a video file: why it does not open, a lost end, and a change of size."""

import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import cv2
from PIL import Image

from sip17_line.capture import opencv

_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def why_unreadable(path: Path) -> str:
    """Returns why a file gives no frame."""
    if not path.stat().st_size:
        return "the file is empty"
    with path.open("rb") as file:
        boxes = {name for name, _ in _boxes(file)}
    if b"mdat" in boxes and b"moov" not in boxes:
        return "the video lacks its index, as when its recording or its copy was not finished"
    if is_cut_short(path):
        return "the video breaks off before its first frame"
    if b"moov" in boxes:
        return "it holds no video, or none in a codec that can be read; save it as H.264"
    return "not a video that can be read; save it as MP4 or AVI"


def describes_a_stream(path: Path) -> bool:
    """Returns whether FFmpeg would take a file for SDP, and listen at the addresses in it."""
    with path.open("rb") as file:
        return b"c=IN IP" in file.read(2**20).partition(b"\0")[0]


def is_cut_short(path: Path) -> bool:
    """Returns whether a file holds less than its header says, or ends in a blank.

    A count of frames does not tell: it includes those that trimming has hidden, and some formats
    estimate it from the length of their sound.
    """
    with path.open("rb") as file:
        head, size = file.read(256), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 4096))
        if not any(file.read()):
            return True
        if head.startswith(b"RIFF"):
            return size < 8 + int.from_bytes(head[4:8], "little") < 2**32  # Or it is left open.
        if head.startswith(_MATROSKA) and len(rest := head.partition(_SEGMENT)[2]) > 8:
            width = 9 - rest[0].bit_length()  # The first set bit says how long the number is.
            unknown = 2 ** (7 * width) - 1
            return size < int.from_bytes(rest[:width]) & unknown < unknown
        return any(name in (b"mdat", b"moov", b"moof") and end > size for name, end in _boxes(file))


def states_its_frames(path: Path) -> bool:
    """Returns whether a file is an AVI whose header was finished, and so has the true count."""
    with path.open("rb") as file:
        head = file.read(12)
    return head.startswith(b"RIFF") and 0 < int.from_bytes(head[4:8], "little") < 2**32 - 1


def key_frame_size(packets: cv2.VideoCapture) -> tuple[int, int] | None:
    """Returns the width and height of the packet just grabbed, if it states them.

    OpenCV stretches every frame to the size of the first. A key frame is a video of its own,
    though, which can be opened to ask.
    """
    if not packets.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME) or (raw := packets.retrieve()[1]) is None:
        return None
    data, codec = (
        raw.tobytes(),
        int(packets.get(cv2.CAP_PROP_FOURCC)).to_bytes(8, "little", signed=True)[:4],
    )
    if data.startswith(b"\xff\xd8"):
        try:
            return Image.open(io.BytesIO(data)).size
        except OSError:
            return None
    if codec in (b"VP80", b"VP90", b"AV01"):  # These need a container, of which IVF is the least.
        data = (
            struct.pack("<4s2H4s2H5IQ", b"DKIF", 0, 32, codec, 0, 0, 1, 1, 1, 0, len(data), 0)
            + data
        )
    elif not data.startswith((b"\0\0\1", b"\0\0\0\1")):  # Not of the MPEG family either.
        return None
    stream = io.BytesIO(data)
    with opencv.capture(stream, cv2.CAP_FFMPEG, opencv.PACKETS) as alone:
        is_same_codec = alone.get(cv2.CAP_PROP_FOURCC) == packets.get(cv2.CAP_PROP_FOURCC)
        width, height = opencv.size(alone)
    return (width, height) if is_same_codec and width > 0 else None


def _boxes(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yields the name and the end of each outermost box of an MP4 or QuickTime file."""
    end = 0
    while end < 2**62 and file.seek(end) == end and len(head := file.read(16)) >= 8:
        length, name = int.from_bytes(head[:4]), head[4:8]
        length = int.from_bytes(head[8:]) if length == 1 else length
        if not name.isalnum():
            return
        end += length
        yield name, end
        if length < 8:  # It runs to the end of the file.
            return
