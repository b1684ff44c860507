"""A frozen backbone in front of a network, whose features are cached for training."""

import functools
from collections.abc import Callable

import numpy as np
import tqdm

from baselines.backend import tf
from baselines.models import tensorflow_ops
from sip17_line import backbones

# As is, left to right, top to bottom, and both.
_FLIPS = (0, 4, 6, 2)


class Frozen:
    """Gives a backbone's features, each with mean 0 and variance 1 on the training images.

    Args:
        name: What `backbones.load` takes.
        cache_dir: Where features are kept, if anywhere.
    """

    def __init__(self, name: str, cache_dir: str | None = None) -> None:
        self.backbone = backbones.load(name)
        self.width = self.backbone.width
        self._extractor = functools.cache(
            lambda size: backbones.Extractor.of(self.backbone, size, cache_dir)
        )
        self._mean, self._scale = (
            tf.Variable(tf.fill([self.width], value), trainable=False) for value in (0.0, 1.0)
        )

    @property
    def named_variables(self) -> dict[str, tf.Variable]:
        """What `adapt` found, to be stored with the network's weights."""
        return {"backbone/mean": self._mean, "backbone/scale": self._scale}

    def adapt(self, images: np.ndarray, flips: bool) -> np.ndarray:
        """Takes the mean and the variance from training images, and returns their `features`."""
        with tqdm.tqdm(total=len(images), desc="Features", leave=False, disable=None) as bar:
            raw = self._raw(images, flips, bar.update)
        spread = raw.std(axis=(0, 1))
        self._mean.assign(raw.mean(axis=(0, 1)))
        # A feature that is all but constant in training must not be blown up on other images.
        self._scale.assign(1 / (spread + 0.1 * spread.mean() + 1e-6))
        return self._standardized(raw)

    def features(self, images: np.ndarray, flips: bool) -> np.ndarray:
        """Returns `[N, views, F]` of uint8 images: one view, or their four flips."""
        return self._standardized(self._raw(images, flips, lambda count: None))

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Returns `[B, F]` of images in [0, 1], as operations that can be exported."""
        return (tensorflow_ops.forward(self.backbone, images) - self._mean) * self._scale

    def _raw(
        self, images: np.ndarray, flips: bool, progress: Callable[[int], object]
    ) -> np.ndarray:
        views = _FLIPS if flips else _FLIPS[:1]
        return self._extractor(images.shape[1]).features(images, views, progress)

    def _standardized(self, raw: np.ndarray) -> np.ndarray:
        raw -= self._mean.numpy()
        raw *= self._scale.numpy()
        return raw
