"""The run folder: its headline figures, its `run.json` and its example images."""

import dataclasses
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
import numpy as np

from metrics import rejection, scores
from metrics.diversity import dissent, diversity_quality
from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.uncertainty import entropy
from sip17_core.files import StrPath, damaged
from sip17_core.formats import Count, Format, validated

FIT = "fit"  # The method of the run that `sip17 fit` writes. It has predictions and no weights.

OWN_CODE = ("method", "architecture")  # What a run may take from a user's own Python file.

_EXAMPLES_PER_CLASS = 3
_EXAMPLE_CLASSES = 30
_MISTAKES = 10


def summarize(test: Predictions, ood: Predictions | None, num_bins: int = 15) -> dict[str, float]:
    """Returns a run's headline figures, as fractions but for `nll`, which is in nats.

    Those that need unknown parts are left out without them. Images are ranked by total uncertainty.
    `nra` is the accuracy on both splits together when as many images are accepted as there are
    known parts. A perfect model scores 1, and random rejection the accuracy times the known share.
    """
    known = entropy(test.mean_probs)
    figures = {
        "accuracy": scores.accuracy(test.mean_probs, test.labels),
        "nll": scores.nll(test.mean_probs, test.labels),
        "brier": scores.brier(test.mean_probs, test.labels),
        "ece": scores.ece(test.mean_probs, test.labels, num_bins),
        "aurc": rejection.aurc(known, test.correct),
        "idd": float(dissent(test.probs).mean()),
    }
    if ood is None:
        return figures
    unknown = entropy(ood.mean_probs)
    oodd = float(dissent(ood.probs).mean())
    both = np.concatenate([known, unknown])
    correct = np.concatenate([test.correct, np.zeros(len(unknown), dtype=bool)])
    return figures | {
        "oodd": oodd,
        "dq1": diversity_quality(figures["idd"], oodd),
        "ood_auroc": scores.auroc(known, unknown),
        "ood_aupr": scores.aupr(known, unknown),
        "ood_fpr95": scores.fpr_at_tpr(known, unknown),
        "nra": float(rejection.by_share(both, correct, len(unknown) / len(both)).nra),
    }


@dataclasses.dataclass(frozen=True)
class Record:
    """The contents of `run.json`, as docs/formats.md lists them. With it, a run is finished."""

    method: str
    config: dict[str, Any]
    dataset: dict[str, Any]
    versions: dict[str, Any]
    device: str
    metrics: dict[str, Any]
    cost: dict[str, Any]
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    before: dict[str, Any] = dataclasses.field(default_factory=dict)
    sources: dict[str, str] = dataclasses.field(default_factory=dict)

    def save(self, run_dir: StrPath) -> None:
        """Writes `run.json` atomically."""
        _RECORD.write_json(Path(run_dir) / "run.json", self)

    @classmethod
    def load(cls, run_dir: StrPath) -> "Record":
        """Reads `run.json`, or raises `InputError` if it is missing, damaged or too new."""
        path = Path(run_dir) / "run.json"
        record = _RECORD.read_json(path)
        validated(path, vars(record), _Known)
        return cls(**_Section(vars(record), path))

    def predictions(self, run_dir: StrPath) -> dict[str, Predictions]:
        """Returns the run's predictions by split, or raises `InputError`."""
        self.check_files(run_dir)
        return {k: Predictions.load(Path(run_dir, name)) for k, name in self._files().items()}

    def check_files(self, run_dir: StrPath, *others: str) -> None:
        """Raises `InputError` unless the run's predictions and its `others` files are whole."""
        for name in [*self._files().values(), *others]:
            if not zipfile.is_zipfile(Path(run_dir, name)):
                raise InputError(
                    f"{Path(run_dir, name)} is missing or damaged; restore it, or delete the "
                    "run's run.json and repeat its command."
                )

    def _files(self) -> dict[str, str]:
        sizes = self.dataset.get("sizes", {})
        return {k: f"predictions/{k}.npz" for k in ("validation", "test", "ood") if sizes.get(k)}


