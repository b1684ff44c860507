"""The PLC stays in step with the parts through delays, restarts and a camera's faults."""

import contextlib
import threading
import time

import pytest

from sip17_line.capture import cameras
from sip17_line.station import camera, handshake, log, watch
from sip17_line.station.handshake import STATUS, Control, Handshake, Status
from sip17_line.station.inputs import Frame
from sip17_line.station.settings import Settings
from sip17_line.station.station import Station
from sip17_line.station.teach import Teacher


@pytest.fixture
def start(tmp_path, format_2, monkeypatch):
    """Gives a station without servers, whose camera shows `scene[0]`. A second call restarts it."""
    monkeypatch.setattr(handshake, "GONE_SECONDS", 1000)
    with contextlib.ExitStack() as stack:

        def start_(scene=None, may_repeat=False, **flags):
            def shots():
                while not stop.wait(0.02):
                    if (pixels := scene[0]) is not None:
                        yield cameras.Shot(pixels, time.monotonic())

            stack.close()
            settings = Settings(state_dir=str(tmp_path), audit_share=0, **flags)
            station, stop = Station(settings, format_2 / "frame_fit"), threading.Event()
            station.buffer = Handshake(station)
            stack.callback(station.close)
            stack.callback(station.buffer.attend)
            if scene:
                source = cameras.Source("test", shots, may_repeat=may_repeat)
                judge = camera.CameraInput(station, source, Teacher(station))
                (thread := threading.Thread(target=judge.run, args=[stop])).start()
                stack.callback(thread.join)
                stack.callback(stop.set)
            return station, station.buffer

        yield start_


def status(plc):
    return Status(plc.read()[STATUS])


def logged(station, *names):
    station.buffer.attend()
    return [[row[name] for name in names] for row in station.log.find(log.Filter(), 99)[::-1]]


def alarms(station):
    return [alarm.name for alarm in station.alarms.standing()]


@pytest.mark.parametrize("name", ["disc", "two"])
def test_a_result_that_waits_past_its_deadline_is_told_and_logged_as_late(start, frames, name):
    station, plc = start(deadline_ms=600_000)
    first, second = (station.decide(Frame("http", frames(each))) for each in ("disc", name))
    assert plc.read()[-2:] == [first["bin"], 1] and first["bin"] and not second["late"]
    object.__setattr__(station.settings, "deadline_ms", 1e-6)
    assert plc.read()[-2:] == [first["bin"], 1]  # What it has been told once stays.
    plc.write(Control.RESULT_ACK)
    plc.write(0)
    assert plc.read()[-2:] == [0, 6]
    plc.write(Control.RESULT_ACK)
    told = [[first["bin"], False, "taken"], [0, True, "taken"]]
    assert logged(station, "bin", "late", "plc") == told
    late = station.log.find(log.Filter(decision="late", parts=True), 9)
    counted = "SELECT sum(count) FROM minutes WHERE outcome = ?"
    assert len(late) == station.database.value(counted, "late") == (len(second["parts"]) or 1)
    assert station.database.value(counted, "accept") == 1


def test_an_ack_that_is_held_across_a_restart_takes_nothing(start, frames):
    for control in ([2], [2, 2]):
        station, plc = start()
        station.decide(Frame("http", frames("disc")))
        for value in control:
            plc.read()
            plc.write(value)
    assert logged(station, "plc") == [["taken"], ["queued"]]
    plc.write(0)
    assert Status.RESULT_VALID in status(plc)
    plc.write(Control.RESULT_ACK)
    assert logged(station, "plc") == [["taken"], ["taken"]]


@pytest.mark.parametrize("count", [2, 14])
def test_what_waits_at_a_stop_is_logged_as_overrun(start, monkeypatch, count):
    monkeypatch.setattr(log, "_TRAILING", 3)
    station, _ = start()
    for _ in range(count):
        station.record_error(Frame("watch"), "damaged")
    assert logged(start()[0], "plc") == [["overrun"]] * count


@pytest.mark.parametrize("triggered", [False, True])
def test_ready_waits_for_frames_that_can_be_judged(start, belt_with, eventually, triggered):
    station, plc = start(scene := [None], may_repeat=True, triggered=triggered)
    assert Status.READY not in status(plc)
    scene[0] = belt_with()
    eventually(lambda: Status.READY in status(plc))
    scene[0] = belt_with()[:100]
    eventually(lambda: Status.READY not in status(plc))
    assert station.activity.live()["frames"]["refused"] > 0


def test_a_trigger_without_a_frame_is_answered_at_its_deadline(start, monkeypatch):
    monkeypatch.setattr(cameras, "OPEN_SECONDS", 1000)  # So the camera is never given up.
    station, plc = start([None], triggered=True, deadline_ms=30)
    assert station.trigger().result(20)["late"] and plc.read()[-2:] == [0, 6]


@pytest.mark.parametrize("may_repeat", [False, True])
def test_the_same_picture_is_an_alarm_unless_compressed(
    start, belt_with, eventually, monkeypatch, may_repeat
):
    monkeypatch.setattr(camera, "_FROZEN_FRAMES", 4)
    monkeypatch.setattr(camera, "_FROZEN_SECONDS", 0)
    station, plc = start([belt_with()], may_repeat)
    eventually(lambda: station.activity.live()["camera"]["empty"] > 5)
    assert ("frozen" in alarms(station)) != may_repeat == (Status.READY in status(plc))


def test_a_part_that_rests_in_view_across_a_restart_sets_overrun(
    start, belt_with, eventually, monkeypatch
):
    monkeypatch.setattr(camera, "_REPEAT_SECONDS", 1000)
    for is_repeat in (False, True):
        _, plc = start([belt_with(("disc", 80))], may_repeat=True)
        eventually(lambda plc=plc: Status.RESULT_VALID in status(plc))
        assert (Status.OVERRUN in status(plc)) == is_repeat
        plc.write(Control.RESULT_ACK)
        plc.write(0)


def test_a_files_deadline_starts_when_it_has_settled(start, frames, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 1000)
    path = tmp_path_factory.mktemp("watched").resolve() / "a.png"
    path.write_bytes(frames("disc"))
    station, _ = start(watch=str(path.parent), deadline_ms=600_000)
    watcher, real = watch.Watcher(station), time.monotonic
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: real() - 1000)
        watcher._notice(path)
    watcher._attend(path)
    assert logged(station, "decision", "late") == [["accept", False]]


def test_updates_build_on_what_led_to_the_live_version(start, format_2, old_export):
    station, _ = start()
    versions, given = station.versions, station.versions.live
    update = versions.add(old_export, "update")
    station.activate(update.id)
    upload = versions.add(format_2 / "fit", "upload")
    for live, source in ((upload, upload), (update, given), (upload, upload), (given, given)):
        station.activate(live.id)
        assert versions.source().sha256 == source.manifest.sha256
