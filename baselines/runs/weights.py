"""Variables in `.npz` files: the trained model and the checkpoints."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from baselines.backend import tf
from metrics import files
from metrics.formats import Format

_FORMAT = Format(dict[str, np.ndarray])


def save(path: Path, variables: Sequence[tf.Variable], **extras: ArrayLike) -> None:
    """Replaces `path` atomically with the variables' values, in order, and `extras`."""
    values = {f"variable_{i}": variable.numpy() for i, variable in enumerate(variables)}
    # Not compressed: weights do not shrink, and training waits for this.
    _FORMAT.write_npz(path, False, **values, **extras)


def restore(path: Path, variables: Sequence[tf.Variable]) -> dict[str, np.ndarray]:
    """Assigns what `save` wrote to the same variables, and returns the extras."""
    arrays = _FORMAT.read_npz(path)
    for i, variable in enumerate(variables):
        value = arrays.pop(f"variable_{i}", None)
        if value is None or value.shape != variable.shape or value.dtype != np.float32:
            raise files.damaged(path, "its weights do not fit the run's configuration")
        variable.assign(value)
    return arrays
