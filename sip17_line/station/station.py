"""From an image's bytes to a decision that is recorded, watched for drift, and published."""

import collections
import hashlib
import random
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from sip17_line.exports.classifier import Decision, Part
from sip17_line.exports.drift import Alarm
from sip17_line.station import audit, log, schemas
from sip17_line.station.alarms import Alarms
from sip17_line.station.database import AUDIT, LABELLED, PLAIN, REJECT, Database
from sip17_line.station.log import Log, Record
from sip17_line.station.model import Seen
from sip17_line.station.refusal import Refusal
from sip17_line.station.reviews import Reviews
from sip17_line.station.versions import Versions
from sip17_tfds.errors import DataError

STORE = "station.sqlite"

_RECENT = 200


class Station:
    """One line's state. Any thread may call it.

    Attributes:
        listeners: Each gets every new decision's record, and the seconds that it took.
    """

    def __init__(
        self, model_dir: Path, state_dir: Path, audit_share: float, image_cap: int
    ) -> None:
        self.database = Database(state_dir / STORE)
        try:
            self.versions = Versions(self.database, state_dir, model_dir)
        except BaseException:
            self.database.close()
            raise
        self.log, self.reviews = Log(self.database, image_cap), Reviews(self.database)
        self.alarms, self.audit_share = Alarms(), audit_share
        self.listeners: list[Callable[[Record, float], None]] = []
        self._lock, self._unrecorded = threading.Lock(), 0
        # In memory, so that the Live page goes on while the disk is full.
        earlier = self.log.find(log.Filter(), _RECENT)[::-1]
        self._recent = collections.deque((r for r in earlier if _shown(r)), _RECENT)
        self._times: collections.deque[float] = collections.deque(maxlen=_RECENT)
        self.check_audit()

    def decide(self, data: bytes, part_id: str | None = None, path: str | None = None) -> Record:
        """Returns the record of an image, which is in the store by then if the disk allows.

        The same image under the same `part_id` gets its first record again.

        Raises:
            Refusal: The bytes are not an image that the model can take.
        """
        start = time.perf_counter()
        digest = hashlib.sha256(data).digest()[:16] if part_id else None
        if part_id and digest and (earlier := self.log.earlier(part_id, digest)):
            return earlier
        model = self.versions.live
        try:
            seen = model.see(model.read(data))
        except DataError as error:
            raise Refusal(422, f"The image is refused: {error}.") from error
        record, new = self._record(seen, part_id, path, digest, data)
        if new:
            with self._lock:
                model.watch(seen)
                self.alarms.set("drift", self.versions.live.monitor.alarms())
            self._tell(record, time.perf_counter() - start)
        return record

    def record_error(self, reason: str, part_id: str, path: str, digest: bytes) -> None:
        """Logs a dropped file that cannot be read, since no caller waits to be told."""
        decision = Decision(decision="error", reason=reason, model=self.versions.live.id)
        record, new = self._record(Seen(decision), part_id, path, digest, b"")
        if new:
            self._tell(record, 0)

    def activate(self, model: str) -> None:
        """Puts a version live. The old one's drift and audit alarms go with it."""
        self.versions.activate(model)
        with self._lock:
            self.alarms.set("drift", self.versions.live.monitor.alarms())
        self.check_audit()

    def audit(self, model: str) -> schemas.Audit:
        """Returns what the audit says of a version."""
        return audit.summarise(self.reviews.tallies(), model, self.versions.manifest(model))

    def check_audit(self) -> None:
        """Raises or clears the audit's alarm. Call it when the labels have changed."""
        found, alarms = self.audit(self.versions.live.id), []
        if found.verdict == "broken":
            message = (
                f"The audit found {found.error.count:,} errors in {found.error.of:,} accepted "
                f"parts, where at most {found.promised_error:.1%} was expected"
            )
            alarms = [Alarm("audit", message, "The model no longer fits the line. Update it.")]
        self.alarms.set("audit", alarms)

    def waiting(self) -> schemas.Waiting:
        """Returns how many parts wait for a person."""
        totals = self.log.totals()
        return schemas.Waiting(rejects=totals[REJECT]["count"], audits=totals[AUDIT]["count"])

    def classes(self) -> list[str]:
        """Returns the live model's classes, and then those that people have added."""
        known = self.versions.live.manifest.class_names
        return [*known, *sorted(self.reviews.classes().keys() - known)]

    def status(self, demo: str | None = None) -> schemas.Status:
        """Returns the station's state."""
        model = self.versions.live
        return schemas.Status(
            model=model.id,
            version=self.versions.number(model.id),
            classes=model.manifest.class_names,
            alarms=self.alarms.standing(),
            watched=model.monitor.watched,
            recording=not self._unrecorded,
            decisions=self.database.rows("SELECT count FROM frames")[0][0],
            waiting=self.waiting(),
            audit_share=self.audit_share,
            audit=self.audit(model.id),
            image_bytes=sum(row["size"] for row in self.log.totals().values()),
            image_cap=self.log.image_cap,
            demo=demo,
        )

    def live(self) -> dict[str, object]:
        """Returns `schemas.Live`."""
        with self._lock:
            recent, times = list(self._recent), list(self._times)
        now = time.monotonic()
        minute = [moment for moment in times if moment > now - 60]
        span = now - minute[0] if len(minute) == _RECENT else 60
        return {
            "latest": recent[:-10:-1],
            "recent": collections.Counter(record["decision"] for record in recent),
            "per_minute": 60 * len(minute) / span,
            "last_hour": self.log.last_hour(),
        }

    def _record(
        self,
        seen: Seen,
        part_id: str | None,
        path: str | None,
        digest: bytes | None,
        data: bytes,
    ) -> tuple[Record, bool]:
        """Returns the record, and False if a twin of this request made it first."""
        fields = msgspec.to_builtins(seen.decision) | {"path": path}
        queued = [(self._kind(part), part.embedding) for part in seen.parts]
        try:
            record = self.log.add(fields, part_id, digest, data, queued)
        except sqlite3.Error as error:
            self._unrecorded += 1
            cause = (
                f"The store answers: {error}. Free some space on its disk. "
                f"Parts are still decided; {self._unrecorded:,} are not in the log."
            )
            self.alarms.set(
                "recording", [Alarm("recording", "The station is not recording", cause)]
            )
            return log.record_of(None, log.now(), part_id, fields), True
        if record is None:
            return self.log.earlier(part_id, digest), False  # type: ignore[arg-type, return-value]
        self._unrecorded = 0
        self.alarms.set("recording", [])
        if data:
            self.alarms.set("images", [] if record["has_image"] else [self._no_room()])
        return record, True

    def _kind(self, part: Part) -> int:
        if not part.flaw and random.random() < self.audit_share:
            return AUDIT
        return REJECT if part.decision.decision == "reject" else PLAIN

    def _no_room(self) -> Alarm:
        labelled, cap = self.log.totals()[LABELLED]["size"] / 2**20, self.log.image_cap / 2**20
        cause = f"Labelled ones take {labelled:,.0f} of {cap:,.0f} MB. Raise --keep_images_mb."
        return Alarm("images", "New images are not kept, so they cannot be reviewed", cause)

    def _tell(self, record: Record, seconds: float) -> None:
        if _shown(record):
            with self._lock:
                self._recent.append(record)
                self._times.append(time.monotonic())
        for listener in self.listeners:
            listener(record, seconds)


def _shown(record: Record) -> bool:
    return record["decision"] != "empty"
