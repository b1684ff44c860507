"""One export as the station uses it: its decisions, its drift monitor, and its figures."""

import dataclasses
import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageDraw

from metrics.neighbours import Reference
from sip17_line.exports import drift
from sip17_line.exports.classifier import Classifier, Decision
from sip17_line.exports.manifest import NEIGHBOURS, REFERENCE, Manifest
from sip17_line.exports.thumbnails import Thumbnails
from sip17_line.frames import finder
from sip17_line.station import audit
from sip17_line.station.log import Record
from sip17_tfds.errors import DataError
from sip17_tfds.pixels.images import read_picture

_ALIKE = 0.5
_PREVIEW_SIDES = {True: 448, False: 960}  # Of a part, and of a whole frame.


@dataclasses.dataclass(frozen=True)
class Seen:
    """All that one pass over an image gives.

    Attributes:
        decision: What to do with it.
        embedding: Near for parts that look alike.
        measures: From `drift.measure`, where the export has something to hold them against.
    """

    decision: Decision
    embedding: np.ndarray | None = None
    measures: tuple[float, ...] = ()

    @property
    def whole(self) -> bool:
        """Whether the image shows one whole part, which the model itself has judged."""
        judged = self.decision.decision in ("accept", "reject")
        return judged and self.decision.reason not in (finder.CUT, finder.BLIND)


class Model:
    """An export's folder, opened."""

    def __init__(self, folder: Path) -> None:
        self.classifier = Classifier.load(folder)
        self.manifest, self.id = self.classifier.manifest, self.classifier.id
        self._folder = folder
        self.restart_monitor()

    @functools.cached_property
    def radius(self) -> float:
        """How far apart two photos of one part usually lie, as a cosine distance."""
        if NEIGHBOURS in self.manifest.sha256:
            points = Thumbnails.load(self._folder / NEIGHBOURS).embeddings
        else:
            points = Reference.load(self._folder / REFERENCE).points
        points = points[:: 1 + len(points) // 1000].astype(np.float32)
        distances = 1 - (points @ points.T)[np.triu_indices(len(points), 1)]
        # One pair in K is of one class, and those pairs are the nearest.
        return float(np.quantile(distances, _ALIKE / len(self.manifest.class_names)))

    def restart_monitor(self) -> None:
        """Forgets the parts seen so far."""
        counts = audit.held_out(self.manifest)
        rejected = (counts["images"] - counts["accepted"], counts["images"])
        self.monitor = drift.Monitor(rejected, self.manifest.usual)

    def see(self, data: bytes) -> Seen:
        """Decodes an image once, decides on it and measures it."""
        try:
            picture = read_picture(io.BytesIO(data), self.manifest.pixel_scale)
        except DataError as error:
            return Seen(Decision(decision="error", reason=str(error), model=self.id))
        decision, embedding = self.classifier.examine(picture)
        if "brightness" not in self.manifest.usual or decision.decision not in ("accept", "reject"):
            return Seen(decision, embedding)
        if (view := self.classifier.finder) and decision.box:
            picture = view.crop(picture, finder.Found(decision.box), relight=False)
        return Seen(decision, embedding, tuple(drift.measure(picture).tolist()))

    def watch(self, seen: Seen) -> None:
        """Gives a part to the monitor. One thread at a time."""
        decision = seen.decision
        if seen.whole and decision.label is not None and decision.score is not None:
            rejected = decision.decision == "reject"
            self.monitor.add(decision.label, rejected, decision.score, seen.measures)
        elif seen.measures:
            self.monitor.add_light(seen.measures)
        if decision.decision == "multiple" or decision.reason == finder.CUT:
            self.monitor.add_unframed()

    def nearest(self, data: bytes, count: int) -> list[tuple[str, bytes]]:
        """Returns the class and a JPEG of the training photos that are most like an image."""
        embedding = self.see(data).embedding
        return [] if embedding is None else self.classifier.nearest(embedding, count)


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
