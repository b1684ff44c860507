"""The camera as the station's input: following, triggers, alarms and overload."""

import concurrent.futures
import io
import itertools
import threading
import time

import numpy as np
import pytest
from PIL import Image

from sip17_line.capture import cameras
from sip17_line.station import demo
from sip17_line.station.schemas import Controls
from sip17_line.vision.finder import Finder
from sip17_line.vision.lookout import Lookout


@pytest.fixture
def model(format_2):
    return format_2 / "frame_fit"


def logged(client):
    return client.json("/v1/decisions")["decisions"][::-1]


@pytest.fixture
def patient(monkeypatch):
    """No frame is skipped, however busy the machine is."""
    monkeypatch.setattr(cameras, "MOST_DELAY", 1000)


def test_each_part_of_a_video_is_logged_once_and_its_end_is_no_alarm(
    serve, model, film, frames, eventually, patient
):
    names = ["disc", "cross", "cross", "disc"]
    client = serve(model, camera=str(film(*names)))
    eventually(lambda: sum(client.json("/v1/live")["camera"].values()) >= 50 - len(names))
    rows = logged(client)
    assert [row["label"] for row in rows] == [client.decide(frames(n))["label"] for n in names]
    assert {row["source"] for row in rows} == {"camera"} and client.alarms() == []
    frame = Image.open(io.BytesIO(client.get(f"/v1/decisions/{rows[0]['id']}/image").content))
    assert frame.size == (200, 120) and np.mean(frame.crop(rows[0]["box"])) < 120


def test_a_model_of_single_parts_is_shown_and_logs_each_part_alone(
    serve, format_2, film, eventually, patient
):
    client = serve(format_2 / "fit", camera=str(film("disc", "disc")))
    first, _ = eventually(lambda: len(rows := logged(client)) == 2 and rows)
    kept = client.get(f"/v1/decisions/{first['id']}/image").content
    assert max(Image.open(io.BytesIO(kept)).size) < 60 and first["box"] is None
    assert client.decide(kept)["label"] == first["label"] == "disc"


def test_a_stall_is_an_alarm_without_the_password_and_repeats_no_part(
    serve, model, stream, belt_with, eventually, caplog, capfd
):
    stream.pixels = belt_with(("disc", 30))
    client = serve(model, camera=stream.url)
    eventually(lambda: logged(client))
    stream.is_stalled = True
    eventually(lambda: client.alarms() == ["camera"])
    pages = [
        client.get(path).text for path in ("/v1/status", "/v1/alarms", "/metrics", "/v1/teach")
    ]
    assert "127.0.0.1" in pages[0] and "s3cret" not in f"{pages} {caplog.text} {capfd.readouterr()}"
    stream.pixels, stream.is_stalled = belt_with(("disc", 30), ("cross", 120)), False
    eventually(lambda: "camera" not in client.alarms() and logged(client)[-1]["box"][0] > 100)
    assert len(logged(client)) == 2


def test_a_dark_view_and_another_frame_size_are_alarms(
    serve, model, stream, belt_with, eventually, monkeypatch
):
    monkeypatch.setattr("sip17_line.station.camera._BLIND_SECONDS", 0.1)
    stream.pixels = belt_with() // 100
    client = serve(model, camera=stream.url)
    eventually(lambda: "sees no belt" in client.get("/v1/status").text)
    stream.pixels = belt_with()
    eventually(lambda: "view" not in client.alarms())
    stream.pixels = belt_with()[:100]
    client = serve(model, camera=stream.url)
    eventually(lambda: "200x100 is not the 200x120" in client.get("/v1/status").text)
    assert logged(client) == []


def test_a_trigger_gets_a_frame_that_was_taken_after_it(
    serve, model, belt_with, frames, monkeypatch
):
    scene, is_stalled = [belt_with()], threading.Event()

    def shots():
        while not is_stalled.is_set():
            taken = time.monotonic()
            shot = cameras.Shot(scene[0], taken)
            time.sleep(0.02)  # On its way, so there is always an older frame still to come.
            yield shot

    monkeypatch.setattr(cameras, "source", lambda _: cameras.Source("test", shots))
    client = serve(model, camera="0", triggered=True)
    for name in ["disc", "cross"] * 4:
        scene[0] = belt_with((name, 80))
        record = client.post("/v1/trigger", params={"part_id": name}).json()
        assert (record["source"], record["part_id"]) == ("trigger", name)
        assert record["label"] == client.decide(frames(name))["label"]
    scene[0] = belt_with()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: client.post("/v1/trigger").json(), range(4)))
    assert {one["decision"] for one in answers} == {"empty"}
    assert len({one["id"] for one in answers}) == 4
    is_stalled.set()
    failed = client.post("/v1/trigger").json()
    assert (failed["decision"], failed["bin"]) == ("error", 0) and "No frame" in failed["reason"]


def test_a_trigger_waits_out_its_delay_and_is_answered_without_a_model(serve, stream):
    client = serve(None, camera=stream.url, triggered=True, trigger_delay_ms=400)
    start = time.monotonic()
    assert client.post("/v1/trigger").json()["decision"] == "error"
    assert time.monotonic() - start >= 0.4


def test_overload_skips_frames_and_says_so(serve, model, stream, eventually, monkeypatch):
    find = Finder.find
    monkeypatch.setattr("sip17_line.station.camera._SKIP_SECONDS", 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(Finder, "find", lambda *given: time.sleep(0.2) or find(*given))
        client = serve(model, camera=stream.url)
        eventually(lambda: "skipping" in client.alarms())
        assert client.json("/v1/live")["camera"]["skipped"] > 0
    eventually(lambda: "skipping" not in client.alarms())


def test_the_demos_belt_moves_its_parts_past_the_camera_and_stops():
    controls, lookout, decided = Controls(), Lookout(), []
    shots = demo.Belt(controls).source.shots()
    for number, shot in enumerate(itertools.islice(shots, 80)):
        controls.scene = "stopped" if number >= 50 else "normal"
        due = lookout.see(cameras.Frame(shot.pixels, number / 15, number), None)
        decided += [number for sights in due if not sights[0].found.flaw]
    assert 5 <= len(decided) <= 9 and max(decided) < 60 and lookout.found
