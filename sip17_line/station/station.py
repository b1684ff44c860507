"""From a frame to a decision that has a bin, and is recorded, watched for drift, and passed on.

Inputs call `decide` or `hand_over`, outputs join `listeners`, and either may state `alarms`.
"""

import collections
import contextlib
import hashlib
import io
import logging
import random
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np

from sip17_line.exports.classifier import Decision, Part
from sip17_line.exports.drift import Alarm
from sip17_line.station import activity, audit, log, schemas, versions
from sip17_line.station.activity import NO_MODEL, Activity
from sip17_line.station.alarms import Alarms
from sip17_line.station.classes import Classes
from sip17_line.station.database import Database
from sip17_line.station.inputs import Frame, Passed, Sight, Trigger
from sip17_line.station.log import Entry, Log, Record
from sip17_line.station.model import Model, Seen
from sip17_line.station.recorder import Recorder
from sip17_line.station.refusal import Refusal
from sip17_line.station.reviews import Reviews
from sip17_line.station.settings import MB, Settings
from sip17_line.station.tables import AUDIT, PLAIN, REJECT
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

STORE = "station.sqlite"

_log = logging.getLogger(__name__)


class Buffer(Protocol):
    """Where results wait for a PLC. Neither call may wait."""

    taken: collections.Counter[int]  # By bin.

    def is_full(self) -> bool:
        """Returns whether a further result would be lost."""

    def put(self, record: Record, frame: Frame) -> None:
        """Takes each record, in the log's order, also one whose `plc` is `overrun`."""


