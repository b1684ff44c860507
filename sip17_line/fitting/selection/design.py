"""How a fit treats its photos, and the training set that follow from that."""

import dataclasses

import numpy as np

from sip17_line.backbones.extractor import view
from sip17_line.fitting.ensemble.head import OUTLIER, Rows
from sip17_line.fitting.ensemble.training_set import TrainingSet
from sip17_line.fitting.features import changes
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
        return {
            "Backbone": self.backbone,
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
            "Further views": f"skipped below a score of {sure:g}" if sure > -np.inf else "always",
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
        for rows in self._copies(features, images):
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
            rows = features(changes.copies(images[few], changes.stretched), self.views)
            extra = extra.plus(Rows(rows, np.full(len(few), OUTLIER), photos.groups[few]))
        return TrainingSet(photos, extra, moves, classes, features.kinds)

    def _copies(self, features: Features, images: np.ndarray) -> list[np.ndarray]:
        turns = [changes.turned(90 * (i + 1) / (self.turned + 1)) for i in range(self.turned)]
        made = [changes.copies(images, turn) for turn in turns]
        for number in range(self.recoloured):
            source = images
            if self.turned:  # At angles between those of the turned copies.
                turn = changes.turned(90 * (number + 0.5) / self.recoloured)
                source = changes.copies(images, turn)
            made.append(changes.copies(source, changes.recoloured, number))
        return [features(copies, self.views) for copies in made]

    def _everyday_moves(self, features: Features, images: np.ndarray) -> list[np.ndarray]:
        """Returns arrays `[N, F]`. One view of a copy is enough, and the copies take turns."""
        each = features.each(images, self.views)
        moves = [each[:, i] - each.mean(axis=1) for i in range(min(2, len(self.views) - 1))]
        kinds = [(key, change) for key, own in changes.EVERYDAY.items() for change in own]
        for number, (key, change) in enumerate(kinds * (1 + (2 * len(images) <= MOST_VARIED))):
            if key in self.invariances:
                turn = number % len(self.views)
                copies = changes.copies(view(images, self.views[turn]), change, number)
                weight = changes.WEIGHTS.get(change, 1)
                moves.append(weight * (features(copies, [0]) - each[:, turn]))
        return moves
