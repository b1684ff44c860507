"""A fitted model from pixels to `networks.Outputs`, in NumPy and as one ONNX file."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from metrics.neighbours import subspace
from sip17_line.backbones.extractor import view
from sip17_line.backbones.graph import Graph
from sip17_line.exports.inputs import Measured
from sip17_line.exports.manifest import DAMAGE, DEFAULT_VOTING, FITTED_SCORE
from sip17_line.exports.networks import Outputs
from sip17_line.fitting.ensemble.head import FLOOR, Head, Raw, in_bytes
from sip17_line.fitting.ensemble.training_set import Ensemble
from sip17_line.fitting.features import light
from sip17_line.fitting.features.pooled import Features, chunks
from sip17_line.fitting.score import size as sizing
from sip17_line.fitting.score.damage import Inspector
from sip17_line.fitting.score.signals import Score

_EMBEDDING = 64


@dataclasses.dataclass(frozen=True)
class Network:
    """Matches the light, runs one view after the other until the score is sure, and then inspects.

    Attributes:
        features: The light and the backbone.
        views: Indices for `view`.
        ensemble: What judges the mean of the features so far.
        score: With the scales of each look.
        temperature: The factor from votes to logits.
        gauge: The classes' sizes, if the score has that signal.
        inspector: Their good patches, if damage is sought.
    """

    features: Features
    views: Sequence[int]
    ensemble: Ensemble
    score: Score
    temperature: float
    gauge: sizing.Gauge | None = None
    inspector: Inspector | None = None

    def __call__(
        self, images: np.ndarray, measured: Iterable[Measured] = (), title: str = ""
    ) -> Outputs:
        """Returns what the ONNX file would, from cached features, without embeddings or heat."""
        rest = itertools.chain(measured, itertools.repeat(Measured()))
        parts = (self._chunk(x, [*itertools.islice(rest, len(x))]) for x in chunks(images, title))
        return Outputs.joined(list(parts))

    def outputs(self, looks: Sequence[Raw], damage: np.ndarray | None = None) -> Outputs:
        """Returns the outputs for an ensemble's looks at some images, and their damage if known."""
        found = self.score.outputs(looks)
        signals = dict(found.signals)
        if damage is not None:
            signals |= {DAMAGE: damage, FITTED_SCORE: np.fmax(signals[FITTED_SCORE], damage)}
        return dataclasses.replace(found, logits=found.logits * self.temperature, signals=signals)

    def embeddings(self, features: np.ndarray) -> np.ndarray:
        """Returns the unit vectors `[N, R]` of features `[N, F]`."""
        nuisance, head = self.ensemble
        points = (nuisance(features) - head.mean) * head.scale @ self._projection
        return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)

    @functools.cached_property
    def _projection(self) -> np.ndarray:
        """`[F, R]`: about the directions in which the training photos differ most."""
        head = self.ensemble.head
        points = head.anchors.reshape(len(head.mean), -1)  # [F, P]
        start = np.random.default_rng(0).standard_normal((len(points), _EMBEDDING), np.float32)
        return subspace(lambda x: points @ (points.T @ x), start, 3)

    def _chunk(self, images: np.ndarray, measured: Sequence[Measured]) -> Outputs:
        total = np.zeros((len(images), len(self.ensemble.head.mean)), np.float32)
        distances = self.gauge(self.features.sizes(images)) if self.gauge else None
        looks, is_open = [], np.ones(len(images), bool)
        for look, index in enumerate(self.views):
            total[is_open] += self.features(images[is_open], [index])
            looks.append(sizing.weighed(self.ensemble(total / (look + 1)), distances))
            is_open &= ~self.score.is_sure(self.score.signals(looks[-1], look)[FITTED_SCORE])
        found = self.outputs(looks)
        if not self.inspector:
            return found
        gains, labels = light.gains(images, self.features.belt), found.ranking(DEFAULT_VOTING)[:, 0]
        return self.outputs(looks, self.inspector.each([m.window for m in measured], gains, labels))

    def to_onnx(self, shape: tuple[int, ...]) -> bytes:
        """Returns the model for one image of `shape`."""
        g, (side, _, channels) = Graph("input"), shape
        inputs: dict = {"images": (np.uint8, [1, *shape])}
        pixels = g("Reshape", "images", [-1, channels])
        gains = light.gains_graph(g, pixels, side, self.features.belt)
        pixels = light.relit_graph(g, "images", gains)
        pixels, size = self.features.framing.graph(g, pixels, shape, bool(self.gauge))
        distances = self.gauge.graph(g, size) if self.gauge else None
        area = self.features.framing.side**2
        pixels = g("Expand", g("Reshape", pixels, [area, -1]), [area, 3])
        found = self._looks(g, pixels, distances)
        outputs = self._ends(found)
        if self.inspector:
            inputs["detail"] = np.uint8, [1, "H", "W", channels]
            inputs["mask"] = bool, [1, "h", "w"]
            detail = g("Expand", light.relit_graph(g, "detail", gains), [1, 1, 1, 3])
            mean = g("ReduceMean", g("Softmax", found["logits"]), [0, 1], keepdims=0)
            label = g("ArgMax", mean, keepdims=0)
            found[DAMAGE], found["heat"] = self.inspector.graph(g, detail, "mask", label)
            found[FITTED_SCORE] = g("Max", found[FITTED_SCORE], found[DAMAGE])
            outputs |= {DAMAGE: (np.float32, [1]), "heat": (np.float32, [1, "h", "w"])}
        for name, tensor in found.items():
            g("Identity", tensor, name=name)
        return g.model(inputs, outputs).SerializeToString()

    def _looks(self, g: Graph, pixels: str, sizes: str | None) -> dict[str, str]:
        """Adds the loop over the views, and returns the outputs of the look that decides."""
        body, side, count = Graph("view"), self.features.framing.side, len(self.views)
        places = np.arange(side * side, dtype=np.int32).reshape(side, side, 1)
        turns = np.stack([view(places, index)[None, ..., 0] for index in self.views])
        image = body("Gather", pixels, body("Gather", turns, "look"))
        total = body("Add", "total", body.through(self.features.extractor.model, image))
        found, goes_on = {}, body("Identity", "is_open")
        if self.score.sure_below > -np.inf:  # Or else only the last look needs the head.
            found = self._look(body, total, "look", sizes)
            goes_on = body(
                "Squeeze", body("Not", self.score.is_sure_graph(body, found[FITTED_SCORE]))
            )
        start = np.zeros((1, len(self.ensemble.head.mean)), np.float32)
        ends: dict = {goes_on: (bool, []), total: (np.float32, start.shape)}
        ends |= {found[name]: end for name, end in self._ends(found).items()}
        starts = {"look": (np.int64, []), "is_open": (bool, []), "total": ends[total]}
        total, *looks = g.loop(count, start, body.model(starts, ends).graph)
        if not found:
            return self._look(g, total, g.constant(np.int64(count - 1)), sizes)
        return {name: g("Gather", each, -1) for name, each in zip(found, looks, strict=True)}

    def _look(self, g: Graph, total: str, look: str, sizes: str | None) -> dict[str, str]:
        """Adds the outputs for the sum of the features of the views up to `look`."""
        nuisance, head = self.ensemble
        x = g("Div", total, g("Add", g.cast(look, np.float32), 1.0))
        x = g("Sub", x, g("MatMul", g("MatMul", x, nuisance.onto), nuisance.back))
        x = g("Mul", g("Sub", x, head.mean), head.scale)  # [1, F]
        raw, distance = _head(g, head, x)
        raw = sizing.weighed_graph(g, raw, sizes) if sizes else raw
        return self.score.graph(g, raw, look) | {
            "distances": distance,
            "logits": g("Mul", raw.votes, self.temperature),
            "embeddings": g("LpNormalization", g("MatMul", x, self._projection)),
        }

    def _ends(self, names: Iterable[str]) -> dict:
        members, _, classes = self.ensemble.head.weights.shape
        shapes: dict[str, list] = {"logits": [members, classes], "embeddings": [None]}
        return {name: (np.float32, [1, *shapes.get(name, [])]) for name in names}


