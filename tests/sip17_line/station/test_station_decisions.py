import base64
import csv
import datetime
import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor

import openapi_spec_validator
from prometheus_client.parser import text_string_to_metric_families

from sip17_line import Classifier
from sip17_line.reasons import Code, Reason
from sip17_line.station.core.records import Arrival

ODD = "=1+1'); DROP TABLE decisions;-- <b>螺栓</b>/#"


def test_a_body_and_a_form_get_the_classifiers_decision(serve, parts, export):
    client, path = serve(), parts("ring")[0]
    expected = Classifier.load(export).decide(path)
    form = client.post("/v1/decisions", files={"file": path.read_bytes()}, data={"part_id": ODD})
    for record in (client.decide(path), form.json()):
        assert (record["label"], record["decision"]) == ("ring", "accept")
        assert (record["score"], record["model"]) == (expected.score, expected.model)
        assert client.json(f"/v1/decisions/{record['id']}") == record
        assert client.get(f"/v1/decisions/{record['id']}/image").content == path.read_bytes()
    assert form.json()["part_id"] == ODD
    assert client.json("/v1/status")["model"] == expected.model


def test_a_retry_gets_the_first_answer_and_a_reused_id_a_new_one(serve, parts):
    client = serve()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: client.decide(parts("bar")[0], part_id="7"), range(8)))
    assert answers == [answers[0]] * 8
    assert client.decide(parts("disc")[0], part_id="7")["label"] == "disc"
    assert client.json("/v1/status")["decisions"] == 2


def test_filters_and_pages_find_each_decision_once(serve, parts):
    client = serve()
    names = ["bar", "disc", "cross"] * 5
    made = [client.decide(parts(name)[i], part_id=f"p{i}") for i, name in enumerate(names[:12])]

    def ids(**filters):
        found, before = [], {}
        while True:
            page = client.json("/v1/decisions", limit=2, **filters, **before)
            found += [record["id"] for record in page["decisions"]]
            if page["next"] is None:
                return found[::-1]
            before = {"before": page["next"]}

    assert ids() == ids(model=made[0]["model"]) == list(range(1, 13))
    assert ids(decision="reject") == [3, 6, 9, 12]
    assert ids(label="bar", decision="accept") == [1, 4, 7, 10]
    assert ids(part_id="p4") == [5]
    assert ids(label=ODD) == ids(model="other") == []
    since, until = made[3]["time"], made[8]["time"]
    assert ids(since=since, until=until) == [r["id"] for r in made if since <= r["time"] < until]


def test_csv_holds_every_match_and_no_formula(serve, parts):
    client = serve()
    client.decide(parts("bar")[0], part_id=ODD)
    for _ in range(1001):
        client.line.record(Arrival("watch"), Reason(Code.FAILED))
    rows = list(csv.DictReader(io.StringIO(client.get("/v1/decisions?format=csv").text)))
    assert [int(row["id"]) for row in rows] == list(range(1002, 0, -1))
    assert (rows[-1]["part_id"], rows[-1]["label"]) == (f"'{ODD}", "bar")
    few = client.get("/v1/decisions?limit=3", headers={"Accept": "text/csv"})
    assert len(few.text.splitlines()) == 4

    local = client.get("/v1/decisions?format=csv&limit=1&zone=Asia/Tokyo").content
    (row,) = csv.DictReader(io.StringIO(local.decode("utf-8-sig")))
    there = datetime.datetime.fromisoformat(rows[0]["time"]) + datetime.timedelta(hours=9)
    assert local.startswith(b"\xef\xbb\xbf") and row["local_time"] == f"{there:%Y-%m-%d %H:%M:%S}"
    assert row["time"].startswith(f"{there:%Y-%m-%dT%H}") and row["time"].endswith("+09:00")


def test_an_image_is_read_in_each_form_that_clients_send(serve, parts):
    client, png = serve(), parts("ring")[0].read_bytes()
    text, own = base64.b64encode(png).decode(), {"part_id": "7"}
    java = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEA"}
    requests = [
        {"json": {"image": text, "part_id": 7}},
        {"json": {"image": f"data:image/png;base64,{text}"} | own},
        {"json": {"image": base64.urlsafe_b64encode(png).decode().rstrip("=")} | own},
        {"json": {"image": {"type": "Buffer", "data": list(png)}} | own},
        {"content": b"\xef\xbb\xbf" + json.dumps({"image": text} | own).encode()},
        {"content": base64.encodebytes(png), "params": own},
        {"content": f"part_id=7&image={text}"},
        {"data": {"image": text} | own},
        {"files": {"image": (None, png), "part_id": ("blob", b"7")}},
        {"files": {"image": (None, text)}, "data": own},
        {"content": gzip.compress(png), "params": own, "headers": {"Content-Encoding": "gzip"}},
        {"content": png, "params": own, "headers": java},
    ]
    first = client.decide(png, **own)
    for request in requests:  # Each is a retry of the first only if its bytes and its id are read.
        assert client.post("/v1/decisions", **request).json() == first, request.keys()


