"""Figures that set the configurations side by side: diversity, detection and cost."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metrics.diversity import dissent, diversity_quality
from metrics.predictions import Predictions
from metrics.report import style
from metrics.report.bubble_labels import Bubble, name_bubbles
from metrics.report.columns import column
from metrics.report.costs import NOT_COMPARABLE, Costs
from metrics.report.estimates import Estimate
from metrics.report.measures import BETAS
from metrics.report.study import Comparison, Group, score_title
from metrics.report.style import Chart

_LARGEST_BUBBLE = 420  # Square points.
_TALLEST = 5.5  # Inches.


def diversity(study: Comparison) -> Chart | None:
    """The paper's Figure 8."""
    groups = [group for group in study.groups if group.size > 1]
    if not groups:
        return None
    splits = {"known": ("test", "lower")}
    if any(group.get("oodd") for group in groups):
        splits["unknown"] = "ood", "higher"
    drawn = {}
    for name, (split, better) in splits.items():
        drawn[name], ax = _rows(
            groups, f"Diversity on {name} parts (%)\n({better} is better)", 0.28
        )
        for row, group in enumerate(groups):
            found = [predictions for run in group.runs if (predictions := getattr(run, split))]
            if members := [_diversities(predictions) * 100 for predictions in found]:
                _strip(ax, row, members, float(np.mean(members)), style.color(study, group))
        ax.set_xlim(left=0)
    caption = "A point is one member of one seed, and the bar their mean (the paper's Figure 8)."
    return Chart("Diversity of the members", caption, drawn)


def quality(study: Comparison) -> Chart | None:
    """The paper's Figure 9."""
    groups = study.having("dq1")
    if all(group.size == 1 for group in groups):
        return None
    figure, ax = _rows(groups, "DQ₁ (higher is better)", 0.28)
    for row, group in enumerate(groups):
        members = [
            diversity_quality(_diversities(run.test), _diversities(run.ood))
            for run in group.runs
            if run.ood
        ]
        _strip(ax, row, members, group["dq1"].mean, style.color(study, group))
        ax.errorbar(group["dq1"].mean, row, xerr=group["dq1"].total_error, color=style.INK)
    caption = (
        "A point is one member of one seed. The bar is the ensemble's DQ₁, which comes from the "
        "mean diversities (the paper's Figure 9), with its standard error. "
        "One network alone scores 0."
    )
    return Chart("Diversity Quality", caption, {"all": figure})


def scores(study: Comparison) -> Chart | None:
    """AUROC of every score."""
    rows = {score_title(name): f"auroc/{name}" for name in study.keys("auroc/")}
    if not rows:
        return None
    order = sorted(rows, key=lambda name: -_mean_over_groups(study, rows[name]))
    figure = _dots(
        study, {name: _estimates(study, rows[name]) for name in order}, "Unknown-part AUROC"
    )
    caption = "The best score on average is at the top. Bars are one standard error."
    return Chart("Which score finds unknown parts", caption, {"all": figure})


def class_auroc(study: Comparison) -> Chart | None:
    """AUROC for each unknown class."""
    rows = {part: f"class_auroc/{part}" for part in study.keys("class_auroc/")}
    if not rows:
        return None
    hardest = sorted(rows, key=lambda part: _mean_over_groups(study, rows[part]))
    hardest = hardest[: max(3, int(_TALLEST / _row_height(study.groups)))]
    shown = {part: _estimates(study, rows[part]) for part in hardest}
    figure = _dots(study, shown, "AUROC of total uncertainty")
    caption = (
        "One unknown class against all known parts, the hardest at the top. Below 0.5, the model "
        "is surer of that class than of the parts it knows. Bars are one standard error."
    )
    if len(hardest) < len(rows):
        caption += f" These are the hardest {len(hardest)} of {len(rows)}."
    return Chart("Which unknown parts slip through", caption, {"all": figure})


