"""A fitted model from pixels to `networks.Outputs`, in NumPy and as one ONNX file."""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from metrics.neighbours import subspace
from sip17_line.backbones.extractor import view
from sip17_line.backbones.graph import Graph, Signature
from sip17_line.exports.manifest import FITTED_SCORE
from sip17_line.exports.networks import Outputs
from sip17_line.fitting.ensemble.head import FLOOR, Head, Raw
from sip17_line.fitting.ensemble.training_set import Ensemble
from sip17_line.fitting.features import light
from sip17_line.fitting.features.pooled import Features, chunks
from sip17_line.fitting.score.signals import Score

_EMBEDDING = 64


@dataclasses.dataclass(frozen=True)
class Network:
    """Matches the light, and runs one view after the other until the score is sure.

    Attributes:
        features: The light and the backbone.
        views: Indices for `view`.
        ensemble: What judges the mean of the features so far.
        score: With the scales of each look.
        temperature: The factor from votes to logits.
    """

    features: Features
    views: Sequence[int]
    ensemble: Ensemble
    score: Score
    temperature: float

    def __call__(self, images: np.ndarray, title: str = "") -> Outputs:
        """Returns what the ONNX file would, from cached features, without the embeddings."""
        return Outputs.joined([self._chunk(chunk) for chunk in chunks(images, title)])

    def outputs(self, looks: Sequence[Raw]) -> Outputs:
        """Returns the outputs for an ensemble's looks at some images."""
        found = self.score.outputs(looks)
        return dataclasses.replace(found, logits=found.logits * self.temperature)

    def embeddings(self, features: np.ndarray) -> np.ndarray:
        """Returns the unit vectors `[N, R]` of features `[N, F]`."""
        nuisance, head = self.ensemble
        points = (nuisance(features) - head.mean) * head.scale @ _projection(head)
        return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)

    def _chunk(self, images: np.ndarray) -> Outputs:
        total = np.zeros((len(images), len(self.ensemble.head.mean)), np.float32)
        looks, is_open = [], np.ones(len(images), bool)
        for look, index in enumerate(self.views):
            total[is_open] += self.features(images[is_open], [index])
            looks.append(self.ensemble(total / (look + 1)))
            is_open &= self.score.signals(looks[-1], look)[FITTED_SCORE] >= self.score.sure_below
        return self.outputs(looks)

    def to_onnx(self, shape: tuple[int, ...]) -> bytes:
        """Returns the model for one image of `shape`."""
        g, (size, _, channels) = Graph("input"), shape
        pixels = light.graph(g, g("Reshape", "images", [-1, channels]), size, self.features.belt)
        body, outputs = self._look(g("Expand", pixels, [size * size, 3]), size)
        total = np.zeros((1, len(self.ensemble.head.mean)), np.float32)
        for name, looks in zip(outputs, g.loop(len(self.views), total, body), strict=True):
            g("Gather", looks, -1, name=name)
        return g.model({"images": (np.uint8, [1, *shape])}, outputs).SerializeToString()

    def _look(self, pixels: str, size: int) -> tuple[onnx.GraphProto, Signature]:
        """Returns the body of the loop over the views, and what it gives after each."""
        g, (nuisance, head) = Graph("head"), self.ensemble
        places = np.arange(size * size, dtype=np.int32).reshape(size, size, 1)
        turns = np.stack([view(places, index)[None, ..., 0] for index in self.views])
        image = g("Gather", pixels, g("Gather", turns, "look"))
        total = g("Add", "total", _through(g, self.features.extractor.model, image))
        x = g("Div", total, g("Add", g.cast("look", np.float32), 1.0))
        x = g("Sub", x, g("MatMul", g("MatMul", x, nuisance.onto), nuisance.back))
        x = g("Mul", g("Sub", x, head.mean), head.scale)  # [1, F]
        raw, distance = _head(g, head, x)
        found = self.score.graph(g, raw, "look") | {
            "distances": distance,
            "logits": g("Mul", raw.votes, self.temperature),
            "embeddings": g("LpNormalization", g("MatMul", x, _projection(head))),
        }
        is_sure = g("Less", found[FITTED_SCORE], self.score.sure_below)
        members, _, classes = head.weights.shape
        shapes: dict[str, list] = {"logits": [members, classes], "embeddings": [None]}
        outputs = {name: (np.float32, [1, *shapes.get(name, [])]) for name in found}
        ends: Signature = {
            g("Squeeze", g("Not", is_sure)): (bool, []),
            total: (np.float32, [1, len(head.mean)]),
            **{found[name]: end for name, end in outputs.items()},
        }
        starts = {"look": (np.int64, []), "is_open": (bool, []), "total": ends[total]}
        return g.model(starts, ends).graph, outputs


def _projection(head: Head) -> np.ndarray:
    """Returns `[F, R]`: about the directions in which the training photos differ most."""
    points = head.anchors.reshape(len(head.mean), -1)  # [F, P]
    start = np.random.default_rng(0).standard_normal((len(points), _EMBEDDING), np.float32)
    return subspace(lambda x: points @ (points.T @ x), start, 3)


def _through(g: Graph, backbone: bytes, images: str) -> str:
    """Adds the backbone's nodes, and returns the features."""
    body = onnx.load_from_string(backbone).graph
    for node in map(copy.copy, body.node):
        node.input[:] = [images if name == "images" else name for name in node.input]
        g.nodes.append(node)
    g.constants += body.initializer
    return "features"


def _head(g: Graph, head: Head, x: str) -> tuple[Raw[str], str]:
    """Adds a head for scaled features, and returns its outputs and the least squared distance."""
    kinds, _, anchors = head.anchors.shape
    members, _, classes = head.weights.shape
    apart = _squared(g, g("Reshape", x, [kinds, 1, -1]), head.anchors, np.float16)
    apart = g("Reshape", apart, [kinds, anchors])
    kernels = g("Reshape", g("Exp", g("MatMul", head.mixes, apart)), [members, 1, anchors])
    votes = g("Reshape", g("MatMul", kernels, head.weights), [1, members, classes])

    shrunk = g("MatMul", x, head.shrink)
    plain = g("Sub", g("ReduceSum", apart, [0]), _squared(g, shrunk, head.shrunk, np.float32))
    own = g("Sub", g("ReduceSumSquare", x), g("ReduceSumSquare", shrunk))
    own = g("Sqrt", g("Max", own, FLOOR))
    radial = g("Sub", own, head.lengths)
    chords = g("Div", g("Sub", plain, g("Mul", radial, radial)), g("Mul", own, head.lengths))
    nearest, local = [], []
    for distances, spacing in zip((plain, chords), head.spacing, strict=True):
        distances = g("Add", g("Max", distances, FLOOR), head.outlier_penalty)
        nearest.append(g("ReduceMin", distances, [1], keepdims=0))
        _, near = g.top(distances, head.neighbours, largest=False)
        local.append(g("ReduceMean", g("Gather", spacing, near), [1], keepdims=0))
    return Raw(votes, *(g("Log", least) for least in nearest), *local), nearest[0]


def _squared(g: Graph, points: str, anchors: np.ndarray, stored_as: type) -> str:
    # With the factor as a node, ONNX Runtime fuses it in and loses its kernel for one row.
    products = g("MatMul", points, g.cast((-2 * anchors).astype(stored_as), np.float32))
    lengths = np.square(anchors).sum(axis=-2, keepdims=True)
    return g("Add", g("Add", products, g("ReduceSumSquare", points, [-1])), lengths)
