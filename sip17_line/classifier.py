"""From an image to a decision, with an export and without TensorFlow."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from metrics import files, uncertainty
from metrics.neighbours import Reference
from sip17_line.litert import LiteModel
from sip17_line.manifest import LITERT, MANIFEST, REFERENCE, VOTING, Manifest
from sip17_tfds.errors import DataError
from sip17_tfds.images import ImageLike, read_image


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decision:
    """What to do with one image. An `error` has a reason, and no label or numbers.

    Attributes:
        path: The image's file, if it was given as one.
        label: The best class, also where the image is rejected.
        decision: `accept`, `reject` (ask a person) or `error` (the image cannot be read).
        confidence: The members' mean probability for `label`.
        score: The export's score. Higher means less trust.
        total: Total uncertainty in bits, the sum of the next two.
        aleatoric: The part that each member has on its own.
        epistemic: The part that comes from the members' disagreement.
        reason: Why the image cannot be read.
    """

    path: str | None = None
    label: str | None = None
    decision: Literal["accept", "reject", "error"]
    confidence: float | None = None
    score: float | None = None
    total: float | None = None
    aleatoric: float | None = None
    epistemic: float | None = None
    reason: str | None = None


class Classifier:
    """An export, ready to decide. Any number of threads may share one.

    Attributes:
        manifest: Its `export.json`, with `class_names`, `score` and `threshold`.
    """

    def __init__(self, manifest: Manifest, model: LiteModel, reference: Reference) -> None:
        self.manifest, self._model, self._reference = manifest, model, reference

    @classmethod
    def load(cls, model_dir: files.StrPath) -> "Classifier":
        """Opens what `sip17 export` wrote.

        Raises:
            InputError: The export is unfinished, damaged or of a newer format.
        """
        folder = Path(model_dir)
        manifest = Manifest.load(folder)
        manifest.verify(folder, LITERT, REFERENCE)
        model = LiteModel(folder / LITERT)
        shape = (manifest.image_size, manifest.image_size, 3 if manifest.color else 1)
        if (shape, len(manifest.class_names)) != (model.image_shape, model.num_classes):
            raise files.damaged(folder / MANIFEST, f"its input or classes do not fit {LITERT}")
        return cls(manifest, model, Reference.load(folder / REFERENCE))

    def predict(self, images: ImageLike | Iterable[ImageLike]) -> list[Decision]:
        """Returns a decision for each image, in order. A lone image gives a list of one.

        An array of three axes is one image if its last has 4 entries at most, and else a stack
        of grey frames.
        """
        if isinstance(images, np.ndarray):
            stacked = images.ndim == 4 or (images.ndim == 3 and images.shape[-1] > 4)
            return [self.decide(image) for image in (images if stacked else [images])]
        if isinstance(images, str | bytes) or hasattr(images, "read"):
            return [self.decide(images)]  # type: ignore[arg-type]
        return [self.decide(x) for x in (images if isinstance(images, Iterable) else [images])]

    def decide(self, image: ImageLike) -> Decision:
        """Returns the decision for one image. An unreadable one gives an `error`, not an exception.

        Args:
            image: A path, a binary file, a Pillow image, or an array `[H, W]` or `[H, W, C]` of
                grey, RGB or RGBA values, as uint8, uint16 or floats in [0, 1].
        """
        manifest = self.manifest
        path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        try:
            pixels = read_image(image, manifest.image_size, manifest.color, manifest.canvas)
        except DataError as error:
            return Decision(path=path, decision="error", reason=str(error))
        logits, features = self._model(pixels)
        probs = uncertainty.softmax(logits)  # [1, M, K]
        score = uncertainty.score(manifest.score, probs, self._reference.distances(features)).item()
        best = int(VOTING[manifest.voting](probs).argmax())
        parts = uncertainty.decompose(probs)
        return Decision(
            path=path,
            label=manifest.class_names[best],
            decision="accept" if score < manifest.threshold else "reject",
            confidence=float(probs[0, :, best].mean()),
            score=score,
            total=parts.total.item(),
            aleatoric=parts.aleatoric.item(),
            epistemic=parts.epistemic.item(),
        )