def edited(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """Returns which of `OWN_CODE` is other code in two runs' `sources`. Comments do not count."""

    def hashes(sources: Mapping[str, str], key: str) -> set[str | None]:
        return {sources.get(f"{key}_digest"), sources.get(f"{key}_code")} - {None}

    pairs = {key: (hashes(first, key), hashes(second, key)) for key in OWN_CODE}
    return [key for key, (a, b) in pairs.items() if a and b and not a & b]


class _Dataset(TypedDict, total=False):
    name: str
    fingerprint: str
    paper_protocol: bool
    class_names: list[str]
    image_size: Annotated[int, msgspec.Meta(ge=1)]
    color: bool
    canvas: Count
    sizes: dict[str, Count]


class _Cost(TypedDict, total=False):
    train_seconds: float | None
    eval_seconds: float | None
    parameters: float | None
    flops: float | None
    comparable: bool


class _Known(TypedDict):
    """The types of the keys that are read. Another framework's record need not have them all."""

    dataset: _Dataset
    cost: _Cost


_RECORD = Format(Record)
_EXAMPLES = Format(dict[str, np.ndarray])


class _Section(dict[str, Any]):
    """A part of a stored `run.json`, in which a missing key means a damaged file."""

    def __init__(self, items: Any = (), path: StrPath = "run.json") -> None:
        pairs = dict(items).items()
        super().__init__({k: _Section(v, path) if isinstance(v, dict) else v for k, v in pairs})
        self._path = path

    def __missing__(self, key: str) -> Any:
        raise damaged(self._path, f"{key!r} is missing")


@dataclasses.dataclass(frozen=True)
class Example:
    """One image of `examples.npz`, as the model saw it, with its true and its predicted class.

    `role` is `known` or `unknown` for a sample of its class, and `known_mistake` or
    `unknown_mistake` for one of the most confidently wrong.
    """

    image: np.ndarray  # uint8 [H, W, C]
    role: str
    id: str
    part: str
    predicted: str
    confidence: float


def save_examples(
    run_dir: StrPath,
    test: Predictions,
    test_images: np.ndarray,
    ood: Predictions | None = None,
    ood_images: np.ndarray | None = None,
) -> None:
    """Writes `examples.npz`: a few images of each class, and the most confidently wrong ones.

    The images are uint8 [N, H, W, C], in the order of their predictions' rows.
    """
    examples = _pick("known", test, test_images)
    if ood is not None and ood_images is not None:
        examples += _pick("unknown", ood, ood_images)
    names = [field.name for field in dataclasses.fields(Example)]
    columns = {name: [getattr(example, name) for example in examples] for name in names}
    _EXAMPLES.write_npz(Path(run_dir) / "examples.npz", **columns)


def load_examples(run_dir: StrPath) -> list[Example]:
    """Reads what `save_examples` wrote. A run without the file has no examples."""
    path = Path(run_dir) / "examples.npz"
    if not path.exists():
        return []
    columns = _EXAMPLES.read_npz(path)
    try:
        images, *rest = (columns[field.name] for field in dataclasses.fields(Example))
        rows = zip(images, *(column.tolist() for column in rest), strict=True)
        return [Example(*row) for row in rows]
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, "its arrays are missing or differ in length") from error


def _pick(role: str, predictions: Predictions, images: np.ndarray) -> list[Example]:
    parts = predictions.true_names
    predicted = predictions.class_names[predictions.mean_probs.argmax(axis=-1)]
    confidence = predictions.mean_probs.max(axis=-1)

    def example(role: str, row: int) -> Example:
        name = predictions.ids[row]
        return Example(images[row], role, name, parts[row], predicted[row], confidence[row])

    examples = []
    for part in np.unique(parts)[:_EXAMPLE_CLASSES]:
        rows = np.flatnonzero(parts == part)
        # Spread out, because consecutive photos can be near-copies.
        spread = np.linspace(0, len(rows) - 1, min(len(rows), _EXAMPLES_PER_CLASS)).astype(int)
        examples += [example(role, row) for row in rows[spread]]
    wrong = np.flatnonzero(~predictions.correct)
    surest = wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]]
    return examples + [example(f"{role}_mistake", row) for row in surest]
