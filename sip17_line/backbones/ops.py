"""What an architecture may ask of the library that runs it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

Tensor = Any


class Ops(Protocol):
    """Operations on feature maps, in the library's own layout, and on tokens `[B, T, D]`."""

    def maps(self, images: Tensor, mean: np.ndarray, std: np.ndarray) -> Tensor:
        """Returns `(images - mean) / std` as maps, for RGB `[B, H, W, 3]`."""

    def conv(
        self, x: Tensor, kernel: np.ndarray, bias: np.ndarray, stride: int, pad: int
    ) -> Tensor:
        """Convolves with `kernel` `[out, in, h, w]`."""

    def max_pool(self, x: Tensor) -> Tensor:
        """Takes the largest of 3x3 values that are not negative, at stride 2 and padding 1."""

    def relu(self, x: Tensor) -> Tensor:
        """Returns `max(x, 0)`."""

    def gelu(self, x: Tensor) -> Tensor:
        """Returns the exact GELU."""

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns `x + y`."""

    def tokens(self, x: Tensor, positions: np.ndarray) -> Tensor:
        """Returns a zero token and then the maps' positions, plus `positions` `[T, D]`."""

    def dense(self, x: Tensor, kernel: np.ndarray, bias: np.ndarray) -> Tensor:
        """Returns `x @ kernel + bias`."""

    def layer_norm(self, x: Tensor, scale: np.ndarray, bias: np.ndarray, epsilon: float) -> Tensor:
        """Normalises the last axis."""

    def attention(self, query: Tensor, key: Tensor, value: Tensor, heads: int, dim: int) -> Tensor:
        """Returns `softmax(query @ key.T) @ value`, in `heads` slices of `dim` entries each."""

    def mean_of_maps(self, x: Tensor) -> Tensor:
        """Returns each channel's mean, `[B, C]`."""

    def mean_of_tokens(self, x: Tensor, start: int, stop: int) -> Tensor:
        """Returns the mean of tokens `start` to `stop`, `[B, D]`."""

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Joins along the last axis."""
