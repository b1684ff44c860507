"""Picks the images that set a fit's threshold: validation if it will do, else out-of-fold ones."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metrics.policy import AcceptRate, CannotCertifyError, MaxError, Policy, images_needed
from sip17_line.exports import outcomes
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.records import Basis, Concern, Notice, Promise
from sip17_tfds.errors import some

# With so few photos of a part, many unknown parts lie within the known ones' highest scores.
_FIRST_DAY = AcceptRate(0.9)
_FEW = 30  # Photos of each class, on average.
# Without a rule, fewer parts are accepted until no more than this share of them is misnamed.
TOLERATED_ERROR, _LEAST_RATE = 0.02, 0.1
LEAST = images_needed(AcceptRate())


class Evidence(NamedTuple):
    """A rule, the answers that it is to be applied to, and what the manifest says of them."""

    policy: Policy
    judged: Judged
    promise: Promise


def basis(
    policy: Policy | None,
    validation: Judged,
    unseen: Judged,
    class_names: Sequence[str],
    new: Sequence[str] = (),
    blocks: np.ndarray | None = None,
    photos: int = 0,
    is_added: np.ndarray | None = None,
) -> Evidence:
    """Returns what sets the threshold.

    Args:
        policy: The rule that the user gave, if any.
        validation: The answers for the validation split, which may be empty.
        unseen: The out-of-fold answers for train, which may be empty.
        class_names: The known parts.
        new: Those that only reviewed photos teach, which no audit may have drawn yet.
        blocks: The session, frame or group of copies of each of `unseen`.
        photos: How many train has, if `unseen` is only a sample of them.
        is_added: Which of `unseen` were taught later, and may show what validation does not.

    Raises:
        CannotCertifyError: Validation lacks a class, and nothing may stand in for it.
    """
    absent = sorted(set(class_names).difference(validation.parts.tolist()))
    is_enough = len(validation) >= images_needed(policy or AcceptRate())
    is_missed = np.isin(unseen.parts, absent) | (False if is_added is None else is_added)
    may_help = is_missed.any() and not isinstance(policy, MaxError)
    if not len(unseen) or (is_enough and not may_help):
        check_classes(policy, validation.parts, class_names, new)
        notes = Promise(advice=[_uncertified(absent)] if absent else [])
        if policy:
            return Evidence(policy, validation, notes)
        return _by_default(AcceptRate(), validation, notes)
    if is_enough:
        unseen, advice = unseen[is_missed], [_uncertified(absent)] if absent else []
    else:
        advice = [_more_photos(len(validation), len(class_names))]
    pooled = validation + unseen
    notes = Promise(basis=Basis.OUT_OF_FOLD, advice=advice)
    if not policy:
        is_first_day = max(len(pooled), photos) < _FEW * len(class_names) and not is_enough
        most = _FIRST_DAY if is_first_day else AcceptRate()
        if blocks is not None and not is_enough:
            most = _in_a_new_block(most, unseen.scores, blocks, advice)
        return _by_default(most, pooled, notes)
    if len(pooled) < images_needed(policy):
        raise CannotCertifyError(
            f"Cannot certify the target ({policy}) from {len(pooled):,} photos; at least "
            f"{images_needed(policy):,} are needed. Add photos, or ask for less."
        )
    return Evidence(policy, pooled, notes)


@dataclasses.dataclass(frozen=True)
class AcceptNone(AcceptRate):
    """The rule of a model that has seen too few real photos. It still names the likeliest class."""

    def __str__(self) -> str:
        return "hand every part to a person"

    def threshold(self, *_: ArrayLike, **__: ArrayLike) -> float:
        """Returns a threshold below any score."""
        return -1e6


def check_needs_no_labels(policy: Policy | None) -> None:
    """Raises `CannotCertifyError` for a rule that counts mistakes."""
    if policy and not isinstance(policy, AcceptRate):
        raise CannotCertifyError(
            f"Cannot certify the target ({policy}) without labelled photos; add {LEAST} or more, "
            "or give no rule."
        )


def without_labels(policy: Policy | None, real: Judged, is_measured: bool) -> Evidence:
    """Returns what sets the threshold of a fit from CAD files, where too few photos are labelled.

    Args:
        policy: The rule that the user gave, if any.
        real: The out-of-fold answers for the real photos, against their labels or guesses.
        is_measured: Whether any labelled photo gives a figure.

    Raises:
        CannotCertifyError: The rule needs labels, or more photos.
    """
    check_needs_no_labels(policy)
    if policy and len(real) < images_needed(policy):
        raise CannotCertifyError(
            f"Cannot certify the target ({policy}) from {len(real):,} real photos; at least "
            f"{images_needed(policy):,} are needed. Add some to --unlabelled, or give no rule."
        )
    state = (
        "rests on few labelled photos"
        if is_measured
        else "is unmeasured, since no real photo is labelled"
    )
    warning = f"Its accuracy {state}. The station's audit measures it, and so does sip17 evaluate."
    if not policy and len(real) < LEAST:
        advice = (
            f"A threshold needs {LEAST} real photos, and {len(real)} can serve. Add photos of the "
            "line to --unlabelled, or give labelled ones to sip17 calibrate."
        )
        notes = Promise(basis=Basis.NO_PHOTOS, advice=[advice], warnings=[Notice(warning)])
        return Evidence(AcceptNone(), real[np.arange(0)], notes)
    advice = (
        f"The threshold is an estimate from {len(real):,} real photos that the model was surest "
        "of, so fewer parts will pass on the line."
    )
    notes = Promise(basis=Basis.UNLABELLED, advice=[advice], warnings=[Notice(warning)])
    return Evidence(policy or AcceptRate(), real, notes)


def check_classes(
    policy: Policy | None, parts: np.ndarray, class_names: Sequence[str], new: Sequence[str]
) -> None:
    """Raises `CannotCertifyError` if validation's `parts` lack a class that the rule needs."""
    excused = () if isinstance(policy, MaxError) else new
    needed = [name for name in class_names if name not in excused]
    outcomes.check_every_class(parts, needed, "validation")


