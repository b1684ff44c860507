"""Picks the images that set a fit's threshold, and the rule to apply to them.

They are the validation images if those will do, else out-of-fold ones too, and in a fit from CAD
files that has too few of either, the photos that it named itself.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metrics.policy import AcceptRate, CannotCertifyError, MaxError, Policy, images_needed
from sip17_line.exports import outcomes
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.records import Basis, Notice, Promise
from sip17_line.fitting.threshold import rates
from sip17_tfds.errors import some

LEAST = images_needed(AcceptRate())


@dataclasses.dataclass(frozen=True)
class Evidence:
    """A model's answers for photos that it had not seen. Any may be empty.

    Attributes:
        validation: For the validation split.
        unseen: For train, out of fold, with one photo of each set of repeats.
        class_names: The known parts.
        new: Those that only reviewed photos teach, which no audit may have drawn yet.
        blocks: The session, frame or group of copies of each of `unseen`.
        photos: How many train has, if `unseen` is only a sample of them.
        is_added: Which of `unseen` were taught later, and may show what validation does not.
        guessed: With CAD files, for the unlabelled photos, against the names that it gave them.
        has_labels: Whether any labelled photo gives a figure.
        damaged: The scores of damaged parts, but for those of a test split.
        reviewed: The out-of-fold scores of rejects that a person found good.
    """

    validation: Judged
    unseen: Judged
    class_names: Sequence[str]
    new: Sequence[str] = ()
    blocks: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    photos: int = 0
    is_added: np.ndarray | bool = False
    guessed: Judged | None = None
    has_labels: bool = True
    damaged: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    reviewed: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))


class Choice(NamedTuple):
    """A rule, the answers that it is to be applied to, and what the manifest says of them."""

    policy: Policy
    judged: Judged
    promise: Promise


@dataclasses.dataclass(frozen=True)
class AcceptNone(AcceptRate):
    """The rule of a model that has seen too few real photos. It still names the likeliest class."""

    def __str__(self) -> str:
        return "hand every part to a person"

    def threshold(self, *_: ArrayLike, **__: ArrayLike) -> float:
        """Returns a threshold below any score."""
        return -1e6


def choose(policy: Policy | None, evidence: Evidence) -> Choice:
    """Returns what sets the threshold, given the user's rule if there is one.

    Raises:
        CannotCertifyError: The rule needs more photos, or labels, or a class that validation lacks.
    """
    held, notes = _held(policy, evidence)
    if policy:
        if len(held) < images_needed(policy) and notes.basis != Basis.VALIDATION:
            more = "Add photos" if notes.basis.is_measured else "Add some to --unlabelled"
            raise CannotCertifyError(
                f"Cannot certify the target ({policy}) from {len(held):,} photos; at least "
                f"{images_needed(policy):,} are needed, and repeats of a part count as one. "
                f"{more}, or ask for less."
            )
        return Choice(policy, held, notes)
    if notes.basis == Basis.NO_PHOTOS:
        return Choice(AcceptNone(), held[np.arange(0)], notes)
    rate = AcceptRate.accept_rate
    if notes.basis == Basis.OUT_OF_FOLD and len(evidence.validation) < LEAST:
        if max(len(held), evidence.photos) < rates.FEW_OF_EACH * len(evidence.class_names):
            rate = rates.FIRST_DAY.accept_rate
        raised = rates.in_a_new_block(rate, evidence.unseen.scores, evidence.blocks, notes)
        rate = raised if raised > rate else rates.without_strays(rate, held, notes)
    rate = rates.supported(rate, len(held))
    if notes.basis.is_measured:
        rate = rates.by_labels(rate, held, evidence.damaged, evidence.reviewed, notes)
        rate = rates.few_misnamed(rate, held, notes)
    return Choice(AcceptRate(rate), held, notes)


def _held(policy: Policy | None, evidence: Evidence) -> tuple[Judged, Promise]:
    validation, unseen, names = evidence.validation, evidence.unseen, evidence.class_names
    labelled = validation + unseen
    is_scant = len(labelled) < LEAST and any((labelled.parts == name).sum() < 2 for name in names)
    if evidence.guessed is not None and is_scant:
        check_needs_no_labels(policy)
        real = labelled + evidence.guessed
        return real, _without_labels(len(real), bool(policy), evidence.has_labels)

    absent = sorted(set(names).difference(validation.parts.tolist()))
    advice = [f"Cannot certify the threshold: validation has no image of {some(absent)}."]
    advice *= bool(absent)
    is_enough = len(validation) >= images_needed(policy or AcceptRate())
    is_missed = np.isin(unseen.parts, absent) | evidence.is_added
    may_help = is_missed.any() and not isinstance(policy, MaxError)
    if not len(unseen) or (is_enough and not may_help):
        check_classes(policy, validation.parts, names, evidence.new)
        return validation, Promise(advice=advice)
    if is_enough:
        return validation + unseen[is_missed], Promise(basis=Basis.OUT_OF_FOLD, advice=advice)
    advice = [_more_photos(len(validation), len(names))]
    return labelled, Promise(basis=Basis.OUT_OF_FOLD, advice=advice)


def check_needs_no_labels(policy: Policy | None) -> None:
    """Raises `CannotCertifyError` for a rule that counts mistakes."""
    if policy and not isinstance(policy, AcceptRate):
        raise CannotCertifyError(
            f"Cannot certify the target ({policy}) without labelled photos; add {LEAST} or more, "
            "or give no rule."
        )


def check_classes(
    policy: Policy | None, parts: np.ndarray, class_names: Sequence[str], new: Sequence[str]
) -> None:
    """Raises `CannotCertifyError` if validation's `parts` lack a class that the rule needs."""
    excused = () if isinstance(policy, MaxError) else new
    needed = [name for name in class_names if name not in excused]
    outcomes.check_every_class(parts, needed, "validation")


def _without_labels(real: int, has_rule: bool, has_labels: bool) -> Promise:
    state = "is unmeasured, since no real photo is labelled"
    state = "rests on few labelled photos" if has_labels else state
    warning = f"Its accuracy {state}. The station's audit measures it, and so does sip17 evaluate."
    if real < LEAST and not has_rule:
        advice = (
            f"A threshold needs {LEAST} real photos, and {real} can serve. Add photos of the "
            "line to --unlabelled, or give labelled ones to sip17 calibrate."
        )
        return Promise(basis=Basis.NO_PHOTOS, advice=[advice], warnings=[Notice(warning)])
    advice = (
        f"The threshold is an estimate from {real:,} real photos that the model was surest "
        "of, so fewer parts will pass on the line."
    )
    return Promise(basis=Basis.UNLABELLED, advice=[advice], warnings=[Notice(warning)])


def _more_photos(have: int, classes: int) -> str:
    def more(policy: Policy) -> str:
        return f"{max(images_needed(policy) - have, classes):,}"

    where = "add them to validation" if have else "give them to sip17 calibrate"
    return (
        f"For a guarantee, take new photos of every part and {where}:\n"
        f"{more(AcceptRate())} more in all to accept 95% of known parts, {more(MaxError(0.05))} to "
        f"bound the error at 5% and {more(MaxError(0.01))} at 1%, if none is wrong."
    )
