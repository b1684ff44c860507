"""An exception in any worker takes Ready down, and the worker comes back."""

import contextlib
import socket
import threading
import time

import pytest
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from sip17_line.capture.cameras import Camera
from sip17_line.station.core import workers
from sip17_line.station.inputs import camera, watch
from sip17_line.station.outputs import modbus, mqtt
from sip17_line.station.store import database


def fail(*_, **__):
    raise ZeroDivisionError("on purpose")


@pytest.fixture
def everything(serve, stream, tmp_path, monkeypatch):
    """A station with every worker. Its broker's port is taken and closed, so nothing answers."""
    monkeypatch.setattr(workers, "PROBATION_SECONDS", 0.5)
    monkeypatch.setattr(watch, "_RESCAN_SECONDS", 0.1)
    (tmp_path / "drop").mkdir()
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        broker = f"mqtt://127.0.0.1:{nobody.getsockname()[1]}"
        yield serve(camera=stream.url, modbus="0", watch=str(tmp_path / "drop"), mqtt=broker)


def test_ready_falls_within_three_seconds_of_an_exception_in_any_worker(
    everything, eventually, monkeypatch, parts
):
    client = everything
    mailboxes = {
        "line": client.line.mailbox,
        "store": client.store.database.writer,
        "teaching": client.teacher.mailbox,
        "detector": client.teacher.scene.learner,
        "updates": client.jobs.mailbox,
    }
    methods = {
        "disk": (database.Database, "_flush"),
        "modbus": (modbus.Server, "_in_turn"),
        "mqtt": (mqtt.Publisher, "_connect"),
        "watch": (watch.Watcher, "_scan"),
        "camera": (Camera, "_hold"),
        "frames": (camera.CameraInput, "_follow"),
    }
    supervised = [
        t.name for t in threading.enumerate() if "_keep" in repr(getattr(t, "_target", ""))
    ]
    assert sorted(supervised) == sorted([*mailboxes, *methods])

    def is_ready():
        """As the PLC sees it. A station that does not answer is not ready either."""
        plc = ModbusTcpClient("127.0.0.1", port=client.plc.address[1], retries=0, timeout=1)
        with contextlib.suppress(ModbusException, OSError), plc:
            return plc.read_holding_registers(10).registers[0] & 1

    for name in supervised:
        eventually(is_ready)
        with monkeypatch.context() as patch:
            patch.setattr(workers, "PROBATION_SECONDS", 60)
            patch.setattr(client.line._supervisor, "_failed", {})
            start = time.monotonic()
            mailboxes[name].post(fail) if name in mailboxes else patch.setattr(*methods[name], fail)
            eventually(lambda: not is_ready() and not client.line.is_ready)
            assert time.monotonic() - start < 3, name
            alarm = eventually(
                lambda name=name: [
                    a
                    for a in client.json("/v1/status")["alarms"]
                    if name in a["message"] and a["name"] == "worker"
                ]
            )[0]
            assert "on purpose" in alarm["cause"]
    eventually(is_ready)
    assert client.decide(parts("bar")[0])["id"] and "worker" not in client.alarms()
