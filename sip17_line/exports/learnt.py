"""`learnt.npz`: which photos a fit learnt from, and what its network gave on the fitting PC."""

import dataclasses
import hashlib
from collections.abc import Iterable

import numpy as np

from sip17_core import files
from sip17_core.errors import InputError
from sip17_core.formats import Format
from sip17_line.exports.manifest import FITTED_SCORE
from sip17_line.exports.networks import Network, Outputs

# Runtimes round 8-bit arithmetic differently, which moves a score by up to about half of this.
SCORE_TOLERANCE = 0.3


@dataclasses.dataclass(frozen=True, eq=False)
class Learnt:
    """The contents of `learnt.npz`.

    Attributes:
        digests: Of each training photo's input, uint64 `[N]`.
        vector: One input, uint8 `[H, W, C]`.
        score: Its score.
    """

    digests: np.ndarray
    vector: np.ndarray
    score: np.ndarray

    @classmethod
    def of(cls, train: Iterable[np.ndarray], vector: np.ndarray, outputs: Outputs) -> "Learnt":
        """Returns the record for the training images, and for one image and its outputs."""
        digests = np.array([_digest(image) for image in train], np.uint64)
        return cls(digests, vector, outputs.scores(FITTED_SCORE))

    def holds(self, pixels: np.ndarray) -> bool:
        """Returns whether an input is a training photo's."""
        return _digest(pixels) in self.digests

    def check(self, network: Network, path: files.StrPath) -> None:
        """Raises `InputError` if this PC runs the network otherwise than the one that fitted it."""
        found, stored = network(self.vector).scores(FITTED_SCORE).item(), self.score.item()
        if not abs(found - stored) <= SCORE_TOLERANCE:
            raise InputError(
                f"{path} gives its test image a score of {found:.2f} on this PC and {stored:.2f} "
                "where it was made, so its threshold does not hold; upgrade onnxruntime, or fit "
                "on this PC."
            )

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically."""
        _FORMAT.write_npz(path, **vars(self))

    @classmethod
    def load(cls, path: files.StrPath) -> "Learnt":
        """Reads what `save` wrote, or raises `InputError`."""
        return _FORMAT.read_npz(path)


_FORMAT = Format(Learnt)


def _digest(pixels: np.ndarray) -> np.uint64:
    return np.frombuffer(hashlib.sha256(pixels.tobytes()).digest(), "<u8")[0]
