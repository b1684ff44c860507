"""The store's tables, as the scripts that make them. `N.sql` leads to version N."""

import importlib.resources
import logging
import shutil
import sqlite3
from pathlib import Path

from sip17_core.errors import InputError
from sip17_line.station.store.migrations.format_2 import TAUGHT, Format2

VERSION = 3

_log = logging.getLogger(__name__)


def check(store: sqlite3.Connection, path: Path) -> int:
    """Returns a store's version, or raises `InputError` if it is from a later release."""
    found = store.execute("PRAGMA user_version").fetchone()[0]
    if found > VERSION:
        raise InputError(
            f"{path} has version {found}, newer than the {VERSION} that this release reads; "
            "upgrade sip17-ensembles."
        )
    return found


def upgrade(store: sqlite3.Connection, path: Path) -> None:
    """Brings a store to `VERSION`, with one transaction for each step."""
    found = check(store, path)
    store.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF;")
    if 0 < found < VERSION:
        _log.warning(f"Upgrading {path}. This happens once, and takes minutes for a long log.")
    for version in range(found + 1, VERSION + 1):
        script = importlib.resources.files(__name__).joinpath(f"{version}.sql").read_text("utf-8")
        old = Format2(store, path.parent) if version == 3 else None
        with store:
            store.executescript(f"BEGIN; {script}")
            if old:
                old.carry_over()
            store.execute(f"PRAGMA user_version = {version}")
    if found < 3 and (taught := path.parent / TAUGHT).exists():
        shutil.move(taught, path.parent / f"{TAUGHT}.upgraded")
