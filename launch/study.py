"""Trains methods over seeds and writes the report that compares them.

    sip17 study --output_dir=study --manual_dir=photos

Stop it at any time; the same command goes on. With more --seeds or --methods it extends the study.
"""

import dataclasses
import functools
import sys
from pathlib import Path
from typing import Any

from baselines.experiments.configurations import Configuration
from baselines.experiments.pool import Placement
from baselines.experiments.search import Search
from baselines.experiments.study import PER_RUN, Study, run_study
from baselines.method import Method
from baselines.options import plugins, recipes
from baselines.options.runtime import Runtime
from metrics.runs import Record
from sip17_core import files, flags
from sip17_core.errors import UsageError
from sip17_core.options import option
from sip17_tfds import CadSource

_COLUMNS = {"accuracy": "Accuracy", "nll": "NLL", "dq1": "DQ1", "ood_auroc": "Unknown AUROC"}


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 study` that are its own."""

    output_dir: str = option(
        dataclasses.MISSING, "The study's folder: a new or empty one, or one to go on with."
    )
    tune: bool = option(False, "Search each configuration's hyperparameters first.")
    tuned: tuple[str, ...] = option(
        (), "Flag files from sip17 tune, each named after its method: search/mimo.flags."
    )
    sweep: list[str] | None = option(  # noqa: RUF009
        None,
        "Train each method that has an option at these values of it: dropout_rate=0.03,0.1. "
        "Repeat the flag for a grid.",
    )
    scores: tuple[str, ...] = option(
        (), "Your own scores for the report, as FILE.py:FUNCTION. Each takes a Predictions."
    )


def main(given: flags.Given) -> int:
    """Runs the study, prints its results, and returns 1 if a run has failed."""
    options = given.build(Options)
    if given.of(Search) and not options.tune:
        raise UsageError(f"--{min(given.of(Search))} is for a search; add --tune, or drop it.")
    study = given.build(Study)
    for name in study.methods:  # First, since a flag file may be named after one of your own.
        Configuration.parse(name)
    sweep = _read_sweep(options.sweep or [])
    backbone = given.values.get("backbone") or next(iter(sweep.get("backbone", [])), None)
    result = run_study(
        study,
        recipes.source_of(given.of(CadSource), backbone),
        options.output_dir,
        settings=given.of(Method),
        tuned=_read_tuned(options.tuned),
        sweep=sweep,
        search=given.build(Search) if options.tune else None,
        scores=plugins.functions(options.scores),
        runtime=given.build(Runtime),
        placement=given.build(Placement),
        log=functools.partial(print, flush=True),
    )
    if result.report:
        print(
            "",
            _table(result.records, result.report),
            f"Report: {result.report}",
            sep="\n",
            flush=True,
        )
    for name, reason in result.failures.items():
        print(f"Error: {name} failed. {reason}", file=sys.stderr)
    return 1 if result.failures else 0


def _read_sweep(texts: list[str]) -> dict[str, list[str]]:
    sweep: dict[str, list[str]] = {}
    for text in texts:
        name, _, values = text.removeprefix("--").partition("=")
        if not (name and all(values.split(","))):
            raise UsageError(f"--sweep={text} lacks a value; write --sweep=l2=0.001,0.01.")
        sweep.setdefault(name, []).extend(values.split(","))
    return sweep


def _read_tuned(paths: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    tuned: dict[str, dict[str, Any]] = {}
    for path in map(Path, paths):
        try:
            named = Configuration.parse(path.stem)
        except UsageError as error:
            raise UsageError(
                f"--tuned={path} is not named after a method, as mimo.flags is. {error}"
            ) from error
        values = flags.parse([f"--flagfile={path}"], [named.method], exclude=["seed"]).values
        found = named.having(values)
        name = found.name if "ensemble_size" in found.settings else named.method.name
        if name in tuned:
            raise UsageError(f"--tuned has two files for {name}; keep one.")
        tuned[name] = values
    return tuned


def _table(records: dict[str, list[Record]], page: Path) -> str:
    """Returns the report's main figures for each configuration's folder."""
    from metrics.report.estimates import Estimate

    everything = [record for runs in records.values() for record in runs]
    keys = [key for key in _COLUMNS if all(key in record.metrics for record in everything)]
    rows = [["", "Runs", *(_COLUMNS[key] for key in keys), "Training (s)"]]
    for entry in files.read_json(page.with_name("summary.json")).get("configurations", []):
        folders = (Path(run["path"]).parts[0] for run in entry["runs"])
        if (name := next((name for name in folders if name in records), None)) is None:
            continue
        runs, found = records[name], [entry["metrics"][key] for key in keys]
        figures = [
            Estimate(e["mean"], e["error"], e["runs"], e["image_error"]).text(4) for e in found
        ]
        seconds = Estimate.of([run.cost["train_seconds"] for run in runs]).text(1)
        mark = "" if all(run.cost["comparable"] for run in runs) else "*"
        rows.append([name, str(len(entry["runs"])), *figures, mark + seconds])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    lines.append("Mean ± standard error over seeds and test images.")
    if not all(record.cost["comparable"] for record in everything):
        lines.append("* Other processes competed for the machine, so this is not comparable.")
    return "\n".join(lines)


def command() -> None:
    """The entry point of `sip17 study`."""
    classes = (Options, Study, Search, Placement, CadSource, Method, Runtime)
    flags.run(main, __doc__, *classes, exclude=PER_RUN)


if __name__ == "__main__":
    command()
