"""Which data to load, and how to preprocess it."""

import dataclasses
import os
from pathlib import Path

from sip17_tfds.errors import DataError

DATASETS = ("sip17", "image_folder", "rendered_parts")
VARIANTS = ("Syn_O", "Syn_R", "Real")
USE_CASES = (1, 2, 3, 4)
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 16, 256
AUTO_CANVAS, MAX_CANVAS = -1, 100_000


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set and its preprocessing. Each field is also a command-line flag."""

    dataset: str | None = dataclasses.field(
        default=None,
        metadata={
            "help": "Data set. By default SIP-17 if you have it, else the photos in --manual_dir, "
            "else rendered parts.",
            "choices": DATASETS,
        },
    )
    manual_dir: str | None = dataclasses.field(
        default=None,
        metadata={"help": "Folder or zip with your photos, or with SIP-17."},
    )
    data_dir: str | None = dataclasses.field(
        default=None,
        metadata={"help": "TFDS cache. By default $TFDS_DATA_DIR, else ~/tensorflow_datasets."},
    )
    image_size: int = dataclasses.field(
        default=32,
        metadata={"help": f"Side of the input in pixels, {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}."},
    )
    color: bool = dataclasses.field(
        default=False,
        metadata={"help": "Keep colour instead of converting to grey."},
    )
    canvas: int | None = dataclasses.field(
        default=None,
        metadata={
            "help": "0 stretches each photo to a square. N centres it on a square of at least N "
            "pixels, which keeps its proportions and, up to N, its size. -1 chooses N from the "
            "training photos. By default 0, and -1 with --recipe=line."
        },
    )
    ood_classes: tuple[str, ...] = dataclasses.field(
        default=(),
        metadata={"help": "Classes to keep out of training and treat as unknown parts."},
    )
    split_seed: int = dataclasses.field(
        default=0,
        metadata={"help": "Seed for the splits that are carved from the training images."},
    )
    variant: str = dataclasses.field(
        default="Syn_O",
        metadata={
            "help": "SIP-17 images: white background, random backgrounds or real photos.",
            "choices": VARIANTS,
        },
    )
    use_case: int | None = dataclasses.field(
        default=None,
        metadata={
            "help": "One SIP-17 use case by itself, 1 to 4. By default 1 is known and 2 to 4 are "
            "unknown, as in the paper."
        },
    )
    skip_damaged: bool = dataclasses.field(
        default=False,
        metadata={"help": "Leave out images that cannot be read, instead of stopping."},
    )

    def __post_init__(self) -> None:
        # Python callers pass paths, and JSON gives lists; equal sources must compare equal.
        for name in ("manual_dir", "data_dir"):
            path = getattr(self, name)
            object.__setattr__(self, name, os.fspath(path) if path else None)
        names = self.ood_classes
        names = tuple(names.split(",") if isinstance(names, str) else names)
        object.__setattr__(self, "ood_classes", tuple(name for name in names if name))

        if self.dataset not in (None, *DATASETS):
            raise DataError(f"--dataset={self.dataset} is unknown; use {', '.join(DATASETS)}.")
        if self.variant not in VARIANTS:
            raise DataError(f"--variant={self.variant} is unknown; use {', '.join(VARIANTS)}.")
        if self.use_case not in (None, *USE_CASES):
            raise DataError(f"--use_case={self.use_case} is not supported; use 1, 2, 3 or 4.")
        if self.image_size not in range(MIN_IMAGE_SIZE, MAX_IMAGE_SIZE + 1):
            raise DataError(
                f"--image_size={self.image_size} is out of range; "
                f"use {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}."
            )
        if self.canvas is not None and self.canvas not in range(AUTO_CANVAS, MAX_CANVAS + 1):
            raise DataError(f"--canvas={self.canvas} is out of range; use -1 to {MAX_CANVAS}.")
        if self.split_seed < 0:
            raise DataError(f"--split_seed={self.split_seed} is negative; use 0 or more.")
        if self.dataset == "image_folder" and self.manual_dir is None:
            raise DataError("--dataset=image_folder needs photos; name them with --manual_dir.")
        if self.dataset == "rendered_parts" and self.manual_dir is not None:
            raise DataError(
                f"--dataset=rendered_parts would ignore --manual_dir={self.manual_dir}; "
                "drop one of the two."
            )
        if self.dataset not in (None, "sip17") and self.selects_within_sip17:
            raise DataError(
                f"--dataset={self.dataset} has no --variant or --use_case; "
                "drop them or use --dataset=sip17."
            )

    @property
    def selects_within_sip17(self) -> bool:
        """Whether a field that only SIP-17 has is set."""
        return self.variant != VARIANTS[0] or self.use_case is not None

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels of a loaded image."""
        return self.image_size, self.image_size, 3 if self.color else 1

    @property
    def cache_dir(self) -> Path:
        """`data_dir`, or TFDS's default for it."""
        folder = self.data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
        return Path(folder).expanduser().absolute()
