"""The PLC's registers, and the handshake by which it triggers a frame and takes each result."""

import collections
import contextlib
import enum
import sqlite3
import threading
import time

from sip17_line.exports.drift import Alarm
from sip17_line.station.inputs import Frame
from sip17_line.station.log import Filter, Record
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station

CONTROL, STATUS, HEARTBEAT, RESULT_ID, BIN, OUTCOME = 0, 10, 11, 12, 13, 14
REGISTERS = OUTCOME + 1
OUTCOMES = {"accept": 1, "reject": 2, "empty": 3, "multiple": 4, "error": 5, "late": 6}
BUFFERED = 10
GONE_SECONDS = 3.0

_BEATS_A_SECOND = 4
_WORD = 2**16
_MEMORY = "handshake"


class Control(enum.IntFlag):
    """The bits that the PLC writes."""

    TRIGGER = 1
    RESULT_ACK = 2


class Status(enum.IntFlag):
    """The bits that it reads."""

    READY = 1
    TRIGGER_ACK = 2
    RESULT_VALID = 4
    ALARM = 8
    OVERRUN = 16


class Handshake:
    """The station's `Buffer`. It belongs to no connection, so a PLC may drop and return.

    Only `attend` waits for the disk. Any thread may call the rest.

    Attributes:
        taken: How many results the PLC has taken for each bin, since the start.
        stranger: The last address that was not let in.
    """

    def __init__(self, station: Station) -> None:
        self.taken: collections.Counter[int] = collections.Counter()
        self.stranger: str | None = None
        self._station, self._lock = station, threading.Lock()
        self._results: collections.deque[tuple[Record, float]] = collections.deque()
        self._control, self._shown, self._was_read = 0, [0, 0, 0], False
        self._started, self._heard = time.monotonic(), -GONE_SECONDS
        self._confirmed: collections.deque[int] = collections.deque(maxlen=_WORD)
        self._overdue: collections.deque[int] = collections.deque(maxlen=_WORD)
        self._refused: collections.deque[str] = collections.deque(maxlen=BUFFERED)
        # Results from before a restart are not offered: their parts have long gone by.
        last = station.log.find(Filter(), 1)
        self._overrun = any(record["plc"] in ("queued", "overrun") for record in last)
        before = station.database.recall(_MEMORY, {})
        self._has_old_ack = before.get("ack", False)  # Until the PLC writes it low.
        with contextlib.suppress(sqlite3.Error):
            station.log.abandon(before.get("waiting", []))

    def is_full(self) -> bool:
        """Returns whether a further result would be lost."""
        return len(self._results) >= BUFFERED

    def put(self, record: Record, frame: Frame) -> None:
        """Offers a result after those that wait, or sets Overrun."""
        with self._lock:
            self._overrun |= record["plc"] == "overrun" or frame.may_repeat
            if record["plc"] != "overrun":
                self._results.append((dict(record), frame.time))

    def read(self) -> list[int]:
        """Returns all registers, as of one moment."""
        self._hear()
        station, alarms = self._station, self._station.alarms.standing()
        with self._lock:
            if is_valid := bool(self._results) and not self._control & Control.RESULT_ACK:
                first, since = self._results[0]
                if not (self._was_read or first["late"]) and station.is_late(since):
                    first.update(late=True, bin=0)
                    self._overdue.append(first["id"])
                self._was_read = True
                outcome = OUTCOMES["late" if first["late"] else first["decision"]]
                self._shown = [(first["id"] or 0) % _WORD, first["bin"], outcome]
            bits = {
                Status.READY: station.versions.current and station.can_see,
                Status.TRIGGER_ACK: self._control & Control.TRIGGER,
                Status.RESULT_VALID: is_valid,
                Status.ALARM: alarms,
                Status.OVERRUN: self._overrun,
            }
            status = sum(bit for bit, is_set in bits.items() if is_set)
            beat = int((time.monotonic() - self._started) * _BEATS_A_SECOND) % _WORD
            return [self._control, *[0] * (STATUS - 1), status, beat, *self._shown]

    def write(self, control: int) -> None:
        """Takes the PLC's register. Only a bit that rises does anything."""
        self._hear()
        with self._lock:
            risen, self._control = control & ~self._control, control
            # A ResultAck that is left over from before a restart must take no result unseen.
            self._has_old_ack &= bool(control & Control.RESULT_ACK)
            if self._has_old_ack:
                self._was_read = False
            elif risen & Control.RESULT_ACK and self._was_read:
                (taken, _), self._was_read = self._results.popleft(), False
                self.taken[taken["bin"]] += 1
                self._confirmed.append(taken["id"])
                self._overrun &= bool(self._results)
        if risen & Control.TRIGGER:
            try:
                self._station.trigger()
            except Refusal as refusal:
                self._refused.append(str(refusal))

    def attend(self) -> None:
        """Answers refused triggers, logs what the PLC has taken, and states the alarms."""
        station, moment = self._station, time.monotonic()
        while self._refused:
            station.record_error(Frame("trigger"), self._refused.popleft())
        with contextlib.suppress(sqlite3.Error):  # It waits for room on the disk.
            self._save()
        if moment > max(self._heard, self._started) + GONE_SECONDS:
            cause = "No result reaches it. Check the PLC and its cable."
            if self.stranger:
                cause += f" {self.stranger} was turned away, since --modbus_clients lacks it."
            station.alarms.set("plc", [Alarm("plc", "The PLC does not poll the station", cause)])
        cause = (
            "It missed some, which History shows, or the station restarted with a part in view. "
            "Check the bins."
        )
        overrun = Alarm("overrun", "The PLC's results may be out of step with the parts", cause)
        station.alarms.set("overrun", [overrun] if self._overrun else [])

    def _save(self) -> None:
        log = self._station.log
        with self._lock:
            overdue, confirmed = list(self._overdue), list(self._confirmed)
            ack = self._has_old_ack or bool(self._control & Control.RESULT_ACK)
            # Any number of lost results may follow them, which the next start must not search.
            waiting = [record["id"] for record, _ in self._results if self._overrun]
        self._station.database.remember(_MEMORY, {"ack": ack, "waiting": waiting})
        for ids, unsaved, note in (
            (overdue, self._overdue, log.make_late),
            (confirmed, self._confirmed, log.confirm),
        ):
            if ids:
                note(ids)
                for _ in ids:
                    unsaved.popleft()

    def _hear(self) -> None:
        self._heard, self.stranger = time.monotonic(), None
        self._station.alarms.set("plc", [])
