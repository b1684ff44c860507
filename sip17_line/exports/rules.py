"""The flags that pick a threshold, for every command that makes an export."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from metrics.policy import AcceptRate, LeastCost, MaxError, Policy
from sip17_core import options
from sip17_core.errors import UsageError
from sip17_core.options import option
from sip17_line.exports.manifest import ONNX
from sip17_line.exports.request import Rule


@dataclasses.dataclass(frozen=True)
class Flags:
    """The three rules' settings, and the further forms to write."""

    accept_rate: float = option(AcceptRate.accept_rate, "The share of known parts to accept.")
    max_error: float | None = option(None, "A bound on the error among accepted known parts.")
    confidence: float = option(MaxError.confidence, "How sure the bound of --max_error must be.")
    missort_cost: float | None = option(None, "The cost of accepting a wrong label.")
    check_cost: float | None = option(None, "The cost of a manual check, in the same unit.")
    unknown_share: float = option(
        LeastCost.unknown_share, "The share of unknown parts that the costs should expect."
    )
    unknown_dir: str | None = option(
        None, "Photos of unknown parts for --unknown_share, none of them from the ood split."
    )
    formats: tuple[str, ...] = option(
        (), "Further forms to write. onnx is one file from pixels to a decision.", choices=(ONNX,)
    )

    def __post_init__(self) -> None:
        options.check(self)


def policy(given: Mapping[str, Any]) -> Policy | None:
    """Returns the rule whose flags were given, if any were."""
    return Rule(**{f.name: given.get(f.name) for f in dataclasses.fields(Rule)}).policy()


def check(rule: Policy | None, unknown_dir: object, formats: Sequence[str]) -> None:
    """Raises `UsageError` for a format that does not exist, or photos that the rule cannot use."""
    if odd := set(formats).difference([ONNX]):
        raise UsageError(f"--formats={min(odd)} is unknown; use {ONNX}.")
    if unknown_dir is not None and not (isinstance(rule, LeastCost) and rule.unknown_share):
        raise UsageError("--unknown_dir serves only the cost rule; give --unknown_share with it.")
