"""The station's own copy of each export, so that a rollback never depends on another folder."""

import contextlib
import functools
import re
import shutil
import zipfile
import zlib
from collections.abc import Container
from pathlib import Path, PurePosixPath

from sip17_core import files
from sip17_core.errors import InputError, Sip17Error
from sip17_line.exports.classifier import export_folder
from sip17_line.exports.manifest import MANIFEST, Manifest
from sip17_line.station.core.errors import Invalid
from sip17_line.station.core.model import Model

FOLDER = "models"

_MAX_UNPACKED_BYTES = 2**31
_NEEDED = re.compile(r"[a-z_]+\.[a-z]+")  # An export's own files, without its folders.


class Exports:
    """The folder `models`. Of an export that is deleted, `export.json` stays."""

    def __init__(self, state_dir: Path) -> None:
        self._folder, self._damage = state_dir / FOLDER, dict[str, str]()
        self._folder.mkdir(exist_ok=True)
        self._manifest = functools.lru_cache(100)(lambda model: Manifest.load(self._folder / model))

    def manifest(self, model: str) -> Manifest | None:
        """Returns an export's manifest, if it can still be read."""
        with contextlib.suppress(InputError):
            return self._manifest(model)
        return None

    def damage(self, model: str) -> str | None:
        """Returns why an export cannot go live, as far as that shows without loading it."""
        manifest = self.manifest(model)
        names = [MANIFEST, *_own_files(manifest)] if manifest else [MANIFEST]
        if missing := [name for name in names if not (self._folder / model / name).exists()]:
            return f"Its file {missing[0]} is missing."
        return self._damage.get(model) if manifest else f"Its {MANIFEST} is damaged."

    def load(self, model: str) -> Model:
        """Opens an export, or notes its damage and raises `Sip17Error`."""
        try:
            return Model(self._folder / model)
        except Sip17Error as error:
            self._damage[model] = str(error)
            raise

    def add(self, export: Path) -> Model:
        """Tries an export, and copies it."""
        model = Model(export_folder(export))
        manifest, source, copy = model.manifest, model.classifier.folder, self._folder / model.id
        manifest.verify(source, *_own_files(manifest))
        try:
            Manifest.load(copy).verify(copy, *_own_files(manifest))
        except InputError:  # Not there yet, half copied, or damaged.
            for name in (*_own_files(manifest), MANIFEST):
                with (source / name).open("rb") as old, files.atomic_write(copy / name) as new:
                    shutil.copyfileobj(old, new)
        self._damage.pop(model.id, None)
        model.classifier.folder = copy
        return model

    def delete(self, model: str) -> None:
        """Deletes all of an export but its manifest."""
        for path in (self._folder / model).glob("*"):
            if path.name != MANIFEST:
                path.unlink()

    def tidy(self, listed: Container[str]) -> None:
        """Deletes the copies that a stop has left without a version."""
        for path in self._folder.iterdir():
            if path.name not in listed:
                shutil.rmtree(path, ignore_errors=True)


def unpack(archive: Path, folder: Path) -> None:
    """Writes the one export in a zip file, from any depth. No name in the zip chooses a folder."""
    try:
        with zipfile.ZipFile(archive) as opened:
            for name, member in _members(opened).items():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise Invalid(f"{name} is packed in a rare way; use the usual Deflate.")
                with opened.open(member) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise Invalid(f"The zip cannot be read ({error}); zip the export.") from error


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = {PurePosixPath(m.filename.replace("\\", "/")): m for m in archive.infolist()}
    homes = [path.parent for path in members if path.name == MANIFEST]
    if len(homes) != 1:
        raise Invalid(f"The zip holds {len(homes)} exports; zip one export's folder.")
    wanted = {
        path.name: member
        for path, member in members.items()
        if path.parent == homes[0] and _NEEDED.fullmatch(path.name) and not member.is_dir()
    }
    if len(wanted) > 100 or sum(m.file_size for m in wanted.values()) > _MAX_UNPACKED_BYTES:
        raise Invalid("The zip unpacks to over 2 GiB or 100 files; zip the export alone.")
    return wanted


def _own_files(manifest: Manifest) -> list[str]:
    return list(filter(_NEEDED.fullmatch, manifest.sha256))
