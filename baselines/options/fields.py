"""Dataclass fields that are also flags, entries of `run.json` and dimensions of a search."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from sip17_core.options import check, kinds, option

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


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fillable:
    """A frozen dataclass that remembers which options were filled in rather than set.

    `dataclasses.replace` keeps what was set, and the rest is filled in anew.
    """

    # What was given for each option that was filled in. In a slot, so `vars` has the options alone.
    __slots__ = ("_given",)
    _given: typing.ClassVar[dict[str, Any]]
    if not typing.TYPE_CHECKING:
        # `replace` passes its caller's keywords, and then copies the other fields in their order.
        # This one is the first, so all keywords behind it are copies. `asdict` leaves it out.
        _original: dataclasses.InitVar[Any] = property(lambda self: self)

    def __new__(cls, *_: Any, **options: Any) -> typing.Self:
        made, given = super().__new__(cls), {}
        if original := options.get("_original"):
            copied = list(options)[list(options).index("_original") :]
            given = {name: value for name, value in original._given.items() if name in copied}
        object.__setattr__(made, "_given", given)
        return made

    def __init_subclass__(cls, **options: Any) -> None:
        """Starts a subclass's `__post_init__` from what was given, and without `_original`."""
        super().__init_subclass__(**options)
        if own := vars(cls).get("__post_init__"):

            def post_init(self: Fillable, *init_vars: Any) -> None:
                if init_vars:  # A call through `super()` has none.
                    vars(self).update(self._given)
                own(self, *init_vars[1:])

            cls.__post_init__ = post_init  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        self._given.update(state[1]["_given"])

    def fill(self, values: Mapping[str, Any]) -> None:
        """Gives each option that is still `AUTO` its value, and ignores other names."""
        for name, value in values.items():
            if vars(self).get(name, "absent") is AUTO:
                self.resolve(name, value, AUTO)

    def is_filled_in(self, name: str) -> bool:
        """Returns whether an option was left unset."""
        return self._given.get(name, "set") is AUTO

    def resolve(self, name: str, value: Any, given: Any) -> None:
        """Sets an option to `value`, and remembers that it was `given` otherwise."""
        vars(self)[name] = value
        self._given[name] = given
