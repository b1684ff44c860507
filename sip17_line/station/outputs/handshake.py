"""The PLC's registers, and the handshake by which it triggers a frame and takes each result.

A part's outcome is settled when the PLC acknowledges it. So a screen that only reads the registers
changes nothing.
"""

import collections
import dataclasses
import enum
from typing import NamedTuple

from sip17_line.exports.drift import Alarm
from sip17_line.reasons import Code, Reason
from sip17_line.station.core.errors import Conflict
from sip17_line.station.core.line import Line
from sip17_line.station.core.records import Arrival, Outcome, Record

CONTROL = 0
RESULT = range(10, 15)  # The status, the heartbeat, and a result's id, bin and code.
PLACE = range(20, 23)  # Its age, and its place across and along the belt.
CODES = {
    Outcome.ACCEPT: 1,
    Outcome.REJECT: 2,
    Outcome.EMPTY: 3,
    Outcome.MULTIPLE: 4,
    Outcome.ERROR: 5,
    Outcome.LATE: 6,
    Outcome.OVERRUN: 7,
}
REJECT_CODES = {Code.DAMAGED: 8, Code.OUT_OF_LIMITS: 9, Code.UNMEASURED: 9}
BUFFERED = 10
GONE_SECONDS = 3.0
GRACE_SECONDS = 0.5  # From a PLC's first read of a result, its answer stands for this long.
MEMORY = "handshake"

_BEATS_A_SECOND = 4
_WORD = 2**16
_UNKNOWN = _WORD - 1
_MOST_TOLD = 64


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


class Caller(NamedTuple):
    """One connection."""

    host: str
    port: int


@dataclasses.dataclass(frozen=True)
class Memory:
    """What outlives a restart: whether ResultAck was high, and whether results were out of step."""

    ack: bool = False
    overrun: bool = False


class _Told(NamedTuple):
    since: float
    record: Record


@dataclasses.dataclass
class _Result:
    record: Record  # As the model decided it.
    arrival: Arrival
    offered: float
    is_logged_late: bool
    told: dict[Caller, _Told] = dataclasses.field(default_factory=dict)  # The last to read, last.


