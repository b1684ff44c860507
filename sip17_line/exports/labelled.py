"""Runs an export on labelled photos."""

import concurrent.futures
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metrics.predictions import Predictions
from sip17_core.cores import CORES
from sip17_core.errors import UsageError
from sip17_line.exports.classifier import Classifier, Decision, Part
from sip17_line.exports.inputs import NOTHING
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.outcomes import Judged
from sip17_line.reasons import Code
from sip17_line.vision.detections import Box
from sip17_tfds import Source, reading
from sip17_tfds.catalog import Catalog, Defect, Fetch, Item
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import find_images
from sip17_tfds.images import read_picture

# The fields of a `Source` that an export has settled, or that serve only training.
NOT_FLAGS = (
    *("dataset", "manual_dir", "image_size", "color", "canvas", "pixel_scale"),
    *("ood_dataset", "group_copies", "split_seed", "test_on_real"),
)

# How far the outputs of one image may differ between two runtimes, and under the same file name.
_SAME_IMAGE, _SAME_NAME = 1e-4, 1e-3

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Answers:
    """What an export said of some photos, and of each part in them.

    Attributes:
        manifest: The export's.
        items: The photos, with their classes spelt as the export does.
        decisions: One for each photo.
        parts: Each photo's parts, without their pixels.
        seen: How many of the photos the export is known to have learnt from.
    """

    manifest: Manifest
    items: Sequence[Item]
    decisions: Sequence[Decision]
    parts: Sequence[Sequence[Part]]
    seen: int

    def judged(self, score: str | None = None) -> Judged:
        """Returns a row for each part. A missed one, or one that is barred, scores infinity."""
        score, rows = score or self.manifest.score, []
        for item, parts in zip(self.items, self.parts, strict=True):
            rows += [(item.part, p.decision.label, _score(p, score)) for p in parts] or [
                (item.part, "", np.inf)
            ]
        return Judged(*map(np.array, zip(*rows, strict=True)))


def _score(part: Part, name: str) -> float:
    why = part.decision.why
    is_barred = part.flaw or (why and why.code in (Code.OUT_OF_LIMITS, Code.UNMEASURED))
    return np.inf if is_barred else part.outputs.scores(name).item()


def source(paths: Sequence[str], fields: Mapping[str, Any]) -> Source:
    """Returns the source of a command's one folder of photos and its data flags."""
    if len(paths) != 1:
        raise UsageError(f"{len(paths)} folders were named; give one folder or zip of photos.")
    return Source(manual_dir=paths[0], **fields)


def find(source: Source, preferred: str) -> tuple[Catalog, list[Item]]:
    """Returns the photos to measure on: the `preferred` split and ood, if it has that, or all."""
    catalog = reading.find(source)
    splits = {item.split for item in catalog.items}
    kept = next(({name} for name in (preferred, "validation", "test") if name in splits), splits)
    if skipped := sorted(splits - kept - {"ood"}):
        _log.warning(f"Only {min(kept)} and any ood photos are used, not {' or '.join(skipped)}.")
    items = (item for item in catalog.items if item.split in {*kept, "ood"})
    return catalog, sorted(items, key=lambda item: item.id)


def parts(classifier: Classifier, catalog: Catalog, item: Item, fetch: Fetch) -> list[Part]:
    """Returns the parts in a photo, or raises `DataError`."""
    return classifier.parts(catalog.picture(fetch, item, classifier.manifest.pixel_scale))


def run(
    classifiers: Sequence[Classifier], catalog: Catalog, items: Sequence[Item], skip_damaged: bool
) -> list[Answers]:
    """Returns each export's answers for the photos that all of them could use."""
    learnt: list[list[Item]] = [[] for _ in classifiers]
    with catalog.opened() as fetch, concurrent.futures.ThreadPoolExecutor(CORES) as pool:

        def one(item: Item) -> list[list[Part]] | DataError:
            try:
                found = [parts(classifier, catalog, item, fetch) for classifier in classifiers]
            except DataError as error:
                return error
            for own, classifier, seen in zip(found, classifiers, learnt, strict=True):
                seen += [item] * any(map(classifier.has_learnt, own))
            return [
                [
                    dataclasses.replace(p, pixels=np.empty(0), measured=NOTHING, heat=None)
                    for p in own
                ]
                for own in found
            ]

        results = dict(zip(items, pool.map(one, items), strict=True))
    usable = {item: found for item, found in results.items() if isinstance(found, list)}
    if bad := [item for item in items if item not in usable]:
        line = f"{len(bad):,} photo(s) cannot be used, such as {bad[0].id!r}: {results[bad[0]]}"
        if not (usable and skip_damaged):
            raise DataError(f"{line}{', or give --skip_damaged' if usable else ''}.")
        _log.warning(f"{line}.")
    answers = []
    columns = zip(*usable.values(), strict=True)
    for classifier, own, seen in zip(classifiers, columns, learnt, strict=True):
        names = {name.casefold(): name for name in classifier.manifest.class_names}
        spelt = [i._replace(part=names.get(i.part.casefold(), i.part or "unknown")) for i in usable]
        decisions = list(map(classifier.answer, own))
        answers.append(Answers(classifier.manifest, spelt, decisions, own, len(seen)))
    return answers


def damaged(
    classifier: Classifier, catalog: Catalog, boxes: Mapping[str, Box] | None = None
) -> tuple[list[Defect], Judged]:
    """Returns the readable photos of damaged parts, and a row for each, of which none is right.

    In a frame, that is the part at the photo's entry in `boxes`, or else the least trusted one.
    """
    with catalog.opened() as fetch, concurrent.futures.ThreadPoolExecutor(CORES) as pool:

        def one(defect: Defect) -> float | None:
            try:
                picture = catalog.picture(fetch, defect.item, classifier.manifest.pixel_scale)
                part = classifier.part_at(picture, (boxes or {}).get(defect.item.name))
            except DataError as error:
                _log.warning(f"Left out {defect.item.id!r}: {error}.")
                return None
            return _score(part, classifier.manifest.score)

        scores = dict(zip(catalog.defects, pool.map(one, catalog.defects), strict=True))
    read = [defect for defect, score in scores.items() if score is not None]
    parts = np.array([defect.item.part for defect in read], str)
    return read, Judged(parts, np.full(len(read), ""), np.array([scores[d] for d in read], float))


def unknown_scores(classifier: Classifier, folder: Path, ood: Predictions | None) -> np.ndarray:
    """Returns the score of each part in `--unknown_dir`.

    Raises:
        UsageError: There are none, one is unreadable, or some are images of the `ood` split.
    """
    scores, leaked = [], []
    ood_names = np.array([Path(name).name for name in (ood.ids if ood else ())], dtype=str)
    for path in find_images(folder):
        try:
            found = classifier.parts(read_picture(path, classifier.manifest.pixel_scale))
        except DataError as error:
            raise UsageError(f"{path}: {error}.") from error
        scores += [np.inf if part.flaw else part.decision.score for part in found]
        # A run keeps few images, so one is known by its outputs, helped by its file's name.
        allowed = np.where(ood_names == path.name, _SAME_NAME, _SAME_IMAGE)
        if ood and any((part.outputs.gaps(ood) <= allowed).any() for part in found):
            leaked.append(path.relative_to(folder))
    if not scores:
        raise UsageError(f"--unknown_dir={folder} holds no images of parts; check the path.")
    if leaked:
        raise UsageError(
            f"--unknown_dir={folder} holds images of the ood split ({some(leaked, 3)}), which "
            "would then no longer be a test; use other photos of unknown parts."
        )
    return np.array(scores)
