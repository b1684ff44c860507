"""What either kind of training hands on, for the threshold, the export and the report."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from baselines.experiments.fit.choices import Tried
from baselines.exporting.figures import Judged
from sip17_line.manifest import DEFAULT_VOTING
from sip17_line.networks import Network, Outputs
from sip17_tfds import Splits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted:
    """A model without a threshold.

    Attributes:
        data: The photos as it sees them.
        outputs: What it gives for `validation`, `test` and `ood`.
        crossed: The rows of train that were cross-validated.
        out_of_fold: What they got from models that had not seen them.
        score: The name of the score.
        network: The model as it ships.
        onnx: The same in ONNX, if there is that form.
        about: Lines for the model card.
        chosen: What was decided, in words.
        tried: The alternatives and their figures.
    """

    data: Splits
    outputs: Mapping[str, Outputs]
    crossed: np.ndarray
    out_of_fold: Outputs
    score: str
    network: Network
    onnx: bytes | None
    about: dict[str, str]
    chosen: dict[str, str]
    tried: Sequence[Tried] = ()

    def judged(self, split: str) -> Judged:
        """Returns the answers for a split. Those of `train` are out of fold."""
        parts, outputs = getattr(self.data, split).parts, self.outputs.get(split)
        if split == "train":
            parts, outputs = parts[self.crossed], self.out_of_fold
        if outputs is None or not len(parts):
            return Judged(parts[:0], parts[:0], np.empty(0))
        labels = np.array(self.data.class_names)[outputs.ranking(DEFAULT_VOTING)[:, 0]]
        return Judged(parts, labels, outputs.scores(self.score))
