"""Measured costs of each configuration, against the single network's."""

import dataclasses
from collections.abc import Sequence

from metrics.cost import COSTS, FLOPS, weighted_cost
from metrics.errors import InputError
from metrics.report.estimates import Estimate
from metrics.report.study import Comparison, Group
from metrics.runs import Record

NOT_COMPARABLE = "†"


@dataclasses.dataclass(frozen=True)
class Cost:
    """One configuration's costs, in the order of `COSTS`.

    `comparable` says that both it and the baseline were timed alone and on the same device.
    `flops` are those for one image, which runs of earlier releases did not count.
    """

    measured: list[Estimate]
    relative: list[float]
    weighted: float
    comparable: bool
    flops: float | None

    @property
    def mark(self) -> str:
        """What follows a time, or a name, that is not comparable."""
        return "" if self.comparable else NOT_COMPARABLE


@dataclasses.dataclass(frozen=True)
class Costs:
    """The costs of every configuration that recorded any."""

    groups: dict[Group, Cost]
    baseline: Group
    device: str | None
    weights: Sequence[float]

    @property
    def weighting(self) -> str:
        """A sentence that gives the weights."""
        names = ("training", "evaluation", "parameters", "FLOPs")
        *most, last = (f"{w:.2g} for {name}" for w, name in zip(self.weights, names, strict=False))
        return f"The weights are {', '.join(most)} and {last}."


def compare(study: Comparison, weights: Sequence[float]) -> Costs | None:
    """Relates costs to the single network's or, without one, to the first configuration's.

    Times come from runs that had a machine to themselves, on the one device that has the baseline
    and the most configurations. A configuration with no such run uses all its runs, and is marked.
    """
    records = {group: found for group in study.groups if (found := _costed(group))}
    if not records:
        return None
    baseline = next(iter(records))  # The single network sorts first.

    def alone(group: Group, device: str | None) -> list[Record]:
        return [r for r in records[group] if r.cost.get("comparable") and r.device == device]

    devices = sorted({r.device for r in records[baseline] if r.cost.get("comparable")})
    device = max(devices, key=lambda d: sum(bool(alone(g, d)) for g in records), default=None)
    measured = {
        group: [Estimate.of([r.cost[key] for r in alone(group, device) or every]) for key in COSTS]
        for group, every in records.items()
    }
    flops = {g: max(r.cost.get(FLOPS) or 0 for r in every) or None for g, every in records.items()}
    if len(weights) > len(COSTS) and (lacking := [g for g in records if not flops[g]]):
        raise InputError(
            f"--cost_weights counts FLOPs, which the runs of {lacking[0].label} did not record; "
            "give three weights."
        )
    base = [estimate.mean for estimate in measured[baseline]]
    costs = {}
    for group, estimates in measured.items():
        means = [estimate.mean for estimate in estimates]
        relative = [mean / unit for mean, unit in zip(means, base, strict=True)]
        own, unit = (
            [*m, flops[g] or 0][: len(weights)] for m, g in ((means, group), (base, baseline))
        )
        weighted, comparable = weighted_cost(own, unit, weights), bool(alone(group, device))
        costs[group] = Cost(estimates, relative, weighted, comparable, flops[group])
    return Costs(costs, baseline, device, weights)


def _costed(group: Group) -> list[Record]:
    def is_cost(value: object) -> bool:
        return isinstance(value, int | float) and 0 < value < float("inf")

    records = (run.record for run in group.runs if run.record)
    return [record for record in records if all(is_cost(record.cost.get(key)) for key in COSTS)]
