"""Figures of how results grow: with the steps of training, and with the ensemble's size."""

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from metrics.report import style
from metrics.report.health import VALIDATION_NLL
from metrics.report.study import METHOD_NAMES, NETWORK_OPTIONS, Comparison, Group
from metrics.report.style import Chart


def learning_curves(study: Comparison) -> Chart | None:
    """Validation accuracy and NLL against steps."""
    panels = {
        "accuracy": ("validation/accuracy", "Validation accuracy (%)", 100),
        "nll": (VALIDATION_NLL, "Validation NLL", 1),
    }
    curves = [
        (group, run.record.history)
        for group in study.groups
        for run in group.runs
        if run.record
        and {"step", "validation/accuracy", VALIDATION_NLL} <= run.record.history.keys()
    ]
    if not curves:
        return None
    drawn = {}
    for name, (tag, label, scale) in panels.items():
        drawn[name], ax = style.panel(xlabel="Training steps", ylabel=label)
        for group, history in curves:
            look = style.line(study, group, marker=True) | {"markevery": [-1], "linewidth": 0.8}
            if history["step"]:
                ax.plot(history["step"], [scale * value for value in history[tag]], **look)
        ax.set_xlim(left=0)
        style.group_legend(drawn[name], study, list(dict.fromkeys(group for group, _ in curves)))
    _end_at_100(drawn["accuracy"].axes[0])
    caption = (
        "A line for each run, with a marker at its end. Snapshots show the one network that is "
        "being trained. A curve that is still moving at its end asks for more steps."
    )
    return Chart("Learning curves", caption, drawn)


def sizes(study: Comparison) -> Chart | None:
    """Accuracy, NLL and AUROC against the number of members."""
    series: dict[tuple[str, str], dict[int, Group]] = {}
    for group in study.groups:
        setting = " ".join(str(group.config.get(key)) for key in ("recipe", *NETWORK_OPTIONS))
        series.setdefault((group.method, setting), {}).setdefault(group.size, group)
    swept = [dict(sorted(by_size.items())) for by_size in series.values() if len(by_size) > 1]
    if not swept:
        return None
    panels = {"accuracy": ("Accuracy (%)", 100), "nll": ("NLL", 1)}
    panels |= {"ood_auroc": ("Unknown-part AUROC", 1)} if study.having("ood_auroc") else {}
    ticks, drawn = sorted({size for by_size in swept for size in by_size}), {}
    methods = [by_size[max(by_size)].method for by_size in swept]
    for key, (label, scale) in panels.items():
        drawn[key], ax = style.panel(xlabel="Members", ylabel=label)
        handles = []
        for by_size in swept:
            found = {size: e for size, group in by_size.items() if (e := group.get(key))}
            means = [e.mean * scale for e in found.values()]
            errors = [e.total_error * scale for e in found.values()]
            look = style.line(study, by_size[max(by_size)], marker=True)
            handles.append(ax.errorbar(list(found), means, errors, elinewidth=0.7, **look)[0])
        ax.set_xscale("log", base=2)
        ax.set_xticks(ticks, map(str, ticks))
        ax.xaxis.set_minor_locator(NullLocator())
        style.legend(drawn[key], handles, [METHOD_NAMES.get(m, m) for m in methods])
    _end_at_100(drawn["accuracy"].axes[0])
    return Chart("What more members give", "Bars are one standard error.", drawn)


def _end_at_100(ax: Axes) -> None:
    """Leaves room for a marker at 100%, but none for a tick above it."""
    low, high = ax.get_ylim()
    ax.set_ylim(top=min(high, 100 + 0.05 * (100 - low)))
