"""A data set in memory."""

import dataclasses
from typing import Any

import numpy as np

SPLITS = ("train", "validation", "test", "ood")


@dataclasses.dataclass(frozen=True)
class Split:
    """Images and what is known about them, sorted by id.

    Attributes:
        images: uint8 `[N, H, W, C]`.
        labels: int64 `[N]`, an index into the class names, or -1 for an unknown part.
        ids: str `[N]`, each image's path relative to the user's folder.
        parts: str `[N]`, the name of the class folder, or "unknown" where there is none.
    """

    images: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    parts: np.ndarray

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

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The fields of a `Source` that prepare further images in the same way."""
        _, side, _, channels = self.train.images.shape
        return {"image_size": side, "color": channels == 3, "canvas": self.canvas}
