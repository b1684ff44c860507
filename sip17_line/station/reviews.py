"""What waits for a person, and what people answered."""

import collections
import dataclasses
import functools
import json
import sqlite3
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np

from sip17_line.station import likeness
from sip17_line.station.database import Database
from sip17_line.station.log import now
from sip17_line.station.refusal import Refusal
from sip17_line.station.tables import AUDIT, LABELLED, PLAIN, REJECT
from sip17_line.vision.finder import Box

Answer = Literal["class", "not_ours", "unclear"]

MOST_GROUPED = 200
MOST_SEARCHED = 1000

_SAID = "iif(decision = 'late', json_extract(fields, '$.decision'), decision)"  # By the model.
_EMBEDDED = "SELECT id, model, embedding FROM reviews JOIN decisions USING (id)"
_PART = """
    SELECT i.id AS image, r.kind, d.label, key FROM decisions d LEFT JOIN reviews r USING (id)
    LEFT JOIN labels USING (id) JOIN images i ON i.id = coalesce(frame, d.id) WHERE d.id = ?"""


@dataclasses.dataclass(frozen=True)
class Labelled:
    """A kept image with a person's answer. `label` is None for a part that is not ours.

    `box` says which part is meant, where the frame may hold several.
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
    """The queue of rejects, the audit's queue, and the labels, in `current` names."""

    def __init__(self, database: Database, current: Callable[[str], str]) -> None:
        self._database, self._current, self._changes = database, current, 0
        self._tallies = functools.lru_cache(maxsize=1)(lambda _: self._count(0, 2**62))

    def waiting(self, kind: int, limit: int, before: int | None = None) -> list[int]:
        """Returns the newest parts that came before an id, of the `REJECT` or the `AUDIT` queue."""
        query = "SELECT id FROM reviews WHERE kind = ? AND id < ? ORDER BY id DESC LIMIT ?"
        return [row[0] for row in self._database.rows(query, kind, before or 2**62, limit)]

    def groups(self, ids: Sequence[int], radius: float) -> list[list[int]]:
        """Returns parts in groups that look alike, the largest first.

        Args:
            ids: The parts.
            radius: The mean cosine distance up to which two groups are one.
        """
        groups: list[list[int]] = []
        for space in self._spaces(ids):
            own = list(space)
            groups += [[own[i] for i in g] for g in likeness.cluster([*space.values()], radius)]
        groups += [[id_] for id_ in set(ids).difference(*groups)]
        return sorted(groups, key=lambda group: (-len(group), -max(group)))

    def like(self, ids: Sequence[int], left_out: Sequence[int]) -> list[tuple[int, bool]]:
        """Returns waiting rejects, the most like `ids` first, and whether each seems to be one."""
        known = {*ids, *left_out}
        # From a little after the newest example back, so that an old page's parts are found too.
        near = self.waiting(REJECT, MOST_SEARCHED, max(ids) + MOST_SEARCHED // 2)
        for space in self._spaces([*known.union(near, self.waiting(REJECT, MOST_GROUPED))]):
            if ids[0] in space:
                own = np.array(list(space))
                signs = np.isin(own, ids).astype(float) - np.isin(own, left_out)
                scores = likeness.spread([*space.values()], signs)
                best = [i for i in np.argsort(-scores) if own[i] not in known]
                return [(int(own[i]), bool(scores[i] > 0)) for i in best]
        return []

    def save(
        self,
        answers: Mapping[int, tuple[Answer, str | None]],
        key: str | None = None,
        replaces: Sequence[str] = (),
    ) -> str:
        """Stores the answers for all these parts, or for none of them, and returns their key.

        Args:
            answers: Each part's answer and class.
            key: Names this save, so that it can be sent twice. With it, a part that has another
                save's answer is refused.
            replaces: The keys of the answers that the person saw, and means to replace.
        """
        own = key or uuid.uuid4().hex
        with self._database.write(flush=True) as store:
            for number, (answer, label) in answers.items():
                found = _part(store, number)
                if key and found["key"] not in (None, key, *replaces):
                    raise Refusal(
                        409, "Someone else has just answered for this. Nothing was saved."
                    )
                store.execute(
                    "INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
                    "SET time = excluded.time, answer = excluded.answer, label = excluded.label, "
                    "key = excluded.key",
                    (number, now(), found["kind"] == AUDIT, answer, label, own),
                )
                store.execute(
                    "INSERT INTO reviews VALUES (?, ?, ?, NULL) "
                    "ON CONFLICT (id) DO UPDATE SET kind = excluded.kind",
                    (number, found["image"], PLAIN if answer == "unclear" else LABELLED),
                )
        self._changes += 1
        return own

    def undo(self, ids: Sequence[int], key: str | None = None) -> list[int]:
        """Removes labels, with a `key` only that save's, and returns the parts that now have none.

        Rejected and audited parts wait for review again.
        """
        query = f"SELECT audit, {_SAID}, key FROM labels JOIN decisions USING (id) WHERE id = ?"
        kept = set()
        with self._database.write(flush=True) as store:
            for number in ids:
                for audit, decision, own in store.execute(query, (number,)).fetchall():
                    if key not in (None, own):
                        kept.add(number)
                        continue
                    kind = AUDIT if audit else REJECT if decision == "reject" else PLAIN
                    store.execute("UPDATE reviews SET kind = ? WHERE id = ?", (kind, number))
                    store.execute("DELETE FROM labels WHERE id = ?", (number,))
        self._changes += 1
        return [number for number in ids if number not in kept]

    def labelled(self) -> list[Labelled]:
        """Returns every part that a person has named or called not ours, the oldest first."""
        rows = self._database.rows(
            "SELECT id, audit, l.label, iif(frame OR json_extract(fields, '$.source') = 'camera', "
            "json_extract(fields, '$.box'), NULL) "
            "FROM labels l CROSS JOIN decisions USING (id) WHERE answer != 'unclear' ORDER BY id"
        )
        return [
            Labelled(id_, bool(audit), name and self._current(name), box and json.loads(box))
            for id_, audit, name, box in rows
        ]

    def tallies(self, period: tuple[int, int] | None = None) -> list[Tally]:
        """Returns the counts of all answers, or of those for the parts of a period."""
        name = self._current
        rows = self._count(*period) if period else self._tallies(self._changes)
        return [
            Tally(model, audit, decision, guess and name(guess), answer, label and name(label), n)
            for model, audit, decision, guess, answer, label, n in rows
        ]

    def classes(self) -> collections.Counter[str]:
        """Returns how many photos people have given to each class."""
        counts: collections.Counter[str] = collections.Counter()
        for tally in self.tallies():
            if tally.label is not None:
                counts[tally.label] += tally.count
        return counts

    def _spaces(self, ids: Sequence[int]) -> list[dict[int, np.ndarray]]:
        """Returns the parts' embeddings by model, since each model has a space of its own."""
        query = f"{_EMBEDDED} WHERE id IN (SELECT value FROM json_each(?)) AND embedding NOTNULL"
        spaces: dict[str, dict[int, np.ndarray]] = {}
        for id_, model, embedding in self._database.rows(query, json.dumps(list(ids))):
            spaces.setdefault(model, {})[id_] = np.frombuffer(embedding, np.float16)
        return list(spaces.values())

    def _count(self, since: int, until: int) -> Sequence[sqlite3.Row]:
        return self._database.rows(
            f"SELECT model, audit, {_SAID}, d.label, answer, l.label, count(*) "
            "FROM labels l CROSS JOIN decisions d USING (id) "
            "WHERE d.time >= ? AND d.time < ? GROUP BY 1, 2, 3, 4, 5, 6",
            since,
            until,
        )


def _part(store: sqlite3.Connection, number: int) -> sqlite3.Row:
    if not (found := store.execute(_PART, (number,)).fetchone()):
        raise Refusal(404, f"Decision {number} has no kept image to label.")
    if found["label"] is None:
        raise Refusal(409, f"Decision {number} does not show one part to label.")
    return found
