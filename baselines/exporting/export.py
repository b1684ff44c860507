"""From a finished run to a folder that decides.

from baselines.exporting.export import export
from metrics.policy import MaxError

manifest = export("runs/first", "export", MaxError(0.02))
"""

import dataclasses
import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baselines.errors import UsageError
from baselines.exporting import checks
from metrics import runs, uncertainty
from metrics.neighbours import Reference
from metrics.policy import AcceptRate, Policy
from metrics.predictions import Predictions
from sip17_core import files, folder
from sip17_line.exports import card, finishing, manifest, outcomes, rules
from sip17_line.exports.manifest import DEFAULT_SCORE, DEFAULT_VOTING, VOTING, Manifest, checksum
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.records import Provenance
from sip17_tfds.pixels.scale import LEGACY


def export(
    run_dir: files.StrPath,
    output_dir: files.StrPath,
    policy: Policy | None = None,
    *,
    score: str = DEFAULT_SCORE,
    voting: str = DEFAULT_VOTING,
    unknown_dir: files.StrPath | None = None,
    formats: Sequence[str] = (),
    code: Sequence[files.StrPath] = (),
) -> Manifest:
    """Picks the threshold on validation, converts and checks the network, and writes the export.

    Nothing is written until all checks have passed. A finished export with the same settings is
    kept, and an interrupted or damaged one is made again.

    Args:
        run_dir: A finished run.
        output_dir: A new or empty folder.
        policy: The rule for the threshold; `AcceptRate()` by default.
        score: One of `metrics.uncertainty.SCORES`.
        voting: `soft` or `hard`.
        unknown_dir: Photos of unknown parts for `LeastCost`, none of them from the ood split.
        formats: `onnx` adds a folder for other programs.
        code: The run's own Python files, as `load_run` takes them.

    Raises:
        CannotCertifyError: The validation images do not support the policy's guarantee.
        UsageError: The folder holds something else, or the export differs from the run.
        InputError: A file of the run is missing, damaged or of a newer format.
    """
    run, policy = Path(run_dir), policy or AcceptRate()
    if voting not in VOTING:
        raise UsageError(f"--voting={voting} cannot be exported; use {' or '.join(VOTING)}.")
    rules.check(policy, unknown_dir, formats)
    if not (run / "run.json").exists():
        raise UsageError(f"{run} holds no finished run; give the folder that training printed.")
    record = runs.Record.load(run)
    if record.method == runs.FIT:
        raise UsageError(f"{run} holds a fit's predictions; its export lies beside it.")
    splits = record.predictions(run)
    checks.check_predictions(run, record, splits)
    judged = {name: _judge(split, score, voting) for name, split in splits.items()}
    held = judged["validation"]
    outcomes.check_every_class(held.parts, record.dataset["class_names"], "validation")
    if unknown_dir is None:  # A refusal need not wait for TensorFlow.
        finishing.threshold(policy, held, score, np.empty(0))

    with tempfile.TemporaryDirectory() as temporary:
        staged, output = Path(temporary), Path(output_dir)
        draft = finishing.Draft(
            staged=staged,
            fields={
                **{k: record.dataset[k] for k in ("class_names", "image_size", "color", "canvas")},
                "pixel_scale": record.dataset.get("pixel_scale", LEGACY),
                "voting": voting,
                "score": score,
                "source": Provenance(about(record), run=str(run.absolute())),
            },
            judged=judged,
            ood=splits.get("ood"),
            onnx=stage(run, splits, staged, manifest.ONNX in formats, code),
            samples=lambda: np.stack([example.image for example in runs.load_examples(run)]),
        )
        return finishing.finish(
            draft,
            policy,
            output,
            lambda made: folder.claim(output, "settings.json", _identity(run, policy, made)),
            unknown_dir,
        )


def _judge(split: Predictions, score: str, voting: str) -> Judged:
    labels = split.class_names[VOTING[voting](split.probs).argmax(axis=-1)]
    return Judged(split.true_names, labels, uncertainty.score(score, split.probs, split.distances))


def about(record: runs.Record) -> dict[str, str]:
    """Returns the model card's lines on a run."""
    dataset, members = record.dataset, record.config["ensemble_size"]
    lines = {
        "Method": f"{record.method}, {members} member(s), {record.cost['parameters']:,} parameters",
        "Data": f"{dataset['name']}, fingerprint {dataset['fingerprint']}, "
        f"{dataset['sizes']['train']:,} training images",
        "Test accuracy": f"{record.metrics['accuracy']:.1%} by soft vote, with nothing rejected",
    }
    if dataset.get("backbone"):
        lines["Pretrained weights"] = card.backbone_line(dataset["backbone"])
    return lines


def stage(
    run: Path,
    splits: Mapping[str, Predictions],
    staged: Path,
    as_onnx: bool,
    code: Sequence[files.StrPath] = (),
) -> bytes | None:
    """Writes and checks the network, and returns its ONNX form if that is asked for."""
    examples = runs.load_examples(run)
    if not examples:
        raise UsageError(f"{run} lacks examples.npz, which checks the export; restore that file.")
    try:  # Not at the top: TensorFlow takes seconds to import, and a line PC lacks it.
        from baselines.exporting.convert import convert, to_onnx
        from baselines.trained import load_run
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Exporting needs {error.name}, which is not installed; export where you trained."
        ) from error

    trained = load_run(run, code)
    trained.reference.save(staged / manifest.REFERENCE)
    reference = Reference.load(staged / manifest.REFERENCE)
    models = convert(trained.network, staged)
    for name, model in models.items():
        form = checks.Exported(name, model, reference)
        checks.check_agreement(form, examples, splits)
    return to_onnx(trained.network, reference) if as_onnx else None


def _identity(run: Path, policy: Policy, made: Manifest) -> dict[str, Any]:
    """Returns what makes two exports the same export."""
    model = checksum(run / "model.npz") + checksum(run / "reference.npz")
    return {
        "export_format": 1,  # Later formats decide alike, so they are the same export.
        "model": hashlib.sha256(model.encode()).hexdigest()[:16],
        "score": made.score,
        "voting": made.voting,
        "rule": type(policy).__name__,
        **dataclasses.asdict(policy),
        "threshold": made.threshold,
    }
