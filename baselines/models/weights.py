"""Variables by name in `.npz` files: the trained model and the checkpoints."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from baselines.backend import tf
from sip17_core import files
from sip17_core.formats import Format

# Version 1 numbered the variables. Only the network knows their names, and it keeps that order.
_FORMAT = Format(dict[str, np.ndarray], [lambda old: old | {"numbered": np.array(True)}])


def save(path: Path, variables: Mapping[str, tf.Variable], **extras: ArrayLike) -> None:
    """Replaces `path` atomically with the variables' values and `extras`."""
    values = {name: variable.numpy() for name, variable in variables.items()}
    # Not compressed: weights do not shrink, and training waits for this.
    _FORMAT.write_npz(path, False, **values, **extras)


def restore(path: Path, variables: Mapping[str, tf.Variable]) -> dict[str, np.ndarray]:
    """Assigns what `save` wrote to the variables of the same names, and returns the rest."""
    arrays = _FORMAT.read_npz(path)
    numbered = arrays.pop("numbered", False)
    for i, (name, variable) in enumerate(variables.items()):
        value = arrays.pop(f"variable_{i}" if numbered else name, None)
        if value is None or value.shape != variable.shape or variable.dtype != value.dtype:
            raise files.damaged(path, f"its {name!r} does not fit the run's network")
        variable.assign(value)
    return arrays
