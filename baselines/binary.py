"""The command line that the binaries share."""

import dataclasses
from pathlib import Path
from typing import NoReturn

import sip17_tfds
from baselines.method import Method
from baselines.options import recipes
from baselines.options.fields import option
from baselines.options.runtime import Runtime
from baselines.runs import identity
from metrics import scores
from metrics.runs import Record
from sip17_core import flags
from sip17_line.exports.manifest import DEFAULT_SCORE
from sip17_tfds import CadSource, Splits, summary

_FIGURES = {
    "accuracy": "Accuracy",
    "nll": "NLL",
    "ece": "ECE",
    "dq1": "DQ1",
    "nra": "NRA",
    "ood_auroc": "Unknown-part AUROC",
}


@dataclasses.dataclass(frozen=True)
class _Output:
    output_dir: str | None = option(
        None, "The run folder. By default one under runs/ that is named after the settings."
    )


def run(method_class: type[Method], usage: str | None) -> NoReturn:
    """Trains `method_class` with the flags on the command line, and prints its results."""

    def main(given: flags.Given) -> None:
        method = given.build(method_class)
        source = recipes.source_of(given.of(CadSource), method.backbone)
        runtime = given.build(Runtime).caching_beside(source)
        # Only now, so that --help and a wrong flag do not wait for TensorFlow.
        from baselines import backend
        from baselines.runs import runner

        device = backend.pick_device(runtime.use_gpu)
        named = given.build(_Output).output_dir
        is_begun = (
            identity.begun_in(Path(named, identity.MARKER))
            if named
            else identity.begun_by_default(method)
        )
        data = sip17_tfds.load(recipes.with_canvas(source, method.recipe), is_begun)
        print(describe(data), f"Device: {backend.device_name(device)}", sep="\n", flush=True)
        output_dir = Path(named or identity.default_folder(method, data))
        if (output_dir / "run.json").exists():
            print(f"{output_dir} holds a finished run, which is kept.", flush=True)
        record = runner.train(method, data, output_dir, runtime)
        print(_table(record, output_dir), f"Run: {output_dir}", sep="\n")

    flags.run(main, usage, _Output, CadSource, method_class, Runtime)


def describe(data: Splits) -> str:
    """Returns which data set is in use, and its classes with their counts."""
    note = " (drawn by this program; not SIP-17)" if data.name == "rendered_parts" else ""
    if data.canvas > 1:
        note = f" on a canvas of {data.canvas} pixels"
    return (
        f"Data: {data.name}{note}, {len(data.class_names)} classes; {len(data.train)} train, "
        f"{len(data.validation)} validation, {len(data.test)} test and {len(data.ood)} unknown."
        f"\n{summary.describe(data)}"
    )


def _table(record: Record, run_dir: Path) -> str:
    rows = {
        name: f"{record.metrics[key]:.4f}"
        for key, name in _FIGURES.items()
        if key in record.metrics
    }
    if "ood_auroc" in record.metrics:
        splits = record.predictions(run_dir)
        known, unknown = (splits[name].score(DEFAULT_SCORE) for name in ("test", "ood"))
        rows[f"  by the export's {DEFAULT_SCORE} score"] = f"{scores.auroc(known, unknown):.4f}"
    rows["Parameters"] = f"{record.cost['parameters']:,}"
    rows["Training"] = f"{record.cost['train_seconds']:.1f} s"
    title = f"{record.method}, M={record.config['ensemble_size']}, on {record.dataset['name']}"
    return "\n".join(["", title, *(f"  {name:<33}{value:>10}" for name, value in rows.items())])