class Station:
    """One line's state. Any thread may call it.

    Attributes:
        listeners: Each gets every new decision's record, and the seconds that it took.
        onlookers: Each is shown every picture that arrives, in the input's thread.
        shutter: The camera's way to take a trigger, which must not wait.
        can_see: Whether the camera, if there is one, gives frames that can be judged.
        buffer: The PLC's, if one is served.
        backlog: How many frames wait at each input that has a queue of its own.
    """

    def __init__(self, settings: Settings, model_dir: Path | None) -> None:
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
        self.onlookers: list[Callable[[Sight], None]] = []
        self.shutter: Callable[[Trigger], None] | None = None
        self.can_see = True
        self.buffer: Buffer | None = None
        self.backlog: dict[str, int] = {}
        self._lock = threading.Lock()  # For the drift monitor.
        live = self.versions.current
        if live and (state := database.recall("monitor", {}).get(live.id)):
            live.monitor.restore(state)
        self._model_changed()

    def decide(self, frame: Frame) -> Record:
        """Returns the record of a frame's file, which is in the store by then if the disk allows.

        The same file under the same `part_id` gets its first record again. Without a model the
        record is an `error`.

        Raises:
            Refusal: The bytes are not an image that the model can take. An input that gives
                up on them calls `turn_away` or `record_error`, so that the frame is counted.
        """
        digest = hashlib.sha256(frame.data).digest()[:16] if frame.part_id else None
        if frame.part_id and digest and (earlier := self.recorder.earlier(frame.part_id, digest)):
            return earlier
        model = self.versions.current
        try:
            picture = model.read(frame.data) if model else read_picture(io.BytesIO(frame.data))
            seen = model.see(picture) if model else None
        except DataError as error:
            raise Refusal(422, f"The image is refused: {error}.") from error
        if model and seen:
            record = self.hand_over(frame, model, seen, digest)
        else:
            record = self.record_error(frame, NO_MODEL, digest)
        self.show(Sight(frame, picture, seen.parts if seen else ()))
        return record

    def hand_over(
        self, frame: Frame, model: Model, seen: Seen, digest: bytes | None = None
    ) -> Record:
        """Returns the record of the parts that a model has judged: none, one or several."""
        parts = list(map(self.classes.named, seen.parts))
        queued = [(self._kind(part), part.embedding) for part in parts]
        record, is_new = self._record(frame, model.classifier.answer(parts), digest, queued)
        if is_new:
            with self._lock:
                model.watch(seen)
                self.alarms.set("drift", self.versions.live.monitor.alarms())
            self._tell(frame, record, parts)
        return record

    def record_error(self, frame: Frame, reason: str, digest: bytes | None = None) -> Record:
        """Returns the record of a frame that cannot be judged, or did not come."""
        decision = Decision(decision="error", reason=reason, model=self.versions.live_id)
        record, is_new = self._record(frame, decision, digest, [])
        if is_new:
            self._tell(frame, record, ())
        return record

    def turn_away(self, outcome: str, reason: str) -> None:
        """Counts a frame as `refused` or `late`, which gets no record. It never waits."""
        self.recorder.count("refused")  # In the store, `late` is a result that has a row.
        self.activity.failed(outcome, reason)

    def is_late(self, since: float) -> bool:
        """Returns whether the deadline has passed for a frame or a trigger of this time."""
        return 0 < self.settings.deadline_ms / 1000 < time.monotonic() - since

    def pass_over(self, outcome: Passed, frames: int = 1) -> None:
        """Counts a camera's frames that get no record. It never waits."""
        self.recorder.count(log.PASSED + outcome, frames)
        self.activity.passed(outcome, frames)

    def show(self, sight: Sight) -> None:
        """Shows a picture to the onlookers. One that fails stops no decision."""
        for onlooker in self.onlookers:
            try:
                onlooker(sight)
            except Exception:
                _log.exception("A picture could not be shown.")

    def trigger(self, part_id: str | None = None) -> Future[Record]:
        """Asks the camera to decide a frame that is taken from now on. It never waits.

        Raises:
            Refusal: No camera waits for triggers.
        """
        if not (self.shutter and self.settings.triggered):
            raise Refusal(409, "A trigger needs a station with --camera and --triggered.")
        self.shutter(trigger := Trigger(part_id))
        return trigger.result

    def activate(self, model: str, seen: str | None = None) -> None:
        """Puts a version live, as `Versions.activate` does. The old one's alarms go with it."""
        self.versions.activate(model, seen)
        self._model_changed()

    def audit(self, model: str | None) -> schemas.Audit:
        """Returns what the audit says of a version."""
        manifest = self.versions.manifest(model) if model else None
        known = [*map(self.classes.current, manifest.class_names)] if manifest else []
        return audit.summarise(self.reviews.tallies(), model or "", known, manifest)

    def labels_changed(self) -> None:
        """Gives any new class its place, and raises or clears the audit's alarm."""
        self.class_names()
        found, alarms = self.audit(self.versions.live_id), []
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
        return self.classes.listed([*self.versions.class_names, *sorted(self.reviews.classes())])

    def status(self, demo: str | None = None) -> schemas.Status:
        """Returns the station's state."""
        model = self.versions.current
        self._check()
        return schemas.Status(
            model=model.id if model else None,
            version=model.number if model else None,
            classes=list(dict.fromkeys(map(self.classes.current, self.versions.class_names))),
            bins={n: self.classes.bin(n) for n in self.classes.listed(self.versions.class_names)},
            flow=self.activity.flow(),
            backlog=sum(self.backlog.values()),
            alarms=self.alarms.standing(),
            watched=model.monitor.watched if model else [],
            recording=self.recorder.is_recording,
            decisions=self.database.value("SELECT count FROM frames") or 0,
            waiting=self.waiting(),
            audit_share=self.audit_share,
            audit=self.audit(model.id if model else None),
            camera=bool(self.settings.camera or self.shutter),
            image_bytes=sum(total.size for total in self.log.totals().values()),
            image_cap=self.log.image_cap,
            demo=demo,
        )

    def tick(self) -> None:
        """Raises the alarms that time brings, and stores what a restart needs. Once a second."""
        with self._lock:
            live = self.versions.current
            monitor = {live.id: live.monitor.state()} if live else {}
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
        live, why = self.versions.current, self.versions.stand_in
        with self._lock:
            self.alarms.set("drift", live.monitor.alarms() if live else [])
        message = f"Version {live.number}" if live else "No model"
        message += " stands in for the one that was live"
        cause = f"{why} Choose a version on the Models page."
        self.alarms.set("model", [Alarm("model", message, cause)] if why else [])
        for name in self.classes.listed(self.versions.class_names):
            self.classes.bin(name)
        with contextlib.suppress(sqlite3.Error):  # The next tick tries again.
            self.classes.save()
        self.labels_changed()

    def _kind(self, part: Part) -> int:
        if not part.flaw and random.random() < self.audit_share:
            return AUDIT
        return REJECT if part.decision.decision == "reject" else PLAIN

    def _record(
        self,
        frame: Frame,
        decision: Decision,
        digest: bytes | None,
        queued: Sequence[tuple[int, np.ndarray]],
    ) -> tuple[Record, bool]:
        """Gives a decision its bin, and the same to the log and the PLC."""
        fields = msgspec.to_builtins(decision)
        # A PLC gets one result for a frame, so it never hears of the bins of several parts.
        for part in fields["parts"]:
            part["bin"] = 0 if self.buffer else self._bin(part)
        fields |= {"path": frame.path, "bin": self._bin(fields)}
        image = b"" if decision.decision == "error" else frame.data
        with self.database.lock:  # First, since the wait for it counts against the deadline.
            late = self.is_late(frame.time)
            plc = ("overrun" if self.buffer.is_full() else "queued") if self.buffer else None
            for each in (fields, *fields["parts"]):
                each.update(source=frame.source, late=late, plc=plc, bin=0 if late else each["bin"])
            record, is_new = self.recorder.add(Entry(fields, frame.part_id, digest, image, queued))
            if is_new and self.buffer:
                self.buffer.put(record, frame)
        return record, is_new

    def _bin(self, fields: Record) -> int:
        return self.classes.bin(fields["label"]) if fields["decision"] == "accept" else 0

    def _tell(self, frame: Frame, record: Record, parts: Sequence[Part]) -> None:
        self.activity.decided(record, zlib.crc32(parts[0].pixels.tobytes()) if parts else None)
        for listener in self.listeners:
            listener(record, time.monotonic() - frame.time)
