"""Bins, the deadline, and the PLC's side of the handshake, as Debian's mbpoll sees it."""

import contextlib
import csv
import re
import shutil
import socket
import subprocess
import threading
import time

import pytest
from pymodbus.client import ModbusTcpClient

from sip17_core.errors import UsageError
from sip17_line.reasons import Code, Reason
from sip17_line.station.core.records import Arrival
from sip17_line.station.demo.plc import SimulatedPlc
from sip17_line.station.outputs import handshake, modbus

# From the manual's table.
READY, TRIGGER_ACK, VALID, ALARM, OVERRUN = 1, 2, 4, 8, 16
TRIGGER, ACK = 1, 2


class Mbpoll:
    """A PLC that connects anew for each request."""

    def __init__(self, client):
        self._port = client.plc.address[1]

    def run(self, flags, *values):
        command = ["mbpoll", "-1", "-0", f"-p{self._port}", *flags.split(), "127.0.0.1"]
        return subprocess.run([*command, *map(str, values)], capture_output=True, text=True)

    def read(self):
        """Returns the registers 10 to 14."""
        done = self.run("-r10 -c5")
        assert not done.returncode, done.stderr
        return [int(value) for value in re.findall(r"\[1\d\]:\s+(\d+)", done.stdout)]

    def write(self, value):
        assert not self.run("-r0", value).returncode

    def take(self):
        """Returns the next result's id, bin and outcome."""
        status, _, *result = self.read()
        assert status & VALID
        self.write(ACK)
        assert not self.read()[0] & VALID
        self.write(0)
        return result


@pytest.fixture
def line(serve, monkeypatch):
    if not shutil.which("mbpoll"):
        pytest.skip("mbpoll is not installed.")
    monkeypatch.setattr(handshake, "GONE_SECONDS", 1000)

    def start(*model, **flags):
        client = serve(*model, modbus="0", **flags)
        return client, Mbpoll(client)

    return start


def test_a_bin_stays_with_its_class_and_all_else_goes_to_bin_0(serve, parts, lenient_zip):
    client = serve()
    assert client.json("/v1/status")["bins"] == {"bar": 1, "disc": 2, "ring": 3}
    assert [client.decide(parts(name)[0])["bin"] for name in ("ring", "bar", "cross")] == [3, 1, 0]
    client.tell("/v1/classes/bin", name="bar", bin=40, seen=1)
    stale = client.post("/v1/classes/bin", json={"name": "bar", "bin": 5, "seen": 1})
    assert stale.status_code == 409
    assert client.post("/v1/classes/bin", json={"name": "bar", "bin": 2**16}).status_code == 422
    client.tell("/v1/classes/rename", name="bar", to="rod")
    client.tell("/v1/classes/rename", name="ring", to="disc", merge=True)
    assert [client.decide(parts(name)[0])["bin"] for name in ("ring", "bar")] == [2, 40]
    client.tell("/v1/classes/restore", name="ring")

    first = client.json("/v1/status")["model"]
    client.post("/v1/models", content=lenient_zip)
    for model in (client.job()["model"], first):
        client.tell(f"/v1/models/{model}/activate")
        client = serve()
        assert client.json("/v1/status")["bins"] == {"rod": 40, "disc": 2, "ring": 3}
    assert client.json("/v1/decisions/2")["bin"] == 1  # As it was told then.


