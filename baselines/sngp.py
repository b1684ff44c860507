"""SNGP (spectral-normalised neural Gaussian process): one network that knows distance.

Each kernel's largest singular value is held below a bound, so that images that are far apart are
not folded onto each other. The last layer is a Gaussian process on D random Fourier features
phi(x). One pass over the training images then gives the variance of a new image, which is large
far from them and flattens its probabilities:

    var(x) = phi(x)' (I + sum_i phi(x_i) phi(x_i)')^-1 phi(x)
    p(y | x) = softmax(logits(x) / sqrt(1 + mean_field_factor * var(x)))

Source: Liu et al., 2020, arXiv:2006.10108.

    sip17 train sngp --architecture=resnet
"""

from __future__ import annotations

import copy
import dataclasses
import warnings
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from baselines import binary
from baselines.method import Method
from baselines.options.fields import Range, option
from baselines.options.recipes import LENET

if TYPE_CHECKING:
    from baselines.models.ensembles import Separate
    from baselines.models.network import Network, Spec
    from baselines.training.loop import Run
    from sip17_tfds import Splits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sngp(Method):
    """One network with bounded kernels, and a Gaussian process as its last layer."""

    name = "sngp"
    # The paper lacks this method. At one network's rate most of the last hidden units die.
    paper_values: ClassVar = {1: LENET | {"base_learning_rate": 0.002}}
    earlier_values: ClassVar = {"base_learning_rate": LENET["base_learning_rate"]}
    search_ranges: ClassVar = Method.search_ranges | {"gp_scale": Range(1, 100, log=True)}

    spec_norm_bound: float = option(6.0, "Bound on each kernel's largest singular value.", low=0.1)
    gp_hidden_dim: int = option(256, "Random features, D.", low=2, high=4096)
    gp_scale: float = option(16.0, "Squared length scale of the Gaussian kernel.", low=1e-3)
    gp_mean_field_factor: float = option(np.pi / 8, "Weight of the variance.", low=0)

    def build(self, spec: Spec) -> Separate:
        from baselines.backend import edward2, keras, tf
        from baselines.models.ensembles import Separate
        from baselines.models.layers import Layers

        method, ed, rng = self, edward2(), np.random.default_rng(self.weight_seed(1))

        def process() -> Any:
            layer = ed.layers.RandomFeatureGaussianProcess(
                spec.num_classes,
                method.gp_hidden_dim,
                gp_kernel_scale=method.gp_scale,
                normalize_input=False,
                scale_random_features=False,
                return_gp_cov=False,  # Its own would invert a matrix for every decision.
                return_random_features=True,
                custom_random_features_initializer=lambda shape, dtype: rng.normal(size=shape),
                kernel_initializer="zeros",
            )
            layer.random_features_bias_initializer = keras.initializers.Constant(
                rng.uniform(0, 2 * np.pi, method.gp_hidden_dim)
            )
            layer.covariance = layer.add_weight(
                "covariance", [method.gp_hidden_dim] * 2, initializer="zeros", trainable=False
            )
            return layer

        class Bounded(Layers):
            gives_phi = False

            def make_conv(self, *sizes: int, **options: Any) -> Any:
                return bounded(super().make_conv(*sizes, **options))

            def make_dense(self, *sizes: int, **options: Any) -> Any:
                return bounded(super().make_dense(*sizes, **options))

            def apply(self, layer: Any, x: tf.Tensor) -> tf.Tensor:
                if not layer.built:
                    # edward2 starts its power iteration, and rescales, from unseeded numbers.
                    with warnings.catch_warnings(action="ignore"):
                        layer.build(x.shape)
                    kernel = layer.layer.kernel
                    kernel.assign(layer.layer.kernel_initializer(kernel.shape))
                    for vector in layer.u, layer.v:
                        vector.assign(rng.normal(size=vector.shape))
                if self.training:  # The wrapper's own call would write to the kernel in an export.
                    layer.update_weights()
                return layer.layer(x)

            def logits(self, x: tf.Tensor) -> tf.Tensor:
                layer = self.find("process", process)
                logits, phi = layer(self.flatten(x))
                if self.training or self.gives_phi:
                    return phi if self.gives_phi else logits
                variance = tf.reduce_sum(phi @ layer.covariance * phi, axis=1, keepdims=True)
                return logits * tf.math.rsqrt(1 + method.gp_mean_field_factor * variance)

        def bounded(layer: Any) -> Any:
            return ed.layers.SpectralNormalization(layer, norm_multiplier=method.spec_norm_bound)

        return Separate(spec, [self.weight_seed()], Bounded)

    def train(self, data: Splits, run: Run) -> Network:
        network = self.build(run.spec)
        run.fit(network, data)
        probe = copy.copy(network)
        probe.spec = dataclasses.replace(run.spec, average_flips=False)
        probe.members = [network.members[0].begin(False, gives_phi=True)]
        precision = np.eye(self.gp_hidden_dim)
        for phi, _ in run.evaluator(probe).batches(data.train.images):
            precision += phi[:, 0].T.astype(np.float64) @ phi[:, 0]
        network.members[0].made["process_0"].covariance.assign(np.linalg.inv(precision))
        return network


if __name__ == "__main__":
    binary.run(Sngp, __doc__)
