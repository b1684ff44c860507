"""Which data to load, and how to preprocess it."""

import codecs
import dataclasses
import os
from pathlib import Path
from typing import Any

from sip17_tfds.errors import DataError, some
from sip17_tfds.pixels import scale

DATASETS = ("sip17", "image_folder", "rendered_parts", "cad")
VARIANTS = ("Syn_O", "Syn_R", "Real")
USE_CASES = (1, 2, 3, 4)
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 16, 256
AUTO_CANVAS, MAX_CANVAS = -1, 100_000
MAX_RENDERS = 20_000
LAYOUTS = ("folders", "subfolders", "names")
TFDS_PREFIX = "tfds:"
# The fields that say how to read a folder of photos, and mean nothing for other data.
LAYOUT_FIELDS = ("layout", "labels", "image_column", "label_column", "split_column", "group_column")


def _flag(default: Any, text: str, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, **more})


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set and its preprocessing. Each field is also a command-line flag."""

    dataset: str | None = _flag(
        None,
        f"{', '.join(DATASETS)}, tfds:NAME or an .npz file. By default SIP-17 if you "
        "have it, else the photos in --manual_dir, else rendered parts.",
    )
    manual_dir: str | None = _flag(None, "Folder or zip with your photos, or with SIP-17.")
    data_dir: str | None = _flag(
        None, "TFDS cache. By default $TFDS_DATA_DIR, else ~/tensorflow_datasets."
    )
    image_size: int = _flag(
        32, f"Side of the input in pixels, {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}."
    )
    color: bool = _flag(False, "Keep colour instead of converting to grey.")
    canvas: int | None = _flag(
        None,
        "0 stretches each photo to a square. N centres it on a square of at least N "
        "pixels, which keeps its proportions and, up to N, its size. -1 chooses N from the "
        "training photos. By default 0, and -1 with --recipe=line.",
    )
    ood_classes: tuple[str, ...] = _flag(
        (), "Classes to keep out of training and treat as unknown parts."
    )
    split_seed: int = _flag(0, "Seed for the splits that are carved from the training images.")
    variant: str = _flag(
        "Syn_O",
        "SIP-17 images: white background, random backgrounds or real photos.",
        choices=VARIANTS,
    )
    use_case: int | None = _flag(
        None,
        "One SIP-17 use case by itself, 1 to 4. By default 1 is known and 2 to 4 are "
        "unknown, as in the paper.",
    )
    skip_damaged: bool = _flag(False, "Leave out images that cannot be read, instead of stopping.")
    labels: str | None = _flag(
        None,
        "A CSV or TSV table, a COCO .json or a YOLO .yaml that labels the photos. By default one "
        "that lies among them.",
    )
    image_column: str | None = _flag(None, "The table's column of file names.")
    label_column: str | None = _flag(None, "The table's column of classes.")
    split_column: str | None = _flag(None, "The table's column of splits.")
    group_column: str | None = _flag(
        None, "The table's column, such as a lot, whose equal values stay in one carved split."
    )
    labels_encoding: str | None = _flag(
        None, "The code page of labels that are not in Unicode, such as cp1252."
    )
    layout: str | None = _flag(
        None,
        "Where the classes are, if that is in doubt: in the names of the folders, of the folders "
        "inside those, or of the files.",
        choices=LAYOUTS,
    )
    ignore: tuple[str, ...] = _flag(
        (), "Folders, files or classes to leave out. Patterns such as *_depth.png work."
    )
    keep: tuple[str, ...] = _flag(
        (), "Names that are classes, though they look like masks, splits or unlabelled images."
    )
    zip_encoding: str | None = _flag(
        None, "The code page of a zip's names, if they are not in UTF-8, such as gbk or cp437."
    )
    pixel_scale: str | None = _flag(
        None,
        "Black and white in images of more than 8 bits: 8bit to 16bit, or a range such as 0..255. "
        "By default the narrowest that holds the training photos.",
    )
    group_copies: bool = _flag(True, "Keep copies of a photo in one carved split.")
    ood_dataset: str | None = _flag(
        None, "tfds:NAME, an .npz file, a folder or a zip whose images are the unknown parts."
    )
    test_on_real: bool = _flag(
        False, "With SIP-17, train on the synthetic --variant, and take test and ood from Real."
    )

    def __post_init__(self) -> None:
        # Python callers pass paths, and JSON gives lists; equal sources must compare equal.
        for name in ("dataset", "manual_dir", "data_dir", "labels", "ood_dataset"):
            path = getattr(self, name)
            object.__setattr__(self, name, os.fspath(path) if path else None)
        for field in ("ood_classes", "ignore", "keep"):
            names = getattr(self, field)
            names = tuple(names.split(",") if isinstance(names, str) else names)
            object.__setattr__(self, field, tuple(name for name in names if name))
        self._check_values()
        self._check_combination()

    def _check_values(self) -> None:
        if self.dataset not in (None, *DATASETS) and not is_arrays(self.dataset):
            raise DataError(
                f"--dataset={self.dataset} is unknown; use {', '.join(DATASETS)}, an .npz file, or "
                "tfds:NAME for a data set of TFDS. Photos go in --manual_dir."
            )
        allowed = {"layout": (None, *LAYOUTS), "variant": VARIANTS, "use_case": (None, *USE_CASES)}
        for name, values in allowed.items():
            if (value := getattr(self, name)) not in values:
                raise DataError(f"--{name}={value} is unknown; use {some(filter(None, values))}.")
        for name in ("labels_encoding", "zip_encoding"):
            try:
                "a".encode(codecs.lookup(getattr(self, name) or "utf-8").name)
            except (LookupError, ValueError):
                raise DataError(
                    f"--{name}={getattr(self, name)} is unknown; use a code page such as cp1252, "
                    "cp437, cp866, gbk or shift_jis."
                ) from None
        scale.check(self.pixel_scale)
        ranges = {"image_size": (MIN_IMAGE_SIZE, MAX_IMAGE_SIZE)}
        ranges |= {} if self.canvas is None else {"canvas": (AUTO_CANVAS, MAX_CANVAS)}
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) not in range(low, high + 1):
                raise DataError(f"--{name}={value} is out of range; use {low} to {high}.")
        if self.split_seed < 0:
            raise DataError(f"--split_seed={self.split_seed} is negative; use 0 or more.")

    def _check_combination(self) -> None:
        if self.dataset == "image_folder" and not (self.manual_dir or self.labels):
            raise DataError("--dataset=image_folder needs photos; name them with --manual_dir.")
        if self.dataset == "cad" and not getattr(self, "cad", None):
            raise DataError("--dataset=cad needs CAD files; name their folder with --cad.")
        if self.test_on_real and self.variant == "Real":
            raise DataError("--test_on_real trains on a synthetic variant; drop --variant=Real.")
        if self.labels and self.layout:
            raise DataError(f"--labels would ignore --layout={self.layout}; drop one of the two.")
        stated = [name for name in LAYOUT_FIELDS if getattr(self, name)]
        if stated and not self.names_photos:
            raise DataError(
                f"--{stated[0]}={getattr(self, stated[0])} is for a folder of your own photos; "
                "name one with --manual_dir, or drop the flag."
            )
        if (
            self.dataset not in (None, "sip17", "image_folder", "cad")
            and self.manual_dir is not None
        ):
            raise DataError(
                f"--dataset={self.dataset} would ignore --manual_dir={self.manual_dir}; "
                "drop one of the two."
            )
        if self.dataset not in (None, "sip17") and self.selects_within_sip17:
            raise DataError(
                f"--dataset={self.dataset} has no --variant, --use_case or --test_on_real; "
                "drop them or use --dataset=sip17."
            )

    @property
    def names_photos(self) -> bool:
        """Whether this may be a folder of the user's own photos."""
        is_named = bool(self.manual_dir or self.labels) and not is_arrays(self.manual_dir)
        return is_named and self.dataset in (None, "image_folder", "cad")

    @property
    def selects_within_sip17(self) -> bool:
        """Whether a field that only SIP-17 has is set."""
        return self.variant != VARIANTS[0] or self.use_case is not None or self.test_on_real

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels of a loaded image."""
        return self.image_size, self.image_size, 3 if self.color else 1

    @property
    def cache_dir(self) -> Path:
        """`data_dir`, or TFDS's default for it."""
        folder = self.data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
        return Path(folder).expanduser().absolute()


