"""Trains and evaluates a single LeNet-5, the baseline for the ensembles.

python -m baselines.single --manual_dir=photos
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
        from baselines.models.lenet import LeNets

        return LeNets(spec, [self.weight_seed()])


if __name__ == "__main__":
    binary.run(Single, __doc__)
