"""Figures of how results grow: with the steps of training, the members or an option."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from metrics.report import style
from metrics.report.columns import column
from metrics.report.health import VALIDATION_NLL
from metrics.report.study import (
    METHOD_NAMES,
    NETWORK_OPTIONS,
    Comparison,
    Group,
    differing_options,
    settings_text,
)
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
            look = style.line(study, group, marker=True)
            look.update(markevery=[-1], linewidth=0.8)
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
    drawn = _against(study, "ensemble_size", "Members")
    return Chart("What more members give", "Bars are one standard error.", drawn) if drawn else None


def sweeps(study: Comparison) -> Chart | None:
    """The same against each numeric option that a method has been tried at several values of."""
    options = dict.fromkeys(name for group in study.groups for name in _varied(study, group))
    drawn = {
        f"{option}_{key}": figure
        for option in options
        for key, figure in _against(study, option, option).items()
    }
    return Chart("What an option changes", "Bars are one standard error.", drawn) if drawn else None


def _varied(study: Comparison, group: Group) -> list[str]:
    """Returns the options that tell a configuration from others of its method and size."""
    twins = [g for g in study.groups if (g.method, g.size) == (group.method, group.size)]
    return [name for name in differing_options(twins) if name in group.config and name != "version"]


def _against(study: Comparison, option: str, xlabel: str) -> dict[str, Figure]:
    """Draws a line through the configurations that differ in `option` and in nothing else set."""
    shared = differing_options(study.groups)
    series: dict[str, dict[float, Group]] = {}
    for group in study.groups:
        # Not all options, since the defaults of some follow the size.
        names = [*(n for n in ("recipe", *NETWORK_OPTIONS) if n in shared), *_varied(study, group)]
        others = {n: group.config[n] for n in names if n != option and n in group.config}
        name = METHOD_NAMES.get(group.method, group.method)
        name += f" M={group.size}" * (option != "ensemble_size" and group.size > 1)
        name += f" ({settings_text(others)})" * bool(others)
        if type(group.config.get(option)) in (int, float):
            series.setdefault(name, {})[group.config[option]] = group
    lines = {name: dict(sorted(found.items())) for name, found in series.items() if len(found) > 1}
    keys = [key for key in ("accuracy", "nll", "ood_auroc") if lines and study.having(key)]
    return {key: _lines(study, lines, key, xlabel) for key in keys}


def _lines(
    study: Comparison, lines: Mapping[str, Mapping[float, Group]], key: str, xlabel: str
) -> Figure:
    measure, handles = column(key), []
    figure, ax = style.panel(xlabel=xlabel, ylabel=measure.heading)
    for groups in lines.values():
        found = {x: e for x, group in groups.items() if (e := group.get(key))}
        means = [e.mean * measure.scale for e in found.values()]
        errors = [e.total_error * measure.scale for e in found.values()]
        look = style.line(study, groups[max(groups)], marker=True)
        handles.append(ax.errorbar(list(found), means, errors, elinewidth=0.7, **look)[0])
    ticks = sorted({x for groups in lines.values() for x in groups})
    if 0 < 4 * ticks[0] <= ticks[-1]:
        ax.set_xscale("log")
    ticks = ticks[:: -(-len(ticks) // 6)]
    ax.set_xticks(ticks, [f"{x:.3g}" if x < 1000 else f"{x:.0f}" for x in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    if key == "accuracy":
        _end_at_100(ax)
    style.legend(figure, handles, list(lines))
    return figure


def _end_at_100(ax: Axes) -> None:
    """Leaves room for a marker at 100%, but none for a tick above it."""
    low, high = ax.get_ylim()
    ax.set_ylim(top=min(high, 100 + 0.05 * (100 - low)))
