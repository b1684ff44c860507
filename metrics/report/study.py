"""Runs, pooled over their seeds into named configurations."""

import dataclasses
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from metrics.report.measures import Score, measure
from metrics.report.sources import Entry, load_runs
from metrics.runs import FIT

METHOD_NAMES = {
    "single": "Single",
    "deep": "Deep",
    "snapshot": "Snapshot",
    "batchensemble": "BatchEnsemble",
    "mimo": "MIMO",
    "dropout": "Dropout",
    "sngp": "SNGP",
    "fit": "Fit",
}
NETWORK_OPTIONS = ("architecture", "backbone")
_SHIFT_KINDS = ("blur", "noise", "lighting", "occlusion")


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A mean over seeds and its standard error, which one seed does not have."""

    mean: float
    error: float | None = None
    runs: int = 1

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        """Pools at least one value."""
        count = len(values)
        error = statistics.stdev(values) / math.sqrt(count) if count > 1 else None
        return cls(statistics.fmean(values), error, count)

    def text(self, digits: int, scale: float = 1) -> str:
        """Returns `mean ± error`, or the mean alone."""
        values = [self.mean] if self.error is None else [self.mean, self.error]
        return " ± ".join(f"{value * scale:,.{digits}f}" for value in values)


@dataclasses.dataclass(eq=False)
class Group:
    """The runs of one configuration, which differ in their seed alone."""

    method: str
    config: dict[str, Any]
    runs: list[Entry] = dataclasses.field(default_factory=list)
    measures: list[dict[str, float]] = dataclasses.field(default_factory=list)
    label: str = ""

    @property
    def size(self) -> int:
        """The number of members."""
        return self.config["ensemble_size"]

    def get(self, key: str) -> Estimate | None:
        """Pools a measure over the runs that have a number for it, if any do."""
        values = [own[key] for own in self.measures if math.isfinite(own.get(key, math.nan))]
        return Estimate.of(values) if values else None

    def by_seed(self, key: str) -> dict[int, float]:
        """Returns a measure for each run that has a seed and a number for it."""
        return {
            run.config["seed"]: own[key]
            for run, own in zip(self.runs, self.measures, strict=True)
            if "seed" in run.config and math.isfinite(own.get(key, math.nan))
        }

    def __getitem__(self, key: str) -> Estimate:
        if (estimate := self.get(key)) is None:
            raise KeyError(key)
        return estimate


@dataclasses.dataclass(frozen=True)
class Comparison:
    """All that a report covers: configurations on one data set, and what was left out."""

    groups: list[Group]
    dataset: dict[str, Any]
    class_names: list[str]
    notes: list[str]

    @property
    def runs(self) -> list[Entry]:
        """Every run, configuration by configuration."""
        return [run for group in self.groups for run in group.runs]

    @property
    def setting(self) -> list[str]:
        """The recipe and the network as `name=value`, where all configurations share them."""
        differing, config = differing_options(self.groups), self.groups[0].config
        shared = (name for name in ("recipe", *NETWORK_OPTIONS) if name not in differing)
        return [f"{name}={config[name]}" for name in shared if config.get(name)]

    def having(self, key: str) -> list[Group]:
        """Returns the configurations that have a measure."""
        return [group for group in self.groups if group.get(key)]

    def keys(self, prefix: str = "") -> list[str]:
        """Returns what follows `prefix` in any run's keys, each once."""
        keys = (key for group in self.groups for measures in group.measures for key in measures)
        return [key.removeprefix(prefix) for key in dict.fromkeys(keys) if key.startswith(prefix)]

    def shifts(self) -> dict[str, list[int]]:
        """Returns the severities of each kind of shift, with the extra folder last."""
        found = {(key.split("/")[0], int(key.split("/")[1])) for key in self.keys("shift/")}
        kinds = sorted(
            {kind for kind, _ in found}, key=lambda k: (k == "extra", _place(k, _SHIFT_KINDS), k)
        )
        return {kind: sorted(level for name, level in found if name == kind) for kind in kinds}


