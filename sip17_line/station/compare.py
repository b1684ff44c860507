"""A new model beside the live one, on the same photos."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping

from PIL import Image

from sip17_line.exports.evaluate import CHECKED, RIGHT, WRONG, fate
from sip17_line.station.classes import Classes
from sip17_line.station.model import Model
from sip17_line.station.reviews import Labelled
from sip17_line.station.schemas import Compared, Comparison, Outcome
from sip17_line.station.station import Station
from sip17_line.vision.finder import Box
from sip17_tfds.errors import DataError

MOST_PHOTOS = 300  # Of each kind.

# With its class, or None if it is not ours, and the box of the one part that is meant, if any.
Photo = tuple[bytes | Image.Image, str | None, Box | None]
_RANKS = {WRONG: -1, CHECKED: 0, RIGHT: 1}


def both(
    station: Station, new: Model, own: Mapping[str, Iterable[Photo]], say: Callable[[str], None]
) -> Comparison:
    """Runs both models on the user's photos and on the newest labelled ones.

    Args:
        station: It has the live model and the labels.
        new: The other model.
        own: The `test` and the `unknown` photos, which neither model trained on.
        say: Gets a line of progress after each photo.
    """
    old, sets = station.versions.live, []
    for name, photos in {**own, **_labelled(station)}.items():
        ranks = []
        for photo in photos:
            ranks.append((_rank(station.classes, old, photo), _rank(station.classes, new, photo)))
            say(f"Comparing with the live model: {len(ranks):,} {name.replace('_', ' ')} photos")
        if ranks:
            sets.append(
                Compared(
                    photos=name,  # type: ignore[arg-type]
                    old=_outcome(before for before, _ in ranks),
                    new=_outcome(after for _, after in ranks),
                    better=sum(after > before for before, after in ranks),
                    worse=sum(after < before for before, after in ranks),
                )
            )
    return Comparison(against=old.id, sets=sets)


def _labelled(station: Station) -> dict[str, Iterator[Photo]]:
    kinds: dict[str, list[Labelled]] = {"audit": [], "reviewed": [], "not_ours": []}
    for part in station.reviews.labelled():
        kinds["not_ours" if part.label is None else "audit" if part.audit else "reviewed"] += [part]
    return {
        name: ((station.log.image(p.id) or b"", p.label, p.box) for p in parts[-MOST_PHOTOS:])
        for name, parts in kinds.items()
    }


def _rank(classes: Classes, model: Model, photo: Photo) -> int:
    image, label, box = photo
    try:
        parts = model.parts_at(model.read(image) if isinstance(image, bytes) else image, box)
    except DataError:
        parts = []
    answer = model.classifier.answer(list(map(classes.named, parts)))
    return _RANKS[fate(answer, label and classes.current(label))]


def _outcome(ranks: Iterable[int]) -> Outcome:
    counts = collections.Counter(ranks)
    return Outcome(images=counts.total(), accepted=counts[1] + counts[-1], wrong=counts[-1])
