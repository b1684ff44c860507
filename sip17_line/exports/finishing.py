"""The last steps of every export: its figures, its card, and the copy to its folder."""

import contextlib
import dataclasses
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from metrics.errors import InputError, UsageError
from metrics.policy import Policy
from metrics.storage import files
from sip17_line.exports import card, drift
from sip17_line.exports.manifest import CARD, MANIFEST, Manifest, checksum
from sip17_line.exports.outcomes import Judged


def manifest(
    staged: Path,
    policy: Policy,
    threshold: float,
    judged: Mapping[str, Judged],
    notes: Mapping[str, Any] | None = None,
    usual: Mapping[str, drift.Usual] | None = None,
    **fields: Any,
) -> Manifest:
    """Returns the manifest of the files in `staged`.

    Args:
        staged: The model's files.
        policy: The rule that gave the threshold.
        threshold: What it gave.
        judged: The answers by split. `validation` holds those that set the threshold.
        notes: The `basis` of the threshold if that is not validation, and lines of `advice`.
        usual: What known parts' photos look like. The score's usual values are added.
        **fields: The other fields of `Manifest`.
    """
    judged = {name: split for name, split in judged.items() if len(split)}
    held = judged["validation"]
    rule = {"rule": type(policy).__name__, **vars(policy), "target": str(policy)}
    return Manifest(
        threshold=threshold,
        policy=rule | dict(notes or {}),
        outcomes={name: split.outcome(threshold) for name, split in judged.items()},
        by_class={name: split.by_class(threshold) for name, split in judged.items()},
        sha256=_checksums(staged),
        usual={**(usual or {}), **drift.usual("score", held.scores, held.labels)},
        **fields,
    )


def with_onnx(made: Manifest, staged: Path, network: bytes, samples: np.ndarray) -> Manifest:
    """Adds the folder for other programs, checked on uint8 `samples` `[N, H, W, C]`."""
    try:
        from sip17_line.exports import onnx_folder
    except ModuleNotFoundError as error:  # A line PC need not have it.
        raise UsageError(f"Writing ONNX needs {error.name}; run pip install onnx.") from error

    onnx_folder.write(made, staged, network, samples)
    return dataclasses.replace(made, sha256=_checksums(staged))


def publish(made: Manifest, staged: Path, output: Path) -> Manifest:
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
    same_model = earlier.id == made.id or "run" in made.source
    same_figures = all(getattr(earlier, f) == getattr(made, f) for f in ("outcomes", "policy"))
    return same_model and same_figures and earlier.sha256.keys() >= made.sha256.keys()


def _checksums(staged: Path) -> dict[str, str]:
    paths = (path for path in sorted(staged.rglob("*")) if path.is_file())
    return {path.relative_to(staged).as_posix(): checksum(path) for path in paths}
