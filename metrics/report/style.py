"""How the figures look at a column's width, and how they become PNG and PDF."""

import contextlib
import dataclasses
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from metrics.report.study import Comparison, Group

SMALL = 7  # Points. No text is smaller.
LINE = 0.12  # Inches for each line of it.
INK = "#202124"
GUIDE = "#9aa0a6"

# Okabe and Ito's palette, then Paul Tol's muted one: both are safe for colour-blind readers.
_COLORS = {
    "single": "#4d4d4d",
    "deep": "#0072b2",
    "snapshot": "#e69f00",
    "batchensemble": "#009e73",
    "mimo": "#cc79a7",
    "fit": "#332288",
    "dropout": "#d55e00",
    "sngp": "#56b4e9",
    "packed": "#882255",
    "laplace": "#999933",
    "rank1": "#117733",
}
_SPARE_COLORS = ("#aa4499", "#44aa99", "#cc6677", "#6699cc", "#997700", "#000000")
# Their counts share no factor, so 35 configurations all look different without their colour.
_LINES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX"
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS", "Droid Sans Fallback")

_RC: Any = {
    "text.parse_math": False,  # A class may be called `$x$`.
    "text.usetex": False,
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": SMALL,
    "ytick.labelsize": SMALL,
    "legend.fontsize": SMALL,
    "lines.markersize": 3.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#80868b",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ebedef",
    "xtick.color": "#80868b",
    "ytick.color": "#80868b",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
}


class Panel(Figure):
    """A figure that keeps its style wherever it is saved, and that a notebook can show."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with figure_style(self.get_figwidth()):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=160)
        return png.getvalue()


@dataclasses.dataclass(frozen=True)
class Chart:
    """Panels under one title and caption, by what each shows. Each is a figure of its own."""

    title: str
    caption: str
    panels: Mapping[str, Figure]


def render(figure: Figure) -> tuple[bytes, bytes]:
    """Returns the PNG and the PDF, which hold no date, so a rerun gives the same bytes."""
    png, pdf = io.BytesIO(), io.BytesIO()
    lay_out(figure)
    figure.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def lay_out(figure: Figure) -> None:
    """Fixes the places of a figure's parts. Saving would otherwise draw it twice for each file."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


@contextlib.contextmanager
def figure_style(inches: float) -> Iterator[None]:
    """Sets the width and style of the figures made and rendered inside, whatever the user's is."""
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_RC | {"font.family": fonts, "figure.figsize": (inches, inches)})
        # One warning for each character of a script without a font; the tables still show it.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def color(study: Comparison, group: Group) -> str:
    """Returns the colour of a configuration's method."""
    if group.method in _COLORS:
        return _COLORS[group.method]
    others = sorted({other.method for other in study.groups} - _COLORS.keys())
    index = others.index(group.method)
    if index < len(_SPARE_COLORS):
        return _SPARE_COLORS[index]
    return mpl.colors.to_hex(mpl.colormaps["turbo"](index / len(others)))


def line(study: Comparison, group: Group, marker: bool = False) -> dict[str, Any]:
    """Returns `plot` arguments: the method's colour, and a dash and marker of its own."""
    variant = study.groups.index(group)
    arguments = {"color": color(study, group), "linestyle": _LINES[variant % len(_LINES)]}
    if marker:
        return arguments | {"marker": _MARKERS[variant % len(_MARKERS)]}
    return arguments


def width() -> float:
    """Returns a column's width in inches."""
    return mpl.rcParams["figure.figsize"][0]


def panel(height: float | None = None, **labels: Any) -> tuple[Figure, Axes]:
    """Returns a figure as wide as a column, and its one axes with these `labels` set."""
    figure = Panel(figsize=(width(), height or 1.2 + 0.3 * width()), layout="constrained")
    ax = figure.add_subplot()
    ax.locator_params(nbins=round(1.6 * width()))
    ax.set(**labels)
    return figure, ax


def rows(names: Sequence[str], row_height: float = 0.22, **labels: Any) -> tuple[Figure, Axes]:
    """Returns a panel whose rows 0, 1, ... are named from the top."""
    names = [wrap(name, round(5.8 * width())) for name in names]
    row_height = max(row_height, *(LINE * (name.count("\n") + 1.3) for name in names))
    figure, ax = panel(0.55 + row_height * len(names), **labels)
    ax.locator_params("x", nbins=round(1.3 * width()))
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    return figure, ax


def legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Adds a legend under the figure, in as many columns as fit."""
    characters = round(17 * width())
    labels = [wrap(label, characters - 9) for label in labels]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    columns = max(1, characters // (longest + 8))
    lines = sum(label.count("\n") + 1.2 for label in labels)
    figure.set_figheight(figure.get_figheight() + LINE * math.ceil(lines / columns))
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    names = [f" {label}" for label in labels]
    spacing = {"handletextpad": 0.2, "handlelength": 2.6, "columnspacing": 1, "labelspacing": 0.3}
    figure.legend(handles, names, loc="outside lower center", ncols=columns, **spacing)


def group_legend(
    figure: Figure,
    study: Comparison,
    groups: Sequence[Group],
    guides: Sequence[Line2D] = (),
    **changes: Any,
) -> None:
    """Adds a legend of configurations, and of any labelled `guides`."""
    handles = [Line2D([], [], **(line(study, group, marker=True) | changes)) for group in groups]
    labels = [*(group.label for group in groups), *(str(guide.get_label()) for guide in guides)]
    legend(figure, [*handles, *guides], labels)


def wrap(text: str, width: int, lines: int = 3) -> str:
    """Breaks a name into a few lines. A longer one loses its middle, as ends tell parts apart."""
    parts = textwrap.wrap(text, width)
    if len(parts) > lines:
        start = " ".join(parts[lines - 1 :])[: width // 2]
        parts[lines - 1 :] = [f"{start}…{' '.join(text.split())[1 - width // 2 :]}"]
    return "\n".join(parts)
