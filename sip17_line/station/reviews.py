"""What waits for a person, and what people answered."""

import collections
import dataclasses
import functools
import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from scipy.cluster import hierarchy

from sip17_line.frames.finder import Box
from sip17_line.station.database import AUDIT, LABELLED, PLAIN, REJECT, Database
from sip17_line.station.log import now
from sip17_line.station.refusal import Refusal

Answer = Literal["class", "not_ours", "unclear"]

MOST_GROUPED = 200


@dataclasses.dataclass(frozen=True)
class Labelled:
    """A kept image with a person's answer. `label` is None for a part that is not ours.

    `box` says which part is meant, where the frame holds several.
    """

    id: int
    audit: bool
    label: str | None
    box: Box | None


@dataclasses.dataclass(frozen=True)
class Tally:
    """How many parts got one combination of the model's and a person's answers."""

    model: str
    audit: bool
    decision: str
    guess: str | None
    answer: Answer
    label: str | None
    count: int


class Reviews:
    """The queue of rejects, the audit's queue, and the labels."""

    def __init__(self, database: Database) -> None:
        self._database, self._changes = database, 0
        self._tallies = functools.lru_cache(maxsize=1)(self._count)

    def audits(self, limit: int) -> list[int]:
        """Returns the newest parts that were drawn for the audit."""
        query = "SELECT id FROM reviews WHERE kind = ? ORDER BY id DESC LIMIT ?"
        return [row[0] for row in self._database.rows(query, AUDIT, limit)]

    def groups(self, radius: float) -> list[list[int]]:
        """Returns the newest rejects in groups that look alike, the largest first.

        Args:
            radius: The mean cosine distance up to which two groups are one.
        """
        rows = self._database.rows(
            "SELECT id, model, embedding FROM reviews JOIN decisions USING (id) "
            "WHERE kind = ? ORDER BY reviews.id DESC LIMIT ?",
            REJECT,
            MOST_GROUPED,
        )
        groups = [[row["id"]] for row in rows if not row["embedding"]]
        for model in {row["model"] for row in rows if row["embedding"]}:  # Each has its own space.
            own = [row for row in rows if row["model"] == model and row["embedding"]]
            vectors = np.stack([np.frombuffer(row["embedding"], np.float16) for row in own])
            groups += [[own[i]["id"] for i in g] for g in cluster(vectors, radius)]
        return sorted(groups, key=lambda group: (-len(group), -max(group)))

    def save(self, ids: Sequence[int], answer: Answer, label: str | None) -> None:
        """Stores one answer for all these parts, or for none of them."""
        with self._database.write(flush=True) as store:
            for number in ids:
                found = store.execute(
                    "SELECT i.id, r.kind, decision FROM decisions d LEFT JOIN reviews r USING (id) "
                    "JOIN images i ON i.id = coalesce(frame, d.id) WHERE d.id = ?",
                    (number,),
                ).fetchone()
                if not found:
                    raise Refusal(404, f"Decision {number} has no kept image to label.")
                if found["decision"] not in ("accept", "reject"):
                    raise Refusal(409, f"Decision {number} does not show one part to label.")
                store.execute(
                    "INSERT INTO labels VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
                    "SET time = excluded.time, answer = excluded.answer, label = excluded.label",
                    (number, now(), found["kind"] == AUDIT, answer, label),
                )
                kind = PLAIN if answer == "unclear" else LABELLED
                store.execute(
                    "INSERT INTO reviews VALUES (?, ?, ?, NULL) "
                    "ON CONFLICT (id) DO UPDATE SET kind = excluded.kind",
                    (number, found["id"], kind),
                )
        self._changes += 1

    def undo(self, ids: Sequence[int]) -> None:
        """Removes these parts' labels, and puts the parts back where they waited."""
        with self._database.write(flush=True) as store:
            for number in ids:
                query = "SELECT audit, decision FROM labels JOIN decisions USING (id) WHERE id = ?"
                for audit, decision in store.execute(query, (number,)).fetchall():
                    kind = AUDIT if audit else REJECT if decision == "reject" else PLAIN
                    store.execute("UPDATE reviews SET kind = ? WHERE id = ?", (kind, number))
                store.execute("DELETE FROM labels WHERE id = ?", (number,))
        self._changes += 1

    def labelled(self) -> list[Labelled]:
        """Returns every part that a person has named or called not ours, the oldest first."""
        rows = self._database.rows(
            "SELECT id, audit, l.label, iif(frame, json_extract(fields, '$.box'), 'null') "
            "FROM labels l CROSS JOIN decisions USING (id) WHERE answer != 'unclear' ORDER BY id"
        )
        return [Labelled(id_, bool(audit), name, json.loads(box)) for id_, audit, name, box in rows]

    def tallies(self) -> list[Tally]:
        """Returns the counts of all answers. They are counted again only after a change."""
        return self._tallies(self._changes)

    def classes(self) -> collections.Counter[str]:
        """Returns how many photos people have given to each class."""
        counts: collections.Counter[str] = collections.Counter()
        for tally in self.tallies():
            if tally.label is not None:
                counts[tally.label] += tally.count
        return counts

    def _count(self, _: int) -> list[Tally]:
        rows = self._database.rows(
            "SELECT model, audit, decision, d.label, answer, l.label, count(*) "
            "FROM labels l CROSS JOIN decisions d USING (id) GROUP BY 1, 2, 3, 4, 5, 6"
        )
        return [Tally(*row) for row in rows]


def cluster(vectors: np.ndarray, radius: float) -> list[list[int]]:
    """Returns the rows of `vectors` in groups by average linkage, the most typical first."""
    if len(vectors) == 1:
        return [[0]]
    units = np.nan_to_num(vectors.astype(np.float32))
    units /= np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-12)
    distances = (1 - units @ units.T).clip(0)
    tree = hierarchy.linkage(distances[np.triu_indices(len(units), 1)], "average")
    numbers = hierarchy.fcluster(tree, radius, "distance")
    members = (np.flatnonzero(numbers == number) for number in np.unique(numbers))
    return [m[np.argsort(distances[np.ix_(m, m)].sum(axis=1))].tolist() for m in members]


def class_name(typed: str, known: Iterable[str]) -> str:
    """Returns the class that a person means: a known one in any letter case, or a new one.

    Raises:
        Refusal: The name is blank, or holds a control character.
    """
    if typed in (known := list(known)):
        return typed
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    kinds = set(map(unicodedata.category, name))
    if kinds <= {"Cf", "Zs"} or "Cc" in kinds:
        raise Refusal(422, f"{typed!r} cannot name a class; type visible characters.")
    # Two classes that differ in case alone would share a folder on Windows.
    return next((other for other in known if other.casefold() == name.casefold()), name)
