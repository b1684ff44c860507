"""`export.json`: what turns the network's outputs into decisions. It is written last."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from metrics import files, voting
from metrics.errors import InputError
from metrics.formats import Count, Finite, Format
from metrics.uncertainty import SCORES
from sip17_tfds.source import MAX_CANVAS, MAX_IMAGE_SIZE, MIN_IMAGE_SIZE

MANIFEST = "export.json"
LITERT = "model.tflite"
SAVED_MODEL = "saved_model"
REFERENCE = "reference.npz"
CARD = "model_card.md"

DEFAULT_SCORE = "combined"
DEFAULT_VOTING = "soft"
# The rules that fit nothing, and so leave every validation image to the threshold.
VOTING = {"soft": voting.soft, "hard": voting.hard}


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The contents of `export.json`.

    Attributes:
        class_names: In the order of the logits.
        image_size: The side of the network's input.
        color: Whether that input is RGB rather than grey.
        canvas: What `read_image` centres a picture on, or 0 to stretch it.
        voting: A key of `VOTING`.
        score: One of `metrics.uncertainty.SCORES`.
        threshold: An image is accepted when its score is below this.
        policy: The `rule` that picked the threshold, its settings, and its `target` in words.
        outcomes: For each split, its `images`, those `accepted`, and the `wrong` ones among these.
        sha256: The checksum of each of the model's files, by its path in the export.
    """

    class_names: list[str]
    image_size: Annotated[int, msgspec.Meta(ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)]
    color: bool
    canvas: Annotated[int, msgspec.Meta(ge=0, le=MAX_CANVAS)]
    voting: str
    score: str
    threshold: Finite
    policy: dict[str, Any]
    outcomes: dict[str, dict[str, Count]]
    sha256: dict[str, str]

    def __post_init__(self) -> None:
        for name, choices in (("voting", VOTING), ("score", SCORES)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name!r} is {getattr(self, name)!r:.40}")

    def save(self, folder: Path) -> None:
        """Writes `export.json` atomically."""
        FORMAT.write_json(folder / MANIFEST, self)

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        """Reads `export.json`, or raises `InputError` if it is missing, damaged or too new."""
        path = folder / MANIFEST
        if not path.exists():
            raise InputError(
                f"{folder} holds no finished export; give the --output_dir of a sip17 export "
                "that ran to its end."
            )
        return FORMAT.read_json(path)

    def verify(self, folder: Path, *names: str) -> None:
        """Raises `InputError` unless each named file is the one that was exported."""
        for name in names:
            if not (folder / name).is_file():
                raise InputError(f"{folder / name} is missing; copy the whole export again.")
            if checksum(folder / name) != self.sha256.get(name):
                raise files.damaged(folder / name, f"its checksum is not the one in {MANIFEST}")


FORMAT = Format(Manifest)


def checksum(path: files.StrPath) -> str:
    """Returns a file's SHA-256 in hexadecimal."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
