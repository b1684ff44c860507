"""What an ensemble said about one split, and the `.npz` file that keeps it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from metrics.errors import InputError
from metrics.uncertainty import ALL_SCORES, LOGIT_SCORES, score, softmax
from sip17_core.files import StrPath, npz_shapes
from sip17_core.formats import Format

UNKNOWN = -1
MAX_CLASSES = 10_000
MAX_VALUES = 100_000_000
# Other frameworks write these files too, so `Predictions` checks them, in words that give the fix.
_FORMAT = Format(dict[str, np.ndarray])


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """Every member's logits, never averaged, so that rules can change without retraining.

    Lists are taken too and become arrays. Anything inconsistent raises `InputError`.

    Attributes:
        logits: [N, M, K], for N images, M members and K classes.
        labels: [N] class indices, and -1 for an unknown part.
        ids: [N] names of the images.
        class_names: [K].
        parts: [N] true class names, of unknown parts too.
        distances: [N] distances to the training data in feature space.
        mahalanobis: [N] distances to the nearest class's mean there.
    """

    logits: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    class_names: np.ndarray
    parts: np.ndarray | None = None
    distances: np.ndarray | None = None
    mahalanobis: np.ndarray | None = None

    def __post_init__(self) -> None:
        logits = _numbers("logits", self.logits)
        if logits.ndim != 3 or not logits.size:
            raise InputError(
                f"logits have shape {logits.shape}; give [images, members, classes], none empty."
            )
        # Minus infinity is a probability of 0, which is fine as long as some class has more.
        if not np.isfinite(logits.max(axis=-1)).all():
            raise InputError("logits hold NaN or infinity; check that training did not diverge.")
        _check_logits(logits)
        count, _, classes = logits.shape
        object.__setattr__(self, "logits", logits)

        labels = _numbers("labels", self.labels)
        if not np.isin(labels, np.arange(UNKNOWN, classes)).all():
            raise InputError(
                f"labels do not fit {classes} classes; use 0 to {classes - 1}, "
                "and -1 for an unknown part."
            )
        self._store("labels", labels.astype(np.int64), count)
        self._store("ids", _text(self.ids), count)
        self._store("class_names", _text(self.class_names), classes)
        if self.parts is not None:
            self._store("parts", _text(self.parts), count)
        for name in ("distances", "mahalanobis"):
            if getattr(self, name) is not None:
                distances = _numbers(name, getattr(self, name))
                if not np.isfinite(distances).all():
                    raise InputError(f"{name} hold NaN or infinity; fix them or leave them out.")
                self._store(name, distances, count)

    def _store(self, name: str, array: np.ndarray, length: int) -> None:
        if array.shape != (length,):
            raise InputError(
                f"{name} have shape {array.shape}, but logits of shape {self.logits.shape} "
                f"need ({length},); give one value for each."
            )
        object.__setattr__(self, name, array)

    @functools.cached_property
    def probs(self) -> np.ndarray:
        """Member probabilities [N, M, K], in float64."""
        return softmax(self.logits)

    @functools.cached_property
    def mean_probs(self) -> np.ndarray:
        """The ensemble's probabilities [N, K]: the mean over its members."""
        return self.probs.mean(axis=1)

    @property
    def correct(self) -> np.ndarray:
        """Whether the ensemble names each image's class [N]. An unknown part is never correct."""
        return self.mean_probs.argmax(axis=-1) == self.labels

    @property
    def true_names(self) -> np.ndarray:
        """Each image's true class name [N], or "unknown" for an unknown part without one."""
        if self.parts is not None:
            return np.where(self.parts == "", "unknown", self.parts)
        return np.append(self.class_names, "unknown")[self.labels]

    def score(self, name: str) -> np.ndarray:
        """Returns one of `metrics.uncertainty.ALL_SCORES` [N]. Higher always means less trust.

        `max_logit` is `-max_k z_k` (Hendrycks et al., 2022) and `energy` is `-log sum_k exp(z_k)`
        (Liu et al., 2020), each as the mean over the members.
        """
        if name not in ALL_SCORES:
            raise InputError(f"{name!r} is not a score; use one of {', '.join(ALL_SCORES)}.")
        if name in LOGIT_SCORES:
            over_classes = np.max if name == "max_logit" else np.logaddexp.reduce
            return -over_classes(self.logits.astype(np.float64), axis=-1).mean(axis=1)
        if name != "mahalanobis":
            return score(name, self.probs, self.distances)
        if self.mahalanobis is None:
            raise InputError(
                "The score 'mahalanobis' needs the classes' means, which this run did not store; "
                "use 'distance', or train it again."
            )
        return self.mahalanobis.astype(np.float64)

    def save(self, path: StrPath) -> None:
        """Writes an `.npz` file atomically."""
        arrays = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        _FORMAT.write_npz(path, **{k: v for k, v in arrays.items() if v is not None})

    @classmethod
    def load(cls, path: StrPath) -> "Predictions":
        """Reads a file that `save` or another framework wrote.

        The file may hold `probs` in place of `logits`, and either as [N, K] for one member. Without
        `ids` or `class_names`, images and classes are numbered.

        Raises:
            InputError: The file is missing, damaged, inconsistent or of a newer format.
        """
        shapes = _checked_shapes(path)
        arrays = _FORMAT.read_npz(path)
        try:
            return cls.from_arrays(arrays, is_foreign="format_version" not in shapes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], is_foreign: bool = True) -> "Predictions":
        """Takes what `load` takes from a file. `is_foreign` looks for axes in another order."""
        if "labels" not in arrays or not arrays.keys() & {"logits", "probs"}:
            raise InputError(
                f"it holds {sorted(arrays)}; save 'labels' and either 'logits' or 'probs'."
            )
        key = "logits" if "logits" in arrays else "probs"
        values = _numbers(key, arrays[key])
        if is_foreign:
            _check_foreign(key, values, _numbers("labels", arrays["labels"]))
        logits = values if key == "logits" else _log(values)
        logits = np.atleast_1d(logits[:, None] if logits.ndim == 2 else logits)
        return cls(
            logits,
            arrays["labels"],
            arrays.get("ids", np.arange(len(logits))),
            arrays.get("class_names", np.arange(logits.shape[-1])),
            arrays.get("parts"),
            arrays.get("distances"),
            arrays.get("mahalanobis"),
        )


