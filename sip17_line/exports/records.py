"""What an export says of itself: what its threshold promises, and what it was made from."""

import dataclasses
import enum
from typing import Any

import msgspec

from sip17_line.exports.request import Options, Request, Rule
from sip17_tfds import Source


class Basis(enum.StrEnum):
    """The images that set a threshold."""

    VALIDATION = "validation"
    OUT_OF_FOLD = "out-of-fold"
    CALIBRATION = "calibration"
    UNLABELLED = "unlabelled"
    NO_PHOTOS = "none"

    @property
    def is_measured(self) -> bool:
        """Whether they have labels, and so give an accuracy."""
        return self not in (Basis.UNLABELLED, Basis.NO_PHOTOS)


class Concern(enum.StrEnum):
    """A kind of warning. Exports store the value, so none is ever renamed."""

    OTHER = "other"
    UNMEASURED = "unmeasured"  # No labelled photo shows the classes `names`.
    GUESSED_SCALE = "guessed_scale"  # The photos do not tell at what scale to render CAD files.
    DOUBTFUL_MESH = "doubtful_mesh"  # A CAD file may be in another unit, or of another part.
    UNREADABLE = "unreadable"  # The examples' files `names` are damaged, and were left out.
    CONFUSED = "confused"  # The classes `names` are mistaken for each other, so fewer parts pass.
    BELT = "belt"  # What was given, or found for the classes `names`, looks like belt.
    FEW_PARTS = "few_parts"  # The photos of the classes `names` show too few different parts.


@dataclasses.dataclass(frozen=True)
class Notice:
    """A warning: a sentence for the command line, and its code and names for other programs."""

    text: str
    code: Concern = Concern.OTHER
    names: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Promise:
    """What a threshold was set to do, and how far that holds.

    Attributes:
        target: The rule in words.
        rule: Its settings.
        basis: The images that it was applied to.
        advice: Sentences on what would make the promise firmer.
        warnings: What a user must know before the export goes on a line.
        caught: An estimate of the share of unknown parts that it rejects, from each class left out
            in turn. Parts that are more alike than the classes are caught less often.
        parts_needed: How many more different parts the promise needs, of each class that has too
            few. Repeated photos of one part count as one.
    """

    target: str = "keep its threshold"
    rule: Rule = dataclasses.field(default_factory=Rule)
    basis: Basis = Basis.VALIDATION
    advice: list[str] = dataclasses.field(default_factory=list)
    warnings: list[Notice] = dataclasses.field(default_factory=list)
    caught: float | None = None
    parts_needed: dict[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Provenance:
    """What an export was made from.

    Attributes:
        about: The model card's lines on that.
        request: The fit that made it, with absolute paths.
        renamed: What its examples' table did to the classes of the request's photos.
        run: The folder of the run that `sip17 export` made it from.
        calibrated_from: The id of the export that it differs from in its threshold.
    """

    about: dict[str, str] = dataclasses.field(default_factory=dict)
    request: Request | None = None
    renamed: dict[str, str | None] = dataclasses.field(default_factory=dict)
    run: str | None = None
    calibrated_from: str | None = None


def from_format_3(old: dict[str, Any]) -> dict[str, Any]:
    """Gives types to `policy` and `source`, which held sentences and command-line flags."""
    policy, source = old["policy"], old.get("source", {})
    warnings = [{"text": text} for text in policy.get("warnings", ())]
    return old | {
        "baselines": old.get("usual", {}),
        "policy": policy | {"rule": _fields_of(Rule, policy), "warnings": warnings},
        "source": source | {"request": _request(source) if "data" in source else None},
    }


def _request(source: dict[str, Any]) -> Request | None:
    flags: dict[str, Any] = {}
    for argument in source.get("arguments", ()):
        name, has_value, value = argument.lstrip("-").partition("=")
        if not has_value:
            name, value = name.removeprefix("no"), str(not name.startswith("no"))
        flags[name] = [*filter(None, value.split(","))] if name in ("roi", "formats") else value
    # The flags have these as absolute paths, and `data` has them as they were typed.
    paths = {name: flags[name] for name in ("data_dir", "labels", "ood_dataset") if name in flags}
    fields = _fields_of(Request, flags) | {
        "source": _fields_of(Source, source["data"] | paths),
        "options": _fields_of(Options, flags),
        "rule": _fields_of(Rule, flags),
    }
    try:
        return msgspec.convert(fields, Request, strict=False)
    except msgspec.ValidationError:  # A program may have stored any text. The export still decides.
        return None


def _fields_of(cls: type, values: dict[str, Any]) -> dict[str, Any]:
    return {f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values}
