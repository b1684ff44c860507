"""Options that remember the keywords they were made with, so that a copy fills in the rest anew.

    dataclasses.replace(Single(rotation=0), recipe="line") == Single(rotation=0, recipe="line")

On its own, `replace` would copy the values that the old recipe had filled in, and the new recipe
would change nothing.
"""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from baselines.options.fields import AUTO


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Remembering:
    """A frozen dataclass whose `__post_init__` always starts from what was `given`."""

    __slots__ = ("given",)  # A slot, so that `vars` has the options alone.
    given: typing.ClassVar[dict[str, Any]]
    if not typing.TYPE_CHECKING:
        # Through this, `replace` hands the original to its copy. `asdict` leaves it out.
        _original: dataclasses.InitVar[Any] = property(lambda self: self)

    def __new__(cls, *_: Any, **keywords: Any) -> typing.Self:
        if original := keywords.get("_original"):
            keywords = original.given | _changes(keywords)
        made = super().__new__(cls)
        object.__setattr__(made, "given", keywords)
        return made

    def __init_subclass__(cls, **options: Any) -> None:
        """Spares each subclass's `__post_init__` the argument `_original`."""
        super().__init_subclass__(**options)
        if own := vars(cls).get("__post_init__"):

            def post_init(self: Remembering, *init_vars: Any) -> None:
                if init_vars and isinstance(init_vars[0], Remembering):  # It is a copy.
                    for field in dataclasses.fields(self):
                        if field.default is AUTO or field.name in self.given:
                            vars(self)[field.name] = self.given.get(field.name, AUTO)
                own(self, *init_vars[1:])

            cls.__post_init__ = post_init  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        self.given.update(state[1]["given"])

    def fill(self, values: Mapping[str, Any]) -> None:
        """Gives each option that is still `AUTO` its value, and ignores other names."""
        unset = [name for name, value in vars(self).items() if value is AUTO]
        vars(self).update({name: values[name] for name in unset if name in values})


def _changes(keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns what `replace` was asked to change: it appends its copies, with `_original` first."""
    names = list(keywords)
    return {name: keywords[name] for name in names[: names.index("_original")]}
