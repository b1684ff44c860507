"""Compares each patch of a part with the patches of its class's good parts.

This is PatchCore (Roth et al. 2022), on the 8-bit ResNet. A class's patches are projected onto
their leading directions, and a greedy cover of them is kept. The signal is the distance of a part's
least familiar patches to that memory.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import onnx

from sip17_line import onnx_model
from sip17_line.backbones import Backbone, integer
from sip17_line.backbones.graph import Graph
from sip17_line.fitting.ensemble.head import squared
from sip17_line.fitting.features import light
from sip17_line.fitting.features.pooled import cached
from sip17_line.fitting.sampling import in_threads
from sip17_line.fitting.score.scales import Scale
from sip17_line.vision.windows import Window

_VERSION = 1  # Of `_model`, which is cached.
_RANK, _COVER_RANK = 96, 48
_HOTTEST = 8  # Patches whose mean distance is the signal.
_RANGES_AT = 112  # The side of the pictures that set the 8-bit ranges.
_FLOOR = 1e-3
_AT_ONCE = 32  # The cover takes so many patches between two passes over all.


@dataclasses.dataclass(frozen=True)
class Patches:
    """A model from uint8 `[1, H, W, 3]` to the features of each patch, `[H / 8 * W / 8, F]`."""

    model: bytes

    @classmethod
    def of(cls, backbone: Backbone, cache_dir: Path) -> Self:
        """Returns those of a ResNet's first three stages, each averaged with its neighbours."""
        return cls(cached(f"patches {_VERSION}", backbone, lambda: _model(backbone), cache_dir))

    def __call__(self, window: Window, gains: np.ndarray) -> np.ndarray:
        """Returns the features `[P, F]` of the patches on the part, in the usual light."""
        pixels = light.relit(window.pixels, gains)
        rgb = np.broadcast_to(pixels, (1, *pixels.shape[:2], 3))
        (found,) = self._session.run(None, {"patch_images": np.ascontiguousarray(rgb)})
        return found[window.mask.ravel()]

    @functools.cached_property
    def _session(self) -> Any:
        return onnx_model.session(self.model)


def _model(backbone: Backbone) -> bytes:
    g, (_, fine, middle, coarse) = integer.maps(backbone, _RANGES_AT, 3)
    around: dict = {"kernel_shape": [3, 3], "pads": [1] * 4}
    fine = g("AveragePool", fine, kernel_shape=[2, 2], strides=[2, 2])
    coarse = g("Resize", g("AveragePool", coarse, **around), "", [1.0, 1, 2, 2])
    maps = g("AveragePool", g("Concat", fine, middle, coarse, axis=1), **around)
    g("Sqrt", g("Flatten", g("Transpose", maps, perm=[0, 2, 3, 1]), axis=3), name="features")
    inputs: dict = {"images": (np.uint8, [1, "H", "W", 3])}
    model = g.model(inputs, {"features": (np.float32, [None, None])})
    return onnx.compose.add_prefix(model, "patch_").SerializeToString()


