"""Collects rejected images in a folder, with a gallery page, for a person to label."""

import contextlib
import dataclasses
import hashlib
import heapq
import importlib.resources
import io
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict

import jinja2
from PIL import Image

from sip17_core import files, folder
from sip17_core.errors import InputError
from sip17_core.formats import Format
from sip17_line.exports.classifier import Decision
from sip17_line.exports.manifest import Manifest
from sip17_tfds.errors import DataError, some
from sip17_tfds.images import read_image

PAGE = "index.html"
MOST_ON_PAGE = 1000

_IMAGES, _CARDS = "unlabelled", ".cards"
_PREVIEW_SIZE = 192

_log = logging.getLogger(__name__)


class _Card(TypedDict):
    """What the page shows of a card, which holds the whole decision."""

    key: str
    file: str
    path: str
    label: str
    score: float | None
    confidence: float | None


_CARD = Format(_Card)


@contextlib.contextmanager
def collector(review_dir: Path, manifest: Manifest) -> Iterator[Callable[[Decision, bytes], None]]:
    """Yields a function that keeps a rejected file or a video's frame, and ends with the page.

    The folder grows from run to run. An image is collected once, also if a person has since moved
    its copy away. A failed write is raised only when the block ends, so that it costs no row.

    Raises:
        UsageError: The folder holds other files or another export's images, or is in use.
    """
    identity = {
        "model": manifest.sha256[manifest.network][:16],
        "score": manifest.score,
        "threshold": manifest.threshold,
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.claim(review_dir, "review.json", identity, flag="--review_dir"))
        for name in (_IMAGES, _CARDS):
            (review_dir / name).mkdir(exist_ok=True)
        stack.callback(_write_page, review_dir, manifest)
        faults: list[OSError] = []

        def keep(row: Decision, still: bytes = b"") -> None:
            if row.decision == "reject" and row.path is not None:
                try:
                    _collect(review_dir, row, still, manifest)
                except OSError as error:
                    faults[:] = faults or [error]

        yield keep
        if faults:
            raise faults[0]


def _collect(review_dir: Path, row: Decision, still: bytes, manifest: Manifest) -> None:
    source = Path(f"{row.path}.jpg" if still else str(row.path))
    try:
        # Read once, since a camera or a consumer may change the file at any moment.
        contents = still or source.read_bytes()
        key = hashlib.sha256(contents).hexdigest()[:16]
        card = review_dir / _CARDS / f"{key}.json"
        if _read_card(card):
            return
        # Browsers show neither TIFF nor PGM, and would choke on a thousand full-size photos.
        pixels = read_image(io.BytesIO(contents), _PREVIEW_SIZE, True, 1, manifest.pixel_scale)
    except (OSError, DataError, MemoryError):
        _log.warning(f"{source} changed or went after its decision, so it is not kept for review.")
        return
    # Cameras reuse names, so the contents name the copy too. Any file system takes the result.
    stem, suffix = (re.sub(r"[^\w-]", "_", part) for part in (source.stem, source.suffix[1:]))
    name = f"{stem[:40]}_{key}.{suffix[:8]}".removesuffix(".")
    with files.atomic_write(review_dir / _IMAGES / name) as copy:
        copy.write(contents)
    with files.atomic_write(card.with_suffix(".jpg")) as preview:
        Image.fromarray(pixels).save(preview, "JPEG")
    _CARD.write_json(card, {"key": key, "file": name} | dataclasses.asdict(row))


def _read_card(path: files.StrPath) -> _Card | None:
    """Returns a card, or None if it is missing or damaged. Its image then gets a new one."""
    try:
        return _CARD.read_json(path)
    except InputError:
        return None


def _write_page(review_dir: Path, manifest: Manifest) -> None:
    waiting, damaged = 0, []

    def cards() -> Iterator[_Card]:
        nonlocal waiting
        with os.scandir(review_dir / _CARDS) as entries:
            for entry in entries:
                if entry.name.endswith(".json") and not entry.name.startswith("."):
                    if not (card := _read_card(entry.path)):
                        damaged.append(entry.name)
                    elif os.path.exists(review_dir / _IMAGES / card["file"]):  # noqa: PTH110
                        waiting += 1
                        yield card

    shown = heapq.nlargest(MOST_ON_PAGE, cards(), lambda card: (card["score"] or 0, card["key"]))
    if damaged:
        _log.warning(
            f"The page leaves out the damaged card(s) {some(damaged, 3)} in {review_dir / _CARDS}; "
            f"their images are still in {_IMAGES}."
        )
    source = importlib.resources.files(__package__) / "review.html.jinja"
    template = jinja2.Template(
        source.read_text("utf-8"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = template.render(
        cards=shown, waiting=waiting, manifest=manifest, images=_IMAGES, previews=_CARDS
    )
    with files.atomic_write(review_dir / PAGE) as file:
        file.write(page.encode(errors="backslashreplace"))