def _checked_shapes(path: StrPath) -> dict[str, tuple[int, ...]]:
    """Returns the arrays' shapes, and refuses those beyond the limits before they are read."""
    shapes = npz_shapes(path)
    for name, shape in shapes.items():
        classes = shape[-1] if name in ("logits", "probs") and len(shape) > 1 else 0
        if math.prod(shape) > MAX_VALUES or classes > MAX_CLASSES:
            raise InputError(
                f"{path}: {name} have shape {shape}, over the limit of {MAX_VALUES:,} values and "
                f"{MAX_CLASSES:,} classes; save a sample of the images."
            )
    return shapes


def _check_foreign(key: str, values: np.ndarray, labels: np.ndarray) -> None:
    """Refuses the mistakes of another framework's file that would give wrong figures."""
    if values.ndim == 3 and labels.ndim == 1 and (axes := _true_axes(key, values, labels)):
        names = ", ".join(("images", "members", "classes")[axis] for axis in np.argsort(axes))
        raise InputError(
            f"{key} of shape {values.shape} fit the labels as [{names}]; save them as "
            f"[images, members, classes], with {key}.transpose{axes}."
        )
    if values.ndim in (2, 3) and values.shape[-1] == 1:
        raise InputError(
            f"{key} of shape {values.shape} hold one score for each image, as a sigmoid "
            "gives; save both classes, as probs=np.concatenate([1 - p, p], axis=-1)."
        )


def _check_logits(logits: np.ndarray) -> None:
    if logits.shape[-1] == 1 or logits.min() < 0:
        return
    if _are_probabilities(logits / 100):
        raise InputError(
            "the 'logits' sum to 100, so they are percentages; give a hundredth of each as 'probs'."
        )
    if _are_probabilities(logits):
        raise InputError(
            "the 'logits' lie in [0, 1] and sum to 1, so they are probabilities, which a second "
            "softmax would flatten; give their logarithm, or save them as 'probs'."
        )


def _true_axes(key: str, values: np.ndarray, labels: np.ndarray) -> tuple[int, ...] | None:
    """Returns the order of axes that fits the labels clearly better than the given one, if any.

    An order is scored by its mean recall over the classes, which a constant answer cannot raise.
    """
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    recalls = {}
    for axes in itertools.permutations(range(3)):
        turned = values.transpose(axes)
        if (
            len(turned) == len(labels)
            and turned.size
            and (key == "logits" or _are_probabilities(turned))
        ):
            with np.errstate(invalid="ignore"):
                answers = turned.mean(axis=1).argmax(axis=-1)
            recalls[axes] = sum(np.mean(answers[labels == k] == k) for k in classes)
    best, given = max(recalls, key=recalls.__getitem__, default=None), (0, 1, 2)
    margin = 3 * np.sqrt(np.sum(0.5 / counts))  # Standard errors of a difference, at their largest.
    return best if best and recalls[best] > recalls.get(given, -np.inf) + margin else None


def _are_probabilities(values: np.ndarray) -> bool:
    """The tolerance admits probabilities that were stored in half precision."""
    values = np.atleast_1d(values)
    sums = values.sum(axis=-1, dtype=np.float64)
    return bool(values.size and values.min() >= 0 and np.allclose(sums, 1.0, atol=1e-2))


def _numbers(name: str, values: np.ndarray) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} have type {array.dtype}; give numbers.")
    return array


def _text(values: np.ndarray) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "SO":
        return array.astype(str)
    # TensorFlow and HDF5 hand text over as bytes.
    items = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in array.flat]
    return np.array(items, dtype=str).reshape(array.shape)


def _log(probs: np.ndarray) -> np.ndarray:
    probs = np.atleast_1d(probs).astype(np.float64)
    if probs.size and not _are_probabilities(probs):
        raise InputError("probs are negative or do not sum to 1; save raw scores as 'logits'.")
    with np.errstate(divide="ignore"):
        return np.log(probs)
