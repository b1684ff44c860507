"""How the figures look, and how they become PNG and PDF."""

import contextlib
import dataclasses
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from metrics.report.study import Comparison, Group

WIDTH = 10.0  # Inches.
GUIDE = "#9aa0a6"

# Okabe and Ito's palette, then Paul Tol's muted one: both are safe for colour-blind readers.
_COLORS = {
    "single": "#4d4d4d",
    "deep": "#0072b2",
    "snapshot": "#e69f00",
    "batchensemble": "#009e73",
    "mimo": "#cc79a7",
    "fit": "#332288",
}
_SPARE_COLORS = ("#d55e00", "#56b4e9", "#999933", "#882255", "#aa4499", "#117733")
# Their counts share no factor, so 35 configurations all look different without their colour.
_LINES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX"
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS", "Droid Sans Fallback")

_RC: Any = {
    "text.parse_math": False,  # A class may be called `$x$`.
    "text.usetex": False,
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#80868b",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ebedef",
    "xtick.color": "#80868b",
    "ytick.color": "#80868b",
    "xtick.labelcolor": "#202124",
    "ytick.labelcolor": "#202124",
    "legend.frameon": False,
    "lines.linewidth": 1.7,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
}


@dataclasses.dataclass(frozen=True)
class Chart:
    """A figure under a title and a caption."""

    title: str
    caption: str
    figure: Figure

    def render(self) -> tuple[bytes, bytes]:
        """Returns the PNG and the PDF, which hold no date, so a rerun gives the same bytes."""
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=160)
        self.figure.set_layout_engine("none")  # Laying it out once is enough.
        self.figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
        return png.getvalue(), pdf.getvalue()


@contextlib.contextmanager
def figure_style() -> Iterator[None]:
    """Sets the style for the figures made and rendered inside, whatever the user's own is."""
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_RC | {"font.family": fonts})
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
        return arguments | {"marker": _MARKERS[variant % len(_MARKERS)], "markersize": 4.5}
    return arguments


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    """Returns a page-wide figure and its axes [rows, columns]."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def panel_for_each(
    groups: Sequence[Group], max_columns: int, extra_height: float
) -> tuple[Figure, list[Axes]]:
    """Returns a figure with a titled, roughly square panel for each configuration."""
    rows = math.ceil(len(groups) / max_columns)
    columns = math.ceil(len(groups) / rows)
    side = min(WIDTH / columns, 3.6)
    figure = Figure(figsize=(side * columns, (side + extra_height) * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(len(groups))]
    for ax, group in zip(axes, groups, strict=True):
        ax.set_title(wrap(group.label, int(side * 10)))
    return figure, axes


def name_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Labels rows 0, 1, ... from the top."""
    ax.set_yticks(range(len(labels)), [wrap(label, 30) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Puts a legend under the figure, in as many columns as fit."""
    labels = [wrap(label, 60) for label in labels]
    columns = max(1, 135 // (min(max(map(len, labels)), 60) + 11))
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    names = [f" {label}" for label in labels]
    figure.legend(
        handles, names, loc="outside lower center", ncols=columns, handletextpad=0.4, handlelength=3
    )


def group_legend(
    figure: Figure,
    study: Comparison,
    groups: Sequence[Group],
    guides: Sequence[Line2D] = (),
    **changes: Any,
) -> None:
    """Puts a legend of configurations, and of any labelled `guides`, under the figure."""
    handles = [Line2D([], [], **(line(study, group, marker=True) | changes)) for group in groups]
    labels = [*(group.label for group in groups), *(str(guide.get_label()) for guide in guides)]
    legend(figure, [*handles, *guides], labels)


def wrap(text: str, width: int, lines: int = 3) -> str:
    """Breaks a name into a few lines. A longer one loses its middle, as ends tell parts apart."""
    parts = textwrap.wrap(text, width)
    if len(parts) > lines:
        rest = " ".join(parts[lines - 1 :])
        parts[lines - 1 :] = [f"{rest[: width // 2]}…{rest[1 - width // 2 :]}"]
    return "\n".join(parts)
