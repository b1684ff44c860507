"""What a check says of CAD files: their sizes, their renders, and which look the same."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from sip17_line import backbones
from sip17_line.exports.outcomes import aligned
from sip17_line.fitting.checking import suspects
from sip17_line.fitting.examples.renders import Renders
from sip17_line.fitting.features.pooled import Features
from sip17_tfds import Split, Splits

_RENDERS = 40
_VIEWS = (0, 2)
_CONFUSED = 0.4  # Of two parts' renders that are named as either. A coin would give 0.5.


@dataclasses.dataclass(frozen=True)
class Meshes:
    """A check of `--cad`.

    Attributes:
        sizes: Each part's size in words.
        scene: What the renders imitate, in words.
        renders: As the network gets them.
        twins: A warning for each two parts that cannot be told apart.
    """

    sizes: Mapping[str, str]
    scene: Mapping[str, str]
    renders: Split
    twins: list[str]

    @classmethod
    def of(cls, found: Renders, data: Splits, backbone: str | None, cache_dir: Path) -> "Meshes":
        """Renders the parts, and has a fit's ensemble name renders that it has not seen."""
        sizes = {
            name: "{:.4g} x {:.4g} x {:.4g} mm".format(*mesh.size)
            for name, mesh in zip(found.names, found.meshes, strict=True)
        }
        renders, twins = found.split(data, _RENDERS), []
        if len(sizes) > 1:
            network = backbones.load(backbone or backbones.DEFAULT)
            features = Features.of(network, data.preprocessing["image_size"], cache_dir)
            twins = list(_twins(features(renders.images, _VIEWS, "Looking"), found.names))
        return cls(sizes, found.estimate.words(), renders, twins)

    def text(self) -> str:
        """Returns the findings for a terminal."""
        lines = ["CAD files:", *aligned(list(self.sizes.items())), "", "Rendered for this scene:"]
        return "\n".join([*lines, *aligned(list(self.scene.items()))])


def _twins(features: np.ndarray, names: list[str]) -> Iterator[str]:
    # The parts' renders of one number are alike in all but the part, so they share a fold.
    labels, numbers = np.divmod(np.arange(len(features)), _RENDERS)
    guesses = suspects.out_of_fold(features, labels, numbers).mean(axis=1).argmax(axis=1)
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (labels, guesses), 1)
    wrong, right = counts + counts.T, np.add.outer(np.diag(counts), np.diag(counts))
    confused = np.triu(wrong / (wrong + right).clip(1), 1)
    for first, second in np.argwhere(confused >= _CONFUSED):
        yield (
            f"{names[first]!r} and {names[second]!r} cannot be told apart: "
            f"{confused[first, second]:.0%} of their renders are taken for the other. Make them "
            "one class, or raise --image_size if they differ in a detail."
        )
