"""Cameras for tests: video files, and an MJPEG stream on 127.0.0.1 that can stall."""

import base64
import contextlib
import http.server
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

SAMPLES = Path(__file__).resolve().parents[1] / "format_2" / "samples"


class Stream(http.server.ThreadingHTTPServer):
    """Sends `pixels` 25 times a second to whoever gives the password, unless it is stalled."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Sender)
        self.pixels, self.is_stalled, self.is_over = (
            np.full((120, 200), 220, np.uint8),
            False,
            False,
        )
        self.clock = time.monotonic
        self.password = "s3cret-word"
        self.url = f"http://admin:{self.password}@127.0.0.1:{self.server_port}/video?key=s3cret-key"


class _Sender(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64encode(f"admin:{self.server.password}".encode()).decode()
        is_known = self.headers["Authorization"] == f"Basic {login}"
        self.send_response(200 if is_known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with contextlib.suppress(OSError):
            while is_known and not self.server.is_over:
                if not self.server.is_stalled:
                    jpeg = cv2.imencode(".jpg", self.server.pixels)[1].tobytes()
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}"
                    head += f"\r\nX-Timestamp: {self.server.clock():.3f}"
                    self.wfile.write(f"{head}\r\n\r\n".encode() + jpeg + b"\r\n")
                time.sleep(0.04)

    def log_message(self, *_):
        pass


@pytest.fixture
def stream(monkeypatch):
    monkeypatch.setattr("sip17_line.capture.cameras.STALL_SECONDS", 1.0)
    monkeypatch.setattr("sip17_line.capture.cameras._RETRY_SECONDS", 0.1)
    with Stream() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.is_over = True
        server.shutdown()


@pytest.fixture(scope="session")
def belt_with():
    """Gives a frame for `format_2/frame_fit`, with a `disc` or a `cross` at each left edge."""

    def frame(*placed):
        pixels = np.tile(cv2.imread(str(SAMPLES / "frame_empty.png")), (1, 3, 1))
        for name, left in placed:
            sample = cv2.imread(str(SAMPLES / f"frame_{name}.png"))
            x, _, width, _ = cv2.boundingRect((sample[..., 0] < 150).view(np.uint8))
            if -width < left < 200:
                pixels[:, 200 + left :][:, :width] = sample[:, x : x + width]
        return pixels[:, 200:400].copy()

    return frame


@pytest.fixture(scope="session")
def film(belt_with, tmp_path_factory):
    """Gives a video in which these parts pass close behind each other, with one stop.

    The stop is in frames. Twelve are exactly `REST_SECONDS`, where the clock's rounding decides.
    """

    def make(*names, stop=15):
        path = tmp_path_factory.mktemp("film") / "belt.avi"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (200, 120))
        for moved in np.cumsum([12] * 18 + [0] * stop + [12] * (5 * len(names))):
            writer.write(belt_with(*((name, moved - 60 * i - 60) for i, name in enumerate(names))))
        writer.release()
        return path

    return make
