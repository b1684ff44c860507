"""One ONNX model from pixels to `networks.Outputs`: views, backbone, head and score."""

import copy
from collections.abc import Sequence

import numpy as np
import onnx

from metrics.neighbours import subspace
from sip17_line.backbones.extractor import view
from sip17_line.backbones.graph import Graph
from sip17_line.fitting.head import FLOOR, Head, Raw
from sip17_line.fitting.signals import Score

_EMBEDDING = 64


def projection(head: Head) -> np.ndarray:
    """Returns `[F, R]`: about the directions in which the training photos differ most."""
    points = head.anchors.reshape(len(head.mean), -1)  # [F, P]
    start = np.random.default_rng(0).standard_normal((len(points), _EMBEDDING), np.float32)
    return subspace(lambda x: points @ (points.T @ x), start, 3)


def build(
    backbone: bytes,
    shape: tuple[int, ...],
    views: Sequence[int],
    head: Head,
    score: Score,
    temperature: float,
) -> bytes:
    """Returns the model for one image of `shape`, around a `backbone` of `features.Features`."""
    body, g = onnx.load_from_string(backbone).graph, Graph("head")
    size, _, channels = shape
    places = np.arange(size * size, dtype=np.int32).reshape(size, size, 1)
    pixels = g("Expand", g("Reshape", "images", [-1, channels]), [size * size, 3])
    turns = np.stack([view(places, index)[..., 0] for index in views])
    # DynamicQuantizeLinear scales per batch, so run each view separately.
    is_apart = any(node.op_type == "DynamicQuantizeLinear" for node in body.node)
    batches = turns[:, None] if is_apart else [turns]
    features = g("Concat", *(_through(g, body, g("Gather", pixels, b)) for b in batches), axis=0)
    g.constants += body.initializer

    x = g("Mul", g("Sub", g("ReduceMean", features, [0]), head.mean), head.scale)  # [1, F]
    kinds, _, anchors = head.anchors.shape
    members, _, classes = head.weights.shape
    apart = _squared(g, g("Reshape", x, [kinds, 1, -1]), head.anchors, np.float16)
    apart = g("Reshape", apart, [kinds, anchors])
    kernels = g("Reshape", g("Exp", g("MatMul", head.mixes, apart)), [members, 1, anchors])
    votes = g("Reshape", g("MatMul", kernels, head.weights), [1, members, classes])
    g("Mul", votes, temperature, name="logits")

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
    signals = score.graph(g, Raw(votes, *(g("Log", x) for x in nearest), *local))
    for name, tensor in (signals | {"distances": nearest[0]}).items():
        g("Identity", tensor, name=name)
    g("LpNormalization", g("MatMul", x, projection(head)), name="embeddings")

    shapes: dict[str, list] = {name: [] for name in ("distances", *signals)}
    shapes |= {"logits": [members, classes], "embeddings": [None]}
    outputs = {name: (np.float32, [1, *rest]) for name, rest in shapes.items()}
    return g.model({"images": (np.uint8, [1, *shape])}, outputs).SerializeToString()


def _through(g: Graph, body: onnx.GraphProto, images: str) -> str:
    """Adds a copy of the backbone's nodes, which shares its weights, and returns the features."""
    names = {name: f"{images}/{name}" for node in body.node for name in node.output}
    names["images"] = images
    for node in map(copy.copy, body.node):
        node.name = f"{images}/{node.name}"
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
        g.nodes.append(node)
    return names["features"]


def _squared(g: Graph, points: str, anchors: np.ndarray, stored_as: type) -> str:
    products = g("MatMul", g("Mul", points, -2.0), g.cast(anchors.astype(stored_as), np.float32))
    lengths = np.square(anchors).sum(axis=-2, keepdims=True)
    return g("Add", g("Add", products, g("ReduceSumSquare", points, [-1])), lengths)
