"""The station under load, from a second process on 127.0.0.1.

python tests/benchmarks/station.py rate EXPORT PHOTOS [OTHER]     # against `sip17 predict`
python tests/benchmarks/station.py latency EXPORT PHOTOS [OTHER]  # against a bare FastAPI upload
python tests/benchmarks/station.py rows EXPORT PHOTOS [OTHER]     # pages at a million rows
python tests/benchmarks/station.py memory EXPORT PHOTOS           # over 50,000 decisions

OTHER is a folder in which another version is installed, as by `pip install --no-deps --target`. It
then takes turns with this one, so it must be able to read EXPORT.
"""

import contextlib
import functools
import http.client
import itertools
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from sip17_tfds.files import find_images

SIP17 = [sys.executable, "-P", "-m", "sip17_launch.main"]
# FastAPI's own example of an upload, and the least that a body can cost, on the same server.
BARE = """
import socket, uvicorn
from fastapi import FastAPI, Request, UploadFile
app = FastAPI()
@app.post("/form")
async def form(image: UploadFile):
    return {"bytes": len(await image.read())}
@app.post("/body")
async def body(request: Request):
    return {"bytes": len(await request.body())}
listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
listener.bind(("127.0.0.1", 0))
listener.listen()
print(f":{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=75)).run([listener])
"""
FORM = {"Content-Type": "multipart/form-data; boundary=0a1b2c3d4e5f"}


@contextlib.contextmanager
def started(*command, other=None):
    """Yields a server's process, and a function that opens a connection to it."""
    given = {"env": os.environ | {"PYTHONPATH": other}} if other else {}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **given
    ) as process:
        try:
            port = int(process.stdout.readline().rpartition(b":")[2])
            yield process, lambda: http.client.HTTPConnection("127.0.0.1", port)
        finally:
            process.terminate()


def station(export, state_dir, *flags, other=None):
    flags = [f"--model_dir={export}", f"--state_dir={state_dir}", "--port=0", *flags]
    return started(*SIP17, "serve", *flags, other=other)


def versions(other):
    return {"this version": None} | ({"the other": other} if other else {})


def call(connection, path, body=None, headers=()):
    """Returns the seconds that a request took, and its answer."""
    start = time.perf_counter()
    connection.request("POST" if body else "GET", path, body, dict(headers))
    response = connection.getresponse()
    answer = response.read()
    assert response.status == 200, answer
    return time.perf_counter() - start, answer


def as_form(data):
    head = b'--0a1b2c3d4e5f\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    return head + data + b"\r\n--0a1b2c3d4e5f--\r\n"


def rate(export, paths, scratch, other=None):
    def predict():
        """From its first row to its last, so that its start-up does not count."""
        command = [*SIP17, "predict", f"--model_dir={export}", *paths]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            times = [time.perf_counter() for _ in run.stdout][1:]
        return (len(times) - 1) / (times[-1] - times[0])

    def serve(connect, callers):
        def send(share):
            connection = connect()
            for path in paths[share::callers]:
                call(connection, "/v1/decisions", path.read_bytes())

        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(send, range(callers)))
        return len(paths) / (time.perf_counter() - start)

    runs = {"`sip17 predict`": predict}
    with contextlib.ExitStack() as stack:
        for name, own in versions(other).items():
            _, connect = stack.enter_context(station(export, scratch / name, other=own))
            call(connect(), "/v1/decisions", paths[0].read_bytes())
            for callers in (1, 4):
                runs[f"{callers} caller(s), {name}"] = functools.partial(serve, connect, callers)
        rates = np.median([[run() for run in runs.values()] for _ in range(5)], axis=0)
    print("| Median of 5 | Photos a second |\n|---|---|")
    for name, value in zip(runs, rates, strict=True):
        print(f"| {name} | {value:.1f} |")


def latency(export, paths, scratch, other=None):
    bodies = [path.read_bytes() for path in paths]
    kinds, times = {"form": ([as_form(body) for body in bodies], FORM), "body": (bodies, {})}, {}
    with contextlib.ExitStack() as stack:
        servers = {n: station(export, scratch / n, other=own) for n, own in versions(other).items()}
        servers["bare"] = started(sys.executable, "-c", BARE)
        servers = {name: stack.enter_context(server)[1] for name, server in servers.items()}
        for turn, kind, name in itertools.product(range(7), kinds, servers):  # The first warms up.
            (payloads, headers), connection = kinds[kind], servers[name]()
            path = f"/{kind}" if name == "bare" else "/v1/decisions"
            for payload in itertools.islice(itertools.cycle(payloads), 500):
                seconds, _ = call(connection, path, payload, headers)
                times.setdefault((kind, name), []).extend([seconds] if turn else [])
    print("| 3,000 uploads | Median, ms | 99th percentile, ms |\n|---|---|---|")
    for (kind, name), values in times.items():
        print(
            "| {}, {} | {:.2f} | {:.2f} |".format(
                name, kind, *1e3 * np.percentile(values, [50, 99])
            )
        )


