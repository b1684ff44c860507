"""Three rules that pick the rejection threshold on validation images.

An image is accepted when its score is below the threshold, so a NaN score never is. The
guarantees cover known parts that are drawn independently from the validation images'
distribution, with a model and a score that were fixed without looking at those images.

>>> scores = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
>>> round(AcceptRate(0.8).threshold(scores, [True] * 9), 6)
0.8
"""

import dataclasses
import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from metrics.errors import InputError
from metrics.rejection import as_scored

_MAX_IMAGES_TO_SUGGEST = 1_000_000


class CannotCertifyError(InputError):
    """The validation images do not support the guarantee. The message says what would."""


@dataclasses.dataclass(frozen=True)
class AcceptRate:
    """Accepts a new known part with a probability of at least `accept_rate`.

    The threshold lies just above the `ceil((n + 1) * accept_rate)`-th lowest of n scores, as in
    split conformal prediction. The probability is over the new part and the validation images.
    """

    accept_rate: float = 0.95

    def __post_init__(self) -> None:
        _check_share("accept_rate", self.accept_rate)

    def __str__(self) -> str:
        return f"accept at least {_percent(self.accept_rate)} of known parts on average"

    def threshold(self, scores: ArrayLike, correct: ArrayLike, unknown: ArrayLike = ()) -> float:
        """Returns the threshold, or raises `CannotCertifyError`. Only `scores` [N] count."""
        ranked, _ = _ranked(scores, correct)
        rate = Fraction(str(self.accept_rate))  # In floats, 0.07 * 100 is above 7.
        rank = math.ceil((len(ranked) + 1) * rate)
        if rank > len(ranked):
            raise _too_few(self, len(ranked), images_needed(self))
        if not np.isfinite(ranked[rank - 1]):
            raise CannotCertifyError(
                f"Cannot certify the target ({self}): too many scores are not finite numbers; "
                "use another score."
            )
        return _just_above(ranked[rank - 1])


