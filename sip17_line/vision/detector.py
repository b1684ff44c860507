"""Finds the parts in a frame with what was learnt of its scene, and says what it cannot explain."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
from PIL import Image

from sip17_core import files
from sip17_core.formats import Format, validated
from sip17_line.reasons import Code
from sip17_line.vision import crops, outlines
from sip17_line.vision.background import Background, strong
from sip17_line.vision.detections import Box, Detection, region_of, with_neighbours
from sip17_line.vision.network import Network
from sip17_line.vision.pictures import GRID, fitted, reduced
from sip17_line.vision.separating import Norms, separated

FORMAT = Format(
    dict[str, Any], migrations=[lambda old: {"format_1": old}, lambda old: {"format_2": old}]
)
LEAST_SIDE = 256  # However large the parts are, so that a small one is still seen.

_FAINTER = 0.1  # With no network, a part has this share of the strongest one's strength.
_CLUMP = 1.6  # Times the area of the largest taught part.


@dataclasses.dataclass(frozen=True, eq=False)
class Detector:
    """A learnt `Finder`. With no network it takes what stands out from the background for parts.

    Attributes:
        roi: The region to look at `[4]`, or `[0]` for the whole frame.
        size: The width and height of every frame `[2]`, or `[0]` if they differ.
        background: The region without parts, if the camera is fixed.
        network: Tells parts from belt.
        side: The region's longer side as the network sees it, in pixels.
        belt: The belt's usual RGB `[3]`.
        norms: What its parts are like.
        knows_all: Whether it has met all kinds, so that anything much larger is a clump.
        lane: A mask of the belt, in the background's pixels.
        strength: The least `Blob.strength` of what counts as unexplained.
        cut_edges: Whether parts are usually cut by the left, top, right and bottom edge `[4]`.
        examples: How many parts it has learnt from.
    """

    roi: np.ndarray
    size: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    background: Background | None = None
    network: Network | None = None
    side: int = LEAST_SIDE
    belt: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3))
    norms: Norms = dataclasses.field(default_factory=Norms)
    knows_all: bool = False
    lane: np.ndarray = dataclasses.field(default_factory=lambda: np.ones((1, 1), bool))
    strength: float = 0.0
    cut_edges: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(4, bool))
    examples: int = 0

    def __post_init__(self) -> None:
        fits = self.roi.shape in ((0,), (4,)) and self.size.shape in ((0,), (2,))
        if not fits or self.belt.shape != (3,) or self.cut_edges.shape != (4,):
            raise ValueError("'roi', 'size', 'belt' and 'cut_edges' do not fit")
        if self.background and self.lane.shape not in ((1, 1), self.background.pixels.shape[:2]):
            raise ValueError("'lane' and 'pixels' do not fit")

    @property
    def finds_parts(self) -> bool:
        """Whether it knows the scene. If not, the region is the part."""
        return bool(self.network or self.background)

    def find(self, frame: Image.Image) -> list[Detection]:
        """Returns the parts in an 8-bit frame, the largest first, and then what is unexplained.

        Past `MOST_PARTS`, one more box holds all the others, with the flaw `Code.TOO_MANY`.

        Raises:
            DataError: The frame is not of the size that the detector was made for.
        """
        region = region_of(frame, self.roi, self.size)
        if not self.finds_parts:
            return [Detection(region)]
        extent = region[2] - region[0], region[3] - region[1]
        pixels = reduced(frame, region, fitted(extent, self.side))
        if self._is_blind(pixels):
            return [Detection(region, Code.BLIND)]
        parts = sorted(self._parts(pixels), key=outlines.area, reverse=True)
        scale = np.divide(extent, pixels.shape[1::-1])
        most = _CLUMP * self.norms.largest * pixels[..., 0].size if self.knows_all else np.inf
        flaws = [Code.TOUCHING if outlines.area(part) > most else None for part in parts]
        strays = self._unexplained(pixels, parts)
        parts, flaws = parts + strays, flaws + [Code.UNEXPLAINED] * len(strays)
        found = []
        for outline, flaw in zip(parts, flaws, strict=True):
            cut = outlines.cut_edges(outline, pixels.shape, 1.5)
            edges = np.add(outlines.bounds(outline), (0, 0, 1, 1)) * (*scale, *scale)
            box = np.where(cut, region, np.rint(edges) + region[:2] * 2).astype(int)
            found.append(
                Detection(
                    box=tuple(box.tolist()),
                    flaw=flaw or (Code.CUT if (cut & ~self.cut_edges).any() else None),
                    is_cut=bool(cut.any()),
                    outline=np.rint(outlines.scaled(outline, scale) + region[:2]).astype(np.int32),
                )
            )
        return with_neighbours(found)

    def crop(self, frame: Image.Image, found: Detection, relight: bool = True) -> Image.Image:
        """Returns a part with a margin and no neighbour. Its network corrects the light."""
        if not self.finds_parts:
            return frame.crop(found.box)
        return crops.cut_out(frame, found, region_of(frame, self.roi, self.size))

    def looks_like_belt(self, frame: Image.Image, box: Box) -> bool:
        """Returns whether a box shows little that the scene's background does not."""
        if not self.background:
            return False
        region, size = region_of(frame, self.roi, self.size), self.background.size
        corners = (np.reshape(box, (2, 2)) - region[:2]) / np.subtract(region[2:], region[:2])
        place, _ = outlines.around(corners.clip(0, 1) * size, 0, size[::-1])
        differs = self.background.differs(reduced(frame, region, size))[place]
        return bool(np.count_nonzero(differs) <= 0.02 * differs.size)

    @property
    def key(self) -> str:
        """A hash of all that affects a crop."""
        digest = hashlib.sha256()
        for name, value in self._arrays().items():
            digest.update(f"{name}{np.shape(value)}".encode() + np.asarray(value).tobytes())
        return digest.hexdigest()

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically, which `finder.load` reads."""
        FORMAT.write_npz(path, **self._arrays())

    @classmethod
    def of(cls, path: files.StrPath, stored: dict[str, np.ndarray]) -> "Detector":
        """Returns the detector in a file's arrays, or raises `InputError`."""
        flat = {name: value if value.ndim else value.item() for name, value in stored.items()}
        nested = {"norms": flat, "background": flat if "pixels" in flat else None}
        detector = validated(path, flat | nested, cls)
        if "model" not in stored:
            return detector
        try:
            network = Network(stored["model"].tobytes())
            network(np.zeros((GRID, GRID, 3), np.uint8), None)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise files.damaged(path, "its network cannot be run") from error
        return dataclasses.replace(detector, network=network)

    def _arrays(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        own |= dataclasses.asdict(own.pop("norms"))
        if background := own.pop("background"):
            own |= {"pixels": background.pixels, "spread": background.spread}
        if network := own.pop("network"):
            own["model"] = np.frombuffer(network.model, np.uint8)
        return own

    def _is_blind(self, pixels: np.ndarray) -> bool:
        usual = self.background or Background.exact(np.full((8, 8, 3), self.belt, np.uint8))
        return usual.is_hidden(pixels)

    def _parts(self, pixels: np.ndarray) -> list[np.ndarray]:
        if self.network:
            least = self.norms.smallest * pixels[..., 0].size
            return [
                part
                for part in separated(self.network(pixels, self.background), pixels, self.norms)
                if self._is_on_belt(part, pixels)
                or (
                    outlines.area(part) > 0.5 * least
                    and not outlines.cut_edges(part, pixels.shape, 1.5).any()
                )
            ]
        assert self.background
        scale = np.divide(pixels.shape[1::-1], self.background.size)
        blobs = strong(self.background.blobs(pixels), share=_FAINTER)
        return [outlines.scaled(blob.outline, scale) for blob in blobs]

    def _is_on_belt(self, outline: np.ndarray, pixels: np.ndarray) -> bool:
        """Returns whether its middle is. A reflection in a rail may reach the belt's side too."""
        middle = outline.mean(axis=0) / pixels.shape[1::-1]
        x, y = (middle * self.lane.shape[::-1]).clip(0).astype(int)
        return bool(self.lane[y, x])

    def _unexplained(self, pixels: np.ndarray, parts: list[np.ndarray]) -> list[np.ndarray]:
        """Returns what stands out from the background as a part does, and is none of these."""
        if not (self.network and self.background):
            return []
        scale = np.divide(self.background.size, pixels.shape[1::-1])
        known = [outlines.scaled(part, scale) for part in parts]
        strays = self.background.strays(pixels, known, self.lane)
        found = [outlines.scaled(b.outline, 1 / scale) for b in strong(strays, self.strength, 1)]
        return [outline for outline in found if self._is_on_belt(outline, pixels)]
