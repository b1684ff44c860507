"""Tells a set's sessions apart by when its photos were taken.

Photos of one session share their light, their focus and often their parts, so a model that is
checked on the session that it learnt from looks better than it will on the line.
"""

import contextlib
import datetime
import re
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import ExifTags, Image

from sip17_line.fitting.examples.table import Example, Origin
from sip17_line.fitting.sampling import FOLDS
from sip17_tfds.catalog import Catalog, Fetch, Item
from sip17_tfds.errors import DataError

UNKNOWN = -1

_PAUSE = 2 * 3600  # Seconds without a photo that end a session.
# With less of its class left to learn from, a session would score as an unknown part.
_MOST_HELD, _LEAST_LEFT = 0.75, 12
_STAMP = re.compile(
    r"(?<!\d)(?:20)?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)\D{0,4}(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)"
    r"(?:\d{3}){0,2}(?!\d)"
)


def find(catalog: Catalog, examples: Mapping[str, Example]) -> dict[str, int]:
    """Returns the session of each of the user's own files of known parts, if nearly all tell."""
    known = [item for item in catalog.items if item.split != "ood"]
    items = {i.file: i for i in known if not (i.is_fixed or i.name in examples)}
    with catalog.opened() as fetch:
        times = {file: time for file, item in items.items() if (time := _taken(item, fetch))}
    if len(times) < 0.9 * len(items):
        times = {}
    rows = ((item.file, examples[item.name]) for item in known if item.name in examples)
    times |= {file: row.time for file, row in rows if row.time and row.origin != Origin.REVIEWED}
    if not times:
        return {}
    files = sorted(times, key=times.__getitem__)
    pauses = np.diff([times[file] for file in files], prepend=times[files[0]]) > _PAUSE
    return dict(zip(files, pauses.cumsum().tolist(), strict=True))


def _taken(item: Item, fetch: Fetch) -> float | None:
    """Returns the time in a file's name or its EXIF. Copying changes the file system's."""
    time = _parsed(item.file.rpartition("/")[2])
    if time is None and item.file.lower().endswith((".jpg", ".jpeg", ".heic", ".webp")):
        with (
            contextlib.suppress(OSError, ValueError, DataError),
            Image.open(fetch(item.file)) as file,  # type: ignore[arg-type]
        ):
            tags = file.getexif().get_ifd(ExifTags.IFD.Exif)
            time = _parsed(str(tags.get(ExifTags.Base.DateTimeOriginal)))
    return time


def _parsed(text: str) -> float | None:
    if match := _STAMP.search(text):
        year, month, day, hour, minute, second = map(int, match.groups())
        with contextlib.suppress(ValueError):
            time = datetime.datetime(2000 + year, month, day, hour, minute, second, 0, datetime.UTC)
            return time.timestamp()
    return None


def told_apart(labels: Sequence | np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """Returns which photos are of a class that can spare any one of its sessions."""
    labels, is_apart = np.asarray(labels), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        own = (labels == label) & (sessions != UNKNOWN)
        most = min(_MOST_HELD * own.sum(), own.sum() - _LEAST_LEFT)
        is_apart |= own & (np.bincount(sessions[own], minlength=1).max() <= most)
    return is_apart


def blocks(labels: np.ndarray, groups: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """Returns a number for each photo. Those with the same belong in one fold."""
    is_apart = told_apart(labels, sessions)
    # Where there are more sessions than folds, one fold could get all those of a class.
    if len(np.unique(sessions[is_apart])) > FOLDS:
        sessions = sessions * (labels.max() + 1) + labels
    own = np.where(is_apart, -1 - sessions, groups)
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    return own[first][members]


def describe(labels: np.ndarray, train: np.ndarray, measured: np.ndarray | None) -> str:
    """Returns a sentence on how far figures hold for another day.

    Args:
        labels: Of the training photos.
        train: Their sessions.
        measured: Those of the photos that gave the figures, or None if these are out of fold.
    """
    caveat = "so expect less on another day."
    if (train == UNKNOWN).all():
        return f"No capture times tell sessions apart. The figures may be those of one, {caveat}"
    if measured is not None:
        shared = np.isin(measured, train).mean()
        if not shared:
            return "The figures are from other sessions than the training photos."
        return f"{shared:.0%} of the measured photos share a session with train, {caveat}"
    apart, classes = len(np.unique(labels[told_apart(labels, train)])), len(np.unique(labels))
    if apart == classes:
        return "Each photo was scored by a model that saw none of its part from that session."
    whose = f"{classes - apart} of the {classes} parts" if apart else "each part"
    return f"The photos of {whose} are all or mostly of one session, {caveat}"
