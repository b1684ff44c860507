"""One export as the station uses it: its decisions, its drift monitor, and its figures."""

import dataclasses
import functools
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sip17_line.exports import drift
from sip17_line.exports.classifier import Classifier, Decision, Part
from sip17_line.exports.manifest import Manifest
from sip17_line.frames import finder
from sip17_line.station import audit
from sip17_line.station.log import Record
from sip17_tfds.errors import DataError
from sip17_tfds.pixels.images import read_picture

_ALIKE = 0.5
_PREVIEW_SIDES = {True: 448, False: 960}  # Of a part, and of a whole frame.


@dataclasses.dataclass(frozen=True)
class Seen:
    """A frame's decision, its parts, and each one's `drift.measure` where the export has any."""

    decision: Decision
    parts: Sequence[Part] = ()
    measures: Sequence[Sequence[float]] = ()


class Model:
    """An export's folder, opened."""

    def __init__(self, folder: Path) -> None:
        self.classifier = Classifier.load(folder)
        self.manifest, self.id = self.classifier.manifest, self.classifier.id
        self.restart_monitor()

    @functools.cached_property
    def radius(self) -> float:
        """How far apart two photos of one part usually lie, as a cosine distance."""
        points = self.classifier.training_embeddings()
        points = points[:: 1 + len(points) // 1000].astype(np.float32)
        distances = 1 - (points @ points.T)[np.triu_indices(len(points), 1)]
        # One pair in K is of one class, and those pairs are the nearest.
        return float(np.quantile(distances, _ALIKE / len(self.manifest.class_names)))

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
        parts = self.classifier.parts(frame)
        return Seen(self.classifier.answer(parts), parts, [self._measure(frame, p) for p in parts])

    def watch(self, seen: Seen) -> None:
        """Gives a frame's parts to the monitor. One thread at a time."""
        for part, measures in zip(seen.parts, seen.measures, strict=True):
            if not part.flaw:
                own = part.decision
                self.monitor.add(
                    own.label or "", own.decision == "reject", own.score or 0, measures
                )
            elif measures:
                self.monitor.add_light(measures)
        if seen.parts:
            self.monitor.add_frame(len(seen.parts) == 1 and not seen.parts[0].flaw)

    def parts_at(self, frame: Image.Image, box: finder.Box | None) -> list[Part]:
        """Returns the part that fills most of a box, if any, and without a box all parts."""
        if not box:
            return self.classifier.parts(frame)
        if not self.classifier.finder:
            return [self.classifier.judge(frame.crop(finder.with_margin(box, (0, 0, *frame.size))))]
        there = [found for found in self.classifier.finder.find(frame) if _overlap(found.box, box)]
        best = max(there, key=lambda found: _overlap(found.box, box), default=None)
        return [self.classifier.judge(frame, best)] if best else []

    def nearest(self, data: bytes, box: finder.Box | None, count: int) -> list[tuple[str, bytes]]:
        """Returns the class and a JPEG of the training photos that are most like a part."""
        try:
            parts = self.parts_at(self.read(data), box)
        except DataError:  # It came from another camera than this model's.
            return []
        return self.classifier.nearest(parts[0].embedding, count) if len(parts) == 1 else []

    def _measure(self, frame: Image.Image, part: Part) -> list[float]:
        if "brightness" not in self.manifest.usual:
            return []
        if self.classifier.finder and part.found:
            frame = self.classifier.finder.crop(frame, part.found, relight=False)
        return drift.measure(frame).tolist()


def _overlap(one: finder.Box, other: finder.Box) -> float:
    """Returns the intersection of two boxes over their union."""
    a, b = np.reshape(one, (2, 2)), np.reshape(other, (2, 2))
    shared = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0).prod()
    return float(shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared))


def preview(data: bytes, record: Record, pixel_scale: str | None, part_only: bool) -> bytes:
    """Returns a JPEG that any browser shows: the part, or the frame with each part's box."""
    picture = read_picture(io.BytesIO(data), pixel_scale).convert("RGB")
    if part_only and record.get("box"):
        picture = picture.crop(finder.with_margin(record["box"], (0, 0, *picture.size)))
    else:
        for part in record.get("parts") or [record]:
            if part.get("box"):
                width = max(2, max(picture.size) // 200)
                ImageDraw.Draw(picture).rectangle(part["box"], outline="#1757c2", width=width)
    picture.thumbnail((_PREVIEW_SIDES[part_only],) * 2)
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=88)
    return file.getvalue()


def figures(manifest: Manifest) -> dict[str, Any]:
    """Returns the fields of `schemas.Version` that the export itself holds."""
    split = "test" if manifest.outcomes.get("test", {}).get("images") else "validation"
    return {
        "classes": manifest.class_names,
        "figures_on": split,
        "by_class": [manifest.by_class.get(split, {}).get(name) for name in manifest.class_names],
        "overall": manifest.outcomes[split],
    }
