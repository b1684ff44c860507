"""The station's state at one moment, as `/v1/status` and `/metrics` give it."""

import dataclasses
from typing import Literal

from metrics.policy import interval
from sip17_line.station.core.activity import Flow
from sip17_line.station.core.alarms import Alarm


@dataclasses.dataclass(frozen=True)
class Share:
    """`count` out of `of`, with an exact (Clopper-Pearson) 95% interval."""

    count: int
    of: int
    value: float | None
    low: float
    high: float


def share(count: int, of: int) -> Share:
    """Returns a share with its interval."""
    return Share(count, of, count / of if of else None, *map(float, interval(count, of)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audit:
    """What people found in a random sample of one model's parts.

    `error` counts the accepted parts that were wrong, unknown or damaged, and `unknown_accepted`
    and `damaged_accepted` the last two. `verdict` says whether its interval lies below
    `promised_error`, above it, or around it. That is 1 where nothing was promised.
    """

    labelled: int
    unclear: int
    error: Share
    unknown_accepted: int
    damaged_accepted: int
    known_accepted: Share
    promised_error: float
    promise: str
    verdict: Literal["kept", "broken", "open"]


@dataclasses.dataclass(frozen=True)
class Waiting:
    """How many parts wait for a person."""

    rejects: int
    audits: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Status:
    """The station now.

    `model` is the id of the live export, if there is one yet, and `version` its number. `ready`
    says whether a part that passes now will get a result. `backlog` counts the files that wait in
    the watched folder, and `decisions` all that were ever recorded. `watched` names the drift
    alarms that the export's data allows. `camera` says whether the station reads one of its own,
    and `demo` what the simulated belt is doing, if there is one. `role` is the caller's.
    """

    model: str | None
    version: int | None
    ready: bool
    classes: list[str]
    bins: dict[str, int]
    flow: Flow
    backlog: int
    alarms: tuple[Alarm, ...]
    watched: list[str]
    recording: bool
    decisions: int
    waiting: Waiting
    audit_share: float
    audit: Audit
    camera: bool
    inspects: bool
    image_bytes: int
    image_cap: int
    demo: str | None = None
    role: Literal["engineer", "operator"] = "engineer"
