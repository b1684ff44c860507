"""Figures that set the configurations side by side: diversity, detection, voting and cost."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metrics.diversity import diversity_quality, member_diversity
from metrics.report import style
from metrics.report.bubble_labels import Bubble, name_bubbles
from metrics.report.costs import NOT_COMPARABLE, Costs
from metrics.report.measures import BETAS
from metrics.report.study import Comparison, Group, score_title
from metrics.report.style import Chart

_LARGEST_BUBBLE = 1500  # Square points.


def diversity(study: Comparison) -> Chart | None:
    """The paper's Figure 8."""
    groups = [group for group in study.groups if group.size > 1]
    if not groups:
        return None
    splits = {"test": "Known parts (lower is better)"}
    if any(group.get("oodd") for group in groups):
        splits["ood"] = "Unknown parts (higher is better)"
    figure, axes = _rows(groups, len(splits))
    for ax, (split, title) in zip(axes, splits.items(), strict=True):
        for row, group in enumerate(groups):
            found = [predictions for run in group.runs if (predictions := getattr(run, split))]
            if members := [member_diversity(predictions.probs) * 100 for predictions in found]:
                _strip(ax, row, members, float(np.mean(members)), style.color(study, group))
        ax.set(title=title, xlabel="Images on which a member differs from the ensemble (%)")
        ax.set_xlim(left=0)
    caption = "A point is one member of one seed, and the bar their mean (the paper's Figure 8)."
    return Chart("Diversity of the members", caption, figure)


def quality(study: Comparison) -> Chart | None:
    """The paper's Figure 9."""
    groups = study.having("dq1")
    if all(group.size == 1 for group in groups):
        return None
    figure, (ax,) = _rows(groups, 1)
    for row, group in enumerate(groups):
        members = [
            diversity_quality(member_diversity(run.test.probs), member_diversity(run.ood.probs))
            for run in group.runs
            if run.ood
        ]
        _strip(ax, row, members, group["dq1"].mean, style.color(study, group))
        ax.errorbar(group["dq1"].mean, row, xerr=group["dq1"].error, color="#202124", capsize=3)
    ax.set_xlabel("DQ₁ (higher is better)")
    caption = (
        "A point is one member of one seed. The bar is the ensemble's DQ₁, which comes from the "
        "mean diversities (the paper's Figure 9), with its standard error. "
        "One network alone scores 0."
    )
    return Chart("Diversity Quality", caption, figure)


def scores(study: Comparison) -> Chart | None:
    """AUROC of every score."""
    rows = {score_title(name): f"auroc/{name}" for name in study.keys("auroc/")}
    if not rows:
        return None
    order = sorted(rows, key=lambda name: -_mean_over_groups(study, rows[name]))
    figure = _dots(study, {name: rows[name] for name in order}, "Unknown-part AUROC")
    caption = "The best score on average is at the top. Bars are one standard error."
    return Chart("Which score finds unknown parts", caption, figure)


def class_auroc(study: Comparison) -> Chart | None:
    """AUROC for each unknown class."""
    rows = {part: f"class_auroc/{part}" for part in study.keys("class_auroc/")}
    if not rows:
        return None
    hardest = sorted(rows, key=lambda part: _mean_over_groups(study, rows[part]))[:30]
    figure = _dots(study, {part: rows[part] for part in hardest}, "AUROC of total uncertainty")
    caption = (
        "One unknown class against all known parts, the hardest at the top. Below 0.5, the model "
        "is surer of that class than of the parts it knows. Bars are one standard error."
    )
    if len(hardest) < len(rows):
        caption += f" These are the hardest {len(hardest)} of {len(rows)}."
    return Chart("Which unknown parts slip through", caption, figure)


def cost(study: Comparison, costs: Costs | None) -> Chart | None:
    """The paper's Figure 10."""
    if costs is None or len(costs.groups) < 2:
        return None
    groups = list(costs.groups)
    figure, axes = _rows(groups, 3)
    colors = [style.color(study, group) for group in groups]
    for i, title in enumerate(("Training time", "Evaluation time", "Parameters")):
        ratios = [costs.groups[group].relative[i] for group in groups]
        marks = ["" if title == "Parameters" else costs.groups[group].mark for group in groups]
        measured = [costs.groups[group].measured[i] for group in groups]
        errors = [r * (e.error or 0) / (e.mean or 1) for r, e in zip(ratios, measured, strict=True)]
        bars = axes[i].barh(range(len(groups)), ratios, 0.62, color=colors, xerr=errors)
        labels = [f"{ratio:.2f}×{mark}" for ratio, mark in zip(ratios, marks, strict=True)]
        axes[i].bar_label(bars, labels, padding=3)
        axes[i].grid(False)
        axes[i].set(title=title, xlim=(0, max(np.add(ratios, errors)) * 1.3))
    caption = f"As multiples of {costs.baseline.label} (the paper's Figure 10). "
    caption += f"Lines are one standard error.{_footnote(costs)}"
    return Chart("Training, evaluation and memory cost", caption, figure)


