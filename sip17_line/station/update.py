"""Makes new versions beside the running line, one job at a time."""

import collections
import contextlib
import logging
import os
import shutil
import sqlite3
import subprocess
import threading
import urllib.parse
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from sip17_core.errors import Sip17Error, UsageError
from sip17_core.formats import validated
from sip17_line.exports.manifest import FINDER, MANIFEST
from sip17_line.station import compare, fit_process, handout, normal, teach_cad
from sip17_line.station.compare import Photo
from sip17_line.station.model import Model
from sip17_line.station.refusal import Refusal
from sip17_line.station.schemas import Comparison, Job
from sip17_line.station.station import Station
from sip17_line.station.versions import made_from
from sip17_tfds import reading
from sip17_tfds.errors import DataError, some
from sip17_tfds.source import Source, is_arrays

_INTERRUPTED = Job(state="failed", message="Interrupted; the live model is unchanged.")

_log = logging.getLogger(__name__)


class Teacher(Protocol):
    """Holds the pictures that people have taught."""

    def pictures(self) -> Sequence[tuple[str, Path]]:
        """Returns each one's class and file."""

    def flags(self) -> Sequence[str]:
        """Returns what `sip17 fit` must be told of them, such as `--frames`."""

    def meshes(self) -> Mapping[str, Path]:
        """Returns the CAD file of each class that has one."""

    def recent(self) -> Iterator[tuple[str, bytes]]:
        """Yields the file names and the contents of the newest parts' pictures."""


