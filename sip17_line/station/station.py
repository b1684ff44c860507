"""From an image's bytes to a decision that is recorded, watched for drift, and passed on.

Inputs call `decide`, outputs join `listeners`, and either may state `alarms`.
"""

import contextlib
import hashlib
import logging
import random
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from sip17_line.exports.classifier import Decision, Part
from sip17_line.exports.drift import Alarm
from sip17_line.station import activity, audit, log, schemas, versions
from sip17_line.station.activity import Activity
from sip17_line.station.alarms import Alarms
from sip17_line.station.classes import Classes
from sip17_line.station.database import Database
from sip17_line.station.log import Entry, Log, Record
from sip17_line.station.recorder import Recorder
from sip17_line.station.refusal import Refusal
from sip17_line.station.reviews import Reviews
from sip17_line.station.settings import MB, Settings
from sip17_line.station.tables import AUDIT, PLAIN, REJECT
from sip17_tfds.errors import DataError

STORE = "station.sqlite"

_log = logging.getLogger(__name__)


class Station:
    """One line's state. Any thread may call it.

    Attributes:
        listeners: Each gets every new decision's record, and the seconds that it took.
        backlog: How many frames wait at each input that has a queue of its own.
    """

    def __init__(self, settings: Settings, model_dir: Path) -> None:
        self.settings, self.audit_share = settings, settings.audit_share
        state_dir = Path(settings.state_dir)
        database = Database(state_dir / STORE, is_new=not (state_dir / versions.FOLDER).exists())
        try:
            self.versions = versions.Versions(database, state_dir, model_dir, settings.keep_models)
        except BaseException:
            database.close()
            raise
        self.database, self.alarms, self.classes = database, Alarms(database), Classes(database)
        self.log = Log(database, settings.keep_images_mb * MB, self.classes.current)
        self.recorder = Recorder(database, self.log, self.alarms)
        self.reviews = Reviews(database, self.classes.current)
        self.activity = Activity(
            database.recall("activity", {}),
            self.log.find(log.Filter(), activity.RECENT)[::-1],
            settings.empty_frames,
            settings.silence_minutes,
        )
        self.listeners: list[Callable[[Record, float], None]] = []
        self.backlog: dict[str, int] = {}
        self._lock = threading.Lock()  # For the drift monitor.
        live = self.versions.live
        if state := database.recall("monitor", {}).get(live.id):
            live.monitor.restore(state)
        self._model_changed()

    def decide(self, data: bytes, part_id: str | None = None, path: str | None = None) -> Record:
        """Returns the record of an image, which is in the store by then if the disk allows.

        The same image under the same `part_id` gets its first record again.

        Raises:
            Refusal: The bytes are not an image that the model can take. An input that gives
                up on them calls `turn_away` or `record_error`, so that the frame is counted.
        """
        start = time.perf_counter()
        digest = hashlib.sha256(data).digest()[:16] if part_id else None
        if part_id and digest and (earlier := self.recorder.earlier(part_id, digest)):
            return earlier
        model = self.versions.live
        try:
            seen = model.see(model.read(data))
        except DataError as error:
            raise Refusal(422, f"The image is refused: {error}.") from error
        parts = list(map(self.classes.named, seen.parts))
        fields = msgspec.to_builtins(model.classifier.answer(parts)) | {"path": path}
        queued = [(self._kind(part), part.embedding) for part in parts]
        record, is_new = self.recorder.add(Entry(fields, part_id, digest, data, queued))
        if is_new:
            with self._lock:
                model.watch(seen)
                self.alarms.set("drift", self.versions.live.monitor.alarms())
            self._tell(record, parts, time.perf_counter() - start)
        return record

    def turn_away(self, outcome: str, reason: str) -> None:
        """Counts a frame as `refused` or `late`, whose sender has been told. It never waits."""
        self.recorder.count(outcome)
        self.activity.failed(outcome, reason)

    def record_error(self, reason: str, part_id: str, path: str, digest: bytes) -> None:
        """Logs a frame that cannot be read, where no sender waits to be told."""
        decision = Decision(decision="error", reason=reason, model=self.versions.live.id, path=path)
        record, is_new = self.recorder.add(Entry(msgspec.to_builtins(decision), part_id, digest))
        if is_new:
            self._tell(record, (), 0)

    def activate(self, model: str, seen: str | None = None) -> None:
        """Puts a version live, as `Versions.activate` does. The old one's alarms go with it."""
        self.versions.activate(model, seen)
        self._model_changed()

    def audit(self, model: str) -> schemas.Audit:
        """Returns what the audit says of a version."""
        manifest = self.versions.manifest(model)
        known = [*map(self.classes.current, manifest.class_names)] if manifest else []
        return audit.summarise(self.reviews.tallies(), model, known, manifest)

    def labels_changed(self) -> None:
        """Gives any new class its place, and raises or clears the audit's alarm."""
        self.class_names()
        found, alarms = self.audit(self.versions.live.id), []
        if found.verdict == "broken":
            message = (
                f"The audit found {found.error.count:,} errors in {found.error.of:,} accepted "
                f"parts, where at most {found.promised_error:.1%} was expected"
            )
            alarms = [Alarm("audit", message, "Check those labels, and then update the model.")]
        self.alarms.set("audit", alarms)

    def waiting(self) -> schemas.Waiting:
        """Returns how many parts wait for a person."""
        totals = self.log.totals()
        return schemas.Waiting(rejects=totals[REJECT].parts, audits=totals[AUDIT].parts)

    def class_names(self) -> list[str]:
        """Returns the live model's classes and those that people have added."""
        known = self.versions.live.manifest.class_names
        return self.classes.listed([*known, *sorted(self.reviews.classes())])

    def status(self, demo: str | None = None) -> schemas.Status:
        """Returns the station's state."""
        model = self.versions.live
        self._check()
        return schemas.Status(
            model=model.id,
            version=model.number,
            classes=list(dict.fromkeys(map(self.classes.current, model.manifest.class_names))),
            flow=self.activity.flow(),
            backlog=sum(self.backlog.values()),
            alarms=self.alarms.standing(),
            watched=model.monitor.watched,
            recording=self.recorder.is_recording,
            decisions=self.database.value("SELECT count FROM frames") or 0,
            waiting=self.waiting(),
            audit_share=self.audit_share,
            audit=self.audit(model.id),
            image_bytes=sum(total.size for total in self.log.totals().values()),
            image_cap=self.log.image_cap,
            demo=demo,
        )

    def tick(self) -> None:
        """Raises the alarms that time brings, and stores what a restart needs. Once a second."""
        with self._lock:
            monitor = {self.versions.live.id: self.versions.live.monitor.state()}
        for chore in (
            self._check,
            self.recorder.save,
            self.alarms.save,
            self.classes.save,
            lambda: self.database.remember("activity", self.activity.state()),
            lambda: self.database.remember("monitor", monitor),
            lambda: self.log.prune(self.settings.keep_decisions),
            self.database.sync,
        ):
            with contextlib.suppress(sqlite3.Error, OSError):  # The recorder's alarm says so.
                chore()

    def run(self, stop: threading.Event) -> None:
        """Calls `tick` until `stop` is set."""
        while not stop.wait(1):
            self.tick()

    def close(self) -> None:
        """Stores what is left, and closes the store."""
        self.tick()
        if not self.recorder.is_recording:
            _log.warning("The newest decisions could not be logged before the stop.")
        self.database.close()

    def _check(self) -> None:
        self.alarms.set("frames", self.activity.alarms())
        damage = self.database.damage
        cause = "Parts are still decided. Stop the station, and restore --state_dir from a backup."
        self.alarms.set("store", [Alarm("store", damage, cause)] if damage else [])

    def _model_changed(self) -> None:
        live, why = self.versions.live, self.versions.stand_in
        with self._lock:
            self.alarms.set("drift", live.monitor.alarms())
        message = f"Version {live.number} stands in for the one that was live"
        cause = f"{why} Choose a version on the Models page."
        self.alarms.set("model", [Alarm("model", message, cause)] if why else [])
        self.labels_changed()

    def _kind(self, part: Part) -> int:
        if not part.flaw and random.random() < self.audit_share:
            return AUDIT
        return REJECT if part.decision.decision == "reject" else PLAIN

    def _tell(self, record: Record, parts: Sequence[Part], seconds: float) -> None:
        self.activity.decided(record, zlib.crc32(parts[0].pixels.tobytes()) if parts else None)
        for listener in self.listeners:
            listener(record, seconds)
