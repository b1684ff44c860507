"""Why a part is not accepted. Programs read the code and its values, and people the sentence."""

import dataclasses
import enum
from collections.abc import Mapping


class Code(enum.StrEnum):
    """A kind of reason. Stations store the value, so none is ever renamed."""

    AMBIGUOUS = "ambiguous"
    UNFAMILIAR = "unfamiliar"
    DAMAGED = "damaged"
    ODD_SIZE = "odd_size"
    OUT_OF_LIMITS = "out_of_limits"
    UNMEASURED = "unmeasured"
    NO_THRESHOLD = "no_threshold"
    CUT = "cut"
    BLIND = "blind"
    TOUCHING = "touching"
    UNEXPLAINED = "unexplained"
    TOO_MANY = "too_many"
    UNREADABLE = "unreadable"
    # Only a station gives these.
    RETIRED = "retired"
    NO_MODEL = "no_model"
    NO_FRAME = "no_frame"
    FAILED = "failed"


MOST_PARTS = 200

_SENTENCES = {
    Code.AMBIGUOUS: "between {label} and {runner_up}",
    Code.UNFAMILIAR: "unlike any training photo",
    Code.DAMAGED: "damaged: a spot is unlike any good {label}",
    Code.ODD_SIZE: "unlike any training photo: not the size or shape of {label}",
    Code.OUT_OF_LIMITS: "{dimension} of {measured:.2f} mm is {side} the limit of {limit:g} mm",
    Code.UNMEASURED: "{label} has limits, and this part's outline cannot be measured",
    Code.NO_THRESHOLD: "no threshold yet: the model has seen too few real photos",
    Code.CUT: "cut by the frame's edge",
    Code.BLIND: "no belt to be seen: the lamp is off or the view is blocked",
    Code.TOUCHING: "parts that touch, or a shape that was never taught",
    Code.UNEXPLAINED: "something is there that is neither belt nor a part",
    Code.TOO_MANY: f"more than {MOST_PARTS} parts: the others in this box are not judged",
    Code.UNREADABLE: "",
    Code.RETIRED: "{label} is retired",
    Code.NO_MODEL: "there is no model yet: teach the parts, or upload an export",
    Code.NO_FRAME: "no frame came from the camera",
    Code.FAILED: "the station could not judge it",
}


@dataclasses.dataclass(frozen=True)
class Reason:
    """A code, and the values that its sentence names. A `detail` among them ends the sentence."""

    code: Code
    values: Mapping[str, str | float] = dataclasses.field(default_factory=dict)

    def sentence(self, label: str | None = None, runner_up: str | None = None) -> str:
        """Returns it in words, for a part with these best two classes."""
        words = _SENTENCES[self.code].format(label=label, runner_up=runner_up, **self.values)
        return ": ".join(filter(None, [words, str(self.values.get("detail", ""))]))
