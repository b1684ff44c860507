"""Puts the station's parts together in one process, and stops them in order."""

import contextlib
import dataclasses
import os
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

from sip17_core import folder, optional
from sip17_core.cores import CORES
from sip17_core.errors import UsageError
from sip17_line.capture import cameras
from sip17_line.capture.frames import Source
from sip17_line.station.core import ports
from sip17_line.station.core.inspector import Inspector
from sip17_line.station.core.line import Line, Past
from sip17_line.station.core.settings import Controls, Settings
from sip17_line.station.core.workers import Mailbox, Supervisor, Worker
from sip17_line.station.inputs.camera import CameraInput
from sip17_line.station.learning.audit import Auditor
from sip17_line.station.learning.jobs import Jobs
from sip17_line.station.learning.teaching import Teacher
from sip17_line.station.learning.update import Updater
from sip17_line.station.outputs import handshake, modbus
from sip17_line.station.store import backup
from sip17_line.station.store.store import Store
from sip17_line.station.web import app, connections
from sip17_line.station.web.access import Access
from sip17_line.station.web.station import Station

# uvicorn's own choice on Windows closes the port for good after one aborted accept (CPython 93821).
_LOOP = "asyncio:SelectorEventLoop" if os.name == "nt" else "auto"
# The alarms that end when the station is started without their worker.
_ALARMS = {
    "plc": "modbus",
    "overrun": "modbus",
    "mqtt": "mqtt",
    "watch": "watch",
    "camera": "camera",
}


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
    """Yields the station, with its port bound and all of its workers under way.

    Raises:
        Sip17Error: A setting, the export or the state folder cannot be used.
    """
    access, state_dir = Access(settings), Path(settings.state_dir)
    _check(settings)
    with contextlib.ExitStack() as stack:
        flags = f"--host={settings.host} --port={settings.port}"
        listener = stack.enter_context(ports.bind(settings.host, settings.port, flags))
        plc_port = None
        if settings.modbus or settings.demo:
            plc_port = stack.enter_context(modbus.bind(settings))
            if plc_port.getsockname()[1] == listener.getsockname()[1]:
                raise UsageError(f"--modbus={settings.modbus} is also --port; choose another.")
        identity = {"demo": settings.demo}
        stack.enter_context(folder.claim(state_dir, backup.MARKER, identity, flag="--state_dir"))
        model_dir = Path(settings.model_dir) if settings.model_dir else None
        controls, source = Controls() if settings.demo else None, None
        if controls:
            from sip17_line.station.demo import belt  # It brings the renderer.

            simulated = belt.Belt(controls)
            model_dir, source = belt.prepare(simulated, state_dir / "demo"), simulated.source
        supervisor, store = Supervisor(), Store(settings)
        stack.enter_context(store.running(supervisor, model_dir))
        past = store.past()
        station = _assemble(settings, store, past, supervisor)
        plc, workers = _workers(station, past, plc_port, source or _source(settings, store))
        for name, worker in workers.items():  # They stop in the opposite order.
            stack.enter_context(supervisor.running(name, worker))
            if name == "line":
                stack.callback(station.line.mailbox.post, station.line.remember)
                stack.callback(station.line.mailbox.post, station.line.attend)
        stack.callback(station.jobs.interrupt)
        deciders = stack.enter_context(ThreadPoolExecutor(min(CORES, 4), "decider"))
        config = uvicorn.Config(
            app.build(station, access, deciders, controls),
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


def _assemble(settings: Settings, store: Store, past: Past, supervisor: Supervisor) -> Station:
    line = Line(settings, lambda: store.setups.current, store.journal, past, supervisor)
    inspector, jobs = Inspector(line, store.log.earlier), Jobs(store)
    teacher = Teacher(store, has_camera=bool(settings.camera or settings.demo))
    inspector.onlookers.append(teacher.look_on)
    updater = Updater(store, teacher, jobs, settings.photos)
    return Station(store, line, inspector, teacher, jobs, updater, Auditor(store, line))


def _workers(
    station: Station, past: Past, plc_port: socket.socket | None, source: Source | None
) -> tuple[modbus.Server | None, dict[str, Worker | Mailbox]]:
    """Returns the Modbus server, if any, and the workers by name, with outputs before inputs."""
    line, store, settings, plc = station.line, station.store, station.line.settings, None
    workers: dict[str, Worker | Mailbox] = {
        "line": line.mailbox,
        "teaching": station.teacher.mailbox,
        "detector": station.teacher.scene.learner,
        "updates": station.jobs.mailbox,
    }
    if plc_port:
        memory = store.database.recall(handshake.MEMORY, handshake.Memory, handshake.Memory())
        memory = dataclasses.replace(memory, overrun=memory.overrun or store.journal.had_queued)
        line.plc = own = handshake.Handshake(line, memory, time.monotonic())
        plc = modbus.Server(line, own, plc_port)
        workers["modbus"] = plc.run
    if plc and not settings.modbus:  # The demo brings a PLC, unless the user does.
        with optional.imports("--demo"):
            from sip17_line.station.demo.plc import SimulatedPlc
        workers["simulated PLC"] = SimulatedPlc(plc.address).run
    if settings.mqtt:
        with optional.imports("--mqtt"):
            from sip17_line.station.outputs.mqtt import Publisher
        workers["mqtt"] = Publisher(line, store).run
    else:  # A broker that is named again later gets nothing from this time.
        store.journal.remember("mqtt", None)
    if settings.watch:
        with optional.imports("--watch"):
            from sip17_line.station.inputs.watch import Watcher
        workers["watch"] = Watcher(line, station.inspector, store).run
    if source:
        camera, had_run = (
            cameras.Camera(source),
            any(r.source == "camera" for r in past.records[-1:]),
        )
        workers["camera"] = camera.run
        workers["frames"] = CameraInput(
            line, station.inspector, camera, station.teacher, had_run
        ).run
    for alarms, worker in _ALARMS.items():
        if worker not in workers:
            line.set_alarms(alarms, [])
    if source:
        line.set_alarms("sender", [])
    return plc, workers


def _source(settings: Settings, store: Store) -> Source | None:
    """A USB camera is asked for the size of the live model's frames, unless a flag gives one."""
    live = store.setups.current.live
    finder = live.model.classifier.finder if live else None
    size = settings.camera_size or (tuple(finder.size.tolist()) if finder else ())
    return cameras.source(settings.camera, size or None) if settings.camera else None  # type: ignore[arg-type]


def _check(settings: Settings) -> None:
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
    if (size := settings.camera_size) and not (
        settings.camera and len(size) == 2 and min(size) > 0
    ):
        raise UsageError("--camera_size goes with --camera, and is a width and a height: 1280,720.")
    if settings.modbus_clients and not settings.modbus:
        raise UsageError("--modbus_clients serves only --modbus; give that too.")
    if settings.photos and not Path(settings.photos).exists():
        raise UsageError(f"--photos={settings.photos} does not exist; check the path.")
    if settings.camera:
        cameras.source(settings.camera)
