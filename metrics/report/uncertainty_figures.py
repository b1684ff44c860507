"""Figures of uncertainty, rejection, calibration and shift."""

from collections.abc import Sequence

import numpy as np
import scipy.ndimage
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from metrics import rejection, scores, uncertainty
from metrics.report import style
from metrics.report.measures import NUM_BINS
from metrics.report.study import Comparison, Group
from metrics.report.style import Chart

_DENSITY_BINS = 200
_MIN_ACCEPTED = 10


def densities(study: Comparison) -> Chart:
    """The paper's Figure 6."""
    groups, top = study.groups, _max_entropy(study)
    figure, axes = style.panels(len(groups), 3, 1.2 + 1.05 * len(groups), sharex=True, sharey=True)
    bits = (np.arange(_DENSITY_BINS) + 0.5) * top / _DENSITY_BINS
    for row, group in zip(axes, groups, strict=True):
        color = style.color(study, group)
        for split in ("test", "ood"):
            splits = [found for run in group.runs if (found := getattr(run, split))]
            if not splits:
                continue
            parts = np.hstack([uncertainty.decompose(found.probs) for found in splits])  # [3, N]
            for ax, values in zip(row[: 2 if group.size == 1 else 3], parts, strict=False):
                if split == "test":
                    ax.fill_between(bits, _density(values, top), color=color, alpha=0.35, lw=0)
                else:
                    ax.plot(bits, _density(values, top), color=color)
        row[0].set_ylabel(style.wrap(group.label, 22), rotation=0, ha="right", va="center")
        if group.size == 1:
            note = "always 0 for one member"
            row[2].text(0.5, 0.45, note, ha="center", color="#5f6368", transform=row[2].transAxes)
    # On a linear scale, the spike at 0 would flatten all else.
    first, peak = axes[0, 0], max(ax.dataLim.y1 for ax in axes.flat)
    first.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
    ticks = [root**2 for root in range(0, int(peak**0.5) + 1, 1 + int(peak**0.5) // 4)]
    first.set(xlim=(0, top), ylim=(0, 1.05 * peak), yticks=ticks)
    figure.supylabel("Density (per bit)", fontsize="medium")
    for column, name in zip(axes.T, uncertainty.Uncertainty._fields, strict=True):
        column[0].set_title(f"{name.capitalize()} uncertainty")
        column[-1].set_xlabel("Bits")
    if study.having("ood_auroc"):
        handles = [Patch(color="#4d4d4d", alpha=0.35, lw=0), Line2D([], [], color="#4d4d4d")]
        style.legend(figure, handles, ["Known parts", "Unknown parts"])
    caption = (
        "Known parts should lie near 0, and unknown ones far to the right (the paper's Figure 6). "
        "Seeds are pooled, each curve has an area of 1, and heights are on a square-root scale. "
        f"The largest possible value is {top:.2f} bits."
    )
    return Chart("Densities of the three uncertainties", caption, figure)


def nra(study: Comparison) -> Chart:
    """The paper's Figures 7 and 12, and the same by share rejected."""
    figure, ((left, right),) = style.panels(1, 2, 4.2, sharey=True)
    groups = study.having("nra") or study.groups
    # A little beyond the largest entropy, so that the curve starts with everything accepted.
    thresholds = np.linspace(0, _max_entropy(study) * 1.001, 240)[1:]
    shares = np.linspace(0, 1, 201)
    starts = []
    for group in groups:
        by_threshold, by_share = [], []
        for run in [run for run in group.runs if run.ood] or group.runs:
            splits = [split for split in (run.test, run.ood) if split]
            total = np.concatenate([uncertainty.entropy(split.mean_probs) for split in splits])
            correct = np.concatenate([split.correct for split in splits])
            by_threshold.append(
                _nra_percent(rejection.by_threshold(total, correct, thresholds), total)
            )
            by_share.append(_nra_percent(rejection.by_share(total, correct, shares), total))
        starts.append([curve[0] for curve in by_share])
        _band(left, study, group, thresholds, by_threshold)
        _band(right, study, group, shares * 100, by_share)
    left.set(xlim=(thresholds[-1], 0), ylabel="Non-rejected accuracy (%)")
    left.set_xlabel("Threshold on total uncertainty (bits)")
    right.set(xlim=(0, 100), xlabel="Images rejected (%)")
    # Those of the configuration that is right most often with nothing rejected.
    start = max(np.nanmean(first) for first in starts) / 100
    oracle = 100 * np.minimum(1, start / np.maximum(1 - shares, 1e-9))
    (best,) = right.plot(shares * 100, oracle, color=style.GUIDE, linewidth=1.1, label="Oracle")
    for ax in left, right:
        chance = ax.axhline(100 * start, color=style.GUIDE, lw=1.1, dashes=(1, 3), label="Random")
    style.group_legend(figure, study, groups, [best, chance])
    images = (
        "Known and unknown test images together; an unknown part always counts as wrong."
        if study.having("nra")
        else "Known test images only."
    )
    caption = (
        f"{images} An image is accepted if its uncertainty is below the threshold, so more are "
        "rejected towards the right (the paper's Figures 7 and 12). Bands are one standard error. "
        f"A run's curve ends where fewer than {_MIN_ACCEPTED} images are left, and the mean "
        "goes on over the other runs. The oracle rejects the mistakes of the most accurate "
        "configuration first, and random rejection gains nothing."
    )
    return Chart("Accuracy after rejection", caption, figure)


def reliability(study: Comparison) -> Chart:
    """Accuracy against confidence."""
    figure, axes = style.panel_for_each(study.groups, 5, extra_height=0.45)
    for ax, group in zip(axes, study.groups, strict=True):
        probs = np.concatenate([run.test.mean_probs for run in group.runs])
        labels = np.concatenate([run.test.labels for run in group.runs])
        bins, color = scores.reliability(probs, labels, NUM_BINS), style.color(study, group)
        ax.plot([0, 1], [0, 1], color=style.GUIDE, linewidth=1, linestyle="--")
        ax.plot(bins.confidence, bins.accuracy, color=color, linewidth=1)
        sizes = 4 + 90 * np.sqrt(bins.images / len(labels))
        ax.scatter(bins.confidence, bins.accuracy, sizes, color, zorder=3, clip_on=False)
        ax.text(1, 0.04, f"ECE {group['ece'].mean:.1%}", ha="right")
        ticks = [0, 0.5, 1]
        ax.set(xlim=(0, 1.04), ylim=(0, 1.04), xticks=ticks, yticks=ticks)
    figure.supxlabel("Confidence", fontsize="medium")
    figure.supylabel("Accuracy", fontsize="medium")
    caption = (
        "Known test images, pooled over seeds and binned by confidence. Points under the diagonal "
        "are overconfident. A larger point holds more images; the smallest are noisy."
    )
    return Chart("Reliability diagrams", caption, figure)


def shift(study: Comparison) -> Chart | None:
    """Accuracy and uncertainty against severity."""
    shifts = study.shifts()
    if not shifts:
        return None
    rows = {
        "accuracy": ("Accuracy (%)", 100),
        "total": ("Total uncertainty (bits)", 1),
        "epistemic": ("Epistemic uncertainty (bits)", 1),
    }
    figure, axes = style.panels(len(rows), len(shifts), 7, sharex="col", sharey="row")
    for column, (kind, severities) in zip(axes.T, shifts.items(), strict=True):
        for ax, (name, (_, scale)) in zip(column, rows.items(), strict=True):
            for group in study.having(f"shift/{kind}/0/{name}"):
                found = {s: e for s in severities if (e := group.get(f"shift/{kind}/{s}/{name}"))}
                means = [estimate.mean * scale for estimate in found.values()]
                errors = [(estimate.error or 0) * scale for estimate in found.values()]
                look = style.line(study, group, marker=True)
                ax.errorbar(list(found), means, errors, elinewidth=1, **look)
        if kind == "extra":
            column[0].set_title("Extra folder")
            column[-1].set(xticks=severities, xticklabels=["Test", "Extra"], xlim=(-0.3, 1.3))
        else:
            column[0].set_title(kind.capitalize())
            column[-1].set(xticks=severities, xlabel="Severity")
    for ax, (label, _) in zip(axes[:, 0], rows.values(), strict=True):
        ax.set_ylabel(label)
    shown = [g for g in study.groups if any(g.get(f"shift/{k}/0/total") for k in shifts)]
    style.group_legend(figure, study, shown)
    caption = (
        "Known parts only; severity 0 is the clean test split. Where accuracy falls, uncertainty "
        "should rise, or the model fails without warning. Bars are one standard error."
    )
    return Chart("Accuracy and uncertainty under shift", caption, figure)


def _max_entropy(study: Comparison) -> float:
    return float(np.log2(max(len(study.class_names), 2)))


def _density(values: np.ndarray, top: float) -> np.ndarray:
    """Smooths a histogram, reflecting at both ends so that no mass leaks beyond them."""
    counts, _ = np.histogram(np.minimum(values, top), _DENSITY_BINS, (0, top))
    # Scott's rule, but wide enough that a spike at 0 can be seen.
    width = max(values.std() * len(values) ** -0.2 * _DENSITY_BINS / top, 4)
    smooth = scipy.ndimage.gaussian_filter1d(counts.astype(float), width, mode="reflect")
    return smooth / (smooth.sum() * top / _DENSITY_BINS)


def _nra_percent(outcome: rejection.Rejection, total: np.ndarray) -> np.ndarray:
    """Returns NRA in percent, without the points that rest on a handful of images."""
    enough = len(total) - outcome.rejected >= min(_MIN_ACCEPTED, len(total) // 2)
    return np.where(enough, outcome.nra * 100, np.nan)


def _band(
    ax: Axes, study: Comparison, group: Group, x: np.ndarray, runs: Sequence[np.ndarray]
) -> None:
    curves, look = np.ma.masked_invalid(runs), style.line(study, group, marker=True)
    mean = curves.mean(axis=0).filled(np.nan)
    ax.plot(x, mean, markevery=(5 * study.groups.index(group) % 30, 30), **look)
    if len(runs) > 1:
        error = (curves.std(axis=0, ddof=1) / np.ma.sqrt(curves.count(axis=0))).filled(np.nan)
        ax.fill_between(x, mean - error, mean + error, color=look["color"], alpha=0.18, lw=0)
