"""The exports that the station holds, and which of them is live."""

import contextlib
import functools
import re
import shutil
import sqlite3
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sip17_core import files
from sip17_core.errors import InputError, Sip17Error
from sip17_line.exports.classifier import export_folder
from sip17_line.exports.manifest import MANIFEST, Manifest
from sip17_line.station.database import Database
from sip17_line.station.log import now
from sip17_line.station.model import Model
from sip17_line.station.refusal import Refusal
from sip17_line.station.schemas import Comparison

FOLDER = "models"

_MAX_UNPACKED_BYTES = 2**31
_NEEDED = re.compile(r"[a-z_]+\.[a-z]+")  # An export's own files, without its folders.
_FROM_OUTSIDE = ("start", "upload")


class Versions:
    """Keeps its own copy of each export, so that a rollback never depends on another folder.

    Of a deleted version the number and `export.json` stay, since the log refers to them.

    Attributes:
        current: The model that decides, if there is one. A frame keeps the one that it began with.
        stand_in: Why `current` is not the model that people chose, if it is not.
    """

    def __init__(
        self, database: Database, state_dir: Path, model_dir: Path | None, most: int
    ) -> None:
        """Puts `model_dir` live, unless the last start named it too: then people's choice holds."""
        self._database, self._folder, self._most = database, state_dir / FOLDER, most
        self._lock, self.stand_in = threading.RLock(), ""
        self._damage: dict[str, str] = {}
        self.scratch = state_dir / "scratch"
        shutil.rmtree(self.scratch, ignore_errors=True)
        for folder in (self._folder, self.scratch):
            folder.mkdir(exist_ok=True)
        self._manifest = functools.lru_cache(100)(lambda id_: Manifest.load(self._folder / id_))
        listed = {row["id"] for row in self.rows()}
        switches = database.rows("SELECT * FROM switches ORDER BY rowid DESC")
        if database.damage:  # Which model is to decide is then not known.
            raise InputError(f"{database.damage}; restore {database.path} from a backup.")
        for orphan in {path.name for path in self._folder.iterdir()} - listed:
            shutil.rmtree(self._folder / orphan, ignore_errors=True)
        self.current = given = self.add(model_dir, "start") if model_dir else None
        started = next((row["model"] for row in switches if row["cause"] == "start"), None)
        if given and started != given.id:
            self._switch(given, "start")
        elif switches and (last := switches[0]["model"]) != self.live_id:
            try:
                self.current = self.load(last)
            except Refusal as error:
                self.stand_in = str(error)

    @property
    def live(self) -> Model:
        """`current`, for what is refused without a model."""
        if not self.current:
            raise Refusal(409, "There is no model yet; teach the parts, or upload an export.")
        return self.current

    @property
    def live_id(self) -> str | None:
        """The id of `current`."""
        return self.current.id if self.current else None

    @property
    def class_names(self) -> Sequence[str]:
        """The classes of `current`."""
        return self.current.manifest.class_names if self.current else []

    def rows(self) -> Sequence[sqlite3.Row]:
        """Returns the rows of the table `models`, the newest first."""
        return self._database.rows("SELECT * FROM models ORDER BY number DESC")

    def number(self, model: str) -> int:
        """Returns a model's version, or refuses an id that the station does not hold."""
        query = "SELECT number FROM models WHERE id = ? AND NOT deleted"
        if not (found := self._database.value(query, model)):
            raise Refusal(404, f"The station holds no model {model!r:.40}; /v1/models lists them.")
        return found

    def manifest(self, model: str) -> Manifest | None:
        """Returns a version's manifest, if it can still be read."""
        if (live := self.current) and model == live.id:
            return live.manifest
        with contextlib.suppress(InputError):
            return self._manifest(model)
        return None

    def damage(self, model: str) -> str | None:
        """Returns why a version cannot go live, as far as that shows without loading it."""
        manifest = self.manifest(model)
        names = [MANIFEST, *own_files(manifest)] if manifest else [MANIFEST]
        if missing := [name for name in names if not (self._folder / model / name).exists()]:
            return f"Its file {missing[0]} is missing."
        return self._damage.get(model) if manifest else f"Its {MANIFEST} is damaged."

    def load(self, model: str) -> Model:
        """Opens a version, or marks it as damaged and refuses."""
        number = self.number(model)
        try:
            return Model(self._folder / model, number)
        except Sip17Error as error:
            self._damage[model] = str(error)
            raise Refusal(409, f"Version {number} is damaged: {error}") from error

    def add(self, export: Path, origin: str, comparison: Comparison | None = None) -> Model:
        """Tries and copies an export, which does not go live. It returns the model."""
        model = Model(export_folder(export))
        manifest, source, copy = model.manifest, model.classifier.folder, self._folder / model.id
        manifest.verify(source, *own_files(manifest))
        with self._lock:
            try:
                Manifest.load(copy).verify(copy, *own_files(manifest))
            except InputError:  # Not there yet, half copied, or damaged.
                for name in (*own_files(manifest), MANIFEST):
                    with (source / name).open("rb") as old, files.atomic_write(copy / name) as new:
                        shutil.copyfileobj(old, new)
            self._damage.pop(model.id, None)
            if model.id not in [row["id"] for row in self.rows() if not row["deleted"]]:
                with self._database.write(flush=True) as store:
                    store.execute(
                        "INSERT INTO models VALUES (NULL, ?, ?, ?, NULL, 0) "
                        "ON CONFLICT (id) DO UPDATE SET deleted = 0",
                        (model.id, now(), origin),
                    )
                    _compared(store, model.id, comparison)
                if origin != "start":
                    self._make_room(model.id)
            elif comparison:
                self.keep_comparison(model.id, comparison)
            model.classifier.folder, model.number = copy, self.number(model.id)
        return model

    def add_zip(self, archive: Path) -> Model:
        """Adds the one export in a zip file, at any depth."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as unpacked:
            try:
                _unpack(archive, Path(unpacked))
                return self.add(Path(unpacked), "upload")
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                raise Refusal(422, f"The zip cannot be read ({error}); zip the export.") from error
            except Sip17Error as error:
                raise Refusal(422, str(error).replace(unpacked, "export")) from error

    def activate(self, model: str, seen: str | None = None) -> None:
        """Loads a version beside the live one, and then swaps the two in one step.

        Args:
            model: The version's id.
            seen: The model that the person saw live. If another is by now, it refuses.
        """
        with self._lock:
            if model == self.live_id and not self.stand_in:
                return
            if self.current and seen not in (None, self.live_id):
                raise Refusal(409, f"Version {self.live.number} has gone live since. Look again.")
            self._switch(self.load(model), "person")

    def delete(self, model: str) -> None:
        """Removes a version's files."""
        with self._lock:
            if model == self.live_id:
                raise Refusal(409, "That version is live; put another one live first.")
            if model not in [row["id"] for row in self.rows()]:
                self.number(model)
            with self._database.write(flush=True) as store:
                store.execute("UPDATE models SET deleted = 1 WHERE id = ?", (model,))
            for path in (self._folder / model).glob("*"):
                if path.name != MANIFEST:
                    path.unlink()

    def previous(self) -> str | None:
        """Returns the model that was live before this one, of those that are still held."""
        return self._database.value(
            "SELECT model FROM switches s CROSS JOIN models ON id = model "
            "WHERE model != ? AND NOT deleted ORDER BY s.rowid DESC LIMIT 1",
            self.live_id,
        )

    def source(self) -> Manifest | None:
        """Returns the export from outside on whose photos the updates build, if any.

        Of those that led to the live version, it is the last whose photos are on this PC, or else
        the last of all. One that was rolled back has led to nothing.
        """
        found = [manifest for id_ in self._forebears() if (manifest := self.manifest(id_))]
        here = [m for m in found if (place := made_from(m)) and Path(place).exists()]
        return next(iter(here or found), None)

    def keep_comparison(self, model: str, comparison: Comparison) -> None:
        """Stores how a version did beside the live one."""
        with self._database.write() as store:
            _compared(store, model, comparison)

    def _forebears(self) -> list[str]:
        """Returns the exports from outside that led to the live version, the last first."""
        rows = self._database.rows(
            "SELECT model, origin, s.time, m.time FROM switches s JOIN models m ON id = model "
            "ORDER BY s.rowid"
        )
        found: dict[str, list[str]] = {}
        for i, (model, origin, _, added) in enumerate(rows):
            if model not in found:
                own = [model] if origin in _FROM_OUTSIDE else []
                # An export follows the version that it replaced, an update the one it was made on.
                before = [row for row in rows[:i] if own or row[2] <= added] or rows[:i]
                found[model] = own + (found[before[-1][0]] if before else [])
        return found.get(self.live_id or rows[-1][0], []) if rows else []

    def _make_room(self, added: str) -> None:
        needed = {added, self.live_id, self.previous()}
        spare = [row["id"] for row in self.rows() if not row["deleted"] and row["id"] not in needed]
        for model in spare[max(self._most - len(needed - {None}), 0) :]:
            self.delete(model)

    def _switch(self, model: Model, cause: str) -> None:
        with self._database.write(flush=True) as store:
            store.execute("INSERT INTO switches VALUES (?, ?, ?)", (now(), model.id, cause))
        self.current, self.stand_in = model, ""


