"""A fit's CAD files, and their renders in the scene that its photos show."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sip17_line.exports.records import Concern, Notice
from sip17_line.exports.request import Options
from sip17_line.fitting.examples.gathering import UNLABELLED
from sip17_line.fitting.sampling import balanced
from sip17_tfds import Split, Splits, cad
from sip17_tfds.cad.estimating import MOST_PHOTOS
from sip17_tfds.catalog import Catalog
from sip17_tfds.errors import DataError
from sip17_tfds.images import shrink


class Renders:
    """The meshes of `--cad`.

    Attributes:
        meshes: The known parts.
        names: Their classes.
    """

    def __init__(self, files: Mapping[str, Path], options: Options, cache_dir: Path) -> None:
        self._options, self._cache_dir, self.names = options, cache_dir, sorted(files)
        self.meshes = [cad.read_mesh(files[name], name) for name in self.names]
        self._pictures: list[tuple[str, Image.Image]] = []

    def warnings(self) -> Iterator[Notice]:
        """Yields what is doubtful about the scene."""
        found = self.estimate
        is_guessed = found.pixels_per_mm is None and not found.scene.framing.resized_to
        guessed = ["No photo tells the scale of the renders; give --pixels_per_mm."] * is_guessed
        for text in found.warnings or guessed:
            yield Notice(text, Concern.GUESSED_SCALE)
        yield from (Notice(text, Concern.DOUBTFUL_MESH) for text in found.doubts)

    def look_at(self, catalogs: Sequence[Catalog], pixel_scale: str | None) -> None:
        """Takes the crops that the scene is estimated from."""
        self._pictures = [pair for catalog in catalogs for pair in _sample(catalog, pixel_scale)]

    @functools.cached_property
    def estimate(self) -> cad.Estimate:
        """The scene, from the training and the unlabelled photos."""
        of_mesh = {UNLABELLED: None} | {
            name: mesh.name for name, mesh in zip(self.names, self.meshes, strict=True)
        }
        pictures = [picture for _, picture in self._pictures]
        labels = [of_mesh.get(part, part) for part, _ in self._pictures]
        self._pictures = []
        given = self._options.pixels_per_mm, self._options.camera_tilt
        return cad.estimate(self.meshes, pictures, labels, *given)

    def each(self, count: int) -> Iterator[list[cad.Render]]:
        """Yields each part's renders."""
        scene, seed = self.estimate.scene, self._options.seed
        return cad.render(self.meshes, scene, count, seed, self._cache_dir)

    def split(self, data: Splits, count: int) -> Split:
        """Returns the renders as the network sees the photos of `data`."""
        size, color = (data.preprocessing[name] for name in ("image_size", "color"))
        images = [
            shrink(r.image, size, color, data.canvas) for own in self.each(count) for r in own
        ]
        parts = np.repeat(self.names, count)
        ids = np.array([f"{name}, render {n + 1}" for name in self.names for n in range(count)])
        labels = np.array([data.class_names.index(name) for name in parts])
        return Split(np.stack(images), labels, ids, parts, np.arange(len(ids)))

    def longer_side(self) -> int:
        """Returns the upper quartile of the renders' longer sides."""
        return int(np.percentile([max(r.image.size) for own in self.each(8) for r in own], 75))


def _sample(catalog: Catalog, pixel_scale: str | None) -> Iterator[tuple[str, Image.Image]]:
    """Yields the class and the picture of some training photos of each class."""
    items = sorted((i for i in catalog.items if i.split == "train"), key=lambda item: item.id)
    spread = np.argsort(np.arange(len(items)) * 0.618034 % 1)
    rows = balanced(np.array([item.part for item in items]), spread, MOST_PHOTOS)
    with catalog.opened() as fetch:
        for item in (items[row] for row in rows):
            with contextlib.suppress(DataError):  # Reading them names the damaged ones.
                yield item.part, catalog.picture(fetch, item, pixel_scale).convert("RGB")
