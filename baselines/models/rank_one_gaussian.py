"""Any architecture from edward2's rank-1 Bayesian layers, whose vectors r and s are Gaussians.

The layers' own call draws unseeded numbers, also for a decision. So the vectors are drawn here,
once for each pass, and given those draws the network is a BatchEnsemble.
"""

import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baselines.backend import edward2, tf
from baselines.models import lenet_fast, penalties
from baselines.models.network import Layout, Network, Outputs, Spec, for_each, side_by_side
from baselines.models.noise import Noise
from baselines.models.rank_one import RankOneLayers

_VECTORS = ("alpha", "gamma")  # edward2's names for r and s.


class GaussianLayers(RankOneLayers):
    """Takes the batch of one `member`, under the vectors that were `drawn` for each layer."""

    prior: Callable[[Any], tf.Tensor]
    drawn: dict[Any, Any]

    def make_conv(self, *sizes: int, **options: Any) -> Any:
        return edward2().layers.Conv2DRank1(*sizes, **self._gaussians(), **options)

    def make_dense(self, *sizes: int, **options: Any) -> Any:
        return edward2().layers.DenseRank1(*sizes, **self._gaussians(), **options)

    def apply(self, layer: Any, x: tf.Tensor) -> tf.Tensor:
        if not layer.built:
            layer.build(x.shape)
        return self.apply_member(self.drawn.get(layer, layer), x)

    def _gaussians(self) -> dict[str, Any]:
        """Means start as random signs, and deviations at softplus(-3) = 0.05."""
        rng = np.random.default_rng([*self.seed.generate_state(4), len(self.made)])
        options: dict[str, Any] = {"ensemble_size": self.size}
        for vector in _VECTORS:
            options[f"{vector}_regularizer"] = self.prior
            options[f"{vector}_initializer"] = edward2().initializers.TrainableNormal(
                lambda shape, dtype: rng.choice([-1.0, 1.0], shape),
                lambda shape, dtype: tf.fill(shape, -3.0),
            )
        return options


class RankOneGaussian(Network):
    """Shared kernels. Members draw their vectors anew in each step, and once for all decisions.

    Args:
        spec: The architecture, and the shapes of input and output.
        size: M.
        seed: For the initial weights and the draws.
        prior: edward2's regulariser of each vector. It stands in for the L2 penalty.
    """

    def __init__(self, spec: Spec, size: int, seed: np.random.SeedSequence, prior: Any) -> None:
        self._seed, self._noise = seed, Noise(np.random.default_rng(seed))
        layers = GaussianLayers(spec.num_classes, seed, size)
        self.layers = layers.begin(False, prior=prior, drawn={})
        for member in range(size):
            spec.architecture(spec.blank(), self.layers.begin(False, member=member))
        super().__init__(spec, size, self.layers.named_variables() | {"noise_key": self._noise.key})
        self._shared = [own for own in self.layers.made.values() if hasattr(own, "ensemble_bias")]
        self.fast_weights = [w for own in self._shared for q in _posteriors(own) for w in q.weights]
        self.loss_scale = 1 / size

    def compute(self, slots: Sequence[tf.Tensor], layout: Layout, training: bool) -> Outputs:
        if training:
            self._noise.advance()
        drawn = {layer: self._draw(layer, i, training) for i, layer in enumerate(self._shared)}
        if layout and lenet_fast.applies(self.spec, self.layers, GaussianLayers):
            penalties.current().layers.update(dict.fromkeys(drawn))
            fixed = copy.copy(self.layers)
            fixed.made = dict(zip(self.layers.made, drawn.values(), strict=True))
            return lenet_fast.rank_one(fixed, self.size, slots, layout)
        passes = [self.layers.begin(training, member=m, drawn=drawn) for m in range(self.size)]
        return side_by_side(list(map(self.spec.architecture, for_each(slots, self.size), passes)))

    def _draw(self, layer: Any, number: int, training: bool) -> Any:
        """Returns what stands for `layer` as a BatchEnsemble's, with vectors `[M, width]`."""
        vectors = {}
        for side, (name, q) in enumerate(zip(_VECTORS, _posteriors(layer), strict=True)):
            place = 2 * number + side
            fixed = np.random.default_rng([place, *self._seed.generate_state(4)])
            shape = q.mean.shape.as_list()
            noise = self._noise.normal(shape, place) if training else fixed.normal(size=shape)
            vectors[name] = q.mean + tf.nn.softplus(q.stddev) * noise
        kept = ("kernel", "convolution_op", "ensemble_size", "ensemble_bias", "ensemble_activation")
        return types.SimpleNamespace(**{k: getattr(layer, k, None) for k in kept}, **vectors)


def _posteriors(layer: Any) -> list[Any]:
    return [getattr(layer, f"{vector}_initializer") for vector in _VECTORS]
