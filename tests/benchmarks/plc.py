"""A PLC against a station in a second process, whose camera is an MJPEG stream.

python tests/benchmarks/plc.py latency EXPORT FRAMES [OTHER]     # from Trigger to ResultValid
python tests/benchmarks/plc.py handshakes EXPORT FRAMES [COUNT]  # 10,000, dropping and returning

FRAMES is a folder of JPEG files of one size. OTHER is as in `station.py`.
"""

import contextlib
import http.server
import itertools
import json
import random
import socket
import struct
import sys
import tempfile
import threading
import time

import numpy as np
from station import call, station, versions

from sip17_tfds.files import find_images

RATE = 30
TRIGGER, ACK = 1, 2
READY, VALID, OVERRUN = 1, 4, 16


class Plc:
    """Speaks Modbus by itself, so that it can hang up between a request and its answer."""

    def __init__(self, port):
        self._port, self._socket, self._rng = port, None, random.Random(0)
        self.drop_share, self.drops = 0, 0

    def read(self):
        """Returns the status, the id, the bin and the outcome."""
        status, _, *result = struct.unpack(">5H", self._ask(3, 10, 5)[9:])
        return status, *result

    def write(self, control):
        self._ask(6, 0, control)

    def _ask(self, *request):
        while True:
            self._socket = self._socket or socket.create_connection(("127.0.0.1", self._port), 10)
            self._socket.sendall(struct.pack(">3H2B2H", 1, 0, 6, 1, *request))
            if self._rng.random() >= self.drop_share:
                return self._socket.recv(256)
            self._socket.close()
            self._socket, self.drops = None, self.drops + 1
            time.sleep(self._rng.uniform(0.005, 0.05))


@contextlib.contextmanager
def camera(paths):
    """Yields the address of a stream of these files, over and over."""
    files = [path.read_bytes() for path in paths]

    class Sender(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n")
            self.wfile.write(b"Content-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n")
            start = time.monotonic()
            with contextlib.suppress(OSError):
                for count, data in enumerate(itertools.cycle(files)):
                    time.sleep(max(start + count / RATE - time.monotonic(), 0))
                    head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                    self.wfile.write(head % len(data) + data + b"\r\n")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Sender) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@contextlib.contextmanager
def line(export, paths, other=None):
    """Yields a PLC whose station has frames, and a function that connects to that by HTTP."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch, camera(paths) as url:
        flags = [f"--camera={url}", "--triggered", f"--modbus={port}", "--keep_images_mb=200"]
        with station(export, scratch, *flags, other=other) as (_, connect):
            while not json.loads(call(connect(), "/v1/status")[1])["flow"]["last_frame"]:
                time.sleep(0.1)
            yield Plc(port), connect


def latency(export, paths, other=None):
    times = {}
    for _, (name, own) in itertools.product(range(3), versions(other).items()):
        with line(export, paths, own) as (plc, connect):
            for number in range(210):
                time.sleep(random.uniform(0.05, 0.05 + 1 / RATE))  # Anywhere between two frames.
                start = time.perf_counter()
                plc.write(TRIGGER)
                while not (result := plc.read())[0] & VALID:
                    time.sleep(0.002)
                times.setdefault(name, []).extend([time.perf_counter() - start] * (number >= 10))
                assert result[3] != 5, call(connect(), "/v1/decisions?limit=1")[1]
                plc.write(ACK)
                plc.write(0)
    print("| From Trigger to ResultValid, 600 times | Median, ms | 99th percentile, ms |")
    for name, values in times.items():
        print("| {} | {:.1f} | {:.1f} |".format(name, *1e3 * np.percentile(values, [50, 99])))


def handshakes(export, paths, count=10_000):
    """Triggers in bursts, of which one in a hundred is more than the buffer holds."""
    rng, sent, taken, unflagged = random.Random(1), 0, [], 0
    with line(export, paths) as (plc, connect):
        plc.drop_share = 0.005
        for turn in itertools.count(1):
            burst, has_overrun = 14 if turn % 100 == 0 else rng.randint(5, 10), False
            for control in (TRIGGER, 0) * burst:
                plc.write(control)
            time.sleep(1 if burst > 10 else 0)
            sent, before, heard = sent + burst, len(taken), time.monotonic()
            while len(taken) < before + burst and time.monotonic() < heard + 3 - 2.7 * has_overrun:
                status, *result = plc.read()
                has_overrun |= bool(status & OVERRUN)
                if status & VALID:
                    taken.append(result)
                    plc.write(ACK)
                    plc.write(0)
                    heard = time.monotonic()
                else:
                    time.sleep(0.002)
            unflagged += (before + burst - len(taken)) * (not has_overrun)
            if len(taken) >= int(count):
                break
        time.sleep(1)
        logged, query = [], ""
        while query is not None:
            page = json.loads(call(connect(), f"/v1/decisions?limit=1000{query}")[1])
            logged, query = logged + page["decisions"], page["next"] and f"&before={page['next']}"
    ids = [id_ for id_, _, _ in taken]
    told = [[r["id"], r["bin"]] for r in reversed(logged) if r["plc"] == "taken"]
    for title, value in {
        "Triggers": sent,
        "Frames in the log": len(logged),
        "Results taken": len(taken),
        "Connections dropped": plc.drops,
        "Logged as overrun": sum(record["plc"] == "overrun" for record in logged),
        "Lost without Overrun": unflagged,
        "Repeated": len(ids) - len(set(ids)),
        "Out of order": int((np.diff(ids) < 0).sum()),
        "The log's ids and bins are those taken": told == [result[:2] for result in taken],
    }.items():
        print(f"| {title} | {value} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, handshakes)}
    if len(sys.argv) not in (4, 5) or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](sys.argv[2], list(find_images(sys.argv[3])), *sys.argv[4:])
