"""The alarms that stand, from every part of the station."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from sip17_line.exports import drift
from sip17_line.station.core import clock

# In the order in which they are listed, causes before their effects.
NAMES = (
    *("worker", "store", "recording", "gap", "images", "model", "camera", "watch", "mqtt", "plc"),
    *("overrun", "silence", "refused", "empty", "frozen", "view", "skipping", "audit"),
    *("brightness", "colour", "sharpness", "noise", "size", "framing", "reject_rate", "score"),
)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Alarm(drift.Alarm):
    """Something that needs a person: what was seen, its cause if known, and from when to when."""

    since: str
    until: str | None = None


@dataclasses.dataclass
class _Standing:
    shown: Alarm
    logged: Alarm  # The history keeps the cause, and not the word that it is recovering.
    began: float


class Alarms:
    """An alarm stands until its source says otherwise, also across a restart.

    Only the line's thread calls `set`.

    Args:
        standing: Those from before this start, each after its source.
        note: Gets the source and the alarm whenever one is raised, changed or cleared.

    Attributes:
        standing: In the order of `NAMES`. Any thread may read it.
    """

    def __init__(
        self, standing: Iterable[tuple[str, Alarm]], note: Callable[[str, Alarm], None]
    ) -> None:
        self._note, self._by_source = note, dict[str, dict[str, _Standing]]()
        for source, alarm in standing:
            began = clock.as_monotonic(clock.milliseconds(alarm.since))
            self._by_source.setdefault(source, {})[alarm.name] = _Standing(alarm, alarm, began)
        self.standing = self._listed()

    def of(self, source: str) -> list[Alarm]:
        """Returns one source's alarms. Any thread may call it."""
        return [each.shown for each in self._by_source.get(source, {}).values()]

    def set(self, source: str, alarms: Sequence[drift.Alarm]) -> None:
        """Replaces a source's alarms. One that already stood keeps its time."""
        old = self._by_source.get(source, {})
        if not (alarms or old):
            return
        new = {alarm.name: self._raised(source, alarm, old.get(alarm.name)) for alarm in alarms}
        for name in old.keys() - new.keys():
            last, lasted = old[name].logged, time.monotonic() - old[name].began
            until = clock.iso(clock.milliseconds(last.since) + round(1000 * lasted))
            self._note(source, dataclasses.replace(last, until=until))
        self._by_source[source] = new
        self.standing = self._listed()

    def _raised(self, source: str, alarm: drift.Alarm, old: _Standing | None) -> _Standing:
        shown = Alarm(**vars(alarm), since=old.shown.since if old else clock.iso(clock.now()))
        logged = old.logged if old and alarm.recovering else shown
        if not old:
            _log.warning(f"{alarm.message}. {alarm.cause}")
        if not old or logged != old.logged:
            self._note(source, logged)
        return _Standing(shown, logged, old.began if old else time.monotonic())

    def _listed(self) -> tuple[Alarm, ...]:
        found = (each.shown for own in self._by_source.values() for each in own.values())
        return tuple(sorted(found, key=lambda alarm: NAMES.index(alarm.name)))
