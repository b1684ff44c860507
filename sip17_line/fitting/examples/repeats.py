"""Finds the photos that show one part again, as when a few parts go round a loop.

Each would vouch for the others, and the threshold would then fit those few parts and no new one.
"""

import numpy as np
from scipy.sparse import coo_array, csgraph

from metrics.policy import images_needed
from sip17_line.exports.records import Concern, Notice
from sip17_line.fitting.ensemble.head import spread_of, squared
from sip17_line.fitting.threshold.rates import FIRST_DAY
from sip17_tfds.errors import some

ENOUGH = images_needed(FIRST_DAY)  # Different parts of a class.

_NEAR = 0.15  # Of the usual squared distance between two photos of a class.
_LEAST = 4
_MOST = 1500  # Photos of a class that are compared at once.


def find(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns a number `[N]` for each photo, which its repeats share."""
    if not len(labels):  # CAD files alone.
        return np.arange(0)
    numbers, spread = np.arange(len(labels)), spread_of(features[:: 1 + len(labels) // _MOST])
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        for rows in np.array_split(own, 1 + len(own) // _MOST):
            points = (features[rows] - features[rows].mean(axis=0)) / spread
            apart = squared(points, points.T) / len(spread)
            linked = csgraph.connected_components(apart <= _NEAR * np.median(apart) + 1e-6)[1]
            numbers[rows] = rows[np.unique(linked, return_index=True)[1]][linked]
    return numbers


def to_hold_out(numbers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns `numbers`, but with each photo on its own in a class of very few different parts.

    Those may be the two faces of many equal parts. Held out, one would score as an unknown part
    does, and the threshold would let those in.
    """
    few = [k for k in np.unique(labels) if len(np.unique(numbers[labels == k])) < _LEAST]
    return np.where(np.isin(labels, few), np.arange(len(labels)), numbers)


def joined(*groupings: np.ndarray) -> np.ndarray:
    """Returns numbers `[N]` that are equal wherever those of any grouping are."""
    rows = np.arange(len(groupings[0]))
    firsts = [np.unique(g, return_index=True, return_inverse=True)[1:] for g in groupings]
    ends = np.tile(rows, len(firsts)), np.concatenate([first[own] for first, own in firsts])
    links = coo_array((np.ones(len(ends[0])), ends), (len(rows), len(rows)))
    return csgraph.connected_components(links, directed=False)[1]


def needed(parts: np.ndarray, numbers: np.ndarray) -> dict[str, int]:
    """Returns how many more different parts each class needs, if it needs any."""
    counts = {str(name): len(np.unique(numbers[parts == name])) for name in np.unique(parts)}
    return {name: ENOUGH - count for name, count in counts.items() if count < ENOUGH}


def warning(more: dict[str, int]) -> Notice:
    """Returns what `needed` gave in words."""
    names = sorted(more, key=more.__getitem__, reverse=True)
    wanted = ", ".join(f"{more[name]} of {name!r}" for name in names[:6])
    return Notice(
        f"The photos of {some(names)} show too few different parts, since repeats count as one, so "
        f"new parts may be rejected. Add other parts, or the same lying otherwise: {wanted}.",
        Concern.FEW_PARTS,
        names,
    )
