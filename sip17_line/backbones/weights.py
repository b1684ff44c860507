"""Finds a backbone's files, in a folder or at Hugging Face, and reads them."""

import dataclasses
import functools
import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np

from sip17_core import files
from sip17_core.errors import UsageError
from sip17_line.backbones.dinov2 import Dinov2
from sip17_line.backbones.ops import Ops, Tensor
from sip17_line.backbones.resnet import ResNet

DEFAULT = "timm/resnet18.a1_in1k"
# Each name's licence as its model card states it, the size of its weights in MB, and its commit.
_PUBLISHED = {
    DEFAULT: ("apache-2.0", 47, "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "timm/resnet50.a1_in1k": ("apache-2.0", 102, "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "facebook/dinov2-small": ("apache-2.0", 88, "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
}
NAMES = tuple(_PUBLISHED)

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclasses.dataclass(frozen=True)
class Backbone:
    """Pretrained weights on this machine.

    Attributes:
        name: One of `NAMES`, or the folder as it was given.
        folder: Where `config.json` and `model.safetensors` are.
        licence: As the model card states it.
        digest: The SHA-256 of the weights file.
    """

    name: str
    folder: Path
    licence: str
    digest: str

    @functools.cached_property
    def config(self) -> dict:
        """The contents of `config.json`."""
        return files.read_json(self.folder / _CONFIG)

    @functools.cached_property
    def architecture(self) -> ResNet | Dinov2:
        """The network with its weights, which are read on first use."""
        from safetensors import SafetensorError, numpy

        kind, path = self.kind, self.folder / _WEIGHTS
        try:
            weights = {k: v.astype(np.float32) for k, v in numpy.load_file(path).items()}
            return kind(self.config, weights)
        except (SafetensorError, KeyError, IndexError, TypeError) as error:
            raise files.damaged(path, f"not the weights of a {kind.__name__}: {error}") from error

    @property
    def kind(self) -> type[ResNet] | type[Dinov2]:
        """The architecture's class, which is known without reading the weights."""
        config = self.config
        if config.get("architecture") in _RESNETS:
            return ResNet
        if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn"):
            return Dinov2
        found = config.get("architecture") or config.get("model_type")
        raise UsageError(
            f"--backbone={self.name} is a {found!r:.40}, which cannot be run; use timm's "
            f"{', '.join(_RESNETS)}, or a DINOv2 up to the large one."
        )

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(self.architecture.widths)

    @property
    def pixel_statistics(self) -> list[np.ndarray]:
        """The mean and the deviation `[3]` that pixels in [0, 1] are normalised by."""
        stated = _IMAGENET | self.config.get("pretrained_cfg", {})
        return [np.array(stated[key], np.float32) for key in _IMAGENET]

    def __call__(self, ops: Ops, images: Tensor, size: int) -> Tensor:
        """Returns the features `[B, width]` of RGB `[B, size, size, 3]` in [0, 1]."""
        return self.architecture(ops, ops.maps(images, *self.pixel_statistics), size)


def load(name: files.StrPath) -> Backbone:
    """Returns a backbone. A named one is downloaded once, with a line that says so.

    Args:
        name: One of `NAMES`, or a folder with the `config.json` and `model.safetensors` of a timm
            ResNet or of a DINOv2.

    Raises:
        UsageError: The name is unknown, or the files cannot be had.
    """
    name = str(name)
    if name in _PUBLISHED and not Path(name, _WEIGHTS).is_file():
        folder, licence = _fetch(name), _PUBLISHED[name][0]
    elif Path(name).is_dir():
        folder, licence = Path(name), _licence(Path(name, "README.md"))
    else:
        raise UsageError(
            f"--backbone={name} is neither a folder nor a known name; use {', '.join(NAMES)}, or "
            f"a folder with {_CONFIG} and {_WEIGHTS}."
        )
    for file in (_CONFIG, _WEIGHTS):
        if not (folder / file).is_file():
            raise UsageError(
                f"--backbone={name} lacks {file}; copy it there from the model's page."
            )
    with (folder / _WEIGHTS).open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()
    backbone = Backbone(name, folder, licence, digest)
    _ = backbone.kind  # Refuses another architecture now.
    return backbone


def pack(name: str, package: Path) -> None:
    """Copies a named backbone into a copy of this package, which then never downloads it."""
    source, packed = _fetch(name), package / _PUBLISHED[name][2]
    packed.mkdir(exist_ok=True)
    for file in (_CONFIG, _WEIGHTS):
        shutil.copyfile(source / file, packed / file)


def _fetch(name: str) -> Path:
    """Returns the folder in this package, or else in Hugging Face's cache, which it fills."""
    if (packed := Path(__file__).with_name(_PUBLISHED[name][2])).is_dir():
        return packed
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The variable is read only on the first import.
    (licence, megabytes, commit), needed = _PUBLISHED[name], (_CONFIG, _WEIGHTS)
    paths = [hub.try_to_load_from_cache(name, file, revision=commit) for file in needed]
    if not all(isinstance(path, str) for path in paths):
        print(
            f"Downloading {name} ({megabytes} MB, licence {licence}) from huggingface.co, once.",
            file=sys.stderr,
        )
        try:
            paths = [hub.hf_hub_download(name, file, revision=commit) for file in needed]
        except Exception as error:  # The client passes on the errors of whichever library it uses.
            raise UsageError(
                f"{name} cannot be downloaded ({type(error).__name__}); on another machine, save "
                f"{_CONFIG} and {_WEIGHTS} from https://huggingface.co/{name}/tree/{commit}, "
                "copy both into a folder here, and give that folder as --backbone."
            ) from error
    return Path(str(paths[-1])).parent


def _licence(card: Path) -> str:
    text = card.read_text("utf-8", "replace") if card.is_file() else ""
    stated = re.search(r"^license: *([\w.+-]+)", text, re.MULTILINE)
    return stated[1] if stated else "not stated in the folder's README.md"
