"""Dataclass fields that are also flags, entries of `run.json` and dimensions of a search."""

import dataclasses
import sys
import typing
from collections.abc import Mapping
from typing import Any

from sip17_line.options.fields import check, kinds, option

__all__ = ["AUTO", "Fillable", "Range", "check", "kinds", "option", "values_before"]

# A default that depends on the recipe or the ensemble size, and is filled in on construction.
AUTO: Any = None


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a search tries for an option, on a log scale or a linear one."""

    low: float
    high: float
    log: bool = False


def values_before(cls: type) -> dict[str, Any]:
    """Returns the value that each option has in a stored folder that does not mention it."""
    found = {f.name: f.metadata.get("before", f.default) for f in dataclasses.fields(cls)}
    return {name: value for name, value in found.items() if value is not dataclasses.MISSING}


class Fillable:
    """A frozen dataclass that remembers which options were filled in rather than set.

    `dataclasses.replace` hands on only what was set, so the rest is filled in anew.
    """

    __slots__ = ("_given",)  # Not in `vars`, which holds the options alone.
    _given: dict[str, Any]

    def __new__(cls, *_: Any, **__: Any) -> typing.Self:
        made = super().__new__(cls)
        object.__setattr__(made, "_given", {})
        return made

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        self._given.update(state[1]["_given"])

    def fill(self, values: Mapping[str, Any]) -> None:
        """Gives each option that is still `AUTO` its value, and ignores other names."""
        for name, value in values.items():
            if vars(self).get(name, "absent") is AUTO:
                self.resolve(name, value, AUTO)

    def resolve(self, name: str, value: Any, given: Any) -> None:
        """Sets an option to `value`, and remembers that it was `given` otherwise."""
        vars(self)[name] = value
        self._given[name] = given

    if not typing.TYPE_CHECKING:  # It would hide every misspelt attribute from mypy.

        def __getattribute__(self, name: str) -> Any:
            # `replace` has no hook, and passes on values that cannot carry a mark: a filled-in
            # False is the same object as a typed one. So it is told apart as the reader.
            given = object.__getattribute__(self, "_given")
            if name in given:
                reader = sys._getframe(1)
                if reader.f_globals is vars(dataclasses) and "replace" in reader.f_code.co_name:
                    return given[name]
            return object.__getattribute__(self, name)
