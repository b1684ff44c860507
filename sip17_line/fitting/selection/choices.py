"""Selects a `Design` by cross-validation on a sample of train.

Each question has a default. An alternative takes its place only if its accuracy and its AUROC on
left-out classes are together higher by more than chance would explain.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metrics.policy import AcceptRate, MaxError, Policy
from sip17_core.errors import UsageError
from sip17_line.backbones import DEFAULT
from sip17_line.exports.manifest import FITTED_SCORE
from sip17_line.fitting.ensemble.head import MAX_ANCHORS, Raw, Rows
from sip17_line.fitting.features import changes, light
from sip17_line.fitting.features.framing import Framing, sizes
from sip17_line.fitting.features.pooled import Features
from sip17_line.fitting.score import size
from sip17_line.fitting.score.signals import Score
from sip17_line.fitting.selection.design import VIEWS, Design
from sip17_line.fitting.selection.folds import Sized, Trial
from sip17_line.fitting.threshold.rates import FEW_OF_EACH, TOLERATED_ERROR

_LEAST_GAIN = 0.005
_TINY = 100  # Fewer photos share their luck, so that their standard error understates it.
# The trials see one lamp. Without matching, a new one can stop the line, so that must gain much.
_PRICE_OF_LIGHT = 0.05
_PRICE_OF_DETAIL = 0.03  # It triples the backbone's time.
_SECOND = "facebook/dinov2-small"
_WEAK, _WEAK_IF_TURNED = 0.9, 0.8  # It is seldom better on a part that stands out from its belt.
_WEIGHTS = (0.3, 0.45, 0.6, 0.75, 0.9, 1.0)
_FEW, _COPIES = 600, 800  # Up to so many photos get up to so many copies of each kind.
_SURE_BELOW, _PRICE_OF_SPEED = (0.25, 0.0), 0.003
_HOPELESS = 3.0  # No further view brings such a score down to a usual threshold.

# What a design changes for each known photo's accuracy, and each unknown one's share of the AUROC.
Steps = list[np.ndarray]


class Tried(NamedTuple):
    """One line of the report: a question, an answer, and its figures inside train."""

    question: str
    answer: str
    accuracy: float
    auroc: float | None
    is_chosen: bool


class Sample(NamedTuple):
    """The photos that designs are tried on.

    Attributes:
        pixels: Gives their images for a canvas and a choice of colour.
        labels: `[N]`.
        groups: `[N]`.
        folds: `[N]`.
        varied: The rows that get everyday copies.
        may_turn: Whether each part may be turned to its long axis, which needs its outline.
        has_sizes: Whether they show whole parts on a belt, at one scale.
    """

    pixels: Callable[[int, bool], np.ndarray]
    labels: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    varied: np.ndarray
    may_turn: bool
    has_sizes: bool


class Chooser:
    """Tries designs on a sample, with the features of a backbone by its name and side."""

    def __init__(
        self, sample: Sample, backbones: Callable[[str, int], Features], seed: int
    ) -> None:
        self._sample, self._backbones, self._seed = sample, backbones, seed
        self._pixels = functools.cache(sample.pixels)
        self._belt = functools.cache(lambda *given: light.belt_of(self._pixels(*given)))
        self._sized = functools.cache(self._measured)
        self._trials: dict[Design, Trial] = {}
        self.tried: list[Tried] = []

    def choose(
        self,
        backbone: str | None,
        canvases: list[int],
        colors: list[bool],
        sides: list[int],
        train_size: int,
    ) -> Design:
        """Returns the best design. The first canvas, colour and side are the defaults."""
        whole = Framing(sides[0])
        design = Design(backbone or DEFAULT, canvases[0], colors[0], whole, match_light=True)
        if not self._sample.labels.any():  # The angle is about the mean, where one class lies.
            design = dataclasses.replace(design, score=Score(angle=0.0))
        design = self._best("Views", design, [{"views": views} for views in list(VIEWS)[1:]])
        lies_any_way = 1 in design.views
        is_few = train_size < FEW_OF_EACH * len(np.unique(self._sample.labels))
        if lies_any_way and self._sample.may_turn:
            design = self._framing(design, is_few)
        design = self._input(design, canvases, colors)
        full = dataclasses.replace(design.framing, side=sides[-1])
        finer = [{"framing": full}] * (len(sides) > 1)
        design = self._best("Detail", design, finer, least=_PRICE_OF_DETAIL, errors=1)
        design = self._what_may_vary(design if backbone else self._backbone(design, full))
        if 4 not in design.views and 2 * train_size <= MAX_ANCHORS:
            design = self._best("Mirror images", design, [{"mirror": True}], least=0, errors=1)
        design = self._best("Outliers", design, [{"outliers": True}])
        if train_size <= _FEW:
            design = self._copies(design, lies_any_way, _COPIES // train_size)
        design = self._scored("Distance", design, [{"angle": angle} for angle in (0.0, 0.5)])
        design = self._scored("Score", design, [{"margin": weight} for weight in (0.0, 0.6)])
        return self._quickest(design, is_few)

    def features(self, design: Design) -> Features:
        """Returns what turns an image into a design's features."""
        belt = self._belt(design.canvas, design.color)
        features = self._backbones(design.backbone, design.framing.side)
        return dataclasses.replace(
            features, framing=design.framing, belt=belt if design.match_light else ()
        )

    def _measured(self, canvas: int, color: bool) -> Sized:
        sample = self._sample
        if not sample.has_sizes:
            return None, None
        images, classes = self._pixels(canvas, color), sample.labels.max() + 1
        found = sizes(light.matched(images, self._belt(canvas, color)))
        return size.learn(found, sample.labels, classes, sample.folds, may_zoom=True)[1:]

    def _framing(self, whole: Design, is_few: bool) -> Design:
        """Turning a part to its long axis is the default where its outline tells its class.

        Photos of one session repeat their poses, which flatters the whole picture, the more so the
        fewer they are.
        """
        turned = dataclasses.replace(whole, framing=Framing(whole.framing.side, True), views=(0, 2))
        _, weight = self._sized(whole.canvas, whole.color)
        if weight:  # The square zooms with the part, so its looks no longer show a wrong size.
            turned = dataclasses.replace(turned, score=dataclasses.replace(whole.score, slack=0.5))
        default, other = (turned, whole) if weight else (whole, turned)
        fields = {"framing": other.framing, "views": other.views, "score": other.score}
        return self._best("Framing", default, [fields], errors=3 if is_few else 1)

    def _input(self, design: Design, canvases: list[int], colors: list[bool]) -> Design:
        """Chooses what the backbone sees. One view is enough for that, at a quarter of the cost."""
        quick = dataclasses.replace(design, views=(0,))
        others = [{"canvas": c} for c in canvases[1:] if self._differs(quick, c, quick.color)]
        quick = self._best("Canvas", quick, others)
        others = [{"color": c} for c in colors[1:] if self._differs(quick, quick.canvas, c)]
        quick = self._best("Colour", quick, others)
        quick = dataclasses.replace(quick, match_light=bool(self.features(quick).belt))
        quick = self._best(
            "Light", quick, [{"match_light": False}] * quick.match_light, _PRICE_OF_LIGHT
        )
        return dataclasses.replace(quick, views=design.views)

    def _what_may_vary(self, design: Design) -> Design:
        """Each everyday change is ignored, unless it clearly helps to tell the parts apart."""
        design = dataclasses.replace(design, invariances=frozenset(changes.EVERYDAY))
        questions = {"texture": "Sharpness and grain", "size": "A few per cent of size"}
        for key, question in (
            questions | ({} if design.match_light else {"light": "Light"})
        ).items():
            design = self._best(
                question, design, [{"invariances": design.invariances - {key}}], least=0.02
            )
        return design

    def _copies(self, design: Design, lies_any_way: bool, most: int) -> Design:
        """Turned copies win a tie where parts lie any way. Recoloured ones never do."""
        if not design.framing.turned:
            counts = [min(most, 3), 0][:: 1 if lies_any_way else -1]
            design = dataclasses.replace(design, turned=counts[0])
            design = self._best("Turned copies", design, [{"turned": counts[1]}], errors=1)
        return self._best("Recoloured copies", design, [{"recoloured": min(most, 4)}], errors=0.5)

    def _backbone(self, design: Design, full: Framing) -> Design:
        """Where the ResNet is weak, tries one view of DINOv2, which takes several times as long."""
        weak = _WEAK_IF_TURNED if design.framing.turned else _WEAK
        if all(m.mean() >= weak for m in self._merits(design) if len(m)):
            return design
        try:
            self._backbones(_SECOND, full.side)
        except UsageError as error:
            logging.getLogger(__name__).warning(f"A second backbone was not tried: {error}")
            return design
        second = {"backbone": _SECOND, "framing": full, "views": (0,)}
        return self._best("Backbone", design, [second], errors=1)

    def _quickest(self, design: Design, is_few: bool) -> Design:
        """Skips the further views of as many images as costs next to nothing.

        Few photos cannot show that cost, so then only the surer half of the parts may skip them,
        and only if they are turned, which leaves little to the further view.
        """
        if len(design.views) == 1 or (is_few and not design.framing.turned):
            return design
        limits = _SURE_BELOW[-1:] if is_few else _SURE_BELOW
        scores = (dataclasses.replace(design.score, sure_below=sure) for sure in limits)
        designs = [dataclasses.replace(design, score=score) for score in scores]
        is_free = (d for d in designs if _gain(self._steps(design, d)) > -_PRICE_OF_SPEED)
        best = self._note("Further views", [design, *designs], next(is_free, design))
        if best is design:
            return design
        # The trials would count the order among such parts, which no decision depends on.
        score = dataclasses.replace(best.score, sure_above=_HOPELESS)
        return dataclasses.replace(best, score=score)

    def _differs(self, design: Design, canvas: int, color: bool) -> bool:
        return bool(
            (self._pixels(canvas, color) != self._pixels(design.canvas, design.color)).any()
        )

    def _scored(self, question: str, design: Design, fields: list[dict[str, Any]]) -> Design:
        scores = [dataclasses.replace(design.score, **field) for field in fields]
        return self._best(question, design, [{"score": score} for score in scores])

    def _best(
        self,
        question: str,
        default: Design,
        fields: Sequence[Mapping[str, Any]],
        least: float = _LEAST_GAIN,
        errors: float = 2,
    ) -> Design:
        errors += len(self._sample.labels) < _TINY

        def wins(steps: Steps) -> bool:
            noise = sum(step.var() / len(step) for step in steps) ** 0.5
            return _gain(steps) > least + errors * noise

        # Where not even a faultless answer would win, none is worth computing.
        if not fields or not wins([1 - merit for merit in self._merits(default) if len(merit)]):
            return default
        others = [dataclasses.replace(default, **field) for field in fields]
        gains = {default: 0.0}
        for other in others:
            steps = self._steps(default, other)
            gains[other] = _gain(steps) if wins(steps) else -1
        return self._note(question, list(gains), max(gains, key=gains.__getitem__))

    def _steps(self, old: Design, new: Design) -> Steps:
        pairs = zip(self._merits(new), self._merits(old), strict=True)
        return [after - before for after, before in pairs if len(after)]

    def _note(self, question: str, designs: list[Design], best: Design) -> Design:
        for design in designs:
            right, caught = self._merits(design)
            if len(right) and self._sample.labels.any():
                auroc = float(caught.mean()) if len(caught) else None
                answer = design.words()[question]
                self.tried.append(Tried(question, answer, right.mean(), auroc, design is best))
        return best

    def _merits(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        key, sample = dataclasses.replace(design, score=Score()), self._sample
        if not sample.labels.any():  # One class is never misnamed, so every default stands.
            return np.ones(len(sample.labels)), np.empty(0)
        if key not in self._trials:
            images, features = self._pixels(design.canvas, design.color), self.features(design)
            looks = design.looks(features, images)
            photos = Rows(looks[:, -1], sample.labels, sample.groups)
            training = design.training_set(features, images, photos, sample.varied)
            sized = self._sized(design.canvas, design.color)
            self._trials[key] = Trial(training, looks, sample.folds, self._seed, sized)
        return self._trials[key].merits(design.score)


def _gain(steps: Steps) -> float:
    return sum(step.mean() for step in steps)


def for_policy(score: Score, policy: Policy | None, looks: list[Raw], labels: np.ndarray) -> Score:
    """Returns the score, scaled, and with as much weight on the margin as an error bound needs.

    The distance finds unknown parts, but the margin finds mistakes. A bound is certified where the
    error is about half of it, so that is where the two are compared, on out-of-fold photos. Without
    a rule, the bound is the error that the default tolerates.
    """
    score = score.scaled_to(looks, labels)
    if policy and not isinstance(policy, MaxError):
        return score
    error, most = TOLERATED_ERROR, AcceptRate.accept_rate
    if isinstance(policy, MaxError):
        error, most = policy.max_error / 2, 1
    counts = np.arange(1, len(labels) + 1)

    def accepted(weight: float) -> float:
        found = dataclasses.replace(score, margin=weight).outputs(looks)
        wrong = found.logits.mean(axis=1).argmax(axis=-1) != labels
        is_safe = wrong[np.argsort(found.signals[FITTED_SCORE])].cumsum() <= error * counts
        return min(most, counts[is_safe].max(initial=0) / len(labels))

    # Without a rule, unknown parts count too, so the distance keeps a say.
    weights = [score.margin, *(w for w in _WEIGHTS if score.margin < w <= (1 if policy else 0.6))]
    enough = next(w for w in weights if accepted(w) >= accepted(weights[-1]) - 0.01)
    return dataclasses.replace(score, margin=enough)
