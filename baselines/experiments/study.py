"""Trains methods over seeds, and writes the report that compares them.

from baselines.experiments.study import Study, run_study
from sip17_tfds import Source

result = run_study(Study(methods=("single", "mimo_4"), seeds=3), Source(), "studies/first")
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from baselines.errors import UsageError
from baselines.experiments import configurations
from baselines.experiments.configurations import Configuration, Settings
from baselines.experiments.pool import Placement
from baselines.experiments.progress import Log, Progress, duration, silent
from baselines.experiments.search import Search, open_dimensions, tune
from baselines.experiments.start import Experiment, start
from baselines.method import Method
from baselines.options import fields
from baselines.options.fields import option
from baselines.options.runtime import Runtime
from baselines.runs.identity import as_begun, sources
from baselines.runs.identity import claim as claim_run
from metrics.report import write_report
from metrics.runs import Record, edited
from sip17_core.files import StrPath
from sip17_tfds import Source, Splits

# A study sets these for each run itself.
PER_RUN = ("seed", "ensemble_size")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """What to train. Methods and seeds may be added to a study later."""

    methods: tuple[str, ...] = option(
        configurations.MAIN, "Methods, each with or without an ensemble size: deep,mimo_4."
    )
    ensemble_sizes: tuple[int, ...] = option(
        (), "Train each method that is named without a size at all of these: 2,4,8.", low=1
    )
    appendix: bool = option(False, "Add the other ensemble sizes of the paper's Appendix C.")
    seeds: int = option(5, "Runs of each configuration, with seeds from 0.", low=1, high=1000)

    def __post_init__(self) -> None:
        if isinstance(self.methods, str):
            object.__setattr__(self, "methods", self.methods.split(","))
        fields.check(self)


@dataclasses.dataclass(frozen=True)
class StudyResult:
    """How a study ended.

    Attributes:
        records: The finished runs of each configuration, in the order of their seeds.
        failures: The reason for each failed run, by its folder, such as `mimo_3/seed_0`.
        report: The page, unless no run has finished.
    """

    records: dict[str, list[Record]]
    failures: dict[str, str]
    report: Path | None


def run_study(
    study: Study,
    data: Source | Splits,
    output_dir: StrPath,
    *,
    settings: Settings | None = None,
    tuned: Mapping[str, Settings] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    search: Search | None = None,
    scores: Mapping[str, Callable[..., Any]] | None = None,
    runtime: Runtime | None = None,
    placement: Placement | None = None,
    log: Log = silent,
) -> StudyResult:
    """Runs a study, or goes on with the one in `output_dir`. A failed run does not stop it.

    Args:
        study: The methods and the number of seeds.
        data: What to train and evaluate on.
        output_dir: A new or empty folder, or that of the same study.
        settings: Options for all methods, such as `train_epochs`. They win over tuned values.
        tuned: Options by the name of a method, such as the best values of an earlier search.
        sweep: Values to try of any options. A method is trained at each combination of its own.
        search: If given, each configuration is tuned first, except for the options that are set.
        scores: Your own scores for the report, as `metrics.report.write_report` takes them.
        runtime: How each run is carried out.
        placement: Where.
        log: Gets a line for each run and trial.

    Raises:
        UsageError: An option is not valid, or the folder holds something else.
        DataError: The data cannot be used.
    """
    settings, path = settings or {}, Path(output_dir)
    if own := [name for name in PER_RUN if name in {*settings, *(sweep or ())}]:
        raise UsageError(f"A study sets {own[0]} itself; use its methods, sizes and seeds.")
    if runtime and runtime.shift_dir and not Path(runtime.shift_dir).exists():
        raise UsageError(f"--shift_dir={runtime.shift_dir} does not exist; check the path.")
    swept = configurations.sweep(study.methods, study.ensemble_sizes)
    names = (*swept, *(configurations.APPENDIX_C if study.appendix else ()))
    chosen = configurations.choose(names, settings, tuned or {}, sweep)
    shared = configurations.describe(Method, settings)  # type: ignore[type-abstract]
    identity = {name: value for name, value in shared.items() if name not in PER_RUN}
    identity["tuning"] = f"{search.trials} {search.tuner} trials" if search else "off"

    marker = path / "study.json"
    with (
        start(chosen, data, marker, runtime, placement, log) as experiment,
        experiment.claim(marker, identity, Method),
    ):
        chosen, errors = _tune_all(chosen, path, search, experiment) if search else (chosen, {})
        seeds = range(study.seeds)
        failures = {f"{name}/seed_{s}": error for name, error in errors.items() for s in seeds}
        # Seed by seed, so that a study that is stopped has about as many runs of each.
        runs = {
            f"{each.name}/seed_{s}": as_begun(each.build(seed=s), path / each.name / "seed_0")
            for s in seeds
            for each in chosen
        }
        finished, errors = _train_all(runs, path, experiment)
        experiment.pool.close()
        records: dict[str, list[Record]] = {}
        for name in filter(finished.__contains__, runs):
            records.setdefault(_kind(name), []).append(finished[name])
        report = None
        if records:
            log("Writing the report.")
            report = write_report(path, path / "report", scores=scores)
    return StudyResult(records, failures | errors, report)


def _tune_all(
    chosen: list[Configuration], path: Path, search: Search, experiment: Experiment
) -> tuple[list[Configuration], dict[str, str]]:
    """Returns the configurations with their best values, and why the others have none."""
    tuned, errors = [], {}
    for configuration in chosen:
        # The size is what tells a study's configurations apart, so it is not searched.
        trained = configuration.tuned_as()
        trained = trained.having({"ensemble_size": trained.size})
        values, folder = {}, path / "tuning" / trained.name
        if any(open_dimensions(trained)):
            try:
                values = tune(trained, folder, search, experiment).best.values
            except UsageError as error:
                errors[configuration.name] = str(error)
                experiment.log(f"The search for {configuration.name} failed. {error}")
                continue
        tuned.append(configuration.having(values))
    return tuned, errors


def _train_all(
    runs: Mapping[str, Method], path: Path, experiment: Experiment
) -> tuple[dict[str, Record], dict[str, str]]:
    """Returns the record of each finished run, and the reason for each failed one."""
    data, runtime, pool, log = experiment.data, experiment.runtime, experiment.pool, experiment.log
    kept = {name: _finished(method, data, path / name) for name, method in runs.items()}
    records = {name: record for name, record in kept.items() if record}
    for kind, method in {_kind(name): runs[name] for name in runs if name not in records}.items():
        _check_same_code(method, path / kind)
    log(f"Study: {len(runs)} runs, of which {len(records)} are finished.")
    # A finished run is not trained again, but it may lack these predictions.
    evaluates_more = runtime.eval_shift or runtime.shift_dir
    left = [name for name in runs if evaluates_more or name not in records]
    progress = Progress(map(_kind, left), len(runs), log)
    for name in records.keys() - left:
        progress.expect(_kind(name), records[name].cost["train_seconds"])

    root, errors = path.absolute(), {}
    jobs = ((n, functools.partial(_train, runs[n], data, root / n, runtime)) for n in left)
    for name, outcome in pool.run(jobs, root):
        if outcome.error:
            errors[name] = outcome.error
            text = f"failed. {outcome.error}"
        else:
            records[name] = outcome.value
            progress.expect(_kind(name), outcome.seconds)
            text = f"accuracy {records[name].metrics['accuracy']:.4f}, {duration(outcome.seconds)}"
        progress.finish(_kind(name), f"{name}: {text}", pool.slots())
    return records, errors


def _finished(method: Method, data: Splits, run_dir: Path) -> Record | None:
    """Returns a finished run's record. A folder with another run is refused before any trains."""
    if not run_dir.exists():
        return None
    with claim_run(run_dir, method, data):
        return Record.load(run_dir) if (run_dir / "run.json").exists() else None


def _check_same_code(method: Method, folder: Path) -> None:
    """Refuses more seeds for a configuration whose earlier ones were trained by other code."""
    now = sources(method)
    for stored in folder.glob("seed_*/run.json") if now else ():
        for key in edited(Record.load(stored.parent).sources, now):
            raise UsageError(
                f"{now[key]} has changed since {stored.parent} was trained, so more seeds would "
                f"be of another {key}; undo the edit, or move {folder} away to train it again."
            )


def _train(method: Method, data: Splits, run_dir: Path, runtime: Runtime) -> Record:
    from baselines.runs import runner

    return runner.train(method, data, run_dir, runtime)


def _kind(run_name: str) -> str:
    return run_name.partition("/")[0]
