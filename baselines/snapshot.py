"""A snapshot ensemble: M members for the price of training one network.

The learning rate falls along half a cosine, M times over. Each fall lets the network settle in a
minimum, where it is copied as a member, and each restart throws it out again. With T steps in all:

    rate(t) = base / 2 * (1 + cos(pi * (t mod T/M) / (T/M)))

The members lie on one path, so they differ less than a deep ensemble's.

Source: Huang et al., 2017, arXiv:1704.00109.

    sip17 train snapshot --ensemble_size=8
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from baselines import binary
from baselines.errors import UsageError
from baselines.method import Method, size_option
from baselines.options.fields import Range, option
from baselines.training import schedules
from metrics.protocol import TABLE_6

if TYPE_CHECKING:
    from baselines.models.ensembles import Separate
    from baselines.models.network import Network, Spec
    from baselines.training.loop import Run
    from sip17_tfds import Splits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Snapshot(Method):
    """One network, copied at the end of each of M cosine cycles of the learning rate."""

    name = "snapshot"
    paper_values: ClassVar = TABLE_6[name]
    search_ranges: ClassVar = Method.search_ranges | {"l2": Range(1e-5, 1e-1, log=True)}
    search_sizes = (4, 6, 8)

    ensemble_size: int = size_option(8, "Snapshots to take.")
    lr_schedule: str = option(
        "cyclic", "Cosine restarts, with no warm-up or step decay.", choices=("cyclic",)
    )

    def build(self, spec: Spec) -> Separate:
        from baselines.models.ensembles import Separate

        return Separate(spec, [self.weight_seed()] * self.ensemble_size)

    def rate_factors(self, steps: int, steps_per_epoch: int) -> np.ndarray:
        return schedules.cosine_restarts(steps, self.ensemble_size)

    def check_steps(self, steps: int, steps_per_epoch: int) -> None:
        if steps < self.ensemble_size:
            raise UsageError(
                f"--train_epochs={self.train_epochs} gives {steps} steps, which cannot hold "
                f"{self.ensemble_size} snapshots; use at least "
                f"{-(-self.ensemble_size // steps_per_epoch)}."
            )

    def train(self, data: Splits, run: Run) -> Network:
        snapshots = self.build(run.spec)
        network = dataclasses.replace(self, ensemble_size=1).build(run.spec)
        ends = schedules.cycle_ends(self.steps(self.sampler(data.train.labels)), snapshots.size)
        copies = {
            end: functools.partial(snapshots.assign_member, i, network)
            for i, end in enumerate(ends.tolist())
        }
        run.fit(network, data, after_steps=copies, also_saved=snapshots.named_variables)
        return snapshots


if __name__ == "__main__":
    binary.run(Snapshot, __doc__)
