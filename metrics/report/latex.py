"""Tables as LaTeX that fits a column, and a document that holds every table and figure.

Headings and names are wrapped. Columns that still do not fit go on in a block below, and rows that
do not fit a page go on in another file. Widths are estimated from Computer Modern, which is wider
than the Times of most journals.
"""

import functools
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.ft2font import FT2Font

from metrics.report.table import Table

_SIZE, _ERROR_SIZE, _PADDING = 8, 7, 2.5  # Points.
_MAX_LINES = 48
_FIRST_COLUMN = 0.42  # Its greatest share of the width.
_WIDER = {_SIZE: 1.065, _ERROR_SIZE: 1.14}  # Than Computer Modern at 10 points, for their size.

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Braces keep a row's first character from being read as an argument of the `\\` before it.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "†": r"$\dagger$",
        "β": r"$\beta$",
        "₁": r"$_1$",
        "²": r"$^2$",
        "–": r"\textendash{}",
    }
)


class _Cell(NamedTuple):
    code: str
    width: float
    lines: int = 1


def tabulars(table: Table, inches: float) -> list[bytes]:
    """Returns one `tabular` for booktabs, or several for a table that is longer than a page."""
    room, start = inches * 72.27, table.sections
    cells = list(zip(*table.shown(), strict=True))
    first = _column(table, start, cells[start], _FIRST_COLUMN * room)
    left = room - max(cell.width for cell in first)
    blocks: list[list[int]] = [[start]]
    columns, free = {start: first}, left
    for i in range(start + 1, len(cells)):
        columns[i] = _column(table, i, cells[i], left - 2 * _PADDING)
        width = max(cell.width for cell in columns[i]) + 2 * _PADDING
        if width > free > 30 and table.columns[i].digits is None:  # Two lines may do.
            narrow = _column(table, i, cells[i], free - 2 * _PADDING)
            if max(cell.lines for cell in narrow) <= 2:
                columns[i], width = narrow, free
        if width > free and len(blocks[-1]) > 1:
            blocks.append([start])
            free = left
        blocks[-1].append(i)
        free -= width

    parts: list[list[list[str]]] = [[]]
    used = 0
    for block in blocks:
        for code, lines in _pieces(table, block, [columns[i] for i in block], room):
            if used + lines > _MAX_LINES and parts[-1]:
                parts.append([])
                used = 0
            parts[-1].append(code)
            used += lines
    return [_file(table, part, number, len(parts)) for number, part in enumerate(parts, 1)]


def document(floats: Sequence[tuple[str, str]]) -> bytes:
    """Returns a two-column article with each `.tex` or `.pdf` file above or below its caption."""
    lines = [r"\documentclass[twocolumn]{article}", r"\usepackage{booktabs,graphicx}"]
    lines += [rf"\extrafloats{{{len(floats)}}}", r"\setlength{\belowcaptionskip}{4pt}"]
    lines += [r"\begin{document}"]
    for file, text in floats:
        caption = rf"\caption{{{escape(text)}}}"
        kind, body = "figure", [rf"\includegraphics[width=\columnwidth]{{{file}}}", caption]
        if file.endswith(".tex"):
            kind, body = "table", [caption, rf"\input{{{file}}}"]
        lines += ["", rf"\begin{{{kind}}}[p]", r"\centering", *body, rf"\end{{{kind}}}"]
    return "\n".join([*lines, "", r"\end{document}", ""]).encode()


def escape(text: str) -> str:
    """Returns LaTeX that prints `text` on one line, with no hyphens joined into a dash."""
    text = re.sub(r"[\x00-\x1f\x7f]", " ", text).translate(_LATEX)
    return re.sub(r"-(?=-)", "-{}", text)