def cost(study: Comparison, costs: Costs | None) -> Chart | None:
    """The paper's Figure 10."""
    if costs is None or len(costs.groups) < 2:
        return None
    groups = list(costs.groups)
    own, drawn = list(costs.groups.values()), {}
    kinds = {
        name: [(c.relative[i], c.measured[i].total_error / c.measured[i].mean) for c in own]
        for i, name in enumerate(("training", "evaluation", "parameters"))
    }
    if all(each.flops for each in own):
        kinds["flops"] = [((each.flops or 0) / (own[0].flops or 1), 0) for each in own]
    for name, pairs in kinds.items():
        is_time = name in ("training", "evaluation")
        label = "FLOPs" if name == "flops" else name.capitalize() + " time" * is_time
        drawn[name], ax = _rows(groups, f"{label}, relative")
        ratios, errors = [r for r, _ in pairs], [r * share for r, share in pairs]
        colors = [style.color(study, group) for group in groups]
        bars = ax.barh(range(len(groups)), ratios, 0.62, color=colors, xerr=errors)
        texts = [f"{r:.2f}×{c.mark * is_time}" for r, c in zip(ratios, own, strict=True)]
        ax.bar_label(bars, texts, padding=2, size=style.SMALL)
        ax.grid(False)
        ax.set_xlim(0, max(np.add(ratios, errors)) * 1.4)
    caption = f"As multiples of {costs.baseline.label} (the paper's Figure 10). "
    caption += f"Lines are one standard error.{_footnote(costs)}"
    return Chart("Training, evaluation and memory cost", caption, drawn)


def bubbles(study: Comparison, costs: Costs | None) -> Chart | None:
    """The paper's Figures 11 and 13. Without unknown parts, NLL stands in for DQ."""
    if costs is None or len(costs.groups) < 2:
        return None
    has_dq = all(group.get("dq1") for group in costs.groups)
    key, name = ("dq1", "DQ₁") if has_dq else ("nll", "NLL (axis reversed)")
    figure, ax = style.panel(3.2)
    drawn = []
    for group, own in costs.groups.items():
        x, y = group["accuracy"].mean * 100, group[key].mean
        area, color = _area(costs, group), style.color(study, group)
        label = style.wrap(f"{group.label}, {own.weighted:.1f}×{own.mark}", 20, 4)
        drawn.append(Bubble((x, y), area, color, label))
        ax.scatter(x, y, area, color, alpha=0.5, edgecolors=color)
        x_error, y_error = group["accuracy"].total_error * 100, group[key].total_error
        ax.errorbar(x, y, y_error, x_error, color=color, elinewidth=0.6, marker=".")
    ax.margins(0.2, 0.16)
    ax.set(xlabel="Accuracy on known parts (%)", ylabel=name)
    ax.set_xticks([tick for tick in ax.get_xticks() if ax.get_xlim()[0] <= tick <= 100])
    ax.yaxis.set_inverted(not has_dq)
    name_bubbles(ax, drawn)
    caption = (
        "The best are small and at the top right (the paper's Figures 11 and 13). A bubble's area "
        f"and number give its cost against {costs.baseline.label}. {costs.weighting} "
        f"Bars are one standard error.{_footnote(costs)}"
    )
    return Chart("What the cost buys", caption, {"all": figure})


def betas(study: Comparison, costs: Costs | None) -> Chart | None:
    """The paper's Figure 14."""
    groups = [group for group in study.having("dq1") if group.size > 1]
    if not groups:
        return None
    drawn = {}
    for beta in BETAS:
        drawn[str(beta)], ax = _rows(groups, f"DQ with β = {beta}", 0.27)
        for row, group in enumerate(groups):
            found, color = group[f"dq/{beta}"], style.color(study, group)
            if costs and group in costs.groups:
                area = _area(costs, group) * 0.6
                ax.scatter(found.mean, row, area, color, alpha=0.5, edgecolors=color, clip_on=False)
            ax.errorbar(found.mean, row, xerr=found.total_error, marker=".", color=color)
        ax.margins(x=0.12)
    caption = (
        "A larger β gives more weight to disagreeing on unknown parts (the paper's Figure 14). "
        "A bubble's area is its weighted cost, where that is known. Bars are one standard error. "
        "Each panel has its own scale, and leaves out single networks, which score 0."
    )
    return Chart("Diversity Quality for three values of β", caption, drawn)


