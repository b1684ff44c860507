"""Runs, pooled over their seeds into named configurations."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl
from tqdm import tqdm

from metrics import protocol
from metrics.report.bootstrap import Resampled, resamples_for
from metrics.report.estimates import Estimate
from metrics.report.measures import Score, measure
from metrics.report.sources import Entry, by_data, load_runs
from metrics.runs import FIT, edited

METHOD_NAMES = {
    "single": "Single",
    "deep": "Deep",
    "snapshot": "Snapshot",
    "batchensemble": "BatchEnsemble",
    "mimo": "MIMO",
    "dropout": "Dropout",
    "sngp": "SNGP",
    "packed": "Packed",
    "laplace": "Laplace",
    "rank1": "Rank-1",
    "fit": "Fit",
}
NETWORK_OPTIONS = ("architecture", "backbone")
_SHIFT_KINDS = ("blur", "noise", "lighting", "occlusion")


@dataclasses.dataclass(eq=False)
class Group:
    """The runs of one configuration, which differ in their seed alone."""

    method: str
    config: dict[str, Any]
    runs: list[Entry] = dataclasses.field(default_factory=list)
    measures: list[dict[str, Resampled]] = dataclasses.field(default_factory=list)
    label: str = ""

    @property
    def size(self) -> int:
        """The number of members."""
        return self.config["ensemble_size"]

    @property
    def departures(self) -> dict[str, Any]:
        """Its options that are not the paper's. Only a run of this project's training has any."""
        record = self.runs[0].record
        if not record or self.method == FIT:
            return {}
        images = {key: record.dataset[key] for key in protocol.IMAGES if key in record.dataset}
        own = {"code": Path(record.sources["method"]).name} if "method" in record.sources else {}
        return protocol.departures(self.method, self.config | images) | own

    def get(self, key: str) -> Estimate | None:
        """Pools a measure over the runs that have it, if any do."""
        rows = [i for i, own in enumerate(self.measures) if key in own]
        if not rows:
            return None
        found = [self.measures[i][key] for i in rows]
        image_error = max(float(self.resamples(key, rows).std()), found[0].floor)
        return Estimate.of([float(each.values[0]) for each in found], image_error)

    def resamples(self, key: str, rows: Sequence[int]) -> np.ndarray:
        """Returns the mean of some of its runs on each resample of the images."""
        # Runs that list their images in different orders would average the images' error away.
        rows = rows if self._shares_order else rows[:1]
        return np.mean([self.measures[i][key].values[1:] for i in rows], axis=0)

    def by_seed(self, key: str) -> dict[int, int]:
        """Returns the place of each run that has a seed and the measure."""
        pairs = enumerate(zip(self.runs, self.measures, strict=True))
        return {r.config["seed"]: i for i, (r, own) in pairs if "seed" in r.config and key in own}

    @functools.cached_property
    def _shares_order(self) -> bool:
        first, *others = (run.test for run in self.runs)
        return all((t.labels == first.labels).all() and (t.ids == first.ids).all() for t in others)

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
    name: str = ""  # Among several data sets.

    @property
    def runs(self) -> list[Entry]:
        """Every run, configuration by configuration."""
        return [run for group in self.groups for run in group.runs]

    @property
    def follows_paper(self) -> bool:
        """Whether the data are SIP-17, split as in the paper."""
        return self.dataset.get("paper_protocol") is True

    @property
    def setting(self) -> list[str]:
        """The recipe and the network as `name=value`, where all configurations share them."""
        differing, config = differing_options(self.groups), self.groups[0].config
        shared = (name for name in ("recipe", *NETWORK_OPTIONS) if name not in differing)
        setting = [f"{name}={config[name]}" for name in shared if config.get(name)]
        if "recipe=paper" in setting and any(group.departures for group in self.groups):
            setting[0] = "the paper's recipe with departures"
        return setting

    def having(self, key: str) -> list[Group]:
        """Returns the configurations that have a measure."""
        return [group for group in self.groups if any(key in own for own in group.measures)]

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


def load(paths: Sequence[Path], own_scores: Mapping[str, Score] | None = None) -> list[Comparison]:
    """Reads the runs under `paths`, and returns a comparison for each data set."""
    runs, unfinished = load_runs(paths)
    notes = [f"{short_path(path)} is unfinished and was left out." for path in unfinished]
    sets = by_data(runs)
    found = [compare(same, own_scores or {}, notes) for same in sets]
    return [
        dataclasses.replace(each, name=name) for each, name in zip(found, _names(sets), strict=True)
    ]


@threadpoolctl.threadpool_limits.wrap(limits=1, user_api="blas")  # More only wait for each other.
def compare(
    runs: Sequence[Entry], own_scores: Mapping[str, Score], notes: Sequence[str] = ()
) -> Comparison:
    """Scores and groups runs on the same data."""
    notes = list(notes)
    if any(run.method == FIT for run in runs):
        notes.append("A fit starts from pretrained weights, so it has no cost that would compare.")
    resamples = resamples_for(max(len(s.labels) for r in runs for s in (r.test, r.ood) if s))
    pooled: dict[str, list[Group]] = {}
    # An older run lacks the newer options, and the newer runs say which values it had.
    before = {run.method: run.record.before for run in runs if run.record and run.record.before}
    for run in tqdm(runs, "Scoring", unit=" runs", leave=False, disable=None):
        stated = before.get(run.method, {}) | run.config
        config = {name: value for name, value in stated.items() if name != "seed"}
        key = json.dumps([run.method, config], sort_keys=True)
        versions = pooled.setdefault(key, [])
        same = (g for g in versions if all(_same_network(run, other) for other in g.runs))
        if (group := next(same, None)) is None:
            versions.append(group := Group(run.method, config))
        seed = run.config.get("seed")
        # A copy would shrink the standard error without adding evidence.
        if seed is not None and any(seed == other.config.get("seed") for other in group.runs):
            notes.append(f"{short_path(run.path)} repeats another run's seed and was left out.")
            continue
        group.runs.append(run)
        group.measures.append(measure(run, own_scores, resamples))
    for versions in (found for found in pooled.values() if len(found) > 1):
        for number, group in enumerate(versions, 1):
            group.config = group.config | {"version": number}
        folders = " and ".join(short_path(group.runs[0].path) for group in versions)
        notes.append(f"{folders} differ in their code or weights' count, so they are not pooled.")
    groups = sorted(
        (group for versions in pooled.values() for group in versions),
        key=lambda g: (_place(g.method, list(METHOD_NAMES)), g.method, -g.size),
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


def settings_text(options: Mapping[str, Any]) -> str:
    """Returns options as `name=value`, between commas."""
    return ", ".join(f"{name}={option_text(value)}" for name, value in options.items())


def _same_network(a: Entry, b: Entry) -> bool:
    if not (a.record and b.record):
        return True
    counts = {record.cost.get("parameters") for record in (a.record, b.record)} - {None}
    # A fit chooses its own size, which is part of what its seed does.
    return a.method == FIT or (len(counts) < 2 and not edited(a.record.sources, b.record.sources))


def _names(sets: Sequence[Sequence[Entry]]) -> list[str]:
    """Names each data set after the outermost folder that tells its runs from the others'."""
    paths = [same[0].path for same in sets]
    names = []
    for path in paths:
        shared = (len({*path.parents} & {*other.parents}) for other in paths if other != path)
        names.append(path.parts[min(max(shared, default=0), len(path.parts) - 1)])
    return [f"{n} {i}" if names.count(n) > 1 else n for i, n in enumerate(names, 1)]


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
