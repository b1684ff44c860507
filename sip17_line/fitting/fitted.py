"""What either kind of training hands on, for the threshold, the export and the report."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from metrics.policy import Policy
from metrics.predictions import Predictions
from sip17_line.exports.manifest import DEFAULT_VOTING
from sip17_line.exports.networks import Outputs
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.request import Options
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.selection.choices import Tried
from sip17_tfds import Splits


@dataclasses.dataclass(frozen=True)
class Task:
    """What a trainer is given.

    Attributes:
        photos: What to learn from.
        options: The user's.
        policy: The rule that the user gave for the threshold, if any.
        staged: An empty folder for the export's files.
        as_onnx: Whether an ONNX form is wanted.
        claim: Takes the output folder and returns it, for a trainer that keeps checkpoints there.
        say: Gets lines of progress.
    """

    photos: Photos
    options: Options
    policy: Policy | None
    staged: Path
    as_onnx: bool
    claim: Callable[[], Path]
    say: Callable[[str], None]


class Pair(NamedTuple):
    """A photo, if the part has one, and its nearest render."""

    photo: np.ndarray | None
    render: np.ndarray
    is_labelled: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted:
    """A model without a threshold.

    Attributes:
        data: The photos as it sees them.
        outputs: What it gives for `validation`, `test` and `ood`.
        crossed: The rows of train that were cross-validated.
        out_of_fold: What they got from models that had not seen them.
        blocks: A number for each of those, which is shared by photos that were held out together.
        repeats: A number for each photo of train, which those of one part share.
        left_out: The scores of photos whose class was left out.
        score: The name of the score.
        signals: The weights of the fitted score, if there is one.
        onnx: The network in ONNX, if there is that form.
        about: Lines for the model card.
        chosen: What was decided, in words.
        tried: The alternatives and their figures.
        changed: For each everyday change and strength in words, the answers for some photos that
            the model had not seen.
        guessed: The class that it gave to each unlabelled photo that it learnt from, by its id.
        guessed_out_of_fold: The answers for those photos, against these guesses.
        pairs: For each part with a CAD file, some of its photos beside their nearest renders.
    """

    data: Splits
    outputs: Mapping[str, Outputs]
    crossed: np.ndarray
    out_of_fold: Outputs
    blocks: np.ndarray | None = None
    repeats: np.ndarray | None = None
    left_out: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    score: str
    signals: dict[str, float] = dataclasses.field(default_factory=dict)
    onnx: bytes | None
    about: dict[str, str]
    chosen: dict[str, str]
    tried: Sequence[Tried] = ()
    changed: Mapping[str, Mapping[str, Judged]] = dataclasses.field(default_factory=dict)
    guessed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    guessed_out_of_fold: Judged | None = None
    pairs: Mapping[str, Sequence[Pair]] = dataclasses.field(default_factory=dict)

    @property
    def measured_on(self) -> str | None:
        """The split that the figures come from, unless no photo is labelled."""
        return next((s for s in ("test", "validation", "train") if len(self.judged(s))), None)

    def judged(self, split: str) -> Judged:
        """Returns the answers for a split. Those of `train` are out of fold."""
        parts, outputs = getattr(self.data, split).parts, self.outputs.get(split)
        if split == "train":
            parts, outputs = parts[self.crossed], self.out_of_fold
        if outputs is None or not len(parts):
            return Judged(parts[:0], parts[:0], np.empty(0))
        return judged(outputs, parts, self.data.class_names, self.score)

    def predictions(self, name: str) -> Predictions | None:
        """Returns a held-out split in a run's format, unless it is empty."""
        split, names = getattr(self.data, name), np.array(self.data.class_names)
        if not len(split):
            return None
        found = self.outputs[name]
        return Predictions(
            found.logits, split.labels, split.ids, names, split.parts, found.distances
        )


def judged(outputs: Outputs, parts: np.ndarray, class_names: Sequence[str], score: str) -> Judged:
    """Returns the answers that a fit's outputs give for photos of these parts."""
    labels = np.array(class_names)[outputs.ranking(DEFAULT_VOTING)[:, 0]]
    return Judged(parts, labels, outputs.scores(score))
