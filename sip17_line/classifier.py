"""From an image to a decision, with an export and without TensorFlow."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from metrics import files, uncertainty
from sip17_line import networks
from sip17_line.finder import Box, Finder
from sip17_line.manifest import FINDER, NEIGHBOURS, Manifest
from sip17_line.thumbnails import Thumbnails
from sip17_tfds.errors import DataError
from sip17_tfds.images import ImageLike, read_picture, shrink, to_rgb


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decision:
    """What to do with one image. An `error` has a reason, and no label or numbers.

    Attributes:
        path: The image's file, if it was given as one.
        label: The best class, also where the image is rejected.
        decision: `accept`, `reject` (ask a person) or `error` (the image cannot be read). An export
            for whole frames may also say `empty` or `multiple`, which have no label either.
        confidence: The members' mean probability for `label`.
        score: The export's score. Higher means less trust.
        total: Total uncertainty in bits, the sum of the next two.
        aleatoric: The part that each member has on its own.
        epistemic: The part that comes from the members' disagreement.
        reason: Why the image was rejected, or cannot be read.
        model: The export's id.
        runner_up: The second best class.
        box: The part's left, top, right and bottom in a whole frame, in pixels.
        parts: With `multiple`, each part's own decision, the largest first.
    """

    path: str | None = None
    label: str | None = None
    decision: Literal["accept", "reject", "error", "empty", "multiple"]
    confidence: float | None = None
    score: float | None = None
    total: float | None = None
    aleatoric: float | None = None
    epistemic: float | None = None
    reason: str | None = None
    model: str | None = None
    runner_up: str | None = None
    box: Box | None = None
    parts: tuple["Decision", ...] = ()


class Classifier:
    """An export, ready to decide. Any number of threads may share one.

    Attributes:
        manifest: Its `export.json`, with `class_names`, `score` and `threshold`.
        id: The export's id, which every decision carries as `model`.
        finder: What cuts the parts out, if the export is for whole frames.
    """

    def __init__(self, manifest: Manifest, network: networks.Network, folder: Path) -> None:
        self.manifest, self.id = manifest, manifest.id
        self._network, self._folder = network, folder
        self.finder = None
        if FINDER in manifest.sha256:
            manifest.verify(folder, FINDER)
            self.finder = Finder.load(folder / FINDER)

    @classmethod
    def load(cls, model_dir: files.StrPath) -> "Classifier":
        """Opens what `sip17 export` or `sip17 fit` wrote.

        Raises:
            InputError: The export is unfinished, changed, damaged or of a newer format.
        """
        folder = export_folder(model_dir)
        manifest = Manifest.load(folder)
        return cls(manifest, networks.load(manifest, folder), folder)

    def predict(
        self, images: ImageLike | Iterable[ImageLike], channels: str | None = None
    ) -> list[Decision]:
        """Returns a decision for each image, in order. A lone image gives a list of one.

        An array of three axes is one image if its last has 4 entries at most, and else a stack
        of grey frames.
        """
        decide = functools.partial(self.decide, channels=channels)
        if isinstance(images, np.ndarray):
            stacked = images.ndim == 4 or (images.ndim == 3 and images.shape[-1] > 4)
            return [decide(image) for image in (images if stacked else [images])]
        if isinstance(images, str | bytes) or hasattr(images, "read"):
            return [decide(images)]  # type: ignore[arg-type]
        return [decide(x) for x in (images if isinstance(images, Iterable) else [images])]

    def decide(self, image: ImageLike, channels: str | None = None) -> Decision:
        """Returns the decision for one image. An unreadable one gives an `error`, not an exception.

        Args:
            image: A path, a binary file, a Pillow image, or an array `[H, W]` or `[H, W, C]` of
                grey, RGB or RGBA values, as uint8, uint16 or floats in [0, 1].
            channels: An array's channel order if it is another, such as `BGR` from OpenCV.
        """
        return self.examine(image, channels)[0]

    def examine(
        self, image: ImageLike, channels: str | None = None
    ) -> tuple[Decision, np.ndarray | None]:
        """Returns what `decide` does, and a unit vector that is alike for images that are."""
        path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        try:
            if channels and isinstance(image, np.ndarray):
                image = to_rgb(image, channels)
            picture = read_picture(image, self.manifest.pixel_scale)
            if self.finder:
                return self._judge_frame(self.finder, picture, path)
            return self._judge(picture, path)
        except DataError as error:
            return Decision(path=path, decision="error", reason=str(error), model=self.id), None

    def nearest(self, embedding: np.ndarray, count: int = 3) -> list[tuple[str, bytes]]:
        """Returns the class and a small JPEG of the training photos nearest to an embedding.

        Only the exports of `sip17 fit` hold photos. For others the list is empty.
        """
        if NEIGHBOURS not in self.manifest.sha256:
            return []
        found = self._thumbnails.nearest(embedding, count)
        return [(self.manifest.class_names[label], jpeg) for label, jpeg in found]

    @functools.cached_property
    def _thumbnails(self) -> Thumbnails:
        self.manifest.verify(self._folder, NEIGHBOURS)
        return Thumbnails.load(self._folder / NEIGHBOURS)

    def _judge_frame(
        self, finder: Finder, frame: Image.Image, path: str | None
    ) -> tuple[Decision, np.ndarray | None]:
        """Decides on each part in a whole frame."""
        parts = []
        for found in finder.find(frame):
            part, embedding = self._judge(finder.crop(frame, found), None)
            if found.flaw:
                part = dataclasses.replace(part, decision="reject", reason=found.flaw)
            parts.append(dataclasses.replace(part, box=found.box))
        if len(parts) == 1:
            return dataclasses.replace(parts[0], path=path), embedding
        kind: Literal["multiple", "empty"] = "multiple" if parts else "empty"
        return Decision(path=path, decision=kind, model=self.id, parts=tuple(parts)), None

    def _judge(self, picture: Image.Image, path: str | None) -> tuple[Decision, np.ndarray]:
        """Decides on the picture of one part."""
        manifest = self.manifest
        pixels = shrink(picture, manifest.image_size, manifest.color, manifest.canvas)
        outputs = self._network(pixels)
        score = outputs.scores(manifest.score).item()
        best, second = outputs.ranking(manifest.voting)[0]
        label, runner_up = manifest.class_names[best], manifest.class_names[second]
        parts = uncertainty.decompose(outputs.probs)
        reason = None
        if not score < manifest.threshold:
            is_torn = outputs.is_torn(manifest.score).item()
            reason = f"between {label} and {runner_up}" if is_torn else "unlike any training photo"
        decision = Decision(
            path=path,
            label=label,
            decision="reject" if reason else "accept",
            confidence=float(outputs.probs[0, :, best].mean()),
            score=score,
            total=parts.total.item(),
            aleatoric=parts.aleatoric.item(),
            epistemic=parts.epistemic.item(),
            reason=reason,
            model=self.id,
            runner_up=runner_up,
        )
        return decision, outputs.embeddings[0]


def export_folder(model_dir: files.StrPath) -> Path:
    """Returns the folder, or the export in it if it is the `--output_dir` of `sip17 fit`."""
    folder = Path(model_dir)
    return folder / "export" if (folder / "fit.json").exists() else folder
