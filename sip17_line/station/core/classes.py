"""The classes. Each is an id, and its name, its bin and what it is merged into are attributes.

Photos, records and models refer to the id alone, so any change of an attribute can be taken back.
"""

import dataclasses
import itertools
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

from sip17_line.station.core.errors import Conflict, Invalid

MOST_CLASSES = 2000


@dataclasses.dataclass(frozen=True)
class Class:
    """One kind of part.

    Attributes:
        id: For good. The classes are listed in its order.
        names: All that it has had, with today's last. No other class may take one.
        bin: From the time that it first goes live.
        merged_into: The class under whose name and bin its parts are sorted.
        retired: Whether its parts go to a person.
    """

    id: int
    names: tuple[str, ...]
    bin: int | None = None
    merged_into: int | None = None
    retired: bool = False

    @property
    def name(self) -> str:
        """Today's."""
        return self.names[-1]


class Classes:
    """All of a station's classes. Other threads read one, so a change is made to a copy."""

    def __init__(self, classes: Iterable[Class] = ()) -> None:
        self.by_id = {each.id: each for each in classes}

    def head(self, class_id: int) -> Class:
        """Returns the class that one is sorted as: itself, unless it is merged into another."""
        found = self.by_id[class_id]
        return found if found.merged_into is None else self.head(found.merged_into)

    def name(self, class_id: int) -> str:
        """Returns the name under which a class's parts are sorted today."""
        return self.head(class_id).name

    def name_of(self, class_id: int | None) -> str | None:
        """Returns `name` for what may have no class."""
        return self.name(class_id) if class_id else None

    def listed(self, class_ids: Iterable[int]) -> list[Class]:
        """Returns the classes that some are sorted as, in order, and none that is retired."""
        heads = {head.id: head for head in map(self.head, class_ids) if not head.retired}
        return [heads[number] for number in sorted(heads)]

    def own_name(self, class_id: int) -> str:
        """Returns the name that a class would have if no class were merged, which no other has."""
        names = self.by_id[class_id].names
        if len(names) == 1:
            return names[0]
        lent = set(map(self.own_name, self._below(class_id)))
        return next(name for name in reversed(names) if name not in lent)

    def members(self, class_id: int) -> list[int]:
        """Returns all the classes that are sorted as one with this."""
        head = self.head(class_id)
        return [each for each in self.by_id if self.head(each) is head]

    def member(self, class_id: int, *guesses: int | None) -> int:
        """Returns the class of a part that a person has given a name which merged classes share.

        That is the first of the guesses that is one of them, so that it stays apart.
        """
        return next((g for g in guesses if g and self.head(g) is self.head(class_id)), class_id)

    def called(self, name: str) -> list[int]:
        """Returns the classes that a search for a name is to find."""
        if not (found := self.find(name)):
            return []
        is_sorted_so = found.merged_into is None or self.name(found.id) == name
        return self.members(found.id) if is_sorted_so else [found.id]

    def find(self, name: str) -> Class | None:
        """Returns the class that has or had a name. It is spelt so, or differs in letter case."""
        for spelt in (str, str.casefold):
            found = [c for c in self.by_id.values() if spelt(name) in map(spelt, c.names)]
            if found:  # Of several, the others only bear the name of one that is merged into them.
                return max(found, key=lambda c: spelt(self.own_name(c.id)) == spelt(name))
        return None

    def for_label(self, label: str, apart_from: Collection[int] = ()) -> int:
        """Returns the class that an export's label stands for, which may be a new one."""
        found = self.find(label)
        if found and found.id not in apart_from:
            return found.id
        is_free = not any(label in each.names for each in self.by_id.values())
        return self._add(label if is_free else f"{label} ({len(self.by_id) + 1})")

    def meant(self, typed: str) -> int:
        """Returns the class that a person means, which may be a new one."""
        if not (found := self.find(typed) or self.find(_tidy(typed))):
            return self._add(_tidy(typed))
        name = self.name(found.id)
        if name.casefold() not in (typed.casefold(), _tidy(typed).casefold()):
            raise Conflict(f"{typed!r} is an earlier name of {name!r}; use that, or another.")
        if self.head(found.id).retired:
            raise Conflict(f"{name!r} is retired; bring it back on the Models page first.")
        return found.id

    def sorted_as(self, name: str) -> Class:
        """Returns the class that is sorted under a name, or refuses a name that is out of date."""
        found = self.find(name)
        if not found or self.name(found.id) != name or self.head(found.id).retired:
            raise Conflict(f"There is no class {name!r} now; someone may have changed it.")
        return self.head(found.id)

    def rename(
        self, name: str, typed: str, merge: bool, known: Collection[int], in_use: Collection[int]
    ) -> None:
        """Gives a class another name, which only a merge may share.

        Args:
            name: Today's.
            typed: The new one.
            merge: Whether the person knows that it is another class's.
            known: The classes that a model knows or has known. Only they keep an earlier name.
            in_use: Those that have any photos. One that is in neither gives its name up.
        """
        other = self.find(typed) or self.find(_tidy(typed))
        new = typed if other and typed in other.names else _tidy(typed)
        before = self.find(name)
        if before and self.name(before.id) == new:  # A second tap.
            return
        own = self.sorted_as(name)
        if other and other is not own and not {*self.members(other.id)} & {*known, *in_use}:
            self._set(other.id, names=(f"{other.name} ({other.id})",))
            other = None
        if other is None or self.head(other.id) is own:
            kept = own.names if own.id in known or len(self.members(own.id)) > 1 else ()
            if other and other is not own:  # It takes the name of one that is merged into it.
                new = self.own_name(other.id)
            self._set(own.id, names=(*(each for each in kept if each != new), new))
        elif self.head(other.id).retired or self.name(other.id).casefold() != new.casefold():
            raise Conflict(f"{new!r} is a retired or an earlier name; choose another.")
        elif not merge:
            raise Conflict(f"There is a class {new!r} already; merge the two, if they are one.")
        else:
            self._set(own.id, merged_into=self.head(other.id).id)

    def retire(self, name: str) -> None:
        """Sends a class's parts to a person from now on, and leaves it out of updates."""
        if not ((found := self.find(name)) and self.head(found.id).retired):
            self._set(self.sorted_as(name).id, retired=True)

    def restore(self, name: str) -> None:
        """Makes a retired or a merged class one of its own again."""
        if not (found := self.find(name)):
            return
        own, above = {*map(self.own_name, [found.id, *self._below(found.id)])}, found.merged_into
        while above is not None:  # Those that bear its name give it back.
            lender = self.by_id[above]
            self._set(above, names=tuple(each for each in lender.names if each not in own))
            above = lender.merged_into
        self._set(found.id, merged_into=None, retired=False)

    def set_bin(self, name: str, number: int, seen: int | None) -> None:
        """Gives a class a bin, unless it has moved from the `seen` one since."""
        own = self.sorted_as(name)
        if seen is not None and own.bin not in (seen, number):
            raise Conflict(f"Someone has just given {name!r} bin {own.bin}. Look again.")
        self._set(own.id, bin=number)

    def give_bins(self, class_ids: Iterable[int]) -> None:
        """Gives the lowest free bin to each of these classes that is sorted and has none."""
        used = {each.bin for each in self.by_id.values()}
        free = (number for number in itertools.count(1) if number not in used)
        for head in map(self.head, class_ids):
            if head.bin is None and not head.retired:
                self._set(head.id, bin=next(free))

    def _below(self, class_id: int) -> list[int]:
        """Returns the classes that are merged into one, also by way of another."""
        direct = [each.id for each in self.by_id.values() if each.merged_into == class_id]
        return [below for each in direct for below in (each, *self._below(each))]

    def _add(self, name: str) -> int:
        if len(self.by_id) >= MOST_CLASSES:
            raise Conflict(f"The station has {MOST_CLASSES:,} classes, and takes no more.")
        number = max(self.by_id, default=0) + 1
        self.by_id[number] = Class(number, (name,))
        return number

    def _set(self, class_id: int, **attributes: Any) -> None:
        self.by_id[class_id] = dataclasses.replace(self.by_id[class_id], **attributes)


def _tidy(typed: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    kinds = set(map(unicodedata.category, name))
    if kinds <= {"Cf", "Zs"} or kinds & {"Cc", "Cs"}:
        raise Invalid(f"{typed!r} cannot name a class; type visible characters.")
    return name
