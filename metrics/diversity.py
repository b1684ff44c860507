"""How much an ensemble's members disagree, and the paper's Diversity Quality (Eq. 7 and 8)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError
from metrics.uncertainty import as_members

_MANY_MEMBERS = 32


def member_diversity(probs: ArrayLike) -> np.ndarray:
    """Returns for each member [M] the fraction of images on which it differs from the ensemble.

    The ensemble's label is that of the mean of `probs` [N, M, K]. A lone member has diversity 0.

    Raises:
        InputError: The array is clearly [M, N, K].
    """
    probs = as_members(probs)
    diversity, (images, members, _) = dissent(probs).mean(axis=0), probs.shape
    # Members agree on an image more than images do on a class.
    is_wide = members > max(images, _MANY_MEMBERS) and (images > 1 or members > 4 * _MANY_MEMBERS)
    if is_wide and dissent(probs.swapaxes(0, 1)).mean() < 0.75 * diversity.mean():
        raise InputError(
            f"Probabilities of shape {probs.shape} agree along their first axis, so they are "
            "[members, images, classes]; pass probs.swapaxes(0, 1)."
        )
    return diversity


def dissent(probs: ArrayLike) -> np.ndarray:
    """Returns whether each member's label differs from the ensemble's on each image, [N, M]."""
    probs = as_members(probs)
    return probs.argmax(axis=-1) != probs.mean(axis=1).argmax(axis=-1)[:, None]


def pairwise_divergence(probs: ArrayLike) -> np.ndarray:
    """Returns each image's KL divergence [N] in bits, averaged over ordered pairs of members.

    Unlike diversity, it also sees members that name the same class with another confidence. A
    probability counts as at least 2.2e-16. A lone member has 0.

    >>> pairwise_divergence([[[0.8, 0.2], [0.2, 0.8]]]).round(2).tolist()
    [1.2]
    """
    probs = as_members(probs)
    logs, members = np.log2(np.maximum(probs, np.finfo(np.float64).eps)), probs.shape[1]
    logs -= logs.mean(axis=1, keepdims=True)
    return np.maximum(np.einsum("nmk,nmk->n", probs, logs), 0) / max(members - 1, 1)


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
    idd, oodd = np.broadcast_arrays(np.asarray(idd, dtype=float), np.asarray(oodd, dtype=float))
    for name, values in ("idd", idd), ("oodd", oodd):
        if (wrong := values[np.abs(values - 0.5) > 0.5 + 1e-9]).size:
            raise InputError(
                f"{name}={wrong[0]:g} is not a fraction from 0 to 1; divide a percentage by 100."
            )
    agreement = 1 - idd
    if beta == 0:
        quality = np.asarray(agreement)
    else:
        denominator = beta**2 * agreement + oodd
        quality = (1 + beta**2) * agreement * oodd / np.where(denominator == 0, 1, denominator)
    return quality if quality.ndim else float(quality)