class Updater:
    """Runs an update, a comparison or a new normal in the background.

    Attributes:
        job: The state of the last one, also from before a restart.
        teacher: Its pictures join every update, and make one alone where no export was given.
    """

    def __init__(self, station: Station) -> None:
        self._station, self._photos = station, station.settings.photos
        self._folder = Path(station.settings.state_dir, "update").absolute()
        self.job = Job(**station.database.recall("job", {}))
        if self.job.state == "running":
            self.job = _INTERRUPTED
        self.teacher: Teacher | None = None
        self._tidy()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self._thread: threading.Thread | None = None

    def obstacle(self) -> str | None:
        """Returns why `update` cannot run here, and the way around it."""
        around = "Download the labelled photos, run sip17 fit elsewhere, and upload its export."
        place = self._place()
        if damage := self._station.database.damage:
            return f"{damage}, so an update might miss labels."
        if self._is_taught_alone():
            is_enough = len(self._taught_classes()) > 1
            return None if is_enough else "Teach two parts or more, or upload an export."
        if not place:
            return f"The station does not know the training photos, which --photos names. {around}"
        if not Path(place).exists():
            return f"The training photos are not at {place}; give --photos. {around}"
        return None

    def check_idle(self) -> None:
        """Refuses while a job runs."""
        if self.job.state == "running":
            raise Refusal(409, "An update or a comparison is under way; wait for it.")

    def update(self, go_live: bool = False) -> Job:
        """Starts a fit, and then a comparison with the live model. A first model goes live."""
        if obstacle := self.obstacle():
            raise Refusal(409, obstacle)
        return self._start("Collecting the labelled photos", lambda: self._update(go_live))

    def compare(self, model: str) -> Job:
        """Starts a comparison of a version with the live model."""

        def work() -> Job:
            new = self._station.versions.load(model)
            if comparison := self._compared(new):
                self._station.versions.keep_comparison(new.id, comparison)
            return self._ready(new, comparison)

        return self._start("Loading the model", work)

    def renew(self, ids: Sequence[int]) -> Job:
        """Starts making these labelled parts the new normal. That version goes live by itself."""
        station, old = self._station, self._station.versions.live

        def work() -> Job:
            normal.renew(station, old, ids, self._folder / "normal")
            new = station.versions.add(self._folder / "normal", "normal")
            station.activate(new.id, old.id)
            message = f"Version {new.number} is live."
            return Job(state="done", message=message, model=new.id, is_live=True)

        return self._start("Setting the threshold and the alarms anew", work)

    def close(self) -> None:
        """Ends the job that is running."""
        with self._lock:
            self._closing.set()
            if self._process:
                self._process.kill()
        if self._thread:
            self._thread.join()

    def _place(self) -> str | None:
        """Returns where the given export's photos or CAD files should be."""
        source = self._station.versions.source()
        return (self._photos or made_from(source)) if source else None

    def _arguments(self) -> list[str]:
        """Returns any photos, and the flags, of the fit that the updates repeat."""
        manifest, classes = self._station.versions.source(), self._station.classes
        if not manifest:
            return []
        photos = self._photos or manifest.source.get("photos")
        flags = list(manifest.source.get("arguments", []))
        if retired := [n for n in manifest.class_names if classes.current(n) in classes.retired]:
            earlier = manifest.source.get("data", {}).get("ood_classes", [])
            flags = [flag for flag in flags if not flag.startswith("--ood_classes=")]
            flags.append(f"--ood_classes={','.join([*earlier, *retired])}")
        return [str(Path(photos).absolute()), *flags] if photos else flags

    def _taught(self) -> list[tuple[str, Path]]:
        classes, pictures = self._station.classes, self.teacher.pictures() if self.teacher else []
        named = ((classes.current(label), path) for label, path in pictures)
        return [(label, path) for label, path in named if label not in classes.retired]

    def _taught_classes(self) -> set[str]:
        return {name for name, _ in self._taught()}.union(self._meshes())

    def _meshes(self) -> Mapping[str, Path]:
        return self.teacher.meshes() if self.teacher else {}

    def _is_taught_alone(self) -> bool:
        """Returns whether no export was given, or its photos are gone and all was taught anew."""
        station, place = self._station, self._place()
        if not (source := station.versions.source()):
            return True
        if place and Path(place).exists():
            return False
        return {*station.classes.listed(source.class_names)} <= self._taught_classes()

    def _collect(self) -> tuple[list[str], list[int]]:
        """Writes the photos. Returns the fit's arguments, and the ids of the damaged ones."""
        station, taught, reviewed = self._station, self._taught(), self._folder / "reviewed"
        own = self.teacher.flags() if self.teacher else []
        if self._is_taught_alone():
            # In the photos themselves a folder's name is taken as it is, escapes and all.
            names = {label: handout.folder_name(label) for label, _ in taught}
            for label, folder in names.items():
                station.classes.alias(folder, label)
            handout.write_taught(taught, {}, self._folder / "taught")
            damaged = handout.write(station, names, reviewed)
            keep = ",".join(name for name in names.values() if "," not in name)
            arguments = [str(self._folder / "taught"), *own, f"--keep={keep}"] if taught else [*own]
        else:
            names, source = handout.trained_names(station), station.versions.source()
            damaged, arguments = handout.write(station, names, reviewed), self._arguments()
            handout.write_taught(taught, names, reviewed)
            if source and FINDER in source.sha256:  # A region that was dragged replaces its own.
                arguments += [flag for flag in own if flag.startswith("--roi=")]
        if self.teacher and (meshes := self._meshes()):
            named = {}
            for label, path in meshes.items():
                stem = handout.folder_name(urllib.parse.unquote(names.get(label, label)))
                station.classes.alias(stem, label)
                named[stem] = path
            arguments += teach_cad.staged(named, self.teacher.recent(), arguments, self._folder)
        return [*arguments, f"--reviewed_dir={reviewed}"], damaged

    def _own_photos(self, split: str) -> Iterator[Photo]:
        """Yields some of the user's own `test` or `ood` folder, on which no fit trains."""
        manifest = self._station.versions.source()
        photos = manifest and (self._photos or manifest.source.get("photos"))
        if not (manifest and photos and Path(photos).exists()) or is_arrays(photos):
            return
        stored = manifest.source.get("data", {}) | {"manual_dir": str(Path(photos).absolute())}
        catalog = reading.find(validated(MANIFEST, stored, Source))
        items = [item for item in catalog.items if item.split == split]
        with catalog.opened() as fetch:
            for item in items[:: 1 + len(items) // compare.MOST_PHOTOS]:
                with contextlib.suppress(DataError):  # The fit has named the damaged ones.
                    yield catalog.picture(fetch, item, manifest.pixel_scale), item.part, None

    def _start(self, message: str, work: Callable[[], Job]) -> Job:
        with self._lock:
            self.check_idle()
            job = Job(state="running", message=message)
            self._station.database.remember("job", job.model_dump(), flush=True)
            self.job, self._thread = (
                job,
                threading.Thread(target=self._run, args=[work], daemon=True),
            )
            self._thread.start()
        return job

    def _say(self, message: str) -> None:
        if self._closing.is_set():
            raise UsageError("The station was stopped.")
        self.job = Job(state="running", message=message)

    def _run(self, work: Callable[[], Job]) -> None:
        try:
            job = work()
        except Exception as error:  # The line goes on, and the page says what happened.
            job = Job(state="failed", message=f"{error} The live model is unchanged.")
            job = _INTERRUPTED if self._closing.is_set() else job
            _log.warning(job.message, exc_info=not isinstance(error, Sip17Error))
        self._tidy()
        with contextlib.suppress(sqlite3.Error):
            self._station.database.remember("job", job.model_dump())
        self.job = job

    def _tidy(self) -> None:
        """Leaves the last fit's log alone. The store has the photos, and `Versions` the export."""
        for name in ("reviewed", "taught", "cad", "unlabelled", "fit", "normal"):
            shutil.rmtree(self._folder / name, ignore_errors=True)

    def _update(self, go_live: bool) -> Job:
        station, export = self._station, self._folder / "fit" / "export"
        old = station.versions.live_id
        arguments, damaged = self._collect()
        self._fit(arguments)
        # Else the threshold and the alarms would go back to the photos from before the change.
        if ids := normal.in_force(station.versions.current):
            self._say("Setting the threshold on the parts of the new normal")
            normal.renew(station, Model(export), ids, export := self._folder / "normal")
        comparison = self._compared(Model(export)) if station.versions.current else None
        new = station.versions.add(export, "update", comparison)
        job = self._ready(new, comparison, go_live or not old, old)
        if damaged:
            job.message += (
                f" The images of the decisions {some(damaged)} are damaged, and left out."
            )
        return job

    def _compared(self, new: Model) -> Comparison | None:
        if self._station.versions.live_id in (new.id, None):
            return None
        own = {"test": self._own_photos("test"), "unknown": self._own_photos("ood")}
        return compare.both(self._station, new, own, self._say)

    def _ready(
        self,
        new: Model,
        comparison: Comparison | None,
        go_live: bool = False,
        seen: str | None = None,
    ) -> Job:
        station = self._station
        if new.id == station.versions.live_id:
            return Job(state="done", message="That is the live model. Nothing has changed.")
        state = "live" if go_live else "ready. It is not live until you say so"
        message, other = f"Version {new.number} is {state}.", "last" if go_live else "live"
        for found in comparison.sets if comparison else ():
            if found.photos == "unknown" and found.new.wrong > found.old.wrong:
                message += (
                    f" It lets {found.new.wrong:,} of {found.new.images:,} unknown parts through, "
                    f"where the {other} model lets {found.old.wrong:,}."
                )
        # The comparison cannot show it where no labelled photo is of that class.
        before, after = map(
            station.classes.listed, (station.versions.class_names, new.manifest.class_names)
        )
        if lost := sorted({*before} - {*after}):
            message += f" Unlike the {other} model, it does not know {some(lost)}."
        if go_live:
            station.activate(new.id, seen)
        return Job(state="done", message=message, model=new.id, is_live=go_live)

    def _fit(self, arguments: Sequence[str]) -> None:
        last: collections.deque[str] = collections.deque(["It printed nothing."], maxlen=1)
        with self._lock:
            self._say("Starting to train")
            self._process = process = subprocess.Popen(
                fit_process.command(*arguments, f"--output_dir={self._folder / 'fit'}"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
                encoding="utf-8",
                errors="replace",
            )
        with process, (self._folder / "fit.log").open("w", encoding="utf-8") as log:
            for line in process.stdout or ():
                log.write(line)
                if line.strip():
                    last.append(line.strip()[:400])
                    self._say(last[0])
        if process.returncode:
            raise UsageError(f"Training failed: {last[0].removeprefix('Error: ')}")
