"""Says in a few lines what a data set holds, so that a misreading shows before any training."""

import collections
import unicodedata

from sip17_tfds.splits import SPLITS, Splits

_MAX_CLASSES = 40
_MAX_NAME_WIDTH = 48


def counts(data: Splits) -> dict[str, list[int]]:
    """Returns each part's images in each of `SPLITS`, with the known parts first."""
    found = [collections.Counter(getattr(data, split).parts.tolist()) for split in SPLITS]
    parts = dict.fromkeys([*data.class_names, *sorted(found[-1])])
    return {part: [split[part] for split in found] for part in parts}


def describe(data: Splits, most: int | None = _MAX_CLASSES) -> str:
    """Returns the layout that was understood, and a table of up to `most` classes by split."""
    lines = [f"Layout: {data.layout}."] if data.layout else []
    if "pixel_scale" in data.preprocessing:
        lines.append(f"Pixel scale: {data.pixel_scale}.")
    found = list(counts(data).items())
    rows = [("Class", SPLITS), *((_shown(part), row) for part, row in found[:most])]
    if rest := found[len(rows) - 1 :]:
        sums = [sum(column) for column in zip(*(row for _, row in rest), strict=True)]
        rows.append((f"({len(rest)} more)", sums))
    width = min(_MAX_NAME_WIDTH, max(_width(name) for name, _ in rows))
    for name, row in rows:
        cells = (
            f"{cell or '-':>{len(title) + 4}}" for cell, title in zip(row, SPLITS, strict=True)
        )
        lines.append(f"  {name}{' ' * (width - _width(name))}{''.join(cells)}")
    return "\n".join(lines)


def _shown(name: str) -> str:
    """Returns a name without the characters that would steer a terminal."""
    return name if name.isprintable() else repr(name)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
