"""Fits again with the labelled photos, beside the running line. Nothing here puts a model live."""

import collections
import contextlib
import logging
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from metrics.errors import Sip17Error, UsageError
from metrics.storage.formats import validated
from sip17_line.exports.manifest import MANIFEST
from sip17_line.station import compare, handout
from sip17_line.station.compare import Photo
from sip17_line.station.model import Model
from sip17_line.station.refusal import Refusal
from sip17_line.station.schemas import Job
from sip17_line.station.station import Station
from sip17_tfds.errors import DataError, some
from sip17_tfds.image_folder import layout
from sip17_tfds.source import Source, is_arrays

# A process of its own: its memory goes back afterwards, and its crash is not the line's.
# With -P, no folder that happens to be the current one can stand in for a package.
FIT = (sys.executable, "-P", "-m", "sip17_launch.main", "fit")

_log = logging.getLogger(__name__)


class Updater:
    """Runs one job at a time in the background.

    Attributes:
        job: The state of the last one.
    """

    def __init__(self, station: Station, folder: Path, photos: str | None) -> None:
        self._station, self._folder, self._photos = station, folder.absolute(), photos
        self.job = Job()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self._thread: threading.Thread | None = None

    def obstacle(self) -> str | None:
        """Returns why `update` cannot run here, and the way around it."""
        around = "Download the labelled photos, run sip17 fit elsewhere, and upload its export."
        arguments = self._arguments()
        if not arguments:
            return f"The station does not know the training photos, which --photos names. {around}"
        if not Path(arguments[0]).exists():
            return f"The training photos are not at {arguments[0]}; give --photos. {around}"
        return None

    def check_idle(self) -> None:
        """Refuses while a job runs."""
        if self.job.state == "running":
            raise Refusal(409, "An update or a comparison is under way; wait for it.")

    def update(self) -> Job:
        """Starts a fit, and then a comparison of its result with the live model."""
        if obstacle := self.obstacle():
            raise Refusal(409, obstacle)
        return self._start("Collecting the labelled photos", self._fit)

    def compare(self, model: str) -> Job:
        """Starts a comparison of a version with the live model."""
        return self._start("Loading the model", lambda: self._station.versions.load(model))

    def close(self) -> None:
        """Ends the job that is running."""
        with self._lock:
            self._closing.set()
            if self._process:
                self._process.kill()
        if self._thread:
            self._thread.join()

    def _arguments(self) -> list[str]:
        """Returns the photos and the flags of the fit that the updates repeat."""
        source = self._station.versions.source().source
        photos = self._photos or source.get("photos")
        return [str(Path(photos).absolute()), *source.get("arguments", [])] if photos else []

    def _test_photos(self) -> Iterator[Photo]:
        """Yields some of the user's own test folder, on which no fit trains."""
        manifest, arguments = self._station.versions.source(), self._arguments()
        if not (arguments and Path(arguments[0]).exists()) or is_arrays(arguments[0]):
            return
        stored = manifest.source.get("data", {}) | {"manual_dir": arguments[0]}
        catalog = layout.find(validated(MANIFEST, stored, Source))
        items = [item for item in catalog.items if item.split == "test"]
        with catalog.opened() as fetch:
            for item in items[:: 1 + len(items) // compare.MOST_PHOTOS]:
                with contextlib.suppress(DataError):  # The fit has named the damaged ones.
                    yield catalog.picture(fetch, item, manifest.pixel_scale), item.part, None

    def _start(self, message: str, make: Callable[[], Model]) -> Job:
        with self._lock:
            self.check_idle()
            job = self.job = Job(state="running", message=message)
            self._thread = threading.Thread(target=self._run, args=[make], daemon=True)
            self._thread.start()
        return job

    def _say(self, message: str) -> None:
        if self._closing.is_set():
            raise UsageError("The station was stopped.")
        self.job = Job(state="running", message=message)

    def _run(self, make: Callable[[], Model]) -> None:
        versions = self._station.versions
        try:
            new = make()
            if new.id == versions.live.id:
                self.job = Job(state="done", message="That is the live model. Nothing has changed.")
                return
            found = compare.both(self._station, new, self._test_photos(), self._say)
            versions.keep_comparison(new.id, found)
            message = (
                f"Version {versions.number(new.id)} is ready. It is not live until you say so."
            )
            # The comparison cannot show it where no labelled photo is of that class.
            if lost := sorted({*versions.live.manifest.class_names} - {*new.manifest.class_names}):
                message += f" Unlike the live model, it does not know {some(lost)}."
            self.job = Job(state="done", message=message, model=new.id)
        except Exception as error:  # The line goes on, and the page says what happened.
            _log.warning(f"The update failed: {error}", exc_info=not isinstance(error, Sip17Error))
            self.job = Job(state="failed", message=f"{error} The live model is unchanged.")

    def _fit(self) -> Model:
        reviewed, output = self._folder / "reviewed", self._folder / "fit"
        shutil.rmtree(self._folder, ignore_errors=True)
        handout.write(self._station, reviewed)
        flags = [f"--reviewed_dir={reviewed}", f"--output_dir={output}"]
        last: collections.deque[str] = collections.deque(["It printed nothing."], maxlen=1)
        with self._lock:
            self._say("Starting to train")
            self._process = process = subprocess.Popen(
                [*FIT, *self._arguments(), *flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
                encoding="utf-8",
                errors="replace",
            )
        with process, (self._folder / "fit.log").open("w", encoding="utf-8") as log:
            _lower_priority(process.pid)
            for line in process.stdout or ():
                log.write(line)
                if line.strip():
                    last.append(line.strip()[:400])
                    self._say(last[0])
        if process.returncode:
            raise UsageError(f"Training failed: {last[0].removeprefix('Error: ')}")
        shutil.rmtree(reviewed)  # The store has them, under its cap.
        return self._station.versions.add(output / "export", "update")


def _lower_priority(pid: int) -> None:
    """Leaves the processor to the line whenever the line wants it."""
    with contextlib.suppress(psutil.Error):
        psutil.Process(pid).nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 10))
