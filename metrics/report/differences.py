"""The difference between two configurations, paired by seed and by image, with its interval."""

import dataclasses
import math
from typing import NamedTuple

from metrics.report.estimates import Estimate
from metrics.report.study import Comparison, Group

# Two seeds can agree exactly by chance, since accuracy counts whole images.
MIN_SEEDS = 3


class Criterion(NamedTuple):
    """A measure on which configurations are compared."""

    key: str
    name: str
    sign: int  # +1 where more is better.
    percent: bool
    margin: float  # A difference that does not matter in practice.

    def show(self, group: Group) -> str:
        """Returns a configuration's value with its standard error."""
        estimate = group[self.key]
        return f"{estimate.text(2, 100)}%" if self.percent else estimate.text(3)

    def signed(self, value: float) -> str:
        """Returns a difference, in points where the measure is a percentage."""
        return f"{100 * value:+z.2f}" if self.percent else f"{value:+z.3f}"

    def merit(self, group: Group) -> float:
        """Returns the mean, with the sign under which more is better."""
        return round(self.sign * group[self.key].mean, 12)


CRITERIA = (
    Criterion("accuracy", "accuracy", +1, percent=True, margin=0.01),
    Criterion("nll", "NLL", -1, percent=False, margin=0.02),
    Criterion("nra", "NRA", +1, percent=True, margin=0.03),
    Criterion("ood_auroc", "AUROC", +1, percent=False, margin=0.02),
    Criterion("dq1", "DQ₁", +1, percent=False, margin=0.03),
)


@dataclasses.dataclass(frozen=True)
class Difference:
    """`first` minus `second`. The interval covers the test images and the seeds that both have."""

    criterion: Criterion
    first: Group
    second: Group
    mean: float
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, criterion: Criterion, first: Group, second: Group) -> "Difference":
        """Pairs the runs by their seed."""
        key = criterion.key
        a, b = first.by_seed(key), second.by_seed(key)
        if len(seeds := [seed for seed in a if seed in b]) < MIN_SEEDS:
            return cls(criterion, first, second, first[key].mean - second[key].mean, None)
        pairs = [(first.measures[a[seed]][key], second.measures[b[seed]][key]) for seed in seeds]
        spread = first.resamples(key, [a[s] for s in seeds]) - second.resamples(
            key, [b[s] for s in seeds]
        )
        gaps = [float(ours.values[0] - theirs.values[0]) for ours, theirs in pairs]
        gap = Estimate.of(gaps, max(float(spread.std()), pairs[0][0].floor))
        return cls(criterion, first, second, gap.mean, gap.interval)

    @property
    def verdict(self) -> str:
        """`level` if the interval is inside the margin, else `better` or `worse` if it lacks 0."""
        low, high = self.interval or (-math.inf, math.inf)
        if max(-low, high) <= self.criterion.margin:
            return "level"
        if low > 0 or high < 0:
            return "better" if self.criterion.sign * self.mean > 0 else "worse"
        return "cannot tell"

    def __str__(self) -> str:
        text = self.criterion.signed(self.mean) + " pt" * self.criterion.percent
        if self.interval is None:
            return f"{text}, too few seeds for an interval"
        return f"{text}, from {' to '.join(map(self.criterion.signed, self.interval))}"


def shared_criteria(study: Comparison) -> list[Criterion]:
    """Returns the criteria that all configurations have."""
    return [c for c in CRITERIA if len(study.having(c.key)) == len(study.groups)]


def from_leader(study: Comparison, criterion: Criterion) -> list[Difference]:
    """Returns the difference of the best configuration to each other one."""
    leader = max(study.groups, key=criterion.merit)
    return [Difference.of(criterion, leader, g) for g in study.groups if g is not leader]
