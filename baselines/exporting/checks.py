"""Holds an exported network against the predictions that its run stored."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from baselines.errors import UsageError
from metrics import scores
from metrics.neighbours import Reference
from metrics.predictions import Predictions
from metrics.runs import Example, Record
from sip17_tfds.errors import DataError, some
from sip17_tfds.layouts.files import find_images

# Two CPUs differ by about 1e-6. The rest is room for a GPU's convolution algorithms.
_TOLERANCE = 1e-3
_SAME_IMAGE = 1e-5


@dataclasses.dataclass(frozen=True)
class Exported:
    """One form of the network, under its file's name, with the reference for distances."""

    name: str
    model: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    reference: Reference

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns logits `[1, M, K]` and the distance `[1]` of uint8 `[H, W, C]`."""
        logits, features = self.model(pixels)
        if features[0].size != len(self.reference.basis):
            raise UsageError(
                f"{self.name} differs from reference.npz in its number of features, so one is not "
                "this run's own; restore the run's files, or train it again."
            )
        return logits, self.reference.distances(features)


def check_belonging(run: Path, record: Record, splits: Mapping[str, Predictions]) -> None:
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
        (logits, distance), row = exported(example.image), np.argmax(stored.ids == example.id)
        gap = _gaps(logits, distance, stored)[row]
        if gap > _TOLERANCE >= _gaps(logits, stored.distances, stored)[row]:
            raise _foreign("reference.npz, or the distances in the run's predictions,")
        if not gap <= _TOLERANCE:
            raise UsageError(
                f"{exported.name} differs from the run's predictions on {example.id!r} (by "
                f"{gap:.2g}, where {_TOLERANCE:g} is allowed), so nothing was exported; restore "
                "the run's files, or train it again with this release."
            )


def predict_unknown(
    exported: Exported, folder: Path, read: Callable[[Path], np.ndarray], ood: Predictions | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns logits `[N, M, K]` and distances `[N]` of the unknown parts in `folder`.

    Raises:
        UsageError: There are none, one is unreadable, or some are images of the run's `ood` split.
    """
    outputs, leaked = [], []
    ood_names = np.array([Path(name).name for name in (ood.ids if ood else ())], dtype=str)
    for path in find_images(folder):
        try:
            outputs.append(exported(read(path)))
        except DataError as error:
            raise UsageError(f"{path}: {error}.") from error
        # The run keeps few images, so one is known by its outputs, helped by its file's name.
        allowed = np.where(ood_names == path.name, _TOLERANCE, _SAME_IMAGE)
        if ood and (_gaps(*outputs[-1], ood) <= allowed).any():
            leaked.append(path.relative_to(folder))
    if not outputs:
        raise UsageError(f"--unknown_dir={folder} holds no images; check the path.")
    if leaked:
        raise UsageError(
            f"--unknown_dir={folder} holds images of the run's ood split ({some(leaked, 3)}), "
            "which would then no longer be a test; use other photos of unknown parts."
        )
    logits, distances = (np.concatenate(part) for part in zip(*outputs, strict=True))
    return logits, distances


def _gaps(logits: np.ndarray, distance: np.ndarray | None, stored: Predictions) -> np.ndarray:
    """Returns how far one image's outputs are from each stored row's, relative to their size."""
    if logits.shape[1:] != stored.logits.shape[1:] or stored.distances is None:
        return np.full(len(stored.ids), np.inf)
    gaps = np.abs(stored.logits - logits).max(axis=(1, 2)) / (1 + np.abs(logits).max())
    return np.maximum(gaps, np.abs(stored.distances - distance))