def _head(g: Graph, head: Head, x: str) -> tuple[Raw[str], str]:
    """Adds a head for scaled features, and returns its outputs and the least squared distance."""
    anchors = head.anchors.shape[-1]
    members, _, classes = head.weights.shape
    apart = _apart(g, x, head.anchors)
    kernels = g("Reshape", g("Exp", g("MatMul", head.mixes, apart)), [members, 1, anchors])
    votes = g("Reshape", g("MatMul", kernels, head.weights), [1, members, classes])

    shrunk = g("MatMul", x, head.shrink)
    plain = g("Sub", g("ReduceSum", apart, [0]), _squared(g, shrunk, head.shrunk))
    own = g("Sub", g("ReduceSumSquare", x), g("ReduceSumSquare", shrunk))
    own = g("Sqrt", g("Max", own, FLOOR))
    radial = g("Sub", own, head.lengths)
    chords = g("Div", g("Sub", plain, g("Mul", radial, radial)), g("Mul", own, head.lengths))
    nearest, local = [], []
    for distances, spacing in zip((plain, chords), head.spacing, strict=True):
        distances = g("Add", g("Max", distances, FLOOR), head.outlier_penalty)
        nearest.append(g("ReduceMin", distances, [1], keepdims=0))
        _, near = g.top(distances, head.neighbours, largest=False, ordered=False)
        local.append(g("ReduceMean", g("Gather", spacing, near), [1], keepdims=0))
    logs = [g("Log", least) for least in nearest]
    return Raw(votes, logs[0], logs[1], local[0], local[1], size=""), nearest[0]


