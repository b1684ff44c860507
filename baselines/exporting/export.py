"""From a finished run to a folder that decides.

from baselines.exporting.export import export
from metrics.policy import MaxError

manifest = export("runs/first", "export", MaxError(0.02))
"""

import contextlib
import dataclasses
import functools
import hashlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from baselines.errors import UsageError
from baselines.exporting import card, checks
from metrics import files, folder, runs, uncertainty
from metrics.errors import InputError
from metrics.neighbours import Reference
from metrics.policy import AcceptRate, LeastCost, Outcome, Policy
from metrics.predictions import Predictions
from sip17_line import manifest
from sip17_line.manifest import DEFAULT_SCORE, DEFAULT_VOTING, VOTING, Manifest, checksum
from sip17_tfds.images import read_image


def export(
    run_dir: files.StrPath,
    output_dir: files.StrPath,
    policy: Policy | None = None,
    *,
    score: str = DEFAULT_SCORE,
    voting: str = DEFAULT_VOTING,
    unknown_dir: files.StrPath | None = None,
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

    Raises:
        CannotCertifyError: The validation images do not support the policy's guarantee.
        UsageError: The folder holds something else, or the export differs from the run.
        InputError: A file of the run is missing, damaged or of a newer format.
    """
    run, policy = Path(run_dir), policy or AcceptRate()
    if voting not in VOTING:
        raise UsageError(f"--voting={voting} cannot be exported; use {' or '.join(VOTING)}.")
    if unknown_dir is not None and not (isinstance(policy, LeastCost) and policy.unknown_share):
        raise UsageError("--unknown_dir serves only the cost rule; give --unknown_share with it.")
    if not (run / "run.json").exists():
        raise UsageError(f"{run} holds no finished run; give the folder that training printed.")
    record = runs.Record.load(run)
    size, color, canvas = (record.dataset[key] for key in ("image_size", "color", "canvas"))
    names = ["validation", "test", *(["ood"] if record.dataset["sizes"]["ood"] else [])]
    splits = {name: Predictions.load(run / "predictions" / f"{name}.npz") for name in names}
    judged = {name: _judge(split, score, voting) for name, split in splits.items()}
    if len(np.unique(judged["validation"][0])) == 1:
        raise UsageError(
            f"--score={score} is the same for every validation image, so it could reject nothing; "
            "use another score."
        )
    if unknown_dir is None:  # A refusal need not wait for TensorFlow.
        threshold = policy.threshold(*judged["validation"])

    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary)
        exported = _stage(run, splits, staged)
        if unknown_dir is not None:
            read = functools.partial(read_image, size=size, color=color, canvas=canvas)
            logits, distances = checks.predict_unknown(
                exported, Path(unknown_dir), read, splits.get("ood")
            )
            unknown = uncertainty.score(score, uncertainty.softmax(logits), distances)
            threshold = policy.threshold(*judged["validation"], unknown)
        made = Manifest(
            class_names=splits["validation"].class_names.tolist(),
            image_size=size,
            color=color,
            canvas=canvas,
            voting=voting,
            score=score,
            threshold=threshold,
            policy={"rule": type(policy).__name__, **vars(policy), "target": str(policy)},
            outcomes={name: vars(Outcome.of(threshold, *pair)) for name, pair in judged.items()},
            sha256={
                path.relative_to(staged).as_posix(): checksum(path)
                for path in sorted(staged.rglob("*"))
                if path.is_file()
            },
        )
        (staged / manifest.CARD).write_text(card.render(made, record), "utf-8", "backslashreplace")
        with folder.claim(Path(output_dir), "settings.json", _identity(run, policy, made)):
            return _publish(made, staged, Path(output_dir))


def _judge(split: Predictions, score: str, voting: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's score, and whether the vote names its class."""
    correct = VOTING[voting](split.probs).argmax(axis=-1) == split.labels
    return uncertainty.score(score, split.probs, split.distances), correct


def _stage(run: Path, splits: Mapping[str, Predictions], staged: Path) -> checks.Exported:
    """Writes the model's files, checks both forms of the network, and returns the LiteRT one."""
    examples = runs.load_examples(run)
    if not examples:
        raise UsageError(f"{run} lacks examples.npz, which checks the export; restore that file.")
    try:  # Not at the top: TensorFlow takes seconds to import, and a line PC lacks it.
        from baselines.exporting.convert import convert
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
    return forms[manifest.LITERT]


def _identity(run: Path, policy: Policy, made: Manifest) -> dict[str, Any]:
    """Returns what makes two exports the same export."""
    model = checksum(run / "model.npz") + checksum(run / "reference.npz")
    return {
        "export_format": manifest.FORMAT.version,
        "model": hashlib.sha256(model.encode()).hexdigest()[:16],
        "score": made.score,
        "voting": made.voting,
        "rule": type(policy).__name__,
        **dataclasses.asdict(policy),
        "threshold": made.threshold,
    }


def _publish(made: Manifest, staged: Path, output: Path) -> Manifest:
    """Copies the staged files, and writes `export.json` last."""
    with contextlib.suppress(InputError):
        earlier = Manifest.load(output)
        earlier.verify(output, *made.sha256)
        same = dataclasses.replace(earlier, sha256=made.sha256) == made
        if same and (output / manifest.CARD).exists():
            return earlier
    (output / manifest.MANIFEST).unlink(missing_ok=True)
    for name in [*made.sha256, manifest.CARD]:
        with (staged / name).open("rb") as source, files.atomic_write(output / name) as target:
            shutil.copyfileobj(source, target)
    made.save(output)
    return made
