"""Which taught parts need more pictures, and which pictures look like another part."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Sequence

import numpy as np

from sip17_line.exports.records import Concern
from sip17_line.station.core.figures import Counts, Figures
from sip17_line.station.core.model import Version
from sip17_line.station.learning.sources import LEAST, Sources
from sip17_line.station.store.examples import Example, Examples
from sip17_tfds.errors import DataError, some

WANTED = 12  # Pictures with which a part begins well.

_SECONDS = 0.15  # Of judging in one call, so that the line keeps its cores.
_CONFUSED = 0.2  # Of a part's pictures, like one other part.
_ACCEPTED = 0.75  # A part of which the fit accepts less needs more pictures.
_MOST_JUDGED = 5000  # The newest pictures.
_WORDS = {
    Concern.UNMEASURED: (
        "The model knows {names} from CAD alone, and no photo has measured how well. Let a few "
        "pass, and if Live rejects them, show them here and fit again."
    ),
    Concern.GUESSED_SCALE: (
        "The camera's scale could only be guessed, so a part that is known from CAD may be "
        "rejected every time. Type one part's length under Sizes on the Models page, and fit again."
    ),
}


@dataclasses.dataclass(frozen=True)
class TaughtPicture:
    """A picture, which `/v1/teach/pictures/{id}` shows, and any class that it is more like."""

    id: int
    looks_like: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaughtPart:
    """A class that was taught, or that the live model knows.

    `needs` is how many more to show, which with `needs_others` must be other specimens. Beside its
    pictures, a fit learns it from `labelled` photos, a CAD file, and with `is_given` the photos of
    an export. `figures` are the live model's, on photos that it had not seen.
    """

    name: str
    pictures: list[TaughtPicture]
    needs: int
    needs_others: bool
    confused_with: list[str]
    labelled: int
    has_cad: bool
    is_given: bool
    is_live: bool
    figures: Counts | None


@dataclasses.dataclass
class _Judged:
    """What a version made of a picture, and the picture of all that is most like it."""

    class_id: int
    is_accepted: bool
    to_trained: float
    nearest: int | None = None
    to_nearest: float = -1.0


class Adviser:
    """Has the live model look at each picture once. One thread at a time calls it."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._forget(None)

    def parts(self, sources: Sources, taught: Sequence[Example]) -> list[TaughtPart]:
        """Returns the classes with pictures, those with CAD files, and then the others."""
        classes, live = sources.setup.classes, sources.setup.live
        heads = {own: classes.head(own).id for own in classes.by_id}
        pictures, members = collections.defaultdict(list), collections.defaultdict(list)
        for one in taught:
            pictures[heads[one.class_id or 0]].append(one)
        for member, above in heads.items():
            members[above].append(member)
        known, given = (
            {heads[own] for own in sources.live},
            {heads[own] for own in sources.in_photos},
        )
        class_of = {one.id: head for head, own in pictures.items() for one in own}
        rivals = self._rivals(live, taught, class_of, heads, known) if live else {}
        figures, lacking = _stated(live, heads) if live else ({}, {})
        parts = []
        for head in sorted(sources.listed(), key=lambda head: head.id not in pictures):
            own, counts = pictures.get(head.id, []), figures.get(head.id)
            votes = collections.Counter(rivals[one.id] for one in own if one.id in rivals)
            confused = [k for k, n in votes.most_common() if n >= max(2, _CONFUSED * len(own))]
            has_cad = any(each in sources.meshes for each in members[head.id])
            labelled = sum(sources.labelled[each] for each in members[head.id])
            # Some may have been shown since the fit.
            since = sum(one.time > sources.fitted_at for one in own)
            needs = 0 if has_cad or head.id in given else WANTED - len(own) - labelled
            if counts and counts.accepted - 2 * counts.wrong < _ACCEPTED * counts.images:
                needs = max(needs, min(counts.images, WANTED) - since)
            others = lacking.get(head.id, 0) - since
            parts.append(
                TaughtPart(
                    name=head.name,
                    pictures=[TaughtPicture(p.id, classes.name_of(rivals.get(p.id))) for p in own],
                    needs=max(needs, others, 0),
                    needs_others=others > 0,
                    confused_with=[*map(classes.name, confused)],
                    labelled=labelled,
                    has_cad=has_cad,
                    is_given=head.id in given,
                    is_live=head.id in known,
                    figures=counts,
                )
            )
        return parts

    def _forget(self, version: Version | None) -> None:
        self._version, self._judged = version, dict[int, _Judged | None]()
        self._ids: list[int] = []
        self._points = np.zeros((0, 0), np.float32)

    def _rivals(
        self,
        version: Version,
        taught: Sequence[Example],
        class_of: dict[int, int],
        heads: dict[int, int],
        known: set[int],
    ) -> dict[int, int]:
        """Returns the other class that a picture is accepted as, or else is nearest to."""
        if version is not self._version:
            self._forget(version)
        end, sizes, rivals = time.monotonic() + _SECONDS, collections.Counter(class_of.values()), {}
        for one in reversed(taught[-_MOST_JUDGED:]):
            if one.id not in self._judged and time.monotonic() < end:
                self._judge(version, one)
            if not (judged := self._judged.get(one.id)):
                continue
            own, said = class_of[one.id], heads[judged.class_id]
            is_comparable = sizes[own] > LEAST
            is_like_known = own not in known and judged.to_trained > judged.to_nearest
            if said != own and (judged.is_accepted or (is_comparable and is_like_known)):
                rivals[one.id] = said
            elif is_comparable and (nearest := class_of.get(judged.nearest or 0, own)) != own:
                rivals[one.id] = nearest
        return rivals

    def _judge(self, version: Version, one: Example) -> None:
        """Compares one more picture with those before it, so that no call compares all pairs."""
        self._judged[one.id], model = None, version.model
        with contextlib.suppress(DataError):
            for part in model.parts_at(model.read(self._examples.image(one)), one.box)[:1]:
                point, said = part.embedding.astype(np.float32), part.decision
                to_trained = float((model.classifier.training_embeddings() @ point).max())
                new = _Judged(version.class_ids[said.label or ""], not said.why, to_trained)
                self._points = self._points.reshape(len(self._ids), len(point))
                for other, likeness in zip(self._ids, (self._points @ point).tolist(), strict=True):
                    if likeness > new.to_nearest:
                        new.nearest, new.to_nearest = other, likeness
                    if (old := self._judged[other]) and likeness > old.to_nearest:
                        old.nearest, old.to_nearest = one.id, likeness
                self._judged[one.id], self._points = new, np.vstack([self._points, point])
                self._ids.append(one.id)


def cautions(sources: Sources) -> list[str]:
    """Returns the live model's warnings on what was taught, in the words of the Teach page."""
    if not (live := sources.setup.live):
        return []
    found = []
    for notice in live.model.manifest.policy.warnings:
        names = [sources.setup.classes.name_of(live.class_ids.get(n)) or n for n in notice.names]
        if notice.code in _WORDS:
            found.append(_WORDS[notice.code].format(names=some(names)))
    return found


def _stated(version: Version, heads: dict[int, int]) -> tuple[dict[int, Counts], dict[int, int]]:
    """Returns a version's figures, and the further parts that it wanted, by today's class."""
    manifest, figures = version.model.manifest, dict[int, Counts]()
    stated = Figures.of(manifest)
    for label, counts in zip(stated.classes, stated.by_class, strict=True):
        if counts:
            figures.setdefault(heads[version.class_ids[label]], counts)
    needed = manifest.policy.parts_needed.items()
    return figures, {heads[version.class_ids[label]]: count for label, count in needed}