def bubbles(study: Comparison, costs: Costs | None) -> Chart | None:
    """The paper's Figures 11 and 13. Without unknown parts, NLL stands in for DQ."""
    if costs is None or len(costs.groups) < 2:
        return None
    has_dq = all(group.get("dq1") for group in costs.groups)
    key, name = ("dq1", "DQ₁") if has_dq else ("nll", "NLL (axis reversed)")
    figure, ((ax,),) = style.panels(1, 1, 5)
    drawn = []
    for group, own in costs.groups.items():
        x, y = group["accuracy"].mean * 100, group[key].mean
        area, color = _area(costs, group), style.color(study, group)
        label = f"{style.wrap(group.label, 34)}, {own.weighted:.1f}×{own.mark}"
        drawn.append(Bubble((x, y), area, color, label))
        ax.scatter(x, y, area, color, alpha=0.5, edgecolors=color)
        x_error, y_error = (group["accuracy"].error or 0) * 100, group[key].error or 0
        ax.errorbar(x, y, y_error, x_error, color=color, elinewidth=1, marker=".")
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
    return Chart("What the cost buys", caption, figure)


def betas(study: Comparison, costs: Costs | None) -> Chart | None:
    """The paper's Figure 14."""
    groups = study.having("dq1")
    if all(group.size == 1 for group in groups):
        return None
    figure, axes = _rows(groups, len(BETAS), row_height=0.5)
    for ax, beta in zip(axes, BETAS, strict=True):
        for row, group in enumerate(groups):
            value, color = group[f"dq/{beta}"].mean, style.color(study, group)
            if costs and group in costs.groups:
                area = _area(costs, group) * 0.45
                ax.scatter(value, row, area, color, alpha=0.5, edgecolors=color, clip_on=False)
            ax.errorbar(value, row, xerr=group[f"dq/{beta}"].error, marker=".", color=color)
        ax.set(title=f"β = {beta}", xlabel="DQ", xlim=(-0.08, 1.08))
    caption = (
        "A larger β gives more weight to disagreeing on unknown parts (the paper's Figure 14). "
        "A bubble's area is its weighted cost, where that is known. Bars are one standard error."
    )
    return Chart("Diversity Quality for three values of β", caption, figure)


def _rows(
    groups: Sequence[Group], columns: int, row_height: float = 0.42
) -> tuple[Figure, list[Axes]]:
    """Returns panels side by side, with a row for each configuration."""
    figure, (axes,) = style.panels(1, columns, 0.9 + row_height * len(groups), sharey=True)
    style.name_rows(axes[0], [group.label for group in groups])
    for ax in axes:
        ax.tick_params(axis="y", length=0)
    return figure, list(axes)


def _strip(ax: Axes, row: int, runs: Sequence[np.ndarray], mean: float, color: str) -> None:
    """Draws each run's members on a line of their own within the row."""
    offsets = np.linspace(-0.33, 0.33, len(runs) + 2)[1:-1]
    heights = np.repeat(row + offsets, len(runs[0]))
    ax.scatter(np.concatenate(runs), heights, 20, color, alpha=0.6, linewidths=0, clip_on=False)
    ax.vlines(mean, row - 0.36, row + 0.36, color="#202124", linewidth=1.5)


def _dots(study: Comparison, rows: Mapping[str, str], xlabel: str) -> Figure:
    """Draws a row for each measure, with a point for each configuration."""
    groups = [group for group in study.groups if any(map(group.get, rows.values()))]
    figure, ((ax,),) = style.panels(1, 1, 1.2 + len(rows) * (0.22 + 0.045 * len(groups)))
    offsets = np.linspace(-0.45, 0.45, len(groups) + 2)[1:-1]
    for group, offset in zip(groups, offsets, strict=True):
        found = [(row, e) for row, key in enumerate(rows.values()) if (e := group.get(key))]
        ax.errorbar(
            [estimate.mean for _, estimate in found],
            [row + offset for row, _ in found],
            xerr=[estimate.error or 0 for _, estimate in found],
            elinewidth=1,
            **(style.line(study, group, marker=True) | {"linestyle": ""}),
        )
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f6f7f8", zorder=0)
    if ax.get_xlim()[0] < 0.5 < ax.get_xlim()[1]:
        ax.axvline(0.5, color=style.GUIDE, linewidth=1, linestyle="--")
    style.name_rows(ax, list(rows))
    ax.grid(False, axis="y")
    ax.set_xlabel(xlabel)
    style.group_legend(figure, study, groups, linestyle="")
    return figure


def _area(costs: Costs, group: Group) -> float:
    largest = max(cost.weighted for cost in costs.groups.values())
    return _LARGEST_BUBBLE * costs.groups[group].weighted / largest


def _mean_over_groups(study: Comparison, key: str) -> float:
    return float(np.mean([group[key].mean for group in study.having(key)]))


def _footnote(costs: Costs) -> str:
    comparable = all(cost.comparable for cost in costs.groups.values())
    return "" if comparable else f" {NOT_COMPARABLE} Times are not comparable."
