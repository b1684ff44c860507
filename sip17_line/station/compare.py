"""A new model beside the live one, on the same photos."""

import collections
import io
from collections.abc import Callable, Iterable, Iterator

from PIL import Image

from sip17_line.exports.classifier import Decision
from sip17_line.station.model import Model
from sip17_line.station.reviews import Labelled
from sip17_line.station.schemas import Compared, Comparison, Outcome
from sip17_line.station.station import Station

MOST_PHOTOS = 300  # Of each kind.

Photo = tuple[bytes | Image.Image, str | None]  # With its class, or None if it is not ours.


def both(
    station: Station, new: Model, test: Iterable[Photo], say: Callable[[str], None]
) -> Comparison:
    """Runs both models on the test photos and on the newest labelled ones.

    Args:
        station: It has the live model and the labels.
        new: The other model.
        test: Photos that neither model trained on.
        say: Gets a line of progress after each photo.
    """
    old, sets = station.versions.live, []
    for name, photos in ({"test": test} | _labelled(station)).items():
        ranks = []
        for image, label in photos:
            decisions = (
                model.classifier.decide(io.BytesIO(image) if isinstance(image, bytes) else image)
                for model in (old, new)
            )
            ranks.append(tuple(_rank(decision, label) for decision in decisions))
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
        name: ((station.log.image(part.id) or b"", part.label) for part in parts[-MOST_PHOTOS:])
        for name, parts in kinds.items()
    }


def _rank(decision: Decision, label: str | None) -> int:
    """Returns 1 for a right label that is accepted, -1 for a wrong one, and 0 for a reject."""
    return 0 if decision.decision != "accept" else 1 if decision.label == label else -1


def _outcome(ranks: Iterable[int]) -> Outcome:
    counts = collections.Counter(ranks)
    return Outcome(images=counts.total(), accepted=counts[1] + counts[-1], wrong=counts[-1])