def load(paths: Sequence[Path], own_scores: Mapping[str, Score] | None = None) -> Comparison:
    """Reads, scores and groups the runs under `paths`."""
    runs, unfinished = load_runs(paths)
    notes = [f"{short_path(path)} is unfinished and was left out." for path in unfinished]
    if any(run.method == FIT for run in runs):
        notes.append("A fit starts from pretrained weights, so it has no cost that would compare.")
    pooled: dict[str, Group] = {}
    # An older run lacks the newer options, and the newer runs say which values it had.
    before = {run.method: run.record.before for run in runs if run.record and run.record.before}
    for run in tqdm(runs, "Scoring", unit=" runs", leave=False, disable=None):
        stated = before.get(run.method, {}) | run.config
        config = {name: value for name, value in stated.items() if name != "seed"}
        key = json.dumps([run.method, config], sort_keys=True)
        group = pooled.setdefault(key, Group(run.method, config))
        seed = run.config.get("seed")
        # A copy would shrink the standard error without adding evidence.
        if seed is not None and any(seed == other.config.get("seed") for other in group.runs):
            notes.append(f"{short_path(run.path)} repeats another run's seed and was left out.")
            continue
        group.runs.append(run)
        group.measures.append(measure(run, own_scores or {}))
    groups = sorted(
        pooled.values(), key=lambda g: (_place(g.method, list(METHOD_NAMES)), g.method, -g.size)
    )
    for group in groups:
        group.label = _label(group, groups)
    dataset = runs[0].record.dataset if runs[0].record else {}
    return Comparison(groups, dataset, runs[0].test.class_names.tolist(), notes)


def differing_options(groups: Sequence[Group]) -> list[str]:
    """Returns the options that are not the same in all of `groups`, the recipe first."""
    names = {name for group in groups for name in group.config}
    differing = [name for name in names if len({_value(group, name) for group in groups}) > 1]
    return sorted(differing, key=lambda name: (name != "recipe", name))


def short_path(path: Path) -> str:
    """Returns enough of a path to find the run, without the author's home folder."""
    return Path(path.parent.name, path.name).as_posix()


def score_title(name: str) -> str:
    """Returns a score's name as a heading."""
    return name[:1].upper() + name[1:].replace("_", " ")


def option_text(value: Any) -> str:
    """Returns an option's value as a flag would give it, with floats to six digits."""
    if isinstance(value, list):
        return ",".join(map(option_text, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _label(group: Group, groups: Sequence[Group]) -> str:
    label = METHOD_NAMES.get(group.method, group.method)
    if group.size > 1 or group.method in METHOD_NAMES.keys() - {"single", "sngp"}:
        label += f" M={group.size}"
    twins = [other for other in groups if (other.method, other.size) == (group.method, group.size)]
    options = differing_options(twins)
    if len(options) > 2:
        options = _distinguishing_options(twins, options)
    for name in NETWORK_OPTIONS:  # These matter between methods too.
        if (
            name not in options
            and len({other.config.get(name) for other in groups if name in other.config}) > 1
        ):
            options += [name] if group.config.get(name) else []
    if not options:
        return label
    settings = (f"{name}={option_text(group.config.get(name, 'unset'))}" for name in options)
    return f"{label} ({', '.join(settings)})"


def _distinguishing_options(groups: Sequence[Group], options: Sequence[str]) -> list[str]:
    """Keeps the options that tell more groups apart, since a recipe changes many at once."""
    kept: list[str] = []
    kinds = 1
    for option in options:
        more = len({tuple(_value(group, name) for name in [*kept, option]) for group in groups})
        if more > kinds:
            kept, kinds = [*kept, option], more
    return kept


def _value(group: Group, name: str) -> str:
    return json.dumps(group.config.get(name, "unset"), sort_keys=True)


def _place(name: str, order: Sequence[str]) -> int:
    return order.index(name) if name in order else len(order)
