"""A deep ensemble: M networks that are trained apart, and then vote.

Each starts from its own weights and sees the images in its own order, so they settle in different
minima. They agree on known parts and tend to disagree on unknown ones:

    p(y | x) = 1/M * sum_m softmax(f(x; w_m))

Training, evaluation and memory all cost M times a single network's.

Source: Lakshminarayanan, Pritzel and Blundell, 2017, arXiv:1612.01474.

    sip17 train deep --ensemble_size=8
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
        from baselines.models.ensembles import Separate

        return Separate(spec, [self.weight_seed(i) for i in range(self.ensemble_size)])

    def draw_epoch(self, sampler: Sampler, epoch: int) -> np.ndarray:
        members = [sampler.epoch(self.batch_rng(epoch, i)) for i in range(self.ensemble_size)]
        return np.stack(members, axis=1)


if __name__ == "__main__":
    binary.run(Deep, __doc__)