def memory(export, paths, scratch):
    bodies = itertools.cycle([path.read_bytes() for path in paths])
    print("| Decisions | Resident MB |\n|---|---|")
    with station(export, scratch, "--keep_images_mb=8") as (process, connect):
        connection = connect()
        for count in range(1, 50_001):
            call(connection, f"/v1/decisions?part_id={count}", next(bodies))
            if count % 500 == 0:
                for path in ("status", "live", "review", f"decisions/{count}/image?view=part"):
                    call(connection, f"/v1/{path}")
            if count % 10_000 == 0:
                resident = psutil.Process(process.pid).memory_info().rss / 2**20
                print(f"| {count:,} | {resident:.1f} |", flush=True)


def grow(store, size):
    """Repeats the first 500 decisions, a second apart. Images that wait for review come along."""
    moved = {
        "id": "id + :n",
        "image": "image + :n",
        "time": "time + 1000 * :n",
        "part_id": "id + :n",
    }
    with contextlib.closing(sqlite3.connect(store)) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        db.execute("UPDATE decisions SET time = 1e12 + 1000 * id")
        copies = []
        for table in ("decisions", "images", "contents", "reviews", "labels", "examples"):
            if columns := [
                moved.get(c[1], c[1]) for c in db.execute(f"PRAGMA table_info({table})")
            ]:
                kept = " AND id IN (SELECT id FROM images WHERE id <= 500 AND +kind)"
                rest = kept * (table in ("images", "contents"))
                first = f"SELECT {', '.join(columns)} FROM {table} WHERE id <= 500{rest}"
                copies.append(f"INSERT INTO {table} {first}")
        for n, copy in itertools.product(range(500, size, 500), copies):
            db.execute(copy, {"n": n})


def rows(export, paths, scratch, other=None):
    cases, times = {"10,000 rows": (10_000, None)}, {}
    cases |= {f"A million, {name}": (10**6, own) for name, own in versions(other).items()}
    with contextlib.ExitStack() as stack:
        for name, (size, own) in cases.items():
            with station(export, scratch / name, other=own) as (_, connect):
                connection = connect()
                for path in itertools.islice(itertools.cycle(paths), 500):
                    answer = call(connection, "/v1/decisions", path.read_bytes())[1]
                label = json.loads(answer)["label"]
                given = json.dumps({"ids": [1, 2, 3, 4, 5], "label": label})
                call(connection, "/v1/labels", given, {"Content-Type": "application/json"})
            grow(scratch / name / "station.sqlite", size)
        servers = [station(export, scratch / name, other=own) for name, (_, own) in cases.items()]
        connections = [stack.enter_context(server)[1]() for server in servers]
        pages = {
            "Live": ["status", "live"],
            "Review": ["review", "decisions/1", "decisions/1/nearest"],
            "History": ["decisions?limit=25"],
            "History, an old page": ["decisions?limit=25&before=2000"],
            "History, by time": ["decisions?limit=25&until=2001-09-09T02:30:00"],
            "History, by part id": ["decisions?limit=25&part_id=4321"],
            "History, by class": [f"decisions?limit=25&label={label}&decision=accept"],
            "History, no match": ["decisions?limit=25&decision=error"],
            "Report": ["report?since=2001-09-09T02:00:00&until=2001-09-09T10:00:00"],
            "Models": ["models"],
        }
        for _, name in itertools.product(range(101), pages):
            spent = [sum(call(c, f"/v1/{path}")[0] for path in pages[name]) for c in connections]
            times.setdefault(name, []).append(spent)
    print("| A page's requests, median ms |", " | ".join(cases), "|")
    for name, values in times.items():
        print(f"| {name} |", " | ".join(f"{ms:.2f}" for ms in 1e3 * np.median(values, axis=0)), "|")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate, latency, memory, rows)}
    if len(sys.argv) not in (4, 5) or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        parts[sys.argv[1]](sys.argv[2], list(find_images(sys.argv[3])), Path(folder), *sys.argv[4:])
