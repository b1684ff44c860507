"""Naming a camera and keeping it running: a file, a stream, USB, and a simulated GenTL producer."""

import contextlib
import itertools
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from sip17_core.errors import UsageError
from sip17_line.capture import addresses, cameras, genicam
from sip17_line.capture.cameras import Camera
from sip17_line.capture.frames import MOST_DELAY, Frame, Source
from sip17_tfds.errors import DataError

PIXELS = np.full((4, 4), 99, np.uint8)


def wait_for(test):
    deadline = time.monotonic() + 30
    while not (result := test()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def running(source):
    camera, stop = Camera(source), threading.Event()
    thread = threading.Thread(target=camera.run, args=[stop], daemon=True)
    thread.start()
    try:
        yield camera
    finally:
        stop.set()
        thread.join(30)


def first(text, size=None):
    with contextlib.closing(cameras.source(text, size).frames()) as frames:
        return next(frames)


def test_a_file_is_played_once_and_never_ahead_of_its_own_rate(film, monkeypatch):
    monkeypatch.setattr(cameras, "MOST_DELAY", 1000)
    frames, start = [], time.monotonic()
    with running(cameras.source(str(film("disc")))) as camera:
        while (frame := camera.take(0.1)) or not camera.has_ended:
            frames += [frame] if frame else []
            assert not frame or start <= frame.time <= time.monotonic()
    assert len(frames) + camera.skipped == frames[-1].number + 1 == 38 and not camera.fault
    seconds = (frames[-1].number - frames[0].number) / 30
    assert frames[-1].time - frames[0].time == pytest.approx(seconds, abs=0.002)


def test_a_stream_that_stalls_is_a_fault_and_is_picked_up_again(stream, capfd):
    stream.pixels = np.full((120, 200, 3), (250, 120, 10), np.uint8)
    with running(cameras.source(stream.url)) as camera:
        assert np.allclose(camera.take(30).picture.getpixel((9, 9)), (10, 120, 250), atol=4)
        stream.is_stalled = True
        assert "stalled" in wait_for(lambda: camera.fault)
        stream.pixels, stream.is_stalled = np.zeros((120, 200, 3), np.uint8), False
        wait_for(lambda: not camera.newest.pixels.any() and not camera.fault)
        assert not camera.lost
    assert "s3cret" not in f"{camera.name} {capfd.readouterr()}"


def test_a_driver_that_crashes_is_a_fault_and_can_be_run_again():
    stop, attempts = threading.Event(), itertools.count()

    def frames():
        if not next(attempts):
            raise KeyError("s3cret")
        yield Frame(PIXELS, time.monotonic(), 7)
        yield Frame(PIXELS, time.monotonic(), 10)
        stop.set()
        yield Frame(PIXELS, time.monotonic(), 11)

    camera = Camera(Source("test", frames))
    with pytest.raises(KeyError):
        camera.run(stop)
    assert camera.fault == "its driver failed with KeyError"
    camera.run(stop)
    assert not camera.fault and (camera.lost, camera.skipped) == (2, 0)


@pytest.mark.parametrize(
    ("text", "login", "url"),
    [
        ("rtsp://cam/live", None, "rtsp://cam:554/live"),
        ("RTSP://admin:a#b@cam:8554/x y", ("admin", "a#b"), "rtsp://cam:8554/x%20y"),
        ("rtsp://admin:a%23b@cam", ("admin", "a#b"), "rtsp://cam:554"),
        ("rtsp://admin:p@ss:w/ö?rd@cam/1", ("admin", "p@ss:w/ö?rd"), "rtsp://cam:554/1"),
        ("http://admin:12/3@x/@192.0.2.7/v", ("admin", "12/3@x/"), "http://192.0.2.7:80/v"),
        ("http://admin:80#x@[::1]:81/", ("admin", "80#x"), "http://[::1]:81/"),
        ("http://cam/v?user=a@b.example", None, "http://cam:80/v?user=a@b.example"),
        ("http://relay?s=rtsp://a@192.0.2.7", None, "http://relay:80?s=rtsp://a@192.0.2.7"),
    ],
)
def test_a_password_is_taken_as_it_is_typed(text, login, url):
    address = addresses.parse(text)
    assert (address.login, address.url()) == (login, url)
    assert addresses.parse(address.url(with_login=True)).login == login


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:s3cret@camera:554/live",
        "RTSP://admin:a@s3cret/x#y@camera:554",
        "rtsp://admin:s3cret?@camera:554",
        "rtsp://camera:554/user=admin&password=s3cret&channel=1",
        "rtsp://camera:554/user=admin&password=a@s3cret&channel=1",
        "http://camera:554/video.cgi?pwd=a@s3cret",
        "rstp://admin:s3cret@camera:554",
        "admin:s3cret@camera:554/live?pwd=s3cret",
    ],
)
def test_no_way_of_writing_a_password_reaches_a_name_or_an_error(address):
    try:
        said = cameras.source(address).name
    except UsageError as error:
        said = str(error)
    assert "s3cret" not in said