@dataclasses.dataclass(frozen=True)
class CadSource(Source):
    """Renders of CAD files to train on. The photos of `manual_dir`, if any, are tested on."""

    cad: str | None = _flag(
        None,
        "A folder of STL, OBJ, PLY, 3MF or STEP files, each named after its class. Their renders "
        "are trained on, and the photos in --manual_dir are test and ood.",
    )
    renders: int = _flag(600, "With --cad, the renders of each part, for train and validation.")
    pixels_per_mm: float | None = _flag(None, "With --cad, the scale. By default the photos'.")
    camera_tilt: float | None = _flag(
        None, "With --cad, the camera's degrees from straight down. By default the photos'."
    )

    def __post_init__(self) -> None:
        if not self.cad:
            raise DataError(
                "--renders, --pixels_per_mm and --camera_tilt serve only CAD files; name their "
                "folder with --cad."
            )
        if self.dataset not in (None, "cad"):
            raise DataError(f"--dataset={self.dataset} would ignore --cad={self.cad}; drop one.")
        if self.renders not in range(3, MAX_RENDERS + 1):
            raise DataError(f"--renders={self.renders} is out of range; use 3 to {MAX_RENDERS}.")
        object.__setattr__(self, "cad", os.fspath(self.cad))
        super().__post_init__()

    @property
    def photos(self) -> Source | None:
        """The photos by themselves, with no class held out."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(Source)}
        own |= {"dataset": "image_folder", "ood_classes": ()}
        return Source(**own) if self.names_photos else None


def is_arrays(name: str | None) -> bool:
    """Returns whether a data set's name is `tfds:NAME` or an `.npz` file."""
    return name is not None and (name.startswith(TFDS_PREFIX) or name.lower().endswith(".npz"))
