"""The paper's weighted cost: training time, evaluation time and parameters, against a baseline."""

import math
from collections.abc import Sequence

from metrics.errors import InputError

COSTS = ("train_seconds", "eval_seconds", "parameters")
PAPER_WEIGHTS = (0.7, 0.2, 0.1)


def normalize_weights(weights: Sequence[float | str]) -> tuple[float, ...]:
    """Returns the three weights as numbers that sum to 1, or raises `InputError`."""
    try:
        values = [float(weight) for weight in weights]
    except ValueError:
        values = []
    if len(values) != len(COSTS) or min(values) < 0 or not 0 < sum(values) < math.inf:
        raise InputError(
            f"The cost weights {','.join(map(str, weights))} are not three numbers of 0 or more "
            "with a positive sum; give those of training, evaluation and parameters, such as "
            "0.7,0.2,0.1."
        )
    return tuple(value / sum(values) for value in values)


def weighted_cost(
    cost: Sequence[float], baseline: Sequence[float], weights: Sequence[float] = PAPER_WEIGHTS
) -> float:
    """Returns the weighted mean of the three costs, each as a multiple of the baseline's.

    All three arguments are in the order of `COSTS`. Only the weights' proportions matter.

    >>> round(weighted_cost([10, 8, 800], baseline=[10, 1, 100]), 2)  # A snapshot ensemble.
    3.1
    """
    if not all(value > 0 for value in baseline):
        raise InputError(f"The baseline {list(baseline)} has no cost; give three positive values.")
    terms = zip(normalize_weights(weights), cost, baseline, strict=True)
    return sum(weight * value / base for weight, value, base in terms)
