"""What waits for a person, and the labels that take it out of the queue."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sip17_line.station.core.errors import Conflict, Missing
from sip17_line.station.core.recording import Kind
from sip17_line.station.core.records import Answer
from sip17_line.station.store.database import Database, as_json
from sip17_line.station.store.examples import Origin
from sip17_line.station.store.log import NEVER
from sip17_line.station.store.setups import Draft

_SAID = "json_extract(fields, '$.decision')"  # By the model, wherever the part then went.
# A camera's frame may show more parts than the one that was decided.
_PART = """
    SELECT i.id AS image, r.kind, d.class, d.time, e.key, e.origin, e.class AS given, iif(
        frame OR json_extract(fields, '$.source') = 'camera', json_extract(fields, '$.box'), NULL
    ) AS box
    FROM decisions d LEFT JOIN reviews r USING (id) LEFT JOIN examples e USING (id)
    JOIN images i ON i.id = coalesce(frame, d.id) WHERE d.id = ?"""


class Tally(NamedTuple):
    """How many audited parts got one combination of a model's and a person's answers."""

    model: str
    decision: str
    guess: int
    answer: Answer
    class_id: int | None
    number: int


class Reviews:
    """Reads the queues and the audit, in any thread. The functions below change them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def waiting(self, kind: Kind, limit: int, before: int | None = None) -> list[int]:
        """Returns the newest parts that came before an id, of the `REJECT` or the `AUDIT` queue."""
        query = "SELECT id FROM reviews WHERE kind = ? AND id < ? ORDER BY id DESC LIMIT ?"
        return [row[0] for row in self._database.rows(query, kind, before or NEVER, limit)]

    def embeddings(self, ids: Sequence[int]) -> list[dict[int, np.ndarray]]:
        """Returns the parts' embeddings by model, since each model has a space of its own."""
        spaces: dict[str, dict[int, np.ndarray]] = {}
        for number, model, embedding in self._database.rows(
            "SELECT id, model, embedding FROM reviews JOIN decisions USING (id) "
            "WHERE id IN (SELECT value FROM json_each(?)) AND embedding NOTNULL",
            as_json([*ids]),
        ):
            spaces.setdefault(model, {})[number] = np.frombuffer(embedding, np.float16)
        return list(spaces.values())

    def tallies(self, since: int = 0, until: int = NEVER) -> list[Tally]:
        """Returns the counts of the audit's answers for the parts of a period."""
        rows = self._database.rows(
            f"SELECT model, {_SAID}, d.class, answer, e.class, count(*) "
            "FROM examples e CROSS JOIN decisions d USING (id) WHERE origin = 'audited' "
            "AND e.time >= ? AND e.time < ? GROUP BY 1, 2, 3, 4, 5",
            *(since, until),
        )
        return [Tally(*row) for row in rows]


def label(
    draft: Draft,
    number: int,
    answer: Answer,
    class_id: int | None,
    key: str,
    replaces: Sequence[str] | None,
) -> None:
    """Stores a person's answer for a part.

    Args:
        draft: The change that it is part of.
        number: The part's record.
        answer: With `class` or `damaged`, and no `class_id`, the model's class is meant.
        class_id: What the part is.
        key: Names this save.
        replaces: The keys of the answers that the person saw. Any other save's is then refused.
    """
    store = draft.store
    if not (part := store.execute(_PART, [number]).fetchone()):
        raise Missing(f"Decision {number} has no kept image to label.")
    if part["class"] is None:
        raise Conflict(f"Decision {number} does not show one part to label.")
    if replaces is not None and part["key"] not in (None, key, *replaces):
        raise Conflict("Someone else has just answered for this. Nothing was saved.")
    is_audited = part["kind"] == Kind.AUDIT or part["origin"] == Origin.AUDITED
    if answer in ("class", "damaged"):
        class_id = draft.classes.member(class_id or part["class"], part["given"], part["class"])
    _disown(store, number)
    _put(
        store,
        number,
        part,
        answer,
        class_id,
        Origin.AUDITED if is_audited else Origin.REVIEWED,
        key,
    )


def unlabel(store: sqlite3.Connection, number: int, key: str | None) -> bool:
    """Removes a label, with a `key` only that save's, and returns whether the part now has none."""
    stored = store.execute("SELECT key FROM examples WHERE id = ?", [number]).fetchone()
    if stored and key not in (None, stored["key"]):
        return False
    _disown(store, number)
    _remove(store, number)
    return True


def set_normal(store: sqlite3.Connection, confirmed: Mapping[int, int]) -> None:
    """Makes these parts, each with its class, the labels of the new normal. People's own stay."""
    for (number,) in store.execute("SELECT id FROM examples WHERE origin = 'normal'").fetchall():
        if number not in confirmed:
            _remove(store, number)
    for number, class_id in confirmed.items():
        if (part := store.execute(_PART, [number]).fetchone()) and part["key"] is None:
            _put(store, number, part, "class", class_id, Origin.NORMAL, Origin.NORMAL)


def _disown(store: sqlite3.Connection, number: int) -> None:
    """What a person has said of a part since holds against any new normal that it was in."""
    path = f'$."{number:d}"'
    has_it = "json_extract(normal, ?1) NOTNULL"
    store.execute(f"UPDATE models SET normal = json_remove(normal, ?1) WHERE {has_it}", [path])


def _remove(store: sqlite3.Connection, number: int) -> None:
    """A rejected or an audited part waits for review again."""
    query = f"SELECT origin, {_SAID} FROM examples JOIN decisions USING (id) WHERE id = ?"
    for origin, decision in store.execute(query, [number]).fetchall():
        kind = Kind.REJECT if decision == "reject" else Kind.PLAIN
        kind = Kind.AUDIT if origin == Origin.AUDITED else kind
        store.execute("UPDATE reviews SET kind = ? WHERE id = ?", (kind, number))
        store.execute("DELETE FROM examples WHERE id = ?", [number])


def _put(
    store: sqlite3.Connection,
    number: int,
    part: sqlite3.Row,
    answer: Answer,
    class_id: int | None,
    origin: Origin,
    key: str,
) -> None:
    store.execute(
        "INSERT OR REPLACE INTO examples VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (number, part["image"], part["box"], class_id, answer, origin, part["time"], key),
    )
    store.execute(
        "INSERT INTO reviews VALUES (?, ?, ?, NULL) "
        "ON CONFLICT (id) DO UPDATE SET kind = excluded.kind",
        (number, part["image"], Kind.PLAIN if answer == "unclear" else Kind.LABELLED),
    )