class Memory(NamedTuple):
    """The good patches of one class, in half-precision values.

    Attributes:
        mean: `[F]`.
        projection: `[F, R]`.
        bank: Projected patches `[R, B]`.
    """

    mean: np.ndarray
    projection: np.ndarray
    bank: np.ndarray

    @classmethod
    def spanning(cls, patches: np.ndarray) -> Self:
        """Returns an empty memory for the likes of these patches `[P, F]`."""
        some = patches[:: 1 + len(patches) // 8000]
        mean = some.mean(axis=0)
        variances, directions = np.linalg.eigh((some - mean).T @ (some - mean) / len(some))
        # Between leaving the directions as they are and whitening them, which lifts the noise.
        scaled = directions / (variances + variances.mean() + 1e-9) ** 0.25
        projection = _halved(scaled[:, ::-1][:, :_RANK])
        return cls(mean, projection, np.empty(0))

    def project(self, patches: np.ndarray) -> np.ndarray:
        """Returns `[P, R]`."""
        return (patches - self.mean) @ self.projection

    def covering(self, points: np.ndarray, count: int) -> Self:
        """Returns the memory with `count` of these projected patches, each far from the others."""
        short = np.ascontiguousarray(points[:, :_COVER_RANK])
        lengths = np.square(short).sum(axis=1)
        picked, gaps = [0], squared(short, short[:1].T)[:, 0]
        while len(picked) < count < len(points):
            far = np.argpartition(-gaps, 4 * _AT_ONCE)[: 4 * _AT_ONCE]
            own, between, new = gaps[far], squared(short[far], short[far].T), []
            for _ in range(_AT_ONCE):
                new.append(far[row := own.argmax()])
                np.minimum(own, between[row], out=own)
            apart = -2 * short[new] @ short.T + lengths[new, None]
            gaps, picked = np.minimum(gaps, apart.min(axis=0) + lengths), picked + new
        rows = picked[:count] if count < len(points) else np.arange(count) % len(points)
        return self._replace(bank=_halved(points[rows].T))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Returns each projected patch's squared distance to the nearest in the bank."""
        products = points @ self.bank
        products -= np.square(self.bank).sum(axis=0) / 2
        return (np.square(points).sum(axis=1) - 2 * products.max(axis=1)).clip(_FLOOR)


def signal(distances: np.ndarray) -> float:
    """Returns a part's unscaled signal from its patches' distances."""
    padded = np.append(distances, np.full(_HOTTEST, _FLOOR))
    return float(np.log(np.sort(padded)[-_HOTTEST:].mean()))


@dataclasses.dataclass(frozen=True)
class Inspector:
    """The backbone, the memory of each class, and the scale of their signal."""

    patches: Patches
    memories: Sequence[Memory]
    scale: Scale

    def __call__(self, window: Window, gains: np.ndarray, label: int) -> tuple[float, np.ndarray]:
        """Returns the signal and the heat map `[h, w]` of a part that was named `label`."""
        memory, distances = self.memories[label], np.full(window.mask.shape, _FLOOR)
        distances[window.mask] = memory.distances(memory.project(self.patches(window, gains)))
        found = self.scale(np.array(signal(distances)), label)
        return float(found), self.scale(np.log(distances), label)

    def each(
        self, windows: Sequence[Window | None], gains: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Returns the signal `[N]`, which is NaN without a window."""

        def one(row: int) -> float:
            window = windows[row]
            return self(window, gains[row], labels[row])[0] if window else np.nan

        return np.array(in_threads(one, range(len(windows))))

    def graph(self, g: Graph, pixels: str, mask: str, label: str) -> tuple[str, str]:
        """Adds the same for uint8 `pixels` `[1, H, W, 3]`, a `mask` and a scalar `label`."""
        means, projections, banks = map(np.stack, zip(*self.memories, strict=True))

        def own(table: np.ndarray) -> str:
            return g.cast(g("Gather", table.astype(np.float16), label), np.float32)

        places = g("Reshape", g("NonZero", g("Reshape", mask, [-1])), [-1])
        patches = g("Gather", g.through(self.patches.model, pixels), places)
        offset = g("Gather", np.einsum("kf,kfr->kr", means, projections), label)
        points = g("Sub", g("MatMul", patches, own(projections)), offset)
        halves = g("Gather", np.square(banks).sum(axis=1) / -2, label)
        nearest = g("ReduceMax", g("Gemm", points, own(banks), halves), [1], keepdims=0)
        lengths = g("ReduceSumSquare", points, [1], keepdims=0)
        distances = g("Max", g("Sub", lengths, g("Add", nearest, nearest)), _FLOOR)

        hottest, _ = g.top(g("Pad", distances, [0, _HOTTEST], _FLOOR), _HOTTEST, largest=True)
        empty = g("Expand", _FLOOR, g("Reshape", g("Size", mask), [1]))
        heat = g("Reshape", g("ScatterElements", empty, places, distances), g("Shape", mask))
        found = g("Log", g("ReduceMean", hottest, [0])), g("Log", heat)
        return self.scale.graph(g, found[0], label), self.scale.graph(g, found[1], label)


def _halved(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values.astype(np.float16), np.float32)
