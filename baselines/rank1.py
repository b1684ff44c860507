"""Rank-1 Bayesian network: a BatchEnsemble whose rank-1 vectors are Gaussians, not points.

The kernels W are shared. Member m has a mean and a deviation for each entry of its vectors r and s,
and draws them anew in every step (the source draws them for every image, which bars the fast path):

    y = ((x * r) @ W) * s,   r, s ~ q_m

The loss is the negative evidence lower bound on N images. Its second term is the layers' own loss,
which draws each q_m towards the prior:

    loss = 1/M * sum_m (E[-log p(y | x)] + kl_weight / N * KL(q_m || Normal(1, prior_stddev)))

Each member predicts with one draw, made once, so the same image always gets the same decision.

Source: Dusenberry et al., 2020, arXiv:2005.07186.

    sip17 train rank1 --ensemble_size=4
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from baselines import binary
from baselines.method import Method, size_option
from baselines.options.fields import Range, option
from baselines.options.recipes import LENET

if TYPE_CHECKING:
    from baselines.backend import tf
    from baselines.models.network import Network, Outputs, Spec
    from baselines.training.loop import Run
    from sip17_tfds import Splits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rank1(Method):
    """M members that share their kernels, each with a Gaussian over its rank-1 matrix."""

    name = "rank1"
    paper_values: ClassVar = {4: LENET}  # The paper lacks this method.
    search_ranges: ClassVar = Method.search_ranges | {"kl_weight": Range(1e-3, 1, log=True)}

    ensemble_size: int = size_option(4, "Members that share the kernels.")
    prior_stddev: float = option(1.0, "Of each entry of the rank-1 vectors.", low=1e-3)
    kl_weight: float = option(0.01, "Factor on the KL term; 1 is Bayes's rule.", low=0)
    likelihood: str = option(
        "members",
        "Whether each member must explain the label, or only their mixture.",
        choices=("members", "mixture"),
    )

    def build(self, spec: Spec, images: int = 1) -> Network:
        from baselines.backend import edward2
        from baselines.models.rank_one_gaussian import RankOneGaussian

        scale = self.kl_weight / images / self.ensemble_size
        prior = edward2().regularizers.NormalKLDivergence(1.0, self.prior_stddev, scale)
        return RankOneGaussian(spec, self.ensemble_size, self.weight_seed(), prior)

    def member_losses(self, outputs: Outputs, targets: tf.Tensor) -> tf.Tensor:
        from baselines.backend import tf

        losses = super().member_losses(outputs, targets)  # [B, M]
        if self.likelihood == "members":
            return losses
        mixture = np.log(self.ensemble_size) - tf.reduce_logsumexp(-losses, 1, keepdims=True)
        return tf.broadcast_to(mixture, losses.shape)

    def train(self, data: Splits, run: Run) -> Network:
        network = self.build(run.spec, len(data.train))
        run.fit(network, data)
        return network


if __name__ == "__main__":
    binary.run(Rank1, __doc__)
