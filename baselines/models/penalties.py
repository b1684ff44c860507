"""Collects the losses that layers add during a pass: regularisers, and Keras's `add_loss`."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

from baselines.backend import keras, tf


@dataclasses.dataclass
class Penalties:
    """The layers of one pass, each once, and the losses that belong to no layer."""

    layers: dict[keras.layers.Layer, None] = dataclasses.field(default_factory=dict)
    others: list[tf.Tensor] = dataclasses.field(default_factory=list)

    def losses(self) -> list[tf.Tensor]:
        """Returns them all. Call it before the next pass, in which Keras forgets this one's."""
        return [*self.others, *(loss for layer in self.layers for loss in layer.losses)]


_CURRENT = contextvars.ContextVar[Penalties | None]("penalties", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[Penalties]:
    """Gives the penalties of the pass that runs inside, whichever network holds the layers."""
    token = _CURRENT.set(found := Penalties())
    try:
        yield found
    finally:
        _CURRENT.reset(token)


def current() -> Penalties:
    """Returns what is being collected. Outside training, nobody reads it."""
    return _CURRENT.get() or Penalties()
