"""The score: a weighted sum of standardised signals, each in its NumPy and its ONNX form."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sip17_line.backbones.graph import Graph
from sip17_line.exports.manifest import FITTED_SCORE
from sip17_line.exports.networks import UNFAMILIARITY, Outputs
from sip17_line.fitting.ensemble.head import Raw

MARGIN = "margin"

_LOCAL = 0.5  # How far a distance is judged against the spacing of the photos nearby, 0 to 1.
_LEAST_SPREAD = 0.02
_NO_VOTE = -1.0  # The runner-up of a single class.


class Signal(NamedTuple):
    """A number `[N]` for each image that is higher where the answer deserves less trust.

    Attributes:
        numpy: Computes it from a head's outputs.
        onnx: Adds it to a graph, given the names of those outputs there.
    """

    numpy: Callable[[Raw[np.ndarray]], np.ndarray]
    onnx: Callable[[Graph, Raw[str]], str]


def _margin(raw: Raw[np.ndarray]) -> np.ndarray:
    top = np.sort(np.pad(raw.votes.mean(axis=1), [(0, 0), (0, 1)], constant_values=_NO_VOTE))[
        :, -2:
    ]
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
}


@dataclasses.dataclass(frozen=True)
class Score:
    """Weighted sum of standardised distance, angle and margin.

    An image is judged after each of its views, on the mean of the features so far: a look. The
    first look that is sure gives the answer, or else the last.

    Attributes:
        angle: The angle's share of an image's unfamiliarity, 0 to 1. The distance has the rest.
        margin: The margin's share of the score, 0 to 1. The unfamiliarity has the rest.
        sure_below: A look with a lower score is sure.
        scales: For each look, each signal's median on known parts, and from there to its ninth
            decile.
    """

    angle: float = 1 / 3
    margin: float = 0.3
    sure_below: float = -np.inf
    scales: Sequence[dict[str, tuple[float, float]]] = dataclasses.field(default=(), hash=False)

    @property
    def sums(self) -> dict[str, dict[str, float]]:
        """The signals' weights in the unfamiliarity and in the score."""
        unfamiliarity = {"distance": 1 - self.angle, "angle": self.angle}
        score = {name: (1 - self.margin) * weight for name, weight in unfamiliarity.items()}
        return {UNFAMILIARITY: unfamiliarity, FITTED_SCORE: score | {MARGIN: self.margin}}

    def scaled_to(self, known: Sequence[Raw[np.ndarray]]) -> "Score":
        """Returns the score with the scales of these looks at known parts."""

        def scale(values: np.ndarray) -> tuple[float, float]:
            centre, high = np.quantile(values.astype(float), [0.5, 0.9]).tolist()
            return centre, max(high - centre, _LEAST_SPREAD)

        scales = [{k: scale(signal.numpy(raw)) for k, signal in SIGNALS.items()} for raw in known]
        return dataclasses.replace(self, scales=scales)

    def __call__(self, looks: Sequence[Raw[np.ndarray]]) -> np.ndarray:
        """Returns the score `[N]`."""
        return self.outputs(looks).signals[FITTED_SCORE]

    def outputs(self, looks: Sequence[Raw[np.ndarray]]) -> Outputs:
        """Returns the outputs of each image's deciding look, with the votes for logits."""
        signals = [self.signals(raw, look) for look, raw in enumerate(looks)]
        is_last = np.stack([found[FITTED_SCORE] < self.sure_below for found in signals])
        is_last[-1] = True
        picks = is_last.argmax(axis=0), np.arange(is_last.shape[1])
        return Outputs(
            logits=np.stack([raw.votes for raw in looks])[picks],
            distances=np.exp(np.stack([raw.log_distance for raw in looks])[picks]),
            embeddings=np.empty(0),
            signals={k: np.stack([found[k] for found in signals])[picks] for k in signals[0]},
        )

    def signals(self, raw: Raw[np.ndarray], look: int) -> dict[str, np.ndarray]:
        """Returns `Outputs.signals` of one look."""
        scales = self.scales[look].items()
        found = {k: (SIGNALS[k].numpy(raw) - centre) / spread for k, (centre, spread) in scales}
        for name, weights in self.sums.items():
            found[name] = np.sum([weight * found[k] for k, weight in weights.items()], axis=0)
        return found

    def graph(self, g: Graph, raw: Raw[str], look: str) -> dict[str, str]:
        """Adds `signals` to a graph, and returns their tensors."""
        found = {}
        for name, signal in SIGNALS.items():
            table = np.array([scales[name] for scales in self.scales]).T
            centre, spread = (g("Gather", column, look) for column in table)
            found[name] = g("Div", g("Sub", signal.onnx(g, raw), centre), spread)
        for name, weights in self.sums.items():
            found[name] = g("Sum", *(g("Mul", found[k], weight) for k, weight in weights.items()))
        return found
