"""The files of the watched folder that have been decided."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from sip17_line.station.store.database import Database
from sip17_line.station.store.journal import Journal


class Seen(NamedTuple):
    """What changes when a file is written, and what stands for its content under any name."""

    stamp: str = ""
    content: str = ""


class Watched:
    """A file is stored as decided only after its record is. One thread calls it."""

    def __init__(self, database: Database, journal: Journal) -> None:
        self._database, self._journal, self._unsaved = database, journal, dict[Path, Seen]()

    def get(self, path: Path) -> Seen:
        """Returns how a file was when it was decided, if it was."""
        return self._unsaved.get(path) or self._stored(path)

    def add(self, path: Path, seen: Seen) -> None:
        """Notes that a file has been decided."""
        self._unsaved[path] = seen
        statement = "INSERT OR REPLACE INTO watched VALUES (?, ?, ?)"
        self._journal.later(
            path, lambda store: store.execute(statement, (os.fsencode(path), *seen))
        )

    def places(self, content: str) -> list[Path]:
        """Returns where files with this content were decided."""
        rows = self._database.rows("SELECT path FROM watched WHERE content = ?", content)
        unsaved = [path for path, seen in self._unsaved.items() if seen.content == content]
        return [*(Path(os.fsdecode(row[0])) for row in rows), *unsaved]

    def absent(self, present: Collection[bytes]) -> list[bytes]:
        """Returns the decided files that are not among these."""
        self._unsaved = {p: seen for p, seen in self._unsaved.items() if self._stored(p) != seen}
        rows = self._database.rows("SELECT path FROM watched")
        return [path for (path,) in rows if path not in present]

    def forget(self, paths: Collection[bytes]) -> None:
        """Takes files that are gone for new ones, should they come back."""
        statement, rows = "DELETE FROM watched WHERE path = ?", [(path,) for path in paths]
        self._journal.later("forgotten", lambda store: store.executemany(statement, rows))

    def _stored(self, path: Path) -> Seen:
        query = "SELECT stamp, content FROM watched WHERE path = ?"
        return next((Seen(*row) for row in self._database.rows(query, os.fsencode(path))), Seen())
