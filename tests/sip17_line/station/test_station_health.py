"""Whether the station says that it is well, and what it does when it is not."""

import collections
import contextlib
import sqlite3

import pytest

from sip17_core.errors import InputError
from sip17_line.station.core import clock


def state(client):
    return client.json("/v1/status")["flow"]["state"], client.alarms()


def test_silence_is_a_state_and_an_alarm_only_past_the_users_time(serve, parts, later):
    client = serve(silence_minutes=10)
    assert state(client) == ("idle", [])
    last = client.decide(parts("bar")[0])["time"]
    assert state(client) == ("running", [])
    later(7 * 60)
    assert state(client) == ("idle", [])
    assert client.json("/v1/status")["flow"]["last_part"] >= last
    later(11 * 60)
    assert state(client) == ("idle", ["silence"])
    client = serve(silence_minutes=10)
    assert state(client) == ("idle", ["silence"])
    client.decide(parts("bar")[1])
    assert state(client) == ("running", [])


def test_every_frame_is_counted_and_a_run_without_parts_raises_an_alarm(
    serve, frame_fit, frames, parts
):
    client = serve(frame_fit, empty_frames=10)
    client.feed([frames("empty")], 10)
    assert state(client) == ("no_parts", ["empty"])
    client.feed([frames("disc"), frames("two")])
    assert state(client) == ("running", [])
    for data in [frames("disc")[:200]] * 3 + [parts("bar")[0].read_bytes()] * 3:
        assert client.post("/v1/decisions", content=data).status_code == 422
    assert state(client) == ("no_parts", ["refused"])
    assert "48x48" in client.json("/v1/status")["alarms"][0]["cause"]

    client = serve(frame_fit)
    live, counts = client.json("/v1/live"), {"empty": 10, "accept": 1, "multiple": 1, "refused": 6}
    assert (
        live["frames"]
        == counts
        == sum(map(collections.Counter, live["last_hour"]), collections.Counter())
    )
    assert (live["parts"], client.alarms()) == ({"accept": 2, "reject": 1}, ["refused"])


def test_a_frozen_camera_and_cut_parts_raise_alarms(serve, frame_fit, frames):
    client = serve(frame_fit)
    client.feed([frames("disc")], 21)
    assert client.alarms() == ["frozen"]
    client.feed([frames("cut")] * 3 + [frames("disc")], 40)
    assert "framing" in client.alarms() and "frozen" not in client.alarms()


def test_alarms_outlive_a_restart_say_when_they_recover_and_leave_a_history(serve, parts):
    client = serve()
    client.feed(parts("cross"), 30)
    standing = client.json("/v1/status")["alarms"]
    assert standing[0]["cause"].startswith("The cause is not known")
    client = serve()
    assert client.json("/v1/status")["alarms"] == standing
    client.feed(parts("bar"), 20)
    (alarm,) = client.json("/v1/status")["alarms"]
    assert (alarm["recovering"], alarm["since"]) == (True, standing[0]["since"])
    client.feed(parts("bar"), 80)
    (past,) = serve().json("/v1/alarms")
    assert past["until"] > past["since"] and past["cause"] == standing[0]["cause"]


def test_a_deleted_store_raises_an_alarm_and_a_lost_one_stops_the_start(serve, parts, tmp_path):
    client = serve()
    client.decide(parts("bar")[0])
    for path in tmp_path.glob("state/station.sqlite*"):
        path.unlink()
    record = client.decide(parts("bar")[1], part_id="a")
    assert (record["id"], record["label"], client.alarms()) == (None, "bar", ["store", "recording"])
    for _ in range(2):
        with pytest.raises(InputError, match="missing or empty"):
            serve()
        (tmp_path / "state/station.sqlite").touch()


@pytest.mark.parametrize("part", ["by_part", "decisions", "totals", "memory", "classes"])
def test_a_damaged_store_is_named_and_never_written_to(serve, parts, tmp_path, part):
    serve().decide(parts("bar")[0], part_id="a")
    serve.stop()
    store = tmp_path / "state/station.sqlite"
    with contextlib.closing(sqlite3.connect(store)) as opened:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (page,) = opened.execute(query, [part]).fetchone()
    with store.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))
    before = store.read_bytes()
    if part == "classes":  # No part may go to a bin that is only guessed.
        with pytest.raises(InputError, match=r"damaged.*sip17 restore"):
            serve()
    else:
        client = serve()
        record = client.decide(parts("disc")[0], part_id="b")
        assert (record["id"], record["label"], record["bin"]) == (None, "disc", 2)
        assert "station.sqlite is damaged" in client.json("/v1/status")["alarms"][0]["message"]
        assert all(
            client.get(f"/v1/{p}").is_success for p in ("live", "review", "models", "report")
        )
        assert client.post("/v1/classes/retire", json={"name": "bar"}).status_code == 507
        serve.stop()
    assert store.read_bytes() == before


def test_a_clock_that_is_set_back_changes_no_duration(serve, parts, later, eventually):
    client = serve(silence_minutes=0.005)
    client.decide(parts("bar")[0])
    later(-3600, set_clock=True)
    eventually(lambda: client.alarms() == ["silence"])
    later(-7200, set_clock=True)
    client.decide(parts("bar")[1])
    (past, *_) = (a for a in client.json("/v1/alarms") if a["until"])
    assert 0 <= clock.milliseconds(past["until"]) - clock.milliseconds(past["since"]) < 60_000


def test_a_stop_with_a_full_disk_leaves_a_gap_in_the_report(serve, parts, full_disk):
    serve().decide(parts("bar")[0])
    client = serve()
    assert client.json("/v1/report")["alarms"] == []
    with full_disk(client):
        lost = client.decide(parts("bar")[1])
        serve.stop()
    (gap,) = serve().json("/v1/report")["alarms"]
    assert "gap" in gap["what"] and gap["since"] <= lost["time"] <= gap["until"]


def test_the_log_keeps_its_newest_rows_and_all_that_have_a_label(
    serve, frame_fit, frames, eventually
):
    client = serve(frame_fit)
    two, *_, last = client.feed([frames("two"), frames("two"), frames("cross"), frames("two")])
    client.label([two["parts"][1]["id"]], "ring")
    client.store.journal.keep = 3
    kept = eventually(lambda: len(found := client.json("/v1/decisions")["decisions"]) < 4 and found)
    assert [(r["id"], len(r["parts"])) for r in kept] == [(last["id"], 2), (two["id"], 2)]
    status = client.json("/v1/status")
    assert (status["waiting"]["rejects"], status["image_bytes"]) == (1, 2 * len(frames("two")))
