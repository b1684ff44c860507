"""Learning-rate schedules, as one factor on the base rate for each step."""

from collections.abc import Sequence

import numpy as np

# Uncertainty Baselines gives decay epochs for a run of this length and rescales them.
REFERENCE_EPOCHS = 200


def warmup(steps: int, warmup_steps: int) -> np.ndarray:
    """Rises linearly to 1. The first step already moves the weights."""
    return np.minimum(1.0, np.arange(1, steps + 1) / max(warmup_steps, 1))


def step_decay(steps: int, decay_epochs: Sequence[int], ratio: float) -> np.ndarray:
    """Falls by `ratio` at each of `decay_epochs`, counted as if the run had 200 epochs."""
    passed = np.arange(steps)[:, None] * REFERENCE_EPOCHS >= np.array(decay_epochs) * steps
    return ratio ** passed.sum(axis=1)


def cosine(steps: int) -> np.ndarray:
    """Falls from 1 towards 0 along half a cosine."""
    return (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2


def cycle_ends(steps: int, cycles: int) -> np.ndarray:
    """Returns the step counts after which each cycle ends. Lengths differ by at most one."""
    return np.arange(1, cycles + 1) * steps // cycles


def cosine_restarts(steps: int, cycles: int) -> np.ndarray:
    """Repeats `cosine` exactly `cycles` times (Huang et al., 2017)."""
    return np.concatenate([cosine(n) for n in np.diff(cycle_ends(steps, cycles), prepend=0)])
