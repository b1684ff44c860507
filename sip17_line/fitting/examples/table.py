"""Photos that people have named, as a folder that a fit reads without guessing from any name.

A station writes one for each update and each download. `examples.json` says what each file shows,
so a class may be called anything, and the files' own names mean nothing.
"""

import dataclasses
import enum
from pathlib import Path
from typing import Annotated

import msgspec

from sip17_core import files
from sip17_core.formats import Format
from sip17_line.exports.limits import Limits
from sip17_line.vision.detections import Box

TABLE = "examples.json"

_Positive = Annotated[float, msgspec.Meta(gt=0)]


class Origin(enum.StrEnum):
    """How an example was picked, which decides what it may be used for."""

    TAUGHT = "taught"  # Parts as they came. They train, and set a threshold out of fold.
    REVIEWED = "reviewed"  # Mostly rejects, so they only train.
    AUDITED = "audited"  # Drawn at random from the line, and kept for validation.


@dataclasses.dataclass(frozen=True)
class Example:
    """One part of a known class.

    Attributes:
        file: Relative to the folder, like every path in the table.
        label: Its class.
        origin: How it was picked.
        box: The part, if the file is a whole frame.
        time: When it was photographed, in seconds since 1970. The examples of a class that share
            it are views of one part.
        damaged: Whether a person found it damaged. Such a part never trains, whatever its origin.
        length_mm: Its longer side, if that was measured. It gives the camera's scale.
    """

    file: str
    label: str
    origin: Origin
    box: Box | None = None
    time: float | None = None
    damaged: bool = False
    length_mm: _Positive | None = None


@dataclasses.dataclass(frozen=True)
class Mark:
    """A box in a frame, round one part of any class or else round a piece of belt."""

    file: str
    box: Box
    is_part: bool = True


@dataclasses.dataclass(frozen=True)
class Examples:
    """The contents of `examples.json`.

    Attributes:
        examples: They are the fit's photos, or join them.
        renamed: For a class of the photos that they join, the name to give it. With None it
            becomes an unknown part.
        meshes: The CAD file of each class that has one. It replaces any other of that class.
        unlabelled: Parts of the line that nobody has named, each with its box, for `meshes`.
        frames: Whether the files are whole frames.
        background: Frames of the empty belt.
        roi: Where to look, in place of the fit's own region.
        marks: Boxes that only teach the detector.
        scene: Frames that nobody has labelled, for the detector.
        inspect: Whether to look for damage, in place of the fit's own option.
        pixels_per_mm: The camera's scale, likewise.
        limits: The lengths and widths that each class may have, likewise.
    """

    examples: list[Example]
    renamed: dict[str, str | None] = dataclasses.field(default_factory=dict)
    meshes: dict[str, str] = dataclasses.field(default_factory=dict)
    unlabelled: list[tuple[str, Box | None]] = dataclasses.field(default_factory=list)
    frames: bool = False
    background: list[str] = dataclasses.field(default_factory=list)
    roi: Box | None = None
    marks: list[Mark] = dataclasses.field(default_factory=list)
    scene: list[str] = dataclasses.field(default_factory=list)
    inspect: bool | None = None
    pixels_per_mm: _Positive | None = None
    limits: dict[str, Limits] | None = None


FORMAT = Format(Examples)


def table_in(folder: files.StrPath | None) -> Examples | None:
    """Returns a folder's table, if it has one, or raises `InputError` if that is damaged."""
    if not (folder and Path(folder, TABLE).is_file()):
        return None
    return FORMAT.read_json(Path(folder, TABLE))
