"""Measured costs of each configuration, against the single network's."""

import dataclasses
from collections.abc import Sequence

from metrics.cost import COSTS, weighted_cost
from metrics.report.study import Comparison, Estimate, Group
from metrics.runs import Record

NOT_COMPARABLE = "†"


@dataclasses.dataclass(frozen=True)
class Cost:
    """One configuration's costs, in the order of `COSTS`.

    `comparable` says that both it and the baseline were timed alone and on the same device.
    """

    measured: list[Estimate]
    relative: list[float]
    weighted: float
    comparable: bool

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
        training, evaluation, parameters = (f"{weight:.2g}" for weight in self.weights)
        return (
            f"The weights are {training} for training, {evaluation} for evaluation and "
            f"{parameters} for parameters."
        )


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
    base = [estimate.mean for estimate in measured[baseline]]
    costs = {}
    for group, estimates in measured.items():
        means = [estimate.mean for estimate in estimates]
        relative = [mean / unit for mean, unit in zip(means, base, strict=True)]
        weighted = weighted_cost(means, base, weights)
        costs[group] = Cost(estimates, relative, weighted, bool(alone(group, device)))
    return Costs(costs, baseline, device, weights)


def _costed(group: Group) -> list[Record]:
    def is_cost(value: object) -> bool:
        return isinstance(value, int | float) and 0 < value < float("inf")

    records = (run.record for run in group.runs if run.record)
    return [record for record in records if all(is_cost(record.cost.get(key)) for key in COSTS)]
