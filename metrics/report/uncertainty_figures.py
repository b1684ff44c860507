"""Figures of uncertainty, rejection, calibration and shift."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy.ndimage
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from metrics import rejection, scores, uncertainty
from metrics.report import style
from metrics.report.columns import column
from metrics.report.measures import NUM_BINS
from metrics.report.study import Comparison, Group
from metrics.report.style import Chart
from metrics.report.tables import SHIFT_MEASURES

_DENSITY_BINS = 200
_MIN_ACCEPTED = 10


def densities(study: Comparison) -> Chart:
    """The paper's Figure 6."""
    groups, top = study.groups, _max_entropy(study)
    bits = (np.arange(_DENSITY_BINS) + 0.5) * top / _DENSITY_BINS
    parts = {  # Each [3, N].
        (group, split): np.hstack([uncertainty.decompose(each.probs) for each in found])
        for group in groups
        for split in ("test", "ood")
        if (found := [each for run in group.runs if (each := getattr(run, split))])
    }
    drawn = {}
    for i, name in enumerate(uncertainty.Uncertainty._fields):
        shown = [group for group in groups if group.size > 1 or name != "epistemic"]
        if not shown:
            continue
        xlabel = f"{name.capitalize()} uncertainty (bits)"
        drawn[name], ax = style.rows([g.label for g in shown], 0.36, xlabel=xlabel, xlim=(0, top))
        # On a linear scale, the spike at 0 would flatten all else.
        heights = {k: np.sqrt(_density(v[i], top)) for k, v in parts.items() if k[0] in shown}
        peak = max(height.max() for height in heights.values())
        for (group, split), height in heights.items():
            floor, color = shown.index(group) + 0.45, style.color(study, group)
            curve = floor - 0.9 * height / peak
            if split == "test":
                ax.fill_between(bits, floor, curve, color=color, alpha=0.35, lw=0)
            else:
                ax.plot(bits, curve, color=color)
        ax.grid(False, axis="y")
        if study.having("ood_auroc"):
            handles = [Patch(color="#4d4d4d", alpha=0.35, lw=0), Line2D([], [], color="#4d4d4d")]
            style.legend(drawn[name], handles, ["Known parts", "Unknown parts"])
    caption = (
        "Known parts should lie near 0, and unknown ones far to the right (the paper's Figure 6). "
        "Seeds are pooled, each curve has an area of 1, and heights are on a square-root scale. "
        f"The largest possible value is {top:.2f} bits. One member has no epistemic uncertainty."
    )
    return Chart("Densities of the three uncertainties", caption, drawn)


def nra(study: Comparison) -> Chart:
    """The paper's Figures 7 and 12, and the same by share rejected."""
    (first, left), (second, right) = (style.panel(ylabel="Non-rejected accuracy (%)") for _ in "ab")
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
    left.set(xlim=(thresholds[-1], 0), xlabel="Threshold on total uncertainty (bits)")
    right.set(xlim=(0, 100), xlabel="Images rejected (%)")
    # Those of the configuration that is right most often with nothing rejected.
    start = max(map(np.nanmean, starts)) / 100
    oracle = 100 * np.minimum(1, start / np.maximum(1 - shares, 1e-9))
    (best,) = right.plot(shares * 100, oracle, color=style.GUIDE, linewidth=1.1, label="Oracle")
    for ax in left, right:
        chance = ax.axhline(100 * start, color=style.GUIDE, lw=1.1, dashes=(1, 3), label="Random")
    style.group_legend(first, study, groups, [chance])
    style.group_legend(second, study, groups, [best, chance])
    images = (
        "Known and unknown test images together; an unknown part always counts as wrong."
        if study.having("nra")
        else "Known test images only."
    )
    caption = (
        f"{images} An image is accepted if its uncertainty is below the threshold, so more are "
        "rejected towards the right (the paper's Figures 7 and 12). Bands are one standard error "
        "over seeds. "
        f"A run's curve ends where fewer than {_MIN_ACCEPTED} images are left, and the mean "
        "goes on over the other runs. The oracle rejects the mistakes of the most accurate "
        "configuration first, and random rejection gains nothing."
    )
    return Chart("Accuracy after rejection", caption, {"threshold": first, "share": second})


def reliability(study: Comparison) -> Chart:
    """Accuracy against confidence."""
    figure, ax = style.panel(2.6, xlabel="Confidence", ylabel="Accuracy")
    for group in study.groups:
        probs = np.concatenate([run.test.mean_probs for run in group.runs])
        labels = np.concatenate([run.test.labels for run in group.runs])
        bins, look = scores.reliability(probs, labels, NUM_BINS), style.line(study, group, True)
        full = bins.images >= min(_MIN_ACCEPTED, bins.images.max())
        ax.plot(bins.confidence[full], bins.accuracy[full], linewidth=0.9, **look)
    ax.axline((1, 1), slope=1, color=style.GUIDE, linewidth=0.8, zorder=1)
    style.group_legend(figure, study, study.groups)
    caption = (
        "Known test images, pooled over seeds and binned by confidence. Points under the diagonal "
        f"are overconfident. Bins of under {_MIN_ACCEPTED} images are left out."
    )
    return Chart("Reliability diagram", caption, {"all": figure})


def shift(study: Comparison) -> Chart | None:
    """Accuracy, uncertainty and calibration against severity."""
    shifts = study.shifts()
    if not shifts:
        return None
    drawn = {}
    for (kind, severities), name in itertools.product(shifts.items(), SHIFT_MEASURES):
        measure, groups = column(name), study.having(f"shift/{kind}/0/{name}")
        figure, ax = style.panel(1.8, ylabel=measure.heading, xticks=severities)
        for group in groups:
            found = {s: e for s in severities if (e := group.get(f"shift/{kind}/{s}/{name}"))}
            means = [estimate.mean * measure.scale for estimate in found.values()]
            errors = [estimate.total_error * measure.scale for estimate in found.values()]
            look = style.line(study, group, marker=True)
            ax.errorbar(list(found), means, errors, elinewidth=0.7, **look)
        if kind == "extra":
            ax.set(xticklabels=["Test", "Extra folder"], xlim=(-0.3, 1.3))
        else:
            ax.set_xlabel(f"Severity of {kind}")
        style.group_legend(figure, study, groups)
        drawn[f"{kind}_{name}"] = figure
    caption = (
        "Known parts only; severity 0 is the clean test split. Where accuracy falls, uncertainty "
        "should rise, or the model fails without warning. Bars are one standard error."
    )
    return Chart("Accuracy, uncertainty and calibration under shift", caption, drawn)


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
