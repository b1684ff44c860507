"""The report of arrays that are in memory."""

import dataclasses
import functools
import html
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from metrics.errors import InputError
from metrics.predictions import UNKNOWN, Predictions
from metrics.report import folder, page
from metrics.report.estimates import Estimate
from metrics.report.outline import Outline
from metrics.report.sources import Entry, by_data, separate
from metrics.report.style import Chart
from metrics.report.table import Table
from sip17_core.files import StrPath

_ONLY = "Model"


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` found. A notebook shows it as the whole page."""

    _outline: Outline

    @functools.cached_property
    def metrics(self) -> dict[str, dict[str, Estimate]]:
        """Each model's measures, under the keys of `summary.json`."""
        groups = self._outline.studies[0].groups
        return {g.label: {key: g[key] for key in g.measures[0]} for g in groups}

    @property
    def figures(self) -> dict[str, Figure]:
        """Each panel, under the name that its files would have."""
        return {
            name: figure
            for path, chart in self._items(Chart)
            for name, figure in zip(
                page.panel_names(path, chart), chart.panels.values(), strict=True
            )
        }

    @property
    def tables(self) -> dict[str, Table]:
        """Each table, with its `columns` and `rows`."""
        return dict(self._items(Table))

    def save(self, output_dir: StrPath) -> Path:
        """Writes the files that `write_report` would, and returns the page's path."""
        folder.check(output := Path(output_dir).expanduser())
        return folder.write(output, self._contents)

    def __repr__(self) -> str:
        table = self.tables["main"]
        rows = [[c.heading for c in table.columns], *([t for t, _ in r] for r in table.shown())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        # In a frame of its own, so that its style leaves the notebook's alone.
        whole = html.escape(
            self._contents.page.replace("<head>", '<head><base href="about:srcdoc">')
        )
        return f'<iframe srcdoc="{whole}" style="width: 100%; height: 800px; border: 0"></iframe>'

    @functools.cached_property
    def _contents(self) -> folder.Contents:
        return page.build(self._outline)

    def _items(self, kind: type) -> Iterator[tuple[str, Any]]:
        for items in self._outline.sections.values():
            yield from ((p.partition("/")[2], i) for p, i in items.items() if isinstance(i, kind))


def entries(key: str, splits: Mapping[str, tuple[Any, Any]], class_names: Any) -> list[Entry]:
    """Returns a run for each model and seed, from each split's `probs` or `logits` and labels."""
    models = {split: _by_model(split, values) for split, (values, _) in splits.items()}
    seeds = {split: {name: len(v) for name, v in own.items()} for split, own in models.items()}
    if odd := [split for split in seeds if seeds[split] != seeds[key]]:
        raise InputError(
            f"{odd[0]} has the models and seeds {seeds[odd[0]]}, and {key} has {seeds[key]}; give "
            "both in the same form."
        )
    runs = []
    for name, count in seeds[key].items():
        for seed in range(count):
            found = {
                split: _predictions(
                    f"{split} of {name}", key, models[split][name][seed], labels, class_names
                )
                for split, (_, labels) in splits.items()
            }
            runs.append(_entry(name, seed, found.pop(key), found))
    if len(by_data(runs)) != 1:
        raise InputError(f"The {key} are not of one data set; give the same images and classes.")
    return runs


def _by_model(split: str, values: Any) -> dict[str, np.ndarray]:
    """Returns each model's array with its seeds in front."""
    found = {}
    for name, own in (values if isinstance(values, Mapping) else {_ONLY: values}).items():
        try:
            array = np.asarray(own)
        except (ValueError, RuntimeError, TypeError) as error:
            raise InputError(f"{split} of {name} are not one NumPy array: {error}") from error
        found[str(name)] = array if array.ndim == 4 else array[None]
    return found


def _predictions(
    what: str, key: str, values: np.ndarray, labels: Any, class_names: Any
) -> Predictions:
    labels = np.full(values.shape[:1], UNKNOWN) if labels is None else labels
    names = {} if class_names is None else {"class_names": class_names}
    try:
        return Predictions.from_arrays({key: values, "labels": labels, **names})
    except InputError as error:
        raise InputError(f"{what}: {error}") from error


def _entry(name: str, seed: int, both: Predictions, others: Mapping[str, Predictions]) -> Entry:
    test, ood = separate(both, name)
    for split, found in others.items():
        if found.logits.shape[1:] != test.logits.shape[1:]:
            raise InputError(
                f"{split} of {name} has shape {found.logits.shape}, and its test images "
                f"{test.logits.shape}; give [images, members, classes] of one model."
            )
    if ood and "unknown" in others:
        raise InputError("Labels of -1 and `unknown` both give unknown parts; use one of them.")
    if (validation := others.get("validation")) and (validation.labels == UNKNOWN).any():
        raise InputError("validation has labels of -1; give known parts only.")
    config = {"seed": seed, "ensemble_size": test.logits.shape[1]}
    ood = ood or others.get("unknown")
    return Entry(Path(name, f"seed_{seed}"), None, name, config, None, test, ood, validation)
