"""From a method and its data to a finished run folder.

from baselines.batchensemble import BatchEnsemble
from baselines.runs.runner import train
from sip17_tfds import Source

record = train(BatchEnsemble(recipe="line"), Source(manual_dir="photos"), "runs/first")
"""

import contextlib
import dataclasses
import importlib.metadata
import logging
from collections.abc import Iterator
from pathlib import Path

import sip17_tfds
from baselines import backend
from baselines.errors import UsageError
from baselines.method import Method
from baselines.models import flops, weights
from baselines.models.frozen import Frozen
from baselines.models.network import Network, Spec
from baselines.options import recipes
from baselines.options.runtime import Runtime
from baselines.runs import evaluation, identity
from baselines.training.compute import Compute, Evaluator
from baselines.training.loop import HISTORY, Run
from metrics import runs, scores
from metrics.neighbours import Reference
from metrics.predictions import Predictions
from metrics.uncertainty import softmax
from sip17_core.files import StrPath
from sip17_tfds import Source, Split, Splits
from sip17_tfds.reading import warn_of_leaks

_PACKAGES = ("sip17-ensembles", "tensorflow", "tf-keras", "edward2", "tensorflow-datasets", "numpy")


def train(
    method: Method, data: Source | Splits, output_dir: StrPath, runtime: Runtime | None = None
) -> runs.Record:
    """Trains and evaluates `method`, and returns what it wrote to `run.json`.

    An interrupted run in `output_dir` goes on from its checkpoint, and a finished one is kept.

    Raises:
        UsageError: The folder holds something else, or an option cannot be met.
        DivergedError: The loss exploded. The run is not written as finished.
        DataError: The data cannot be used.
    """
    runtime, path = (runtime or Runtime()).caching_beside(data), Path(output_dir)
    method = identity.as_begun(method, path)
    needs_bfloat16 = method.bfloat16 and not (path / "run.json").exists()
    compute = Compute.choose(runtime, method.fast_path, needs_bfloat16)
    if isinstance(data, Source):
        is_begun = identity.begun_in(path / identity.MARKER)
        data = sip17_tfds.load(recipes.with_canvas(data, method.recipe), is_begun)
    shifted, shift_dir = path / "predictions" / "shift", runtime.shift_dir
    extra = _load_extra(shift_dir, data, shifted / "extra.npz") if shift_dir else None
    with _claim(method, data, path, compute):
        identity.trust_sources(method)
        if not (path / "run.json").exists():
            run = _start(method, data, path, runtime)
            _finish(method, method.train(data, run), data, run, path)
        record = runs.Record.load(path)
        identity.warn_of_edits(method, record, path)
        record.check_files(path, "model.npz", "reference.npz")
        if runtime.eval_shift or extra is not None:
            evaluator = Evaluator(load_network(method, record, path), compute)
            reference = Reference.load(path / "reference.npz")
            if runtime.eval_shift:
                evaluation.save_shifted(evaluator, reference, data, shifted)
            if extra is not None:
                predictions = evaluation.predict(evaluator, reference, extra, data.class_names)
                predictions.save(shifted / "extra.npz")
    return record


def validation_nll(
    method: Method, data: Splits, output_dir: StrPath, runtime: Runtime | None = None
) -> float:
    """Trains as `train` does and returns the validation NLL. It reads neither test nor ood."""
    runtime, path = (runtime or Runtime()).caching_beside(data), Path(output_dir)
    with _claim(method, data, path, Compute.choose(runtime, method.fast_path, method.bfloat16)):
        run = _start(method, data, path, runtime)
        logits = run.evaluator(method.train(data, run)).logits(data.validation.images)
        probs = softmax(run.check_finite(logits)).mean(axis=1)
        nll = scores.nll(probs, data.validation.labels)
        run.summaries.write({"validation/ensemble_nll": nll})
    return nll


def load_network(method: Method, record: runs.Record, run_dir: Path) -> Network:
    """Returns a finished run's trained ensemble."""
    dataset = record.dataset
    shape = (dataset["image_size"], dataset["image_size"], 3 if dataset["color"] else 1)
    network = method.build(_spec(method, shape, len(dataset["class_names"]), None))
    frozen = network.spec.backbone
    if frozen and frozen.backbone.digest != dataset["backbone"]["digest"]:
        raise UsageError(
            f"--backbone={method.backbone} has other weights than {run_dir} was trained on; "
            "restore them, or train again in a new --output_dir."
        )
    weights.restore(run_dir / "model.npz", network.stored_variables)
    return network


