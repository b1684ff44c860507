"""`export.json`: what turns the network's outputs into decisions. It is written last."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from metrics import voting
from metrics.uncertainty import SCORES
from sip17_core import files
from sip17_core.errors import InputError
from sip17_core.formats import Count, Finite, Format, validated
from sip17_line.exports.baseline import Baseline
from sip17_line.exports.inputs import Measuring
from sip17_line.exports.limits import Limits
from sip17_line.exports.records import Promise, Provenance, from_format_3
from sip17_line.exports.request import FITTED_SCORE, Request
from sip17_tfds.pixels import scale
from sip17_tfds.source import MAX_CANVAS, MAX_IMAGE_SIZE, MIN_IMAGE_SIZE

MANIFEST = "export.json"
LITERT = "model.tflite"
SAVED_MODEL = "saved_model"
REFERENCE = "reference.npz"
NETWORK = "network.onnx"
NEIGHBOURS = "neighbours.npz"
LEARNT = "learnt.npz"
FINDER = "finder.npz"
CARD = "model_card.md"
ONNX = "onnx"  # The folder for other programs, with a model that holds the threshold and the id.
ONNX_MODEL = f"{ONNX}/model.onnx"

SIZE, DAMAGE = "size", "damage"  # Signals that only some networks have.
DEFAULT_SCORE = "combined"
DEFAULT_VOTING = "soft"
# The rules that fit nothing, and so leave every validation image to the threshold.
VOTING = {"soft": voting.soft, "hard": voting.hard}

_DECIDING = (
    *("class_names", "image_size", "color", "canvas", "pixel_scale"),
    *("voting", "score", "threshold"),
)
_SIZING = ("measuring", "pixels_per_mm", "limits")  # They decide too, where they are set.


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The contents of `export.json`.

    Attributes:
        class_names: In the order of the logits.
        image_size: The side of the network's input.
        color: Whether that input is RGB rather than grey.
        canvas: What `read_image` centres a picture on, or 0 to stretch it.
        voting: A key of `VOTING`.
        score: One of `metrics.uncertainty.SCORES`, or `FITTED_SCORE`.
        threshold: An image is accepted when its score is below this.
        policy: What the threshold was set to do.
        outcomes: For each split, its `images`, those `accepted`, and the `wrong` ones among these.
        sha256: The checksum of each of the model's files, by its path in the export.
        pixel_scale: What `read_image` takes for black and white in images of more than 8 bits.
        signals: The weight of each named signal in `FITTED_SCORE`, which the network computes.
            `DAMAGE` joins it by a maximum, and has a weight of 1.
        by_class: `outcomes` for each split and true class.
        source: What it was made from.
        baselines: The score and the looks of known parts' photos, for the drift alarms.
        measuring: What the network is given of a picture beside its pixels.
        pixels_per_mm: The camera's scale, if it was given.
        limits: The lengths and widths outside which a part of each class is rejected.
    """

    class_names: list[str]
    image_size: Annotated[int, msgspec.Meta(ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)]
    color: bool
    canvas: Annotated[int, msgspec.Meta(ge=0, le=MAX_CANVAS)]
    voting: str
    score: str
    threshold: Finite
    policy: Promise
    outcomes: dict[str, dict[str, Count]]
    sha256: dict[str, str]
    pixel_scale: str | None = None
    signals: dict[str, float] = dataclasses.field(default_factory=dict)
    by_class: dict[str, dict[str, dict[str, Count]]] = dataclasses.field(default_factory=dict)
    source: Provenance = dataclasses.field(default_factory=Provenance)
    baselines: dict[str, Baseline] = dataclasses.field(default_factory=dict)
    measuring: Measuring = dataclasses.field(default_factory=Measuring)
    pixels_per_mm: Annotated[float, msgspec.Meta(gt=0)] | None = None
    limits: dict[str, Limits] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        scale.check(self.pixel_scale)
        for name, choices in (("voting", VOTING), ("score", self.scores)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name!r} is {getattr(self, name)!r:.40}")

        if (self.limits and not self.pixels_per_mm) or (self.pixels_per_mm and not self.measures):
            raise ValueError("'limits' need 'pixels_per_mm', and that needs an outline")
        if outside := [n for n in self.sha256 if Path(n).anchor or ".." in Path(n).parts]:
            raise ValueError(f"'sha256' names {outside[0]!r:.60}, which is not in the export")

    @property
    def network(self) -> str:
        """The name of the file that `Classifier` runs."""
        return NETWORK if NETWORK in self.sha256 else LITERT

    @property
    def inspects(self) -> bool:
        """Whether it looks for damage, and so has heat maps."""
        return DAMAGE in self.signals

    @property
    def measures(self) -> bool:
        """Whether it finds each part's outline, and so can have a scale and limits."""
        return self.measuring.outline

    @property
    def scores(self) -> tuple[str, ...]:
        """The scores that this network's outputs give."""
        return (*SCORES, FITTED_SCORE) if self.network == NETWORK else tuple(SCORES)

    @property
    def model_fields(self) -> dict[str, Any]:
        """The fields that describe the model, whatever its threshold."""
        names = *_DECIDING[:-1], *_SIZING, "signals", "source"
        return {name: getattr(self, name) for name in names}

    @functools.cached_property
    def id(self) -> str:
        """A hash of all that affects a decision."""
        own = {k: v for k, v in self.sha256.items() if k.split("/")[0] not in (SAVED_MODEL, ONNX)}
        sizing = _SIZING if self.measuring != Measuring() else ()
        values = msgspec.to_builtins([getattr(self, name) for name in (*_DECIDING, *sizing)])
        deciding = json.dumps([values, own], sort_keys=True)
        return hashlib.sha256(deciding.encode()).hexdigest()[:12]

    def request(self, photos: str | None = None) -> Request | None:
        """Returns the fit that would make it again, or None if nothing says from what.

        Args:
            photos: Where its photos are now. With them, the export of a run gets a plain fit.
        """
        if photos:
            return (self.source.request or Request()).with_photos(photos).absolute()
        return self.source.request

    def save(self, folder: Path) -> None:
        """Writes `export.json` atomically."""
        FORMAT.write_json(folder / MANIFEST, {"id": self.id} | dataclasses.asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        """Reads `export.json`, or raises `InputError` if it is missing, changed or too new."""
        path = folder / MANIFEST
        if not path.exists():
            raise InputError(
                f"{folder} holds no finished export; give the --output_dir of a sip17 export "
                "that ran to its end, or the folder export that sip17 fit made."
            )
        stored = FORMAT.read_json(path)
        manifest = validated(path, stored, cls)
        if validated(path, stored, _Stated)["id"] not in (None, manifest.id):
            raise InputError(
                f"{path} was changed after it was made (its classes, preprocessing, score or "
                "threshold do not give its id); restore it, and set a threshold with "
                "sip17 calibrate."
            )
        return manifest

    def verify(self, folder: Path, *names: str) -> None:
        """Raises `InputError` unless each named file is the one that was exported."""
        for name in names:
            if not (folder / name).is_file():
                raise InputError(f"{folder / name} is missing; copy the whole export again.")
            if checksum(folder / name) != self.sha256.get(name):
                raise files.damaged(folder / name, f"its checksum is not the one in {MANIFEST}")


class _Stated(TypedDict):
    id: str | None


FORMAT = Format(
    dict[str, Any],
    migrations=[
        lambda old: old | {"pixel_scale": scale.LEGACY, "id": None},
        lambda old: old,  # Version 3 may hold a network or a finder that older releases cannot run.
        from_format_3,
    ],
)


def checksum(path: files.StrPath) -> str:
    """Returns a file's SHA-256 in hexadecimal."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
