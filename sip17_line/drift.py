"""Notices when the line no longer looks like the photos that an export was made from.

An alarm needs a change that is large enough to matter, not only one that is significant: photos
from another day always differ a little, and a test for any difference would never be silent.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from metrics import files
from metrics.formats import Format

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


@dataclasses.dataclass(frozen=True, eq=False)
class Baseline:
    """What known parts looked like when the export was made.

    Attributes:
        labels: The class `[N]` of each measured photo.
        measures: Its `MEASURES` `[N, 4]`.
    """

    labels: np.ndarray
    measures: np.ndarray

    def __post_init__(self) -> None:
        if self.measures.shape != (*self.labels.shape, len(MEASURES)):
            raise ValueError("'labels' and 'measures' do not fit")

    def save(self, path: files.StrPath) -> None:
        """Writes an `.npz` file atomically."""
        _FORMAT.write_npz(path, **vars(self))

    @classmethod
    def load(cls, path: files.StrPath) -> "Baseline":
        """Reads what `save` wrote, or raises `InputError`."""
        return _FORMAT.read_npz(path)


_FORMAT = Format(Baseline)


class _Level:
    """Watches the middle half of the last values, each taken from its own class's usual value.

    So neither another mix of classes nor a minority of strange parts moves it.
    """

    def __init__(self, values: np.ndarray, labels: np.ndarray, least: float | None) -> None:
        finite = np.isfinite(values)
        values, labels = values[finite], labels[finite]
        self._overall = _middle(values)
        self._usual = {
            label: _middle(values[labels == label])
            for label, count in collections.Counter(labels.tolist()).items()
            if count >= _LEAST_OF_CLASS
        }
        apart = values - [self._usual.get(label, self._overall) for label in labels.tolist()]
        spread = float(np.subtract(*np.quantile(apart, [0.75, 0.25]))) / 1.35
        error = spread * math.sqrt(1 / WINDOW + 1 / len(values))
        self._limit = (least or _SCORE_CHANGE * float(values.std())) + _STANDARD_ERRORS * error
        self._last: collections.deque[float] = collections.deque(maxlen=WINDOW)
        self.change, self.raised = 0.0, False

    def add(self, value: float, label: int | None) -> None:
        if not math.isfinite(value):
            return
        self._last.append(value - self._usual.get(label, self._overall))
        if len(self._last) == WINDOW:
            self.change = sum(sorted(self._last)[WINDOW // 4 : -WINDOW // 4]) / (WINDOW // 2)
            self.raised = abs(self.change) > self._limit * (_CLEARS_AT if self.raised else 1)


def _middle(values: np.ndarray) -> float:
    quarter = len(values) // 4
    return float(np.sort(values)[quarter : len(values) - quarter].mean())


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


class Monitor:
    """The drift alarms of one export. It keeps a fixed number of values, and is not thread-safe.

    Args:
        rejected: How many held-out known parts the export rejected, and of how many.
        scores: Such parts' scores `[N]` and classes `[N]`, where the export has them.
        baseline: Its photos' measures, where it has them.
    """

    def __init__(
        self,
        rejected: tuple[int, int],
        scores: tuple[np.ndarray, np.ndarray] | None = None,
        baseline: Baseline | None = None,
    ) -> None:
        self._rejects = _Rate(*rejected) if rejected[1] else None
        self._levels: dict[str, _Level] = {}
        if scores is not None and np.isfinite(scores[0]).any():
            self._levels["score"] = _Level(*scores, least=None)
        if baseline is not None and len(baseline.labels):
            for values, (name, least) in zip(baseline.measures.T, MEASURES.items(), strict=True):
                self._levels[name] = _Level(values, baseline.labels, least)

    @property
    def watched(self) -> list[str]:
        """The names of the alarms that this export's data allows."""
        names = [name for name in self._levels if name != "side"]
        return ["reject_rate", *names] if self._rejects else names

    def add(self, label: int, rejected: bool, score: float, measures: Sequence[float] = ()) -> None:
        """Takes in one whole part: its best class, its decision, its score and its `measure`."""
        if self._rejects:
            self._rejects.add(rejected)
        for name, value in (("score", score), *zip(MEASURES, measures, strict=False)):
            if name in self._levels:
                self._levels[name].add(value, label)

    def add_light(self, measures: Sequence[float]) -> None:
        """Takes in a frame without a whole part, which tells of the lamp and of nothing else."""
        if "brightness" in self._levels:
            self._levels["brightness"].add(measures[0], None)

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
        camera = f"The change in {found[0].name} is the likely cause." if found else None
        if self._rejects and self._rejects.raised:
            message = f"{self._rejects} were rejected, where {self._rejects.usual:.0%} is usual"
            cause = camera or "A part that the model does not know is on the line. See Review."
            found.append(Alarm("reject_rate", message, cause))
        if changes.get("score", 0) > 0:
            cause = camera or "The parts or the belt look different: a new batch, finish or dirt."
            found.append(Alarm("score", "The model is less sure of most parts than usual", cause))
        return found


def _by(change: float, less: str, more: str) -> str:
    return f"{abs(math.expm1(change)):.0%} {less if change < 0 else more}"
