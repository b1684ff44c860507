"""The watched folder, and a real MQTT broker."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time

import paho.mqtt.client as paho
import pytest
from PIL import Image

from metrics.errors import UsageError
from sip17_line.station import watch


def logged(client):
    return [(r["part_id"], r["label"]) for r in client.json("/v1/decisions")["decisions"][::-1]]


def test_each_dropped_file_is_decided_once_and_only_when_whole(
    serve, parts, tmp_path, eventually, monkeypatch
):
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0.05)
    drop = tmp_path / "drop"
    (drop / "day 1").mkdir(parents=True)
    shutil.copy(parts("bar")[0], drop / "day 1" / "early.png")
    client = serve(watch=drop)
    eventually(lambda: logged(client) == [("day 1/early.png", "bar")])

    # A camera that sizes its file first leaves one that decodes long before it is whole.
    Image.open(parts("ring")[0]).save(tmp_path / "ring.bmp")
    ring, disc = (tmp_path / "ring.bmp").read_bytes(), parts("disc")[0].read_bytes()
    (drop / "half.png").write_bytes(disc[:100])
    for name in (".hidden.png", "upload.png.tmp", "notes.txt"):
        (drop / name).write_bytes(disc)
    with (drop / "slow.bmp").open("wb", buffering=0) as file:
        file.write(ring[:1100])
        file.truncate(len(ring))
        time.sleep(0.7)
        assert len(logged(client)) == 1
        file.write(ring[1100:])
    eventually(lambda: logged(client)[1:] == [("slow.bmp", "ring")])
    (drop / "half.png").write_bytes(disc)
    eventually(lambda: logged(client)[2:] == [("half.png", "disc")])

    monkeypatch.setattr(watch, "PATIENCE_SECONDS", 0.2)
    client = serve(watch=drop)
    (drop / "slow.bmp").touch()
    (drop / "half.png").write_bytes(parts("bar")[0].read_bytes())  # Cameras reuse names.
    (drop / "bad.jpg").write_bytes(b"no image")
    eventually(lambda: sorted(logged(client)[3:]) == [("bad.jpg", None), ("half.png", "bar")])
    assert "not a JPEG" in client.json("/v1/decisions", decision="error")["decisions"][0]["reason"]

    shutil.rmtree(drop)
    eventually(lambda: client.alarms() == ["watch"])
    drop.mkdir()
    shutil.copy(parts("disc")[1], drop / "back.png")
    eventually(lambda: logged(client)[5:] == [("back.png", "disc")] and not client.alarms())


@pytest.fixture
def broker(tmp_path, eventually):
    """Gives a port, and a block within which mosquitto listens on it."""
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        pytest.skip("needs mosquitto")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")

    @contextlib.contextmanager
    def running():
        """Yields the messages by topic, as they arrive."""
        messages, listener = {}, paho.Client(paho.CallbackAPIVersion.VERSION2)
        listener.on_connect = lambda *_: listener.subscribe("#", qos=1)
        listener.on_subscribe = lambda *_: messages.setdefault("ready", True)
        listener.on_message = lambda _, __, message: messages.setdefault(message.topic, []).append(
            json.loads(message.payload)
        )
        with subprocess.Popen([program, "-c", tmp_path / "broker.conf"]) as mosquitto:
            try:
                listener.reconnect_delay_set(0.02, 0.02)
                listener.connect_async("127.0.0.1", port)
                listener.loop_start()
                yield messages
            finally:
                listener.disconnect()
                listener.loop_stop()
                mosquitto.kill()

    return port, running


def test_decisions_and_alarms_reach_the_broker_also_after_it_was_down(
    serve, parts, broker, eventually
):
    port, running = broker
    client = serve(mqtt=f"mqtt://line:s3cret@127.0.0.1:{port}/plant/line 1")
    early = client.decide(parts("bar")[0], part_id="a/+/#")
    eventually(lambda: client.alarms() == ["mqtt"])
    assert "s3cret" not in client.get("/v1/status").text

    with running() as messages:
        eventually(lambda: messages.get("plant/line 1/decisions") == [early])
        assert client.alarms() == []
        later = [client.decide(parts("cross")[0]) for _ in range(20)]
        eventually(lambda: messages["plant/line 1/decisions"] == [early, *later])
        alarms = messages["plant/line 1/alarms"]
        eventually(lambda: [alarm["name"] for alarm in alarms[-1]] == ["reject_rate"])
        assert messages["plant/line 1/online"] == [True]
    eventually(lambda: "mqtt" in client.alarms())
    assert client.decide(parts("bar")[0])["decision"] == "accept"


@pytest.mark.parametrize("url", ["localhost", "http://localhost:1", "mqtt://localhost/a/#"])
def test_a_bad_broker_address_is_refused(serve, url):
    with pytest.raises(UsageError, match="write mqtt://"):
        serve(mqtt=url)
