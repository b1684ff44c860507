"""Gets all that the line does into the store, in order, also across a time with a full disk."""

import collections
import math
import sqlite3
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from typing import Any

from sip17_line.exports import drift
from sip17_line.station.core import clock
from sip17_line.station.core.alarms import Alarm
from sip17_line.station.core.errors import Unsaved
from sip17_line.station.core.recording import MOST_HELD, Entry
from sip17_line.station.core.records import Record
from sip17_line.station.core.settings import MB, Settings
from sip17_line.station.store import writing
from sip17_line.station.store.database import Database, remember
from sip17_line.station.store.log import Log

_MOST_HELD_BYTES = 64 * MB
_STALL_SECONDS = 5.0
_WRITTEN_UNTIL = "written_until"  # In the store's memory from a start to a clean stop.
_STAMP_MS = 5000

Change = Callable[[sqlite3.Connection], object]


class Journal:
    """The line's `Journal`. Only the writer's thread touches what it holds.

    Attributes:
        image_cap: The most bytes of images to keep.
        keep: The most rows to keep.
        had_queued: Whether results still waited for a PLC at the last stop.
    """

    def __init__(self, database: Database, log: Log, settings: Settings) -> None:
        self._database, self._log, self._post = database, log, database.writer.post
        self.image_cap, self.keep = settings.keep_images_mb * MB, settings.keep_decisions
        self._held: collections.OrderedDict[int | None, Entry] = collections.OrderedDict()
        self._changes: dict[object, Change] = {}  # A later one replaces that with the same key.
        self._counts = collections.Counter[tuple[int, str]]()
        self._remembered: dict[str, Any] = {}
        # The line's thread raises the first, and the writer's the second.
        self._bytes_given = self._bytes_done = 0
        self._lost = self._unposted = self._pruned = 0
        self._refusal: str | None = None
        self._has_room, self._chores_at, self.had_queued = True, math.inf, False

    @property
    def is_recording(self) -> bool:
        """Whether the store takes what it is given."""
        return not self._refusal and self._database.writer.stalled_seconds < _STALL_SECONDS

    def open(self) -> None:
        """Logs what the last run left open: results that no PLC took, and the time of a gap."""
        for record in self._log.queued():  # Their parts have long gone by.
            self.had_queued = True
            self.revise(record.routed("overrun", record.late, overrun=True))
        if since := self._database.recall(_WRITTEN_UNTIL, int, 0):
            message = "The log has a gap, in which any parts are missing"
            cause = "The station was killed, lost its power or its disk, or is from a backup."
            until = clock.iso(max(clock.now(), since))
            self.note("gap", Alarm("gap", message, cause, clock.iso(since), until))
        self._chores_at = 0.0
        self._database.writer.call(self.tick)

    def close(self) -> None:
        """Logs that nothing is missing, if the store has taken it all."""
        self._post(setattr, self, "_chores_at", math.inf)
        self.remember(_WRITTEN_UNTIL, None)
        self._database.writer.call(self._save)

    def add(self, entry: Entry) -> Future[Record]:
        """Logs a new record, and gives it back as far as it is stored."""
        if len(self._database.writer) > 4 * MOST_HELD:  # The disk has hung for long.
            self._unposted += 1
            (unstored := Future[Record]()).set_result(entry.record.stored(has_id=False))
            return unstored
        if self._bytes_given - self._bytes_done > _MOST_HELD_BYTES:
            entry = entry._replace(image=b"")
        self._bytes_given += len(entry.image)
        return self._post(self._add, entry)

    def revise(self, record: Record) -> None:
        """Logs a record's new outcome."""
        self._post(self._revise, record)

    def count(self, kind: str, frames: int) -> None:
        """Counts frames that get no record."""
        if len(self._database.writer) < MOST_HELD:  # On a disk that hangs, records come first.
            self._post(self._counts.update, {(clock.now() // 60_000, kind): frames})

    def note(self, source: str, alarm: Alarm) -> None:
        """Logs that an alarm is raised, changed or cleared."""
        self.later((alarm.name, alarm.since), lambda store: writing.note(store, [(source, alarm)]))

    def remember(self, key: str, value: Any) -> None:
        """Keeps a value for the next start."""
        if len(self._database.writer) < MOST_HELD:
            self._post(self._remember, key, value)

    def later(self, key: object, change: Change) -> None:
        """Makes a change within a second, and not before the records so far are stored."""
        self._post(self._changes.__setitem__, key, change)

    def settle(self, seconds: float) -> None:
        """Waits a while for all that it has been given to be stored, so that a reader finds it."""
        if len(self._database.writer) or self._changes or self._counts:
            futures.wait([self._post(self._save)], seconds)

    def after(self, number: int, limit: int) -> list[tuple[int, Record]]:
        """Returns the frames after an id, each behind its own, also those that are only held."""

        def find() -> list[tuple[int, Record]]:
            found = [(record.id or 0, record) for record in self._log.after(number, limit)]
            held = ((n, entry) for n, entry in self._held.items() if n and n > number)
            for (own, entry), _ in zip(held, range(limit - len(found)), strict=False):
                found.append((own, entry.record.stored(has_id=False)))
            return found

        return self._database.writer.call(find)

    def alarms(self) -> list[drift.Alarm]:
        """Returns what is wrong with the store."""
        found = []
        if damage := self._database.damage:
            cause = "Parts are still decided. Stop the station, and run sip17 restore."
            found.append(drift.Alarm("store", damage, cause))
        if not self.is_recording:
            cause = self._refusal or "The disk does not answer."
            cause += f" Parts are still decided, and up to {MOST_HELD:,} wait in memory."
            if lost := self._lost + self._unposted:
                cause += f" {lost:,} will never be logged."
            found.append(drift.Alarm("recording", "The station is not recording", cause))
        if not self._has_room:
            message = "New images are not kept, so they cannot be reviewed"
            cause = f"Labelled ones fill the {self.image_cap / MB:,.0f} MB. Raise --keep_images_mb."
            found.append(drift.Alarm("images", message, cause))
        return found

    def tick(self) -> None:
        """Does the writer's chores, once a second."""
        if time.monotonic() < self._chores_at:
            return
        self._chores_at = time.monotonic() + 1
        self._remember(_WRITTEN_UNTIL, clock.now() // _STAMP_MS * _STAMP_MS)
        self._changes["prune"] = self._prune
        self._save()
        self._database.checkpoint()

    def _add(self, entry: Entry) -> Record:
        self._held[entry.record.id] = entry
        self._save(is_all=False)
        if len(self._held) > MOST_HELD:
            self._bytes_done += len(self._held.popitem(last=False)[1].image)
            self._lost += 1
        is_stored = entry.record.id not in self._held
        return entry.record.stored(is_stored, is_stored and bool(entry.image) and self._has_room)

    def _revise(self, record: Record) -> None:
        if held := self._held.get(record.id):
            self._held[record.id] = held._replace(record=record)
        elif record.id and record.id <= self._log.newest():
            self._changes[record.id] = lambda store: writing.revise(store, [record])
            self._save()

    def _remember(self, key: str, value: Any) -> None:
        if key not in self._remembered or self._remembered[key] != value:
            self._remembered[key] = value
            self._changes[key] = lambda store: remember(store, key, value)

    def _prune(self, store: sqlite3.Connection) -> None:
        self._pruned = writing.prune(store, self._pruned, self.keep)

    def _save(self, is_all: bool = True) -> None:
        try:
            while self._held:
                self._store_oldest()
            if is_all and (self._changes or self._counts):
                self._store_changes()
        except Unsaved as refusal:
            self._refusal = str(refusal)
        while len(self._changes) > 2 * MOST_HELD:  # Alarms that came and went on a full disk.
            del self._changes[next(iter(self._changes))]

    # Each of these two takes its work out first, so that what fails otherwise holds up no other.

    def _store_oldest(self) -> None:
        number, entry = self._held.popitem(last=False)
        try:
            with self._database.transaction() as store:
                has_image = writing.add(store, entry, self.image_cap)
        except Unsaved:
            self._held[number] = entry
            self._held.move_to_end(number, last=False)
            raise
        self._bytes_done += len(entry.image)
        self._has_room = has_image if entry.image else self._has_room
        self._refusal, self._lost = None, 0

    def _store_changes(self) -> None:
        changes, counts = self._changes.copy(), self._counts.copy()
        self._changes.clear()
        self._counts.clear()
        try:
            with self._database.transaction() as store:
                before = store.total_changes
                writing.count(store, counts)
                for change in changes.values():
                    change(store)
        except Unsaved:
            self._changes.update(changes)
            self._counts.update(counts)
            raise
        if store.total_changes > before:
            self._refusal = None
