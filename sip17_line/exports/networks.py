"""An export's network behind one call, and what its outputs mean."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from metrics import uncertainty
from metrics.neighbours import Reference
from metrics.predictions import Predictions
from sip17_core import files
from sip17_line import onnx_model
from sip17_line.exports.inputs import NOTHING, Measured
from sip17_line.exports.litert import LiteModel
from sip17_line.exports.manifest import (
    FITTED_SCORE,
    LITERT,
    MANIFEST,
    NETWORK,
    REFERENCE,
    VOTING,
    Manifest,
)

# The weighted mean of the signals that compare an image with the training photos.
UNFAMILIARITY = "unfamiliarity"
# Networks of format 2 give these as the columns of one output, `doubts`.
FORMAT_2_SIGNALS = (UNFAMILIARITY, "margin", FITTED_SCORE)

# A reject is put down to two classes where the second has this share of the first's probability.
_CONTESTED = 0.1
# An image is plainly unfamiliar this many spreads beyond the known parts' median distance.
_UNFAMILIAR = 2.0
# A squared distance at which a photo can only be one that a fit learnt from.
_TRAINED_ON = 2e-4
_ARRAYS = ("logits", "distances", "embeddings")


@dataclasses.dataclass(frozen=True, eq=False)
class Outputs:
    """What a network gives for N images.

    Attributes:
        logits: `[N, M, K]`.
        distances: `[N]`, to the training photos.
        embeddings: Unit vectors `[N, R]`.
        signals: From `sip17 fit` only, `[N]` by name: each standardised signal, `UNFAMILIARITY`,
            and the score that they make, `FITTED_SCORE`.
        heat: `[1, h, w]`, the damage signal of each patch of one image's window, if it has one.
    """

    logits: np.ndarray
    distances: np.ndarray
    embeddings: np.ndarray
    signals: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    heat: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> "Outputs":
        """Returns the outputs of several batches as one."""
        arrays = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _ARRAYS}
        signals = {k: np.concatenate([p.signals[k] for p in parts]) for k in parts[0].signals}
        return cls(**arrays, signals=signals)

    def __getitem__(self, rows: np.ndarray) -> "Outputs":
        signals = {name: values[rows] for name, values in self.signals.items()}
        embeddings = self.embeddings[rows] if len(self.embeddings) else self.embeddings
        return Outputs(self.logits[rows], self.distances[rows], embeddings, signals)

    @functools.cached_property
    def probs(self) -> np.ndarray:
        """The members' probabilities `[N, M, K]`."""
        return uncertainty.softmax(self.logits)

    def scores(self, name: str) -> np.ndarray:
        """Returns a score `[N]`, for which higher means less trust."""
        if name == FITTED_SCORE:
            return self.signals[name].astype(np.float64)
        return uncertainty.score(name, self.probs, self.distances)

    def ranking(self, voting: str) -> np.ndarray:
        """Returns `[N, 2]`: the vote's class, and the likeliest of the others."""
        mean = self.probs.mean(axis=1)
        best = (mean if voting == "soft" else VOTING[voting](self.probs)).argmax(axis=-1)
        mean[np.arange(len(best)), best] = -1
        return np.stack([best, mean.argmax(axis=-1)], axis=-1)

    def is_ambiguous(self, score: str) -> np.ndarray:
        """Returns whether a high score comes from two close classes, rather than from novelty."""
        if score not in (FITTED_SCORE, *uncertainty.DISTANCE_SCORES):
            return np.ones(len(self.logits), bool)
        if self.logits.shape[-1] == 1:
            return np.zeros(len(self.logits), bool)
        top = np.sort(self.probs.mean(axis=1))[:, -2:]
        unfamiliarity = self.signals.get(UNFAMILIARITY, 0.0)
        is_contested = top[:, 0] >= _CONTESTED * top[:, -1]
        return (unfamiliarity < _UNFAMILIAR) & (is_contested | (unfamiliarity < 0))

    def gaps(self, stored: Predictions) -> np.ndarray:
        """Returns how far one image's outputs are from each stored row's, for their size."""
        if self.logits.shape[1:] != stored.logits.shape[1:] or stored.distances is None:
            return np.full(len(stored.ids), np.inf)
        gaps = abs(stored.logits - self.logits).max(axis=(1, 2)) / (1 + abs(self.logits).max())
        return np.maximum(gaps, abs(stored.distances - self.distances))

    def is_training_photo(self) -> np.ndarray:
        """Returns which images the network is known to have learnt from. Only a fit's can tell."""
        return (self.distances < _TRAINED_ON) & bool(self.signals)


class Network(Protocol):
    """From one image, uint8 `[H, W, C]`, to its outputs as a batch of one. Threads may share it."""

    def __call__(self, pixels: np.ndarray, measured: Measured = ...) -> Outputs: ...


def load(manifest: Manifest, folder: Path) -> Network:
    """Returns the export's network, or raises `InputError` if its files do not fit the manifest."""
    if manifest.network == NETWORK:
        manifest.verify(folder, NETWORK)
        return from_onnx((folder / NETWORK).read_bytes())
    manifest.verify(folder, LITERT, REFERENCE)
    model, reference = LiteModel(folder / LITERT), Reference.load(folder / REFERENCE)
    shape = (manifest.image_size, manifest.image_size, 3 if manifest.color else 1)
    if (shape, len(manifest.class_names)) != (model.image_shape, model.num_classes):
        raise files.damaged(folder / MANIFEST, f"its input or classes do not fit {LITERT}")
    if len(reference.basis) != model.num_features:
        raise files.damaged(folder / REFERENCE, f"it does not fit {LITERT}")

    def network(pixels: np.ndarray, measured: Measured = NOTHING) -> Outputs:
        logits, features = model(pixels)
        return Outputs(logits, reference.distances(features), reference.embeddings(features))

    return network


def from_onnx(model: bytes) -> Network:
    """Returns the network of a fit's ONNX file, which has an output for each array and signal."""
    session = onnx_model.session(model)
    names = [output.name for output in session.get_outputs()]
    wanted = [end.name for end in session.get_inputs()]

    def network(pixels: np.ndarray, measured: Measured = NOTHING) -> Outputs:
        tensors = measured.tensors(pixels)
        found = dict(zip(names, session.run(None, {k: tensors[k] for k in wanted}), strict=True))
        if "doubts" in found:
            found |= zip(FORMAT_2_SIGNALS, found.pop("doubts").T, strict=True)
        arrays = {name: found.pop(name) for name in _ARRAYS}
        return Outputs(**arrays, heat=found.pop("heat", None), signals=found)

    return network
