"""Asks KerasTuner's oracle which values to try next.

The oracle is made anew for each question, from the trials so far. It never saves itself, because
KerasTuner rewrites its files in place, and a kill in the middle would leave them unreadable.
"""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from baselines import backend
from baselines.options.fields import Range

with backend.quiet():
    import keras_tuner

_ORACLES = {
    "bayesian": keras_tuner.oracles.BayesianOptimizationOracle,
    "random": keras_tuner.oracles.RandomSearchOracle,
}
_MIN_NLL = 1e-6

Values = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Space:
    """The options that a search varies: real ones in their ranges, and the ensemble size."""

    ranges: Mapping[str, Range]
    sizes: Sequence[int] = ()

    def propose(
        self, history: Sequence[tuple[Values, float | None]], tuner: str, seed: int
    ) -> Values:
        """Returns the next values to try, which depend on the arguments alone.

        Args:
            history: Each earlier trial's values and NLL, which is None if it diverged or still
                runs. Such a trial counts as the worst so far, to steer the search away from it.
            tuner: `bayesian` or `random`.
            seed: The seed of the search.
        """
        # KerasTuner takes a seed of 0 for none.
        seed = 1 + int(np.random.SeedSequence([seed, len(history)]).generate_state(1)[0] >> 2)
        values = self._ask(history, tuner, seed)
        if any(values == tried for tried, _ in history):  # Seen at the corners of the space.
            values = self._ask(history, "random", seed)
        return values

    def _ask(self, history: Sequence[tuple[Values, float | None]], tuner: str, seed: int) -> Values:
        space = keras_tuner.HyperParameters()
        for name, span in self.ranges.items():
            space.Float(name, span.low, span.high, sampling="log" if span.log else "linear")
        if self.sizes:
            space.Choice("ensemble_size", sorted(self.sizes))
        objective = keras_tuner.Objective("log_nll", "min")
        oracle = _ORACLES[tuner](objective=objective, hyperparameters=space, seed=seed)
        scores = [nll for _, nll in history if nll is not None]
        for number, (values, nll) in enumerate(history if scores else ()):
            tried = space.copy()
            tried.values = self._clipped(values)
            trial = keras_tuner.engine.trial.Trial(tried, str(number), "COMPLETED")
            # On a log scale, or one very bad trial would flatten all differences among the good.
            trial.score = math.log(max(max(scores) if nll is None else nll, _MIN_NLL))
            oracle.trials[trial.trial_id] = trial
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # scikit-learn's, on the fit of the Gaussian process.
            return self._clipped(oracle.populate_space(str(len(history)))["values"])

    def _clipped(self, values: Values) -> Values:
        inside: Values = {
            name: float(np.clip(values[name], span.low, span.high))
            for name, span in self.ranges.items()
        }
        if self.sizes:
            inside["ensemble_size"] = min(
                self.sizes, key=lambda size: abs(size - values["ensemble_size"])
            )
        return inside
