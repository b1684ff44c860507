"""The lengths and widths that a class may have, in millimetres."""

import dataclasses
import math

from sip17_core.errors import UsageError
from sip17_line.reasons import Code, Reason


@dataclasses.dataclass(frozen=True)
class Limits:
    """Bounds on the sides of the smallest rectangle around a part. Any may be left open."""

    min_length: float | None = None
    max_length: float | None = None
    min_width: float | None = None
    max_width: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < math.inf:
                raise UsageError(f"A {name} of {value} is no size; give millimetres, or none.")
            if value is not None:  # So that 5 and 5.0 give an export the same id.
                object.__setattr__(self, name, float(value))
        pairs = ("min_length", "max_length"), ("min_width", "max_width")
        for least, most in (*pairs, ("min_width", "max_length")):
            low, high = getattr(self, least), getattr(self, most)
            if low is not None and high is not None and low > high:
                raise UsageError(f"No part has a {least} of {low:g} and a {most} of {high:g} mm.")

    def words(self) -> tuple[str, str]:
        """Returns the lengths and the widths that they allow."""

        def span(low: float | None, high: float | None) -> str:
            ends = [f"{word} {x:g}" for word, x in (("from", low), ("to", high)) if x is not None]
            return f"{' '.join(ends)} mm" if ends else "any"

        return span(self.min_length, self.max_length), span(self.min_width, self.max_width)

    def breach(self, length: float, width: float) -> Reason | None:
        """Returns why a part of this size is outside them, if it is."""
        for dimension, measured in (("length", length), ("width", width)):
            low, high = getattr(self, f"min_{dimension}"), getattr(self, f"max_{dimension}")
            for side, limit, sign in (("below", low, -1), ("above", high, 1)):
                if limit is not None and sign * (measured - limit) > 0:
                    words = {"dimension": dimension, "side": side}
                    return Reason(
                        Code.OUT_OF_LIMITS, {**words, "measured": measured, "limit": limit}
                    )
        return None
