"""RTSP, against GStreamer's server."""

import contextlib
import itertools
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from sip17_line.capture import cameras
from sip17_line.capture.freezes import FROZEN_FRAMES, FreezeDetector
from sip17_tfds.errors import DataError

PASSWORD = "s3c#r@t/?:x"


@pytest.fixture(scope="module")
def port():
    python, script = Path("/usr/bin/python3"), Path(__file__).with_name("rtsp_server.py")
    if not python.exists():
        pytest.skip("GStreamer's RTSP server needs Debian's Python.")
    command = [python, "-I", script, "admin", PASSWORD]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        if not (line := server.stdout.readline()):
            pytest.skip(f"GStreamer's RTSP server is not installed; see {script.name}.")
        yield int(line)
        server.kill()


@pytest.fixture
def link(port):
    """Gives a relay's port, a lock that stalls it, and an event that stops its timestamps."""
    stall, freeze = threading.Lock(), threading.Event()

    def requests(client, server):
        with contextlib.suppress(OSError):
            while data := client.recv(2**16):
                server.sendall(data)

    def relay():
        with (
            contextlib.suppress(OSError),
            listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", port)) as server,
            server.makefile("rb") as replies,
        ):
            threading.Thread(target=requests, args=[client, server], daemon=True).start()
            stamp = b""
            while data := replies.read(1):
                if data == b"$":  # A packet: its channel, its length, and RTP's header.
                    data += replies.read(3)
                    data += replies.read(int.from_bytes(data[2:]))
                    if data[1] == 0:
                        stamp = stamp if freeze.is_set() else data[8:12]
                        data = data[:8] + stamp + data[12:]
                else:
                    data += replies.readline()
                with stall:
                    client.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield listener.getsockname()[1], stall, freeze


def test_stalled_frames_keep_their_time_and_only_standing_timestamps_are_a_freeze(link):
    port, stall, freeze = link
    source = cameras.source(f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/belt")
    with contextlib.closing(source.frames()) as frames:
        before = list(itertools.islice(frames, 10))
        with stall:
            time.sleep(1)
        trigger = time.monotonic()
        old = list(itertools.takewhile(lambda frame: frame.time < trigger, frames))
        freeze.set()
        standing = []
        for frame in itertools.islice(frames, 200):  # Some may still be on their way.
            standing.append(frame)
            if sum(one.stamp == frame.stamp for one in standing) >= FROZEN_FRAMES:
                break
    assert len(old) >= 15  # Of the 25 that were taken in that second.
    assert before[0].pixels.shape == (120, 160, 3) and source.name == f"rtsp://127.0.0.1:{port}"
    freezes = FreezeDetector()
    for frame in before + old:
        freezes.see(frame)
    assert (old[-1].pixels == old[-2].pixels).all() and not freezes.is_frozen
    for frame in standing:
        freezes.see(frame)
    assert freezes.is_frozen


@pytest.mark.parametrize(
    ("login", "path", "cause"),
    [
        ("", "belt", "asks for a login"),
        ("admin:wrong@", "belt", "refuses the user or the password"),
        (f"admin:{PASSWORD}@", "other", "no stream at this path"),
        (f"admin:{PASSWORD}@", "sound", "no video"),
    ],
)
def test_a_stream_that_does_not_play_gives_the_true_cause(port, capfd, login, path, cause):
    with pytest.raises(DataError, match=cause) as caught:
        next(cameras.source(f"rtsp://{login}127.0.0.1:{port}/{path}").frames())
    assert "s3c" not in f"{caught.value} {capfd.readouterr()}"
