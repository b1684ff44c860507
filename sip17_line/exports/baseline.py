"""What known parts usually score and look like, as an export stores it."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sip17_core.formats import Finite
from sip17_line.exports.pictures import MEASURES, chroma, measure

CHROMA = "chroma"  # No alarm watches it, as it is the parts' own.

_LEAST_OF_CLASS = 5
# The change that is plain in a single picture, and the words for less and for more.
_PLAIN = {
    "brightness": (0.4, "darker", "brighter"),
    "sharpness": (0.4, "softer", "sharper"),
    "side": (0.4, "smaller", "larger"),
    "noise": (1.2, "smoother", "noisier"),
}


@dataclasses.dataclass(frozen=True)
class Baseline:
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


def baseline(name: str, values: ArrayLike, labels: ArrayLike) -> dict[str, Baseline]:
    """Returns `{name: ...}` for `values` `[N]` of the classes `labels`, or {} if none is finite."""
    finite = np.isfinite(np.asarray(values, float))
    values, labels = np.asarray(values, float)[finite], np.asarray(labels)[finite]
    if not len(values):
        return {}
    overall, counts = _middle(values), collections.Counter(labels.tolist())
    by_class = {k: _middle(values[labels == k]) for k, n in counts.items() if n >= _LEAST_OF_CLASS}
    apart = values - [by_class.get(label, overall) for label in labels.tolist()]
    spread = float(np.subtract(*np.quantile(apart, [0.75, 0.25]))) / 1.35
    return {name: Baseline(overall, by_class, float(values.std()), spread, len(values))}


def measured_baselines(
    measures: Sequence[np.ndarray], labels: Sequence[str]
) -> dict[str, Baseline]:
    """Returns the `baseline` of each of the `MEASURES`, from one `measure` for each photo."""
    columns = zip(MEASURES, np.reshape(measures, (-1, len(MEASURES))).T, strict=True)
    return {k: v for name, values in columns for k, v in baseline(name, values, labels).items()}


def oddity(picture: Image.Image, baselines: Mapping[str, Baseline], label: str) -> str | None:
    """Returns what plainly sets one picture apart from the training photos of its best class."""
    if CHROMA not in baselines:  # An export from before it was measured keeps its reasons.
        return None
    if chroma(picture) <= 1 and baselines[CHROMA].overall > 10:
        return "the picture has no colour"
    for name, value in zip(MEASURES, measure(picture), strict=True):
        if name in _PLAIN and (own := baselines.get(name)):
            least, *words = _PLAIN[name]
            apart = value - own.by_class.get(label, own.overall)
            if abs(apart) > max(least, 2.5 * own.spread):
                return f"the picture is much {words[int(apart > 0)]}"
    return None


def renewed(
    old: Mapping[str, Baseline], measures: Sequence[Sequence[float]], labels: Sequence[str]
) -> dict[str, Baseline]:
    """Returns `measured_baselines` from few photos, with the classes as far apart as in `old`."""
    found = measured_baselines(list(map(np.array, measures)), labels)
    for name, values in zip(MEASURES, np.transpose(measures), strict=True):
        if was := old.get(name):
            apart = values - [was.by_class.get(label, was.overall) for label in labels]
            change = baseline(name, apart, [""] * len(apart))[name]
            by_class = {label: value + change.overall for label, value in was.by_class.items()}
            found[name] = dataclasses.replace(
                found[name],
                overall=was.overall + change.overall,
                by_class=by_class,
                spread=change.spread,
            )
    return found


def _middle(values: np.ndarray) -> float:
    quarter = len(values) // 4
    return float(np.sort(values)[quarter : len(values) - quarter].mean())
