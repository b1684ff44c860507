"""A ResNet in 8-bit arithmetic.

Its ranges come from generated pictures and never from a user's photos, so the cached features of
a photo stay good when other photos are added.
"""

import copy
import functools

import numpy as np
from PIL import Image, ImageDraw

from sip17_line import onnx_model
from sip17_line.backbones.graph import Graph
from sip17_line.backbones.resnet import ResNet
from sip17_line.backbones.weights import Backbone

# With 8 bits, processors without VNNI overflow in sums of two products, and so give other features.
_WEIGHT_LIMIT = 63
_GREY = 116  # The pixel value that stands for zero, as in the first layer's padding.
_PICTURES, _PICTURE_SIDE = 24, 112


def maps(backbone: Backbone, size: int, stages: int) -> tuple[Graph, list[str]]:
    """Returns a graph on uint8 `images` `[B, size, size, 3]`, and the maps up to a stage."""
    network = _on_bytes(backbone)
    network.stages = network.stages[:stages]
    graph = _Integer(_Recorder(network).ranges(size), size % 2 == 0)
    return graph, network.maps(graph, "images")


def _on_bytes(backbone: Backbone) -> ResNet:
    """Returns a copy of the network whose first layer does the normalisation."""
    assert isinstance(backbone.architecture, ResNet)
    network = copy.copy(backbone.architecture)
    mean, std = (255 * x[:, None, None] for x in backbone.pixel_statistics)
    kernel, bias = network.convs["conv1"]
    first = kernel / std, bias + (kernel * (_GREY - mean) / std).sum(axis=(1, 2, 3))
    network.convs = network.convs | {"conv1": first}
    return network


class _OnBytes(Graph):
    def __init__(self) -> None:
        super().__init__("b")

    def _planes(self, x: str) -> str:
        planes = self("Transpose", x, perm=[0, 3, 1, 2])
        return self("DequantizeLinear", planes, 1.0, np.uint8(_GREY))


class _Recorder(_OnBytes):
    """Runs the network in floats, to see what values each convolution and each sum gives."""

    def __init__(self, network: ResNet) -> None:
        super().__init__()
        self._results: list[str] = []
        network.maps(self, self._planes("images"))

    def conv(self, x: str, kernel: np.ndarray, bias: np.ndarray, stride: int, pad: int) -> str:
        self._results.append(super().conv(x, kernel, bias, stride, pad))
        return self._results[-1]

    def add(self, x: str, y: str) -> str:
        self._results.append(super().add(x, y))
        return self._results[-1]

    def ranges(self, size: int) -> np.ndarray:
        """Returns each result's lowest and highest value, `[results, 2]`, with zero between."""
        outputs = {name: (np.float32, [None] * 4) for name in self._results}
        model = self.model({"images": (np.uint8, ["B", size, size, 3])}, outputs)
        session = onnx_model.session(model.SerializeToString())
        pictures = (np.asarray(picture.resize((size, size)))[None] for picture in _pictures())
        runs = (session.run(None, {"images": picture}) for picture in pictures)
        ends = np.array([[(x.min(initial=0), x.max(initial=1e-6)) for x in run] for run in runs])
        # In half precision, so that the last bits of another processor's sums change nothing.
        return np.c_[ends[..., 0].min(0), ends[..., 1].max(0)].astype(np.float16).astype(float)


