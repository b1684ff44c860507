"""A single network, the baseline for the ensembles.

It minimises the cross-entropy -log p(y | x) plus l2 * sum(w ** 2). With one member there is no
disagreement, so all of its uncertainty is the entropy of its own softmax, which is often low on
parts that it has never seen.

Source: Thuy and Benoit's single LeNet-5; Hendrycks and Gimpel, 2017, arXiv:1610.02136.

    sip17 train single --manual_dir=photos
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from baselines import binary
from baselines.method import Method
from baselines.options.recipes import LENET

if TYPE_CHECKING:
    from baselines.models.network import Network, Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Single(Method):
    """One network."""

    name = "single"
    paper_values: ClassVar = {1: LENET}

    def build(self, spec: Spec) -> Network:
        from baselines.models.ensembles import Separate

        return Separate(spec, [self.weight_seed()])


if __name__ == "__main__":
    binary.run(Single, __doc__)
