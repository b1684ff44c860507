"""Notices when the line no longer looks like the photos that an export was made from.

An alarm needs a change that is large enough to matter, not only one that is significant: photos
from another day always differ a little, and a test for any difference would never be silent.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from sip17_line.exports.baseline import Baseline
from sip17_line.exports.pictures import MEASURES

WINDOW = 80

_RECENT = 10  # A large change shows in this many parts, and so does its repair.
_SCORE_CHANGE = 1.0  # In standard deviations of the known parts' scores.
# The standard errors that a change must exceed, by the number of parts that it is seen in.
_WINDOWS = {WINDOW: 3.0, 3 * _RECENT: 4.0, _RECENT: 5.0}
_OF_THE_PART = ("size", "side", "score")  # A few strange parts in a row move these too.
_CLEARS_AT = 0.6  # Of the limit, so that an alarm does not flicker.
_RATE_CHANGE = 0.08
_RATE_EVIDENCE = 70.0
_MOST_FLAWED = 0.3
_RECOVERING = "Recovering: the newest parts are as usual again."


@dataclasses.dataclass(frozen=True)
class Alarm:
    """Something that needs a person.

    Attributes:
        name: What a program should match on.
        message: What was seen.
        cause: What is behind it as far as that is known, and what to do.
        recovering: Whether the fault is over, and the alarm about to clear.
    """

    name: str
    message: str
    cause: str
    recovering: bool = dataclasses.field(default=False, kw_only=True)


class _Level:
    """Watches the middle half of the last values, each taken from its own class's usual value.

    So neither another mix of classes nor a minority of strange parts moves it.
    """

    def __init__(self, name: str, baseline: Baseline) -> None:
        least = MEASURES.get(name, _SCORE_CHANGE * baseline.deviation)
        self._baseline = baseline
        self._limits = {
            count: least + errors * baseline.spread * math.sqrt(1 / count + 1 / baseline.count)
            for count, errors in _WINDOWS.items()
            if count == WINDOW or name not in _OF_THE_PART
        }
        self.last: list[float] = []
        self.level = 0.0  # The change while it is too large.

    def add(self, value: float, label: str) -> None:
        if not math.isfinite(value):
            return
        apart = value - self._baseline.by_class.get(label, self._baseline.overall)
        self.last = [*self.last[1 - WINDOW :], apart]
        was_raised = bool(self.level)
        share = _CLEARS_AT if was_raised else 1
        changes = ((self._change(n), limit) for n, limit in self._limits.items())
        self.level = max((c for c, limit in changes if abs(c) > share * limit), key=abs, default=0)
        if not was_raised and self._is_back_under(1):  # What is over by now needs no person.
            self.level = 0.0

    @property
    def is_recovering(self) -> bool:
        return self._is_back_under(_CLEARS_AT)

    def _is_back_under(self, share: float) -> bool:
        return math.copysign(1, self.level) * self._change(_RECENT) < share * self._limits[WINDOW]

    def _change(self, count: int) -> float:
        if len(self.last) < count:
            return 0
        middle = sorted(self.last[-count:])[count // 4 : count - count // 4]
        return sum(middle) / len(middle)


class _Rate:
    """Page's cumulative sum: it adds up how far events run ahead of a tolerated rate."""

    def __init__(self, tolerated: float) -> None:
        self._tolerated = tolerated
        self._limit = _RATE_EVIDENCE * tolerated * (1 - tolerated)
        self.last: list[bool] = []
        self.level, self.raised = 0.0, False

    def add(self, event: bool) -> None:
        self.last = [*self.last[1 - WINDOW :], event]
        # The ceiling lets a long fault clear as soon as a short one.
        self.level = min(max(self.level + event - self._tolerated, 0), 1.2 * self._limit)
        self.raised = self.level > self._limit * (0.2 if self.raised else 1)

    @property
    def is_recovering(self) -> bool:
        return self.level < self._limit and sum(self.last[-_RECENT:]) <= _RECENT * self._tolerated

    def __str__(self) -> str:
        return f"{sum(self.last)} of the last {len(self.last)} parts"


