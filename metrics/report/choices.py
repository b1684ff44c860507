"""What the user chooses for an article: the main table's measures, names, and a column's width."""

import dataclasses
import difflib
from collections.abc import Collection, Mapping, Sequence

from metrics.errors import InputError

COLUMN_WIDTH = 3.15  # Inches. A two-column `article` has the narrowest of the usual columns.
MAIN = ("accuracy", "nll", "ood_auroc", "nra", "dq1")


@dataclasses.dataclass(frozen=True)
class Choices:
    """They change how numbers are shown, and never the numbers.

    Attributes:
        columns: The measures of the main table, by their keys in `summary.json`.
        names: New names of configurations, data sets and columns, by their usual ones.
        column_width: Of figures and tables, in inches.
    """

    columns: Sequence[str] = ()
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    column_width: float = COLUMN_WIDTH

    def __post_init__(self) -> None:
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", self.columns.split(","))
        if not 2.5 <= self.column_width <= 10:
            raise InputError(f"--column_width={self.column_width} is not 2.5 to 10; give inches.")
        if blank := [old for old, new in self.names.items() if not new.strip()]:
            raise InputError(f"--rename leaves {blank[0]!r} without a name; write OLD:NEW.")

    def name(self, usual: str) -> str:
        """Returns what to call something."""
        return self.names.get(usual, usual)


def check_known(flag: str, wanted: Collection[str], known: Collection[str], hint: str) -> None:
    """Raises `InputError` for the first of `wanted` that is not `known`."""
    for name in wanted:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            fix = f"did you mean {near[0]!r}?" if near else hint
            raise InputError(f"--{flag} names {name!r}, which these runs lack; {fix}")
