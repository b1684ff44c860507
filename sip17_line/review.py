"""Collects rejected images in a folder, with a gallery page, for a person to label."""

import contextlib
import heapq
import importlib.resources
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from metrics import files, folder
from metrics.formats import Format
from sip17_line.classifier import Decision
from sip17_line.manifest import LITERT, Manifest, checksum
from sip17_tfds.images import read_image

PAGE = "index.html"
MOST_ON_PAGE = 1000

_IMAGES, _CARDS = "unlabelled", ".cards"
_PREVIEW_SIZE = 192
_CARD = Format(dict[str, Any])


@contextlib.contextmanager
def collector(review_dir: Path, manifest: Manifest) -> Iterator[Callable[[Decision], None]]:
    """Yields a function that keeps a rejected file, and writes the page when the block ends.

    The folder grows from run to run. An image is collected once, also if a person has since moved
    its copy away.

    Raises:
        UsageError: The folder holds other files or another export's images, or is in use.
    """
    identity = {
        "model": manifest.sha256[LITERT][:16],
        "score": manifest.score,
        "threshold": manifest.threshold,
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.claim(review_dir, "review.json", identity, flag="--review_dir"))
        for name in (_IMAGES, _CARDS):
            (review_dir / name).mkdir(exist_ok=True)
        stack.callback(_write_page, review_dir, manifest)
        yield lambda row: _collect(review_dir, row)


def _collect(review_dir: Path, row: Decision) -> None:
    if row.decision != "reject" or row.path is None:
        return
    source = Path(row.path)
    key = checksum(source)[:16]
    card = review_dir / _CARDS / f"{key}.json"
    if card.exists():
        return
    # Cameras reuse names, so the contents name the copy too. Any file system takes the result.
    stem, suffix = (re.sub(r"[^\w-]", "_", part) for part in (source.stem, source.suffix[1:]))
    name = f"{stem[:40]}_{key}.{suffix[:8]}".removesuffix(".")
    with source.open("rb") as original, files.atomic_write(review_dir / _IMAGES / name) as copy:
        shutil.copyfileobj(original, copy)
    # Browsers show neither TIFF nor PGM, and would choke on a thousand full-size photos.
    with files.atomic_write(card.with_suffix(".jpg")) as preview:
        pixels = read_image(source, _PREVIEW_SIZE, color=True, canvas=1)  # In proportion.
        Image.fromarray(pixels).save(preview, "JPEG")
    _CARD.write_json(card, {"key": key, "file": name} | vars(row))


def _write_page(review_dir: Path, manifest: Manifest) -> None:
    waiting = 0

    def cards() -> Iterator[dict[str, Any]]:
        nonlocal waiting
        with os.scandir(review_dir / _CARDS) as entries:
            for entry in entries:
                if entry.name.endswith(".json") and not entry.name.startswith("."):
                    card = _CARD.read_json(entry.path)
                    if (review_dir / _IMAGES / card["file"]).exists():
                        waiting += 1
                        yield card

    shown = heapq.nlargest(MOST_ON_PAGE, cards(), lambda card: (card["score"] or 0, card["key"]))
    source = importlib.resources.files("sip17_line") / "review.html.jinja"
    template = jinja2.Template(
        source.read_text("utf-8"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = template.render(
        cards=shown, waiting=waiting, manifest=manifest, images=_IMAGES, previews=_CARDS
    )
    with files.atomic_write(review_dir / PAGE) as file:
        file.write(page.encode(errors="backslashreplace"))
