"""The sentences that open the report: the best method, the best value, and what is only noise."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import scipy.stats

from metrics.report.costs import Costs
from metrics.report.study import Comparison, Estimate, Group

SIGNIFICANCE = 0.05


class Finding(NamedTuple):
    """A heading of a word or two, and what there is to say under it."""

    topic: str
    text: str


class _Criterion(NamedTuple):
    key: str
    name: str
    sign: int  # +1 where more is better.
    percent: bool
    margin: float | None = None  # How far the best value may fall behind the best.

    def show(self, group: Group) -> str:
        estimate = group[self.key]
        return f"{estimate.text(2, 100)}%" if self.percent else estimate.text(3)

    def merit(self, group: Group) -> float:
        return round(self.sign * group[self.key].mean, 12)


_CRITERIA = (
    _Criterion("accuracy", "accuracy", +1, percent=True, margin=0.01),
    _Criterion("nll", "NLL", -1, percent=False),
    _Criterion("nra", "NRA", +1, percent=True, margin=0.03),
    _Criterion("dq1", "DQ₁", +1, percent=False),
)


def findings(study: Comparison, costs: Costs | None) -> list[Finding]:
    """Compares the configurations on the criteria that all of them have."""
    groups = study.groups
    criteria = [c for c in _CRITERIA if len(study.having(c.key)) == len(groups)]
    if len(groups) == 1:
        results = _join([f"{c.name} {c.show(groups[0])}" for c in criteria])
        text = f"{groups[0].label} has {results}. There is no other configuration to compare."
        return [Finding("Result", text)]

    # DQ is a means and not an end: a single network scores 0 however well it does.
    ranked = [c for c in criteria if c.key != "dq1"]
    ranks = [scipy.stats.rankdata([-c.merit(group) for group in groups]) for c in ranked]
    mean_rank = {g: statistics.fmean(rank[i] for rank in ranks) for i, g in enumerate(groups)}
    best, *level = _leaders(groups, [-mean_rank[group] for group in groups])
    text = f"{best.label} has the best mean rank over {_join([c.name for c in ranked])}"
    text += f", level with {_names(level)}." if level else "."
    found = [Finding("Best", text)]
    if costs and best in costs.groups and len(costs.groups) > 1:
        found.append(Finding("Best value", _best_value(best, criteria, costs)))
    found += [Finding(c.name[0].upper() + c.name[1:], _lead(groups, c)) for c in criteria]
    if alone := [group for group in groups if len(group.runs) == 1]:
        who = "each configuration" if len(alone) == len(groups) else _names(alone)
        text = f"With one seed for {who}, a difference cannot be told from the noise of the seeds."
        found.append(Finding("Seeds", text))
    return found


def within_noise(a: Estimate, b: Estimate) -> bool | None:
    """Returns whether Welch's t-test finds no difference, or None for want of a second seed."""
    if a.error is None or b.error is None:
        return None
    variance = a.error**2 + b.error**2
    if variance == 0:
        return a.mean == b.mean
    freedom = variance**2 / sum((e.error or 0) ** 4 / (e.runs - 1) for e in (a, b))
    limit = scipy.stats.t.isf(SIGNIFICANCE / 2, freedom) * variance**0.5
    return bool(abs(a.mean - b.mean) <= limit)


def _lead(groups: Sequence[Group], criterion: _Criterion) -> str:
    leader, *level = _leaders(groups, [criterion.merit(group) for group in groups])
    text = f"{leader.label} leads with {criterion.show(leader)}"
    text += f", level with {_names(level)}." if level else "."
    others = [group for group in groups if group not in (leader, *level)]
    noise = {g: within_noise(leader[criterion.key], g[criterion.key]) for g in others}
    clear = [group for group in others if noise[group] is False]
    if close := [group for group in others if noise[group]]:
        rest = "; over the rest it is not" if clear and None not in noise.values() else ""
        return f"{text} Its lead over {_names(close)} is within the noise of the seeds{rest}."
    if clear:
        whom = "every other" if len(clear) == len(groups) - 1 > 1 else _names(clear)
        return f"{text} Its lead over {whom} is beyond the noise of the seeds."
    return text


def _best_value(best: Group, criteria: Sequence[_Criterion], costs: Costs) -> str:
    margins = {c: c.margin for c in criteria if c.margin is not None}
    near = [
        group
        for group in costs.groups
        if all(c.merit(group) >= c.merit(best) - margin for c, margin in margins.items())
    ]
    pick = min(near, key=lambda group: costs.groups[group].weighted)
    limits = _join([f"{c.name} (within {margin * 100:g} pt)" for c, margin in margins.items()])
    if pick is best:
        text = f"{best.label} again: nothing cheaper stays close to its {limits}."
    else:
        share = costs.groups[pick].weighted / costs.groups[best].weighted
        text = (
            f"{pick.label} is the cheapest to stay close to {best.label} in {limits}, "
            f"at {share:.0%} of its weighted cost."
        )
    if not all(cost.comparable for cost in costs.groups.values()):
        text += " This rests on times that are not comparable."
    return text


def _leaders(groups: Sequence[Group], merits: Sequence[float]) -> list[Group]:
    return [group for group, merit in zip(groups, merits, strict=True) if merit == max(merits)]


def _names(groups: Sequence[Group]) -> str:
    return _join([group.label for group in groups])


def _join(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
