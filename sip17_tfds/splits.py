"""A data set in memory."""

import dataclasses
from typing import Any

import numpy as np

from sip17_tfds.errors import DataError
from sip17_tfds.pixels.scale import LEGACY

SPLITS = ("train", "validation", "test", "ood")


@dataclasses.dataclass(frozen=True)
class Split:
    """Images and what is known about them, sorted by id.

    Attributes:
        images: uint8 `[N, H, W, C]`.
        labels: int64 `[N]`, an index into the class names, or -1 for an unknown part.
        ids: str `[N]`, each image's path relative to the user's folder.
        parts: str `[N]`, the name of the class folder, or "unknown" where there is none.
        groups: int64 `[N]`, equal for images that belong together, such as copies of one photo.
    """

    images: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    parts: np.ndarray
    groups: np.ndarray | None = None

    def __post_init__(self) -> None:
        images = self.images
        if getattr(images, "dtype", None) != np.uint8 or images.ndim != 4:
            found = f"{getattr(images, 'dtype', type(images).__name__)} {np.shape(images)}"
            raise DataError(
                f"A Split's images are {found}; give uint8 [N, H, W, C] from 0 to 255, "
                "such as np.rint(images * 255).astype(np.uint8)."
            )
        lengths = [len(array) for array in (images, self.labels, self.ids, self.parts)]
        if len(set(lengths)) > 1:
            raise DataError(
                f"A Split's images, labels, ids and parts number {lengths}; give as many of each."
            )

    def __len__(self) -> int:
        return len(self.labels)


@dataclasses.dataclass(frozen=True)
class Splits:
    """Known parts in three splits that are never empty, and any unknown parts.

    Attributes:
        name: The builder's name. For SIP-17 another variant or a single use case follows it,
            as in `sip17/Syn_R/use_case_2`.
        fingerprint: A hash of the pixels, labels, ids, splits and class names. It does not depend
            on where the files are.
        class_names: The known parts, in the order of their labels.
        train: Images to learn from.
        validation: Images to choose settings and thresholds on.
        test: Images to report on.
        ood: Unknown parts; empty if there are none.
        paper_protocol: Whether this is SIP-17 with the paper's use cases and counts.
        canvas: What `read_image` was given, and must be given for any further image.
        skip_damaged: Whether unreadable images were to be left out.
        pixel_scale: Like `canvas`, for images of more than 8 bits.
        layout: The rule that gave the labels, in words.
        title: The name of the user's folder, where `name` does not tell one from another.
    """

    name: str
    fingerprint: str
    class_names: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    ood: Split
    paper_protocol: bool = False
    canvas: int = 0
    skip_damaged: bool = False
    pixel_scale: str | None = None
    layout: str = ""
    title: str = ""

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The fields of a `Source` that prepare further images in the same way."""
        _, side, _, channels = self.train.images.shape
        fields = {"image_size": side, "color": channels == 3, "canvas": self.canvas}
        # Runs are named after these, and one from before there was a scale must keep its name.
        has_scale = self.pixel_scale not in (None, LEGACY)
        return fields | {"pixel_scale": self.pixel_scale} if has_scale else fields

    @property
    def description(self) -> dict[str, Any]:
        """What a run's record says of its data."""
        return {
            "name": self.name,
            "title": self.title or self.name,
            "fingerprint": self.fingerprint,
            "paper_protocol": self.paper_protocol,
            "class_names": self.class_names,
            **self.preprocessing,
            "pixel_scale": self.pixel_scale,
            "sizes": {name: len(getattr(self, name)) for name in SPLITS},
        }