def test_the_log_is_in_order_of_arrival_whatever_the_clock_does(serve, parts, later):
    client = serve()
    for years in (0, 0, 1, 1, 0, 0, -1, 0):
        later(years * 365 * 24 * 3600, set_clock=True)
        last = client.decide(parts("bar")[0], part_id="  padded \r" * (years < 0))

    def ids(**filters):
        return [record["id"] for record in client.json("/v1/decisions", **filters)["decisions"]]

    assert ids() == ids(label="bar") == [8, 7, 6, 5, 4, 3, 2, 1]
    assert ids(before=6, limit=3) == [5, 4, 3]
    assert ids(since=client.json("/v1/decisions/2")["time"], until=last["time"]) == [6, 5, 2]
    assert ids(part_id="padded") == ids(part_id="padded ") == [7]


def test_a_bad_upload_is_refused_in_words_and_not_logged(serve, parts):
    client, form = serve(max_image_mb=1), "multipart/form-data"
    for request, status, words in [
        ({"content": b"not an image"}, 422, "not a JPEG"),
        ({"content": parts("bar")[0].read_bytes()[:80]}, 422, "cannot be read"),
        ({"content": b""}, 422, "No image came"),
        ({"content": b"x", "params": {"part_id": "x" * 201}}, 422, "at most 200"),
        ({"files": {"a": b"x", "b": b"y"}}, 400, "Too many files"),
        ({"content": b"x", "headers": {"Content-Type": form}}, 400, "boundary"),
        ({"content": b"junk", "headers": {"Content-Type": f"{form}; boundary=a"}}, 400, "form"),
        ({"content": b'{"image": '}, 400, "JSON is malformed"),
        ({"json": {"image": [0] * 2**18, "more": [[]] * 2**16}}, 422, "not a JPEG"),
        ({"json": {"photo": "abc"}}, 422, "in base64 as `image`"),
        ({"json": {"image": ["a"]}}, 422, "neither a file nor base64"),
        (
            {"content": gzip.compress(bytes(2**21)), "headers": {"Content-Encoding": "gzip"}},
            413,
            "unpacks",
        ),
        ({"content": bytes(2**20 + 1)}, 413, "1,048,576 bytes"),
        ({"content": [bytes(2**19)] * 3}, 413, "--max_image_mb"),
    ]:
        response = client.post("/v1/decisions", **request)
        assert response.status_code == status and words in response.json()["detail"], response.text
    assert "not UTF-8" in client.post("/v1/decisions?part_id=A%E4", content=b"x").text
    assert client.json("/v1/status")["decisions"] == 0


def test_a_huge_json_list_is_refused_before_it_is_read(serve):
    body = b'{"image": [' + b"0," * 2**23 + b"0]}"
    refused = serve().post("/v1/decisions", content=body)
    assert refused.status_code == 413 and "base64" in refused.json()["detail"]


def test_bad_values_are_refused_by_name(serve):
    client = serve()
    assert client.get("/v1/decisions/5").status_code == 404
    for query in (f"/{2**63}", "?limit=0", "?since=noon", "?decision=maybe", f"?before={2**70}"):
        assert client.get(f"/v1/decisions{query}").status_code == 422
    assert "limit" in client.get("/v1/decisions?limit=0").json()["detail"]
    assert client.post("/v1/labels", content=b'{"ids": [NaN]}').status_code == 422
    assert client.post("/v1/labels", content=[bytes(2**16)] * 2).status_code == 413


def test_an_alarm_shows_in_the_status_and_the_metrics_and_clears(serve, parts):
    client = serve()
    client.feed(parts("cross"), 30)
    assert "reject_rate" in set(client.alarms()) & set(client.json("/v1/status")["watched"])
    samples = [
        s for m in text_string_to_metric_families(client.get("/metrics").text) for s in m.samples
    ]
    assert sum(s.value for s in samples if s.name == "sip17_decisions_total") == 30
    raised = [s.labels["name"] for s in samples if s.name == "sip17_alarm" and s.value]
    assert raised == client.alarms()
    client.feed(parts("bar"), 100)
    assert client.alarms() == []
    assert client.json("/v1/live")["recent"] == {"reject": 30, "accept": 100}


def test_the_description_is_valid_and_every_route_keeps_to_it(serve, parts, lenient_zip):
    client = serve()
    openapi_spec_validator.validate(client.description)
    client.decide(parts("cross")[0])
    bodies = {
        "/v1/decisions": {"content": parts("bar")[0].read_bytes()},
        "/v1/labels": {"json": {"ids": [1], "label": "cross"}},
        "/v1/labels/undo": {"json": {"ids": [2]}},
        "/v1/models": {"content": lenient_zip},
        "/v1/review/alike": {"json": {"ids": [1]}},
        "/v1/classes/rename": {"json": {"name": "bar", "to": "rod"}},
        "/v1/classes/retire": {"json": {"name": "rod"}},
        "/v1/classes/restore": {"json": {"name": "rod"}},
        "/v1/classes/bin": {"json": {"name": "disc", "bin": 7}},
        "/v1/models/normal": {"json": {"parts": []}},
        "/v1/limits": {"json": {}},
        "/v1/session": {"json": {"token": "any"}},
    }
    model, untimely = client.json("/v1/status")["model"], ("/v1/models/", "/v1/trigger")
    for path, methods in client.description["paths"].items():
        for method in () if path.startswith("/v1/teach") else methods:  # They have their own tests.
            url = path.replace("{id}", model if "models" in path else "1")
            response = client.request(
                method, url, **bodies.get(path, {}) if method == "post" else {}
            )
            is_untimely = response.status_code == 409 and path.startswith(untimely)
            assert response.is_success or is_untimely, (path, response.text)
            assert (path, method) in client.called
            client.job()
