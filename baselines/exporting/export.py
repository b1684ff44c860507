"""From a finished run to a folder that decides.

from baselines.exporting.export import export
from metrics.policy import MaxError

manifest = export("runs/first", "export", MaxError(0.02))
"""

import dataclasses
import functools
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
from metrics.storage import files, folder
from sip17_line.exports import card, finishing, manifest, outcomes, rules
from sip17_line.exports.manifest import DEFAULT_SCORE, DEFAULT_VOTING, VOTING, Manifest, checksum
from sip17_line.exports.outcomes import Judged
from sip17_tfds.pixels.images import read_image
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
    size, color, canvas = (record.dataset[key] for key in ("image_size", "color", "canvas"))
    pixel_scale = record.dataset.get("pixel_scale", LEGACY)
    names = ["validation", "test", *(["ood"] if record.dataset["sizes"]["ood"] else [])]
    splits = {name: Predictions.load(run / "predictions" / f"{name}.npz") for name in names}
    checks.check_belonging(run, record, splits)
    judged = {name: _judge(split, score, voting) for name, split in splits.items()}
    held = judged["validation"]
    outcomes.check_every_class(held.parts, record.dataset["class_names"], "validation")
    if len(np.unique(held.scores)) == 1:
        raise UsageError(
            f"--score={score} is the same for every validation image, so it could reject nothing; "
            "use another score."
        )
    if unknown_dir is None:  # A refusal need not wait for TensorFlow.
        threshold = policy.threshold(held.scores, held.correct)

    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary)
        exported, network = stage(run, splits, staged, manifest.ONNX in formats)
        if unknown_dir is not None:
            read = functools.partial(
                read_image, size=size, color=color, canvas=canvas, pixel_scale=pixel_scale
            )
            logits, distances = checks.predict_unknown(
                exported, Path(unknown_dir), read, splits.get("ood")
            )
            unknown = uncertainty.score(score, uncertainty.softmax(logits), distances)
            threshold = policy.threshold(held.scores, held.correct, unknown)
        made = finishing.manifest(
            staged,
            policy,
            threshold,
            judged,
            class_names=splits["validation"].class_names.tolist(),
            image_size=size,
            color=color,
            canvas=canvas,
            pixel_scale=pixel_scale,
            voting=voting,
            score=score,
            source={"run": str(run.absolute()), "about": about(record)},
        )
        if network:
            samples = np.stack([example.image for example in runs.load_examples(run)])
            made = finishing.with_onnx(made, staged, network, samples)
        with folder.claim(Path(output_dir), "settings.json", _identity(run, policy, made)):
            return finishing.publish(made, staged, Path(output_dir))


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
    run: Path, splits: Mapping[str, Predictions], staged: Path, as_onnx: bool
) -> tuple[checks.Exported, bytes | None]:
    """Writes and checks the network, and returns its LiteRT form and, if asked, its ONNX one."""
    examples = runs.load_examples(run)
    if not examples:
        raise UsageError(f"{run} lacks examples.npz, which checks the export; restore that file.")
    try:  # Not at the top: TensorFlow takes seconds to import, and a line PC lacks it.
        from baselines.exporting.convert import convert, to_onnx
        from baselines.runs.trained import load_run
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Exporting needs {error.name}, which is not installed; export where you trained."
        ) from error

    trained = load_run(run)
    trained.reference.save(staged / manifest.REFERENCE)
    reference = Reference.load(staged / manifest.REFERENCE)
    models = convert(trained.network, staged)
    forms = {name: checks.Exported(name, model, reference) for name, model in models.items()}
    for form in forms.values():
        checks.check_agreement(form, examples, splits)
    return forms[manifest.LITERT], to_onnx(trained.network, reference) if as_onnx else None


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
