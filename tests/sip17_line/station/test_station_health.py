"""Whether the station says that it is well, and what it does when it is not."""

import collections
import contextlib
import dataclasses
import sqlite3

import pytest

from sip17_core.errors import InputError
from sip17_line.station import database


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
    serve, format_2, frames, parts
):
    client = serve(format_2 / "frame_fit", empty_frames=10)
    client.feed([frames("empty")], 10)
    assert state(client) == ("no_parts", ["empty"])
    client.feed([frames("disc"), frames("two")])
    assert state(client) == ("running", [])
    for data in [frames("disc")[:200]] * 3 + [parts("bar")[0].read_bytes()] * 3:
        assert client.post("/v1/decisions", content=data).status_code == 422
    assert state(client) == ("no_parts", ["refused"])
    assert "48x48" in client.json("/v1/status")["alarms"][0]["cause"]

    client = serve(format_2 / "frame_fit")
    live, counts = client.json("/v1/live"), {"empty": 10, "accept": 1, "multiple": 1, "refused": 6}
    assert (
        live["frames"]
        == counts
        == sum(map(collections.Counter, live["last_hour"]), collections.Counter())
    )
    assert (live["parts"], client.alarms()) == ({"accept": 2, "reject": 1}, ["refused"])


def test_a_frozen_camera_and_cut_parts_raise_alarms(serve, format_2, frames):
    client = serve(format_2 / "frame_fit")
    client.feed([frames("disc")], 20)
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


@pytest.mark.parametrize("part", ["by_part", "decisions", "totals", "memory"])
def test_a_zeroed_page_stops_no_decision_and_is_named(serve, parts, tmp_path, part):
    serve().decide(parts("bar")[0], part_id="a")
    serve.stop()
    store = tmp_path / "state/station.sqlite"
    with contextlib.closing(sqlite3.connect(store)) as opened:
        opened.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page,) = opened.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", [part]
        ).fetchone()
    with store.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))
    client = serve()
    assert client.decide(parts("disc")[0], part_id="b")["label"] == "disc"
    assert "station.sqlite is damaged" in client.json("/v1/status")["alarms"][0]["message"]
    assert all(
        client.get(f"/v1/{path}").is_success for path in ("live", "review", "models", "decisions")
    )


def test_no_write_can_start_during_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_LOG_BYTES", 0)
    with contextlib.closing(database.Database(tmp_path / "store")) as store:
        store.remember("key", "value")
        statements, size = [], store.path.stat().st_size
        store._writer.set_trace_callback(
            lambda text: statements.append((text, store.lock._is_owned()))
        )
        store.sync()
        assert statements == [("PRAGMA wal_checkpoint(PASSIVE)", True)]
        assert store.path.stat().st_size > size


def test_the_log_keeps_its_newest_rows_and_all_that_have_a_label(serve, format_2, frames):
    client = serve(format_2 / "frame_fit")
    two, *_, last = client.feed([frames("two"), frames("two"), frames("cross"), frames("two")])
    client.label([two["parts"][1]["id"]], "ring")
    client.station.settings = dataclasses.replace(client.station.settings, keep_decisions=3)
    client.station.tick()
    kept = client.json("/v1/decisions")["decisions"]
    assert [(r["id"], len(r["parts"])) for r in kept] == [(last["id"], 2), (two["id"], 2)]
    status = client.json("/v1/status")
    assert (status["waiting"]["rejects"], status["image_bytes"]) == (1, 2 * len(frames("two")))
