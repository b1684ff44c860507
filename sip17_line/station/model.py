"""One export as the station uses it: its decisions, its drift monitor, and its figures."""

import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sip17_core.errors import InputError, Sip17Error
from sip17_line.exports import card, drift
from sip17_line.exports.classifier import Classifier, Part
from sip17_line.exports.manifest import Manifest
from sip17_line.station import audit, schemas
from sip17_line.vision import finder
from sip17_line.vision.detections import overlap
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

_ALIKE = 0.5


@dataclasses.dataclass(frozen=True)
class Seen:
    """A frame's parts, and each one's `drift.measure` where the export has any to compare with."""

    parts: Sequence[Part]
    measures: Sequence[Sequence[float]]


class Model:
    """An export's folder, opened and tried once.

    Attributes:
        number: Its version, once the station holds it.
        radius: How far apart two photos of one part usually lie, as a cosine distance.
    """

    def __init__(self, folder: Path, number: int = 0) -> None:
        """Raises `Sip17Error` unless the export does all that the station will ask of it."""
        self.number = number
        try:
            self.classifier = Classifier.load(folder)
            self.manifest, self.id = self.classifier.manifest, self.classifier.id
            self.classifier.judge(Image.new("RGB", (64, 64), "grey"))
            self.radius = self._radius()
            self.restart_monitor()
            schemas.Figures(**figures(self.manifest))
        except Sip17Error:
            raise
        except Exception as error:  # Each runtime has errors of its own.
            why = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise InputError(f"{folder} does not run ({why}); export it again.") from error

    def restart_monitor(self) -> None:
        """Forgets the parts seen so far."""
        counts = audit.held_out(self.manifest)
        rejected = (counts["images"] - counts["accepted"], counts["images"])
        self.monitor = drift.Monitor(rejected, self.manifest.usual)

    def read(self, data: bytes) -> Image.Image:
        """Decodes an image, or raises `DataError`."""
        return read_picture(io.BytesIO(data), self.manifest.pixel_scale)

    def see(self, frame: Image.Image) -> Seen:
        """Decides on a frame's parts and measures them, or raises `DataError`."""
        try:
            return self.measured(frame, self.classifier.parts(frame))
        except MemoryError as error:
            raise DataError("too large for the memory that is left; scale it down") from error

    def measured(self, frame: Image.Image, parts: Sequence[Part]) -> Seen:
        """Returns some of a frame's parts with what the monitor needs of them."""
        is_watched = "brightness" in self.manifest.usual
        return Seen(parts, [self.measure(frame, part) if is_watched else [] for part in parts])

    def watch(self, seen: Seen) -> None:
        """Gives a frame's parts to the monitor. One thread at a time."""
        for part, measures in zip(seen.parts, seen.measures, strict=True):
            own = part.decision
            if part.flaw:
                self.monitor.add_flawed(part.flaw, measures)
            else:
                self.monitor.add(
                    own.label or "", own.decision == "reject", own.score or 0, measures
                )

    def parts_at(self, frame: Image.Image, box: finder.Box | None) -> list[Part]:
        """Returns the part that fills most of a box, if any, and without a box all parts."""
        if not box:
            return self.classifier.parts(frame)
        if not self.classifier.finder:
            return [self.classifier.judge(frame.crop(finder.with_margin(box, (0, 0, *frame.size))))]
        there = [found for found in self.classifier.finder.find(frame) if overlap(found.box, box)]
        best = max(there, key=lambda found: overlap(found.box, box), default=None)
        return [self.classifier.judge(frame, best)] if best else []

    def nearest(self, data: bytes, box: finder.Box | None, count: int) -> list[tuple[str, bytes]]:
        """Returns the class and a JPEG of the training photos that are most like a part."""
        try:
            parts = self.parts_at(self.read(data), box)
        except DataError:  # It came from another camera than this model's.
            return []
        return self.classifier.nearest(parts[0].embedding, count) if len(parts) == 1 else []

    def measure(self, frame: Image.Image, part: Part) -> list[float]:
        """Returns the `drift.measure` of a part in the light that it really has."""
        if self.classifier.finder and part.found:
            frame = self.classifier.finder.crop(frame, part.found, relight=False)
        return drift.measure(frame).tolist()

    def _radius(self) -> float:
        points = self.classifier.training_embeddings()
        points = points[:: 1 + len(points) // 1000].astype(np.float32)
        distances = 1 - (points @ points.T)[np.triu_indices(len(points), 1)]
        # One pair in K is of one class, and those pairs are the nearest.
        return float(np.quantile(distances, _ALIKE / len(self.manifest.class_names)))


def figures(manifest: Manifest) -> dict[str, Any]:
    """Returns the fields of `schemas.Figures`."""
    split = "test" if manifest.outcomes.get("test", {}).get("images") else "validation"
    return {
        "classes": manifest.class_names,
        "figures_on": split,
        "by_class": [manifest.by_class.get(split, {}).get(name) for name in manifest.class_names],
        "overall": manifest.outcomes[split],
        "unknown": manifest.outcomes.get("ood"),
        "threshold": manifest.threshold,
        "warnings": [*card.warnings(manifest), *manifest.policy.advice],
    }
