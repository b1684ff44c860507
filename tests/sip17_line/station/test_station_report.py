"""The shift report, and a station that has no model yet."""

import csv
import io

import pytest

from sip17_line.exports.drift import Alarm
from sip17_line.station.core import clock


def test_the_report_sums_up_its_period_alone(serve, parts, later, lenient_zip):
    client, start = serve(audit_share=1), clock.now()
    first = client.json("/v1/status")["model"]
    client.feed(parts("ring"), 4)
    later(600)
    since = clock.iso(clock.now())
    own = client.feed([*parts("bar")[:3], parts("disc")[0], parts("cross")[0]])
    client.post("/v1/decisions", content=b"no image")
    client.label([1, own[0]["id"]], "disc")
    client.label([own[1]["id"], own[2]["id"]], "bar")
    client.tell("/v1/classes/rename", name="bar", to="=rod")
    client.line.set_alarms("test", [Alarm("watch", "The folder is gone", "")])
    client.alarms()
    later(690)
    client.feed(parts("disc"), 1)  # After too short a time to be a stop.
    later(1200)
    client.line.set_alarms("test", [])
    client.post("/v1/models", content=lenient_zip)
    client.tell(f"/v1/models/{client.job()['model']}/activate")
    later(1290)
    client.feed(parts("disc"), 1)

    found = client.json("/v1/report", since=since)
    assert found["classes"]["=rod"]["accept"] == found["classes"]["disc"]["accept"] == 3
    assert sum(sum(counts.values()) for counts in found["classes"].values()) == 7
    assert found["frames"] == {"refused": 1}
    assert (found["error"]["count"], found["error"]["of"]) == (1, 3)
    slack = (clock.now() - start) / 1000 - 1290 + 0.01  # What the test itself has taken.
    (alarm,) = (each for each in found["alarms"] if each["what"] == "The folder is gone")
    assert [s["seconds"] for s in (alarm, *found["stops"])] == pytest.approx([600, 600], abs=slack)
    assert [change["version"] for change in found["models"]] == [1, 2]
    assert found["models"][0]["model"] == first and found["missing_before"] is None

    early = client.json("/v1/report", since=clock.iso(start), until=since)
    assert early["classes"] == {"ring": {"accept": 4}} and not early["alarms"]
    assert [(stop["until"], len(early["models"])) for stop in early["stops"]] == [(since, 1)]

    late = clock.iso(clock.milliseconds(found["stops"][0]["until"]) - 85_000)
    assert [stop["seconds"] for stop in client.json("/v1/report", since=late)["stops"]] == [85]

    text = client.get("/v1/report", params={"since": since, "format": "csv", "zone": "Asia/Tokyo"})
    rows = list(csv.DictReader(io.StringIO(text.content.decode("utf-8-sig"))))
    assert ["parts", "'=rod", "accept", "3"] in [[*row.values()][:4] for row in rows]
    (stop,) = (row for row in rows if row["section"] == "stop")
    assert stop["from"].endswith("+09:00")
    assert float(stop["seconds"]) == found["stops"][0]["seconds"]
    assert client.get("/v1/report", params={"since": "9999-01-01T00:00"}).status_code == 422
    assert client.get("/v1/report?since=0001-01-01T00:00&until=9999-01-01T00:00").is_success


def test_the_report_says_when_the_log_no_longer_holds_the_period(serve, parts):
    client = serve(keep_decisions=3)
    records = client.feed(parts("bar"), 5)
    assert client.json("/v1/report")["missing_before"] == records[2]["time"]


def test_without_a_model_all_answers_and_an_upload_can_go_live(serve, parts, lenient_zip):
    client, sights = serve(None), []
    client.inspector.onlookers.append(lambda arrival, *_: sights.append(arrival.data))
    records = [client.decide(path) for path in parts("bar")[:6]]
    assert {(r["decision"], r["bin"], r["model"]) for r in records} == {("error", 0, None)}
    assert sights == [p.read_bytes() for p in parts("bar")[:6]]
    assert client.json("/v1/status")["model"] is None and client.alarms() == []
    for path, methods in client.description["paths"].items():
        if "get" in methods and "{id}" not in path:
            assert client.get(path).status_code in (200, 404, 409), path
    assert "Teach" in client.post("/v1/models/update").json()["detail"]

    client.post("/v1/models", content=lenient_zip)
    client.tell(f"/v1/models/{client.job()['model']}/activate")
    client = serve(None)  # It keeps that model without being given one.
    assert client.decide(parts("bar")[0])["bin"] == 1
