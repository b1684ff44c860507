"""Real stations on 127.0.0.1. Every answer that a test gets is held to the OpenAPI description."""

import contextlib
import functools
import io
import json
import re
import shutil
import sqlite3
import threading
import time
import types
import zipfile
from pathlib import Path

import httpx
import jsonschema
import pytest
from playwright.sync_api import expect, sync_playwright

from sip17_line import Classifier
from sip17_line.station import log, server
from sip17_line.station.inputs import Frame
from sip17_line.station.settings import Settings

OLD_EXPORT = Path(__file__).resolve().parents[2] / "format_1" / "export"
QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic"),
]

expect.set_options(timeout=20_000)


class Client(httpx.Client):
    """Calls a station, and fails on a status, a media type or a body that is not described."""

    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, trust_env=False, timeout=60, verify=False)
        self.url, self.called = url, set()
        self.description = self.get("/openapi.json").json()
        self.event_hooks = {"response": [self._check]}

    def _check(self, response):
        method, path = response.request.method.lower(), response.request.url.path
        paths = self.description["paths"]
        fitting = [p for p in paths if re.fullmatch(p.replace("{id}", "[^/]+"), path)]
        if not fitting or method not in paths[fitting[0]]:
            assert not path.startswith("/v1") or response.is_client_error
            return
        self.called.add((fitting[0], method))
        described = paths[fitting[0]][method]["responses"][str(response.status_code)]
        if response.read():
            kind = response.headers["content-type"].partition(";")[0]
            schema = described["content"][kind].get("schema", {})
            if kind == "application/json":
                jsonschema.Draft202012Validator(
                    schema | {"components": self.description["components"]}
                ).validate(response.json())

    def json(self, path, **parameters):
        return self.get(path, params=parameters).raise_for_status().json()

    def decide(self, image, **parameters):
        data = image if isinstance(image, bytes) else image.read_bytes()
        return self.post("/v1/decisions", content=data, params=parameters).raise_for_status().json()

    def label(self, ids, label=None, answer="class"):
        given = {"ids": ids, "label": label, "answer": answer}
        return self.post("/v1/labels", json=given).raise_for_status().json()

    def feed(self, images, count=None):
        """Decides on some images, over and over up to a count, without the cost of HTTP."""
        data = [image if isinstance(image, bytes) else image.read_bytes() for image in images]
        frames = (Frame("http", data[i % len(data)]) for i in range(count or len(data)))
        return [self.station.decide(frame) for frame in frames]

    def tell(self, path, **body):
        return self.post(path, json=body).raise_for_status().json()

    def alarms(self):
        return [alarm["name"] for alarm in self.json("/v1/status")["alarms"]]

    def job(self):
        """Waits for the update or the comparison, and returns how it ended."""
        eventually(lambda: self.json("/v1/models")["job"]["state"] != "running", 600)
        return self.json("/v1/models")["job"]


def eventually(test, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := test()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.03)
    return result


@pytest.fixture(scope="session", name="eventually")
def eventually_fixture():
    return eventually


@pytest.fixture(scope="session")
def connect():
    return Client


@pytest.fixture(scope="session")
def old_export():
    return OLD_EXPORT


@pytest.fixture
def serve(tmp_path):
    """Starts a station in a thread and gives its client. A second call first stops the last."""
    with contextlib.ExitStack() as stack:

        def start(model_dir=OLD_EXPORT, **flags):
            stack.close()
            flags = {"state_dir": str(tmp_path / "state"), "port": 0, "audit_share": 0} | flags
            running = stack.enter_context(server.opened(Settings(model_dir=model_dir, **flags)))
            thread = threading.Thread(target=running.serve)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, running.server, "should_exit", True)
            client = stack.enter_context(
                contextlib.closing(Client(running.url, flags.get("token")))
            )
            client.station, client.plc = running.station, running.plc
            return client

        start.stop = stack.close
        yield start


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page, and fails on a script's error or a request that leaves this machine."""
    contexts, faults = [], []

    def open_(url, **device):
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        page.goto(url)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="session")
def format_2():
    return OLD_EXPORT.parents[1] / "format_2"


@pytest.fixture(scope="session")
def frames(format_2):
    """Gives a frame for `format_2/frame_fit`: a disc, a cross, two parts, a cut one, or empty."""
    return lambda name: (format_2 / "samples" / f"frame_{name}.png").read_bytes()


@pytest.fixture
def later(monkeypatch):
    """Moves the station's clock by some seconds."""
    real = time.time_ns

    def move(seconds):
        clock = types.SimpleNamespace(time_ns=lambda: real() + int(seconds * 1e9))
        monkeypatch.setattr(log, "time", clock)

    return move


@pytest.fixture
def full_disk(monkeypatch):
    """Gives a block in which a station's store takes no writes."""

    def refuse(flush=False):
        raise sqlite3.OperationalError("database or disk is full")

    @contextlib.contextmanager
    def block(station):
        with monkeypatch.context() as patch:
            patch.setattr(station.database, "write", refuse)
            yield

    return block


@pytest.fixture(scope="session")
def parts(photos):
    """Gives the photos of a shape that the old export accepts, or rejects if it is unknown."""
    classifier = Classifier.load(OLD_EXPORT)

    @functools.cache
    def of(name):
        wanted = "reject" if name in ("cross", "wedge") else "accept"
        paths = sorted(photos.glob(f"*/{name}/*.png"))
        return [path for path in paths if classifier.decide(path).decision == wanted]

    return of


@pytest.fixture(scope="session")
def lenient_zip(tmp_path_factory):
    """The old export with a threshold that accepts everything, zipped with its folder."""
    folder = shutil.copytree(OLD_EXPORT, tmp_path_factory.mktemp("lenient") / "export")
    manifest = json.loads((folder / "export.json").read_text()) | {"threshold": 1e9}
    (folder / "export.json").write_text(json.dumps(manifest))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder.parent))
    return file.getvalue()
