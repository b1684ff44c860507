"""A table of text and estimates, and its forms as displayed text and CSV."""

import csv
import dataclasses
import io
from collections.abc import Mapping, Sequence

from metrics.report.estimates import Estimate
from sip17_core.files import spreadsheet_text

Cell = str | Estimate | None


@dataclasses.dataclass(frozen=True)
class Column:
    """A heading, and how to show the numbers under it.

    Attributes:
        heading: Its text.
        digits: Decimals shown. None makes it a column of text.
        scale: 100 for percentages.
        better: +1 or -1 to mark the largest or the smallest number as the best.
    """

    heading: str
    digits: int | None = None
    scale: float = 1
    better: int = 0

    @property
    def title(self) -> str:
        """The heading with an arrow for the better direction."""
        return self.heading + {0: "", 1: " ↑", -1: " ↓"}[self.better]


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of cells under a title and a caption. None is a value that does not exist.

    In LaTeX, the first `sections` columns become headings between the rows.
    """

    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    sections: int = 0

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Returns it with some headings replaced."""
        columns = [
            dataclasses.replace(c, heading=names.get(c.heading, c.heading)) for c in self.columns
        ]
        return dataclasses.replace(self, columns=columns)

    def without_empty_columns(self) -> "Table":
        """Drops the columns that have no value in any row."""
        used = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        rows = [[row[i] for i in used] for row in self.rows]
        return dataclasses.replace(self, columns=[self.columns[i] for i in used], rows=rows)

    def shown(self) -> list[list[tuple[str, bool]]]:
        """Returns each cell's text, and whether it is the best of its column."""
        columns = map(_show, self.columns, zip(*self.rows, strict=True))
        return [list(row) for row in zip(*columns, strict=True)]

    def csv(self) -> bytes:
        """Returns unrounded numbers, with each standard error in a column of its own."""
        columns: list[list[str]] = []
        for column, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            heading = spreadsheet_text(column.heading)
            if column.digits is None:
                columns.append([heading, *(spreadsheet_text(cell or "") for cell in cells)])
                continue
            columns.append([heading, *(_number(cell and cell.mean, column) for cell in cells)])
            errors = [_number((cell and cell.total_error) or None, column) for cell in cells]
            if any(errors):
                columns.append([f"{heading} s.e.", *errors])
        text = io.StringIO()
        csv.writer(text).writerows(zip(*columns, strict=True))
        return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.


def _show(column: Column, cells: Sequence[Cell]) -> list[tuple[str, bool]]:
    digits = column.digits or 0
    merits = {
        cell: round(column.better * cell.mean * column.scale, digits)
        for cell in cells
        if isinstance(cell, Estimate)
    }
    best = max(merits.values()) if len(set(merits.values())) > 1 else None
    return [
        (cell.text(digits, column.scale), merits[cell] == best)
        if isinstance(cell, Estimate)
        else ("–" if cell is None else cell, False)
        for cell in cells
    ]


def _number(value: float | None, column: Column) -> str:
    return "" if value is None else f"{value * column.scale:.10g}"
