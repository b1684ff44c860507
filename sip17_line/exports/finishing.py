"""Finishes every export, whoever made its network: threshold, figures, ONNX, card and folder."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metrics.policy import Policy
from metrics.predictions import Predictions
from sip17_core import files
from sip17_core.errors import InputError, UsageError
from sip17_line.exports import card, labelled, networks
from sip17_line.exports.baseline import Baseline, baseline
from sip17_line.exports.classifier import Classifier
from sip17_line.exports.inputs import Measured
from sip17_line.exports.manifest import CARD, MANIFEST, Manifest, checksum
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.records import Promise
from sip17_line.exports.request import Rule

Claim = Callable[[Manifest], contextlib.AbstractContextManager[Any]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Draft:
    """An export without a threshold.

    Attributes:
        staged: A folder with the model's files.
        fields: Those of `Manifest` that describe the model.
        judged: Its answers by split. `validation` holds those that are to set the threshold.
        promise: The basis of the threshold, the advice and the warnings.
        baselines: What known parts' photos look like, for the drift alarms.
        ood: Its outputs for the ood split, whose images must not set the threshold.
        left_out: The scores of classes that were left out, for `Promise.caught`.
        onnx: The network in ONNX, if the folder for other programs is wanted.
        samples: Gives inputs to check that folder on, uint8 `[N, H, W, C]`.
        measured: Gives their further inputs, if the network has any.
    """

    staged: Path
    fields: Mapping[str, Any]
    judged: Mapping[str, Judged]
    promise: Promise = dataclasses.field(default_factory=Promise)
    baselines: Mapping[str, Baseline] = dataclasses.field(default_factory=dict)
    ood: Predictions | None = None
    left_out: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    onnx: bytes | None = None
    samples: Callable[[], np.ndarray]
    measured: Callable[[], Sequence[Measured]] = tuple


def finish(
    draft: Draft,
    policy: Policy,
    output: Path,
    claim: Claim,
    unknown_dir: files.StrPath | None = None,
) -> Manifest:
    """Writes the export, once nothing can refuse it any more, and returns its manifest.

    Args:
        draft: The model and its answers.
        policy: The rule for the threshold.
        output: Where to write.
        claim: Guards that folder for the finished manifest.
        unknown_dir: Photos of unknown parts for `LeastCost`.

    Raises:
        CannotCertifyError: The images do not support the policy.
    """
    judged = {name: split for name, split in draft.judged.items() if len(split)}
    held, staged = draft.judged["validation"], draft.staged
    if not draft.promise.basis.is_measured:  # Guesses would make it look faultless.
        judged["validation"] = held[np.arange(0)]
    unknown = np.empty(0)
    if unknown_dir is not None:
        model = provisional(draft.fields, staged)
        unknown = labelled.unknown_scores(model, Path(unknown_dir), draft.ood)
    cut = threshold(policy, held, draft.fields["score"], unknown)
    promise = dataclasses.replace(draft.promise, target=str(policy), rule=Rule.of(policy))
    if len(draft.left_out) and promise.basis.is_measured:
        promise = dataclasses.replace(promise, caught=float(np.mean(draft.left_out >= cut)))
    made = Manifest(
        threshold=cut,
        policy=promise,
        outcomes={name: split.outcome(cut) for name, split in judged.items()},
        by_class={name: split.by_class(cut) for name, split in judged.items()},
        sha256=_checksums(staged),
        baselines={**draft.baselines, **baseline("score", held.scores, held.labels)},
        **draft.fields,
    )
    if draft.onnx:
        from sip17_line.exports import onnx_folder  # Importing onnx would slow every --help.

        onnx_folder.write(made, staged, draft.onnx, draft.samples(), draft.measured())
    return publish(made, staged, output, claim)


def provisional(fields: Mapping[str, Any], staged: Path) -> Classifier:
    """Returns a draft's model, which gives scores before it has a threshold."""
    made = Manifest(threshold=0, policy=Promise(), outcomes={}, sha256=_checksums(staged), **fields)
    return Classifier(made, networks.load(made, staged), staged)


def publish(made: Manifest, staged: Path, output: Path, claim: Claim) -> Manifest:
    """Writes an export of all the staged files, and returns its manifest."""
    made = dataclasses.replace(made, sha256=_checksums(staged))
    with claim(made):
        return _copy(made, staged, output)


def threshold(policy: Policy, held: Judged, score: str, unknown: np.ndarray) -> float:
    """Returns the policy's threshold, or raises `Sip17Error` if the scores support none."""
    if len(np.unique(held.scores)) == 1:
        raise UsageError(
            f"--score={score} is the same for every image, so it could reject nothing; use "
            "another score, and check that the photos differ."
        )
    return policy.threshold(held.scores, held.correct, unknown)


def _copy(made: Manifest, staged: Path, output: Path) -> Manifest:
    """Copies the staged files, and writes `export.json` last. An equal export is kept."""
    with contextlib.suppress(InputError):
        earlier = Manifest.load(output)
        earlier.verify(output, *earlier.sha256)
        if _is_equal(earlier, made) and (output / CARD).exists():
            return dataclasses.replace(earlier, by_class=made.by_class)
    (output / MANIFEST).unlink(missing_ok=True)
    for name in made.sha256:
        with (staged / name).open("rb") as source, files.atomic_write(output / name) as target:
            shutil.copyfileobj(source, target)
    with files.atomic_write(output / CARD) as target:
        target.write(card.render(made).encode(errors="backslashreplace"))
    made.save(output)
    return made


def _is_equal(earlier: Manifest, made: Manifest) -> bool:
    # Format 1 has no figures by class, and a run's two conversions may differ in their bytes.
    same_model = earlier.id == made.id or bool(made.source.run)
    same_figures = all(getattr(earlier, f) == getattr(made, f) for f in ("outcomes", "policy"))
    return same_model and same_figures and earlier.sha256.keys() >= made.sha256.keys()


def _checksums(staged: Path) -> dict[str, str]:
    paths = (path for path in sorted(staged.rglob("*")) if path.is_file())
    return {path.relative_to(staged).as_posix(): checksum(path) for path in paths}
