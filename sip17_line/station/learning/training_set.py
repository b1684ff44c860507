"""All that the station knows, as the folder that an update fits and that a download holds."""

import contextlib
import dataclasses
import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from PIL import Image

from sip17_line.fitting import examples as table
from sip17_line.fitting.examples.gathering import reviewed_rows
from sip17_line.station.learning.scene import View
from sip17_line.station.learning.sources import Sources
from sip17_line.station.store.examples import NAMED, OF_THE_SCENE, Example, Origin
from sip17_line.station.store.store import Store
from sip17_line.vision.detections import Box
from sip17_tfds.layouts.walking import is_junk

File = tuple[str, bytes]

# What some file system refuses or drops, what hides a folder, and the escape itself.
_UNSAFE = re.compile(r'[\x00-\x1f\\/:*?"<>|%]|^[. ~]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MOST_NAME_BYTES = 120
_ORIGINS = {
    Origin.TAUGHT: table.Origin.TAUGHT,
    Origin.NORMAL: table.Origin.TAUGHT,
    Origin.REVIEWED: table.Origin.REVIEWED,
    Origin.AUDITED: table.Origin.AUDITED,
}


@dataclasses.dataclass(frozen=True)
class Look:
    """What Teach knows of the pictures.

    Attributes:
        view: As a person has set it.
        are_frames: Whether the parts have to be found in them.
        recent: The newest parts, whatever they are, each with its box. CAD files want them.
    """

    view: View
    are_frames: bool
    recent: Iterable[tuple[bytes, Box | None]]


class TrainingSet:
    """Each class stands under its own name, also one that is merged, so no photo changes its class.

    Attributes:
        class_ids: The class that each label of the fit will stand for.
        decisions: The id of each labelled file that `files` has given.
    """

    def __init__(
        self, store: Store, sources: Sources, look: Look, more: Iterable[Example] = ()
    ) -> None:
        """`more` joins the stored examples."""
        self._store, self._sources, self._look, self._more = store, sources, look, [*more]
        own_name = sources.setup.classes.own_name
        self._labels = {own: own_name(own) for own in sorted(sources.trained())}
        self.class_ids = {label: own for own, label in self._labels.items()}
        self.decisions: dict[str, int] = {}

    def files(self) -> Iterator[File]:
        """Yields each file's path and contents. The table comes last, and says what each is."""
        rows = self._table()
        seen: set[tuple[bytes, Box | None]] = set()
        yield from self._parts(rows, seen)
        yield from self._inherited(rows, seen)
        yield from self._scene(rows)
        for class_id, ending in self._sources.meshes.items():
            if (label := self._labels.get(class_id)) and (
                data := self._store.examples.mesh(class_id)
            ):
                rows.meshes[label] = f"cad/{class_id}/{folder_name(label)}{ending}"
                yield rows.meshes[label], data
        given = self._sources.given
        if rows.meshes or (given and given.request and given.request.options.cad):
            for number, (data, box) in enumerate(self._look.recent):
                rows.unlabelled.append((f"unlabelled/{number}.{extension(data)}", box))
                yield rows.unlabelled[-1][0], data
        stated = {"format_version": table.FORMAT.version} | msgspec.to_builtins(rows)
        yield table.TABLE, msgspec.json.format(msgspec.json.encode(stated))

    def write(self, folder: Path) -> None:
        """Writes the files."""
        for name, data in self.files():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def _table(self) -> table.Examples:
        sources, view = self._sources, self._look.view
        named = sources.given.photo_classes(sources.setup.classes) if sources.given else {}
        classes, live = sources.setup.classes, sources.setup.live
        renamed = {
            n: None if classes.head(c).retired else classes.own_name(c) for n, c in named.items()
        }
        scale, limits = None, None
        if live and (scale := live.model.manifest.pixels_per_mm):
            by_class = {live.class_ids[k]: v for k, v in live.model.manifest.limits.items()}
            limits = {self._labels[k]: v for k, v in by_class.items() if k in self._labels}
        return table.Examples(
            [],
            renamed={name: label for name, label in renamed.items() if name != label},
            frames=self._look.are_frames,
            roi=view.region,
            inspect=view.inspect,
            pixels_per_mm=scale,
            limits=limits,
        )

    def _parts(self, rows: table.Examples, seen: set[tuple[bytes, Box | None]]) -> Iterator[File]:
        """Of a photo that was sent twice, the later answer counts."""
        stored = self._store.examples.of(*NAMED)
        examples = {example.id: example for example in (*self._more, *stored)}.values()
        files: dict[tuple[int, int | None], str] = {}
        for one in sorted(examples, key=lambda one: (one.time, one.id), reverse=True):
            if not (data := self._store.examples.image(one)):
                continue
            label, key = (
                self._labels.get(one.class_id or 0),
                (hashlib.sha256(data).digest(), one.box),
            )
            is_repeat = key in seen
            seen.add(key)
            if is_repeat or (one.class_id and not label):
                continue
            name = f"{_folder(one, label)}/{one.id}"
            name += "@{},{},{},{}".format(*one.box) if one.box else ""
            name = f"{name}.{extension(data)}"
            # A handful that was taught shares one frame.
            if (
                one.origin != Origin.TAUGHT
                or files.setdefault((one.image, one.class_id), name) == name
            ):
                self.decisions |= {} if one.origin == Origin.TAUGHT else {name: one.id}
                yield name, data
            else:
                name = files[one.image, one.class_id]
            if label:
                is_damaged = one.answer == "damaged"
                known = (name, label, _ORIGINS[one.origin], one.box, one.time / 1000, is_damaged)
                rows.examples.append(table.Example(*known))
        rows.examples.reverse()

    def _inherited(
        self, rows: table.Examples, seen: set[tuple[bytes, Box | None]]
    ) -> Iterator[File]:
        """The folder replaces the given export's `--reviewed_dir`, so it holds that too."""
        given = self._sources.given
        if not (given and given.request and (folder := given.request.options.reviewed_dir)):
            return
        for number, row in enumerate(reviewed_rows(Path(folder))):
            label = self._labels.get(given.row.classes.get(row.label, 0))
            with contextlib.suppress(OSError):
                data = Path(folder, row.file).read_bytes()
                if label and (hashlib.sha256(data).digest(), row.box) not in seen:
                    name = f"given/{folder_name(label)}/{number}.{extension(data)}"
                    rows.examples.append(dataclasses.replace(row, file=name, label=label))
                    yield name, data

    def _scene(self, rows: table.Examples) -> Iterator[File]:
        for one in self._store.examples.of(*OF_THE_SCENE):
            if not (data := self._store.examples.image(one)):
                continue
            name = f".{one.origin}/{one.id}.{extension(data)}"
            if one.box:
                rows.marks.append(table.Mark(name, one.box, one.answer == "class"))
            else:
                (rows.scene if one.origin == Origin.SCENE else rows.background).append(name)
            yield name, data


def _folder(example: Example, label: str | None) -> str:
    if not label:
        return "ood/not_ours"
    split = "validation" if example.origin == Origin.AUDITED else "train"
    return f"{'damaged' if example.answer == 'damaged' else split}/{folder_name(label)}"


def folder_name(label: str) -> str:
    """Returns a folder that any system takes, and in which a person can recognise a class."""
    name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", label)
    if len(name.encode()) > _MOST_NAME_BYTES:
        return f"{name.encode()[:_MOST_NAME_BYTES].decode(errors='ignore')}~"
    is_reserved = _DEVICE.fullmatch(name) or is_junk(name)
    return f"%{ord(name[0]):02X}{name[1:]}" if is_reserved else name


def extension(data: bytes) -> str:
    """Returns the ending that suits an image file's contents."""
    try:
        with Image.open(io.BytesIO(data)) as picture:
            kind = (picture.format or "").lower()
    except Exception:  # The decoder goes by the contents, and says what is wrong with them.
        return "tif"
    return {"jpeg": "jpg", "mpo": "jpg"}.get(kind, kind)
