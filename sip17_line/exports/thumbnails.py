"""Small copies of training photos, to show beside an image that resembles them."""

import dataclasses
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from sip17_core import files
from sip17_core.formats import Format


@dataclasses.dataclass(frozen=True, eq=False)
class Thumbnails:
    """The contents of `neighbours.npz`.

    Attributes:
        embeddings: Unit vectors `[N, R]`.
        labels: `[N]`.
        jpegs: The bytes of all pictures, one after the other.
        ends: Where each picture ends in `jpegs`.
    """

    embeddings: np.ndarray
    labels: np.ndarray
    jpegs: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(
        cls, embeddings: np.ndarray, labels: np.ndarray, images: Iterable[np.ndarray]
    ) -> "Thumbnails":
        """Returns the thumbnails of uint8 images `[H, W, C]`."""
        jpegs = [jpeg(image) for image in images]
        joined, ends = np.frombuffer(b"".join(jpegs), np.uint8), np.cumsum(list(map(len, jpegs)))
        return cls(embeddings.astype(np.float16), labels, joined, ends)

    def nearest(self, embedding: np.ndarray, count: int) -> list[tuple[int, bytes]]:
        """Returns the label and the JPEG of the `count` nearest photos, the nearest first."""
        rows = np.argsort(-(self.embeddings @ np.asarray(embedding, np.float32)))[:count]
        starts = np.append(0, self.ends)
        return [(int(self.labels[i]), self.jpegs[starts[i] : self.ends[i]].tobytes()) for i in rows]

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically."""
        _FORMAT.write_npz(path, **vars(self))

    @classmethod
    def load(cls, path: files.StrPath) -> "Thumbnails":
        """Reads what `save` wrote, or raises `InputError`."""
        return _FORMAT.read_npz(path)


_FORMAT = Format(Thumbnails)


def jpeg(image: np.ndarray) -> bytes:
    """Returns uint8 `[H, W, C]` as a JPEG file."""
    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(file, "JPEG", quality=80)
    return file.getvalue()
