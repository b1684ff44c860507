"""The alarms that stand, from every part of the station."""

import logging
import threading
from collections.abc import Callable, Sequence

from sip17_line.exports import drift
from sip17_line.station.log import iso, now
from sip17_line.station.schemas import Alarm

NAMES = (
    *("recording", "images", "watch", "mqtt", "audit"),
    *("brightness", "sharpness", "size", "framing", "reject_rate", "score"),
)

_log = logging.getLogger(__name__)


class Alarms:
    """Each source states its own alarms. Any thread may do so.

    Attributes:
        listeners: Each gets the whole list when an alarm is raised or cleared.
    """

    def __init__(self) -> None:
        self.listeners: list[Callable[[Sequence[Alarm]], None]] = []
        self._by_source: dict[str, list[Alarm]] = {}
        self._lock = threading.RLock()

    def set(self, source: str, alarms: Sequence[drift.Alarm]) -> None:
        """Replaces a source's alarms. One that already stood keeps its time."""
        if not alarms and not self._by_source.get(source):
            return
        with self._lock:
            since = {alarm.name: alarm.since for alarm in self._by_source.get(source, [])}
            new = [Alarm(**vars(a), since=since.get(a.name) or iso(now())) for a in alarms]
            self._by_source = self._by_source | {source: new}  # A copy, for readers without a lock.
            if since.keys() == {alarm.name for alarm in new}:
                return
            for alarm in new:
                if alarm.name not in since:
                    _log.warning(f"{alarm.message}. {alarm.cause}")
            for listener in self.listeners:
                listener(self.standing())

    def standing(self) -> list[Alarm]:
        """Returns all alarms, in the order of `NAMES`."""
        found = [alarm for alarms in self._by_source.values() for alarm in alarms]
        return sorted(found, key=lambda alarm: NAMES.index(alarm.name))