def _apart(g: Graph, x: str, anchors: np.ndarray) -> str:
    """Adds the squared distances `[kinds, P]` of `[1, F]` to anchors `[kinds, F / kinds, P]`.

    Reading the anchors takes most of a head's time, so they are bytes. The point is two rows of
    bytes: its rounded values, and what the rounding left.
    """
    whole, steps = in_bytes(anchors.reshape(-1, anchors.shape[-1]).T)
    step = g("Add", g("Div", g("ReduceMax", g("Abs", x)), 127.0), 1e-12)
    scaled, zero = g("Div", x, step), np.uint8(128)
    rest = g("Mul", g("Sub", scaled, g("Round", scaled)), 254.0)
    rows = g("QuantizeLinear", g("Concat", scaled, rest, axis=0), 1.0, zero)
    width, products = anchors.shape[1], []
    for kind, block in enumerate(whole.T.reshape(anchors.shape)):
        own = g("Slice", rows, [kind * width], [(kind + 1) * width], [1])
        products.append(g("MatMulInteger", own, block, zero))
    joined = g.cast(g("Concat", *products, axis=0), np.float32)
    sums = g("MatMul", g("Mul", np.kron(np.eye(len(anchors)), [1, 1 / 254]), step), joined)
    lengths = g("ReduceSumSquare", g("Reshape", x, [len(anchors), -1]), [1])
    return g("Add", g("Add", g("Mul", sums, -2 * steps.T), lengths), np.square(anchors).sum(axis=1))


def _squared(g: Graph, points: str, anchors: np.ndarray) -> str:
    # With the factor as a node, ONNX Runtime fuses it in and loses its kernel for one row.
    products = g("MatMul", points, -2 * anchors)
    lengths = np.square(anchors).sum(axis=-2, keepdims=True)
    return g("Add", g("Add", products, g("ReduceSumSquare", points, [-1])), lengths)
