"""Dataclass fields that are also flags, entries of `run.json` and dimensions of a search."""

import dataclasses
import math
import numbers
import os
import sys
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from baselines.errors import UsageError

# A default that depends on the recipe or the ensemble size, and is filled in on construction.
AUTO: Any = None


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a search tries for an option, on a log scale or a linear one."""

    low: float
    high: float
    log: bool = False


def option(
    default: Any,
    help: str,
    *,
    choices: tuple[str, ...] | None = None,
    low: float | None = None,
    high: float | None = None,
    before: Any = dataclasses.MISSING,
) -> Any:
    """Returns a dataclass field with a flag's help text and its allowed values.

    Args:
        default: The value, `AUTO`, or `dataclasses.MISSING` for a required flag.
        help: One or two sentences for `--help`.
        choices: The only values that are allowed.
        low: The least value that is allowed.
        high: The greatest value that is allowed.
        before: For an option that a release lacked, its value in that release's folders.
            Without this they count as having `default`.
    """
    metadata = {"help": help, "choices": choices, "low": low, "high": high}
    if before is not dataclasses.MISSING:
        metadata["before"] = before
    return dataclasses.field(default=default, metadata=metadata)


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


def kinds(cls: type) -> dict[str, Any]:
    """Returns the type of each field of a dataclass, with `X | None` as `X`."""
    hints = typing.get_type_hints(cls)
    found = {field.name: hints[field.name] for field in dataclasses.fields(cls)}
    return {
        name: typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
        for name, hint in found.items()
    }


def check(options: Any) -> None:
    """Holds each field of a frozen dataclass to its `option`, and makes it a plain value.

    Lists become tuples and NumPy numbers Python's, so that options read from JSON or drawn by a
    search compare equal to those typed in.
    """
    kind_of = kinds(type(options))
    for field in dataclasses.fields(options):
        value, kind = getattr(options, field.name), kind_of[field.name]
        if value is None and (field.default is None or _allows_none(type(options), field)):
            continue
        if typing.get_origin(kind) is tuple:
            if isinstance(value, str) or not isinstance(value, Iterable):
                raise UsageError(f"{field.name}={value!r} is not a list; give one.")
            value = tuple(_checked(field, item, typing.get_args(kind)[0]) for item in value)
        else:
            value = _checked(field, value, kind)
        object.__setattr__(options, field.name, value)


def _allows_none(cls: type, field: dataclasses.Field[Any]) -> bool:
    return type(None) in typing.get_args(typing.get_type_hints(cls)[field.name])


def _checked(field: dataclasses.Field[Any], value: Any, kind: type) -> Any:
    flag = f"--{field.name}={value}"
    choices, low, high = (field.metadata.get(key) for key in ("choices", "low", "high"))
    if choices and value not in choices:
        raise UsageError(f"{flag} is unknown; use {', '.join(choices)}.")
    if kind is bool:
        if isinstance(value, str) or value not in (True, False):
            raise UsageError(f"{field.name}={value!r} is not True or False; give one of them.")
        return bool(value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"{field.name}={value!r} is not text; give a string.")
        return os.fspath(value)
    if kind not in (int, float):
        return value
    if kind is int and not isinstance(value, numbers.Integral):
        raise UsageError(f"{flag} is not a whole number; give one.")
    if not isinstance(value, numbers.Real) or not (kind is int or math.isfinite(value)):
        raise UsageError(f"{flag} is not a finite number; give one.")
    if (low is not None and value < low) or (high is not None and value > high):
        allowed = f"{low} or more" if high is None else f"{low} to {high}"
        raise UsageError(f"{flag} is out of range; use {allowed}.")
    return int(value) if kind is int else float(value)  # type: ignore[call-overload]
