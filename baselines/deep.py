"""Trains and evaluates a deep ensemble (Lakshminarayanan et al., 2017).

python -m baselines.deep --ensemble_size=8
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from baselines import binary
from baselines.method import Method, size_option
from baselines.options.recipes import LENET
from baselines.training.batches import Sampler

if TYPE_CHECKING:
    from baselines.models.network import Network, Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Deep(Method):
    """M networks, each from its own weights and batch order.

    They step side by side on the sum of their losses. No weight is shared and Adam treats each
    weight apart, so every member ends as if it had been trained alone.
    """

    name = "deep"
    paper_values: ClassVar = {8: LENET}

    ensemble_size: int = size_option(8, "Networks to train.")

    def build(self, spec: Spec) -> Network:
        from baselines.models.lenet import LeNets

        return LeNets(spec, [self.weight_seed(i) for i in range(self.ensemble_size)])

    def draw_epoch(self, sampler: Sampler, epoch: int) -> np.ndarray:
        members = [sampler.epoch(self.batch_rng(epoch, i)) for i in range(self.ensemble_size)]
        return np.stack(members, axis=1)


if __name__ == "__main__":
    binary.run(Deep, __doc__)
