"""The exports that the station holds, and which of them is live."""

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

from metrics.errors import InputError, Sip17Error
from metrics.storage import files
from sip17_line.exports.classifier import export_folder
from sip17_line.exports.manifest import MANIFEST, Manifest
from sip17_line.station.database import Database
from sip17_line.station.log import now
from sip17_line.station.model import Model
from sip17_line.station.refusal import Refusal
from sip17_line.station.schemas import Comparison

_MAX_UNPACKED_BYTES = 2**31
_NEEDED = re.compile(r"[a-z_]+\.[a-z]+")  # An export's own files, without its folders.


class Versions:
    """Keeps its own copy of each export, so that a rollback never depends on another folder.

    Attributes:
        live: The model that decides. A request keeps the one that it began with.
    """

    def __init__(self, database: Database, state_dir: Path, model_dir: Path) -> None:
        """Puts `model_dir` live, unless the last start named it too: then people's choice holds."""
        self._database, self._folder = database, state_dir / "models"
        self._lock = threading.RLock()
        self.scratch = state_dir / "scratch"
        shutil.rmtree(self.scratch, ignore_errors=True)
        for folder in (self._folder, self.scratch):
            folder.mkdir(exist_ok=True)
        self.manifest = functools.cache(lambda model: Manifest.load(self._folder / model))
        given = self.add(model_dir, "start")
        switches = database.rows("SELECT * FROM switches ORDER BY rowid DESC")
        started = next((row["model"] for row in switches if row["cause"] == "start"), None)
        if started != given.id:
            self._switch(given, "start")
        else:
            last = switches[0]["model"]
            self.live = given if last == given.id else self.load(last)

    def rows(self) -> Sequence[sqlite3.Row]:
        """Returns the rows of the table `models`, the newest first."""
        return self._database.rows("SELECT * FROM models ORDER BY number DESC")

    def number(self, model: str) -> int:
        """Returns a model's version, or refuses an id that the station does not hold."""
        found = self._database.rows("SELECT number FROM models WHERE id = ?", model)
        if not found:
            raise Refusal(404, f"The station holds no model {model!r:.40}; /v1/models lists them.")
        return found[0][0]

    def load(self, model: str) -> Model:
        """Opens a version."""
        self.number(model)
        return Model(self._folder / model)

    def add(self, export: Path, origin: str) -> Model:
        """Checks and copies an export, which does not go live. It returns the model."""
        export = export_folder(export)
        manifest = Manifest.load(export)
        names, copy = list(filter(_NEEDED.fullmatch, manifest.sha256)), self._folder / manifest.id
        manifest.verify(export, *names)
        with self._lock:
            try:
                Manifest.load(copy).verify(copy, *names)
            except InputError:  # Not there yet, or half copied.
                for name in (*names, MANIFEST):
                    with (export / name).open("rb") as old, files.atomic_write(copy / name) as new:
                        shutil.copyfileobj(old, new)
            model = Model(copy)
            if model.id not in [row["id"] for row in self.rows()]:
                with self._database.write(flush=True) as store:
                    values = (model.id, now(), origin)
                    store.execute("INSERT INTO models VALUES (NULL, ?, ?, ?, NULL)", values)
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

    def activate(self, model: str) -> None:
        """Loads a version beside the live one, and then swaps the two in one step."""
        with self._lock:
            if model != self.live.id:
                self._switch(self.load(model), "person")

    def previous(self) -> str | None:
        """Returns the model that was live before this one."""
        query = "SELECT model FROM switches WHERE model != ? ORDER BY rowid DESC LIMIT 1"
        return next((row[0] for row in self._database.rows(query, self.live.id)), None)

    def source(self) -> Manifest:
        """Returns the last export that came from outside, on whose photos the updates build."""
        origins = {row["id"]: row["origin"] for row in self.rows()}
        switches = self._database.rows("SELECT model FROM switches ORDER BY rowid DESC")
        return self.manifest(next(m for (m,) in switches if origins[m] != "update"))

    def keep_comparison(self, model: str, comparison: Comparison) -> None:
        """Stores how a version did beside the live one."""
        with self._database.write() as store:
            query = "UPDATE models SET comparison = ? WHERE id = ?"
            store.execute(query, (comparison.model_dump_json(), model))

    def _switch(self, model: Model, cause: str) -> None:
        with self._database.write(flush=True) as store:
            store.execute("INSERT INTO switches VALUES (?, ?, ?)", (now(), model.id, cause))
        model.restart_monitor()
        self.live = model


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
