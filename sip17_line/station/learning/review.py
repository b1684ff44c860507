"""Review: rejects in groups that look alike, and people's answers."""

import uuid
from collections.abc import Sequence

import numpy as np

from sip17_line.station.core.recording import Kind
from sip17_line.station.core.records import Answer
from sip17_line.station.learning import likeness
from sip17_line.station.store import reviews
from sip17_line.station.store.setups import Draft
from sip17_line.station.store.store import Store

MOST_GROUPED = 200
MOST_SEARCHED = 1000


def groups(store: Store, ids: Sequence[int]) -> list[list[int]]:
    """Returns parts in groups that look alike, the largest first."""
    live = store.setups.current.live
    found: list[list[int]] = []
    for space in store.reviews.embeddings(ids):
        clusters, own = (
            likeness.cluster([*space.values()], live.model.radius if live else 0),
            [*space],
        )
        found += [[own[row] for row in rows] for rows in clusters]
    found += [[number] for number in set(ids).difference(*found)]
    return sorted(found, key=lambda group: (-len(group), -max(group)))


def like(store: Store, ids: Sequence[int], left_out: Sequence[int]) -> list[tuple[int, bool]]:
    """Returns waiting rejects, the most like `ids` first, and whether each seems to be one."""
    known, waiting = {*ids, *left_out}, store.reviews.waiting
    # From a little after the newest example back, so that an old page's parts are found too.
    near = waiting(Kind.REJECT, MOST_SEARCHED, min(max(ids) + MOST_SEARCHED // 2, 2**62))
    for space in store.reviews.embeddings([*known.union(near, waiting(Kind.REJECT, MOST_GROUPED))]):
        if ids[0] in space:
            own = np.array(list(space))
            signs = np.isin(own, ids).astype(float) - np.isin(own, left_out)
            scores = likeness.spread([*space.values()], signs)
            best = [row for row in np.argsort(-scores) if own[row] not in known]
            return [(int(own[row]), bool(scores[row] > 0)) for row in best]
    return []


def label(
    store: Store,
    ids: Sequence[int],
    answer: Answer,
    typed: str | None,
    key: str | None = None,
    replaces: Sequence[str] = (),
) -> tuple[str | None, str]:
    """Stores one answer for all these parts or for none, and returns its class's name and its key.

    Args:
        store: The station's.
        ids: The parts.
        answer: With `class` or `damaged`, and nothing `typed`, each keeps the model's class.
        typed: A class's name, which may be a new one.
        key: Names this save, so that it can be sent twice. With it, a part that has another save's
            answer is refused.
        replaces: The keys of the answers that the person saw, and means to replace.
    """
    own = key or uuid.uuid4().hex

    def work(draft: Draft) -> str | None:
        class_id = None if typed is None else draft.classes.meant(typed)
        for number in ids:
            reviews.label(draft, number, answer, class_id, own, replaces if key else None)
        return draft.classes.name_of(class_id)

    return store.setups.edit(work), own


def undo(store: Store, ids: Sequence[int], key: str | None) -> list[int]:
    """Removes labels, with a `key` only that save's, and returns the parts that now have none."""
    return store.setups.edit(lambda draft: [n for n in ids if reviews.unlabel(draft.store, n, key)])
