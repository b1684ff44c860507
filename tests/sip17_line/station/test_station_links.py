"""The watched folder, and a real MQTT broker."""

import contextlib
import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
import time

import paho.mqtt.client as paho
import pytest
from PIL import Image

from sip17_core.errors import UsageError
from sip17_line.station.inputs import watch
from sip17_line.station.outputs import mqtt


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
    assert not client.json("/v1/status")["ready"]
    drop.mkdir()
    shutil.copy(parts("disc")[1], drop / "back.png")
    eventually(lambda: logged(client)[5:] == [("back.png", "disc")] and not client.alarms())


@pytest.fixture
def drop(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(watch, "_RESCAN_SECONDS", 0.05)
    (tmp_path / "drop" / "a").mkdir(parents=True)
    return tmp_path / "drop"


def test_a_moved_file_is_not_decided_again_and_a_replaced_or_copied_one_is(
    serve, parts, drop, tmp_path, eventually, monkeypatch
):
    def save(name, path):
        Image.open(parts(name)[0]).save(path)
        os.utime(path, (1e9, 1e9))

    save("bar", drop / "a/1.bmp")
    (link := tmp_path / "link").symlink_to(drop)
    client = serve(watch=link)
    eventually(lambda: logged(client) == [("a/1.bmp", "bar")])
    (drop / "a").rename(drop / "b")
    shutil.copytree(drop / "b", drop / "@eaDir")
    eventually(lambda: client.store.database.value("SELECT count(*) FROM watched") == 2)
    save("ring", drop / "b/1.bmp")  # With the same size and time.
    eventually(lambda: logged(client)[1:] == [("b/1.bmp", "ring")])
    shutil.copy2(drop / "b/1.bmp", drop / "b/2.bmp")
    eventually(lambda: logged(client)[2:] == [("b/2.bmp", "ring")])

    (tmp_path / "other").mkdir()
    save("disc", tmp_path / "other/1.bmp")
    monkeypatch.setattr(watch, "FORGET_SECONDS", 0)
    link.unlink()
    link.symlink_to(tmp_path / "other")
    eventually(lambda: logged(client)[3:] == [("1.bmp", "disc")])
    eventually(lambda: client.store.database.value("SELECT count(*) FROM watched") == 1)


def test_a_file_from_before_the_start_reaches_the_plc_as_an_overrun(serve, parts, drop, eventually):
    shutil.copy(parts("bar")[0], drop / "old.png")
    client = serve(watch=drop, modbus="0")
    eventually(lambda: "overrun" in client.alarms())


def test_a_link_to_the_last_shot_and_an_overlay_are_no_parts(
    serve, parts, drop, eventually, monkeypatch
):
    monkeypatch.setattr(watch, "PATIENCE_SECONDS", 0)
    client = serve(watch=drop)
    for i in range(2):
        shutil.copy(parts("bar")[i], drop / f"{i}.png")
        (drop / f"{i}.svg").write_text("<svg/>")
        (drop / f"soft {i}.png").symlink_to(drop / f"{i}.png")
        eventually(lambda i=i: len(logged(client)) > i)
        (drop / f"hard {i}.png").hardlink_to(drop / f"{i}.png")
    shutil.copy(parts("disc")[0], drop / "last.png")
    eventually(lambda: ("last.png", "disc") in logged(client))
    eventually(lambda: not client.json("/v1/status")["backlog"])
    assert logged(client) == [("0.png", "bar"), ("1.png", "bar"), ("last.png", "disc")]


def test_the_newest_files_pass_a_backlog_and_an_unreadable_folder_stops_nothing(
    serve, parts, drop, eventually, monkeypatch
):
    def scandir(path, real=os.scandir):
        if str(path) == str(drop / "a"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    monkeypatch.setattr(watch, "BATCH", 2)
    for i in range(7):
        shutil.copy(parts("bar")[i], drop / f"{i}.png")
        time.sleep(0.01)  # A file's times move in steps.
    client = serve(watch=drop)
    eventually(lambda: len(logged(client)) == 7 and not client.json("/v1/status")["backlog"])
    assert [name[0] for name, _ in logged(client)] == list("6543210")
    assert "Permission denied" in client.json("/v1/status")["alarms"][0]["cause"]


def test_files_that_come_while_the_disk_is_full_are_decided_and_logged_once(
    serve, parts, drop, eventually, full_disk
):
    client, told = serve(watch=drop), []
    client.line.listeners.append(lambda record, _: told.append(record.part_id))
    with full_disk(client):
        for i in range(3):
            shutil.copy(parts("bar")[i], drop / f"{i}.png")
        eventually(lambda: len(told) == 3)
        assert (logged(client), client.alarms()) == ([], ["recording"])
    eventually(lambda: client.store.database.value("SELECT count(*) FROM watched") == 3)
    assert sorted(told) == sorted(name for name, _ in logged(client)) == ["0.png", "1.png", "2.png"]
    assert client.alarms() == []


@pytest.fixture
def broker(tmp_path):
    """Gives a port, and a block within which mosquitto listens on it, and with TLS on another."""
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        pytest.skip("needs mosquitto")
    port, conf = free_port(), tmp_path / "broker.conf"

    @contextlib.contextmanager
    def running(more=""):
        """Yields the messages by topic, as they arrive."""
        conf.write_text(
            f"user {getpass.getuser()}\nallow_anonymous true\nlistener {port} 127.0.0.1\n{more}"
        )
        messages, listener = {}, paho.Client(paho.CallbackAPIVersion.VERSION2)
        listener.on_connect = lambda *_: listener.subscribe("#", qos=1)
        listener.on_subscribe = lambda *_: messages.setdefault("ready", True)
        listener.on_message = lambda _, __, message: messages.setdefault(message.topic, []).append(
            json.loads(message.payload)
        )
        with subprocess.Popen([program, "-c", conf], stderr=subprocess.PIPE) as mosquitto:
            try:
                while b"running" not in (line := mosquitto.stderr.readline()):
                    assert line, "mosquitto did not start"
                listener.connect("127.0.0.1", port)
                while "ready" not in messages:
                    listener.loop(0.1)
                listener.loop_start()
                yield messages
            finally:
                listener.disconnect()
                listener.loop_stop()
                mosquitto.kill()

    return port, running


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def test_each_decision_reaches_the_broker_once_across_its_absence_a_stop_and_a_full_disk(
    serve, parts, broker, eventually, full_disk
):
    port, running = broker
    url, topic = f"mqtt://line:s3cret@127.0.0.1:{port}/plant/line 1", "plant/line 1/"
    client = serve(mqtt=url)
    made = [client.decide(parts("bar")[0], part_id="a/+/#")]
    eventually(lambda: client.alarms() == ["mqtt"])
    assert "s3cret" not in client.get("/v1/status").text
    serve.stop()

    with running() as messages:
        client = serve(mqtt=url)
        eventually(lambda: messages.get(f"{topic}decisions") == made)
        assert client.alarms() == []
        with full_disk(client):
            made.append(client.decide(parts("bar")[1]))
            eventually(lambda: messages[f"{topic}decisions"] == made)
        made += [client.decide(path) for path in parts("cross")[:5] * 4]
        eventually(lambda: "reject_rate" in [a["name"] for a in messages[f"{topic}alarms"][-1]])
        client = serve(mqtt=url)
        made.append(client.decide(parts("bar")[2]))
        eventually(lambda: made[-1] in messages[f"{topic}decisions"])
        assert (messages[f"{topic}decisions"], messages[f"{topic}online"]) == (
            made,
            [True, False, True],
        )
    eventually(lambda: "mqtt" in client.alarms())
    assert "mqtt" not in serve().alarms()


def test_a_new_connection_ends_the_old_session_before_it_says_online(serve, broker, eventually):
    port, running = broker
    with running() as messages:
        client = serve(mqtt=f"mqtt://127.0.0.1:{port}")
        eventually(lambda: messages.get("sip17/online") == [True])
        # To the broker, a link that has dropped unnoticed looks like this twin's older session.
        stop = threading.Event()
        twin = threading.Thread(target=mqtt.Publisher(client.line, client.store).run, args=[stop])
        twin.start()
        try:
            eventually(lambda: messages["sip17/online"][:3] == [True, False, True])
        finally:
            stop.set()
            twin.join()


def test_a_private_ca_is_named_and_can_be_given(serve, broker, eventually, tmp_path):
    (key, pem), secure = (tmp_path / "key.pem", tmp_path / "ca.pem"), free_port()
    made = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=line"
    subprocess.run(
        [*made.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", pem],
        check=True,
    )
    with broker[1](f"listener {secure} 127.0.0.1\ncertfile {pem}\nkeyfile {key}\n") as messages:
        client = serve(mqtt=f"mqtts://127.0.0.1:{secure}")
        assert "--mqtt_ca" in eventually(lambda: client.json("/v1/status")["alarms"])[0]["cause"]
        serve(mqtt=f"mqtts://127.0.0.1:{secure}", mqtt_ca=pem)
        eventually(lambda: messages.get("sip17/online") == [True])


@pytest.mark.parametrize("url", ["localhost", "http://localhost:1", "mqtt://localhost/a/#"])
def test_a_bad_broker_address_is_refused(serve, url):
    with pytest.raises(UsageError, match="write mqtt://"):
        serve(mqtt=url)
