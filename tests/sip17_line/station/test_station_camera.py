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
from sip17_line.capture.frames import Frame, Source
from sip17_line.exports import video
from sip17_line.station.core.settings import Controls
from sip17_line.station.demo import belt
from sip17_line.station.inputs import camera, continuity
from sip17_line.vision.scanner import Scanner


@pytest.fixture
def model(frame_fit):
    return frame_fit


def logged(client):
    return client.json("/v1/decisions")["decisions"][::-1]


@pytest.fixture
def patient(monkeypatch):
    """No frame is skipped, however busy the machine is."""
    monkeypatch.setattr(cameras, "MOST_DELAY", 1000)


@pytest.mark.parametrize(("stop", "third"), [(9, 0.5), (15, 0.26)], ids=["pause", "rest"])
def test_each_part_of_a_video_is_logged_once_and_its_end_is_no_alarm(
    serve, model, film, frames, eventually, patient, stop, third
):
    names = ["disc", "cross", "cross", "disc"]
    client = serve(model, camera=str(film(*names, stop=stop)))
    eventually(lambda: sum(client.json("/v1/live")["camera"].values()) >= 38 + stop - len(names))
    rows = logged(client)
    assert [row["label"] for row in rows] == [client.decide(frames(n))["label"] for n in names]
    centres = [((t + b) / 240, (left + r) / 400) for left, t, r, b in (row["box"] for row in rows)]
    # The place and the age are the first view's. A later one decides where the first two differ.
    places = np.array([(r["across"], r["along"]) for r in rows])
    assert places[::3] == pytest.approx(np.array(centres[::3]), abs=0.02)
    assert places[:, 0] == pytest.approx([across for across, _ in centres], abs=0.03)
    assert places[:, 1] == pytest.approx([0.5, 0.5, third, 0.5], abs=0.03)
    eventually(lambda: not client.json("/v1/status")["ready"])
    assert {row["source"] for row in rows} == {"camera"} and client.alarms() == []
    frame = Image.open(io.BytesIO(client.get(f"/v1/decisions/{rows[0]['id']}/image").content))
    assert frame.size == (200, 120) and np.mean(frame.crop(rows[0]["box"])) < 120


def test_a_model_of_single_parts_is_shown_and_logs_each_part_alone(
    serve, film, eventually, patient
):
    client = serve(camera=str(film("disc", "disc")))
    first, _ = eventually(lambda: len(rows := logged(client)) == 2 and rows)
    kept = client.get(f"/v1/decisions/{first['id']}/image").content
    assert max(Image.open(io.BytesIO(kept)).size) < 60 and first["box"] is None
    assert client.decide(kept)["label"] == first["label"] == "disc"


