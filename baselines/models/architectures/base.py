"""What an architecture is: which layers follow which, whatever their kind."""

from __future__ import annotations

import abc
import dataclasses
from typing import TYPE_CHECKING, ClassVar

from baselines.options.plugins import Plugin

if TYPE_CHECKING:
    from baselines.backend import tf
    from baselines.models.layers import Layers


@dataclasses.dataclass(frozen=True)
class Architecture(Plugin, abc.ABC):
    """A subclass gives `name` and `__call__`. Its fields `depth` and `width` take those flags.

    Those in this package import TensorFlow inside `__call__`, so that `--help` does not wait.
    """

    takes_features: ClassVar[bool] = False  # Whether it runs on a backbone's `[B, F]` too.

    @abc.abstractmethod
    def __call__(self, x: tf.Tensor, layers: Layers) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `layers.logits(...)` of images `[B, H, W, C]`, and features `[B, F]`.

        The distance score is measured between the features.
        """
