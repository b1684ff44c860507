"""Cameras on HTTP, as mocks on 127.0.0.1."""

import base64
import contextlib
import hashlib
import http.server
import itertools
import logging
import socket
import threading
import urllib.request

import cv2
import numpy as np
import pytest

from sip17_line.capture import cameras, clock, web
from sip17_tfds.errors import DataError

MULTIPART = "multipart/x-mixed-replace; boundary=cut"
PASSWORD = "s3c#r@t/?:%x"


def picture(level, width=64, suffix=".jpg"):
    return cv2.imencode(suffix, np.full((48, width, 3), (level, 0, 255), np.uint8))[1].tobytes()


def part(data, headers=b""):
    return b"--cut\r\nContent-Type: image/jpeg\r\n%b\r\n%b\r\n" % (headers, data)


@pytest.fixture
def camera():
    """Gives the first frames of a server whose `answer` makes a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = server.answer(self)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

        def log_message(self, *_):
            pass

    def play(answer, count=1, login=""):
        server.answer = answer
        source = cameras.source(f"http://{login}127.0.0.1:{server.server_port}/v?key=s3cret")
        with contextlib.closing(source.frames()) as frames:
            return list(itertools.islice(frames, count))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield play
        server.shutdown()


def sending(kind, body, status=200):
    return lambda _: (status, {"Content-Type": kind}, body)


def levels(frames):
    return [round(frame.pixels[..., 0].mean(), -1) for frame in frames]


def test_a_stream_that_changes_its_size_is_not_stretched(camera):
    body = part(picture(0)) + part(picture(0, width=32))
    assert [f.picture.size for f in camera(sending(MULTIPART, body), 2)] == [(64, 48), (32, 48)]


@pytest.mark.parametrize("chunk", [1, 7, 10_000])
def test_jpegs_are_found_despite_thumbnails_wrong_lengths_and_a_broken_one(chunk):
    first, last, thumbnail = picture(10), picture(30), picture(99, width=8)
    first = first[:2] + b"\xff\xe1" + (len(thumbnail) + 2).to_bytes(2) + thumbnail + first[2:]
    body = part(first, b"Content-Length: 5\r\n") + part(picture(20)[:-9])
    body += part(last, b"X-Timestamp: 12.5\r\n")
    chunks = (body[at : at + chunk] for at in range(0, len(body), chunk))
    assert list(web._jpegs(chunks)) == [(None, first), (12.5, last)]


@pytest.mark.parametrize(("kind", "suffix"), [("image/jpeg", ".jpg"), ("image/png", ".png")])
def test_an_address_of_single_pictures_is_polled_and_gives_each_once(camera, kind, suffix):
    pictures = (picture(level, suffix=suffix) for level in (10, 10, 20, 20, 30))
    frames = camera(lambda _: (200, {"Content-Type": kind}, next(pictures)), 3)
    assert levels(frames) == [10, 20, 30]


def test_a_single_picture_that_stays_the_same_comes_again_so_that_a_freeze_shows(
    camera, monkeypatch
):
    monkeypatch.setattr(web, "_STALE_SECONDS", 0.1)
    assert levels(camera(sending("image/jpeg", picture(10)), 3)) == [10, 10, 10]


def test_other_video_is_played(camera, film, monkeypatch):
    monkeypatch.setattr(clock, "_OPENING_SECONDS", 0)  # The mock sends it all at once.
    frames = camera(sending("video/x-msvideo", film("disc").read_bytes()))
    assert frames[0].picture.size == (200, 120)


def test_compressed_video_that_changes_its_size_names_both(camera, ffmpeg, monkeypatch):
    monkeypatch.setattr(clock, "dated", lambda frames: frames)  # The mock keeps no pace.
    before, after = (
        ffmpeg(f"{size}.ts", source=f"-f lavfi -i color=gray:{size}:25:d=6").read_bytes()
        for size in ("160x120", "96x120")  # A bare belt looks the same when it is stretched.
    )
    starts = [before, before]  # The first request only asks what kind of camera it is.

    def answer(_):
        body = itertools.chain([starts.pop()] if starts else [], itertools.repeat(after))
        return 200, {"Content-Type": "video/mp2t"}, body

    with pytest.raises(DataError, match="size has changed from 160x120 to 96x120"):
        camera(answer, 100_000)
    assert camera(answer)[0].picture.size == (96, 120)


def basic(request):
    login = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
    if request.headers["Authorization"] == f"Basic {login}":
        return sending(MULTIPART, part(picture(50)))(request)
    return 401, {"WWW-Authenticate": 'Basic realm="camera"'}, b""


def digest(request):
    def md5(text):
        return hashlib.md5(text.encode()).hexdigest()

    given = request.headers.get("Authorization", "").removeprefix("Digest ")
    given = urllib.request.parse_keqv_list(urllib.request.parse_http_list(given))
    right = md5(f"{md5(f'admin:camera:{PASSWORD}')}:7:{md5(f'GET:{request.path}')}")
    if given.get("response") == right:
        return sending(MULTIPART, part(picture(50)))(request)
    return 401, {"WWW-Authenticate": 'Digest realm="camera", nonce="7"'}, b""


@pytest.mark.parametrize("answer", [basic, digest])
def test_a_password_works_as_it_is_typed_and_is_never_shown(camera, caplog, answer):
    caplog.set_level(logging.INFO)
    assert levels(camera(answer, login=f"admin:{PASSWORD}@")) == [50]
    for login, cause in ("", "asks for a login"), ("admin:s3cret@", "refuses the user"):
        with pytest.raises(DataError, match=cause) as caught:
            camera(answer, login=login)
        assert "s3c" not in f"{caught.value} {caplog.text}"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (sending("text/html; charset=utf-8", b"<img src=s>"), r"web page \(status 200, text/html"),
        (sending("application/json", b"{}"), r"status 200, application/json\) is no picture"),
        (sending("image/jpeg", b"busy"), r"status 200, image/jpeg\) is no picture"),
        (sending("image/jpeg", b""), "is no picture"),
        (sending(MULTIPART, part(b"words")), "holds no JPEG"),
        (sending(MULTIPART, part(picture(0)) * 2), "has ended the stream"),
        (sending("text/html", b"", 404), r"no stream at this path \(status 404"),
        (sending("text/html", b"", 503), "status 503"),
        (lambda _: (200, {"Content-Type": "video/mp4", "Last-Modified": "0"}, b""), "download it"),
        (lambda _: (302, {"Location": "/v"}, b""), "redirects in a circle"),
    ],
)
def test_a_reply_that_cannot_be_used_gives_the_true_cause(camera, capfd, answer, cause):
    with pytest.raises(DataError, match=cause):
        camera(answer, 3)
    assert not any(capfd.readouterr())


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_closed_port_is_named_and_the_password_is_not(capfd, scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        source = cameras.source(f"{scheme}://a:s3cret@127.0.0.1:{unused.getsockname()[1]}/s3cret")
        with pytest.raises(DataError, match="refuses the connection") as caught:
            next(source.frames())
    assert "s3cret" not in f"{source} {caught.value} {capfd.readouterr()}"


@pytest.mark.parametrize(("scheme", "cause"), [("rtsp", "speak RTSP"), ("https", "speak TLS")])
def test_the_wrong_scheme_for_a_port_is_named(stream, scheme, cause):
    with pytest.raises(DataError, match=cause):
        next(cameras.source(f"{scheme}://127.0.0.1:{stream.server_port}/").frames())
