"""All that the loop knows of a method."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from baselines.training.batches import Sampler


@dataclasses.dataclass(frozen=True)
class Plan:
    """What each step of one training sees, and what it minimises.

    Attributes:
        sampler: The size of an epoch, and what its draws may ask for.
        draw_epoch: From an epoch's number to its draws `[steps, slots, B]`.
        rates: The learning rate of every step.
        member_losses: From outputs and targets to a loss `[B, M]`.
        make_optimizer: Gives a Keras optimiser, or None for Adam.
        l2: Factor on the summed squares of all trainable weights but the fast ones.
        label_smoothing: Share of each label that is spread over all classes.
        num_bins: For the calibration error in the summaries.
    """

    sampler: Sampler
    draw_epoch: Callable[[int], np.ndarray]
    rates: np.ndarray
    member_losses: Callable[[Any, Any], Any]
    make_optimizer: Callable[[], Any]
    l2: float
    label_smoothing: float
    num_bins: int
