"""Last-layer Laplace: one trained network, whose M members are M likely last layers.

Around the trained last layer W, the loss is nearly a parabola, so the posterior is nearly a
Gaussian. Its precision is the parabola's curvature, taken as the product of two small matrices,
from that layer's inputs phi and the probabilities p on the N training images:

    A = sum_n phi_n phi_n',   G = 1/N * sum_n (diag(p_n) - p_n p_n')
    W_m ~ Normal(W, (A kron G + prior_precision * I)^-1)

The members agree along the directions that the training images took, and differ along the others.
They are drawn once, in pairs W + e and W - e, so the same image always gets the same decision.

Source: Kristiadi, Hein and Hennig, 2020, arXiv:2002.10118; Daxberger et al., arXiv:2106.14806.

    sip17 train laplace --ensemble_size=16
"""

from __future__ import annotations

import copy
import dataclasses
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from baselines import binary
from baselines.method import Method, size_option
from baselines.options.fields import Range, option
from baselines.options.recipes import LENET
from metrics.uncertainty import softmax

if TYPE_CHECKING:
    from baselines.models.ensembles import Heads
    from baselines.models.network import Network, Spec
    from baselines.training.loop import Run
    from sip17_tfds import Splits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Laplace(Method):
    """One network, under M draws from a Gaussian around its last layer."""

    name = "laplace"
    paper_values: ClassVar = {16: LENET}  # The paper lacks this method.
    search_ranges: ClassVar = Method.search_ranges | {"prior_precision": Range(0.1, 1e3, log=True)}

    ensemble_size: int = size_option(16, "Last layers to draw.")
    prior_precision: float = option(10.0, "Of the last layer. Less spreads the members.", low=1e-6)

    def build(self, spec: Spec) -> Heads:
        from baselines.models.ensembles import Heads

        return Heads(spec, self.ensemble_size, self.weight_seed(), inputs=1)

    def train(self, data: Splits, run: Run) -> Network:
        from baselines.models.ensembles import Separate
        from baselines.models.layers import Layers

        class Headless(Layers):
            logits = staticmethod(Layers.flatten)

        single = Separate(run.spec, [self.weight_seed()])
        run.fit(single, data)
        trained = single.members[0]
        last = np.vstack([w.numpy() for w in trained.made["logits_0"].weights])  # [F + 1, K]

        body, headless = copy.copy(single), Headless(trained.outputs, trained.seed)
        body.members, headless.made = [headless], trained.made
        with run.stopwatch.running():
            phi = run.evaluator(body).logits(data.train.images)[:, 0].astype(np.float64)
            heads = self.draw(last, np.pad(phi, [(0, 0), (0, 1)], constant_values=1))

        network = self.build(run.spec)
        for name, layer in network.layers.made.items():
            own = (
                [heads[:-1], heads[-1]] if name == "logits_0" else trained.made[name].get_weights()
            )
            layer.set_weights(own)
        return network

    def draw(self, last: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """Returns the members' last layers side by side, `[F + 1, M * K]`."""
        p = softmax(phi @ last)
        a, a_axes = np.linalg.eigh(phi.T @ phi)
        g, g_axes = np.linalg.eigh(np.diag(p.mean(axis=0)) - p.T @ p / len(p))
        spread = (np.outer(a, g).clip(0) + self.prior_precision) ** -0.5  # Along those axes.
        rng, size = np.random.default_rng(self.weight_seed(1)), self.ensemble_size
        e = a_axes @ (rng.normal(size=(size // 2, *last.shape)) * spread) @ g_axes.T
        return np.hstack([*(last + e), *(last - e), last][:size])


if __name__ == "__main__":
    binary.run(Laplace, __doc__)
