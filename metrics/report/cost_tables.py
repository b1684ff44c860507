"""The tables of what each configuration costs."""

from metrics.cost import COSTS, FLOPS
from metrics.report import paper
from metrics.report.columns import NAME, column, value
from metrics.report.costs import NOT_COMPARABLE, Costs
from metrics.report.estimates import Estimate
from metrics.report.study import Comparison, settings_text
from metrics.report.table import Cell, Column, Table


def cost(costs: Costs | None) -> Table | None:
    """Measured and relative costs."""
    if costs is None:
        return None
    rows: list[list[Cell]] = []
    for group, own in costs.groups.items():
        exact = map(Estimate, [*own.relative, own.weighted])
        rows.append([group.label + own.mark, *own.measured, *exact, value(group, FLOPS, costs)])
    ratios = (Column(f"{name} ×", 2) for name in ("Training", "Evaluation", "Parameters"))
    columns = [NAME, *map(column, COSTS), *ratios, column("cost"), column(FLOPS)]
    caption = (
        f"× is a multiple of {costs.baseline.label}. {costs.weighting} FLOPs are those of all "
        "members' convolutions and matrix products for one image."
    )
    if costs.device:
        caption += f" Times are from runs that had the machine to themselves, on {costs.device}."
    if not all(c.comparable for c in costs.groups.values()):
        caption += (
            f" {NOT_COMPARABLE} Times are not comparable: it or the baseline ran beside other "
            "jobs, or they ran on different devices."
        )
    if any(group.config.get("backbone") for group in costs.groups):
        caption += " The frozen backbone's costs are left out."
    return Table("Measured and relative cost", caption, columns, rows).without_empty_columns()


def beside_paper(study: Comparison, costs: Costs | None) -> Table | None:
    """Our cost ratios and the paper's, where the data follow its protocol."""
    if not costs or not study.follows_paper or costs.baseline.method != "single":
        return None
    columns = [NAME]
    for name in ("training", "evaluation", "parameters"):
        columns += [Column(name.capitalize(), 2), Column(f"Paper's {name}", 2)]
    rows: list[list[Cell]] = []
    for group, ours in costs.groups.items():
        if theirs := paper.RELATIVE_COST.get((group.method, group.size)):
            ratios = (Estimate(x) for pair in zip(ours.relative, theirs, strict=True) for x in pair)
            rows.append([group.label + ours.mark, *ratios, settings_text(group.departures) or None])
    caption = "Multiples of Single. The paper's are round figures, from an RTX A5000 GPU."
    table = Table("Cost beside the paper", caption, [*columns, Column("Departures")], rows)
    return table.without_empty_columns() if rows else None
