"""Picks photos for a sample or a fold, and works through them."""

import concurrent.futures
import hashlib
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

FOLDS = 5

_THREADS = 2  # Each may hold a head's kernels, so more would cost memory.

S = TypeVar("S")
T = TypeVar("T")


def in_threads(work: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """Returns what `work` gives for each item."""
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, items))


def balanced(labels: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """Returns the sorted first `count` rows of `order`, taking from each class in turn."""
    turns = np.empty(len(order), int)
    for label in np.unique(labels):
        of_class = labels[order] == label
        turns[of_class] = np.arange(of_class.sum())
    return np.sort(order[np.argsort(turns, kind="stable")[:count]])


def assign_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns each photo's fold. A group stays together, and each class is dealt out evenly."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(labels[first][order], kind="stable")]
    return (np.argsort(order) % count)[members]


def shuffled(ids: np.ndarray, seed: int) -> np.ndarray:
    """Returns an order of the rows in which further photos move none of the others."""
    return np.argsort([hashlib.sha256(f"{seed}{name}".encode()).hexdigest() for name in ids])
