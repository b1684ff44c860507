"""Tells each pixel of a frame as belt, a part, the core of one, or the seam between two.

A frozen trunk describes each cell of 4x4 pixels, and a small perceptron, which is all that is
learnt, answers for the cell's four quarters.
"""

import itertools

import cv2
import numpy as np

from sip17_line import onnx_model
from sip17_line.vision.background import Background, backdrop
from sip17_line.vision.trunk import LEVELS, Trunk, cell_colours

MAPS = 3  # Part, core, and where two parts meet.

_COLOURS = 2.5  # Their weight, since they are few among the features.
_HIDDEN = (64, 32)
_BATCH, _RATE, _DECAY = 256, 4e-3, 0.05


class Network:
    """The trunk and what was learnt on it, as the bytes of one ONNX model."""

    def __init__(self, model: bytes) -> None:
        self.model, self._session = model, onnx_model.session(model)

    @classmethod
    def of(cls, trunk: Trunk, layers: list[np.ndarray]) -> "Network":
        """Returns a trunk with layers, each of weights `[inputs + 1, outputs]` and a bias row."""
        import onnx

        from sip17_line.backbones.graph import Graph

        graph, first = Graph("head"), layers[0]
        colour, *weights = np.split(first[:-1], np.cumsum(trunk.widths[:-1]))
        x = graph.dense("colours", colour, first[-1])
        for level, (name, own) in enumerate(zip(LEVELS, weights, strict=True)):
            maps = graph("MatMul", graph("Transpose", name, perm=[0, 2, 3, 1]), own)
            if level:
                factors = np.array([1, 2**level, 2**level, 1], np.float32)
                maps = graph("Resize", maps, "", factors, mode="linear")
            x = graph.add(x, maps)
        for layer in layers[1:]:
            x = graph.dense(graph.relu(x), layer[:-1], layer[-1])
        graph("Identity", x, name="logits")
        model, shape = onnx.load_from_string(trunk.model), [1, None, None, None]
        del model.graph.output[:]
        model.graph.input.append(
            onnx.helper.make_tensor_value_info("colours", onnx.TensorProto.FLOAT, shape)
        )
        return cls(graph.after(model, {"logits": (np.float32, shape)}).SerializeToString())

    def __call__(self, pixels: np.ndarray, background: Background | None) -> np.ndarray:
        """Returns the logits `[H, W, MAPS]` of RGB pixels, whose sides are multiples of 16."""
        inputs = {
            "images": np.ascontiguousarray(pixels)[None],
            "colours": cell_colours(pixels, backdrop(pixels, background))[None],
        }
        logits = self._session.run(None, inputs)[0][0]
        height, width = logits.shape[:2]
        quarters = logits.reshape(height, width, 2, 2, MAPS).swapaxes(1, 2)
        return cv2.resize(quarters.reshape(2 * height, -1, MAPS), None, fx=2, fy=2)


class Trainer:
    """Fits a network's layers by AdamW, each time from where it left off."""

    def __init__(self, trunk: Trunk, rng: np.random.Generator) -> None:
        self._trunk, self._rng = trunk, rng
        self._layers: list[np.ndarray] = []

    def fit(self, rows: np.ndarray, targets: np.ndarray, steps: int) -> Network:
        """Returns the network for features `[N, F]` and targets `[N, 4 * MAPS]` from 0 to 1."""
        rng = self._rng
        if not self._layers:
            self._mean, spread = rows[::8].mean(axis=0), rows[::8].std(axis=0)
            self._scale = 1 / (spread + 0.1 * spread.mean())
            self._scale[: self._trunk.widths[0]] = _COLOURS / (
                spread[: self._trunk.widths[0]] + 0.02
            )
            for inputs, outputs in itertools.pairwise((rows.shape[1], *_HIDDEN, 4 * MAPS)):
                self._layers.append(rng.normal(0, inputs**-0.5, (inputs + 1, outputs)).astype("f"))
        layers = self._layers
        moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]
        for step, batch in enumerate(rng.integers(len(rows), size=(steps, _BATCH))):
            x = (rows[batch] - self._mean) * self._scale
            # The widest view could tell a pasted part from a real one, so it is often withheld.
            x[: _BATCH // 2, -self._trunk.widths[-1] :] = 0
            *inputs, logits = _forward(layers, x)
            chances, wanted = 0.5 + 0.5 * np.tanh(logits / 2), targets[batch]
            # Belt that the network is sure is a part may be a part that nobody has marked.
            doubt = chances[:, ::MAPS].min(axis=1) * ~wanted.any(axis=1)
            error = (chances - wanted) * ((2 - 2 * doubt).clip(0.25, 1) / _BATCH)[:, None]
            rate = _RATE * min((step + 1) / 50, 1 - step / steps)
            for layer, x, (mean, square) in list(zip(layers, inputs, moments, strict=True))[::-1]:
                slope = np.vstack([x.T @ error, error.sum(axis=0)])
                if layer is not layers[0]:
                    error = (error @ layer[:-1].T) * (x > 0)
                mean += 0.1 * (slope - mean)
                square += max(0.01, 1 / (step + 1)) * (slope * slope - square)
                layer -= rate * (mean / np.sqrt(square + 1e-12) + _DECAY * layer)
        first = layers[0][:-1] * self._scale[:, None]
        first = np.vstack([first, layers[0][-1] - self._mean @ first])
        return Network.of(self._trunk, [first, *layers[1:]])


def _forward(layers: list[np.ndarray], x: np.ndarray) -> list[np.ndarray]:
    """Returns the input of each layer, and the logits."""
    values = [x]
    for layer in layers:
        x = x @ layer[:-1] + layer[-1]
        values.append(x if layer is layers[-1] else np.maximum(x, 0, out=x))
    return values
