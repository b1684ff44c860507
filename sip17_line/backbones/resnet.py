"""ResNets with timm's weight names (He et al. 2016, "Deep Residual Learning")."""

import itertools
from collections.abc import Mapping

import numpy as np

from sip17_line.backbones.ops import Ops, Tensor

_STAGES = (1, 2, 3, 4)
_EPSILON = 1e-5


class ResNet:
    """Gives the mean of each channel after each of the four stages.

    The early stages keep the colour, texture and size that the last one has learnt to ignore.

    Attributes:
        convs: Each convolution's kernel and bias, with its batch normalisation folded in.
        stages: For each stage and block, the names of the convolutions on the block's main path.
    """

    def __init__(self, config: Mapping, weights: Mapping[str, np.ndarray]) -> None:
        self.convs = {
            name.removesuffix(".weight"): _folded(name.removesuffix(".weight"), weights)
            for name, array in weights.items()
            if array.ndim == 4
        }
        self.stages = [list(self._blocks(stage)) for stage in _STAGES]
        self.widths = tuple(len(self.convs[blocks[-1][-1]][1]) for blocks in self.stages)

    def _blocks(self, stage: int) -> list[list[str]]:
        paths = ([f"layer{stage}.{i}.conv{j}" for j in (1, 2, 3)] for i in itertools.count())
        found = itertools.takewhile(lambda path: path[0] in self.convs, paths)
        return [[name for name in path if name in self.convs] for path in found]

    def __call__(self, ops: Ops, x: Tensor, size: int) -> Tensor:
        """Returns the features `[B, F]` of normalised maps."""
        return ops.concat([ops.mean_of_maps(maps) for maps in self.maps(ops, x)[1:]])

    def maps(self, ops: Ops, x: Tensor) -> list[Tensor]:
        """Returns what the stem and each stage put out."""

        def conv(x: Tensor, name: str, stride: int) -> Tensor:
            kernel, bias = self.convs[name]
            return ops.conv(x, kernel, bias, stride, kernel.shape[-1] // 2)

        x = ops.max_pool(ops.relu(conv(x, "conv1", 2)))
        outputs = [x]
        for blocks in self.stages:
            for index, path in enumerate(blocks):
                stride = 2 if len(outputs) > 1 and not index else 1
                y = x
                for name in path:  # The first 3x3 convolution strides.
                    y = conv(y, name, stride if name == path[-2] else 1)
                    y = y if name == path[-1] else ops.relu(y)
                side = path[0].replace("conv1", "downsample.0")
                x = ops.relu(ops.add(y, conv(x, side, stride) if side in self.convs else x))
            outputs.append(x)
        return outputs


def _folded(conv: str, weights: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return weights[f"{conv}.weight"] * scale[:, None, None, None], bias
