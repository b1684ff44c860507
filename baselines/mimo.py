"""MIMO (multi-input multi-output): M members hidden inside one network.

The network takes M different images at once and has a head for each. Another slot's image is of no
use to a head, so the network divides itself into M subnetworks:

    loss = sum_m -log p_m(y_m | x_1, ..., x_M)

To predict, one image fills all slots, and one pass gives M opinions. Repeating an image across the
slots in a share of the training batch lets the members share features, which a small network needs.

Source: Havasi et al., 2020, arXiv:2010.06610.

    sip17 train mimo --ensemble_size=3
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mimo(Method):
    """One network that learns to classify M different images at once, with a head for each."""

    name = "mimo"
    paper_values: ClassVar = TABLE_6[name]
    search_ranges: ClassVar = {
        "base_learning_rate": Range(1e-4, 1e-2, log=True),
        "l2": Range(1e-7, 1e-2, log=True),
        "input_repetition_probability": Range(0.0, 0.8),
    }
    search_sizes = (3, 4)

    ensemble_size: int = size_option(3, "Inputs and heads.")
    input_repetition_probability: float = option(
        AUTO,
        "Share of each batch in which all inputs are one image. The default is the paper's.",
        low=0,
        high=1,
    )
    batch_repetitions: int = option(
        AUTO, "Copies of each image in a batch: 1, or 4 with --recipe=ub.", low=1, high=64, before=1
    )

    def ub_values(self) -> dict[str, Any]:
        repetitions = self.batch_repetitions or 4
        return {
            "batch_repetitions": repetitions,
            "per_core_batch_size": PAPER["per_core_batch_size"] // repetitions,
            "lr_decay_epochs": UB_DECAY_EPOCHS,
        }

    def build(self, spec: Spec) -> Network:
        from baselines.models.ensembles import Heads

        return Heads(spec, self.ensemble_size, self.weight_seed())

    def draw_epoch(self, sampler: Sampler, epoch: int) -> np.ndarray:
        rng = self.batch_rng(epoch)
        draws = np.tile(sampler.epoch(rng), self.batch_repetitions)  # [steps, B]
        steps, size = draws.shape
        places = np.tile(rng.permutation(size), (steps, self.ensemble_size, 1))
        # A draw holds its augmentation, so the slots that stay aligned are pixel-identical.
        repeated = round(self.input_repetition_probability * size)
        places[..., repeated:] = rng.permuted(places[..., repeated:], axis=-1)
        return np.take_along_axis(draws[:, None], places, axis=-1)


if __name__ == "__main__":
    binary.run(Mimo, __doc__)
