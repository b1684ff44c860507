"""Dataclass fields that are also flags, entries of `run.json` and dimensions of a search."""

import dataclasses
from typing import Any

from sip17_core.options import check, kinds, option

__all__ = ["AUTO", "Range", "check", "kinds", "option", "values_before"]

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