class Handshake:
    """The line's `Plc`. It belongs to no connection, so a PLC may drop and return.

    Only the line's thread calls it. Each `now` is on `time.monotonic`'s clock.
    """

    def __init__(self, line: Line, memory: Memory, now: float) -> None:
        self._line, self._started, self._overrun = line, now, memory.overrun
        self._has_old_ack = memory.ack  # Until the PLC writes it low.
        self._results, self._control = collections.deque[_Result](), 0
        self._shown: tuple[Record, Arrival] | None = None
        self._host: str | None = None  # The last that wrote.
        self._heard: float | None = None
        self._taken_at, self._complaint = now, (-GONE_SECONDS, "")
        self._stranger: str | None = None
        self._memory: Memory | None = None

    def offer(self, record: Record, arrival: Arrival, now: float) -> Record:
        """Lets a result wait after the others, or loses it and sets Overrun."""
        is_full, late = len(self._results) >= BUFFERED, now > self._line.deadline(arrival.since)
        self._overrun |= is_full or arrival.is_out_of_step
        if not is_full:
            self._results.append(_Result(record, arrival, now, late))
        self._remember()
        if is_full:
            return record.routed("overrun", late=False, overrun=True)
        return record.routed("queued", late)

    def read(self, caller: Caller, wanted: range, now: float) -> list[int]:
        """Returns some registers, as of one moment."""
        is_valid = bool(self._results) and not self._control & Control.RESULT_ACK
        shown = self._shown
        if RESULT[0] in wanted and self._host in (None, caller.host):
            self._heard = now
        if is_valid:
            is_result = RESULT[0] in wanted or RESULT[3] in wanted or RESULT[4] in wanted
            result = self._results[0]
            told = self._tell(result, caller, now) if is_result else self._fate(result, now)
            shown = told, result.arrival
        bits = {
            Status.READY: self._line.is_ready,
            Status.TRIGGER_ACK: self._control & Control.TRIGGER,
            Status.RESULT_VALID: is_valid,
            Status.ALARM: self._line.alarms.standing,
            Status.OVERRUN: self._overrun,
        }
        status = sum(bit for bit, is_set in bits.items() if is_set)
        beat = int((now - self._started) * _BEATS_A_SECOND) % _WORD
        values = [status, beat, *(_registers(*shown, now) if shown else ())]
        registers = dict(zip([*RESULT, *PLACE], values, strict=False)) | {CONTROL: self._control}
        return [registers.get(address, 0) for address in wanted]

    def write(self, caller: Caller, control: int, now: float, kept: int = 0) -> None:
        """Takes the PLC's register, but for the bits `kept`. Only one that rises does anything."""
        control = self._control & kept | control & ~kept
        risen, self._control = control & ~self._control, control
        self._host, self._heard = caller.host, now
        # A ResultAck that is left over from before a restart must take no result unseen.
        self._has_old_ack &= bool(control & Control.RESULT_ACK)
        if risen & Control.RESULT_ACK and self._results:
            self._take(self._results[0], caller, now)
        self._remember()
        if risen & Control.TRIGGER:
            try:
                self._line.trigger()
            except Conflict as refusal:
                detail = {"detail": str(refusal)}
                self._line.record(Arrival("trigger"), Reason(Code.NO_FRAME, detail))

    def complain(self, caller: Caller, request: str, now: float) -> None:
        """Notes a request that the registers cannot answer."""
        self._complaint = now, f"{caller.host} {request}"

    def turn_away(self, caller: Caller) -> None:
        """Notes an address that was not let in."""
        self._stranger = caller.host

    def attend(self, now: float) -> None:
        """Logs as late what can no longer be told in time, and states the alarms."""
        for result in self._results:
            is_late = now > self._line.deadline(result.arrival.since)
            is_told = any(now <= told.since + GRACE_SECONDS for told in result.told.values())
            if is_late and not (result.is_logged_late or is_told):
                result.is_logged_late = True
                self._line.revise(result.record.routed("queued", late=True))
        if (alarm := self._alarm(now)) or self._heard is not None:  # Or else it stands as it stood.
            self._line.alarms.set("plc", [alarm] if alarm else [])
        cause = (
            "It missed some, which History shows, or the station could not see for a while. "
            "Check the bins."
        )
        overrun = Alarm("overrun", "The PLC's results may be out of step with the parts", cause)
        self._line.alarms.set("overrun", [overrun] if self._overrun else [])

    def _fate(self, result: _Result, now: float) -> Record:
        late = now > self._line.deadline(result.arrival.since)
        return result.record.routed("taken", late, self._overrun)

    def _tell(self, result: _Result, caller: Caller, now: float) -> Record:
        told = result.told.pop(caller, _Told(now, self._fate(result, now)))
        result.told[caller] = told
        if len(result.told) > _MOST_TOLD:
            del result.told[next(iter(result.told))]
        return self._standing(result, told, now)

    def _standing(self, result: _Result, told: _Told, now: float) -> Record:
        return told.record if now <= told.since + GRACE_SECONDS else self._fate(result, now)

    def _take(self, result: _Result, caller: Caller, now: float) -> None:
        # Some PLCs write on another connection than they read on.
        near = (told for other, told in reversed(result.told.items()) if other.host == caller.host)
        told = result.told.get(caller) or next(near, None)
        if self._has_old_ack:
            result.told.clear()
        elif told:
            self._results.popleft()
            record = self._standing(result, told, now)
            self._shown, self._taken_at = (record, result.arrival), now
            self._overrun &= bool(self._results)
            self._line.revise(record)

    def _remember(self) -> None:
        ack = self._has_old_ack or bool(self._control & Control.RESULT_ACK)
        if self._memory != (memory := Memory(ack, self._overrun)):
            self._memory = memory
            self._line.journal.remember(MEMORY, memory)

    def _alarm(self, now: float) -> Alarm | None:
        if now < self._complaint[0] + GONE_SECONDS:
            cause = f"{self._complaint[1]}. Registers are counted from 0: read 10 to 14, write 0."
            return Alarm("plc", "The PLC asks for what the station does not have", cause)
        if now > (self._heard or self._started) + GONE_SECONDS:
            cause = "No result reaches it. Check the PLC and its cable."
            if self._stranger:
                cause += f" {self._stranger} was turned away, since --modbus_clients lacks it."
            return Alarm("plc", "The PLC does not poll the station", cause)
        if self._results and now > max(self._results[0].offered, self._taken_at) + GONE_SECONDS:
            cause = "Results wait. It must raise ResultAck for each, and then drop it."
            return Alarm("plc", "The PLC does not take its results", cause)
        return None


def _registers(record: Record, arrival: Arrival, now: float) -> list[int]:
    """Returns a result's id, bin and code, and then its age and place."""
    outcome = record.outcome
    if record.parts and record.parts[0].outcome != Outcome.SEVERAL:  # They are late, or overrun.
        outcome = record.parts[0].outcome
    code = CODES[outcome]
    if outcome == Outcome.REJECT and record.why:
        code = REJECT_CODES.get(record.why.code, code)
    place = (_UNKNOWN if s is None else round(1000 * s) for s in (record.across, record.along))
    return [
        (record.id or 0) % _WORD,
        record.bin or 0,
        code,
        min(arrival.age_ms(now), _UNKNOWN),
        *place,
    ]
