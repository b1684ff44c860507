import contextlib
import os
import resource
import select
import socket
import subprocess
import sys
import threading

import httpx
import psutil
import pytest

from sip17_core.errors import UsageError
from sip17_line.station import server
from sip17_line.station.core import settings
from sip17_line.station.web import connections, guard

TOKEN = "correct-horse"
# As on a line PC: what only training needs cannot be imported.
LINE_PC = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "tensorflow_datasets", "sklearn", "matplotlib"]))
from sip17_launch.main import command
command()
"""


@pytest.fixture
def process(tmp_path, export, connect):
    """Starts `sip17 serve` as a process of its own, and gives it with a client."""
    started = []

    def start(*more):
        flags = [f"--model_dir={export}", f"--state_dir={tmp_path}/state", "--port=0", *more]
        command = [sys.executable, "-c", LINE_PC, "serve", *flags]
        environment = os.environ | {"SIP17_TOKEN": TOKEN}
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
        return started[-1], connect(started[-1].stdout.readline().split()[-1].decode(), TOKEN)

    yield start
    for running in started:
        running.kill()
        running.communicate()


def test_what_was_answered_survives_a_kill_and_a_full_disk_stops_no_decision(
    process, parts, photos, eventually
):
    running, client = process(f"--photos={photos}")
    answered, labelled = [], []

    def work():
        with pytest.raises(httpx.TransportError):
            for _ in range(20000):
                answered.append(client.decide(parts("cross")[0]))
                labelled.extend(client.label([answered[-1]["id"]], "cross")["ids"])

    thread = threading.Thread(target=work)
    thread.start()
    eventually(lambda: len(labelled) > 20)
    client.tell("/v1/models/update")
    (fit,) = eventually(psutil.Process(running.pid).children)
    eventually(lambda: fit.nice() >= 10)
    running.kill()
    thread.join()
    running.wait()
    with contextlib.suppress(psutil.NoSuchProcess):
        eventually(lambda: fit.status() == psutil.STATUS_ZOMBIE, 10)

    running, client = process()
    assert client.job()["message"].startswith("Interrupted; the live model is unchanged.")
    stored = {r["id"]: r for r in client.json("/v1/decisions", limit=1000)["decisions"]}
    assert [stored[record["id"]] | {"review": None} for record in answered] == answered
    assert {stored[id_]["review"]["label"] for id_ in labelled} == {"cross"}

    resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    record = client.decide(parts("bar")[0], part_id="full")
    assert (record["id"], record["label"], record["decision"]) == (None, "bar", "accept")
    assert ("recording" in client.alarms(), client.json("/v1/status")["recording"]) == (True, False)
    large = {"image": parts("bar")[0].read_bytes() + bytes(2**21)}
    assert client.post("/v1/decisions", files=large).json()["label"] == "bar"
    assert client.post("/v1/labels", json={"ids": [1], "label": "bar"}).status_code == 507
    resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert client.decide(parts("bar")[0])["id"] == len(stored) + 3
    assert client.decide(parts("bar")[0], part_id="full")["id"] == len(stored) + 1
    assert "recording" not in client.alarms()

    running.terminate()
    assert running.wait(60) == 0


def test_another_address_needs_a_token_and_a_state_folder_one_station(serve, tmp_path, export):
    port = int(serve().url.rpartition(":")[2])
    for flags, words in [
        ({"host": "0.0.0.0"}, "needs a token"),
        ({"host": ""}, "needs a token"),
        ({"token": "short"}, "8 or more"),
        ({"operator_token": TOKEN}, "another for the engineer"),
        ({"port": port}, "cannot be used"),
        ({}, "Another process"),
        ({"watch": str(tmp_path / "none")}, "not a folder"),
    ]:
        given = {"state_dir": str(tmp_path / "state"), "model_dir": export, "port": 0} | flags
        with pytest.raises(UsageError, match=words), server.opened(settings.Settings(**given)):
            pass


def test_with_a_token_no_route_answers_without_it(serve):
    client = serve(token=TOKEN)
    client.headers["Authorization"] = "Bearer wrong"
    for path, methods in client.description["paths"].items():
        for method in methods:
            response = client.request(method, path.replace("{id}", "1"), json={"token": "wrong"})
            assert response.status_code == 401, path
    del client.headers["Authorization"]
    cookie = client.post("/v1/session", json={"token": TOKEN}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert client.get("/metrics").status_code == 200


def test_an_operators_token_can_watch_and_label_and_nothing_else(serve, parts):
    client = serve(token=TOKEN, operator_token="battery-staple")
    client.feed(parts("cross")[:2])
    client.headers["Authorization"] = "Bearer battery-staple"
    assert client.json("/v1/status")["role"] == "operator"
    allowed = {"/v1/labels", "/v1/labels/undo", "/v1/review/alike", "/v1/session"}
    for path, methods in client.description["paths"].items():
        for method in methods:
            status = client.request(method, path.replace("{id}", "1"), json={}).status_code
            is_watching = method == "get" and not path.endswith(".zip")
            assert (status != 403) == (is_watching or path in allowed), (method, path)
    assert client.label([1], "Bar")["label"] == "bar"
    assert client.post("/v1/labels", json={"ids": [2], "label": "cog"}).status_code == 403
    del client.headers["Authorization"]
    client.post("/v1/session", json={"token": "battery-staple"})
    assert client.post("/v1/classes/bin", json={"name": "bar", "bin": 9}).status_code == 403
    client.post("/v1/session", json={"token": TOKEN})
    assert client.tell("/v1/classes/bin", name="bar", bin=9)["bins"]["bar"] == 9


def test_stalled_downloads_are_few_and_are_cut_off(serve, parts, monkeypatch, eventually, tmp_path):
    client = serve()
    client.decide(parts("bar")[0].read_bytes() + bytes(2**24))
    with contextlib.ExitStack() as stack:
        monkeypatch.setattr(guard, "DOWNLOAD_SECONDS", 3)
        for _ in range(guard.MOST_DOWNLOADS):
            stalled = stack.enter_context(
                socket.create_connection(("127.0.0.1", client.base_url.port))
            )
            stalled.sendall(b"GET /v1/backup.zip HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b" 200 " in stalled.recv(100)
        assert client.get("/v1/backup.zip").status_code == 503
        eventually(lambda: client.get("/v1/backup.zip").is_success)
        eventually(lambda: not [*tmp_path.glob("state/scratch/.*")])


def test_another_sites_page_cannot_act_or_read(serve, parts):
    client, image = serve(), parts("bar")[0].read_bytes()
    for headers in [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ]:
        assert client.post("/v1/decisions", content=image, headers=headers).status_code == 403
        assert client.get("/v1/decisions", headers=headers).status_code == 403
    assert client.json("/v1/status")["decisions"] == 0


def test_the_pages_log_in_through_a_proxy_that_rewrites_the_host(serve):
    client, origin = serve(token=TOKEN), {"Origin": "http://line-1.example"}
    login = {"url": "/v1/session", "json": {"token": TOKEN}}
    assert "`Host`" in client.post(**login, headers=origin).json()["detail"]
    assert client.post(**login, headers=origin | {"X-Sip17-Page": "1"}).status_code == 204
    assert client.get("/pages/main.js", headers=origin).is_success


def test_overload_is_refused_at_once_and_raises_an_alarm(serve, parts, monkeypatch):
    client = serve()
    with monkeypatch.context() as patch:
        patch.setattr(guard, "MAX_IN_FLIGHT", 0)
        for _ in range(5):
            refused = client.post("/v1/decisions", content=b"x")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert (client.alarms(), client.json("/v1/live")["frames"]) == (["refused"], {"late": 5})
    assert client.decide(parts("bar")[0])["label"] == "bar"


def test_a_slow_upload_holds_no_place_and_is_cut_off(serve, parts, monkeypatch):
    monkeypatch.setattr(guard, "MAX_IN_FLIGHT", 1)
    monkeypatch.setattr(guard, "BODY_SECONDS", 1)
    client = serve()
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as slow:
        slow.sendall(b"POST /v1/decisions HTTP/1.1\r\nHost: localhost\r\n")
        slow.sendall(b"Content-Length: 99\r\nExpect: 100-continue\r\n\r\n")
        assert b" 100 " in slow.recv(1000)
        assert client.decide(parts("bar")[0])["label"] == "bar"
        while not select.select([slow], [], [], 0.3)[0]:
            slow.sendall(b"x")
        assert b" 408 " in slow.recv(1000)


def test_idle_connections_make_way_and_expire(serve, parts, monkeypatch):
    monkeypatch.setattr(connections, "MOST_OPEN", 3)
    client = serve()
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", client.base_url.port)
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(6)]
        assert [each.recv(1) for each in idle[:3]] == [b""] * 3
        assert client.decide(parts("bar")[0])["label"] == "bar"
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0.1)
        assert stack.enter_context(socket.create_connection(address, 60)).recv(1) == b""
