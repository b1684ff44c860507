"""How a fit treats its photos, and the training set that follow from that."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from sip17_line.fitting.ensemble.head import OUTLIER, Rows
from sip17_line.fitting.ensemble.training_set import TrainingSet
from sip17_line.fitting.features import changes
from sip17_line.fitting.features.changes import Copy
from sip17_line.fitting.features.framing import Framing
from sip17_line.fitting.features.pooled import Features
from sip17_line.fitting.score.signals import Score

VIEWS = {
    (0, 1, 2, 3): "all four quarter turns",
    (0, 2): "upright and upside down",
    (0, 4): "upright and mirrored",
    (0,): "as photographed",
}
MOST_VARIED = 240  # Photos whose views and everyday copies teach what must not matter.

_OUTLIERS = 100


@dataclasses.dataclass(frozen=True)
class Design:
    """The answers to the questions in `choices`.

    Attributes:
        backbone: Its name or folder.
        canvas: As for `read_image`.
        color: Whether the input is RGB.
        framing: What the backbone sees of the input.
        views: The turns and flips whose features are averaged.
        match_light: Whether each image is brought to the training photos' light by its rim.
        invariances: The keys of `changes.EVERYDAY` that must not matter.
        turned: How many turned copies of each photo are learnt.
        recoloured: How many with the part in another colour.
        mirror: Whether each photo's mirror image is learnt as the same part.
        outliers: Whether stretched photos are learnt as no part.
        score: The weights of the signals.
    """

    backbone: str
    canvas: int
    color: bool
    framing: Framing
    views: tuple[int, ...] = (0, 1, 2, 3)
    match_light: bool = False
    invariances: frozenset[str] = frozenset()
    turned: int = 0
    recoloured: int = 0
    mirror: bool = False
    outliers: bool = False
    score: Score = dataclasses.field(default_factory=Score)

    def words(self) -> dict[str, str]:
        """Returns each answer as a user is told it."""
        canvases = {0: "stretched to a square", 1: "proportions kept"}
        invariances = {
            key: "may vary" if key in self.invariances else "a cue" for key in changes.EVERYDAY
        }
        sizes: dict = {None: "not measured", 0.0: "reject only a part that is far off"}
        weight, sure = self.score.margin, self.score.sure_below
        above = f", and above {self.score.sure_above:g}" * (self.score.sure_above < np.inf)
        return {
            "Backbone": self.backbone,
            "Framing": "the part, turned to its long axis" if self.framing.turned else "whole",
            "Detail": f"{self.framing.side} pixels",
            "Views": VIEWS[self.views],
            "Canvas": canvases.get(
                self.canvas, f"size and proportions kept ({self.canvas} pixels)"
            ),
            "Colour": "used" if self.color else "ignored",
            "Light": "matched by the belt at the rim" if self.match_light else invariances["light"],
            "Sharpness and grain": invariances["texture"],
            "A few per cent of size": invariances["size"],
            "Turned copies": f"{self.turned} of each photo" if self.turned else "none",
            "Recoloured copies": f"{self.recoloured} of each" if self.recoloured else "none",
            "Mirror images": "the same part" if self.mirror or 4 in self.views else "not learnt",
            "Outliers": "stretched photos are learnt as no part" if self.outliers else "none",
            "Distance": f"{self.score.angle:.0%} by angle" if self.score.angle else "plain",
            "Score": f"{1 - weight:.0%} distance to the training photos, {weight:.0%} margin "
            "between classes",
            "Size and shape": sizes.get(
                self.score.size, f"{self.score.size or 0:.0%} of the score"
            ),
            "Further views": f"skipped below a score of {sure:g}{above}"
            if sure > -np.inf
            else "always",
        }

    def looks(self, features: Features, images: np.ndarray) -> np.ndarray:
        """Returns `[N, V, F]`: the mean of the features after each view."""
        counts = np.arange(1, len(self.views) + 1, dtype=np.float32)[:, None]
        return features.each(images, self.views).cumsum(axis=1) / counts

    def training_set(
        self, features: Features, images: np.ndarray, photos: Rows, varied: np.ndarray
    ) -> TrainingSet:
        """Returns what is learnt from `images`, whose mean features are `photos`.

        `varied` are the rows whose views and everyday copies are made.
        """
        extra = moves = photos.take(np.arange(0))
        classes = int(photos.labels.max(initial=0)) + 1
        for copy in self._copies():
            rows = features(images, self.views, copy=copy)
            extra = extra.plus(photos._replace(features=rows))
            moves = moves.plus(photos._replace(features=rows - photos.features))
        if self.mirror:
            mirrored = features(images, [index ^ 4 for index in self.views])
            extra = extra.plus(photos._replace(features=mirrored))
        some = photos.take(varied)
        for rows in self._everyday_moves(features, images[varied]) if len(varied) else ():
            moves = moves.plus(some._replace(features=rows))
        if self.outliers:
            few = varied[: min(_OUTLIERS, -(-len(images) // 3))]
            rows = features(images[few], self.views, copy=Copy("stretched", [changes.stretched]))
            extra = extra.plus(Rows(rows, np.full(len(few), OUTLIER), photos.groups[few]))
        return TrainingSet(photos, extra, moves, classes, features.kinds)

    def _copies(self) -> Iterator[Copy]:
        for number in range(self.turned):
            angle = 90 * (number + 1) / (self.turned + 1)
            yield Copy(f"turned {angle}", [changes.turned(angle)])
        for number in range(self.recoloured):
            # At angles between those of the turned copies.
            angles = [90 * (number + 0.5) / self.recoloured] * bool(self.turned)
            steps = [*map(changes.turned, angles), changes.recoloured]
            yield Copy(f"recoloured {number} {angles}", steps, number)

    def _everyday_moves(self, features: Features, images: np.ndarray) -> list[np.ndarray]:
        """Returns arrays `[N, F]`. One view of a copy is enough, and the copies take turns."""
        each = features.each(images, self.views)
        moves = [each[:, i] - each.mean(axis=1) for i in range(min(2, len(self.views) - 1))]
        kinds = [(key, change) for key, own in changes.EVERYDAY.items() for change in own]
        for number, (key, change) in enumerate(kinds * (1 + (2 * len(images) <= MOST_VARIED))):
            if key in self.invariances:
                turn = number % len(self.views)
                copy = Copy(f"everyday {number}", [change], number)
                weight = changes.WEIGHTS.get(change, 1)
                changed = features(images, [self.views[turn]], copy=copy)
                moves.append(weight * (changed - each[:, turn]))
        return moves
