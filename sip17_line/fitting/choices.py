"""Selects views, canvas, colour and backbone by cross-validation on a sample of train.

Each question has a default. An alternative takes its place only if its accuracy and its AUROC on
left-out classes are together higher by more than chance would explain.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from metrics.errors import UsageError
from metrics.policy import MaxError, Policy
from sip17_line.backbones import DEFAULT
from sip17_line.fitting.features import Features
from sip17_line.fitting.folds import Trial
from sip17_line.fitting.head import MAX_ANCHORS, OUTLIER, Raw, Rows
from sip17_line.fitting.signals import Score

VIEWS = {
    (0, 1, 2, 3): "all four quarter turns",
    (0, 2): "upright and upside down",
    (0, 4): "upright and mirrored",
    (0,): "as photographed",
}
_LEAST_GAIN = 0.005
_SECOND, _WEAK = "facebook/dinov2-small", 0.9
_OUTLIERS = 100
_WEIGHTS = (0.3, 0.45, 0.6, 0.75, 0.9, 1.0)


@dataclasses.dataclass(frozen=True)
class Design:
    """The answers.

    Attributes:
        backbone: Its name or folder.
        canvas: As for `read_image`.
        color: Whether the input is RGB.
        views: The turns and flips whose features are averaged.
        mirror: Whether each training photo's mirror image is learnt as the same part.
        outliers: Whether stretched training photos are learnt as no part.
        score: The weights of the signals.
    """

    backbone: str
    canvas: int
    color: bool
    views: tuple[int, ...] = (0, 1, 2, 3)
    mirror: bool = False
    outliers: bool = False
    score: Score = dataclasses.field(default_factory=Score)

    def words(self) -> dict[str, str]:
        """Returns each answer as a user is told it."""
        canvases = {0: "stretched to a square", 1: "proportions kept"}
        weight = self.score.margin
        return {
            "Backbone": self.backbone,
            "Views": VIEWS[self.views],
            "Canvas": canvases.get(
                self.canvas, f"size and proportions kept ({self.canvas} pixels)"
            ),
            "Colour": "used" if self.color else "ignored",
            "Mirror images": "the same part" if self.mirror or 4 in self.views else "not learnt",
            "Outliers": "stretched photos are learnt as no part" if self.outliers else "none",
            "Distance": f"{self.score.angle:.0%} by angle" if self.score.angle else "plain",
            "Score": f"{1 - weight:.0%} distance to the training photos, {weight:.0%} margin "
            "between classes",
        }


class Tried(NamedTuple):
    """One line of the report: a question, an answer, and its figures inside train."""

    question: str
    answer: str
    accuracy: float
    auroc: float | None
    is_chosen: bool


def extra_rows(design: Design, images: np.ndarray, photos: Rows, features: Features) -> Rows:
    """Returns the rows that a design adds to the training photos' own."""
    rows = photos.take(np.arange(0))
    if design.mirror:
        mirrored = features(images, [view ^ 4 for view in design.views])
        rows = rows.plus(photos._replace(features=mirrored))
    if design.outliers:
        # By content, so that the same photos are stretched in the same way by the next fit.
        keys = np.array([image.sum(dtype=np.int64) % 1009 for image in images])
        some = np.argsort(keys, kind="stable")[: min(_OUTLIERS, -(-len(images) // 3))]
        stretched = np.stack([_stretched(images[row], keys[row]) for row in some])
        labels = np.full(len(some), OUTLIER)
        rows = rows.plus(Rows(features(stretched, design.views), labels, photos.groups[some]))
    return rows


def _stretched(image: np.ndarray, key: int) -> np.ndarray:
    side, part = len(image), len(image) * 0.22
    box = (part, 0, side - part, side) if key % 2 else (0, part, side, side - part)
    picture = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
    stretched = picture.resize((side, side), Image.Resampling.BILINEAR, box)
    return np.asarray(stretched).reshape(image.shape)


class Chooser:
    """Tries designs on the sample.

    Args:
        pixels: Gives the sample's images for a canvas and a choice of colour.
        labels: The sample's labels.
        groups: Its groups.
        features: Gives the features of a backbone by its name.
        seed: For the folds.
    """

    def __init__(
        self,
        pixels: Callable[[int, bool], np.ndarray],
        labels: np.ndarray,
        groups: np.ndarray,
        features: Callable[[str], Features],
        seed: int,
    ) -> None:
        self._pixels, self._features, self._seed = functools.cache(pixels), features, seed
        self._labels, self._groups = labels, groups
        self._trials: dict[Design, Trial] = {}
        self.tried: list[Tried] = []

    def choose(
        self, backbone: str | None, canvases: list[int], colors: list[bool], train_size: int
    ) -> Design:
        """Returns the best design. The first canvas and the first colour are the defaults."""
        design = Design(backbone or DEFAULT, canvases[0], colors[0])
        design = self._best("Views", design, [{"views": views} for views in list(VIEWS)[1:]])
        # One view is enough to tell these apart, at a quarter of the cost.
        quick = dataclasses.replace(design, views=(0,))
        others = [{"canvas": c} for c in canvases[1:] if self._differs(quick, c, quick.color)]
        quick = self._best("Canvas", quick, others)
        others = [{"color": c} for c in colors[1:] if self._differs(quick, quick.canvas, c)]
        design = dataclasses.replace(self._best("Colour", quick, others), views=design.views)
        design = design if backbone else self._backbone(design)
        if 4 not in design.views and 2 * train_size <= MAX_ANCHORS:
            design = self._best("Mirror images", design, [{"mirror": True}], least=0, errors=1)
        design = self._best("Outliers", design, [{"outliers": True}])
        design = self._best("Distance", design, [{"score": Score(angle=a)} for a in (0.0, 0.5)])
        scores = [dataclasses.replace(design.score, margin=weight) for weight in (0.0, 0.6)]
        return self._best("Score", design, [{"score": score} for score in scores])

    def _backbone(self, design: Design) -> Design:
        """Where the ResNet is weak, tries one view of DINOv2, which takes about as long as four."""
        if all(m.mean() >= _WEAK for m in self._trial(design).merits(design.score) if len(m)):
            return design
        try:
            self._features(_SECOND)
        except UsageError as error:
            logging.getLogger(__name__).warning(f"A second backbone was not tried: {error}")
            return design
        return self._best("Backbone", design, [{"backbone": _SECOND, "views": (0,)}], errors=1)

    def _differs(self, design: Design, canvas: int, color: bool) -> bool:
        return bool(
            (self._pixels(canvas, color) != self._pixels(design.canvas, design.color)).any()
        )

    def _best(
        self,
        question: str,
        default: Design,
        changes: Sequence[Mapping[str, Any]],
        least: float = _LEAST_GAIN,
        errors: float = 2,
    ) -> Design:
        if not changes:
            return default
        designs = [default, *(dataclasses.replace(default, **change) for change in changes)]
        merits = [self._trial(design).merits(design.score) for design in designs]
        gains = [0.0]
        for merit in merits[1:]:
            steps = [new - old for new, old in zip(merit, merits[0], strict=True) if len(new)]
            gain, noise = sum(s.mean() for s in steps), sum(s.var() / len(s) for s in steps) ** 0.5
            gains.append(gain if gain > least + errors * noise else -1)
        best = designs[int(np.argmax(gains))]
        for design, (right, caught) in zip(designs, merits, strict=True):
            if len(right):
                auroc = float(caught.mean()) if len(caught) else None
                answer = design.words()[question]
                self.tried.append(Tried(question, answer, right.mean(), auroc, design is best))
        return best

    def _trial(self, design: Design) -> Trial:
        key = dataclasses.replace(design, score=Score())
        if key not in self._trials:
            images = self._pixels(design.canvas, design.color)
            features = self._features(design.backbone)
            photos = Rows(features(images, design.views), self._labels, self._groups)
            extra = extra_rows(design, images, photos, features)
            classes = int(self._labels.max()) + 1
            self._trials[key] = Trial(photos, extra, classes, features.kinds, self._seed)
        return self._trials[key]


def for_policy(score: Score, policy: Policy | None, raw: Raw, labels: np.ndarray) -> Score:
    """Returns the score, scaled, and with as much weight on the margin as an error bound needs.

    The distance finds unknown parts, but the margin finds mistakes. A bound is certified where the
    error is about half of it, so that is where the two are compared, on out-of-fold photos.
    """
    score = score.scaled_to(raw)
    if not isinstance(policy, MaxError):
        return score
    wrong = raw.votes.mean(axis=1).argmax(axis=-1) != labels
    counts = np.arange(1, len(wrong) + 1)

    def accepted(weight: float) -> float:
        order = np.argsort(dataclasses.replace(score, margin=weight)(raw))
        is_safe = wrong[order].cumsum() <= policy.max_error / 2 * counts
        return counts[is_safe].max(initial=0) / len(wrong)

    weights = [score.margin, *(weight for weight in _WEIGHTS if weight > score.margin)]
    enough = next(weight for weight in weights if accepted(weight) >= accepted(1) - 0.01)
    return dataclasses.replace(score, margin=enough)
