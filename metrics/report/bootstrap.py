"""Each measure again on resamples of the images, for the error that a finite test split adds.

A resample says how often each image is drawn. All runs get the same ones, so the differences
between them are paired by image. Row 0 draws each image once, and gives the measure itself.
"""

import functools
from typing import NamedTuple

import numpy as np

_RESAMPLES = 300
_FEWEST_RESAMPLES = 20
_MAX_WEIGHTS = 10_000_000
# Resamples of a flawless split are all flawless. In images, this standard error gives the 95%
# interval of the rule of three.
_LEAST_ERROR = 1.5


class Resampled(NamedTuple):
    """A measure and its resamples `[1 + R]`, and the least standard error that it may claim."""

    values: np.ndarray
    floor: float = 0.0


def resamples_for(images: int) -> int:
    """Returns how many resamples fit in memory. Huge splits get fewer, and need them least."""
    return int(np.clip(_MAX_WEIGHTS // images, _FEWEST_RESAMPLES, _RESAMPLES))


@functools.lru_cache(4)
def _weights(images: int, resamples: int, stream: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns them as floats for products, and as integers, which sort and add up faster."""
    rng = np.random.default_rng([stream, images])
    drawn = (rng.integers(images, size=images) for _ in range(resamples))
    counts = np.array([np.ones(images), *(np.bincount(rows, minlength=images) for rows in drawn)])
    return counts, counts.astype(np.int32)


class Sample:
    """One split's images. Splits of one `stream` and size hold the same images."""

    def __init__(self, images: int, resamples: int, stream: int = 0) -> None:
        self.size = images
        self.weights, self.counts = _weights(images, resamples, stream)  # [1 + R, N]
        self.floor = min(0.5, _LEAST_ERROR / images)

    def mean(self, values: np.ndarray) -> Resampled:
        """Averages a number of each image."""
        return Resampled(self.weights @ values / self.size)

    def share(self, values: np.ndarray) -> Resampled:
        """Averages whether each image succeeds."""
        return self.mean(values)._replace(floor=self.floor)

    def ece(self, probs: np.ndarray, labels: np.ndarray, num_bins: int) -> Resampled:
        """As `scores.ece`."""
        confidence, gaps = probs.max(axis=-1), np.zeros((self.size, num_bins))
        bins = np.searchsorted(np.arange(1, num_bins) / num_bins, confidence)
        gaps[np.arange(self.size), bins] = (probs.argmax(axis=-1) == labels) - confidence
        return Resampled(np.abs(self.weights @ gaps).sum(axis=1) / self.size)

    def aurc(self, scores: np.ndarray, correct: np.ndarray) -> Resampled:
        """As `rejection.aurc`."""
        order = np.argsort(scores)
        edges = np.append(np.unique(scores[order], return_index=True)[1], self.size)
        weights, accepted = self.counts.take(order, axis=1), np.arange(1, self.size + 1)
        counts, rights = (_running(each)[:, edges] for each in (weights, weights * correct[order]))
        curves = (np.interp(accepted, *row) for row in zip(counts, rights, strict=True))
        return Resampled(np.array([1 - np.mean(right / accepted) for right in curves]))


class Detection:
    """How one score tells unknown parts from known ones, as `scores` and `summarize` measure it."""

    def __init__(
        self, known: Sample, unknown: Sample, known_scores: np.ndarray, unknown_scores: np.ndarray
    ) -> None:
        levels, ranks = np.unique(np.append(known_scores, unknown_scores), return_inverse=True)
        self._levels, self._floor = len(levels), max(known.floor, unknown.floor)
        self._known = _Ranked(known, ranks[: known.size])
        self._unknown = _Ranked(unknown, ranks[known.size :])

    def auroc(self, among: np.ndarray | None = None) -> Resampled:
        """Of all unknown parts, or of those that a mask marks."""
        known, unknown = self._known, self._unknown
        kept = slice(None) if among is None else among[unknown.order]
        ranks, weights = unknown.ranks[kept], unknown.weights[:, kept]
        outscored = known.below(ranks) + known.below(ranks + 1)  # Twice, and a tie once.
        with np.errstate(invalid="ignore"):  # A resample may lack a small class.
            share = (weights * outscored).sum(axis=1, dtype=np.int64) / weights.sum(axis=1)
        values = share / (2 * known.size)
        floor = max(self._floor, min(0.5, _LEAST_ERROR / len(ranks)))
        return Resampled(np.where(np.isnan(values), values[0], values), floor)

    def aupr(self) -> Resampled:
        known, unknown = self._known, self._unknown
        caught = unknown.size - unknown.below(unknown.ranks)
        flagged = np.maximum(caught + known.size - known.below(unknown.ranks), 1)
        return Resampled((unknown.weights * caught / flagged).mean(axis=1), self._floor)

    def fpr_at_tpr(self, tpr: float = 0.95) -> Resampled:
        known, unknown = self._known, self._unknown
        needed = np.searchsorted(np.arange(unknown.size + 1) / unknown.size, tpr).item()
        missed = np.count_nonzero(unknown.running <= unknown.size - needed, axis=1) - 1
        return Resampled(1 - known.each_below(unknown.ranks[missed]) / known.size, self._floor)

    def nra(self, correct: np.ndarray) -> Resampled:
        """Accepts as many images as there are known ones, of which `correct` [N] are right."""
        known, unknown = self._known, self._unknown

        def accepted(level: np.ndarray) -> np.ndarray:
            return known.each_below(level) + unknown.each_below(level)

        low, high = (np.full(len(known.weights), level) for level in (0, self._levels))
        while (high - low > 1).any():  # Bisects for the score at which the cut falls.
            middle = (low + high) // 2
            is_short = accepted(middle) < known.size
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        part = (known.size - accepted(low)) / (accepted(high) - accepted(low))
        rights = _running(known.weights * correct[known.order])
        before, after = (known.each_below(level, rights) for level in (low, high))
        return Resampled((before + part * (after - before)) / known.size, self._floor)


class _Ranked:
    """A sample in the order of its ranks, with running totals of its weights."""

    def __init__(self, sample: Sample, ranks: np.ndarray) -> None:
        self.size, self.order = sample.size, np.argsort(ranks)
        self.ranks, self.weights = ranks[self.order], sample.counts.take(self.order, axis=1)
        self.running = _running(self.weights)

    def below(self, levels: np.ndarray) -> np.ndarray:
        """Returns how many images of each resample rank below each level, `[1 + R, levels]`."""
        return self.running.take(np.searchsorted(self.ranks, levels), axis=1)

    def each_below(self, levels: np.ndarray, running: np.ndarray | None = None) -> np.ndarray:
        """Returns the same at one level for each resample."""
        running = self.running if running is None else running
        return running[np.arange(len(running)), np.searchsorted(self.ranks, levels)]


def _running(weights: np.ndarray) -> np.ndarray:
    totals = np.empty((len(weights), weights.shape[1] + 1), np.int32)
    totals[:, 0] = 0
    np.cumsum(weights, axis=1, dtype=np.int32, out=totals[:, 1:])
    return totals
