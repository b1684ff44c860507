"""An export as the station runs it, and the setup that says what its answers mean here."""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sip17_core.errors import InputError, Sip17Error
from sip17_line.exports import drift
from sip17_line.exports.baseline import Baseline
from sip17_line.exports.classifier import Classifier, Part
from sip17_line.exports.pictures import measure
from sip17_line.station.core.classes import Class, Classes
from sip17_line.station.core.errors import Conflict
from sip17_line.station.core.figures import Figures, held_out
from sip17_line.vision.detections import Box, overlap, with_margin
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

_ALIKE = 0.5


class Model:
    """An export's folder, opened and tried once. Any thread may use it.

    Attributes:
        radius: How far apart two photos of one part usually lie, as a cosine distance.
    """

    def __init__(self, folder: Path) -> None:
        """Raises `Sip17Error` unless the export does all that the station will ask of it."""
        try:
            self.classifier = Classifier.load(folder)
            self.manifest, self.id = self.classifier.manifest, self.classifier.id
            self.classifier.judge(Image.new("RGB", (64, 64), "grey"))
            self.radius = self._radius()
            self.monitor(self.manifest.baselines)
            Figures.of(self.manifest)
        except Sip17Error:
            raise
        except Exception as error:  # Each runtime has errors of its own.
            why = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise InputError(f"{folder} does not run ({why}); export it again.") from error

    def monitor(self, baseline: Mapping[str, Baseline]) -> drift.Monitor:
        """Returns a new watch for drift away from a baseline."""
        counts = held_out(self.manifest)
        return drift.Monitor((counts.images - counts.accepted, counts.images), baseline)

    def read(self, data: bytes) -> Image.Image:
        """Decodes an image, or raises `DataError`."""
        return read_picture(io.BytesIO(data), self.manifest.pixel_scale)

    def parts_at(self, picture: Image.Image, box: Box | None) -> list[Part]:
        """Returns the part that fills most of a box, if any, and without a box all parts."""
        if not box:
            return self.classifier.parts(picture)
        if not (finder := self.classifier.finder):
            return [self.classifier.judge(picture.crop(with_margin(box, (0, 0, *picture.size))))]
        there = [found for found in finder.find(picture) if overlap(found.box, box)]
        best = max(there, key=lambda found: overlap(found.box, box), default=None)
        return [self.classifier.judge(picture, best)] if best else []

    def length_at(self, picture: Image.Image, box: Box | None) -> float | None:
        """Returns the length in pixels of the one whole part that `parts_at` gives, if it does."""
        parts = self.parts_at(picture, box)
        if len(parts) != 1 or parts[0].flaw:
            return None
        if box and not self.classifier.finder:
            picture = picture.crop(with_margin(box, (0, 0, *picture.size)))
        size = self.classifier.size(picture, parts[0].found)
        return size.length if size else None

    def nearest(self, data: bytes, box: Box | None, count: int) -> list[tuple[str, bytes]]:
        """Returns the label and a JPEG of the training photos that are most like a part."""
        try:
            parts = self.parts_at(self.read(data), box)
        except DataError:  # It came from another camera than this model's.
            return []
        return self.classifier.nearest(parts[0].embedding, count) if len(parts) == 1 else []

    def measure(self, picture: Image.Image, part: Part) -> Sequence[float]:
        """Returns the `pictures.measure` of a part in the light that it really has."""
        if self.classifier.finder and part.found:
            picture = self.classifier.finder.crop(picture, part.found, relight=False)
        elif box := part.decision.box:
            picture = picture.crop(with_margin(box, (0, 0, *picture.size)))
        return measure(picture).tolist()

    def _radius(self) -> float:
        points = self.classifier.training_embeddings()
        points = points[:: 1 + len(points) // 1000].astype(np.float32)
        distances = 1 - (points @ points.T)[np.triu_indices(len(points), 1)]
        # One pair in K is of one class, and those pairs are the nearest.
        return float(np.quantile(distances, _ALIKE / len(self.manifest.class_names)))


@dataclasses.dataclass(frozen=True, eq=False)
class Version:
    """A model that the station holds.

    Attributes:
        model: The export.
        number: What the pages call it.
        class_ids: The class that each of its labels stands for.
        baseline: What the drift alarms compare with.
    """

    model: Model
    number: int
    class_ids: Mapping[str, int]
    baseline: Mapping[str, Baseline]


@dataclasses.dataclass(frozen=True)
class Setup:
    """What people have chosen, as of one moment.

    Attributes:
        classes: With their names and bins.
        live: The version that decides, if there is one. A picture keeps the one it began with.
        stand_in: Why `live` is not the version that people chose, if it is not.
    """

    classes: Classes
    live: Version | None = None
    stand_in: str | None = None

    @property
    def live_id(self) -> str | None:
        """The id of the live export."""
        return self.live.model.id if self.live else None

    def sorts_as(self, version: Version, part: Part) -> Class | None:
        """Returns the class to whose bin a version's part goes, unless it goes to a person."""
        head = self.classes.head(version.class_ids[part.decision.label or ""])
        return None if part.decision.why or head.retired else head

    def needed(self) -> Version:
        """Returns `live`, for what is refused without a model."""
        if not self.live:
            raise Conflict("There is no model yet; teach the parts, or upload an export.")
        return self.live
