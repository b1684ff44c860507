"""Real stations on 127.0.0.1. Every answer that a test gets is held to the OpenAPI description."""

import contextlib
import dataclasses
import functools
import io
import re
import shutil
import tempfile
import threading
import time
import types
import zipfile
from pathlib import Path

import httpx
import jsonschema
import msgspec
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from sip17_line import Classifier, fitting
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.request import Request
from sip17_line.station import server
from sip17_line.station.core import activity, alarms, clock
from sip17_line.station.core.errors import Unsaved
from sip17_line.station.core.records import Arrival
from sip17_line.station.core.settings import Settings
from sip17_line.station.learning import update

TESTS = Path(__file__).resolve().parents[2]
QUICK = fitting.Options(backbone=str(TESTS / "format_2" / "backbone"), image_size=48)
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
        arrivals = (Arrival("http", data[i % len(data)]) for i in range(count or len(data)))
        return msgspec.json.decode(msgspec.json.encode([*map(self.inspector.decide, arrivals)]))

    def download(self, path):
        with zipfile.ZipFile(io.BytesIO(self.get(path).raise_for_status().content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    def examples(self):
        """Returns the table of what an update would fit on."""
        return msgspec.json.decode(self.download("/v1/labels/photos.zip")["reviewed/examples.json"])

    def tell(self, path, **body):
        response = self.post(path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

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
def export(photos, made_once):
    """A fit of the three known shapes, close up. It does not know where its photos are."""

    def make(folder):
        fitting.fit(shutil.copytree(photos, folder / "photos"), folder / "fit", options=QUICK)
        shutil.rmtree(folder / "photos")

    return made_once("station_export", make) / "fit" / "export"


@pytest.fixture(scope="session")
def on_belt():
    """Gives a PNG of a 200x120 belt, with each photo's dark shape at its place."""

    def frame(*placed):
        belt = Image.open(TESTS / "format_2/samples/frame_empty.png").convert("L")
        for path, place in placed:
            with Image.open(path) as photo:
                belt.paste(photo, place, photo.point(lambda value: 255 * (value < 128)))
        belt.save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return frame


@pytest.fixture(scope="session")
def frame_fit(photos, on_belt, made_once):
    """A fit of crosses, discs and rings on whole frames, whose photos are beside it."""

    def make(folder):
        for i, path in enumerate(sorted(photos.glob("[to]*/[cdr]*/*.png"))):
            split = "train" if i % 4 else "test"
            target = folder / "frames" / split / path.parent.name / f"{i}.png"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(on_belt((path, (8 + 37 * i % 136, 6 + 23 * i % 60))))
        fitting.fit(
            folder / "frames", folder / "fit", options=dataclasses.replace(QUICK, frames=True)
        )

    return made_once("station_frames", make) / "fit"


@pytest.fixture(scope="session")
def restated(export):
    """Gives the zip of a copy of the export that has other fields in its manifest."""

    def zipped(**fields):
        file = io.BytesIO()
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(file, "w") as archive:
            copy = shutil.copytree(export, Path(folder, "export"))
            dataclasses.replace(Manifest.load(copy), **fields).save(copy)
            for path in copy.rglob("*"):
                archive.write(path, path.relative_to(folder))
        return file.getvalue()

    return zipped


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    monkeypatch.setattr(update, "PLAIN_FIT", Request(options=QUICK))


@pytest.fixture
def serve(tmp_path, export):
    """Starts a station in a thread and gives its client. A second call first stops the last."""
    with contextlib.ExitStack() as stack:

        def start(model_dir=export, **flags):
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
            vars(client).update(vars(running.station), plc=running.plc)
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
    return TESTS / "format_2"


@pytest.fixture(scope="session")
def frames(format_2):
    """Gives a frame for `frame_fit`: a disc, a cross, two parts, a cut one, or empty."""
    return lambda name: (format_2 / "samples" / f"frame_{name}.png").read_bytes()


@pytest.fixture
def later(monkeypatch):
    """Lets some seconds pass at once, or with `set_clock` only moves the time of day."""

    def move(seconds, set_clock=False):
        moved = types.SimpleNamespace(
            time_ns=lambda: time.time_ns() + int(seconds * 1e9),
            monotonic=lambda: time.monotonic() + seconds * (not set_clock),
        )
        for module in (clock, activity, alarms):
            monkeypatch.setattr(module, "time", moved)

    return move


@pytest.fixture
def full_disk(monkeypatch):
    """Gives a block in which a station's store takes no writes."""

    def refuse(flush=False):
        raise Unsaved("Nothing was saved (database or disk is full).")

    @contextlib.contextmanager
    def block(client):
        with monkeypatch.context() as patch:
            patch.setattr(client.store.database, "transaction", refuse)
            yield

    return block


@pytest.fixture(scope="session")
def parts(photos, export):
    """Gives the photos of a shape that the export accepts, or rejects if it is unknown."""
    classifier = Classifier.load(export)

    @functools.cache
    def of(name):
        wanted = "reject" if name in ("cross", "wedge") else "accept"
        paths = sorted(photos.glob(f"*/{name}/*.png"))
        return [path for path in paths if classifier.decide(path).decision == wanted]

    return of


@pytest.fixture(scope="session")
def lenient_zip(restated):
    """The export with a threshold that accepts everything."""
    return restated(threshold=1e9)
