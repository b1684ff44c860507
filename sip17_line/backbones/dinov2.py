"""DINOv2 with the weight names of Transformers (Oquab et al. 2023)."""

import math
from collections.abc import Mapping

import numpy as np

from sip17_line.backbones.ops import Ops, Tensor


class Dinov2:
    """Gives the class token and the mean patch token of the last layer."""

    def __init__(self, config: Mapping, weights: Mapping[str, np.ndarray]) -> None:
        self._config, self._weights = config, weights
        self.widths = (len(weights["layernorm.weight"]),) * 2

    def __call__(self, ops: Ops, x: Tensor, size: int) -> Tensor:
        """Returns the features `[B, F]` of normalised maps of `size` by `size` pixels."""
        last, patches = self.stages(ops, x, size)[-1], self.patches(size)
        return ops.concat([ops.mean_of_tokens(last, *ends) for ends in ((0, 1), (1, 1 + patches))])

    def patches(self, size: int) -> int:
        """Returns how many tokens follow the class token."""
        return (size // self._config["patch_size"]) ** 2

    def stages(self, ops: Ops, x: Tensor, size: int) -> list[Tensor]:
        """Returns the normalised tokens `[B, T, D]` after each quarter of the layers."""
        config, weights = self._config, self._weights
        heads, patch = config["num_attention_heads"], config["patch_size"]
        dim = self.widths[0] // heads

        def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
            return weights[f"{name}.weight"], weights[f"{name}.bias"]

        def dense(x: Tensor, name: str, scale: np.ndarray | float = 1.0) -> Tensor:
            kernel, bias = pair(name)
            return ops.dense(x, kernel.T * scale, bias * scale)

        def norm(x: Tensor, name: str) -> Tensor:
            return ops.layer_norm(x, *pair(name), config["layer_norm_eps"])

        x = ops.conv(x, *pair("embeddings.patch_embeddings.projection"), patch, 0)
        x, seen = ops.tokens(x, self._positions(size // patch)), []
        for index in range(config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            gains = [weights[f"{layer}.layer_scale{i}.lambda1"] for i in (1, 2)]
            y, inner = norm(x, f"{layer}.norm1"), f"{layer}.attention.attention"
            seen.append(y)
            query = dense(y, f"{inner}.query", dim**-0.5)
            key, value = dense(y, f"{inner}.key"), dense(y, f"{inner}.value")
            y = ops.attention(query, key, value, heads, dim)
            x = ops.add(x, dense(y, f"{layer}.attention.output.dense", gains[0]))
            y = ops.gelu(dense(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1"))
            x = ops.add(x, dense(y, f"{layer}.mlp.fc2", gains[1]))
        seen.append(norm(x, "layernorm"))
        return [seen[(len(seen) - 1) * quarter // 4] for quarter in range(1, 5)]

    def _positions(self, side: int) -> np.ndarray:
        """Returns the position embeddings for `side` patches a side, with the class token added."""
        stored = self._weights["embeddings.position_embeddings"][0]
        old = math.isqrt(len(stored) - 1)
        resize = _bicubic(old, side)
        grid = np.einsum("ia,ajd->ijd", resize, resize @ stored[1:].reshape(old, old, -1))
        first = stored[:1] + self._weights["embeddings.cls_token"][0]
        return np.concatenate([first, grid.reshape(side * side, -1)]).astype(np.float32)


def _bicubic(old: int, new: int) -> np.ndarray:
    """Returns the matrix `[new, old]` of PyTorch's bicubic resize, which Pillow's is not."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    t, a = np.abs(centres[:, None] - taps), -0.75
    share = np.where(t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), share)
    return matrix
