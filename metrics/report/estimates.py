"""A measure's mean over seeds, with the errors that the seeds and the test images leave."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import scipy.special

CONFIDENCE = 0.95


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A mean over seeds.

    Attributes:
        mean: The value.
        error: The standard error over seeds, which one seed does not have.
        runs: The number of seeds.
        image_error: The standard error over resamples of the images.
    """

    mean: float
    error: float | None = None
    runs: int = 1
    image_error: float = 0.0

    @classmethod
    def of(cls, values: Sequence[float], image_error: float = 0.0) -> "Estimate":
        """Pools at least one value."""
        count = len(values)
        error = float(np.std(np.subtract(values, values[0]), ddof=1)) if count > 1 else None
        mean = math.fsum(values) / count
        return cls(mean, error and error / math.sqrt(count), count, image_error)

    @property
    def total_error(self) -> float:
        """The standard error over seeds and images together."""
        return math.hypot(self.error or 0, self.image_error)

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval, with Welch and Satterthwaite's degrees of freedom."""
        seeds = (self.error / self.total_error) ** 4 if self.error else 0
        freedom = (self.runs - 1) / max(seeds, 1e-9) if self.runs > 1 else 1e9
        half = float(scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2)) * self.total_error
        return self.mean - half, self.mean + half

    def text(self, digits: int, scale: float = 1) -> str:
        """Returns `mean ± total error`, or an exact mean alone. No error is rounded to nothing."""
        values = [self.mean * scale]
        if self.total_error > 1e-12:
            values.append(max(self.total_error * scale, 10**-digits))
        return " ± ".join(f"{value:z,.{digits}f}" for value in values)
