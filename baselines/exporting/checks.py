"""Compares an exported network with the predictions that its run stored."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from baselines.errors import UsageError
from metrics import scores
from metrics.neighbours import Reference
from metrics.predictions import Predictions
from metrics.runs import Example, Record
from sip17_line.exports.networks import Outputs

# Two CPUs differ by about 1e-6. The rest is room for a GPU's convolution algorithms.
_TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Exported:
    """One form of the network, under its file's name, with the reference for distances."""

    name: str
    model: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    reference: Reference

    def __call__(self, pixels: np.ndarray) -> Outputs:
        """Returns the logits and the distance of uint8 `[H, W, C]`."""
        logits, features = self.model(pixels)
        if features[0].size != len(self.reference.basis):
            raise UsageError(
                f"{self.name} differs from reference.npz in its number of features, so one is not "
                "this run's own; restore the run's files, or train it again."
            )
        return Outputs(logits, self.reference.distances(features), np.empty(0))


def check_predictions(run: Path, record: Record, splits: Mapping[str, Predictions]) -> None:
    """Raises `UsageError` unless the predictions are those that `run.json` describes."""
    figures = {"validation": "validation_nll", "test": "nll"}
    for name, split in splits.items():
        found = split.class_names.tolist(), len(split.ids)
        fits = found == (record.dataset["class_names"], record.dataset["sizes"][name])
        if fits and name in figures:
            nll = scores.nll(split.mean_probs, split.labels)
            fits = bool(np.isclose(nll, record.metrics[figures[name]], rtol=1e-4, atol=1e-9))
        if not fits:
            raise _foreign(run / "predictions" / f"{name}.npz")


def _foreign(name: Path | str) -> UsageError:
    return UsageError(f"{name} is not this run's own; restore it, or train the run again.")


def check_agreement(
    exported: Exported, examples: Sequence[Example], splits: Mapping[str, Predictions]
) -> None:
    """Raises `UsageError` unless every example gets the logits and distance that the run stored."""
    for example in examples:
        stored = splits.get("ood" if example.role.startswith("unknown") else "test")
        if stored is None or example.id not in stored.ids:
            raise UsageError(
                f"The run's predictions lack its example {example.id!r}; restore the run's files, "
                "or train it again."
            )
        found, row = exported(example.image), np.argmax(stored.ids == example.id)
        gap = found.gaps(stored)[row]
        distances = found.distances if stored.distances is None else stored.distances
        in_logits = dataclasses.replace(found, distances=distances).gaps(stored)[row]
        if in_logits <= _TOLERANCE < gap:
            raise _foreign("reference.npz, or the distances in the run's predictions,")
        if not gap <= _TOLERANCE:
            raise UsageError(
                f"{exported.name} differs from the run's predictions on {example.id!r} (by "
                f"{gap:.2g}, where {_TOLERANCE:g} is allowed), so nothing was exported; restore "
                "the run's files, or train it again with this release."
            )
