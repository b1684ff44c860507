"""A fit's scale and limits: from its flags, its table of limits, or its table of examples."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np

from sip17_core.errors import Sip17Error, UsageError
from sip17_line import tables
from sip17_line.exports.limits import Limits
from sip17_line.exports.records import Notice
from sip17_line.exports.request import Options
from sip17_line.fitting.examples.measured import Measurer
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.sampling import balanced, shuffled
from sip17_tfds import Split
from sip17_tfds.catalog import part_name
from sip17_tfds.errors import DataError, some

_BOUNDS = [field.name for field in dataclasses.fields(Limits)]
_OF_EACH = 24


class Millimetres:
    """What the user said of sizes. It is checked before the fit, and applied after it.

    Raises:
        Sip17Error: The table cannot be read, or there are limits and no scale.
    """

    def __init__(self, photos: Photos, options: Options) -> None:
        table, names = photos.table, photos.class_names
        self.limits: dict[str, Limits] = {}
        self._of_class: dict[str, float] = {}
        self._of_photo = photos.typed_lengths()
        if table.limits is not None:  # A station keeps those of classes that it leaves out.
            self.limits = {name: own for name, own in table.limits.items() if name in names}
        elif options.limits:
            self._read(options.limits, names, photos.renamed)
        self._given = table.pixels_per_mm or (None if self._of_photo else options.pixels_per_mm)
        if self.limits and not self.has_scale:
            raise UsageError(
                "Limits need the camera's scale; give --pixels_per_mm, or the length of one class "
                "in a column named length."
            )

    @property
    def has_scale(self) -> bool:
        """Whether decisions are to carry a length and a width."""
        return bool(self._given or self._of_photo or self._of_class)

    def pixels_per_mm(self, measurer: Measurer, train: Split) -> float | None:
        """Returns the scale, or raises `DataError` if no part of a typed length can be measured."""
        if self._given or not self.has_scale:
            return self._given and float(self._given)
        rows = _sample(train, list(self._of_class))
        typed = self._of_photo or {train.ids[i]: self._of_class[train.parts[i]] for i in rows}
        scales = measurer.sizes(list(typed))[:, 0] / list(typed.values())
        if np.isnan(scales).all():
            raise DataError(
                "No outline can be found of the part whose length was given; show all of it on a "
                "plain belt, or give --pixels_per_mm."
            )
        return round(float(np.nanmedian(scales)), 4)

    def warnings(self, measurer: Measurer, train: Split, scale: float | None) -> Iterator[Notice]:
        """Yields a line if outlines are missing, and if the limits reject the taught parts."""
        if scale and len(train) and not measurer.has_outline:
            yield Notice(
                "Many photos show no whole part on a plain belt, so such parts get no length, and "
                "any limits reject them."
            )
        rows = _sample(train, list(self.limits))
        sizes, parts = measurer.sizes(train.ids[rows])[:, :2] / (scale or 1), train.parts[rows]
        for name, limits in self.limits.items():
            own = sizes[(parts == name) & ~np.isnan(sizes[:, 0])]
            if (count := sum(bool(limits.breach(*size)) for size in own.tolist())) > len(own) / 5:
                length, width = np.median(own, axis=0)
                yield Notice(
                    f"{count} of {len(own)} training photos of {name!r} are outside its limits, at "
                    f"about {length:.2f} by {width:.2f} mm; check the limits and the scale."
                )

    def _read(self, path: str, names: Sequence[str], renamed: dict[str, str | None]) -> None:
        header, rows = tables.read(path, "--limits")
        # So that "Min. length (mm)" is min_length.
        keys = {h: "_".join(w for w in re.findall(r"[^\W_]+", h) if w != "mm") for h in header if h}
        known = ["class", "length", *_BOUNDS]
        odd = [heading for heading, key in keys.items() if key not in known]
        if odd or "class" not in keys.values() or len(keys) < 2 or not rows:
            fault = f"has the column {odd[0][:30]!r}" if odd else "is no table of limits"
            raise DataError(
                f"--limits={path} {fault}; give it a row for each class, under class and any of "
                f"{', '.join(known[1:])}."
            )
        spellings = {old.casefold(): new for old, new in renamed.items()}
        spellings |= {name.casefold(): name for name in names}
        seen = set()
        for line, row in rows.items():
            cells = {keys[heading]: cell for heading, cell in row.items() if heading and cell}
            try:
                typed = part_name(cells.pop("class", ""))
                if typed.casefold() not in spellings or typed.casefold() in seen:
                    raise DataError(f"{typed!r} is repeated, or none of {some(names)}.")
                seen.add(typed.casefold())
                values = {key: _number(cell) for key, cell in cells.items()}
                if name := spellings[typed.casefold()]:
                    if length := values.pop("length", None):
                        self._of_class[name] = length
                    if values:
                        self.limits[name] = Limits(**values)
            except Sip17Error as error:
                raise DataError(f"--limits={path}, line {line}: {error}") from error


def _number(cell: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,6}([.,]\d*)?|[.,]\d+)\s*(mm)?", cell)):
        raise DataError(f"{cell[:30]!r} is no size; give millimetres, such as 12.5.")
    return float(found[1].replace(",", "."))


def _sample(train: Split, names: Sequence[str]) -> np.ndarray:
    order = shuffled(train.ids, 0)
    order = order[np.isin(train.parts[order], names)]
    return order[balanced(train.labels[order], np.arange(len(order)), _OF_EACH * len(names))]
