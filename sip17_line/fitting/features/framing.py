"""Measures the part in the network's input, and cuts out the square that the backbone sees.

The part is what differs from the belt at the rim, by ratios, so the light does not move it. Its
size and its long axis are the moments of that soft mask. This is written only in ONNX, which the
fit runs too.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from sip17_line import onnx_model
from sip17_line.backbones.graph import Graph
from sip17_line.fitting.features import light
from sip17_line.vision.silhouettes import BLACK, DARK, FAINTEST, OPPONENTS

_CELLS = 48  # The mask has at least so many a side, and under twice as many.
_OUTSIDE, _INSIDE = 0.22, 0.42  # Shares of the greatest contrast, between which the mask rises.
# A turned square's side is `_ROOM * length ** _ZOOM`, in units of the input's side. Below a power
# of 1 a larger part still looks larger.
_ROOM, _ZOOM = 1.2, 0.75

_STEADY = 0.01  # A bias that leaves a symmetric part as it lies, where rounding would turn it.


class _Pose(NamedTuple):
    """Tensors: the mask's centre and long axis `[1, 2]`, its size, and the belt `[C, 1, 1]`."""

    centre: str
    axis: str
    size: str
    belt: str


@dataclasses.dataclass(frozen=True)
class Framing:
    """How an input becomes what the backbone sees.

    Attributes:
        side: Of that square, in pixels.
        turned: Whether it is centred on the part, along its long axis. Else it is the whole input.
    """

    side: int
    turned: bool = False

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Returns uint8 `[N, side, side, C]` for `[N, S, S, C]`."""
        if not self.turned and images.shape[1] == self.side:
            return images
        found = np.empty((len(images), self.side, self.side, images.shape[-1]), np.uint8)
        return _run(self, "square", images, found)

    def graph(self, g: Graph, image: str, shape: tuple[int, ...], measure: bool) -> tuple[str, str]:
        """Adds the square of a uint8 `image` `[1, *shape]` and, if asked for, its `sizes`."""
        planes = g.cast(g("Transpose", image, perm=[0, 3, 1, 2]), np.float32)
        pose = _pose(g, planes, shape) if measure or self.turned else _Pose("", "", "", "")
        if self.turned:
            line = (np.arange(self.side) + 0.5) / self.side - 0.5
            places = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
            # The sampler's coordinates span the input from -1 to 1.
            span = g("Mul", g("Pow", g("Gather", pose.size, [0], axis=1), _ZOOM), 2 * _ROOM)
            turn = g("MatMul", g("Mul", pose.axis, span), [[1.0, 0, 0, 1], [0, 1, -1, 0]])
            grid = g("Gemm", places, g("Reshape", turn, [2, 2]), g("Mul", pose.centre, 2.0))
            grid = g("Reshape", grid, [1, self.side, self.side, 2])
            planes = g("Add", g("GridSample", g("Sub", planes, pose.belt), grid), pose.belt)
        elif shape[0] != self.side:
            weights = _shrinking(shape[0], self.side)
            planes = g("MatMul", weights.T, g("MatMul", planes, weights))
        else:
            return image, pose.size
        square = g("QuantizeLinear", planes, 1.0, np.uint8(0))
        return g("Transpose", square, perm=[0, 2, 3, 1]), pose.size


def sizes(images: np.ndarray) -> np.ndarray:
    """Returns each part's length, width and area `[N, 3]`, in units of its image's side."""
    return _run(Framing(images.shape[1]), "size", images, np.empty((len(images), 3), np.float32))


def _run(framing: Framing, output: str, images: np.ndarray, found: np.ndarray) -> np.ndarray:
    session = _session(framing, output, images.shape[1:])
    for row, image in enumerate(images):
        found[row] = session.run(None, {"images": image[None]})[0][0]
    return found


@functools.lru_cache(maxsize=16)
def _session(framing: Framing, output: str, shape: tuple[int, ...]) -> Any:
    g = Graph()
    square, size = framing.graph(g, "images", shape, output == "size")
    tensor, end = (size, (np.float32, [1, 3])) if output == "size" else (square, (np.uint8, None))
    g("Identity", tensor, name=output)
    model = g.model({"images": (np.uint8, [1, *shape])}, {output: end})  # type: ignore[dict-item]
    return onnx_model.session(model.SerializeToString())


def _shrinking(old: int, new: int) -> np.ndarray:
    """Returns the weights `[old, new]` of an antialiased linear resize."""
    apart = ((np.arange(old) + 0.5) / old)[:, None] - (np.arange(new) + 0.5) / new
    weights = (1 - abs(apart) * min(old, new)).clip(0)
    return weights / weights.sum(axis=0)


def _pose(g: Graph, planes: str, shape: tuple[int, ...]) -> _Pose:
    step = max(1, shape[0] // _CELLS)
    cells = shape[0] // step
    small = g("AveragePool", planes, kernel_shape=[step] * 2, strides=[step] * 2)
    line = (np.arange(cells) + 0.5) * step / shape[0] - 0.5
    x, y = (own.ravel() for own in np.meshgrid(line, line))
    powers = np.stack([np.ones_like(x), x, y, x * x + y * y, x * x - y * y, 2 * x * y])
    colours = g("Reshape", small, [shape[-1], -1])
    rim = light.rim_places(cells)
    belt = g("Unsqueeze", light.median_graph(g, g("Gather", colours, rim, axis=1), len(rim)), [1])
    # A trace of mask everywhere keeps the moments of a blank picture finite.
    mask = g("Add", _mask(g, colours, belt, cells, shape[-1]), 1e-7)
    sums = g("Reshape", g("MatMul", powers, g("Reshape", mask, [-1, 1])), [1, -1])

    def columns(tensor: str, *which: int) -> str:
        return g("Gather", tensor, list(which), axis=1)

    mass = columns(sums, 0)
    means = g("Div", sums, mass)
    products = g("Mul", columns(means, 1, 2, 1), columns(means, 1, 2, 2))
    shifts = g("MatMul", products, [[1.0, 1, 0], [1, -1, 0], [0, 0, 2]])
    central = g("Sub", columns(means, 3, 4, 5), shifts)
    # The sum and the difference of the variances along the two axes.
    total, oblong = columns(central, 0), g("ReduceL2", columns(central, 1, 2), [1])
    # An even bar's length is the root of twelve times its variance.
    squares = g("MatMul", g.concat([total, oblong]), [[6.0, 6], [6, -6]])
    size = g.concat([g("Sqrt", g("Max", squares, cells**-2.0)), g("Mul", mass, cells**-2.0)])
    # Halves the angle of the second moments.
    leaning = g("Add", columns(central, 1, 2), g("Mul", total, [_STEADY, 0]))
    cosine = columns(g("LpNormalization", leaning), 0)
    axis = g("Sqrt", g("Relu", g("Add", g("Mul", cosine, [0.5, -0.5]), 0.5)))
    axis = g("Where", g("Less", columns(central, 2), 0.0), g("Mul", axis, [1.0, -1]), axis)
    # The third moment along the axis tells its heavier end, which goes on the right.
    centre = columns(means, 1, 2)
    along = g("Sub", g("MatMul", axis, powers[1:3]), g("ReduceSum", g("Mul", axis, centre)))
    skew = g("ReduceSum", g("Mul", g("Mul", along, along), g("Mul", along, mask)))
    even = g("Mul", g("Mul", g("Pow", total, 1.5), mass), -_STEADY)
    axis = g("Where", g("Less", skew, even), g("Neg", axis), axis)
    return _Pose(centre, axis, size, g("Unsqueeze", belt, [2]))


def _mask(g: Graph, colours: str, belt: str, cells: int, channels: int) -> str:
    """Adds how surely each cell of `colours` `[C, P]` is on the part, `[1, P]`."""
    opponents = OPPONENTS if channels == 3 else [[1.0]]
    logs, belt = (
        g("MatMul", opponents, g("Log", g("Add", own, float(BLACK)))) for own in (colours, belt)
    )
    apart = g("Sub", logs, belt)
    ones = np.ones((1, channels), np.float32)
    contrast = g("Sqrt", g("MatMul", ones, g("Mul", apart, apart)))
    # On a dark belt, what is darker still is mostly shadow.
    trust = g("Exp", g("Mul", g("Min", g("Sub", g("Gather", belt, [0]), np.log(DARK)), 0.0), 4.0))
    is_darker = g.cast(g("Less", g("Gather", apart, [0]), 0.0), np.float32)
    contrast = g("Mul", contrast, g("Add", g("Mul", is_darker, g("Sub", trust, 1.0)), 1.0))
    # The greatest contrast that a whole 3x3 block has, away from the rim, where rails lie.
    edge, negative = cells // 8, g("Reshape", g("Neg", contrast), [1, 1, cells, cells])
    middle = g("Slice", negative, [edge] * 2, [-edge] * 2, [2, 3])
    peak = g("Neg", g("ReduceMin", g("MaxPool", middle, kernel_shape=[3, 3]), keepdims=0))
    share, rise = g("Div", contrast, g("Max", peak, FAINTEST)), _INSIDE - _OUTSIDE
    return g("HardSigmoid", share, alpha=1 / rise, beta=-_OUTSIDE / rise)
