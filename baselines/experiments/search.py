"""Searches a method's hyperparameters for the lowest validation NLL.

from baselines.experiments.search import Search, run_search
from sip17_tfds import Source

result = run_search("mimo", Source(manual_dir="photos"), "searches/mimo", Search(trials=20))
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from baselines.errors import DivergedError, UsageError
from baselines.experiments import configurations
from baselines.experiments.configurations import Configuration, Settings
from baselines.experiments.pool import Placement
from baselines.experiments.progress import Log, Progress, silent
from baselines.experiments.start import Experiment, start
from baselines.experiments.worker import Job
from baselines.method import Method
from baselines.options import fields
from baselines.options.fields import Range, option
from baselines.options.plugins import Plugin
from baselines.options.runtime import Runtime
from baselines.runs.identity import sources
from metrics.runs import edited
from sip17_core import files
from sip17_core.formats import Format
from sip17_tfds import Source, Split, Splits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """How to search."""

    trials: int = option(
        20, "Trainings in a search. The first has the default values.", low=1, high=10_000
    )
    tuner: str = option(
        "bayesian", "How KerasTuner picks the values to try.", choices=("bayesian", "random")
    )

    def __post_init__(self) -> None:
        fields.check(self)


@dataclasses.dataclass
class Trial:
    """One entry of `trials.json`. Only a `finished` one has a validation NLL."""

    number: int
    values: dict[str, int | float]
    state: Literal["running", "finished", "diverged"] = "running"
    nll: float | None = None
    seconds: float | None = None

    def __str__(self) -> str:
        values = ", ".join(f"{name} {value:.3g}" for name, value in self.values.items())
        result = self.state if self.nll is None else f"validation NLL {self.nll:.4f}"
        return f"trial {self.number}: {result} with {values}"


@dataclasses.dataclass(frozen=True)
class _Trials:
    trials: list[Trial]
    sources: dict[str, str] = dataclasses.field(default_factory=dict)


_MARKER, _TRIALS = "search.json", Format(_Trials)


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """All trials in order, the best one, and the flag file that holds its settings."""

    trials: list[Trial]
    best: Trial
    flag_file: Path


def run_search(
    method: str,
    data: Source | Splits,
    output_dir: files.StrPath,
    search: Search | None = None,
    *,
    settings: Settings | None = None,
    runtime: Runtime | None = None,
    placement: Placement | None = None,
    log: Log = silent,
) -> SearchResult:
    """Runs a search, or goes on with the one in `output_dir`.

    Args:
        method: A name such as `mimo`, or `mimo_4` to fix the ensemble size.
        data: Trials get its train and validation splits alone.
        output_dir: A new or empty folder, or that of the same search.
        search: The number of trials, which may grow later, and the tuner.
        settings: Options of the method that are fixed. They are not searched.
        runtime: How each trial is carried out.
        placement: Where.
        log: Gets a line for each trial.

    Raises:
        UsageError: The folder holds something else, a trial cannot run, or all have diverged.
        DataError: The data cannot be used.
    """
    configuration = Configuration.parse(method).having(settings or {})
    configuration.build()
    if not any(open_dimensions(configuration)):
        raise UsageError(
            f"Every option that a search of {method} varies is set "
            f"({', '.join(configuration.method.search_ranges)}); leave at least one open."
        )
    path = Path(output_dir)
    with start([configuration], data, path / _MARKER, runtime, placement, log) as experiment:
        return tune(configuration, path, search or Search(), experiment)


def open_dimensions(configuration: Configuration) -> tuple[dict[str, Range], tuple[int, ...]]:
    """Returns the ranges and the ensemble sizes that a search of `configuration` varies."""
    trained = configuration.tuned_as()
    ranges = {k: v for k, v in trained.method.search_ranges.items() if k not in trained.settings}
    return ranges, () if "ensemble_size" in trained.settings else trained.method.search_sizes


def tune(
    configuration: Configuration, path: Path, search: Search, experiment: Experiment
) -> SearchResult:
    """Does the work of `run_search`, on loaded data and an open pool."""
    from baselines.experiments.proposals import Space

    data, pool, log = experiment.data, experiment.pool, experiment.log
    trained, (ranges, sizes) = configuration.tuned_as(), open_dimensions(configuration)
    space, default = Space(ranges, sizes), trained.build()
    for method in [default, *(trained.build(ensemble_size=size) for size in sizes)]:
        method.check_data(data.train.labels)
    searched = [*ranges, *(["ensemble_size"] if sizes else [])]
    identity = {
        "method": default.name,
        "tuner": search.tuner,
        **configurations.describe(trained.method, trained.settings),
        **dict.fromkeys(searched, "searched"),
    }
    folder, seen, code = path.absolute(), _without_held_out(data), sources(default)
    errors: list[str] = []

    def jobs() -> Iterator[tuple[Trial, Job]]:
        interrupted = [trial for trial in trials if trial.state == "running"]
        # After an error the running trials end and no new one starts.
        while not errors and (interrupted or len(trials) < search.trials):
            if interrupted:
                trial = interrupted.pop(0)
            else:
                values = {name: getattr(default, name) for name in searched}
                if trials:
                    history = [(trial.values, trial.nll) for trial in trials]
                    values = space.propose(history, search.tuner, default.seed)
                trial = Trial(len(trials) + 1, values)
                trials.append(trial)
                _save(path, trials, code)  # Before it trains, so that it resumes with these values.
            method, trial_dir = trained.build(**trial.values), folder / f"trial_{trial.number:02}"
            yield trial, functools.partial(_score, method, seen, trial_dir, experiment.runtime)

    with experiment.claim(path / _MARKER, identity, trained.method):
        trials = _load(path, searched, code)
        total = max(search.trials, len(trials))
        ended = [trial for trial in trials if trial.state != "running"]
        log(f"Search of {default.name}: {total} trials, of which {len(ended)} have ended.")
        progress = Progress(["trial"] * (total - len(ended)), total, log)
        for trial, outcome in pool.run(jobs(), folder):
            if outcome.error and not outcome.diverged:
                errors.append(f"Trial {trial.number} of {path} could not run. {outcome.error}")
                continue
            trial.state, trial.seconds = "diverged", outcome.seconds
            if not outcome.diverged:
                trial.state, trial.nll = "finished", outcome.value
                progress.expect("trial", outcome.seconds)
            _save(path, trials, code)
            progress.finish("trial", str(trial), pool.slots())
        if errors:
            raise UsageError(errors[0])
        scored = [(trial.nll, trial.number) for trial in trials if trial.nll is not None]
        if not scored:
            raise UsageError(
                f"All {len(trials)} trials of {path} diverged; raise --trials, or check the "
                "options that are set."
            )
        best = trials[min(scored)[1] - 1]
        flag_file = path / f"{configuration.method.name}.flags"
        _write_flags(flag_file, configuration.having(best.values), best, data)
    return SearchResult(trials, best, flag_file)


def _score(method: Method, data: Splits, trial_dir: Path, runtime: Runtime) -> float:
    from baselines.runs import runner

    nll = runner.validation_nll(method, data, trial_dir, runtime)
    if not math.isfinite(nll):
        raise DivergedError(f"The validation NLL is {nll}.")
    return nll


def _without_held_out(data: Splits) -> Splits:
    train = data.train
    nothing = Split(train.images[:0], train.labels[:0], train.ids[:0], train.parts[:0])
    return dataclasses.replace(data, test=nothing, ood=nothing)


def _save(folder: Path, trials: list[Trial], code: dict[str, str]) -> None:
    _TRIALS.write_json(folder / "trials.json", _Trials(trials, code))


def _load(folder: Path, searched: list[str], code: dict[str, str]) -> list[Trial]:
    path = folder / "trials.json"
    if not path.exists():
        return []
    stored = _TRIALS.read_json(path)
    trials = stored.trials
    if any(trial.nll is not None for trial in trials) and (keys := edited(stored.sources, code)):
        raise UsageError(
            f"{code[keys[0]]} has changed since the trials in {folder} were scored; undo the edit, "
            "or move that folder away to search again."
        )
    for number, trial in enumerate(trials, 1):
        has_its_score = (trial.state == "finished") == (trial.nll is not None)
        if not (trial.number == number and has_its_score and trial.values.keys() == set(searched)):
            raise files.damaged(path, f"trial {number} makes no sense")
    return trials


def _write_flags(path: Path, winner: Configuration, best: Trial, data: Splits) -> None:
    lines = [f"# Trial {best.number}: validation NLL {best.nll:.4f} on {data.name}."]
    for name, value in winner.settings.items():
        if name != "seed" and value is not None:
            text = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
            if isinstance(value, type) and issubclass(value, Plugin):
                text = f"{value.source_file}:{value.name}" if value.source_file else value.name
            lines.append(f"--{name}={text}")
    with files.atomic_write(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
