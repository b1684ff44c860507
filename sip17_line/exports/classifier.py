"""From an image to a decision, with an export and without TensorFlow."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from metrics import uncertainty
from metrics.neighbours import Reference
from sip17_core import files
from sip17_line.exports import networks, verdicts
from sip17_line.exports.heat import HeatMap
from sip17_line.exports.inputs import NOTHING, Measured
from sip17_line.exports.learnt import Learnt
from sip17_line.exports.manifest import FINDER, LEARNT, NEIGHBOURS, REFERENCE, Manifest
from sip17_line.exports.thumbnails import Thumbnails
from sip17_line.reasons import Code, Reason
from sip17_line.vision import finder
from sip17_line.vision.detections import Box, Detection, overlap, region_of, with_margin
from sip17_line.vision.silhouettes import Size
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
        runner_up: The second best class, if there is one.
        box: The part's left, top, right and bottom in a whole frame, in pixels.
        parts: With `multiple`, each part's own decision, the largest first.
        why: The code and the values from which `reason` is made, for programs.
        length_mm: The longer side of the smallest rectangle around the part, if the export knows
            the camera's scale and the part's outline can be seen.
        width_mm: Its shorter side.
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
    why: Reason | None = None
    length_mm: float | None = None
    width_mm: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One part of a frame, with all that judging it gave. A photo of one part is such a frame.

    Attributes:
        decision: `accept` or `reject`.
        found: Where the finder saw it, and any flaw that rejects it whatever its score.
        pixels: The network's input.
        outputs: The network's outputs, as a batch of one.
        measured: Its further inputs.
        heat: Where it is damaged, if the export looks for that.
    """

    decision: Decision
    found: Detection | None
    pixels: np.ndarray
    outputs: networks.Outputs
    measured: Measured = NOTHING
    heat: HeatMap | None = None

    @property
    def embedding(self) -> np.ndarray:
        """A unit vector that is alike for parts that are."""
        return self.outputs.embeddings[0]

    @property
    def flaw(self) -> Code | None:
        """Why the picture of it cannot be trusted, such as an edge that cuts it."""
        return self.found.flaw if self.found else None


