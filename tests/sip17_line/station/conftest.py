"""Real stations on 127.0.0.1. Every answer that a test gets is held to the OpenAPI description."""

import contextlib
import functools
import io
import json
import re
import shutil
import threading
import time
import zipfile
from pathlib import Path

import httpx
import jsonschema
import pytest

from sip17_line import Classifier
from sip17_line.station import server
from sip17_line.station.settings import Settings

OLD_EXPORT = Path(__file__).resolve().parents[2] / "format_1" / "export"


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

    def alarms(self):
        return [alarm["name"] for alarm in self.json("/v1/status")["alarms"]]

    def job(self):
        """Waits for the update or the comparison, and returns how it ended."""
        eventually(lambda: self.json("/v1/models")["job"]["state"] != "running", 600)
        return self.json("/v1/models")["job"]


def eventually(test, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := test()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)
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
            client.station = running.station
            return client

        yield start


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
