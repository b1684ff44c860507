"""Sources of frames: files, a stream that the test serves, and the simulated GenTL producer."""

import csv
import io
import socket
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from sip17_core.errors import UsageError
from sip17_line import Classifier
from sip17_line.capture import cameras, genicam
from sip17_line.capture.cameras import Camera
from sip17_tfds.errors import DataError

FORMAT_2 = Path(__file__).resolve().parents[2] / "format_2"


def wait_for(test):
    deadline = time.monotonic() + 30
    while not (result := test()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


def test_a_file_is_played_once_and_never_ahead_of_its_own_rate(film, monkeypatch):
    monkeypatch.setattr(cameras, "MOST_DELAY", 1000)
    frames, start = [], time.monotonic()
    with Camera(cameras.source(str(film("disc")))) as camera:
        while (frame := camera.take(0.1)) or not camera.has_ended:
            frames += [frame] if frame else []
            assert not frame or start <= frame.time <= time.monotonic()
    assert len(frames) + camera.skipped == frames[-1].number + 1 == 35 and not camera.fault
    seconds = (frames[-1].number - frames[0].number) / 30
    assert frames[-1].time - frames[0].time == pytest.approx(seconds, abs=0.002)


def test_a_stream_that_stalls_is_a_fault_and_is_picked_up_again(stream, capfd):
    stream.pixels = np.full((120, 200, 3), (250, 120, 10), np.uint8)
    with Camera(cameras.source(stream.url)) as camera:
        assert np.allclose(camera.take(30).picture.getpixel((9, 9)), (10, 120, 250), atol=4)
        stream.is_stalled = True
        assert "stalled" in wait_for(lambda: camera.fault)
        wait_for(lambda: "unplugged" in camera.fault)  # The connection has been given up.
        stream.pixels, stream.is_stalled = np.zeros((120, 200, 3), np.uint8), False
        wait_for(lambda: not camera.newest.pixels.any() and not camera.fault)
    assert "s3cret" not in f"{camera.name} {capfd.readouterr()}"


@pytest.mark.parametrize("is_served", [True, False])
def test_a_refusal_names_no_password(stream, capfd, is_served):
    stream.password = "another"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"rtsp://admin:s3cret@127.0.0.1:{unused.getsockname()[1]}/s3cret"
        source = cameras.source(stream.url if is_served else closed)
        with Camera(source) as camera:
            assert "refuses" in wait_for(lambda: camera.fault)
    assert "s3cret" not in f"{source} {camera.fault} {capfd.readouterr()}"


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
        str(tmp_path / "absent.cti"): "does not exist",
    }.items():
        with pytest.raises(UsageError, match=reason):
            cameras.source(text)


def test_a_usb_camera_is_asked_for_by_its_number_and_its_absence_is_a_fault(monkeypatch):
    asked, capture = [], cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda what, *_: asked.append(what) or capture())
    with Camera(cameras.source("2")) as camera:
        assert "not plugged in" in wait_for(lambda: camera.fault)
    assert asked[0] == 2


def test_a_taker_that_falls_behind_gets_recent_frames_and_the_others_are_counted():
    pixels = np.zeros((4, 4), np.uint8)

    camera = Camera(cameras.source("0"))  # It is never started.
    taken = []
    for number in range(300):  # Four frames come in the time that one takes.
        camera._hold(cameras.Frame(pixels, number / 30, number))
        if number % 4 == 3:
            taken.append((number, camera.take(0).number))
    assert max(newest - own for newest, own in taken) / 30 <= cameras.MOST_DELAY
    assert camera.skipped == taken[-1][1] + 1 - len(taken)
    assert max(np.diff([own for _, own in taken[10:]])) <= 5


def test_the_simulated_genicam_camera_is_chosen_by_its_serial_number():
    producer = Path(pytest.importorskip("genicam").__file__).with_name("viky.cti")
    with Camera(cameras.source(str(producer))) as camera:
        assert "'0', '1', '2'; name one" in wait_for(lambda: camera.fault)
    for serial, channel in ("0", 0), ("2", 2):  # The first draws a red ball, and the third a blue.
        with Camera(cameras.source(f"{producer}#{serial}")) as camera:
            pixels = np.asarray(camera.take(30).picture)
        assert pixels.shape == (400, 400, 3) and pixels.mean(axis=(0, 1)).argmax() == channel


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


def test_predict_gives_a_row_for_each_part_of_a_video(sip17, film, tmp_path):
    names = ["disc", "cross", "disc"]
    path, model = film(*names), f"--model_dir={FORMAT_2 / 'frame_fit'}"
    boxes = f"--boxes_dir={tmp_path / 'boxes'}"
    (tmp_path / "broken.mp4").write_text("no video")
    status, out, _ = sip17("predict", model, path, tmp_path / "broken.mp4", boxes)
    *rows, broken = csv.DictReader(io.StringIO(out))
    assert status == 2 and "not a video" in broken["reason"]
    stills = [FORMAT_2 / "samples" / f"frame_{name}.png" for name in names]
    labels = [one.label for one in Classifier.load(FORMAT_2 / "frame_fit").predict(stills)]
    assert [row["label"] for row in rows] == labels and len(set(labels)) == 2
    times = [float(row["path"].removeprefix(f"{path}#t=")) for row in rows]
    assert times == sorted(times) and times[0] < times[-1] < 50 / 30
    assert len([*tmp_path.glob("boxes/*_belt.jpg")]) == 3


def test_an_export_for_photos_of_single_parts_takes_a_video_too(sip17, film, tmp_path):
    names, review = ["disc"] * 8 + ["cross"], f"--review_dir={tmp_path}"
    status, out, _ = sip17("predict", f"--model_dir={FORMAT_2 / 'fit'}", film(*names), review)
    *discs, cross = rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0 and [row["label"] for row in discs] == names[:-1]
    kept = [*tmp_path.glob("unlabelled/*.jpg")]
    assert cross["decision"] == "reject" and len(kept) == [r["decision"] for r in rows].count(
        "reject"
    )


def test_a_video_that_breaks_off_says_so_after_its_parts(sip17, film):
    path = film(*["disc"] * 12)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    status, out, _ = sip17("predict", f"--model_dir={FORMAT_2 / 'frame_fit'}", path)
    first, *_, last = csv.DictReader(io.StringIO(out))
    assert status == 2 and first["label"] == "disc" and "breaks off" in last["reason"]
