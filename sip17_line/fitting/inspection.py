"""Learns the good patches of each class, and scores its photos on memories that lack them."""

import itertools
from collections.abc import Iterator

import numpy as np

from sip17_line.fitting.examples.measured import Measurer
from sip17_line.fitting.sampling import FOLDS, assign_folds, in_threads
from sip17_line.fitting.score import damage
from sip17_line.fitting.score.damage import Inspector, Memory, Patches
from sip17_line.fitting.score.scales import Scale

_MOST_PHOTOS = 200  # Of a class, in its memory.
_POOL = 12_000  # Patches of a class that are drawn at random for its cover,
_RARE = 32  # and of each photo for being the least usual.
_BANK, _ALL_BANKS, _SKETCH = 2048, 2**17, 256
_CHUNK = 32
_ALLOWANCE = 0.5  # The score's sum spreads less than one signal, which would otherwise outvote it.


class Inspection:
    """Turns training photos into an `Inspector`.

    Args:
        patches: The backbone.
        measurer: Gives each photo's window.
        ids: The photos, `[N]`, of which the first of each class are remembered.
        gains: The light that each is brought to, `[N, C]`.
        seed: For the folds and the pools.
    """

    def __init__(
        self, patches: Patches, measurer: Measurer, ids: np.ndarray, gains: np.ndarray, seed: int
    ) -> None:
        self._patches, self._measurer, self._ids, self._gains = patches, measurer, ids, gains
        self._seed = seed

    def learn(
        self, labels: np.ndarray, blocks: np.ndarray, is_wanted: np.ndarray
    ) -> tuple[Inspector, np.ndarray]:
        """Returns the inspector, and the out-of-fold signal `[N]` of the wanted photos, or NaN."""
        classes, signals = labels.max() + 1, np.full(len(labels), np.nan)
        count = int(np.clip(_ALL_BANKS // classes, _SKETCH, _BANK))
        memories = []
        for label in range(classes):
            rows = np.flatnonzero(labels == label)
            memory, signals[rows] = self._of_class(rows, blocks[rows], is_wanted[rows], count)
            memories.append(memory)
        centre, spread = Scale.fit(signals, labels, classes, tighten=True)
        scale = Scale(centre + _ALLOWANCE * spread, spread)
        return Inspector(self._patches, memories, scale), scale(signals, labels)

    def _of_class(
        self, rows: np.ndarray, blocks: np.ndarray, is_wanted: np.ndarray, count: int
    ) -> tuple[Memory, np.ndarray]:
        rng = np.random.default_rng(self._seed)
        kept = [own.astype(np.float16) for own in self._features(rows[:_MOST_PHOTOS])]
        drawn = [rng.permutation(len(own))[: _POOL // len(kept)] for own in kept]
        pool = np.concatenate(
            [own[some] for own, some in zip(kept, drawn, strict=True)], dtype="f4"
        )
        empty = Memory.spanning(pool)
        sketch, kept = empty.covering(empty.project(pool), _SKETCH), [*map(empty.project, kept)]
        # A random draw would miss a good part's one odd spot, which is what must be remembered.
        pools = [
            own[np.union1d(some, np.argsort(sketch.distances(own))[-_RARE:])]
            for own, some in zip(kept, drawn, strict=True)
        ]
        folds = assign_folds(np.zeros(len(rows), int), blocks, FOLDS, self._seed)

        def without(fold: int) -> Memory | None:
            others = [own for own, its in zip(pools, folds, strict=False) if its != fold]
            return empty.covering(np.concatenate(others), count) if others else None

        *lacking, whole = in_threads(without, [*range(folds.max() + 1), -1])
        assert whole
        later = np.flatnonzero(is_wanted[len(kept) :]) + len(kept)
        points = itertools.chain(kept, map(empty.project, self._features(rows[later])))
        signals = np.full(len(rows), np.nan)
        for row, own in zip([*range(len(kept)), *later], points, strict=True):
            if is_wanted[row] and (memory := lacking[folds[row]]):
                signals[row] = damage.signal(memory.distances(own))
        return whole, signals

    def _features(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        pairs = zip(self._measurer(self._ids[rows]), self._gains[rows], strict=True)
        while chunk := [(own.window, gains) for own, gains in itertools.islice(pairs, _CHUNK)]:
            yield from in_threads(lambda pair: self._patches(*pair), chunk)  # type: ignore[arg-type]