def test_what_is_no_camera_is_refused_at_once(tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    for text, reason in {
        str(tmp_path / "notes.mp4"): "not a video",
        str(tmp_path / "absent.mp4"): "is no file or kind of camera",
        "rtsp://camera:99999": "is no file or kind of camera",
        str(tmp_path / "absent.cti"): "does not exist",
    }.items():
        with pytest.raises(UsageError, match=reason):
            cameras.source(text)


class UsbCamera:
    """Stands in for OpenCV's capture of a camera with two sizes, whose driver is stuck."""

    def __init__(self, *_):
        self.asked, self.count = {}, 0
        self.set, self.release = self.asked.__setitem__, self.asked.clear
        self.isOpened, self.get = lambda: True, lambda _: 5.0 * self.count

    def read(self):
        time.sleep(0.005)
        self.count += 1
        width, height = self.asked[cv2.CAP_PROP_FRAME_WIDTH], self.asked[cv2.CAP_PROP_FRAME_HEIGHT]
        shape = (720, 1280) if (width, height) == (1280, 720) else (480, 640)
        return True, np.full((*shape, 3), 99, np.uint8)


def test_a_usb_camera_is_asked_for_a_size_and_both_are_named_if_it_lacks_it(monkeypatch, caplog):
    monkeypatch.setattr(cv2, "VideoCapture", UsbCamera)
    assert first("2", (1280, 720)).picture.size == (1280, 720) and not caplog.text
    assert first("2", (800, 600)).picture.size == (640, 480)
    assert "800x600" in caplog.text and "640x480" in caplog.text


def test_a_usb_camera_that_repeats_its_picture_is_frozen_though_its_clock_runs(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", UsbCamera)
    monkeypatch.setattr(cameras, "_FROZEN_SECONDS", 0.1)
    with running(cameras.source("2")) as camera:
        wait_for(lambda: camera.is_frozen)


def test_a_usb_camera_is_asked_for_by_its_number_and_its_absence_is_named(monkeypatch):
    asked, capture = [], cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda what, *_: asked.append(what) or capture())
    with pytest.raises(DataError, match="not plugged in"):
        first("987")
    assert asked == [987]


def test_a_taker_that_falls_behind_gets_recent_frames_and_the_others_are_counted():
    camera, taken, start = Camera(cameras.source("0")), [], time.monotonic()  # It is never run.
    for number in range(300):  # Four frames come in the time that one takes.
        camera._hold(Frame(PIXELS, start + number / 30, number), start + number / 30)
        if number % 4 == 3:
            taken.append((number, camera.take(0).number))
    assert max(newest - own for newest, own in taken) / 30 <= MOST_DELAY
    assert camera.skipped == taken[-1][1] + 1 - len(taken)
    assert max(np.diff([own for _, own in taken[10:]])) <= 5


def test_the_rush_after_an_outage_does_not_count_as_skipped():
    camera, start, taken = Camera(cameras.source("0")), time.monotonic(), 0
    for number in range(300):  # Frames 100 to 160 are held up, and come at once.
        arrival = start + (160 if 100 <= number < 160 else number) / 30
        camera._hold(Frame(PIXELS, start + number / 30, number), arrival)
        if not 100 <= number < 160:
            taken += bool(camera.take(0))
    assert taken == 240 and camera.take(0).number > 280 and camera.skipped == 0


def test_the_simulated_genicam_camera_is_chosen_by_its_serial_number(tmp_path):
    producer = Path(pytest.importorskip("genicam").__file__).with_name("viky.cti")
    with pytest.raises(DataError, match="'0', '1', '2'; name one"):
        first(str(producer))
    for serial, channel in ("0", 0), ("2", 2):  # The first draws a red ball, and the third a blue.
        pixels = np.asarray(first(f"{producer}#{serial}").picture)
        assert pixels.shape == (400, 400, 3) and pixels.mean(axis=(0, 1)).argmax() == channel
    (tmp_path / "notes.cti").write_text("no library")
    with pytest.raises(DataError, match="no GenTL producer"):
        first(str(tmp_path / "notes.cti"))


@pytest.mark.parametrize(
    ("name", "values", "bgr"),
    [
        ("Mono12", [[4095, 4095], [4095, 4095]], 255),
        ("RGB8", [[200, 0, 0] * 2] * 2, (0, 0, 200)),
        ("BGRa8", [[200, 0, 0, 9] * 2] * 2, (200, 0, 0)),
        ("BayerRG8", [[200, 0], [0, 0]], (0, 0, 200)),
        ("BayerGB10", [[0, 800], [0, 0]], (200, 0, 0)),
    ],
)
def test_genicam_pixel_formats_give_their_colour(name, values, bgr):
    pixels = genicam.to_bgr(np.tile(np.array(values, np.uint16), (4, 4)).ravel(), name, 8, 8)
    assert (pixels[4, 4] == bgr).all()
    with pytest.raises(DataError, match="set it to Mono8"):
        genicam.to_bgr(pixels, "Coord3D_C16", 8, 8)