class _Integer(_OnBytes):
    """Rounds weights and results, in the pattern that runtimes turn into integer kernels."""

    def __init__(self, ranges: np.ndarray, is_even: bool) -> None:
        super().__init__()
        self._is_even = is_even
        self._recorded = iter(ranges)
        self._steps = {"images": 1.0}  # Of the tensors that are rounded.
        self._ranges: dict[str, np.ndarray] = {}  # Of those that wait to see if a ReLU follows.

    def conv(self, x: str, kernel: np.ndarray, bias: np.ndarray, stride: int, pad: int) -> str:
        step = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)) / _WEIGHT_LIMIT, 1e-12)
        # A channel that training switched off keeps its bias, which must fit in 32 bits.
        step = np.maximum(step, np.abs(bias) / self._steps[x] / 2**30).astype(np.float32)
        whole = _whole(kernel / step[:, None, None, None])
        unit, pads = step * np.float32(self._steps[x]), [pad] * 4
        if x == "images" and self._is_even and (whole.shape[-1], stride) == (7, 2):
            # The same sums over squares of 2x2 pixels: three channels get no fast kernel.
            whole = np.pad(whole, ((0, 0), (0, 0), (1, 0), (1, 0))).reshape(-1, 3, 4, 2, 4, 2)
            whole = whole.transpose(0, 3, 5, 1, 2, 4).reshape(-1, 12, 4, 4)
            x, stride, pads = self._squares(), 1, [2, 2, 1, 1]
        elif x == "images":
            x = self._planes(x)
        weights = self("DequantizeLinear", whole, step, np.zeros(len(step), np.int8), axis=0)
        offsets = self("DequantizeLinear", np.rint(bias / unit).astype(np.int32), unit, axis=0)
        return self._waiting(self("Conv", x, weights, offsets, strides=[stride] * 2, pads=pads))

    def _squares(self) -> str:
        """Returns the pixels at half the size, with the 12 values of each square as channels."""
        rows = (self("Slice", "images", [first], [2**30], [1], [2]) for first in (0, 1))
        return self._planes(self.concat([self("Reshape", own, [0, 0, -1, 6]) for own in rows]))

    def add(self, x: str, y: str) -> str:
        x, y = (t if t in self._steps else self._signed(t) for t in (x, y))
        return self._waiting(super().add(x, y))

    def relu(self, x: str) -> str:
        return self._rounded(x, self._ranges[x].max() / 255, 0)  # Bytes cannot go below zero.

    def max_pool(self, x: str) -> str:
        return self._rounded(super().max_pool(x), self._steps[x], 0)

    def _waiting(self, x: str) -> str:
        self._ranges[x] = next(self._recorded)
        return x

    def _signed(self, x: str) -> str:
        low, high = self._ranges[x]
        return self._rounded(x, (high - low) / 255, round(-255 * low / (high - low)))

    def _rounded(self, x: str, step: float, zero: int) -> str:
        grid = self.constant(np.float32(step)), self.constant(np.uint8(zero))
        result = self("DequantizeLinear", self("QuantizeLinear", x, *grid), *grid)
        self._steps[result] = float(np.float32(step))
        return result


def _whole(kernel: np.ndarray) -> np.ndarray:
    """Rounds to int8 so that each window keeps its sum, as neighbouring inputs are much alike.

    This is the kernel-wise step of SQuant (Guo et al. 2022). It halves the features' error.
    """
    windows = kernel.reshape(*kernel.shape[:2], -1)
    floor = np.floor(windows)
    rest = windows - floor
    rank = np.argsort(np.argsort(-rest))
    return (
        (floor + (rank < np.rint(rest.sum(-1, keepdims=True))))
        .reshape(kernel.shape)
        .astype(np.int8)
    )


@functools.cache
def _pictures() -> list[Image.Image]:
    rng = np.random.default_rng(0)
    return [_picture(_PICTURE_SIDE, rng) for _ in range(_PICTURES)]


def _picture(size: int, rng: np.random.Generator) -> Image.Image:
    """Returns a few or many overlapping shapes, in any colours and sizes."""
    vivid = rng.uniform()

    def colour() -> tuple[int, ...]:
        return tuple((255 * (vivid * rng.random(3) + (1 - vivid) * rng.random())).astype(int))

    image = Image.new("RGB", (2 * size, 2 * size), colour())
    for _ in range(int(2 ** rng.uniform(1, 9))):
        centre, radius = rng.uniform(0, 2 * size, 2), size * 2 ** rng.uniform(-5, -0.5)
        corners = int(rng.choice([3, 4, 6, 32]))
        ImageDraw.Draw(image).regular_polygon(
            (*centre, radius), corners, rng.uniform(0, 360), colour(), colour(), 2
        )
    return image.reduce(2)
