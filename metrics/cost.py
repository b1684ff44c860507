"""The paper's weighted cost of time and parameters, against a baseline. FLOPs may count too."""

import math
from collections.abc import Sequence

from metrics.errors import InputError

COSTS = ("train_seconds", "eval_seconds", "parameters")
FLOPS = "flops"  # A fourth cost, which the paper lacks.
PAPER_WEIGHTS = (0.7, 0.2, 0.1)


def normalize_weights(weights: Sequence[float | str]) -> tuple[float, ...]:
    """Returns three or four weights as numbers that sum to 1, or raises `InputError`."""
    try:
        values = [float(weight) for weight in weights]
    except ValueError:
        values = []
    if len(values) not in (3, 4) or min(values) < 0 or not 0 < sum(values) < math.inf:
        raise InputError(
            f"The cost weights {','.join(map(str, weights))} are not three numbers of 0 or more "
            "with a positive sum; give those of training, evaluation and parameters, such as "
            "0.7,0.2,0.1, and a fourth for FLOPs if they count."
        )
    return tuple(value / sum(values) for value in values)


def weighted_cost(
    cost: Sequence[float], baseline: Sequence[float], weights: Sequence[float] = PAPER_WEIGHTS
) -> float:
    """Returns the weighted mean of the costs, each as a multiple of the baseline's.

    All arguments are in the order of `COSTS`, and may end with FLOPs. Only the weights'
    proportions matter.

    >>> round(weighted_cost([10, 8, 800], baseline=[10, 1, 100]), 2)  # A snapshot ensemble.
    3.1
    """
    if not all(value > 0 for value in baseline):
        raise InputError(f"The baseline {list(baseline)} has no cost; give three positive values.")
    if not len(cost) == len(baseline) == len(normalize_weights(weights)):
        raise InputError(f"{len(weights)} weights do not fit {len(cost)} costs; give one for each.")
    terms = zip(normalize_weights(weights), cost, baseline, strict=True)
    return sum(weight * value / base for weight, value, base in terms)
