"""What an update can learn each class from: an export's own photos, examples, or a CAD file."""

import collections
import dataclasses
from pathlib import Path

from sip17_line.exports.manifest import Manifest
from sip17_line.exports.request import Request
from sip17_line.station.core.classes import Class, Classes
from sip17_line.station.store.examples import Origin
from sip17_line.station.store.store import Store
from sip17_line.station.store.versions import Row

LEAST = 3  # Pictures of a part that has nothing else, for it to be fitted at all.


@dataclasses.dataclass(frozen=True)
class Given:
    """An export from outside, and the fit that would make it again, if that is known."""

    row: Row
    manifest: Manifest
    request: Request | None

    @property
    def place(self) -> str | None:
        """Where its photos should be, or without any its CAD files."""
        return (self.request.photos or self.request.options.cad) if self.request else None

    @property
    def is_here(self) -> bool:
        """Whether they are."""
        return bool(self.place) and Path(self.place or "").exists()

    def photo_classes(self, classes: Classes) -> dict[str, int]:
        """Returns the class that each name among its photos stands for."""
        renamed, own = self.manifest.source.renamed, self.row.classes
        found = {name: number for name, number in own.items() if name not in renamed.values()}
        for name, label in renamed.items():
            left_out = classes.find(name)
            if number := own.get(label) if label else left_out and left_out.id:
                found[name] = number
        return found


class Sources:
    """A station's, as of one moment.

    Attributes:
        setup: The classes, and the live version.
        given: The export on whose photos updates build. Of those from outside that led to the live
            version, it is the last whose photos are on this PC, or else the last of all.
        taught: How many pictures each class has from Teach.
        labelled: How many from labels.
        meshes: The ending of each class's CAD file.
        brought: The classes of all the exports from outside that led to the live version.
        fitted_at: When the live model came, whatever limits it has been given since.
    """

    def __init__(self, store: Store, photos: str | None) -> None:
        """`photos` says where the given export's are, if they have moved."""
        counts, self.meshes = store.examples.counts(), store.examples.meshes()
        self.setup, found = store.setups.current, []
        self.taught, self.labelled = collections.Counter[int](), collections.Counter[int]()
        for (class_id, origin), count in counts.items():
            (self.taught if origin == Origin.TAUGHT else self.labelled)[class_id] += count
        lineage = store.versions.lineage(self.setup.live_id or store.versions.chosen())
        self.fitted_at = next((row.time for row in lineage if row.origin != "limits"), 0)
        for row in lineage:
            if row.origin in ("start", "upload") and (manifest := store.exports.manifest(row.id)):
                found.append(Given(row, manifest, manifest.request(photos)))
        self.brought = {own for each in found for own in each.row.classes.values()}
        self.given = next(iter([each for each in found if each.is_here] or found), None)

    @property
    def live(self) -> set[int]:
        """The classes that the live model knows."""
        return set(self.setup.live.class_ids.values()) if self.setup.live else set()

    @property
    def in_photos(self) -> set[int]:
        """The classes of the given export."""
        return set(self.given.photo_classes(self.setup.classes).values()) if self.given else set()

    @property
    def in_use(self) -> set[int]:
        """The classes that a model or an update could know, also retired ones."""
        return {*self.live, *self.in_photos, *self.taught, *self.labelled, *self.meshes}

    @property
    def is_taught_alone(self) -> bool:
        """Whether no export was given, or its photos are gone and all of it was taught anew."""
        if not self.given or self.given.is_here:
            return not self.given
        listed = self.setup.classes.listed
        taught = [own for own, count in self.taught.items() if count >= LEAST]
        return {*listed(self.in_photos)} <= {*listed([*taught, *self.meshes])}

    def listed(self) -> list[Class]:
        """Returns the classes that people can choose from."""
        return self.setup.classes.listed(self.in_use)

    def trained(self) -> set[int]:
        """Returns the classes that an update would know."""
        enough = {own for own, count in (self.taught + self.labelled).items() if count >= LEAST}
        found = enough.union(self.meshes, () if self.is_taught_alone else self.in_photos)
        return {own for own in found if not self.setup.classes.head(own).retired}

    def obstacle(self) -> str | None:
        """Returns why no update can run here, and the way around it."""
        given = self.given
        around = "Download the labelled photos, run sip17 fit elsewhere, and upload its export."
        if given and not (given.is_here or self.is_taught_alone):
            if not given.place:
                return (
                    f"The station does not know the training photos, which --photos names. {around}"
                )
            return f"The training photos are not at {given.place}; give --photos. {around}"
        if not self.trained():
            return f"Teach a part with {LEAST} pictures or more, or upload an export."
        return None
