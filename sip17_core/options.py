"""Dataclass fields that are also flags, with their help text and their allowed values."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable
from typing import Any

from sip17_core.errors import UsageError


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
