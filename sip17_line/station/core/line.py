"""The line's state, which one thread owns: each part's outcome, the alarms, and Ready."""

import collections
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from sip17_line.capture.frames import Frame
from sip17_line.capture.freezes import FreezeDetector
from sip17_line.exports import drift
from sip17_line.reasons import Reason
from sip17_line.station.core import activity, recording
from sip17_line.station.core.alarms import Alarm, Alarms
from sip17_line.station.core.errors import Conflict
from sip17_line.station.core.model import Setup
from sip17_line.station.core.recording import Entry, Judged
from sip17_line.station.core.records import Arrival, Passed, Record, Source
from sip17_line.station.core.settings import Settings
from sip17_line.station.core.workers import Mailbox, Supervisor

REFUSED = "refused"
CAMERA = "camera_"  # In the counts, it starts the kinds of `Passed`.

_MOST_TWINS = 256  # Far more than can be judged at once.


class Journal(Protocol):
    """The way into the store. None of these calls waits for the disk."""

    def add(self, entry: Entry) -> Future[Record]:
        """Logs a new record, and gives it back as far as it is stored."""

    def revise(self, record: Record) -> None:
        """Logs a record's new outcome."""

    def count(self, kind: str, frames: int) -> None:
        """Counts frames that get no record."""

    def note(self, source: str, alarm: Alarm) -> None:
        """Logs that an alarm is raised, changed or cleared."""

    def remember(self, key: str, value: Any) -> None:
        """Keeps a value for the next start."""

    def alarms(self) -> list[drift.Alarm]:
        """Returns what is wrong with the store."""


class Plc(Protocol):
    """Where results wait for a PLC. The line's thread calls it."""

    def offer(self, record: Record, arrival: Arrival, now: float) -> Record:
        """Takes each record, in the log's order, and returns it with its outcome so far."""

    def attend(self, now: float) -> None:
        """Does what time brings."""


class Receipt(NamedTuple):
    """A record as the line made it, and as the store will have it."""

    record: Record
    stored: Future[Record]


@dataclasses.dataclass(frozen=True)
class Past:
    """What the line goes on from: the log's end, the standing alarms, and its own memory."""

    last_id: int
    records: Sequence[Record]
    alarms: Sequence[tuple[str, Alarm]]
    activity: activity.Memory
    monitor: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Trigger:
    """Asks the camera for the record of a frame that is taken after `arrival.since`."""

    arrival: Arrival
    receipt: Future[Future[Receipt]] = dataclasses.field(default_factory=Future)