def _uncertified(absent: Sequence[str]) -> str:
    return f"Cannot certify the threshold: validation has no image of {some(absent)}."


def _in_a_new_block(
    wanted: AcceptRate, scores: np.ndarray, blocks: np.ndarray, advice: list[str]
) -> AcceptRate:
    """Raises the rate until the other blocks' threshold gives the average block what is wanted.

    The parts of one frame or session score alike, so a few blocks understate how a new one differs.
    """
    names = np.unique(blocks)
    if not 2 < len(names) <= len(blocks) / 4:
        return wanted
    rates = np.arange(round(100 * wanted.accept_rate), 100) / 100
    passed = [
        (scores[blocks == name, None] <= np.quantile(scores[blocks != name], rates)).mean(axis=0)
        for name in names
    ]
    is_short = np.mean(passed, axis=0) < wanted.accept_rate - 0.005
    rate = float(rates[min(is_short.sum(), len(rates) - 1)])
    if rate > wanted.accept_rate:
        advice.append(
            f"The photos are of {len(names)} frames or sessions, so the threshold accepts "
            f"{rate:.0%} of them, for about {wanted.accept_rate:.0%} of a new one."
        )
    return AcceptRate(rate)


def _by_default(most: AcceptRate, held: Judged, notes: Promise) -> Evidence:
    """Lowers the rate to what so few images support, and to where few of them are misnamed."""
    count = len(held)
    rate = min(most.accept_rate, math.floor(100 * count / (count + 1)) / 100)
    wrong = (~held.correct[np.argsort(held.scores, kind="stable")]).cumsum()
    # One mistake may be a wrong label.
    is_safe = wrong <= np.maximum(1, TOLERATED_ERROR * np.arange(1, count + 1))
    safe = np.flatnonzero(is_safe[: math.ceil(rate * (count + 1))]).max(initial=-1) + 1
    if safe >= rate * (count + 1):
        return Evidence(AcceptRate(rate), held, notes)
    lower = max(_LEAST_RATE, math.floor(100 * safe / (count + 1)) / 100)
    mixed = collections.Counter([*held.parts[~held.correct], *held.labels[~held.correct]])
    names = [str(name) for name, _ in mixed.most_common()]
    warning = (
        f"The model confuses parts, so it accepts {lower:.0%} of them rather than {rate:.0%} and "
        f"hands the rest to a person. Add photos of {some(names)}, in that order, and look for "
        "wrong labels with sip17 check. --accept_rate overrides this."
    )
    notes.warnings.append(Notice(warning, Concern.CONFUSED, names))
    return Evidence(AcceptRate(min(rate, lower)), held, notes)


def _more_photos(have: int, classes: int) -> str:
    def more(policy: Policy) -> str:
        return f"{max(images_needed(policy) - have, classes):,}"

    where = "add them to validation" if have else "give them to sip17 calibrate"
    return (
        f"For a guarantee, take new photos of every part and {where}:\n"
        f"{more(AcceptRate())} more in all to accept 95% of known parts, {more(MaxError(0.05))} to "
        f"bound the error at 5% and {more(MaxError(0.01))} at 1%, if none is wrong."
    )
