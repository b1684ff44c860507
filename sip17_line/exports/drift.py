"""Notices when the line no longer looks like the photos that an export was made from.

An alarm needs a change that is large enough to matter, not only one that is significant: photos
from another day always differ a little, and a test for any difference would never be silent.
"""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from metrics.storage.formats import Finite

# Each measure is a logarithm, so a change is a ratio. These are the least changes that matter.
MEASURES = {"brightness": 0.18, "sharpness": 0.2, "size": 0.08, "side": 0.08}
WINDOW = 80

_SIDE = 160  # Pictures are measured at no more than this many cells a side.
_COARSE = 6  # An edge is sharp if it rises as far in one cell as in this many.
_SCORE_CHANGE = 1.0  # In standard deviations of the known parts' scores.
_STANDARD_ERRORS = 3.0
_CLEARS_AT = 0.6  # Of the limit, so that an alarm does not flicker.
_RATE_CHANGE = 0.08
_RATE_EVIDENCE = 70.0
_LEAST_OF_CLASS = 5


@dataclasses.dataclass(frozen=True)
class Alarm:
    """Something that needs a person.

    Attributes:
        name: What a program should match on.
        message: What was seen.
        cause: What is likely behind it, and what to do.
    """

    name: str
    message: str
    cause: str


def measure(picture: Image.Image) -> np.ndarray:
    """Returns the `MEASURES` `[4]` of an 8-bit picture of one part."""
    factor = -(-max(picture.size) // _SIDE)
    grey = np.asarray(picture.convert("L").reduce(factor), np.float32)
    few = grey[::2, ::2]
    # The bright end is the backdrop or the highlights, so a run of dark parts leaves it alone.
    brightness = _quantile(few, 0.9) + 1
    backdrop = _quantile(np.concatenate([few[0], few[-1], few[:, 0], few[:, -1]]), 0.5)
    apart = abs(few - backdrop)
    covered = np.count_nonzero(apart >= 0.35 * _quantile(apart, 0.98)) / apart.size
    side = math.sqrt(picture.width * picture.height)
    sharpness = (_edges(grey, 1) / _edges(grey, _COARSE)) ** 0.25
    return np.log([brightness, sharpness, side * math.sqrt(covered), side])


def _quantile(values: np.ndarray, share: float) -> float:
    rank = int(share * (values.size - 1))  # Ten times as fast as `np.quantile` at this size.
    return float(np.partition(values, rank, axis=None)[rank])


def _edges(grey: np.ndarray, step: int) -> float:
    """Returns the sum of the differences' fourth powers, in which edges count and noise hardly."""
    down, across = grey[step:, ::2] - grey[:-step, ::2], grey[::2, step:] - grey[::2, :-step]
    return 1 + sum(float(np.square(np.square(d)).sum()) for d in (down, across))


@dataclasses.dataclass(frozen=True)
class Usual:
    """What the score, or a measure, was for known parts when the export was made.

    Attributes:
        overall: The mean of the middle half of the values.
        by_class: The same for each class that had a few.
        deviation: Their standard deviation.
        spread: Their robust standard deviation about their own class's usual value.
        count: How many there were.
    """

    overall: Finite
    by_class: dict[str, Finite]
    deviation: Finite
    spread: Finite
    count: Annotated[int, msgspec.Meta(ge=1)]


def usual(name: str, values: ArrayLike, labels: ArrayLike) -> dict[str, Usual]:
    """Returns `{name: ...}` for `values` `[N]` of the classes `labels`, or {} if none is finite."""
    finite = np.isfinite(np.asarray(values, float))
    values, labels = np.asarray(values, float)[finite], np.asarray(labels)[finite]
    if not len(values):
        return {}
    overall, counts = _middle(values), collections.Counter(labels.tolist())
    by_class = {k: _middle(values[labels == k]) for k, n in counts.items() if n >= _LEAST_OF_CLASS}
    apart = values - [by_class.get(label, overall) for label in labels.tolist()]
    spread = float(np.subtract(*np.quantile(apart, [0.75, 0.25]))) / 1.35
    return {name: Usual(overall, by_class, float(values.std()), spread, len(values))}


def usual_measures(measures: Sequence[np.ndarray], labels: Sequence[str]) -> dict[str, Usual]:
    """Returns the `usual` of each of the `MEASURES`, from one `measure` for each photo."""
    columns = zip(MEASURES, np.reshape(measures, (-1, len(MEASURES))).T, strict=True)
    return {k: v for name, values in columns for k, v in usual(name, values, labels).items()}


def _middle(values: np.ndarray) -> float:
    quarter = len(values) // 4
    return float(np.sort(values)[quarter : len(values) - quarter].mean())


class _Level:
    """Watches the middle half of the last values, each taken from its own class's usual value.

    So neither another mix of classes nor a minority of strange parts moves it.
    """

    def __init__(self, usual: Usual, least: float) -> None:
        error = usual.spread * math.sqrt(1 / WINDOW + 1 / usual.count)
        self._usual, self._limit = usual, least + _STANDARD_ERRORS * error
        self._last: collections.deque[float] = collections.deque(maxlen=WINDOW)
        self.change, self.raised = 0.0, False

    def add(self, value: float, label: str) -> None:
        if not math.isfinite(value):
            return
        self._last.append(value - self._usual.by_class.get(label, self._usual.overall))
        if len(self._last) == WINDOW:
            self.change = sum(sorted(self._last)[WINDOW // 4 : -WINDOW // 4]) / (WINDOW // 2)
            self.raised = abs(self.change) > self._limit * (_CLEARS_AT if self.raised else 1)


class _Rate:
    """Page's cumulative sum: it adds up how far events run ahead of a tolerated rate."""

    def __init__(self, events: int, count: int) -> None:
        self.usual = events / count
        rate = (events + 1) / (count + 2)
        error = math.sqrt(rate * (1 - rate) / count)
        self._tolerated = min(rate + _RATE_CHANGE + 1.5 * error, 0.99)
        self._limit = _RATE_EVIDENCE * self._tolerated * (1 - self._tolerated)
        self._sum, self.raised = 0.0, False
        self._last: collections.deque[bool] = collections.deque(maxlen=WINDOW)

    def add(self, event: bool) -> None:
        self._last.append(event)
        # The ceiling lets a long fault clear as soon as a short one.
        self._sum = min(max(self._sum + event - self._tolerated, 0), 1.2 * self._limit)
        self.raised = self._sum > self._limit * (0.2 if self.raised else 1)

    def __str__(self) -> str:
        return f"{sum(self._last)} of the last {len(self._last)} parts"


class _Framing:
    """Notices when frames stop showing one whole part, which all the other alarms need.

    A line that never had mostly such frames, as with several parts to a tray, raises nothing.
    """

    def __init__(self) -> None:
        self._last: collections.deque[bool] = collections.deque(maxlen=WINDOW)
        self._was_usual = self.raised = False

    def add(self, whole: bool) -> None:
        self._last.append(whole)
        count = sum(self._last)
        self._was_usual |= count >= WINDOW / 2
        self.raised = self._was_usual and count < WINDOW * (0.25 if self.raised else 0.1)


class Monitor:
    """The drift alarms of one export. It keeps a fixed number of values, and is not thread-safe.

    Args:
        rejected: How many held-out known parts the export rejected, and of how many.
        usual: What the export has stored for `score` and for the `MEASURES`.
    """

    def __init__(self, rejected: tuple[int, int], usual: Mapping[str, Usual]) -> None:
        self._rejects = _Rate(*rejected) if rejected[1] else None
        self._framing = _Framing()
        self._levels = {
            name: _Level(stored, MEASURES.get(name, _SCORE_CHANGE * stored.deviation))
            for name, stored in usual.items()
        }

    @property
    def watched(self) -> list[str]:
        """The names of the alarms that this export's data allows."""
        names = [name for name in self._levels if name != "side"]
        return ["reject_rate", *names] if self._rejects else names

    def add(self, label: str, rejected: bool, score: float, measures: Sequence[float] = ()) -> None:
        """Takes in one whole part: its best class, its decision, its score and its `measure`."""
        if self._rejects:
            self._rejects.add(rejected)
        for name, value in (("score", score), *zip(MEASURES, measures, strict=False)):
            if name in self._levels:
                self._levels[name].add(value, label)

    def add_frame(self, whole: bool) -> None:
        """Takes in whether a frame that is not empty shows one whole part."""
        self._framing.add(whole)

    def add_light(self, measures: Sequence[float]) -> None:
        """Takes in a frame without a whole part, which tells of the lamp and of nothing else."""
        if "brightness" in self._levels:
            self._levels["brightness"].add(measures[0], "")

    def alarms(self) -> list[Alarm]:
        """Returns the alarms that stand now, causes before their effects."""
        changes = {name: level.change for name, level in self._levels.items() if level.raised}
        found = []
        if change := changes.get("brightness"):
            cause = "The lamp is failing or covered" if change < 0 else "Stray light falls in"
            message = f"Pictures are {_by(change, 'darker', 'brighter')} than in training"
            found.append(Alarm("brightness", message, f"{cause}, or the exposure has changed."))
        if changes.get("sharpness", 0) < 0:
            cause = "The lens is dirty or out of focus, or the belt runs too fast."
            found.append(Alarm("sharpness", "Pictures are more blurred than in training", cause))
        if change := changes.get("size") or changes.get("side"):
            message = f"Parts look {_by(change, 'smaller', 'larger')} than in training"
            found.append(Alarm("size", message, "The camera has moved, or its zoom has changed."))
        if self._framing.raised:
            cause = "There is a mark on the lens or the belt, or the camera or its trigger is off."
            found.append(Alarm("framing", "Few frames show one whole part", cause))
        camera = f"The change in {found[0].name} is the likely cause." if found else None
        if self._rejects and self._rejects.raised:
            message = f"{self._rejects} were rejected, where {self._rejects.usual:.0%} is usual"
            cause = camera or "A part that the model does not know is on the line. See Review."
            found.append(Alarm("reject_rate", message, cause))
        if changes.get("score", 0) > 0:
            cause = camera or "There is a new part, batch or finish, or the belt is dirty."
            found.append(Alarm("score", "The model is less sure than usual", cause))
        return found


def _by(change: float, less: str, more: str) -> str:
    return f"{abs(math.expm1(change)):.0%} {less if change < 0 else more}"