def test_a_stall_is_an_alarm_without_the_password_and_repeats_no_part(
    serve, model, stream, belt_with, eventually, caplog, capfd, patient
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
    assert "skipped" not in client.json("/v1/live")["camera"] and client.alarms() == []

    stream.is_stalled = True
    eventually(lambda: client.alarms() == ["camera"])
    standing = client.json("/v1/status")["alarms"][0]["since"]
    client = serve(model, camera=stream.url)
    status = client.json("/v1/status")
    assert ([alarm["since"] for alarm in status["alarms"]], status["ready"]) == ([standing], False)


def test_a_dark_view_and_another_frame_size_are_alarms(
    serve, model, stream, belt_with, eventually, monkeypatch
):
    monkeypatch.setattr(camera, "_BLIND_SECONDS", 0.1)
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
            shot = Frame(scene[0], taken)
            time.sleep(0.02)  # On its way, so there is always an older frame still to come.
            yield shot

    monkeypatch.setattr(cameras, "source", lambda *_: Source("test", shots))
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
    assert (failed["decision"], failed["bin"]) == ("error", 0) and failed["why"][
        "code"
    ] == "no_frame"


def test_a_trigger_waits_out_its_delay_and_is_answered_without_a_model(serve, stream):
    client = serve(None, camera=stream.url, triggered=True, trigger_delay_ms=400)
    start = time.monotonic()
    assert client.post("/v1/trigger").json()["decision"] == "error"
    assert time.monotonic() - start >= 0.4


def test_overload_skips_frames_and_says_so(serve, model, stream, eventually, monkeypatch):
    see = Scanner.see
    monkeypatch.setattr(camera, "_SKIP_SECONDS", 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(Scanner, "see", lambda *given: time.sleep(0.2) or see(*given))
        client = serve(model, camera=stream.url)
        eventually(lambda: "skipping" in client.alarms())
        assert client.json("/v1/live")["camera"]["skipped"] > 0
    eventually(lambda: "skipping" not in client.alarms())


def test_a_stream_whose_clock_stands_is_frozen_and_an_idle_belt_is_not(
    serve, model, stream, belt_with, eventually, monkeypatch
):
    monkeypatch.setattr(cameras, "_FROZEN_SECONDS", 0.1)
    stream.pixels = belt_with()
    client = serve(model, camera=stream.url)
    eventually(lambda: client.json("/v1/live")["camera"].get("empty", 0) > 25)
    assert client.json("/v1/status")["ready"]
    stream.clock = itertools.repeat(stream.clock()).__next__
    eventually(lambda: "frozen" in client.alarms() and not client.json("/v1/status")["ready"])


def test_a_close_up_model_answers_a_trigger_with_empty_or_the_part_and_names_a_new_size(
    serve, stream, belt_with, eventually
):
    stream.pixels = belt_with()
    client = serve(camera=stream.url, triggered=True, trigger_delay_ms=300)
    eventually(lambda: client.json("/v1/status")["ready"])
    assert client.tell("/v1/trigger")["outcome"] == "empty"
    stream.pixels = belt_with(("disc", 130))
    record = client.tell("/v1/trigger")
    assert record["label"] == "disc" and record["along"] == pytest.approx(0.74, abs=0.03)
    stream.pixels = belt_with()[:100]
    assert "from 200x120 to 200x100" in client.tell("/v1/trigger")["reason"]
    assert "view" in client.alarms() and not client.json("/v1/status")["ready"]


def test_a_trigger_without_a_frame_is_answered_at_its_deadline(serve, stream):
    stream.is_stalled = True
    record = serve(camera=stream.url, triggered=True, deadline_ms=30).tell("/v1/trigger")
    assert (record["decision"], record["outcome"], record["age_ms"] < 900) == (
        "error",
        "late",
        True,
    )


def test_a_part_on_which_judging_fails_is_an_error_and_so_holds_up_no_other(
    serve, model, stream, belt_with, eventually, monkeypatch
):
    def fail_once(*_, decide=video.decide):
        monkeypatch.setattr(video, "decide", decide)
        raise ZeroDivisionError

    monkeypatch.setattr(video, "decide", fail_once)
    stream.pixels = belt_with(("disc", 30), ("disc", 120))
    client = serve(model, camera=stream.url)
    rows = eventually(lambda: len(rows := logged(client)) == 2 and rows)
    assert [(row["outcome"] == "error", row["label"]) for row in rows] == [
        (True, None),
        (False, "disc"),
    ]


def test_a_part_that_rests_in_view_across_a_restart_is_an_overrun(
    serve, model, stream, belt_with, eventually, monkeypatch
):
    monkeypatch.setattr(continuity, "REPEAT_SECONDS", 1000)
    stream.pixels = belt_with(("disc", 80))
    client = serve(model, camera=stream.url)
    eventually(lambda: logged(client))
    client = serve(model, camera=stream.url, modbus="0")
    eventually(lambda: len(logged(client)) == 2 and "overrun" in client.alarms())


def test_a_time_without_frames_makes_parts_late_and_puts_them_out_of_step():
    def after(gap, interval=0.04, had_parts=True, has_parts=False):
        own = continuity.Continuity(had_run=False)
        for number in range(20):
            own.see(interval * (number - 19), had_parts)
        assert not own.doubts()
        since = own.see(gap, has_parts)
        own.see(gap + interval, has_parts)
        return since, own.doubts(), own.doubts()

    assert after(0.2) == (0.2, False, False) and after(1.5, interval=1) == (1.5, False, False)
    assert after(1.7) == (0, True, False) and after(4.5, has_parts=True) == (0, True, True)
    assert after(60, had_parts=False) == (0, False, False)


def test_the_demos_belt_moves_its_parts_past_the_camera_and_stops(monkeypatch):
    seeded = np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed=1: seeded(seed))
    controls, scanner, decided = Controls(), Scanner(), []
    for number, frame in enumerate(itertools.islice(belt.Belt(controls).source.frames(), 80)):
        controls.scene = "stopped" if number >= 50 else "normal"
        due = scanner.see(Frame(frame.pixels, number / 15, number), None)
        decided += [number for part in due if not part.views[0].found.flaw]
    assert 5 <= len(decided) <= 9 and max(decided) < 60 and scanner.found