class Line:
    """Any thread may call its public methods, which hand the work to `mailbox` and never wait.

    Attributes:
        mailbox: Its thread's. Only that thread changes `alarms`, `activity` and `plc`.
        plc: The handshake, if a PLC is served.
        triggers: Those that the camera has yet to answer, in order.
        last_id: The newest record's, or its last part's.
        backlog: How many files wait in the watched folder.
        listeners: Each gets every new record and the seconds that it took, and must not wait.
    """

    def __init__(
        self,
        settings: Settings,
        setup: Callable[[], Setup],
        journal: Journal,
        past: Past,
        supervisor: Supervisor,
    ) -> None:
        self.settings, self.journal, self._setup = settings, journal, setup
        self.mailbox, self._supervisor = Mailbox(self.attend, 0.05), supervisor
        self.alarms = Alarms(past.alarms, journal.note)
        self.activity = activity.Activity(
            past.activity, past.records, settings.empty_frames, settings.silence_minutes
        )
        self.plc: Plc | None = None
        self.triggers = collections.deque[Trigger]()
        self.backlog = 0
        self.listeners: list[Callable[[Record, float], None]] = []
        self.last_id, self._twins = past.last_id, dict[tuple[str, bytes], Receipt]()
        self._freezes = FreezeDetector()
        self._unwatched = collections.deque[Callable[[], None]]()  # They wait for the next tick.
        self._sees_until, self._remembered_at = dict[str, float](), time.monotonic()
        self._watched = live = self.setup.live
        self._monitor = live.model.monitor(live.baseline) if live else None
        if self._monitor and live and (state := past.monitor.get(live.model.id)):
            self._monitor.restore(state)

    @property
    def setup(self) -> Setup:
        """The classes and the live version."""
        return self._setup()

    @property
    def is_ready(self) -> bool:
        """Whether a part that passes now will get a result."""
        can_see = time.monotonic() < min(self._sees_until.copy().values(), default=math.inf)
        return bool(self.setup.live) and can_see and not self._supervisor.failures

    @property
    def watched(self) -> list[str]:
        """The drift alarms that the live export's data allows."""
        return self._monitor.watched if self._monitor else []

    def deadline(self, since: float) -> float:
        """Returns when a result becomes late, whose time began to run at `since`."""
        return since + (self.settings.deadline_ms / 1000 or math.inf)

    def record(self, arrival: Arrival, judged: Judged | Reason) -> Future[Receipt]:
        """Records a picture's parts, or why it has none that could be judged."""
        return self.mailbox.post(self._record, arrival, judged)

    def watch(self, judged: Judged, measures: Sequence[Sequence[float]]) -> None:
        """Shows parts to the drift alarms, each with its `pictures.measure`."""
        self._unwatched.append(functools.partial(self._watch, judged, measures))

    def see(self, sample: Frame) -> None:
        """Takes a few pixels of each picture that is sent, to notice a sender that is stuck."""
        self._unwatched.append(functools.partial(self._see, sample))

    def turn_away(self, reason: str, is_late: bool = False) -> None:
        """Counts a frame that is refused, and gets no record."""
        self.journal.count(REFUSED, 1)
        self.mailbox.post(self.activity.turned_away, "late" if is_late else REFUSED, reason)

    def pass_over(self, kind: Passed, frames: int = 1) -> None:
        """Counts a camera's frames that get no record."""
        self.journal.count(CAMERA + kind, frames)
        self.mailbox.post(self.activity.passed, kind, frames)

    def set_alarms(self, source: str, alarms: Sequence[drift.Alarm]) -> None:
        """Replaces a source's alarms."""
        self.mailbox.post(self.alarms.set, source, alarms)

    def set_sight(self, source: Source, seconds: float) -> None:
        """Says for how long an input is known to see what passes. With 0, it does not now."""
        self._sees_until[source] = time.monotonic() + seconds

    def trigger(self, part_id: str | None = None) -> Trigger:
        """Asks the camera to decide a frame that is taken from now on.

        Raises:
            Conflict: No camera waits for triggers.
        """
        if not self.settings.triggered:
            raise Conflict("A trigger needs a station with --camera and --triggered.")
        self.triggers.append(trigger := Trigger(Arrival("trigger", part_id=part_id)))
        return trigger

    def revise(self, record: Record) -> None:
        """Gives a record another outcome, everywhere. Only `plc` calls it."""
        self.activity.revised(record)
        self.journal.revise(record)

    def attend(self) -> None:
        """Brings the alarms up to date. Only the line's thread calls it."""
        now, setup = time.monotonic(), self.setup
        if self.plc:
            self.plc.attend(now)
        if setup.live is not self._watched:
            self._watched = live = setup.live
            self._monitor = live.model.monitor(live.baseline) if live else None
        while self._unwatched:
            self._unwatched.popleft()()
        self.alarms.set("drift", self._monitor.alarms() if self._monitor else [])
        self.alarms.set("frames", self.activity.alarms())
        self.alarms.set("store", self.journal.alarms())
        self.alarms.set("worker", _worker_alarms(self._supervisor.failures))
        self.alarms.set("model", _model_alarms(setup))
        if now > self._remembered_at + 1:
            self.remember()

    def remember(self) -> None:
        """Keeps what the next start needs. Only the line's thread calls it."""
        self._remembered_at, live = time.monotonic(), self._watched
        self.journal.remember("activity", self.activity.memory())
        if live and self._monitor:
            self.journal.remember("monitor", {live.model.id: self._monitor.state()})

    def _record(self, arrival: Arrival, judged: Judged | Reason) -> Receipt:
        key = (arrival.part_id, arrival.digest) if arrival.part_id and arrival.digest else None
        if key in self._twins:  # The store did not have it yet when its twin asked.
            return self._twins[key]
        now, setup = time.monotonic(), self.setup
        entry = recording.entry(self.last_id + 1, arrival, judged, setup, now)
        record = entry.record
        self.last_id += len(record.rows)
        if self.plc:
            record = self.plc.offer(record, arrival, now)
        elif now > self.deadline(arrival.since):
            record = record.routed(None, late=True)
        receipt = Receipt(record, self.journal.add(entry._replace(record=record)))
        if key:
            self._keep_twin(key, receipt)
        self.activity.decided(record)
        for listener in self.listeners:
            listener(record, now - arrival.since)
        return receipt

    def _keep_twin(self, key: tuple[str, bytes], receipt: Receipt) -> None:
        self._twins[key] = receipt
        is_stored = not self.alarms.of("store")
        while len(self._twins) > (_MOST_TWINS if is_stored else recording.MOST_HELD):
            del self._twins[next(iter(self._twins))]

    def _watch(self, judged: Judged, measured: Sequence[Sequence[float]]) -> None:
        if not (self._monitor and judged.version is self._watched):
            return
        for part, measures in zip(judged.parts, measured, strict=True):
            said = part.decision
            if part.flaw:
                self._monitor.add_flawed(Reason(part.flaw).sentence(), measures)
            else:
                self._monitor.add(said.label or "", bool(said.why), said.score or 0, measures)

    def _see(self, sample: Frame) -> None:
        self._freezes.see(sample)
        message = "The newest frames were all the very same picture"
        frozen = drift.Alarm("frozen", message, "The camera, or what sends its frames, is stuck.")
        self.alarms.set("sender", [frozen] if self._freezes.is_frozen else [])


def _worker_alarms(failures: dict[str, str]) -> list[drift.Alarm]:
    if not failures:
        return []
    message = f"A part of the station has failed: {', '.join(failures)}"
    cause = f"{next(iter(failures.values())).rstrip('.')}. The station starts it again."
    return [drift.Alarm("worker", message, cause)]


def _model_alarms(setup: Setup) -> list[drift.Alarm]:
    if not setup.stand_in:
        return []
    stand_in = f"Version {setup.live.number}" if setup.live else "No model"
    cause = f"{setup.stand_in} Choose a version on the Models page."
    return [drift.Alarm("model", f"{stand_in} stands in for the one that was live", cause)]
