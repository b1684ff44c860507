"""How much an ensemble's members disagree, and the paper's Diversity Quality (Eq. 7 and 8)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError
from metrics.uncertainty import as_members


def member_diversity(probs: ArrayLike) -> np.ndarray:
    """Returns for each member [M] the fraction of images on which it differs from the ensemble.

    The ensemble's label is that of the mean of `probs` [N, M, K]. A lone member has diversity 0.
    """
    probs = as_members(probs)
    ensemble = probs.mean(axis=1).argmax(axis=-1)  # [N]
    return (probs.argmax(axis=-1) != ensemble[:, None]).mean(axis=0)


def diversity_quality(idd: ArrayLike, oodd: ArrayLike, beta: float = 1) -> Any:
    """Returns DQ-beta, from 0 to 1: the weighted harmonic mean of `1 - idd` and `oodd`.

    An ensemble's DQ comes from its members' mean diversities, not from the mean of their DQs.

    >>> diversity_quality(0.0, 0.25)
    0.4

    Args:
        idd: Diversity on known parts, as a fraction. A number, or an array such as [M].
        oodd: Diversity on unknown parts, likewise.
        beta: How many times as important `oodd` is. At 0 the result is `1 - idd`.

    Returns:
        A float for numbers and an array for arrays. It is 0 where both terms are 0.
    """
    if not 0 <= beta < np.inf:
        raise InputError(f"beta={beta} is not a weight; use a finite value of 0 or more.")
    agreement, oodd = np.broadcast_arrays(1 - np.asarray(idd, dtype=float), np.asarray(oodd))
    if beta == 0:
        quality = agreement.copy()
    else:
        denominator = beta**2 * agreement + oodd
        quality = (1 + beta**2) * agreement * oodd / np.where(denominator == 0, 1, denominator)
    return quality if quality.ndim else float(quality)