@contextlib.contextmanager
def _claim(method: Method, data: Splits, path: Path, compute: Compute) -> Iterator[None]:
    method.check_data(data.train.labels)
    with identity.claim(path, method, data), backend.tf.device(compute.device):
        try:
            yield
        except backend.tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from error


def _spec(method: Method, shape: tuple[int, int, int], classes: int, cache: str | None) -> Spec:
    frozen = Frozen(method.backbone, cache) if method.backbone else None
    architecture = method.make_architecture()
    return Spec(shape, classes, method.standardize, method.average_flips, architecture, frozen)


def _backbone_entry(spec: Spec) -> dict[str, dict[str, str]]:
    if not spec.backbone:
        return {}
    keys = ("name", "licence", "digest")
    return {"backbone": {key: getattr(spec.backbone.backbone, key) for key in keys}}


def _start(method: Method, data: Splits, path: Path, runtime: Runtime) -> Run:
    identity.drop_stale_checkpoints(method, path)
    shape = data.train.images.shape[1:]
    if method.backbone and shape[0] < 64:
        logging.getLogger(__name__).warning(
            f"A backbone sees little in {shape[0]} pixels; use --image_size=112 and --color."
        )
    spec = _spec(method, shape, len(data.class_names), runtime.feature_dir)
    config = {"method": method.name, **dataclasses.asdict(method)}
    return Run(method.plan, config, spec, path, runtime)


def _load_extra(shift_dir: str, data: Splits, stored: Path) -> Split:
    if not Path(shift_dir).exists():
        raise UsageError(f"--shift_dir={shift_dir} does not exist; check the path.")
    source = Source(**data.preprocessing, skip_damaged=data.skip_damaged)
    extra = sip17_tfds.load_extra(shift_dir, source, data.class_names)
    warn_of_leaks(data.train, {"--shift_dir": extra})
    if stored.exists() and Predictions.load(stored).ids.tolist() != extra.ids.tolist():
        raise UsageError(f"{stored} is of other images than {shift_dir}; move it away first.")
    return extra


def _finish(method: Method, network: Network, data: Splits, run: Run, path: Path) -> None:
    """Writes the model and its predictions, and last of all `run.json`."""
    evaluator = run.evaluator(network)
    eval_seconds = evaluation.seconds_to_evaluate(evaluator, data)
    reference = evaluation.fit_reference(evaluator, data.train)
    weights.save(path / "model.npz", network.stored_variables)
    reference.save(path / "reference.npz")

    predictions = {}
    for name in ("validation", "test", "ood"):
        if len(split := getattr(data, name)):
            predictions[name] = evaluation.predict(evaluator, reference, split, data.class_names)
            predictions[name].save(path / "predictions" / f"{name}.npz")
    validation, test, ood = predictions["validation"], predictions["test"], predictions.get("ood")
    runs.save_examples(path, test, data.test.images, ood, data.ood.images)
    figures = runs.summarize(test, ood, method.num_bins)
    figures["validation_nll"] = scores.nll(validation.mean_probs, validation.labels)
    run.summaries.write(evaluation.final_tags(test, figures, method.num_bins))

    runs.Record(
        method=method.name,
        config=dataclasses.asdict(method),
        dataset=data.description | _backbone_entry(network.spec),
        versions={package: importlib.metadata.version(package) for package in _PACKAGES},
        device=backend.device_name(run.compute.device),
        metrics=figures,
        cost={
            "train_seconds": run.stopwatch.seconds,
            "eval_seconds": eval_seconds,
            "parameters": network.parameters,
            "flops": flops.count(network),
            "comparable": run.stopwatch.undisturbed,
        },
        history={tag: [row[i] for row in run.history] for i, tag in enumerate(HISTORY)},
        before={
            field.name: field.metadata["before"]
            for field in dataclasses.fields(method)
            if "before" in field.metadata
        },
        sources=identity.sources(method),
    ).save(path)
