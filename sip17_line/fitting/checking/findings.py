"""Reads a data set as training would, and keeps all that there is to say about it."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sip17_line.exports.records import Concern
from sip17_line.exports.request import Options
from sip17_line.fitting.checking.suspects import Suspect
from sip17_line.fitting.examples.framed import Framed
from sip17_line.fitting.examples.photos import Photos
from sip17_tfds import Source, Splits, reading, summary
from sip17_tfds.catalog import Item, printable
from sip17_tfds.source import AUTO_CANVAS
from sip17_tfds.splits import SPLITS
from sip17_tfds.splitting import preparing

if TYPE_CHECKING:
    from sip17_line.fitting.checking.meshes import Meshes

_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Findings:
    """What a check found. Images go by their ids.

    Attributes:
        data: The splits that training would get.
        notes: What was left out and why, and every other warning that training would give.
        damaged: Why each unreadable image is so.
        copies: The images of each photo that is there more than once.
        conflicts: The pairs that show one photo under two labels.
        suspects: The images that look mislabelled, or None if no backbone was asked.
        framed: The frames that the images are cut from, if they are.
        meshes: What was found of the CAD files, if any were given.
        is_belt: Whether many images look like belt, so that their labels cannot be judged.
    """

    data: Splits
    notes: Sequence[str]
    damaged: Mapping[str, str]
    copies: Sequence[Sequence[Item]]
    conflicts: Sequence[tuple[Item, Item]]
    suspects: Sequence[Suspect] | None = None
    framed: Framed | None = None
    meshes: "Meshes | None" = None
    is_belt: bool = False

    def images(self) -> dict[str, np.ndarray]:
        """Returns each image as the network gets it."""
        splits = [getattr(self.data, name) for name in SPLITS]
        return {str(i): image for s in splits for i, image in zip(s.ids, s.images, strict=True)}

    def text(self) -> str:
        """Returns the findings for a terminal. The page has all of what this cuts short."""
        pairs = [f"{a.id!r} ({a.part}) and {b.id!r} ({b.part})" for a, b in self.conflicts]
        copies = [", ".join(f"{i.id!r} ({i.split})" for i in same[:4]) for same in self.copies]
        sections = [
            summary.describe(self.data, most=None),
            _section("Left out, and other warnings", self.notes, len(self.notes)),
            _section("Unreadable", [f"{i!r}: {reason}" for i, reason in self.damaged.items()]),
            _section("Photos with copies", copies) or "No photo has a copy.",
            _section("One photo under two labels", pairs, 20),
        ]
        if self.meshes:
            has_photos = any(len(getattr(self.data, name)) for name in SPLITS)
            sections = [self.meshes.text(), *(sections if has_photos else sections[1:3])]
        if self.suspects is not None:
            lines = [
                f"{s.id!r} is labelled {s.label!r} and looks like {s.guess!r} ({s.confidence:.0%})"
                for s in self.suspects
            ]
            sections.append(_section("May be mislabelled", lines, 20) or "No label looks wrong.")
        return "\n\n".join(filter(None, sections))


def examine(source: Source, options: Options) -> Findings:
    """Returns the findings. An unreadable image is one of them, and stops nothing.

    Raises:
        DataError: If training would refuse the data for any other reason.
    """
    source = dataclasses.replace(source, skip_damaged=True)
    with reading.held_warnings() as notes:
        photos = Photos(source, options)
        catalog, source = photos.catalog, reading.resolve(photos.source)
        if (options.backbone or options.cad) and source.canvas == AUTO_CANVAS:  # As a fit has it.
            source = dataclasses.replace(source, canvas=photos.canvases()[0])
        unlabelled = (
            preparing.prepare(photos.unlabelled, source, carve=False).damaged
            if options.unlabelled
            else {}
        )
        prepared = preparing.prepare(catalog, source, carve=not (photos.framed or options.cad))
        splits = {name: prepared.split(name, catalog.class_names) for name in SPLITS}
        data = reading.assemble(catalog, prepared.source, splits, prepared.warnings)
    data, meshes = photos.with_all_classes(data), None
    notices = [*photos.warnings(data.pixel_scale)]
    notes += [notice.text for notice in notices]
    if photos.renders:
        from sip17_line.fitting.checking.meshes import Meshes

        meshes = Meshes.of(photos.renders, data, options.backbone, source.cache_dir)
        notes += meshes.twins
    families = collections.defaultdict(list)
    for item, family in zip(prepared.items, prepared.families(), strict=True):
        families[family].append(item)
    return Findings(
        data,
        [note for note in notes if note not in prepared.faults],
        {
            printable(name): reason
            for name, reason in sorted({**prepared.damaged, **unlabelled}.items())
        },
        [same for same in families.values() if len(same) > 1],
        preparing.conflicts(prepared.items, prepared.pairs),
        framed=photos.framed,
        meshes=meshes,
        is_belt=any(notice.code == Concern.BELT for notice in notices),
    )


def _section(title: str, lines: Sequence[str], most: int = _SHOWN) -> str:
    more = [f"and {len(lines) - most} more, which the page and the table list"] * (
        len(lines) > most
    )
    body = "".join(f"\n  {line}" for line in [*lines[:most], *more])
    return f"{title} ({len(lines)}):{body}" if lines else ""
