"""The share of known parts to accept where the user gave no rule."""

import collections
import math

import numpy as np

from metrics.policy import AcceptRate
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.records import Concern, Notice, Promise
from sip17_tfds.errors import some

# With so few photos of a part, many unknown parts lie within the known ones' highest scores.
FIRST_DAY, FEW_OF_EACH = AcceptRate(0.9), 30
# Fewer parts are accepted until no more than this share of them is misnamed.
TOLERATED_ERROR, _LEAST_RATE = 0.02, 0.1

# In interquartile ranges above the third quartile: Tukey's, and a normal sample's ninth decile.
_FENCE, _FIRST_DAY_FENCE = 1.5, 0.45
_LEAST_FOR_DAMAGE = 80  # Per cent.
_DAMAGED_TO_RAISE = 5


def in_a_new_block(wanted: float, scores: np.ndarray, blocks: np.ndarray, notes: Promise) -> float:
    """Raises the rate until the other blocks' threshold gives the average block what is wanted.

    The parts of one frame or session score alike, so a few blocks understate how a new one differs.
    """
    names = np.unique(blocks)
    if not 2 < len(names) <= len(blocks) / 4:
        return wanted
    rates = np.arange(round(100 * wanted), 100) / 100
    passed = [
        (scores[blocks == name, None] <= np.quantile(scores[blocks != name], rates)).mean(axis=0)
        for name in names
    ]
    is_short = np.mean(passed, axis=0) < wanted - 0.005
    rate = float(rates[min(is_short.sum(), len(rates) - 1)])
    if rate > wanted:
        notes.advice.append(
            f"The photos are of {len(names)} frames or sessions, so the threshold accepts "
            f"{rate:.0%} of them, for about {wanted:.0%} of a new one."
        )
    return rate


def supported(rate: float, count: int) -> float:
    """Lowers the rate to what so few images can promise."""
    return min(rate, math.floor(100 * count / (count + 1)) / 100)


def without_strays(rate: float, held: Judged, notes: Promise) -> float:
    """Lowers the rate by up to five points, so that a few stray photos do not set the threshold.

    They show two parts, a hand or another lamp, and would let through all that is less odd. On the
    first day four photos lie above the threshold, so the quartiles say more than those do.
    """
    low, high = np.quantile(held.scores, [0.25, 0.75])
    fence = _FIRST_DAY_FENCE if rate == FIRST_DAY.accept_rate else _FENCE
    strays = int((held.scores > high + fence * (high - low)).sum())
    lower = (
        max(math.floor(100 * (len(held) - strays) / (len(held) + 1)), round(100 * rate) - 5) / 100
    )
    if not strays or not _LEAST_RATE <= lower < rate:
        return rate
    notes.advice.append(
        f"{strays:,} photo(s) score far above the others, so the threshold accepts "
        f"{lower:.0%} rather than {rate:.0%}. The report shows them."
    )
    return lower


def by_labels(
    rate: float, held: Judged, damaged: np.ndarray, good: np.ndarray, notes: Promise
) -> float:
    """Moves the rate for the scores of parts that people called `damaged`, or `good` at review.

    It falls where that rejects a greater share of the damaged parts than of the known ones. Else
    it rises to take in the good ones, as long as every one of several damaged parts stays out.
    """
    if not len(damaged):
        return rate
    rates = np.arange(_LEAST_FOR_DAMAGE, round(100 * supported(0.99, len(held))) + 1) / 100
    if rate not in rates:
        return rate
    cuts = np.array([AcceptRate(r).threshold(held.scores, held.correct) for r in rates.tolist()])
    missed = (damaged[:, None] < cuts).mean(axis=0)
    moved = float(rates[np.where(rates <= rate, missed - rates, np.inf).argmin()])
    if moved == rate and len(damaged) >= _DAMAGED_TO_RAISE:
        gained = (good[:, None] < cuts).sum(axis=0) * (missed == 0)
        moved = float(rates[np.where(rates >= rate, gained, -1).argmax()])
    if moved != rate:
        notes.advice.append(
            f"The {len(damaged):,} part(s) labelled damaged and the {len(good):,} labelled good "
            f"moved the share to accept from {rate:.0%} to {moved:.0%}."
        )
    return moved


def few_misnamed(rate: float, held: Judged, notes: Promise) -> float:
    """Lowers the rate to where few of the accepted images have the wrong name."""
    count = len(held)
    wrong = (~held.correct[np.argsort(held.scores, kind="stable")]).cumsum()
    # One mistake may be a wrong label.
    is_safe = wrong <= np.maximum(1, TOLERATED_ERROR * np.arange(1, count + 1))
    safe = np.flatnonzero(is_safe[: math.ceil(rate * (count + 1))]).max(initial=-1) + 1
    if safe >= rate * (count + 1):
        return rate
    lower = max(_LEAST_RATE, math.floor(100 * safe / (count + 1)) / 100)
    mixed = collections.Counter([*held.parts[~held.correct], *held.labels[~held.correct]])
    names = [str(name) for name, _ in mixed.most_common()]
    warning = (
        f"The model confuses parts, so it accepts {lower:.0%} of them rather than {rate:.0%} and "
        f"hands the rest to a person. Add photos of {some(names)}, in that order, and look for "
        "wrong labels with sip17 check. --accept_rate overrides this."
    )
    notes.warnings.append(Notice(warning, Concern.CONFUSED, names))
    return min(rate, lower)