def data_sets(studies: Sequence[Comparison], headings: Mapping[str, str]) -> Chart | None:
    """Some measures on every data set."""
    # Each configuration once, so that it looks the same on all of them.
    known = {group.label: group for study in studies for group in study.groups}
    every, drawn = dataclasses.replace(studies[0], groups=list(known.values())), {}
    for i, (key, heading) in enumerate(headings.items(), 1):
        rows = {s.name: {known[g.label]: g[key] for g in s.having(key)} for s in studies}
        drawn[f"{i}_{key}"] = _dots(every, rows, heading, column(key).scale)
    return Chart("Each data set", "Bars are one standard error.", drawn) if drawn else None


def _rows(groups: Sequence[Group], xlabel: str, row_height: float = 0.2) -> tuple[Figure, Axes]:
    return style.rows([group.label for group in groups], row_height, xlabel=xlabel)


def _diversities(split: Predictions) -> np.ndarray:
    return dissent(split.probs).mean(axis=0)


def _strip(ax: Axes, row: int, runs: Sequence[np.ndarray], mean: float, color: str) -> None:
    """Draws each run's members on a line of their own within the row."""
    offsets = np.linspace(-0.33, 0.33, len(runs) + 2)[1:-1]
    heights = np.repeat(row + offsets, len(runs[0]))
    ax.scatter(np.concatenate(runs), heights, 7, color, alpha=0.6, linewidths=0, clip_on=False)
    ax.vlines(mean, row - 0.36, row + 0.36, color=style.INK, linewidth=1)


def _dots(
    study: Comparison, rows: Mapping[str, Mapping[Group, Estimate]], xlabel: str, scale: float = 1
) -> Figure:
    """Draws named rows, with a point for each configuration."""
    groups = [group for group in study.groups if any(group in row for row in rows.values())]
    figure, ax = style.rows(list(rows), _row_height(groups), xlabel=xlabel)
    offsets = np.linspace(-0.5, 0.5, len(groups) + 2)[1:-1]
    for group, offset in zip(groups, offsets, strict=True):
        look = style.line(study, group, marker=True)
        look.update(linestyle="")
        found = [(i, row[group]) for i, row in enumerate(rows.values()) if group in row]
        ax.errorbar(
            [estimate.mean * scale for _, estimate in found],
            [row + offset for row, _ in found],
            xerr=[estimate.total_error * scale for _, estimate in found],
            elinewidth=0.7,
            **look,
        )
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f6f7f8", zorder=0)
    if "AUROC" in xlabel and ax.get_xlim()[0] < 0.5 < ax.get_xlim()[1]:
        ax.axvline(0.5, color=style.GUIDE, linewidth=1, linestyle="--")
    ax.grid(False, axis="y")
    style.group_legend(figure, study, groups, linestyle="")
    return figure


def _row_height(groups: Sequence[Group]) -> float:
    return min(0.55, 0.1 + 0.04 * len(groups))


def _estimates(study: Comparison, key: str) -> dict[Group, Estimate]:
    return {group: group[key] for group in study.having(key)}


def _area(costs: Costs, group: Group) -> float:
    largest = max(cost.weighted for cost in costs.groups.values())
    return _LARGEST_BUBBLE * costs.groups[group].weighted / largest


def _mean_over_groups(study: Comparison, key: str) -> float:
    return float(np.mean([group[key].mean for group in study.having(key)]))


def _footnote(costs: Costs) -> str:
    comparable = all(cost.comparable for cost in costs.groups.values())
    return "" if comparable else f" {NOT_COMPARABLE} Times are not comparable."
