"""Chooses how to run a network on the hardware at hand, and runs it on images."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from baselines import backend
from baselines.backend import tf
from baselines.errors import UsageError
from baselines.models import convolutions
from baselines.models.network import Layout, Network, Outputs, joined
from baselines.options.runtime import Runtime

_SMALLEST_SHARD = 32
_SMALLEST_FAST_BATCH = 8  # Below it, rearranging the kernels costs more than it saves.
_PIXELS_IN_EVALUATION = 256 * 32 * 32
_TO_BFLOAT16 = "auto_mixed_precision_onednn_bfloat16"


@dataclasses.dataclass(frozen=True)
class Compute:
    """A device, its convolutions' layout, whether XLA compiles, and the steps' precision."""

    device: str
    layout: Layout
    jit_compile: bool
    bfloat16: bool = False

    @classmethod
    def choose(cls, runtime: Runtime, fast_path: bool = True, bfloat16: bool = False) -> "Compute":
        """Returns the fastest choice that `runtime` allows."""
        device = backend.pick_device(runtime.use_gpu)
        on_gpu = "GPU" in device
        # On a CPU, XLA's step is several times slower than oneDNN's.
        jit_compile = on_gpu if runtime.jit_compile is None else runtime.jit_compile
        plain = on_gpu or jit_compile
        if bfloat16 and (plain or not convolutions.has_bfloat16()):
            raise UsageError(
                "--bfloat16 needs oneDNN on a CPU with AVX512-BF16, and neither a GPU nor "
                "--jit_compile; drop the flag."
            )
        layout = convolutions.Plain if plain else convolutions.best_for_cpu()
        return cls(device, layout if fast_path else None, jit_compile, bfloat16)

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        """Runs the graphs that are called inside on the device, at the steps' precision."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(tf.device(self.device))
            if self.bfloat16:
                # TensorFlow has this rewrite only as a setting of the whole process.
                tf.config.optimizer.set_experimental_options({_TO_BFLOAT16: True})
                stack.callback(tf.config.optimizer.set_experimental_options, {_TO_BFLOAT16: False})
            yield

    def shards(self, network: Network, batch_size: int, training: bool = False) -> list[slice]:
        """Returns parts of a batch, so that each core has a part or a member to work on."""
        count = 1
        # Weights that the pass itself updates, as batch normalisation's are, need the whole batch.
        whole = training and len(network.trainable_variables) < len(network.variables)
        if "CPU" in self.device and not self.jit_compile and not whole:
            wanted = -(-backend.CORES // network.bodies)
            count = max(1, min(wanted, batch_size // _SMALLEST_SHARD))
        return [slice(batch_size * i // count, batch_size * (i + 1) // count) for i in range(count)]


class Evaluator:
    """Runs a network on any number of uint8 images, in batches of one size that is traced once."""

    def __init__(self, network: Network, compute: Compute, batch_size: int | None = None) -> None:
        spec = self._spec = network.spec
        blank = np.zeros((1, *spec.image_shape), np.uint8)
        if spec.backbone:
            blank = np.zeros((1, 4 if spec.average_flips else 1, spec.backbone.width), np.float32)
        pixels = 32 * 32 if spec.backbone else blank.shape[1] * blank.shape[2]
        self.batch_size = batch_size or max(16, _PIXELS_IN_EVALUATION // pixels)
        layout = compute.layout if self.batch_size >= _SMALLEST_FAST_BATCH else None

        def forward(inputs: tf.Tensor) -> Outputs:
            parts = [inputs[part] for part in compute.shards(network, self.batch_size)]
            if inputs.dtype == tf.uint8:
                parts = [tf.cast(part, tf.float32) * (1 / 255) for part in parts]
            return joined([network.forward([part], layout) for part in parts])

        # For one image, looking up the trace in each call would add a third to the time.
        traced = tf.function(forward, autograph=False, jit_compile=compute.jit_compile)
        batch = tf.TensorSpec([self.batch_size, *blank.shape[1:]], blank.dtype)
        self._forward, self._device = traced.get_concrete_function(batch), compute.device
        next(self.batches(blank))

    def inputs(self, images: np.ndarray) -> np.ndarray:
        """Returns what the network runs on: the images, or a backbone's cached features of them."""
        if self._spec.backbone and images.ndim == 4:
            return self._spec.backbone.features(images, self._spec.average_flips)
        return images

    def batches(self, images: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields logits `[B, M, K]` and features `[B, bodies, F]` of images or their `inputs`."""
        for start in range(0, len(images), self.batch_size):
            batch = self.inputs(images[start : start + self.batch_size])
            count = len(batch)
            if count < self.batch_size:
                batch = np.pad(batch, [(0, self.batch_size - count)] + [(0, 0)] * (batch.ndim - 1))
            with tf.device(self._device):
                logits, features = self._forward(tf.constant(batch))
            yield logits.numpy()[:count], features.numpy()[:count]

    def logits(self, images: np.ndarray) -> np.ndarray:
        """Returns logits `[N, M, K]`."""
        return np.concatenate([logits for logits, _ in self.batches(images)])
