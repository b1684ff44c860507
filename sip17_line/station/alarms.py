"""The alarms that stand, from every part of the station, and those that stood."""

import dataclasses
import logging
import threading
from collections.abc import Callable, Sequence

from sip17_line.exports import drift
from sip17_line.station.database import Database
from sip17_line.station.log import iso, now
from sip17_line.station.schemas import Alarm

# In the order in which they are listed, causes before their effects.
NAMES = (
    *("store", "recording", "images", "model", "camera", "watch", "mqtt", "plc", "overrun"),
    *("silence", "refused", "empty", "frozen", "view", "skipping", "audit"),
    *("brightness", "colour", "sharpness", "noise", "size", "framing", "reject_rate", "score"),
)
MOST_KEPT = 10_000

_FIELDS = "name, message, cause, since, until"
_SAVE = f"""
    INSERT INTO alarms (source, {_FIELDS}) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name, since)
    DO UPDATE SET message = excluded.message, cause = excluded.cause, until = excluded.until"""

_log = logging.getLogger(__name__)


class Alarms:
    """Each source states its own alarms, from any thread and without waiting for the disk.

    An alarm stands until its source says otherwise, also across a restart.

    Attributes:
        listeners: Each is called when an alarm is raised or cleared, and must not wait.
    """

    def __init__(self, database: Database) -> None:
        self.listeners: list[Callable[[], None]] = []
        self._database, self._lock = database, threading.RLock()
        self._by_source: dict[str, list[Alarm]] = {}
        self._unsaved: dict[tuple[str, str], tuple[str, Alarm]] = {}
        for source, *fields in database.rows(
            f"SELECT source, {_FIELDS} FROM alarms WHERE until IS NULL"
        ):
            self._by_source.setdefault(source, []).append(Alarm(*fields))

    def set(self, source: str, alarms: Sequence[drift.Alarm]) -> None:
        """Replaces a source's alarms. One that already stood keeps its time."""
        if not alarms and not self._by_source.get(source):
            return
        with self._lock:
            old, moment = {a.name: a for a in self._by_source.get(source, [])}, iso(now())
            new = {
                a.name: Alarm(**vars(a), since=old[a.name].since if a.name in old else moment)
                for a in alarms
            }
            # A copy, for readers without a lock.
            self._by_source = self._by_source | {source: list(new.values())}
            for name, alarm in new.items():
                if name not in old:
                    _log.warning(f"{alarm.message}. {alarm.cause}")
                if alarm != old.get(name) and not alarm.recovering:  # The history keeps the cause.
                    self._unsaved[name, alarm.since] = (source, alarm)
            for name in old.keys() - new.keys():
                _, last = self._unsaved.get((name, old[name].since), (source, old[name]))
                self._unsaved[name, last.since] = (source, dataclasses.replace(last, until=moment))
            while len(self._unsaved) > MOST_KEPT:  # The disk has been full for long.
                del self._unsaved[next(iter(self._unsaved))]
        if old.keys() != new.keys():
            for listener in self.listeners:
                listener()

    def standing(self, source: str | None = None) -> list[Alarm]:
        """Returns all alarms, or one source's, in the order of `NAMES`."""
        found = [a for s, alarms in self._by_source.items() if source in (s, None) for a in alarms]
        return sorted(found, key=lambda alarm: NAMES.index(alarm.name))

    def history(self, limit: int) -> list[Alarm]:
        """Returns the alarms that were saved, the newest first."""
        query = f"SELECT {_FIELDS} FROM alarms ORDER BY id DESC LIMIT ?"
        return [Alarm(*row) for row in self._database.rows(query, limit)]

    def save(self) -> None:
        """Stores what has changed. It raises what `Database.write` does."""
        with self._lock:
            unsaved = dict(self._unsaved)
        if not unsaved:
            return
        with self._database.write() as store:
            for source, a in unsaved.values():
                if a.recovering:
                    query = "UPDATE alarms SET until = ? WHERE name = ? AND since = ?"
                    store.execute(query, (a.until, a.name, a.since))
                else:
                    store.execute(_SAVE, (source, a.name, a.message, a.cause, a.since, a.until))
            oldest = "(SELECT max(id) FROM alarms) - ?"
            store.execute(f"DELETE FROM alarms WHERE id <= {oldest} AND until NOTNULL", [MOST_KEPT])
        with self._lock:
            self._unsaved = {k: v for k, v in self._unsaved.items() if unsaved.get(k) != v}