def test_each_outcome_reaches_the_plc_in_order_and_the_log_says_when(
    line, frame_fit, frames, eventually
):
    client, plc = line(frame_fit, deadline_ms=60_000)
    assert plc.read()[0] == READY
    start = time.monotonic()
    records = [client.decide(frames(name)) for name in ("disc", "cut", "empty", "two")]
    client.inspector.fail(Arrival("watch"), Reason(Code.FAILED))
    late = client.inspector.decide(Arrival("http", frames("disc"), time.monotonic() - 61))
    assert (late.decision, late.outcome, late.late, late.bin) == ("accept", "late", True, 0)
    assert {record["plc"] for record in records} == {"queued"}
    age, across, along = map(int, re.findall(r"\[2\d\]:\s+(\d+)", plc.run("-r20 -c3").stdout))
    left, top, right, bottom = records[0]["box"]
    assert [across, along] == pytest.approx([(top + bottom) / 0.24, (left + right) / 0.4], abs=1)
    assert records[0]["age_ms"] <= age <= 1000 * (time.monotonic() - start)

    disc = client.json("/v1/status")["bins"]["disc"]
    told = [plc.take() for _ in range(6)]
    assert told == [[1, disc, 1], [2, 0, 2], [3, 0, 3], [4, 0, 4], [7, 0, 5], [8, 0, 6]]
    assert disc > 0 and plc.read()[0] == READY
    eventually(lambda: client.json("/v1/decisions/8")["plc"] == "taken")
    logged = client.json("/v1/decisions")["decisions"][::-1]
    assert [[r["id"], r["bin"], r["plc"]] for r in logged] == [[*t[:2], "taken"] for t in told]
    assert [part["bin"] for part in logged[3]["parts"]] == [0, 0]
    assert [r["id"] for r in client.json("/v1/decisions", decision="late")["decisions"]] == [8]
    outcomes = {"accept": 1, "reject": 1, "several": 2, "error": 1, "late": 1}
    for counted in (client.json("/v1/live"), client.json("/v1/report")):
        assert (counted["outcomes"], counted["bins"]) == (outcomes, {str(disc): 1, "0": 5})
    rows = csv.DictReader(client.get("/v1/decisions?format=csv").text.splitlines())
    assert next((row["bin"], row["late"], row["plc"]) for row in rows) == ("0", "True", "taken")


def test_a_full_buffer_or_a_restart_sets_overrun_until_the_plc_has_caught_up(
    line, parts, eventually
):
    client, plc = line()
    records = client.feed(parts("bar"), 11)
    assert [record["plc"] for record in records[-2:]] == ["queued", "overrun"]
    eventually(lambda: client.alarms() == ["overrun"])
    assert plc.read()[0] == READY | VALID | ALARM | OVERRUN
    assert [plc.take() for _ in range(10)] == [[number, 0, 7] for number in range(1, 11)]
    eventually(lambda: plc.read()[0] == READY)

    client.feed(parts("bar"), 1)
    client, plc = line()
    assert plc.read()[0] & (VALID | OVERRUN) == OVERRUN
    client.feed(parts("bar"), 1)
    plc.write(ACK)  # It was high when the station stopped, and is for no result of this run.
    plc.write(0)
    assert plc.take()[0] == 13
    assert client.json("/v1/decisions/12")["plc"] == "overrun"
    assert client.json("/v1/report")["outcomes"] == {"overrun": 13}
    assert client.json("/v1/live")["bins"] == {"0": 13}
    client.tell("/v1/live/restart")
    assert (client.json("/v1/live")["bins"], client.json("/v1/report")["bins"]) == ({}, {"0": 13})


def test_each_rise_of_trigger_gets_one_result_in_order(line, stream, eventually):
    client, plc = line()
    assert "--triggered" in client.post("/v1/trigger").json()["detail"]
    plc.write(TRIGGER)
    eventually(lambda: plc.read()[0] & VALID)
    assert plc.take() == [1, 0, 5] and "--triggered" in client.json("/v1/decisions/1")["reason"]

    client, plc = line(camera=stream.url, triggered=True, trigger_delay_ms=600_000)
    plc.write(0)
    plc.write(TRIGGER)
    plc.write(TRIGGER)
    assert plc.read()[0] & TRIGGER_ACK and len(client.line.triggers) == 1
    for _ in range(40):
        client.line.trigger()
    assert client.post("/v1/trigger").status_code == 503
    plc.write(0)
    plc.write(TRIGGER)  # Its answer must not overtake theirs.
    assert len(client.line.triggers) == 42 and not plc.read()[0] & VALID