@dataclasses.dataclass(frozen=True)
class MaxError:
    """Keeps the error among accepted known parts at or below `max_error`.

    That holds for at least a share `confidence` of all validation sets. The k most trusted images
    get an exact binomial test for k = start, start + 1, ..., and the search ends at the first test
    that fails. The start depends on the number of images alone. Such a fixed sequence needs no
    correction for its length: to pass a threshold whose error is too high, it must pass the first
    such threshold, and that one test errs with a probability of `1 - confidence` at most.

    The thresholds that it tests are the images' own scores. The argument then needs the true error
    among accepted parts not to fall as the threshold rises, as holds for a score that ranks
    mistakes last.
    """

    max_error: float
    confidence: float = 0.95

    def __post_init__(self) -> None:
        _check_share("max_error", self.max_error)
        _check_share("confidence", self.confidence)

    def __str__(self) -> str:
        return (
            f"at most {_percent(self.max_error)} error among accepted known parts, "
            f"with {_percent(self.confidence)} confidence"
        )

    def threshold(self, scores: ArrayLike, correct: ArrayLike, unknown: ArrayLike = ()) -> float:
        """Returns the highest threshold certified, or raises `CannotCertifyError`."""
        from scipy.special import bdtr  # The binomial distribution function.

        ranked, wrong = _ranked(scores, correct)
        size = len(ranked)
        starts, level = self._starts(size)
        if starts[0] >= size:
            raise _too_few(self, size, starts[0] + 1)
        counts, errors = np.arange(size + 1), np.append(0, wrong.cumsum())
        passed = bdtr(errors, counts, self.max_error) <= level
        # A threshold cannot part equal scores, nor accept one that is not finite.
        can_cut = np.append(False, np.isfinite(ranked) & (ranked != np.append(ranked[1:], np.nan)))
        for start in starts:
            unbroken = counts[start:][np.logical_and.accumulate(passed[start:])]
            # The first test vouches for thresholds from the next score on, so one more must pass.
            certified = unbroken[1:][can_cut[unbroken[1:]]]
            if len(certified):
                return _just_above(ranked[certified[-1] - 1])
        raise CannotCertifyError(
            f"Cannot certify the target ({self}): {self._advice(starts[0] + 1, errors, passed)}"
        )

    def _starts(self, size: int) -> tuple[list[int], float]:
        """Returns where the sequences start, the highest first, and the level of their tests."""
        # An early start would let one early mistake end the search. Where there are images to
        # spare, a second sequence serves models that can be trusted on under half of the parts.
        level = 1 - self.confidence
        if size // 4 >= self._min_images(level / 2):
            return [size // 2, max(size // 8, self._min_images(level / 2))], level / 2
        return [max(size // 2, self._min_images(level))], level

    def _min_images(self, level: float) -> int:
        """Returns how many images pass the test if none of them is wrong."""
        return math.ceil(math.log(level) / math.log1p(-self.max_error))

    def _advice(self, count: int, errors: np.ndarray, passed: np.ndarray) -> str:
        from scipy.special import bdtr

        if passed[count - 1 : count + 1].all():
            return "too many validation scores are equal or not finite; use another score."
        found = f"{errors[count]} of the {count} most trusted validation images are wrong"
        counts = np.unique(np.geomspace(count, _MAX_IMAGES_TO_SUGGEST, 500).astype(int))
        expected = np.ceil(counts * errors[count] / count)
        enough = counts[bdtr(expected, counts, self.max_error) <= (1 - self.confidence) / 2]
        if not len(enough):
            return f"{found}; allow more error, check their labels, or train a better model."
        return (
            f"{found}. At that rate about {2 * enough[0]:,} validation images are needed; "
            "add images, or allow more error."
        )


@dataclasses.dataclass(frozen=True)
class LeastCost:
    """Has the lowest mean cost on the examples. That is an estimate, not a bound.

    Attributes:
        missort_cost: Of accepting a wrong label, which every accepted unknown part has.
        check_cost: Of a rejection, in the same unit.
        unknown_share: The share of unknown parts among all that the line will see.
    """

    missort_cost: float
    check_cost: float
    unknown_share: float = 0.0

    def __post_init__(self) -> None:
        for name in ("missort_cost", "check_cost"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name}={getattr(self, name)} is not a cost; use one above 0.")
        if not 0 <= self.unknown_share < 1:
            raise InputError(
                f"unknown_share={self.unknown_share} is out of range; use 0 or more, and below 1."
            )

    def __str__(self) -> str:
        return (
            f"least cost, at {self.missort_cost:g} a mis-sort, {self.check_cost:g} a manual check "
            f"and {_percent(self.unknown_share)} unknown parts"
        )

    def threshold(self, scores: ArrayLike, correct: ArrayLike, unknown: ArrayLike = ()) -> float:
        """Returns the cheapest threshold, given also the scores of `unknown` parts.

        Raises:
            InputError: Unknown parts are expected but none given, or it pays to accept nothing.
        """
        known, wrong = _ranked(scores, correct)
        unknown = np.asarray(unknown if self.unknown_share else (), dtype=np.float64)
        if self.unknown_share and not unknown.size:
            raise InputError(
                f"unknown_share={self.unknown_share} needs examples of unknown parts; set some "
                "aside, apart from the ood split, and give their folder as --unknown_dir."
            )
        # What accepting each image adds to the cost of checking every part by hand.
        added = np.append(
            (self.missort_cost * wrong - self.check_cost) * (1 - self.unknown_share) / len(known),
            np.full(len(unknown), self.missort_cost - self.check_cost)
            * (self.unknown_share / max(len(unknown), 1)),
        )
        both = np.append(known, unknown)
        usable = np.isfinite(both)
        levels, level = np.unique(both[usable], return_inverse=True)
        costs = np.bincount(level, added[usable]).cumsum()
        if not (costs < 0).any():
            raise InputError(
                f"No threshold is cheaper than checking every part by hand ({self}); "
                "check the costs, or train a better model."
            )
        best = int(costs.argmin())
        return max(_just_above(levels[best]), float(levels[best : best + 2].mean()))


Policy = AcceptRate | MaxError | LeastCost


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a threshold does to some images: how many it accepts, and how many of those wrongly."""

    images: int
    accepted: int
    wrong: int

    @classmethod
    def of(cls, threshold: float, scores: ArrayLike, correct: ArrayLike) -> "Outcome":
        """Counts them from `scores` [N] and `correct` [N]. An unknown part is never correct."""
        ranked, wrong = _ranked(scores, correct)
        accepted = ranked < threshold
        return cls(len(ranked), int(accepted.sum()), int(wrong[accepted].sum()))


def images_needed(policy: Policy) -> int:
    """Returns the fewest images from which a rule can give a threshold, if none is wrong.

    >>> images_needed(AcceptRate(0.95)), images_needed(MaxError(0.01))
    (19, 300)
    """
    if isinstance(policy, AcceptRate):
        rate = Fraction(str(policy.accept_rate))
        return math.ceil(rate / (1 - rate))
    return policy._min_images(1 - policy.confidence) + 1 if isinstance(policy, MaxError) else 1


def interval(count: int, total: int) -> tuple[float, float]:
    """Returns the exact (Clopper-Pearson) 95% interval for `count` of `total` independent draws.

    >>> [round(end, 3) for end in interval(0, 20)]
    [0.0, 0.168]
    """
    from scipy.special import betaincinv

    low = betaincinv(count, total - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return float(low), float(high)


def _ranked(scores: ArrayLike, correct: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns the scores in rising order, with NaN last, and whether each image is wrong."""
    scores, correct = as_scored(scores, correct)
    # Equal scores are shuffled: rows come sorted by class, and the tests need a fair sample.
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), scores))
    return scores[order], ~correct[order]


def _just_above(score: float) -> float:
    return math.nextafter(score, math.inf)


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def _check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{name}={value} is out of range; use a fraction between 0 and 1.")


def _too_few(policy: Policy, size: int, needed: int) -> CannotCertifyError:
    return CannotCertifyError(
        f"Cannot certify the target ({policy}) from {size:,} validation images; "
        f"at least {needed:,} are needed. Add images, or ask for less."
    )