def _column(table: Table, i: int, cells: Sequence[tuple[str, bool]], room: float) -> list[_Cell]:
    """Returns the heading, and then the rows' cells."""
    column = table.columns[i]
    is_text = column.digits is None
    body = [_wrapped(text, room, "t", "l") if is_text else _number(text, b) for text, b in cells]
    title = column.title.replace(" ↑", "↑").replace(" ↓", "↓")
    needed = max(*(cell.width for cell in body), *map(_width, title.split()))
    return [_wrapped(title, min(needed, room), "b", "l" if is_text else "r"), *body]


def _number(text: str, is_best: bool) -> _Cell:
    mean, _, error = text.partition(" ± ")
    code, width = re.sub(r"^-", "$-$", escape(mean)), _width(mean.replace("-", "+"))
    if is_best:
        code = rf"{{\fontseries{{b}}\selectfont {code}}}"  # The usual bold is wider.
    if error:
        code += rf"{{\fontsize{{{_ERROR_SIZE}}}{{8}}\selectfont$\pm${error}}}"
        width += _width(f"±{error}", _ERROR_SIZE)
    return _Cell(code, width)


def _wrapped(text: str, room: float, anchor: str, side: str) -> _Cell:
    lines, count = [text], min(len(text), int(room / _width("i")) + 1)
    while max(map(_width, lines)) > room and count > 1:
        lines, count = textwrap.wrap(text, count) or [""], count - 1
    code = r"\\".join(map(escape, lines))
    if len(lines) > 1:
        code = rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{code}\end{{tabular}}"
    return _Cell(code, max(map(_width, lines)), len(lines))


def _width(text: str, size: int = _SIZE) -> float:
    return size * _WIDER[size] * sum(map(_ems, text))


@functools.cache
def _ems(character: str) -> float:
    if not (character.isascii() and (character.isalnum() or character in " .,:;()[]-=+%/'")):
        return 0.5 if character in "↑↓†₁²_–" else 0.8
    font = FT2Font(str(Path(mpl.get_data_path(), "fonts", "ttf", "cmr10.ttf")))
    font.set_size(1000, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 65536 / 1000


def _pieces(
    table: Table, block: Sequence[int], columns: Sequence[Sequence[_Cell]], room: float
) -> Iterator[tuple[list[str], int]]:
    """Yields a block of columns as tabulars of at most a page, each with its number of lines."""
    head, *rows = zip(*columns, strict=True)
    sides = "".join("l" if table.columns[i].digits is None else "r" for i in block)
    opening = [rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}", r"\toprule", _row(head), r"\midrule"]
    closing, top = [r"\bottomrule", r"\end{tabular}"], 2 + max(cell.lines for cell in head)
    body, used, section = list[str](), top, ""
    for row, texts in zip(rows, table.shown(), strict=True):
        height = max(cell.lines for cell in row)
        title = ", ".join(text for text, _ in texts[: table.sections] if text != "–")
        if body and used + height + (title != section) * 4 > _MAX_LINES:
            yield [*opening, *body, *closing], used
            body, used, section = [], top, ""
        if title != section:
            cell, section = _wrapped(title, room * 0.95, "t", "l"), title
            body.append(rf"\multicolumn{{{len(block)}}}{{@{{}}l@{{}}}}{{\itshape {cell.code}}} \\")
            used += cell.lines
        body.append(_row(row))
        used += height
    yield [*opening, *body, *closing], used


def _row(cells: Sequence[_Cell]) -> str:
    return " & ".join(cell.code for cell in cells) + r" \\"


def _file(table: Table, pieces: Sequence[Sequence[str]], number: int, count: int) -> bytes:
    body = [line for piece in pieces for line in [r"\\ \addlinespace", *piece]][1:]
    if len(pieces) > 1:
        body = [r"\begin{tabular}{@{}l@{}}", *body, r"\end{tabular}"]
    part = f" Part {number} of {count}." if count > 1 else ""
    lines = [
        f"% {escape(table.title)}.{part} {escape(table.caption)}",
        rf"{{\fontsize{{{_SIZE}}}{{9.5}}\selectfont\setlength{{\tabcolsep}}{{{_PADDING}pt}}%",
        *body,
    ]
    return ("\n".join(lines) + "}%\n").encode()
