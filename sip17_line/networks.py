"""An export's network behind one call, and what its outputs mean."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from metrics import files, uncertainty
from metrics.neighbours import Reference
from sip17_line import onnx_model
from sip17_line.litert import LiteModel
from sip17_line.manifest import (
    FITTED_SCORE,
    LITERT,
    MANIFEST,
    NETWORK,
    REFERENCE,
    VOTING,
    Manifest,
)

# A reject is put down to two classes where the second has this share of the first's probability.
_CONTESTED = 0.1
# An image is plainly unfamiliar this many spreads beyond the known parts' median distance.
_UNFAMILIAR = 2.0


@dataclasses.dataclass(frozen=True, eq=False)
class Outputs:
    """What a network gives for N images.

    Attributes:
        logits: `[N, M, K]`.
        distances: `[N]`, to the training photos.
        embeddings: Unit vectors `[N, R]`.
        doubts: From `sip17 fit` only, `[N, 3]`: how unfamiliar an image is, how narrowly its class
            won, and the score that weighs the two.
    """

    logits: np.ndarray
    distances: np.ndarray
    embeddings: np.ndarray
    doubts: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> "Outputs":
        """Returns the outputs of several batches as one."""
        columns = ([getattr(p, field.name) for p in parts] for field in dataclasses.fields(cls))
        return cls(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]

    @functools.cached_property
    def probs(self) -> np.ndarray:
        """The members' probabilities `[N, M, K]`."""
        return uncertainty.softmax(self.logits)

    def scores(self, name: str) -> np.ndarray:
        """Returns a score `[N]`, for which higher means less trust."""
        if name == FITTED_SCORE and self.doubts is not None:
            return self.doubts[:, 2].astype(np.float64)
        return uncertainty.score(name, self.probs, self.distances)

    def ranking(self, voting: str) -> np.ndarray:
        """Returns `[N, 2]`: the vote's class, and the likeliest of the others."""
        best, mean = VOTING[voting](self.probs).argmax(axis=-1), self.probs.mean(axis=1)
        mean[np.arange(len(best)), best] = -1
        return np.stack([best, mean.argmax(axis=-1)], axis=-1)

    def is_torn(self, score: str) -> np.ndarray:
        """Returns whether a doubt is between two classes, rather than about all of them."""
        if score not in (FITTED_SCORE, *uncertainty.DISTANCE_SCORES):
            return np.ones(len(self.logits), bool)
        top = np.sort(self.probs.mean(axis=1))[:, -2:]
        is_contested = top[:, 0] >= _CONTESTED * top[:, -1]
        if self.doubts is None:
            return is_contested
        return (self.doubts[:, 0] < _UNFAMILIAR) & (is_contested | (self.doubts[:, 0] < 0))


# From one image, uint8 [H, W, C], to its outputs as a batch of one.
Network = Callable[[np.ndarray], Outputs]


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

    def network(pixels: np.ndarray) -> Outputs:
        logits, features = model(pixels)
        return Outputs(logits, reference.distances(features), reference.embeddings(features))

    return network


def from_onnx(model: bytes, input_name: str = "images") -> Network:
    """Returns the network of an ONNX file whose outputs are the fields of `Outputs`."""
    session = onnx_model.session(model)
    names = [field.name for field in dataclasses.fields(Outputs)]
    return lambda pixels: Outputs(*session.run(names, {input_name: pixels[None]}))