class Classifier:
    """An export, ready to decide. Any number of threads may share one.

    Attributes:
        manifest: Its `export.json`, with `class_names`, `score` and `threshold`.
        id: The export's id, which every decision carries as `model`.
        folder: Where its files are.
        finder: What cuts the parts out, if the export is for whole frames.
    """

    def __init__(self, manifest: Manifest, network: networks.Network, folder: Path) -> None:
        self.manifest, self.id = manifest, manifest.id
        self._network, self.folder = network, folder
        self.finder: finder.Finder | None = None
        if FINDER in manifest.sha256:
            manifest.verify(folder, FINDER)
            self.finder = finder.load(folder / FINDER)
        self._learnt = None
        if LEARNT in manifest.sha256:
            manifest.verify(folder, LEARNT)
            self._learnt = Learnt.load(folder / LEARNT)
            self._learnt.check(network, folder)

    @classmethod
    def load(cls, model_dir: files.StrPath) -> "Classifier":
        """Opens what `sip17 export` or `sip17 fit` wrote.

        Raises:
            InputError: The export is unfinished, changed, damaged or of a newer format, or this
                PC runs it otherwise than the one that made it.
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
            parts = self.parts(read_picture(image, self.manifest.pixel_scale))
        except DataError as error:
            why = Reason(Code.UNREADABLE, {"detail": str(error)})
            failed = Decision(
                path=path, decision="error", reason=why.sentence(), why=why, model=self.id
            )
            return failed, None
        return self.answer(parts, path), parts[0].embedding if len(parts) == 1 else None

    def parts(self, frame: Image.Image) -> list[Part]:
        """Returns each part in what `read_picture` gave, the largest first.

        Raises:
            DataError: The frame does not fit the export's finder.
        """
        if not self.finder:
            return [self.judge(frame)]
        return [self.judge(frame, found) for found in self.finder.find(frame)]

    def part_at(self, picture: Image.Image, box: Box | None = None) -> Part:
        """Judges a stored picture again: the part at `box`, or else the least trusted one.

        Where the finder sees none there, or the picture is no whole frame, the box or the picture
        is taken for the part.
        """
        found = []
        with contextlib.suppress(DataError):
            found = self.finder.find(picture) if self.finder else []
        parts = [
            self.judge(picture, own) for own in found if not box or overlap(own.box, box) > 0.5
        ]
        if parts:
            return max(parts, key=lambda part: (not part.flaw, part.decision.score))
        return self.judge(picture.crop(with_margin(box, (0, 0, *picture.size))) if box else picture)

    def answer(self, parts: Sequence[Part], path: str | None = None) -> Decision:
        """Returns the decision for a frame that holds these parts."""
        if len(parts) == 1:
            return dataclasses.replace(parts[0].decision, path=path)
        kind: Literal["multiple", "empty"] = "multiple" if parts else "empty"
        own = tuple(part.decision for part in parts)
        return Decision(path=path, decision=kind, model=self.id, parts=own)

    def nearest(self, embedding: np.ndarray, count: int = 3) -> list[tuple[str, bytes]]:
        """Returns the class and a small JPEG of the training photos nearest to an embedding.

        Only the exports of `sip17 fit` hold photos. For others the list is empty.
        """
        if NEIGHBOURS not in self.manifest.sha256:
            return []
        found = self._thumbnails.nearest(embedding, count)
        return [(self.manifest.class_names[label], jpeg) for label, jpeg in found]

    def has_learnt(self, part: Part) -> bool:
        """Returns whether a part is known to be from a training photo. Only a fit can tell."""
        if self._learnt:
            return self._learnt.holds(part.pixels)
        return part.outputs.is_training_photo().item()

    def training_embeddings(self) -> np.ndarray:
        """Returns the embeddings `[N, R]` of a sample of the training photos."""
        if NEIGHBOURS in self.manifest.sha256:
            return self._thumbnails.embeddings
        return Reference.load(self.folder / REFERENCE).points

    @functools.cached_property
    def _thumbnails(self) -> Thumbnails:
        self.manifest.verify(self.folder, NEIGHBOURS)
        return Thumbnails.load(self.folder / NEIGHBOURS)

    def judge(self, frame: Image.Image, found: Detection | None = None) -> Part:
        """Decides on what the finder found in a frame, or else on the whole picture."""
        manifest, picture = self.manifest, self._picture(frame, found)
        pixels = shrink(picture, manifest.image_size, manifest.color, manifest.canvas)
        measured = manifest.measuring(picture, manifest.color, bool(manifest.pixels_per_mm))
        outputs = self._network(pixels, measured)
        best, second = outputs.ranking(manifest.voting)[0]
        label = manifest.class_names[best]
        runner_up = None if second == best else manifest.class_names[second]
        entropies = uncertainty.decompose(outputs.probs)
        why, size = Reason(found.flaw) if found and found.flaw else None, None
        if not why:
            why = verdicts.reason(manifest, label, picture, measured, outputs)
            size = verdicts.millimetres(manifest, measured)
        decision = Decision(
            label=label,
            decision="reject" if why else "accept",
            confidence=float(outputs.probs[0, :, best].mean()),
            score=outputs.scores(manifest.score).item(),
            total=entropies.total.item(),
            aleatoric=entropies.aleatoric.item(),
            epistemic=entropies.epistemic.item(),
            reason=why.sentence(label, runner_up) if why else None,
            why=why,
            model=self.id,
            runner_up=runner_up,
            box=found.box if found else None,
            length_mm=size[0] if size else None,
            width_mm=size[1] if size else None,
        )
        heat = None
        if outputs.heat is not None and measured.window:
            corner = self._corner(frame, found) if found else (0, 0)
            heat = HeatMap(outputs.heat[0], picture, measured.window, corner)
        return Part(decision, found, pixels, outputs, measured, heat)

    def size(self, frame: Image.Image, found: Detection | None = None) -> Size | None:
        """Returns the size in pixels of what `judge` would decide on, if its outline is whole."""
        return self.manifest.measuring(self._picture(frame, found), False, sized=True).size

    def _picture(self, frame: Image.Image, found: Detection | None) -> Image.Image:
        return self.finder.crop(frame, found) if self.finder and found else frame

    def _corner(self, frame: Image.Image, found: Detection) -> tuple[int, int]:
        """Returns where a part's crop starts in its frame."""
        if not self.finder:
            return 0, 0
        return with_margin(found.box, region_of(frame, self.finder.roi, self.finder.size))[:2]


def export_folder(model_dir: files.StrPath) -> Path:
    """Returns the folder, or the export in it if it is the `--output_dir` of `sip17 fit`."""
    folder = Path(model_dir)
    return folder / "export" if (folder / "fit.json").exists() else folder
