"""What people call the classes today, whatever a model or a label calls them, and their bins."""

import dataclasses
import itertools
import threading
import unicodedata
from collections.abc import Iterable

import numpy as np

from sip17_line.exports.classifier import Part
from sip17_line.station.database import Database
from sip17_line.station.refusal import Refusal

RETIRED = "a retired part"

_AS_ONE = 0.9  # The probability that two merged classes must share to settle a part between them.


@dataclasses.dataclass
class _Changes:
    became: dict[str, str] = dataclasses.field(default_factory=dict)  # May lead on to a third name.
    merged: list[str] = dataclasses.field(default_factory=list)
    retired: list[str] = dataclasses.field(default_factory=list)
    bins: dict[str, int] = dataclasses.field(default_factory=dict)


class Classes:
    """Renames, merges and retires classes. It rewrites nothing, so each step can be taken back.

    A name that was given up keeps leading to its class, and no other class can take it.

    Attributes:
        names: Today's name for each earlier one.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.RLock()
        self._order: list[str] = database.recall("class_order", [])
        self.names: dict[str, str] = {}
        self._take(_Changes(**database.recall("classes", {})))

    @property
    def retired(self) -> list[str]:
        """The classes that are no longer sorted."""
        return self._changes.retired

    @property
    def merged(self) -> dict[str, str]:
        """The classes that are now part of another, with that one's name."""
        return {name: self.names[name] for name in self._changes.merged}

    @property
    def bins(self) -> dict[str, int]:
        """The bin of each class that has been given one, by today's names."""
        return {name: n for name, n in self._changes.bins.items() if name not in self.names}

    def bin(self, name: str) -> int:
        """Returns a class's bin. One that has none gets the lowest that is free, for good."""
        name = self.current(name)
        if name not in self._changes.bins:
            with self._lock:
                bins = self._changes.bins
                free = next(number for number in itertools.count(1) if number not in bins.values())
                self._changes.bins = {name: free} | bins
        return self._changes.bins[name]

    def set_bin(self, name: str, number: int, seen: int | None, known: Iterable[str]) -> None:
        """Gives one of the `known` classes a bin, unless it has moved from the `seen` one since."""
        with self._lock:
            _check_listed(name, list(known))
            changes = self._copy()
            if seen is not None and (now := changes.bins.get(name)) not in (seen, number):
                raise Refusal(409, f"Someone has just given {name!r} bin {now}. Look again.")
            changes.bins[name] = number
            self._store(changes)

    def alias(self, other: str, name: str) -> None:
        """Makes another spelling, such as a folder's, lead to a class."""
        with self._lock:
            if other != name and other not in self.names:
                changes = self._copy()
                changes.became[other] = name
                self._store(changes)

    def current(self, name: str) -> str:
        """Returns today's name of a class."""
        return self.names.get(name, name)

    def aliases(self, name: str) -> list[str]:
        """Returns all the names that a class has had."""
        return [self.current(name), *(a for a, b in self.names.items() if b == self.current(name))]

    def listed(self, names: Iterable[str]) -> list[str]:
        """Returns today's names of some classes, but no retired one, in an order that stays."""
        wanted = dict.fromkeys(map(self.current, names))
        with self._lock:
            self._order += [name for name in wanted if name not in self._order]
            return [name for name in self._order if name in wanted and name not in self.retired]

    def named(self, part: Part) -> Part:
        """Returns a model's answer in today's names."""
        said = part.decision
        if not (self.names or self.retired):
            return part
        label, second = self.current(said.label or ""), self.current(said.runner_up or "")
        reason = said.reason
        if reason == f"between {said.label} and {said.runner_up}":
            shared = np.sort(part.outputs.probs[0].mean(axis=0))[-2:].sum()
            if label != second:
                reason = f"between {label} and {second}"
            else:
                reason = None if shared >= _AS_ONE else f"between {label} and another"
        reason = reason or (RETIRED if label in self.retired else None)
        answer = dataclasses.replace(
            said,
            label=label,
            runner_up=second,
            reason=reason,
            decision="reject" if reason else "accept",
        )
        return dataclasses.replace(part, decision=answer)

    def meant(self, typed: str, known: Iterable[str]) -> str:
        """Returns the class that a person means: a known one in any letter case, or a new one."""
        spelt = _spelt(typed, [*known, *self.retired, *self.names])
        name = self.current(spelt)
        if name.casefold() != spelt.casefold():
            raise Refusal(409, f"{spelt!r} is an earlier name of {name!r}; use that, or another.")
        if name in self.retired:
            raise Refusal(409, f"{name!r} is retired; bring it back on the Models page first.")
        return name

    def rename(self, name: str, typed: str, known: Iterable[str], merge: bool) -> None:
        """Gives one of the `known` classes another name, which only a merge may share."""
        with self._lock:
            known, own, changes = list(known), self.aliases(name), self._copy()
            others = [other for other in (*known, *self.retired, *self.names) if other not in own]
            new = _spelt(typed, others)
            if self.names.get(name) == new or name == new:  # A second tap.
                return
            _check_listed(name, known)
            if new in others and new not in known:
                raise Refusal(409, f"{new!r} is a retired or an earlier name; choose another.")
            if new in known and not merge:
                raise Refusal(
                    409, f"There is a class {new!r} already; merge the two, if they are one."
                )
            changes.became = {a: b for a, b in changes.became.items() if a != new} | {name: new}
            changes.merged = [each for each in changes.merged if each != new]
            changes.merged += [name] if new in known else []
            if new not in known:  # It keeps its place, and so its key, and its bin.
                changes.bins.pop(new, None)
                if name in changes.bins:
                    changes.bins[new] = changes.bins.pop(name)
                self._order = [new if each == name else each for each in self._order if each != new]
            self._store(changes)

    def retire(self, name: str, known: Iterable[str]) -> None:
        """Sends a class's parts to a person from now on, and leaves it out of updates."""
        with self._lock:
            if name not in self.retired:
                _check_listed(name, list(known))
                self._store(dataclasses.replace(self._copy(), retired=[*self.retired, name]))

    def restore(self, name: str) -> None:
        """Makes a retired or a merged class one of its own again."""
        with self._lock:
            changes = self._copy()
            if name in changes.merged:
                changes.merged.remove(name)
                del changes.became[name]
            changes.retired = [each for each in changes.retired if each != name]
            self._store(changes)

    def save(self) -> None:
        """Stores the order and the bins. It raises what `Database.write` does."""
        with self._lock:
            self._database.remember("class_order", self._order)
            self._database.remember("classes", self._changes, flush=True)

    def _copy(self) -> _Changes:
        return _Changes(**dataclasses.asdict(self._changes))

    def _store(self, changes: _Changes) -> None:
        self._database.remember("classes", changes, flush=True)
        self._take(changes)

    def _take(self, changes: _Changes) -> None:
        def last(name: str) -> str:
            return last(changes.became[name]) if name in changes.became else name

        self._changes, self.names = changes, {name: last(name) for name in changes.became}


def _check_listed(name: str, known: list[str]) -> None:
    if name not in known:
        raise Refusal(409, f"There is no class {name!r} now; someone may have changed it.")


def _spelt(typed: str, known: list[str]) -> str:
    """Returns a known name that differs in letter case at most, or else the name made tidy."""
    if typed in known:
        return typed
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    kinds = set(map(unicodedata.category, name))
    if kinds <= {"Cf", "Zs"} or "Cc" in kinds:
        raise Refusal(422, f"{typed!r} cannot name a class; type visible characters.")
    # Two classes that differ in case alone would share a folder on Windows.
    return next((other for other in known if other.casefold() == name.casefold()), name)
