"""The one table of what people have shown or named, and the CAD files."""

import dataclasses
import enum
import functools
import sqlite3
from collections.abc import Iterable, Sequence

import msgspec

from sip17_line.station.core import clock
from sip17_line.station.core.recording import Kind
from sip17_line.station.core.records import Answer
from sip17_line.station.store import writing
from sip17_line.station.store.database import Database, as_json
from sip17_line.vision.detections import Box

_COLUMNS = "id, image, box, class, answer, origin, time"
_LISTED = "(SELECT value FROM json_each(?))"
_FIRST_SHOWN = 10**12  # Above the id of any decision.


class Origin(enum.StrEnum):
    """How an example came to be one."""

    TAUGHT = "taught"
    REVIEWED = "reviewed"
    AUDITED = "audited"
    NORMAL = "normal"  # Confirmed for a new normal. It counts while that version is in force.
    # These have no class, and teach the detector.
    MARK = "mark"  # A box round a part, or with the answer `not_ours` round a piece of belt.
    SCENE = "scene"
    BACKGROUND = "background"


NAMED = (Origin.TAUGHT, Origin.REVIEWED, Origin.AUDITED, Origin.NORMAL)
OF_THE_SCENE = (Origin.MARK, Origin.SCENE, Origin.BACKGROUND)


@dataclasses.dataclass(frozen=True)
class Example:
    """An image, with a box where it may show more than the one part that is meant.

    A label has its decision's id. Anything else has the time at which it was shown.
    """

    id: int
    image: int
    box: Box | None
    class_id: int | None
    answer: Answer
    origin: Origin
    time: int


class Examples:
    """Reads them, in any thread. The functions below change them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._counts = functools.lru_cache(1)(lambda edits: self._count())

    def of(self, *origins: Origin) -> list[Example]:
        """Returns those of some origins, the oldest first, but none that nobody could tell."""
        rest = f"WHERE origin IN {_LISTED} AND answer != 'unclear' ORDER BY id"
        return self._examples(rest, as_json(origins))

    def get(self, number: int) -> Example | None:
        """Returns the one with an id."""
        return next(iter(self._examples("WHERE id = ?", number)), None)

    def image(self, example: Example) -> bytes:
        """Returns its file, which is empty if it has just been dropped."""
        return self._database.value("SELECT data FROM contents WHERE id = ?", example.image) or b""

    def counts(self) -> dict[tuple[int, Origin], int]:
        """Returns how many each class has of each origin."""
        return self._counts(self._database.edits)

    def _count(self) -> dict[tuple[int, Origin], int]:
        query = "SELECT class, origin, count(*) FROM examples WHERE class NOTNULL GROUP BY 1, 2"
        return {(own, Origin(origin)): n for own, origin, n in self._database.rows(query)}

    def meshes(self) -> dict[int, str]:
        """Returns the ending of each class's CAD file."""
        rows = self._database.rows("SELECT class, ending FROM meshes")
        return {row["class"]: row["ending"] for row in rows}

    def mesh(self, class_id: int) -> bytes:
        """Returns a class's CAD file, which is empty if it has just been dropped."""
        return self._database.value("SELECT data FROM meshes WHERE class = ?", class_id) or b""

    def _examples(self, rest: str, *values: str | int) -> list[Example]:
        rows = self._database.rows(f"SELECT {_COLUMNS} FROM examples {rest}", *values)
        return [
            Example(number, image, box and _box(box), class_id, answer, Origin(origin), time)
            for number, image, box, class_id, answer, origin, time in rows
        ]


def add(
    store: sqlite3.Connection,
    origin: Origin,
    data: bytes,
    parts: Sequence[tuple[int | None, Box | None]] = ((None, None),),
    answer: Answer = "class",
) -> None:
    """Adds one image, and an example for each class and box in it. No cap drops it."""
    last = "SELECT max(id) FROM (SELECT max(id) id FROM examples UNION SELECT max(id) FROM images)"
    first = max(clock.now(), (store.execute(last).fetchone()[0] or 0) + 1, _FIRST_SHOWN)
    writing.keep_image(store, first, Kind.TAUGHT, data)
    store.executemany(
        "INSERT INTO examples VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?1, '')",
        [
            (n, first, box and as_json(box), class_id, answer, origin)
            for n, (class_id, box) in enumerate(parts, first)
        ],
    )


def drop(store: sqlite3.Connection, ids: Iterable[int]) -> None:
    """Deletes what was shown. One that is gone already is no error, and a label stays."""
    query = f"DELETE FROM examples WHERE id >= {_FIRST_SHOWN} AND id IN {_LISTED}"
    store.execute(query, [as_json([*ids])])


def clear(store: sqlite3.Connection, *origins: Origin) -> None:
    """Deletes all of some origins that teach the detector."""
    store.execute(f"DELETE FROM examples WHERE origin IN {_LISTED}", [as_json(origins)])


def move(store: sqlite3.Connection, ids: Iterable[int], class_id: int) -> None:
    """Gives taught pictures another class."""
    query = f"UPDATE examples SET class = ? WHERE origin = 'taught' AND id IN {_LISTED}"
    store.execute(query, (class_id, as_json([*ids])))


def set_mesh(store: sqlite3.Connection, class_id: int, ending: str, data: bytes) -> None:
    """Stores a class's CAD file in place of any other."""
    store.execute("INSERT OR REPLACE INTO meshes VALUES (?, ?, ?)", (class_id, ending, data))


def drop_meshes(store: sqlite3.Connection, class_ids: Iterable[int]) -> None:
    """Deletes some classes' CAD files."""
    store.execute(f"DELETE FROM meshes WHERE class IN {_LISTED}", [as_json([*class_ids])])


def _box(text: str) -> Box:
    return msgspec.json.decode(text, type=Box)
