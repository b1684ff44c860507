"""Stores what people choose, and tells the other threads of it once it is stored."""

import contextlib
import dataclasses
import sqlite3
from collections.abc import Callable
from typing import TypeVar

import msgspec

from sip17_line.station.core.classes import Class, Classes
from sip17_line.station.core.errors import Unsaved
from sip17_line.station.core.model import Setup, Version
from sip17_line.station.store.database import Database, as_json

T = TypeVar("T")


@dataclasses.dataclass
class Draft:
    """A `Setup` that is being changed, in the transaction `store`."""

    store: sqlite3.Connection
    classes: Classes
    live: Version | None
    stand_in: str | None


class Setups:
    """Any thread may call it.

    Attributes:
        current: The setup that is stored.
        listeners: The writer's thread calls each after every `edit`.
    """

    def __init__(self, database: Database) -> None:
        rows = database.rows("SELECT attributes FROM classes ORDER BY id", strict=True)
        self.current = Setup(Classes(msgspec.json.decode(text, type=Class) for (text,) in rows))
        self.listeners: list[Callable[[], None]] = []
        self._database = database

    def resume(self, live: Version | None, stand_in: str | None) -> None:
        """Goes on with the version from before a start, also where nothing can be stored."""
        self.current = Setup(self.current.classes, live, stand_in)
        with contextlib.suppress(Unsaved):  # A class may still lack its bin.
            self.edit(lambda draft: None)

    def edit(self, work: Callable[[Draft], T]) -> T:
        """Makes all of a change or none of it, after any other. It raises what `work` does.

        Raises:
            Unsaved: The disk is full, or the store is damaged.
        """
        return self._database.writer.call(self._edit, work)

    def _edit(self, work: Callable[[Draft], T]) -> T:
        old = after = self.current
        classes = Classes(old.classes.by_id.values())
        try:
            with self._database.transaction(flush=True) as store:
                result = work(draft := Draft(store, classes, old.live, old.stand_in))
                classes.give_bins(draft.live.class_ids.values() if draft.live else ())
                changed = [c for c in classes.by_id.values() if c != old.classes.by_id.get(c.id)]
                store.executemany(
                    "INSERT OR REPLACE INTO classes VALUES (?, ?)",
                    [(each.id, as_json(each)) for each in changed],
                )
                # A reader may find a new class's id in a row from the moment of the commit.
                known = classes.by_id | old.classes.by_id
                self.current = dataclasses.replace(old, classes=Classes(known.values()))
            after = Setup(classes, draft.live, draft.stand_in)
        finally:
            self.current = after
        for listener in self.listeners:
            listener()
        return result
