"""Gets each decision into the log once, also across a time in which the disk is full."""

import collections
import dataclasses
import sqlite3
import threading

from sip17_line.exports.drift import Alarm
from sip17_line.station.alarms import Alarms
from sip17_line.station.database import Database
from sip17_line.station.log import Entry, Log, Record, now, outcome
from sip17_line.station.tables import LABELLED

MOST_HELD, _MOST_HELD_BYTES = 10_000, 2**26


class Recorder:
    """Holds in memory what the store cannot take yet. Any thread may call it."""

    def __init__(self, database: Database, log: Log, alarms: Alarms) -> None:
        self._database, self._log, self._alarms = database, log, alarms
        self._held: collections.deque[Entry] = collections.deque()
        self._held_bytes = self._lost = 0
        self._lock, self._counting = database.lock, threading.Lock()
        self._counts: collections.Counter[tuple[int, str]] = collections.Counter()

    @property
    def is_recording(self) -> bool:
        """Whether the log has taken the newest decision, and all that were held."""
        return not (self._held or self._lost)

    @property
    def is_full(self) -> bool:
        """Whether a further decision would never be logged."""
        return len(self._held) >= MOST_HELD

    def earlier(self, part_id: str, digest: bytes) -> Record | None:
        """Returns the decision that this part and image already have."""
        held = (e for e in self._held.copy() if (e.part_id, e.digest) == (part_id, digest))
        return next((e.unlogged() for e in held), None) or self._log.earlier(part_id, digest)

    def add(self, entry: Entry) -> tuple[Record, bool]:
        """Returns the record, and False if a twin of this request made it first."""
        with self._lock:
            if (
                entry.part_id
                and entry.digest
                and (twin := self.earlier(entry.part_id, entry.digest))
            ):
                return twin, False
            entry = dataclasses.replace(entry, time=now())  # Under the lock, so that it rises.
            try:
                self._log_held()
                record = self._log.add(entry)
            except sqlite3.Error as error:
                self._hold(entry, error)
                return entry.unlogged(), True
            self._recovered()
        if entry.image:
            self._alarms.set("images", [] if record["has_image"] else [self._no_room()])
        return record, True

    def count(self, kind: str, frames: int = 1) -> None:
        """Counts frames that get no row in the log. It does not wait for the disk."""
        with self._counting:
            self._counts[now() // 60_000, kind] += frames

    def save(self) -> None:
        """Stores what is held. It raises what `Database.write` does."""
        with self._lock:
            if self._held:
                self._log_held()
                self._recovered()
            with self._counting:
                counts = self._counts.copy()
            if counts:
                self._log.count(counts)
                with self._counting:
                    self._counts -= counts

    def _log_held(self) -> None:
        while self._held:
            self._log.add(self._held[0])
            self._held_bytes -= len(self._held.popleft().image)

    def _recovered(self) -> None:
        self._lost = 0
        self._alarms.set("recording", [])

    def _hold(self, entry: Entry, error: sqlite3.Error) -> None:
        # Damage does not pass, and what it refuses would hold up all that it does not.
        if self._database.damage or self.is_full:
            self._lost += 1
            self.count(outcome(entry.fields))
        else:
            has_room = self._held_bytes + len(entry.image) <= _MOST_HELD_BYTES
            self._held.append(entry if has_room else dataclasses.replace(entry, image=b""))
            self._held_bytes += len(self._held[-1].image)
        cause = self._database.damage or f"The store answers: {error}. Free some space on its disk"
        cause += f". Parts are still decided; {len(self._held):,} wait in memory to be logged"
        cause += f", and {self._lost:,} never will be." if self._lost else "."
        self._alarms.set("recording", [Alarm("recording", "The station is not recording", cause)])

    def _no_room(self) -> Alarm:
        labelled, cap = self._log.totals()[LABELLED].size / 2**20, self._log.image_cap / 2**20
        cause = f"Labelled ones take {labelled:,.0f} of {cap:,.0f} MB. Raise --keep_images_mb."
        return Alarm("images", "New images are not kept, so they cannot be reviewed", cause)
