"""The report's pictures of where an export sees damage."""

import contextlib
from pathlib import Path

import numpy as np

from sip17_line.exports.classifier import Classifier, Part
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.fitted import Fitted
from sip17_line.fitting.report.sheets import Sheet, uri
from sip17_tfds.errors import DataError

_DAMAGED, _GOOD = 21, 7


def sheets(export: Path, fitted: Fitted, photos: Photos) -> list[Sheet]:
    """Returns a sample of the damaged parts, and the least trusted good ones that did not train."""
    model, defects, found = Classifier.load(export), photos.damaged.defects, []
    with photos.damaged.opened() as fetch:
        for item, *_ in defects[:: 1 + len(defects) // _DAMAGED]:
            with contextlib.suppress(DataError):  # The fit has named it.
                picture = photos.damaged.picture(fetch, item, model.manifest.pixel_scale)
                found.append(_card(item.id, model.part_at(picture, photos.boxes.get(item.name))))
    result = [Sheet("Damaged parts", len(defects), found)] if found else []
    if (split := fitted.measured_on) in ("test", "validation"):
        ids = getattr(fitted.data, split).ids[np.argsort(-fitted.judged(split).scores)]
        parts = photos.measurer(fitted.data).each(ids[:_GOOD], model.judge)
        cards = [_card(name, part) for name, part in zip(ids, parts, strict=False) if part]
        result.append(Sheet("The least trusted good parts", len(ids), cards))
    return result


def _card(name: str, part: Part) -> tuple[str, str, str]:
    assert part.heat
    picture = part.heat.drawn()
    picture.thumbnail((256, 256))
    return name, part.decision.reason or "accepted", uri(np.asarray(picture))
