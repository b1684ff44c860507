"""Which taught parts need more pictures, and which pictures look like another part."""

import collections
import contextlib
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from sip17_line.station import model as models
from sip17_line.station.model import Model
from sip17_line.station.schemas import Outcome
from sip17_line.station.station import Station
from sip17_line.station.teach import LEAST, WANTED
from sip17_line.station.teach_store import Picture
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

_SECONDS = 0.15  # Of judging in one call, so that the line keeps its cores.
_CONFUSED = 0.2  # Of a part's pictures, like one other part.
_ACCEPTED = 0.75  # A part of which the fit accepts less needs more pictures.


class TaughtPicture(BaseModel):
    """A picture, which `/v1/teach/pictures/{id}` shows."""

    id: int
    looks_like: str | None = Field(description="Another class that it is more like than its own.")


class TaughtPart(BaseModel):
    """A class that was taught, or that the live model knows."""

    name: str
    pictures: list[TaughtPicture]
    needs: int = Field(description="How many more pictures to show.")
    confused_with: list[str]
    has_cad: bool = Field(description="Whether a CAD file of it was uploaded.")
    is_live: bool
    figures: Outcome | None = Field(description="The live model's, on photos that it had not seen.")


class _Answer(NamedTuple):
    label: str
    is_accepted: bool
    embedding: np.ndarray


class Adviser:
    """Has the live model look at each picture once. Without a model it can only count."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._answers: tuple[str | None, dict[int, _Answer | None]] = (None, {})

    def parts(
        self, taught: Mapping[str, Sequence[Picture]], drawn: Collection[str]
    ) -> list[TaughtPart]:
        """Returns the classes with pictures, those with CAD files, and the live model's others."""
        classes, model = self._station.classes, self._station.versions.current
        stated = models.figures(model.manifest) if model else {"classes": [], "by_class": []}
        figures = dict(
            zip(map(classes.current, stated["classes"]), stated["by_class"], strict=True)
        )
        rivals = self._rivals(model, taught, set(figures)) if model else {}
        parts = []
        for name in dict.fromkeys([*taught, *drawn, *classes.listed(figures)]):
            own, outcome = taught.get(name, ()), figures.get(name)
            counts = collections.Counter(rivals[one.id] for one in own if one.id in rivals)
            least = max(2, _CONFUSED * len(own))
            confused = [other for other, count in counts.most_common() if count >= least]
            is_weak = outcome and (
                outcome["accepted"] - 2 * outcome["wrong"] < _ACCEPTED * outcome["images"]
            )
            # As many again as the fit had, of which some may have been shown since.
            wanted = min(2 * outcome["images"], len(own) + WANTED) if outcome and is_weak else 0
            is_known = name in figures and (not own or not outcome or outcome["images"] >= WANTED)
            parts.append(
                TaughtPart(
                    name=name,
                    pictures=[
                        TaughtPicture(id=one.id, looks_like=rivals.get(one.id)) for one in own
                    ],
                    needs=max(wanted, 0 if is_known or name in drawn else WANTED, len(own))
                    - len(own),
                    confused_with=confused,
                    has_cad=name in drawn,
                    is_live=name in figures,
                    figures=outcome,
                )
            )
        return parts

    def _rivals(
        self, model: Model, taught: Mapping[str, Sequence[Picture]], known: set[str]
    ) -> dict[int, str]:
        """Returns the other class that a picture is accepted as, or else is nearest to."""
        answers, current = self._judged(model, taught), self._station.classes.current
        rows = [(n, p.id, a) for n, own in taught.items() for p in own if (a := answers.get(p.id))]
        if not rows:
            return {}
        names = np.array([name for name, *_ in rows])
        points = np.array([answer.embedding for *_, answer in rows], np.float32)
        likeness = points @ points.T
        np.fill_diagonal(likeness, -1)
        to_trained = (points @ model.classifier.training_embeddings().T).max(axis=1)
        rivals = {}
        for row, (name, number, answer) in enumerate(rows):
            said, nearest = current(answer.label), likeness[row].argmax()
            is_comparable = (names == name).sum() > LEAST
            is_like_known = name not in known and to_trained[row] > likeness[row, nearest]
            if said != name and (answer.is_accepted or (is_comparable and is_like_known)):
                rivals[number] = said
            elif is_comparable and names[nearest] != name:
                rivals[number] = str(names[nearest])
        return rivals

    def _judged(
        self, model: Model, taught: Mapping[str, Sequence[Picture]]
    ) -> dict[int, _Answer | None]:
        """Returns the answers so far, after judging a few more pictures."""
        answers = self._answers[1] if self._answers[0] == model.id else {}
        self._answers, end = (model.id, answers), time.monotonic() + _SECONDS
        for one in (one for own in taught.values() for one in own if one.id not in answers):
            answers[one.id] = None
            with contextlib.suppress(DataError):
                picture = read_picture(one.path, model.manifest.pixel_scale)
                for part in model.parts_at(picture, one.box)[:1]:
                    said = part.decision
                    answers[one.id] = _Answer(said.label or "", not said.reason, part.embedding)
            if time.monotonic() > end:
                break
        return answers