class Monitor:
    """The drift alarms of one export. It keeps a fixed number of values, and is not thread-safe.

    Args:
        rejected: How many held-out known parts the export rejected, and of how many.
        baselines: What the export has stored for `score` and for the `MEASURES`.
    """

    def __init__(self, rejected: tuple[int, int], baselines: Mapping[str, Baseline]) -> None:
        self._levels = {name: _Level(name, stored) for name, stored in baselines.items()}
        self._rates, self._flaw = {"framing": _Rate(_MOST_FLAWED)}, ""
        events, count = rejected
        if count:
            self._usual_rejects, rate = events / count, (events + 1) / (count + 2)
            error = math.sqrt(rate * (1 - rate) / count)
            self._rates["reject_rate"] = _Rate(min(rate + _RATE_CHANGE + 1.5 * error, 0.99))

    @property
    def watched(self) -> list[str]:
        """The names of the alarms that this export's data allows."""
        return [name for name in (*self._rates, *self._levels) if name not in ("framing", "side")]

    def add(self, label: str, rejected: bool, score: float, measures: Sequence[float] = ()) -> None:
        """Takes in one whole part: its best class, its decision, its score and its `measure`."""
        for name, event in (("framing", False), ("reject_rate", rejected)):
            if name in self._rates:
                self._rates[name].add(event)
        for name, value in (("score", score), *zip(MEASURES, measures, strict=False)):
            if name in self._levels:
                self._levels[name].add(value, label)

    def add_flawed(self, flaw: str, measures: Sequence[float] = ()) -> None:
        """Takes in a part that the finder rejects, which tells of the lamp and of nothing else."""
        self._rates["framing"].add(True)
        self._flaw = flaw
        if len(measures) and "brightness" in self._levels:
            self._levels["brightness"].add(measures[0], "")

    def state(self) -> dict[str, Any]:
        """Returns what it has seen, as plain values for `restore`."""
        watchers = (self._levels | self._rates).items()
        seen = {name: {k: v for k, v in vars(w).items() if k[0] != "_"} for name, w in watchers}
        return {"flaw": self._flaw, "seen": seen}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Goes on from the `state` of a monitor of the same export."""
        self._flaw = state["flaw"]
        for name, watcher in (self._levels | self._rates).items():
            vars(watcher).update(state["seen"].get(name, {}))

    def alarms(self) -> list[Alarm]:
        """Returns the alarms that stand now, causes before their effects."""
        changes = {name: level.level for name, level in self._levels.items() if level.level}
        raised = {name: rate for name, rate in self._rates.items() if rate.raised}
        found: list[Alarm] = []

        def add(watcher: str, message: str, cause: str, may_be_over: bool = True) -> None:
            is_over = may_be_over and (self._levels | self._rates)[watcher].is_recovering
            name = "size" if watcher == "side" else watcher
            found.append(
                Alarm(name, message, _RECOVERING if is_over else cause, recovering=is_over)
            )

        if change := changes.get("brightness"):
            message = f"Pictures are {_by(change, 'darker', 'brighter')} than usual"
            add("brightness", message, "Check the lamp, stray light and the exposure.")
        if change := changes.get("colour"):
            message = f"Pictures are {'redder' if change > 0 else 'bluer'} than usual"
            add("colour", message, "Check the lamp, the white balance and the belt.")
        if changes.get("sharpness", 0) < 0:
            cause = "Check the lens, its focus, and the speed of the belt."
            add("sharpness", "Pictures are more blurred than usual", cause)
        if changes.get("noise", 0) > 0:
            add("noise", "Pictures are noisier than usual", "Check the camera's gain and the belt.")
        known = [alarm.name for alarm in found if not alarm.recovering]
        if size := next((name for name in ("size", "side") if name in changes), None):
            message = f"Parts look {_by(changes[size], 'smaller', 'larger')} than usual"
            add(size, message, "The camera or its zoom has moved, or these are other parts.")
        if rate := raised.get("framing"):
            cause = f"For the newest, its reason is: {self._flaw}."
            add("framing", f"{rate} were rejected by the part finder", cause)
        cause = "The cause is not known. Review shows the rejected parts."
        cause = f"The {known[0]} has changed too, which may be why." if known else cause
        rejects = raised.get("reject_rate")
        if rejects:
            message = f"{rejects} were rejected, where {self._usual_rejects:.0%} is usual"
            add("reject_rate", message, cause)
        if changes.get("score", 0) > 0:
            # While a strange part is mixed in, the newest scores often look usual by chance.
            may_be_over = not rejects or rejects.is_recovering
            add("score", "The model is less sure than usual", cause, may_be_over)
        return found


def _by(change: float, less: str, more: str) -> str:
    return f"{abs(math.expm1(change)):.0%} {less if change < 0 else more}"
