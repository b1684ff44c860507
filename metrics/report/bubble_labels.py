"""Names the bubbles of a chart without letting the names cover them or each other."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from metrics.report import style

# Corners first, because error bars run along the other four sides.
_SIDES = ((1, 1), (-1, 1), (1, -1), (-1, -1), (0, 1), (0, -1), (1, 0), (-1, 0))
_GAPS = (3, 12, 24, 36, 50, 65, 80, 100)  # Points.


class Bubble(NamedTuple):
    """A point in data units, its area in square points, and what to call it."""

    centre: tuple[float, float]
    area: float
    color: str
    name: str


def name_bubbles(ax: Axes, bubbles: Sequence[Bubble]) -> None:
    """Puts each name in the nearest free place, with a line to its bubble.

    Call it last, when the limits of the axes are set.
    """
    figure = ax.figure.figure
    style.lay_out(figure)
    radii = np.sqrt([bubble.area for bubble in bubbles]) / 2
    taken = [
        Bbox([ax.transData.transform(bubble.centre)] * 2).padded(radius * figure.dpi / 72)
        for bubble, radius in zip(bubbles, radii, strict=True)
    ]
    for (centre, _, color, name), radius in zip(bubbles, radii, strict=True):
        label = ax.annotate(name, centre, (0, 0), textcoords="offset points", size=style.SMALL)
        trials = []
        for gap, (dx, dy) in itertools.product(_GAPS, _SIDES):
            reach = (radius + gap) / np.hypot(dx, dy)
            place = {
                "position": (dx * reach, dy * reach),
                "ha": ("center", "left", "right")[dx],
                "va": ("center", "bottom", "top")[dy],
            }
            label.set(**place)
            box = label.get_window_extent()
            outside = box.width * box.height - _overlap(box, ax.bbox)
            covered = round(outside + sum(_overlap(box, other) for other in taken))
            trials.append((covered, place, box))
            if not covered:
                break
        _, place, box = min(trials, key=lambda trial: trial[0])
        # Above the lines of the others.
        label.set(**place, zorder=4, bbox={"color": "white", "alpha": 0.8, "pad": 0})
        taken.append(box.padded(2))
        line = {"arrowstyle": "-", "color": color, "linewidth": 0.5, "shrinkA": 0}
        ax.annotate("", centre, label.xyann, textcoords="offset points", arrowprops=line)


def _overlap(a: Bbox, b: Bbox) -> float:
    shared = Bbox.intersection(a, b)
    return 0.0 if shared is None else shared.width * shared.height
