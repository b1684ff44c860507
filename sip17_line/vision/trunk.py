"""The frozen layers that describe each cell of a frame to the detector."""

import contextlib
import functools
import logging
from typing import Any

import cv2
import numpy as np

from sip17_core.errors import UsageError
from sip17_line import onnx_model
from sip17_line.vision.pictures import GRID, colours_of

STRIDE = 4  # A cell's side in pixels.
LEVELS = ("fine", "middle", "coarse")  # The trunk's outputs, each at half the size of the last.

_UNLIKE = 0.4  # A greater difference from the belt, as a logarithm, says no more.
_WIDEST = 512  # Of a ResNet's features. A wider one is too slow for every frame.

_log = logging.getLogger(__name__)


class Trunk:
    """The stages, as the bytes of an ONNX model."""

    def __init__(self, model: bytes) -> None:
        self.model, self._session = model, onnx_model.session(model)
        self.widths = [maps.shape[2] for maps in self(*np.zeros((2, GRID, GRID, 3), np.uint8))]

    @staticmethod
    @functools.cache
    def pretrained(name: str | None = None) -> "Trunk":
        """Returns the first three stages of this backbone if it suits, and else of the default one.

        On a PC that cannot get those, it returns `untrained`.
        """
        from sip17_line import backbones
        from sip17_line.backbones import integer, resnet

        for candidate in filter(None, (name, backbones.DEFAULT)):
            with contextlib.suppress(UsageError):
                backbone = backbones.load(candidate)
                if backbone.kind is resnet.ResNet and backbone.architecture.widths[-1] <= _WIDEST:
                    graph, maps = integer.maps(backbone, 112, 3)
                    return _finished(graph, maps)
        _log.warning("Without a pretrained ResNet, parts that touch are told apart less well.")
        return Trunk.untrained()

    @staticmethod
    @functools.cache
    def untrained() -> "Trunk":
        """Returns random filters, which need no download and part touching parts less well."""
        from sip17_line.backbones.graph import Graph

        graph, rng = Graph(), np.random.default_rng(0)

        def layer(x: str, inputs: int, outputs: int, side: int, stride: int) -> str:
            kernel = rng.normal(0, (2 / inputs) ** 0.5 / side, (outputs, inputs, side, side))
            kernel[::2] -= kernel[::2].mean(axis=(2, 3), keepdims=True)  # These see only edges.
            return graph.relu(graph.conv(x, kernel, np.zeros(outputs), stride, side // 2))

        logs = graph("Log", graph("Add", graph.cast("images", np.float32), 16.0))
        stem = graph.max_pool(layer(graph.maps(logs, np.array(4.6), np.array(1.0)), 3, 32, 5, 2))
        first = layer(stem, 32, 32, 3, 1)
        second = layer(layer(first, 32, 64, 3, 2), 64, 64, 3, 1)
        third = layer(layer(second, 64, 96, 3, 2), 96, 96, 3, 1)
        return _finished(graph, [stem, first, second, third])

    def __call__(self, pixels: np.ndarray, belt: np.ndarray) -> list[np.ndarray]:
        """Returns `cell_colours`, and then the features of each of `LEVELS`.

        The sides of the RGB pixels are multiples of `GRID`.
        """
        outputs = self._session.run(None, {"images": np.ascontiguousarray(pixels)[None]})
        return [cell_colours(pixels, belt), *(maps[0].transpose(1, 2, 0) for maps in outputs)]

    def rows(self, pixels: np.ndarray, belt: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Returns all the features `[N, F]` of some cells, which are numbered row by row."""
        colours, fine, *coarser = self(pixels, belt)
        y, x = np.divmod(cells, fine.shape[1])
        columns = [colours[y, x], fine[y, x]]
        for maps in map(np.ascontiguousarray, coarser):  # Bilinear, as the network enlarges them.
            factor = len(fine) // len(maps)
            v, u = (
                ((at + 0.5) / factor - 0.5).clip(0, n - 1)
                for at, n in zip((y, x), maps.shape, strict=False)
            )
            top, left, bottom, right = (
                f(at).astype(int) for f in (np.floor, np.ceil) for at in (v, u)
            )
            down, across = ((at % 1).astype(np.float32)[:, None] for at in (v, u))
            upper, lower = (
                (1 - across) * maps[row, left] + across * maps[row, right] for row in (top, bottom)
            )
            columns.append((1 - down) * upper + down * lower)
        return np.hstack(columns)


def cell_colours(pixels: np.ndarray, belt: np.ndarray) -> np.ndarray:
    """Returns the colours `[h, w, F]` of each cell's quarters, and their departure from `belt`."""
    own, usual = (colours_of(cv2.resize(x, None, fx=0.5, fy=0.5)) for x in (pixels, belt))
    change = own - usual
    brightness, one, other = cv2.split(abs(change))
    unlike = [np.minimum(x, _UNLIKE) for x in (brightness, 2 * np.maximum(one, other))]
    middle = cv2.resize(own, None, fx=0.5, fy=0.5)
    return np.dstack([middle, by_cell(cv2.merge([*cv2.split(change), *unlike]))])


def by_cell(half: np.ndarray) -> np.ndarray:
    """Returns maps `[2h, 2w, C]` as `[h, w, 4C]`, with the quarters of each cell side by side."""
    height, width = len(half) // 2, half.shape[1] // 2
    return half.reshape(height, 2, width, 2, -1).swapaxes(1, 2).reshape(height, width, -1)


def _finished(graph: Any, stages: list[str]) -> Trunk:
    for name, own in zip(LEVELS, (stages[:2], stages[2:3], stages[3:]), strict=True):
        graph("Concat", *own, axis=1, name=name)
    maps = dict.fromkeys(LEVELS, (np.float32, [1, None, None, None]))
    return Trunk(graph.model({"images": (np.uint8, [1, "H", "W", 3])}, maps).SerializeToString())
