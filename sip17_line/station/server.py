"""Starts the station's parts in one process, and stops them in order."""

import contextlib
import dataclasses
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

from sip17_core import folder
from sip17_core.errors import UsageError
from sip17_line.capture import cameras
from sip17_line.station import app, connections, guard, modbus, schemas
from sip17_line.station.camera import CameraInput
from sip17_line.station.mqtt import Publisher
from sip17_line.station.settings import Settings
from sip17_line.station.simulated_plc import SimulatedPlc
from sip17_line.station.station import Station
from sip17_line.station.teach import Teacher
from sip17_line.station.update import Updater
from sip17_line.station.watch import Watcher

# The inputs and outputs beside HTTP, by the flag that turns each on. That is also its name as a
# source of alarms and in the store's memory. Each has `run(stop)`, and a thread of its own.
_LINKS: dict[str, Callable[[Station], Watcher | Publisher]] = {"mqtt": Publisher, "watch": Watcher}
# uvicorn's own choice on Windows closes the port for good after one aborted accept (CPython 93821).
_LOOP = "asyncio:SelectorEventLoop" if os.name == "nt" else "auto"
_LEAST_TOKEN = 8


@dataclasses.dataclass(frozen=True)
class Running:
    """A station that is ready. `serve` answers requests until a signal or `server.should_exit`."""

    station: Station
    url: str
    server: uvicorn.Server
    serve: Callable[[], None]
    plc: modbus.Server | None


@contextlib.contextmanager
def opened(settings: Settings) -> Iterator[Running]:
    """Yields the station, with its port bound and its watcher, broker and demo under way.

    Raises:
        Sip17Error: A setting, the export or the state folder cannot be used.
    """
    _check(settings)
    state_dir = Path(settings.state_dir)
    source = cameras.source(settings.camera) if settings.camera else None
    with contextlib.ExitStack() as stack:
        flags = f"--host={settings.host} --port={settings.port}"
        listener = stack.enter_context(connections.bind(settings.host, settings.port, flags))
        plc_port = None
        if settings.modbus or settings.demo:
            plc_port = stack.enter_context(modbus.bind(settings))
            if plc_port.getsockname()[1] == listener.getsockname()[1]:
                raise UsageError(f"--modbus={settings.modbus} is also --port; choose another.")
        identity = {"demo": settings.demo}
        stack.enter_context(folder.claim(state_dir, "station.json", identity, flag="--state_dir"))
        tasks: list[Callable[[threading.Event], None]] = []
        controls = schemas.Controls() if settings.demo else None
        model_dir: Path | None
        if controls:
            from sip17_line.station import demo  # It brings the renderer.

            belt = demo.Belt(controls)
            model_dir, source = demo.prepare(belt, state_dir / "demo"), belt.source
        else:
            model_dir = Path(settings.model_dir) if settings.model_dir else None
        station = stack.enter_context(contextlib.closing(Station(settings, model_dir)))
        tasks.append(station.run)
        plc = modbus.Server(station, plc_port) if plc_port else None
        if plc:
            tasks.append(plc.run)
            if not settings.modbus:  # The demo brings a PLC, unless the user does.
                tasks.append(SimulatedPlc(plc.address).run)
        else:
            station.alarms.set("plc", [])
            station.alarms.set("overrun", [])
        teacher = Teacher(station)
        for flag, link in _LINKS.items():
            if getattr(settings, flag):
                tasks.append(link(station).run)
            else:
                station.alarms.set(flag, [])
                if station.database.recall(flag) is not None:
                    with contextlib.suppress(sqlite3.Error):
                        station.database.remember(flag, None)
        if source:
            tasks.append(CameraInput(station, source, teacher).run)
        else:
            station.alarms.set("camera", [])
        for task in tasks:  # They stop in the opposite order, inputs before outputs.
            stop = threading.Event()
            thread = threading.Thread(target=task, args=[stop], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
        updater = stack.enter_context(contextlib.closing(Updater(station)))
        updater.teacher = teacher
        deciders = stack.enter_context(ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "decider"))
        config = uvicorn.Config(
            app.build(station, updater, teacher, deciders, controls),
            loop=_LOOP,
            http=connections.Connection,
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=connections.IDLE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        listener.listen(config.backlog)
        yield Running(station, url, server, lambda: server.run([listener]), plc)


def _check(settings: Settings) -> None:
    token = settings.token
    if token is None and not guard.is_loopback(settings.host):
        raise UsageError(
            f"--host={settings.host} opens the station to other machines, which needs a token; "
            "set SIP17_TOKEN, or give --token."
        )
    if token is not None and not (len(token) >= _LEAST_TOKEN and _is_plain(token)):
        raise UsageError(
            f"The token is too short or not plain ASCII; use {_LEAST_TOKEN} or more letters, "
            "digits and signs, without spaces."
        )
    if settings.watch and not Path(settings.watch).is_dir():
        raise UsageError(f"--watch={settings.watch} is not a folder; make it, or check the path.")
    state_dir = Path(settings.state_dir).resolve()
    if settings.watch and state_dir.is_relative_to(Path(settings.watch).resolve()):
        raise UsageError(f"--state_dir lies inside --watch={settings.watch}; keep them apart.")
    if settings.mqtt_ca and not (settings.mqtt or "").startswith("mqtts://"):
        raise UsageError("--mqtt_ca serves only a broker with TLS; give --mqtt=mqtts://... too.")
    if settings.demo and settings.camera:
        raise UsageError("--demo brings its own camera; leave out --camera.")
    if settings.triggered and not (settings.camera or settings.demo):
        raise UsageError("--triggered needs a camera to take the frames; give --camera too.")
    if settings.modbus_clients and not settings.modbus:
        raise UsageError("--modbus_clients serves only --modbus; give that too.")
    if settings.photos and not Path(settings.photos).exists():
        raise UsageError(f"--photos={settings.photos} does not exist; check the path.")


def _is_plain(token: str) -> bool:
    return all("!" <= letter <= "~" for letter in token)
