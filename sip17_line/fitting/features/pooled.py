"""The backbone as it ships, and its features averaged over views.

Of a ResNet, the stem and the first three stages run, in 8-bit arithmetic. The last stage costs a
quarter of the time and is tuned to ImageNet's classes. Each channel is pooled in four ways.
Of a DINOv2, all layers run, with 8-bit matrix products, and each quarter of them is pooled.
"""

import dataclasses
import hashlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from tqdm import tqdm

from sip17_core import files
from sip17_line import onnx_model
from sip17_line.backbones import Backbone, Extractor, integer
from sip17_line.backbones.dinov2 import Dinov2
from sip17_line.backbones.extractor import Preparation
from sip17_line.backbones.graph import Graph, Signature
from sip17_line.backbones.resnet import ResNet
from sip17_line.fitting.features import light
from sip17_line.fitting.features.changes import Copy
from sip17_line.fitting.features.framing import Framing, sizes

_VERSION = 9  # Of the graph below, the framing and the changes. Another gives other features.
_STAGES = 3
_CENTRE_WIDTH = 0.3
_CHUNK = 128


@dataclasses.dataclass(frozen=True)
class Features:
    """Turns images into features.

    Attributes:
        extractor: The model and its cache.
        framing: What it sees of an image.
        belt: The light that each image is brought to first, if any.
        kinds: How many equal blocks the features come in. A member learns from half of them.
    """

    extractor: Extractor
    framing: Framing
    belt: light.Belt = ()
    kinds: int = 4

    @classmethod
    def of(cls, backbone: Backbone, size: int, cache_dir: Path) -> "Features":
        """Returns those of a backbone. Its 8-bit form is made once, and kept in the cache."""
        make = _pooled if backbone.kind is ResNet else _transformer
        model = cached(f"{_VERSION} {size}", backbone, lambda: make(backbone, size), cache_dir)
        return cls(Extractor(model, cache_dir), Framing(size))

    def __call__(
        self, images: np.ndarray, views: Sequence[int], title: str = "", copy: Copy | None = None
    ) -> np.ndarray:
        """Returns the mean over views, `[N, F]`. With a title, it shows its progress."""
        parts = (self.each(x, views, copy).mean(axis=1) for x in chunks(images, title))
        return np.concatenate(list(parts))

    def each(
        self, images: np.ndarray, views: Sequence[int], copy: Copy | None = None
    ) -> np.ndarray:
        """Returns `[N, len(views), F]`, of the images or of a varied copy of each."""

        def framed(image: np.ndarray) -> np.ndarray:
            return self.framing(light.matched((copy(image) if copy else image)[None], self.belt))[0]

        name = f"{_VERSION} {self.framing} {self.belt} {copy.name if copy else ''}"
        return self.extractor.features(images, views, preparation=Preparation(name, framed))

    def sizes(self, images: np.ndarray) -> np.ndarray:
        """Returns the parts' sizes `[N, 3]`."""
        return np.concatenate([sizes(light.matched(x, self.belt)) for x in chunks(images)])


def cached(name: str, backbone: Backbone, make: Callable[[], bytes], cache_dir: Path) -> bytes:
    """Returns the ONNX model of this name that is made from a backbone, and makes it only once."""
    made_of = f"{name} {backbone.digest} {backbone.pixel_statistics}"
    path = cache_dir / "sip17_features" / f"{hashlib.sha256(made_of.encode()).hexdigest()[:24]}.npz"
    if not path.exists():
        files.write_npz(path, {"model": np.frombuffer(make(), "u1")}, False)
    return files.read_npz(path)["model"].tobytes()


def chunks(images: np.ndarray, title: str = "") -> Iterator[np.ndarray]:
    """Yields the images in at least one chunk. With a title, it shows its progress."""
    disable = None if title and len(images) else True
    with tqdm(desc=title, total=len(images), unit="photo", disable=disable) as bar:
        for start in range(0, max(len(images), 1), _CHUNK):
            yield images[start : start + _CHUNK]
            bar.update(min(_CHUNK, len(images) - start))


def _transformer(backbone: Backbone, size: int) -> bytes:
    """Returns a model of the class token and of the patches' mean and deviation, at four depths."""
    onnx_model.runtime()
    from onnxruntime.quantization import quantize_dynamic

    g, network, pooled = Graph(), backbone.architecture, []
    assert isinstance(network, Dinov2)
    pixels = g.maps(g("Div", g.cast("images", np.float32), 255.0), *backbone.pixel_statistics)
    for x in network.stages(g, pixels, size):
        mean, square = (
            g.mean_of_tokens(y, 1, 1 + network.patches(size)) for y in (x, g("Mul", x, x))
        )
        deviation = g("Sqrt", g("Relu", g("Sub", square, g("Mul", mean, mean))))
        pooled += [g.mean_of_tokens(x, 0, 1), mean, deviation]
    # By channel, so that each block of the features holds all depths.
    joined = g("Reshape", g.concat(pooled), [0, len(pooled), -1])
    g("Flatten", g("Transpose", joined, perm=[0, 2, 1]), name="features")
    model = _model(g, size, len(pooled) * network.widths[0])
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # It gives advice on the root logger.
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True)
            return path.read_bytes()
    finally:
        logging.disable(disabled)


def _pooled(backbone: Backbone, size: int) -> bytes:
    """Returns a model of each channel's mean, deviation, mean near the centre and maximum."""
    g, stages = integer.maps(backbone, size, _STAGES)
    pooled = []
    for index, maps in enumerate(stages):
        side = -(-size // 2 ** max(2, index + 1))
        x = g("Reshape", g("Transpose", maps, perm=[0, 2, 3, 1]), [0, side * side, -1])  # [B, P, C]
        line = np.exp(-(np.linspace(-1, 1, side) ** 2) / _CENTRE_WIDTH)
        near = np.outer(line, line).reshape(1, -1) / line.sum() ** 2
        even = np.full_like(near, 1 / side**2)
        mean = g("MatMul", even, x)
        variance = g("Sub", g("MatMul", even, g("Mul", x, x)), g("Mul", mean, mean))
        deviation = g("Sqrt", g("Relu", variance))
        pooled.append([mean, deviation, g("MatMul", near, x), g("ReduceMax", x, [1])])
    joined = g.concat([part for kind in zip(*pooled, strict=True) for part in kind])
    g("Sqrt", g("Flatten", joined), name="features")  # Evens out rare, strong responses.
    widths = backbone.architecture.widths[:_STAGES]
    width = 4 * (len(backbone.architecture.convs["conv1"][1]) + sum(widths))  # type: ignore[union-attr]
    return _model(g, size, width).SerializeToString()


def _model(g: Graph, size: int, width: int) -> onnx.ModelProto:
    inputs: Signature = {"images": (np.uint8, ["B", size, size, 3])}
    return g.model(inputs, {"features": (np.float32, ["B", width])})
