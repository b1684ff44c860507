"""`summary.json`: all of a report's numbers, for programs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from metrics.cost import COSTS
from metrics.report.costs import Cost, Costs
from metrics.report.findings import Finding
from metrics.report.study import Comparison, Group, short_path

FORMAT_VERSION = 1


def of(study: Comparison, costs: Costs | None, found: Sequence[Finding]) -> dict[str, Any]:
    """Returns that of one data set."""
    keys, own = study.keys(), costs.groups if costs else {}
    return {
        "format_version": FORMAT_VERSION,
        "dataset": study.dataset,
        "findings": dict(found),
        "notes": study.notes,
        "cost": costs
        and {"baseline": costs.baseline.label, "device": costs.device, "weights": costs.weights},
        "configurations": [_configuration(group, keys, own.get(group)) for group in study.groups],
    }


def of_several(summaries: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns that of several, with each one's own under its name."""
    return {"format_version": FORMAT_VERSION, "data_sets": summaries}


def _configuration(group: Group, keys: Sequence[str], cost: Cost | None) -> dict[str, Any]:
    estimates = {key: estimate for key in keys if (estimate := group.get(key))}
    return {
        "label": group.label,
        "method": group.method,
        "config": group.config,
        "departures": group.departures,
        "metrics": {key: vars(e) | {"interval": e.interval} for key, e in estimates.items()},
        "cost": cost
        and {
            "measured": dict(zip(COSTS, map(dataclasses.asdict, cost.measured), strict=True)),
            "relative": dict(zip(COSTS, cost.relative, strict=True)),
            "weighted": cost.weighted,
            "comparable": cost.comparable,
            "flops": cost.flops,
        },
        "runs": [
            {
                "path": short_path(run.path),
                "seed": run.config.get("seed"),
                "metrics": {key: float(each.values[0]) for key, each in own.items()},
            }
            for run, own in zip(group.runs, group.measures, strict=True)
        ],
    }
