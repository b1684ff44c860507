"""Keeps each image's prepared pixels, so that one more photo costs one more decoding.

SQLite lets processes share the file, and leaves it whole when one of them is killed.
"""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sip17_tfds.errors import DataError
from sip17_tfds.pixels.scale import Levels

# Part of the file's name. A change to the table or to the decoder's pixels needs a new one.
VERSION = 4

_TABLE = (
    "CREATE TABLE IF NOT EXISTS images (name BLOB UNIQUE, stamp TEXT, pixels BLOB, "
    "thumbnail BLOB, scale TEXT, low REAL, high REAL, is_float INTEGER, "
    "bulk_low REAL, bulk_high REAL)"
)
_BUSY_TIMEOUT_SECONDS = 600


class Entry(NamedTuple):
    """One decoded image. Only one of more than 8 bits has a pixel scale and levels."""

    pixels: bytes  # The network's input.
    thumbnail: bytes  # What the search for copies compares.
    scale: str | None = None
    levels: Levels | None = None


class PixelCache:
    """The entries of one folder at one size. Without a path it keeps nothing."""

    def __init__(self, path: Path | None, stamps: Mapping[str, str]) -> None:
        """Takes for each image's name the text that changes when its pixels would."""
        self._path, self._stamps = path, stamps

    def load(self) -> dict[str, Entry]:
        """Returns the entries that are up to date."""
        entries: dict[str, Entry] = {}
        if self._path is None or not self._path.is_file():
            return entries
        with self._connected(self._path) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                return entries
            gone = []
            for key, stamp, pixels, thumbnail, scale, *levels in database.execute(
                "SELECT * FROM images"
            ):
                name = key.decode(errors="surrogatepass")
                if name not in self._stamps:
                    gone.append((key,))
                elif stamp == self._stamps[name]:
                    deep = None if levels[0] is None else Levels(*levels)
                    entries[name] = Entry(pixels, thumbnail or pixels, scale, deep)
            # Not at once, since another command may read the folder with other flags.
            if len(gone) > len(self._stamps):
                with contextlib.suppress(sqlite3.OperationalError), database:  # Read-only.
                    database.executemany("DELETE FROM images WHERE name = ?", gone)
        return entries

    def save(self, entries: Mapping[str, Entry]) -> None:
        """Adds or replaces entries, all or none."""
        if self._path is None or not entries:
            return
        rows = (
            (
                name.encode(errors="surrogatepass"),
                self._stamps[name],
                entry.pixels,
                None if entry.thumbnail is entry.pixels else entry.thumbnail,
                entry.scale,
                *(entry.levels or (None,) * len(Levels._fields)),
            )
            for name, entry in entries.items()
        )
        with self._connected(self._path) as database, database:
            database.execute(_TABLE)
            database.executemany(f"REPLACE INTO images VALUES ({', '.join('?' * 10)})", rows)

    @staticmethod
    @contextlib.contextmanager
    def _connected(path: Path) -> Iterator[sqlite3.Connection]:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(path, _BUSY_TIMEOUT_SECONDS)) as database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise unusable(path.parent, error) from error


def unusable(folder: Path, cause: object) -> DataError:
    """Returns the error for a cache that cannot be read or written."""
    reason = " ".join(str(getattr(cause, "message", cause)).split())
    return DataError(
        f"Cannot use the cache {folder} ({reason}); free some space, delete that folder if it is "
        "damaged, or name a writable --data_dir."
    )
