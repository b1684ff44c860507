"""Writes ONNX graphs, with standard operators only."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# ONNX Runtime reads these from release 1.14 on.
OPSET, IR_VERSION = 18, 8

Signature = Mapping[str, tuple[Any, Sequence[int | str | None]]]


class Graph:
    """A graph under construction, in which a tensor is its name. It implements `ops.Ops`."""

    def __init__(self, prefix: str = "t") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._prefix = prefix

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node and returns its output. An input that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        node = f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name or node], node, **attributes))
        return name or node

    def constant(self, value: Any) -> str:
        """Adds a constant. Floats of double precision are stored in single."""
        array = np.asarray(value)
        return self._add(array.astype(np.float32) if array.dtype == np.float64 else array)

    def double(self, value: float) -> str:
        """Adds a constant in double precision."""
        return self._add(np.array(value, np.float64))

    def _add(self, array: np.ndarray) -> str:
        name = f"{self._prefix}_constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def through(self, model: bytes, x: str) -> str:
        """Adds the nodes of a model with one input, and returns its one output."""
        body = onnx.load_from_string(model).graph
        for node in body.node:
            node.input[:] = [x if name == body.input[0].name else name for name in node.input]
        self.nodes += body.node
        self.constants += body.initializer
        return body.output[0].name

    def top(self, x: str, count: int, largest: bool, ordered: bool = True) -> tuple[str, str]:
        """Returns the extreme values along the last axis, and their places."""
        values = self("TopK", x, [count], largest=int(largest), sorted=int(ordered))
        self.nodes[-1].output.append(f"{values}_places")
        return values, f"{values}_places"

    def loop(self, most: int, state: np.ndarray, body: onnx.GraphProto) -> list[str]:
        """Runs `body` until it says to stop, and returns its last state and its further outputs.

        Those are stacked by round.
        """
        first = self("Loop", np.int64(most), True, state, body=body)
        self.nodes[-1].output.extend(f"{first}_{i}" for i in range(len(body.output) - 2))
        return list(self.nodes[-1].output)

    def cast(self, x: Any, dtype: Any, name: str = "") -> str:
        """Converts to a NumPy type."""
        return self("Cast", x, to=_type(dtype), name=name)

    def model(self, inputs: Signature, outputs: Signature) -> onnx.ModelProto:
        """Returns the finished model, given the NumPy type and the shape of each end."""
        graph = helper.make_graph([], "sip17", _ends(inputs), [])
        opsets = [helper.make_opsetid("", OPSET)]
        empty = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return self.after(empty, outputs)

    def after(self, model: onnx.ModelProto, outputs: Signature) -> onnx.ModelProto:
        """Appends the nodes to a model whose tensors they read, with further outputs."""
        model.graph.node.extend(self.nodes)
        model.graph.initializer.extend(self.constants)
        model.graph.output.extend(_ends(outputs))
        return model

    def maps(self, images: str, mean: np.ndarray, std: np.ndarray) -> str:
        return self("Transpose", self("Div", self("Sub", images, mean), std), perm=[0, 3, 1, 2])

    def conv(self, x: str, kernel: np.ndarray, bias: np.ndarray, stride: int, pad: int) -> str:
        return self("Conv", x, kernel, bias, strides=[stride] * 2, pads=[pad] * 4)

    def max_pool(self, x: str) -> str:
        return self("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def relu(self, x: str) -> str:
        return self("Relu", x)

    def gelu(self, x: str) -> str:
        erf = self("Erf", self("Div", x, np.sqrt(2)))
        return self("Mul", self("Mul", x, self("Add", erf, 1.0)), 0.5)

    def add(self, x: str, y: str) -> str:
        return self("Add", x, y)

    def tokens(self, x: str, positions: np.ndarray) -> str:
        patches = self("Transpose", self("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
        return self("Add", self("Pad", patches, [0, 1, 0, 0, 0, 0]), positions)

    def dense(self, x: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        return self("Add", self("MatMul", x, kernel), bias)

    def layer_norm(self, x: str, scale: np.ndarray, bias: np.ndarray, epsilon: float) -> str:
        return self("LayerNormalization", x, scale, bias, epsilon=epsilon)

    def attention(self, query: str, key: str, value: str, heads: int, dim: int) -> str:
        def split(x: str, order: list[int]) -> str:
            return self("Transpose", self("Reshape", x, [0, 0, heads, dim]), perm=order)

        scores = self("MatMul", split(query, [0, 2, 1, 3]), split(key, [0, 2, 3, 1]))
        mixed = self("MatMul", self("Softmax", scores), split(value, [0, 2, 1, 3]))
        return self("Reshape", self("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, heads * dim])

    def mean_of_maps(self, x: str) -> str:
        return self("Flatten", self("GlobalAveragePool", x))

    def mean_of_tokens(self, x: str, start: int, stop: int) -> str:
        return self("ReduceMean", self("Slice", x, [start], [stop], [1]), [1], keepdims=0)

    def concat(self, parts: Sequence[str]) -> str:
        return self("Concat", *parts, axis=-1)


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _ends(signature: Signature) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(k, _type(t), shape) for k, (t, shape) in signature.items()
    ]
