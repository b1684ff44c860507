"""The station under load, from a second process on 127.0.0.1.

python tests/benchmarks/station.py rate EXPORT PHOTOS      # against `sip17 predict`
python tests/benchmarks/station.py latency EXPORT PHOTOS   # against a bare FastAPI upload
python tests/benchmarks/station.py memory EXPORT PHOTOS    # over 100,000 decisions
python tests/benchmarks/station.py rows EXPORT PHOTOS      # pages at 10,000 and a million rows
"""

import contextlib
import http.client
import itertools
import json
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

SIP17 = [sys.executable, "-m", "sip17_launch.main"]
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
def started(*command):
    """Yields a server's process, and a function that opens a connection to it."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            port = int(process.stdout.readline().rpartition(b":")[2])
            yield process, lambda: http.client.HTTPConnection("127.0.0.1", port)
        finally:
            process.terminate()


def station(export, state_dir, *flags):
    flags = [f"--model_dir={export}", f"--state_dir={state_dir}", "--port=0", *flags]
    return started(*SIP17, "serve", *flags)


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


def rate(export, paths, scratch):
    def predict():
        """From its first row to its last, so that its start-up does not count."""
        command = [*SIP17, "predict", f"--model_dir={export}", *paths]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            times = [time.perf_counter() for _ in run.stdout][1:]
        return (len(times) - 1) / (times[-1] - times[0])

    def serve(callers):
        def send(share):
            connection = connect()
            for path in paths[share::callers]:
                call(connection, "/v1/decisions", path.read_bytes())

        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(send, range(callers)))
        return len(paths) / (time.perf_counter() - start)

    with station(export, scratch) as (_, connect):
        call(connect(), "/v1/decisions", paths[0].read_bytes())
        rates = np.median([[predict(), serve(1), serve(4)] for _ in range(3)], axis=0)
    print("| Median of 3 | Photos a second | Of predict's |\n|---|---|---|")
    names = ("`sip17 predict`", "The station, one caller", "The station, four callers")
    for name, value in zip(names, rates, strict=True):
        print(f"| {name} | {value:.1f} | {value / rates[0]:.0%} |")


def latency(export, paths, scratch):
    bodies = [path.read_bytes() for path in paths]
    kinds = {"form": ([as_form(body) for body in bodies], FORM), "body": (bodies, {})}
    times = {}
    with station(export, scratch) as (_, ours), started(sys.executable, "-c", BARE) as (_, bare):
        for turn, kind in itertools.product(range(7), kinds):  # In turns, the first to warm up.
            payloads, headers = kinds[kind]
            for name, connect, path in (
                ("station", ours, "/v1/decisions"),
                ("bare", bare, f"/{kind}"),
            ):
                connection = connect()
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
        for count in range(1, 100_001):
            call(connection, f"/v1/decisions?part_id={count}", next(bodies))
            if count % 500 == 0:
                for path in ("status", "live", "review", f"decisions/{count}/image?view=part"):
                    call(connection, f"/v1/{path}")
            if count % 10_000 == 0:
                resident = psutil.Process(process.pid).memory_info().rss / 2**20
                print(f"| {count:,} | {resident:.1f} |", flush=True)


def grow(store, size):
    """Repeats the first 500 decisions, a second apart. Images that wait for review come along."""
    with contextlib.closing(sqlite3.connect(store)) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        db.execute("UPDATE decisions SET time = 1e12 + 1000 * id")
        for n in range(500, size, 500):
            db.execute(
                "INSERT INTO decisions SELECT id + :n, time + 1000 * :n, id + :n, digest, model,"
                " decision, label, fields, NULL FROM decisions WHERE id <= 500",
                {"n": n},
            )
            db.execute(
                "INSERT INTO images SELECT id + ?, kind, size FROM images"
                " WHERE id <= 500 AND +kind",
                [n],
            )
            db.execute(
                "INSERT INTO contents SELECT id + ?, embedding, data FROM images"
                " JOIN contents USING (id) WHERE id <= 500 AND +kind",
                [n],
            )
            db.execute(
                "INSERT INTO reviews SELECT id + :n, image + :n, kind, embedding FROM reviews"
                " WHERE id <= 500",
                {"n": n},
            )
            db.execute(
                "INSERT INTO labels SELECT id + ?, time, audit, answer, label, key FROM labels"
                " WHERE id <= 500",
                [n],
            )


def rows(export, paths, scratch):
    sizes, times = (10_000, 1_000_000), {}
    with contextlib.ExitStack() as stack:
        connections = []
        for size in sizes:
            with station(export, scratch / str(size)) as (_, connect):
                connection = connect()
                for path in itertools.islice(itertools.cycle(paths), 500):
                    label = json.loads(call(connection, "/v1/decisions", path.read_bytes())[1])[
                        "label"
                    ]
                given = json.dumps({"ids": [1, 2, 3, 4, 5], "label": label})
                call(connection, "/v1/labels", given, {"Content-Type": "application/json"})
            grow(scratch / str(size) / "station.sqlite", size)
        for size in sizes:
            connections.append(stack.enter_context(station(export, scratch / str(size)))[1]())
        pages = {
            "Live": ["status", "live"],
            "Review": ["review", "decisions/1", "decisions/1/nearest"],
            "History": ["decisions?limit=25"],
            "History, an old page": ["decisions?limit=25&before=2000"],
            "History, by time": ["decisions?limit=25&until=2001-09-09T02:30:00"],
            "History, by part id": ["decisions?limit=25&part_id=4321"],
            "History, by class": [f"decisions?limit=25&label={label}&decision=accept"],
            "History, no match": ["decisions?limit=25&decision=error"],
            "Models": ["models"],
        }
        for _, name in itertools.product(range(31), pages):
            spent = [sum(call(c, f"/v1/{path}")[0] for path in pages[name]) for c in connections]
            times.setdefault(name, []).append(spent)
    print("| A page's requests, median ms | 10,000 rows | 1,000,000 rows |\n|---|---|---|")
    for name, values in times.items():
        print("| {} | {:.1f} | {:.1f} |".format(name, *1e3 * np.median(values, axis=0)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate, latency, memory, rows)}
    if len(sys.argv) != 4 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        parts[sys.argv[1]](sys.argv[2], list(find_images(sys.argv[3])), Path(folder))
