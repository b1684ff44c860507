"""All that a fit is asked to do, in a form that an export stores and a station changes."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Self, TypeVar

from metrics.policy import AcceptRate, LeastCost, MaxError, Policy
from metrics.uncertainty import SCORES
from sip17_core.errors import UsageError
from sip17_core.formats import Format
from sip17_core.options import check, option
from sip17_line.backbones import NAMES
from sip17_tfds import Source

FITTED_SCORE = "fitted"  # The score that `sip17 fit` chose, which its network computes.
FOR_CAD = ("unlabelled", "camera_tilt")

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Options:
    """Each field is a flag of `sip17 fit`."""

    backbone: str | None = option(
        None,
        f"Pretrained weights: {', '.join(NAMES)}, or a folder. By default the first, or the last "
        "where that is clearly better.",
    )
    small: bool = option(
        False, "Train a LeNet, which decides in a few milliseconds. It downloads nothing."
    )
    score: str | None = option(
        None,
        "What the threshold applies to. By default, what suits the photos and the rule.",
        choices=(FITTED_SCORE, *SCORES),
    )
    image_size: int | None = option(None, "The input's side. By default 112, or 32 with --small.")
    color: bool | None = option(None, "Whether to use colour. By default both are tried.")
    reviewed_dir: str | None = option(
        None,
        "More photos: a station's download, or CLASS/ or train/CLASS/ to learn from and "
        "validation/CLASS/ to check.",
    )
    background: str | None = option(
        None, "Shots of the empty belt, which help to find the parts. It implies --frames."
    )
    roi: tuple[int, ...] = option((), "The region of a frame to look at: left,top,right,bottom.")
    seed: int = option(0, "Seed for the folds and the samples.", low=0)
    frames: bool = option(
        False, "The photos are whole frames, and every part in a frame is of the frame's class."
    )
    cad: str | None = option(
        None, "A folder of STL, OBJ, PLY, 3MF or STEP files, each named after its class."
    )
    unlabelled: str | None = option(None, "With --cad, photos of the line that nobody has named.")
    pixels_per_mm: float | None = option(
        None,
        "The camera's scale, for lengths in millimetres, and for --cad in place of finding it.",
    )
    camera_tilt: float | None = option(
        None, "With --cad, the degrees from straight down, if they are not to be found."
    )
    limits: str | None = option(
        None, "A CSV file with class and any of min_length, max_length, min_width and max_width."
    )
    inspect: bool | None = option(
        None, "Whether to look for damage, from good parts alone. By default, with one class."
    )
    examples: str | None = option(
        None, "A CSV file with boxes round a few single parts. It implies --frames."
    )

    def __post_init__(self) -> None:
        check(self)
        for name in ("backbone", "cad", "inspect"):
            if self.small and (value := getattr(self, name)):
                raise UsageError(f"--small has no use for --{name}={value}; drop one.")
        for name in FOR_CAD:
            if (value := getattr(self, name)) is not None and not self.cad:
                raise UsageError(f"--{name}={value} serves only CAD files; give --cad with it.")
        if self.pixels_per_mm is not None and not 0 < self.pixels_per_mm < math.inf:
            raise UsageError(f"--pixels_per_mm={self.pixels_per_mm} is no scale; use one above 0.")
        if self.inspect and self.score not in (None, FITTED_SCORE):
            raise UsageError(f"--score={self.score} has no signal for --inspect; drop one.")
        if self.small and self.score == FITTED_SCORE:
            raise UsageError(f"--small has no {FITTED_SCORE} score; use {', '.join(SCORES)}.")


@dataclasses.dataclass(frozen=True)
class Rule:
    """The settings of one `Policy`, or with none the default."""

    accept_rate: float | None = None
    max_error: float | None = None
    confidence: float | None = None
    missort_cost: float | None = None
    check_cost: float | None = None
    unknown_share: float | None = None

    @classmethod
    def of(cls, policy: Policy | None) -> Self:
        """Returns the rule that gives this policy."""
        return cls(**{f.name: getattr(policy, f.name, None) for f in dataclasses.fields(cls)})

    def policy(self) -> Policy | None:
        """Returns the policy, or raises `UsageError` unless the settings are those of one."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        rules: dict[Any, dict[str, Any]] = {}
        for rule in (AcceptRate, MaxError, LeastCost):
            if names := [field.name for field in dataclasses.fields(rule) if field.name in given]:
                rules[rule] = {name: given[name] for name in names}
        typed = [f"--{next(iter(settings))}" for settings in rules.values()]
        if len(rules) > 1:
            raise UsageError(f"{' and '.join(typed)} belong to different rules; give one rule.")
        for rule, settings in rules.items():
            for field in dataclasses.fields(rule):
                if field.default is dataclasses.MISSING and field.name not in settings:
                    raise UsageError(f"{typed[0]} needs --{field.name}; give both.")
            return rule(**settings)
        return None


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of a fit. `sip17 fit --request=FILE` runs one that `FORMAT` wrote.

    Attributes:
        source: The photos, in its `manual_dir`, and how to read them.
        options: Anything else.
        rule: For the threshold.
        unknown_dir: Photos of unknown parts for `LeastCost`.
        formats: The further forms to write.
    """

    source: Source = dataclasses.field(default_factory=Source)
    options: Options = dataclasses.field(default_factory=Options)
    rule: Rule = dataclasses.field(default_factory=Rule)
    unknown_dir: str | None = None
    formats: tuple[str, ...] = ()

    @property
    def photos(self) -> str | None:
        """Where the photos are, if it has any."""
        return self.source.manual_dir

    def with_photos(self, photos: str) -> Self:
        """Returns the request with its photos in another place."""
        return dataclasses.replace(self, source=dataclasses.replace(self.source, manual_dir=photos))

    def with_examples(self, folder: str) -> Self:
        """Returns the request with this folder as its `reviewed_dir`."""
        options = dataclasses.replace(self.options, reviewed_dir=folder)
        return dataclasses.replace(self, options=options)

    def absolute(self) -> Self:
        """Returns the request as it can be run from any folder."""
        source = _absolute(self.source, "manual_dir", "data_dir", "labels", "ood_dataset")
        paths = "backbone", "reviewed_dir", "background", "examples", "cad", "unlabelled", "limits"
        own = dataclasses.replace(self, source=source, options=_absolute(self.options, *paths))
        return _absolute(own, "unknown_dir")


FORMAT = Format(Request)


def _absolute(record: T, *fields: str) -> T:
    paths = {name: Path(value) for name in fields if (value := getattr(record, name))}
    found = {name: str(path.absolute()) for name, path in paths.items() if path.exists()}
    return dataclasses.replace(record, **found)  # type: ignore[type-var]