def made_from(manifest: Manifest) -> str | None:
    """Returns where an export's training photos were, or without any its CAD files."""
    request = manifest.request()
    return request and (request.photos or request.options.cad)


def own_files(manifest: Manifest) -> list[str]:
    """Returns the files of an export that the station needs, apart from its manifest."""
    return list(filter(_NEEDED.fullmatch, manifest.sha256))


def _compared(store: sqlite3.Connection, model: str, comparison: Comparison | None) -> None:
    text = comparison and comparison.model_dump_json()
    store.execute("UPDATE models SET comparison = ? WHERE id = ?", (text, model))


def _unpack(archive: Path, folder: Path) -> None:
    """Writes the files that lie beside `export.json`. No name in the zip chooses a folder."""
    with zipfile.ZipFile(archive) as opened:
        members = {PurePosixPath(m.filename.replace("\\", "/")): m for m in opened.infolist()}
        homes = [path.parent for path in members if path.name == MANIFEST]
        if len(homes) != 1:
            raise Refusal(422, f"The zip holds {len(homes)} exports; zip one export's folder.")
        wanted = {
            path.name: member
            for path, member in members.items()
            if path.parent == homes[0] and _NEEDED.fullmatch(path.name) and not member.is_dir()
        }
        if len(wanted) > 100 or sum(m.file_size for m in wanted.values()) > _MAX_UNPACKED_BYTES:
            raise Refusal(422, "The zip unpacks to over 2 GiB or 100 files; zip the export alone.")
        for name, member in wanted.items():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Refusal(422, f"{name} is packed in a rare way; use the usual Deflate.")
            with opened.open(member) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