def test_a_request_that_is_off_is_refused_and_named(line, parts):
    client, plc = line()
    client.feed(parts("disc"), 1)
    assert re.findall(r"\[1[2-4]\]:\s+(\d+)", plc.run("-t3 -r10 -c5").stdout) == ["1", "2", "1"]
    assert client.alarms() == []
    for flags, named in (
        ("-r9 -c5", "reads registers 9 to 13"),
        ("-r9 -c13", "9 to 21"),
        ("-t0 -r0", "uses function 1"),
    ):
        assert "Illegal" in plc.run(flags).stderr
        assert named in client.json("/v1/status")["alarms"][0]["cause"]


def test_another_makers_client_can_mask_and_read_while_it_writes(serve, parts):
    client = serve(modbus="0")
    client.feed(parts("disc"), 1)
    with ModbusTcpClient("127.0.0.1", port=client.plc.address[1]) as plc:
        both = {"read_address": 10, "read_count": 5, "write_address": 0}
        assert plc.readwrite_registers(**both, values=[0]).registers[2:] == [1, 2, 1]
        assert not plc.mask_write_register(address=0, and_mask=~ACK & 0xFFFF, or_mask=ACK).isError()
        assert plc.read_holding_registers(0).registers == [ACK]
        assert not plc.write_registers(0, [0]).isError()
    assert client.json("/v1/decisions/1")["outcome"] == "accept"


def test_only_the_plcs_own_register_can_be_written(line, parts):
    client, plc = line()
    client.feed(parts("disc"), 1)
    before = plc.read()
    for flags, *values in (("-r13", 9), ("-r1", 9), ("-r0", ACK, 9), ("-r15", 9), ("-t0 -r1", 1)):
        assert "Illegal" in plc.run(flags, *values).stderr, flags
    with socket.create_connection(client.plc.address) as junk:
        junk.sendall(b"GET / HTTP/1.1\r\n\r\n" * 99)
    after = plc.read()
    assert (after[0] & ~ALARM, after[2:]) == (before[0], before[2:]) == (READY | VALID, [1, 2, 1])
    assert not plc.run("-a255 -r0 -c15").returncode


def test_a_plc_that_is_gone_or_not_listed_raises_an_alarm(line, monkeypatch, eventually):
    client, plc = line(modbus_clients=("127.0.0.2",))
    assert plc.run("-r0", TRIGGER).returncode
    monkeypatch.setattr(handshake, "GONE_SECONDS", 0)
    alarm = eventually(lambda: client.json("/v1/status")["alarms"])[0]
    assert alarm["name"] == "plc" and "127.0.0.1 was turned away" in alarm["cause"]
    assert client.json("/v1/status")["decisions"] == 0

    monkeypatch.setattr(handshake, "GONE_SECONDS", 1000)
    client, plc = line(modbus_clients=("127.0.0.2", "127.0.0.1"))
    assert client.alarms() == ["plc"]
    with contextlib.ExitStack() as dead:
        for _ in range(modbus.MOST_CONNECTIONS + 4):
            dead.enter_context(socket.create_connection(client.plc.address))
        status, beat, *_ = plc.read()
    assert status & READY and client.alarms() == []
    eventually(lambda: plc.read()[1] > beat)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"modbus": "0.0.0.0:0"}, "--modbus_clients"),
        ({"modbus": "70000"}, "HOST:"),
        ({"modbus": "0", "modbus_clients": ("plc",)}, "IP addresses"),
        ({"modbus_clients": ("127.0.0.1",)}, "only --modbus"),
        ({"triggered": True}, "--camera"),
    ],
)
def test_bad_flags_are_refused(serve, flags, named):
    with pytest.raises(UsageError, match=named):
        serve(**flags)


def test_the_simulated_plc_fills_the_bins(serve, parts, eventually):
    client, stop = serve(modbus="0"), threading.Event()
    client.feed([*parts("bar")[:3], *parts("ring")[:2], parts("cross")[0]])
    plc = SimulatedPlc(client.plc.address)
    threading.Thread(target=plc.run, args=[stop]).start()
    try:
        eventually(lambda: plc.bins.total() == 6)
    finally:
        stop.set()
    assert plc.bins == {1: 3, 3: 2, 0: 1}
