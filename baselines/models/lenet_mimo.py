"""LeNet-5 with M inputs, stacked as channels, and M heads."""

from collections.abc import Sequence

import numpy as np

from baselines.backend import tf
from baselines.models import lenet
from baselines.models.convolutions import Plain
from baselines.models.network import Network, Outputs, Spec


class MimoLeNet(Network):
    """One body, whose head m is trained to classify the image in slot m."""

    def __init__(self, spec: Spec, size: int, seed: np.random.SeedSequence) -> None:
        height, width, channels = spec.image_shape
        shape = (height, width, size * channels)
        self.layers = lenet.build_layers(shape, size * spec.num_classes, seed)
        super().__init__(spec, size, lenet.variables_of(self.layers))
        self.bodies = 1

    def _stock(self, slots: Sequence[tf.Tensor]) -> Outputs:
        images = tf.concat(lenet.for_each(slots, self.size), axis=-1)
        return self._heads(*lenet.call_layers(self.layers, images))

    def _fast(self, slots: Sequence[tf.Tensor], layout: type[Plain]) -> Outputs:
        (kernel, bias), *rest = lenet.weights_of(self.layers)
        if len(slots) == 1:
            # The same image in every slot meets the sum of the slots' kernels.
            kernel = tf.add_n(tf.split(kernel, self.size, axis=2))
        return self._heads(*lenet.compute([(kernel, bias), *rest], layout(*slots)))

    def _heads(self, logits: tf.Tensor, features: tf.Tensor) -> Outputs:
        logits = tf.reshape(logits, [-1, self.size, self.spec.num_classes])
        return Outputs(logits, features[:, None])
