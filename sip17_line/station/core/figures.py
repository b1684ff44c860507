"""What an export says of itself, and how it did beside another."""

import dataclasses
from typing import Literal

from sip17_line.exports import card
from sip17_line.exports.manifest import Manifest


@dataclasses.dataclass(frozen=True)
class Counts:
    """What a model does with some photos. Any accepted part that is not ours is `wrong`."""

    images: int = 0
    accepted: int = 0
    wrong: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Figures:
    """What an export says of itself. A damaged one may say nothing.

    `by_class` is from the split `figures_on`, in the order of `classes`. `caught` estimates the
    share of unknown parts that it rejects, from fits that each left a class out.
    """

    classes: list[str] = dataclasses.field(default_factory=list)
    figures_on: str = ""
    by_class: list[Counts | None] = dataclasses.field(default_factory=list)
    overall: Counts = dataclasses.field(default_factory=Counts)
    unknown: Counts | None = None
    damaged: Counts | None = None
    caught: float | None = None
    inspects: bool = False
    threshold: float | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)

    @staticmethod
    def of(manifest: Manifest) -> "Figures":
        """Returns an export's."""
        split = "test" if manifest.outcomes.get("test", {}).get("images") else "validation"
        by_class = manifest.by_class.get(split, {})
        return Figures(
            classes=manifest.class_names,
            figures_on=split,
            by_class=[_counts(by_class.get(name)) for name in manifest.class_names],
            overall=Counts(**manifest.outcomes[split]),
            unknown=_counts(manifest.outcomes.get("ood")),
            damaged=_counts(manifest.outcomes.get("damaged")),
            caught=manifest.policy.caught,
            inspects=manifest.inspects,
            threshold=manifest.threshold,
            warnings=[*card.warnings(manifest), *manifest.policy.advice],
        )


@dataclasses.dataclass(frozen=True)
class Compared:
    """Two models on the same photos, and on how many each did better than the other."""

    photos: Literal["test", "unknown", "audit", "reviewed", "not_ours", "damaged", "left_out"]
    old: Counts
    new: Counts
    better: int
    worse: int


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A version beside the one that was live. `caution` says how it is less safe, if it is."""

    against: str
    sets: list[Compared]
    caution: str | None = None


def held_out(manifest: Manifest) -> Counts:
    """Returns an export's counts on all the good, known parts that it did not train on."""
    splits = [
        counts for name, counts in manifest.outcomes.items() if name not in ("ood", "damaged")
    ]
    return Counts(*(sum(s[key] for s in splits) for key in ("images", "accepted", "wrong")))


def _counts(stated: dict[str, int] | None) -> Counts | None:
    return Counts(**stated) if stated else None
