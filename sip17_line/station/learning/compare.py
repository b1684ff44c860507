"""A new model beside the live one, on the same photos and by today's classes."""

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from sip17_line import fitting
from sip17_line.station.core.classes import Class
from sip17_line.station.core.figures import Compared, Comparison, Counts
from sip17_line.station.core.model import Setup, Version
from sip17_line.station.learning.sources import Sources
from sip17_line.station.store.examples import Example, Examples, Origin
from sip17_line.vision.detections import Box
from sip17_tfds.errors import DataError, some

MOST_PHOTOS = 300  # Of each kind.

_UNWANTED = {
    "unknown": "unknown",
    "not_ours": "unknown",
    "damaged": "damaged",
    "left_out": "unticked",
}
_MORE_WRONG = 3  # So many more known parts in a wrong bin are hardly chance.
_LESS_CAUGHT = 0.1


class _Photo(NamedTuple):
    """With the class to whose bin it should go, if to any."""

    kind: str
    image: bytes | Image.Image
    box: Box | None
    truth: Class | None


def both(
    sources: Sources,
    examples: Examples,
    new: Version,
    strays: Sequence[Example],
    say: Callable[[str], None],
) -> Comparison:
    """Runs both models on the given export's own photos, and on the newest labelled ones.

    Args:
        sources: They have the live model.
        examples: They have the labels.
        new: The other model.
        strays: Parts that may be unknown, beside those that people have said to be.
        say: Gets a line of progress after each photo.
    """
    setup, old = sources.setup, sources.setup.needed()
    ranks: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)
    left_out = (_Photo("left_out", examples.image(one), one.box, None) for one in strays)
    for photos in (_held_out(sources), _labelled(setup, examples), left_out):
        for photo in photos:
            (own := ranks[photo.kind]).append((_rank(setup, old, photo), _rank(setup, new, photo)))
            say(
                f"Comparing with the live model: {len(own):,} {photo.kind.replace('_', ' ')} photos"
            )
    sets = [
        Compared(
            photos=kind,  # type: ignore[arg-type]
            old=_counts([before for before, _ in own]),
            new=_counts([after for _, after in own]),
            better=sum(after > before for before, after in own),
            worse=sum(after < before for before, after in own),
        )
        for kind, own in ranks.items()
    ]
    return Comparison(old.model.id, sets, " ".join(_cautions(sources, new, sets)) or None)


def dropped(sources: Sources, new: Version) -> str | None:
    """Says which parts, that were taught here and are sorted today, a version does not know."""
    return _lacking(sources, new, sources.live - sources.brought)


def _lacking(sources: Sources, new: Version, among: set[int]) -> str | None:
    classes, old = sources.setup.classes, sources.setup.needed()
    known = classes.listed(new.class_ids.values())
    names = [each.name for each in classes.listed(among) if each not in known]
    return f"Unlike version {old.number}, it does not know {some(names)}." if names else None


def _cautions(sources: Sources, new: Version, sets: Sequence[Compared]) -> Iterator[str]:
    old = sources.setup.needed()
    for found in sets:
        counts, more = (
            f"{found.new.wrong:,} of {found.new.images:,}",
            found.new.wrong - found.old.wrong,
        )
        where = f"where version {old.number} lets {found.old.wrong:,}."
        if found.photos in _UNWANTED and more > 0:
            yield f"It lets {counts} {_UNWANTED[found.photos]} parts through, {where}"
        elif more >= _MORE_WRONG:
            yield f"It lets {counts} known parts into a wrong bin, {where}"
    before, after = (each.model.manifest.policy.caught for each in (old, new))
    is_alike = {*old.class_ids.values()} == {*new.class_ids.values()}
    if is_alike and before is not None and after is not None and after < before - _LESS_CAUGHT:
        yield f"It catches about {after:.0%} of unknown parts, down from {before:.0%}."
    if lacking := _lacking(sources, new, sources.live & sources.brought):
        yield lacking


def _held_out(sources: Sources) -> Iterator[_Photo]:
    """An unknown part that people have named since is a known one. A retired one is left out."""
    if not ((given := sources.given) and given.request):
        return
    classes = sources.setup.classes
    named = {_bare(name): own for own in sources.in_use for name in classes.by_id[own].names}
    in_photos = given.photo_classes(classes)
    for split in ("test", "ood"):
        for photo in fitting.held_out(
            given.request, split, MOST_PHOTOS, given.manifest.pixel_scale
        ):
            own = in_photos.get(photo.part) or named.get(_bare(photo.part))
            truth = classes.head(own) if own else None
            if not (truth and truth.retired):
                yield _Photo("test" if truth else "unknown", photo.picture, photo.box, truth)


def _labelled(setup: Setup, examples: Examples) -> Iterator[_Photo]:
    kinds: dict[str, list[tuple[Example, Class | None]]] = collections.defaultdict(list)
    for one in examples.of(Origin.AUDITED, Origin.REVIEWED):
        if one.answer != "class":
            kinds[one.answer].append((one, None))
        elif not (truth := setup.classes.head(one.class_id or 0)).retired:
            kinds["audit" if one.origin == Origin.AUDITED else "reviewed"].append((one, truth))
    for kind in ("audit", "reviewed", "not_ours", "damaged"):
        for one, own in kinds[kind][-MOST_PHOTOS:]:
            yield _Photo(kind, examples.image(one), one.box, own)


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _rank(setup: Setup, version: Version, photo: _Photo) -> int:
    """Returns 1 for the right bin, -1 for a wrong one, and 0 for a person."""
    image, model = photo.image, version.model
    try:
        parts = model.parts_at(model.read(image) if isinstance(image, bytes) else image, photo.box)
    except DataError:
        return 0
    went = setup.sorts_as(version, parts[0]) if len(parts) == 1 else None
    return 0 if not went else 1 if went is photo.truth else -1


def _counts(ranks: list[int]) -> Counts:
    return Counts(len(ranks), len(ranks) - ranks.count(0), ranks.count(-1))
