"""BatchEnsemble: M members in little more than the memory of one.

All members share each layer's kernel W. Member m owns two vectors, the fast weights: r_m with a
value for each input, and s_m with one for each output. Their outer product is a matrix of rank 1,
the member's rank-1 factor, which scales W entry by entry:

    W_m = W * outer(r_m, s_m),   so   x @ W_m = ((x * r_m) @ W) * s_m

The right side needs W alone, so one large batch runs all members at once. The vectors start as
random signs, which sets the members apart.

Source: Wen, Tran and Ba, 2020, arXiv:2002.06715.

    sip17 train batchensemble --ensemble_size=8
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from baselines import binary
from baselines.method import Method, size_option
from baselines.options.fields import AUTO, Range, option
from baselines.options.recipes import PAPER, UB_DECAY_EPOCHS
from baselines.training.batches import Sampler
from metrics.protocol import TABLE_6

if TYPE_CHECKING:
    from baselines.models.network import Network, Spec
    from baselines.training.loop import Run
    from sip17_tfds import Splits


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchEnsemble(Method):
    """M members that share their kernels, each scaled by the member's own rank-1 matrix."""

    name = "batchensemble"
    paper_values: ClassVar = TABLE_6[name]
    search_ranges: ClassVar = Method.search_ranges | {
        "l2": Range(1e-5, 1e-2, log=True),
        "fast_weight_lr_multiplier": Range(0.1, 1.0),
    }

    ensemble_size: int = size_option(8, "Members that share the kernels.")
    random_sign_init: float = option(
        0.5,
        "If positive, fast weights start as signs that are +1 with this probability; "
        "otherwise as Normal(1, -value).",
        low=-10,
        high=1,
    )
    fast_weight_lr_multiplier: float = option(
        AUTO, "Factor on the fast weights' learning rate. The default is the paper's.", low=0
    )
    member_batches: str = option(
        "repeat",
        "Whether every member sees the whole batch, as in the paper, or its own share of it.",
        choices=("repeat", "split"),
    )

    def ub_values(self) -> dict[str, Any]:
        # It divides the batch by M before it tiles it, which gives M times the steps.
        batch = max(1, PAPER["per_core_batch_size"] // self.ensemble_size)
        return {"per_core_batch_size": batch, "lr_decay_epochs": UB_DECAY_EPOCHS}

    def build(self, spec: Spec) -> Network:
        from baselines.models.rank_one import RankOne

        return RankOne(spec, self.ensemble_size, self.weight_seed(), self.random_sign_init)

    def draw_epoch(self, sampler: Sampler, epoch: int) -> np.ndarray:
        draws = super().draw_epoch(sampler, epoch)
        if self.member_batches == "repeat":
            return draws
        # Where M does not divide the batch, its first images fill the last member's share.
        share = -(-sampler.batch_size // self.ensemble_size)
        places = np.arange(self.ensemble_size * share).reshape(-1, share) % sampler.batch_size
        return draws[:, 0, places]

    def train(self, data: Splits, run: Run) -> Network:
        network = self.build(run.spec)
        run.fit(network, data, fast_rate=self.fast_weight_lr_multiplier)
        return network


if __name__ == "__main__":
    binary.run(BatchEnsemble, __doc__)
