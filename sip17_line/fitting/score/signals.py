"""The score, made of standardised signals, each in its NumPy and its ONNX form.

It is their weighted sum, unless the size alone is more damning. `network` then takes the greater
of that and the damage, which a sum would drown in the whole part's likeness.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sip17_line.backbones.graph import Graph
from sip17_line.exports.manifest import FITTED_SCORE, SIZE
from sip17_line.exports.networks import UNFAMILIARITY, Outputs
from sip17_line.fitting.ensemble.head import Raw
from sip17_line.fitting.score.scales import LEAST_SPREAD, Scale

MARGIN = "margin"

_LOCAL = 0.5  # How far a distance is judged against the spacing of the photos nearby, 0 to 1.
_NO_VOTE = -1.0  # The runner-up of a single class.


class Signal(NamedTuple):
    """A number `[N]` for each image that is higher where the answer deserves less trust.

    Attributes:
        numpy: Computes it from a head's outputs.
        onnx: Adds it to a graph, given the names of those outputs there.
        least_spread: Known parts may happen to be more alike than this, but no new one is.
    """

    numpy: Callable[[Raw[np.ndarray]], np.ndarray]
    onnx: Callable[[Graph, Raw[str]], str]
    least_spread: float = LEAST_SPREAD


def _margin(raw: Raw[np.ndarray]) -> np.ndarray:
    votes = np.pad(raw.votes.mean(axis=1), [(0, 0), (0, 1)], constant_values=_NO_VOTE)
    top = np.sort(votes)[:, -2:]
    return top[:, 0] - top[:, 1]


def _margin_graph(g: Graph, raw: Raw[str]) -> str:
    votes = g("Pad", g("ReduceMean", raw.votes, [1], keepdims=0), [0, 0, 0, 1], _NO_VOTE)
    top, _ = g.top(votes, 2, largest=True)
    return g("MatMul", top, [-1.0, 1.0])


SIGNALS = {
    "distance": Signal(
        lambda raw: raw.log_distance - _LOCAL * raw.local_spacing,
        lambda g, raw: g("Sub", raw.log_distance, g("Mul", raw.local_spacing, _LOCAL)),
    ),
    "angle": Signal(
        lambda raw: raw.log_chord - _LOCAL * raw.local_chord,
        lambda g, raw: g("Sub", raw.log_chord, g("Mul", raw.local_chord, _LOCAL)),
    ),
    MARGIN: Signal(_margin, _margin_graph),
    SIZE: Signal(lambda raw: raw.size, lambda g, raw: raw.size, 0.3),
}


@dataclasses.dataclass(frozen=True)
class Score:
    """Joins the distance, the angle, the margin and the size.

    An image is judged after each of its views, on the mean of the features so far: a look. The
    first look that is sure gives the answer, or else the last.

    Attributes:
        angle: The angle's share of an image's unfamiliarity, 0 to 1. The distance has the rest.
        margin: The margin's share of its appearance, 0 to 1. The unfamiliarity has the rest.
        sure_below: A look with a lower score is sure.
        sure_above: So is one with a higher score.
        size: The size's share of the sum, if it is a signal. The appearance has the rest, and all
            of it for a class that has no sizes.
        slack: By how much less the size counts on its own.
        scales: For each look, each signal's.
    """

    angle: float = 1 / 3
    margin: float = 0.3
    sure_below: float = -np.inf
    sure_above: float = np.inf
    size: float | None = None
    slack: float = 2.0
    scales: Sequence[dict[str, Scale]] = dataclasses.field(default=(), hash=False, compare=False)

    @property
    def weights(self) -> dict[str, float]:
        """Each signal's weight in the sum."""
        rest = {name: (1 - (self.size or 0)) * w for name, w in self._sums[FITTED_SCORE].items()}
        return rest if self.size is None else rest | {SIZE: self.size}

    @property
    def _sums(self) -> dict[str, dict[str, float]]:
        unfamiliarity = {"distance": 1 - self.angle, "angle": self.angle}
        score = {name: (1 - self.margin) * weight for name, weight in unfamiliarity.items()}
        return {UNFAMILIARITY: unfamiliarity, FITTED_SCORE: score | {MARGIN: self.margin}}

    def scaled_to(
        self, known: Sequence[Raw[np.ndarray]], labels: np.ndarray | None = None
    ) -> "Score":
        """Returns the score with the scales of these looks at known parts, by class if given."""

        def scale(signal: Signal, raw: Raw[np.ndarray]) -> Scale:
            return Scale.fit(signal.numpy(raw), labels, raw.votes.shape[-1], signal.least_spread)

        scales = [{name: scale(SIGNALS[name], raw) for name in self.weights} for raw in known]
        return dataclasses.replace(self, scales=scales)

    def __call__(self, looks: Sequence[Raw[np.ndarray]]) -> np.ndarray:
        """Returns the score `[N]`."""
        return self.outputs(looks).signals[FITTED_SCORE]

    def outputs(self, looks: Sequence[Raw[np.ndarray]]) -> Outputs:
        """Returns the outputs of each image's deciding look, with the votes for logits."""
        signals = [self.signals(raw, look) for look, raw in enumerate(looks)]
        is_last = np.stack([self.is_sure(found[FITTED_SCORE]) for found in signals])
        is_last[-1] = True
        picks = is_last.argmax(axis=0), np.arange(is_last.shape[1])
        return Outputs(
            logits=np.stack([raw.votes for raw in looks])[picks],
            distances=np.exp(np.stack([raw.log_distance for raw in looks])[picks]),
            embeddings=np.empty(0),
            signals={k: np.stack([found[k] for found in signals])[picks] for k in signals[0]},
        )

    def is_sure(self, scores: np.ndarray) -> np.ndarray:
        """Returns which of a look's scores need no further view."""
        return (scores < self.sure_below) | (scores > self.sure_above)

    def is_sure_graph(self, g: Graph, score: str) -> str:
        """Adds the same to a graph."""
        return g("Or", g("Less", score, self.sure_below), g("Greater", score, self.sure_above))

    def signals(self, raw: Raw[np.ndarray], look: int) -> dict[str, np.ndarray]:
        """Returns `Outputs.signals` of one look."""
        labels = raw.votes.mean(axis=1).argmax(axis=-1)
        found = {k: scale(SIGNALS[k].numpy(raw), labels) for k, scale in self.scales[look].items()}
        for name, weights in self._sums.items():
            found[name] = np.sum([weight * found[k] for k, weight in weights.items()], axis=0)
        if self.size is not None:
            looks = found[FITTED_SCORE]
            size = np.where(np.isnan(found[SIZE]), looks, found[SIZE])
            found[FITTED_SCORE] = np.maximum(looks + self.size * (size - looks), size - self.slack)
        return found

    def graph(self, g: Graph, raw: Raw[str], look: str) -> dict[str, str]:
        """Adds `signals` to a graph, and returns their tensors."""
        label = g("ArgMax", g("ReduceMean", raw.votes, [0, 1], keepdims=0))
        row, found = g("Add", g("Mul", look, len(self.scales[0][MARGIN].centre)), label), {}
        for name in self.weights:
            table = Scale(*np.concatenate([scales[name] for scales in self.scales], axis=1))
            found[name] = table.graph(g, SIGNALS[name].onnx(g, raw), row)
        for name, weights in self._sums.items():
            found[name] = g("Sum", *(g("Mul", found[k], weight) for k, weight in weights.items()))
        if self.size is not None:
            looks = found[FITTED_SCORE]
            size = g("Where", g("IsNaN", found[SIZE]), looks, found[SIZE])
            joined = g("Add", looks, g("Mul", g("Sub", size, looks), self.size))
            found[FITTED_SCORE] = g("Max", joined, g("Sub", size, self.slack))
        return found
