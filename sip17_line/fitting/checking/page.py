"""Writes a check's page, with a contact sheet of each class, and its table of every image."""

import collections
import csv
import io
from pathlib import Path

import numpy as np

from sip17_core import files
from sip17_line.fitting.checking.findings import Findings
from sip17_line.fitting.report import sheets
from sip17_tfds import summary
from sip17_tfds.splits import SPLITS

PAGE, TABLE = "check.html", "images.csv"

_ON_A_SHEET, _FEWEST_ON_A_SHEET, _ON_ALL_SHEETS = 36, 6, 1500
_MOST_SHEETS, _MOST_LISTED, _MOST_COPIES = 250, 100, 8
_RENDERS = 12


def write(folder: Path, findings: Findings, title: str) -> Path:
    """Writes both files, and returns the page's path."""
    for name, text in ((TABLE, _table(findings)), (PAGE, _page(findings, title))):
        with files.atomic_write(folder / name, rescue=True) as file:
            # The mark tells a spreadsheet that the table is in UTF-8.
            file.write(text.encode("utf-8-sig" if name == TABLE else "utf-8", "backslashreplace"))
    return folder / PAGE


def _table(findings: Findings) -> str:
    originals = {item.id: same[0].id for same in findings.copies for item in same[1:]}
    guesses = {suspect.id: suspect.guess for suspect in findings.suspects or ()}
    rows = [("image", "class", "split", "copy_of", "looks_like", "unreadable")]
    for name in SPLITS:
        split = getattr(findings.data, name)
        for image, part in zip(split.ids.tolist(), split.parts.tolist(), strict=True):
            rows.append((image, part, name, originals.get(image, ""), guesses.get(image, ""), ""))
    rows += [(image, "", "", "", "", reason) for image, reason in findings.damaged.items()]
    text = io.StringIO()
    csv.writer(text).writerows(map(files.spreadsheet_text, row) for row in rows)
    return text.getvalue()


def _renders(findings: Findings) -> dict[str, list[str]]:
    if not findings.meshes:
        return {}
    own, names = findings.meshes.renders, list(findings.meshes.sizes)[:_MOST_SHEETS]
    return {name: [*map(sheets.uri, own.images[own.parts == name][:_RENDERS])] for name in names}


def _page(findings: Findings, title: str) -> str:
    data, images = findings.data, findings.images()
    members = collections.defaultdict(list)
    for name in SPLITS:
        split = getattr(data, name)
        for image, part in zip(split.ids.tolist(), split.parts.tolist(), strict=True):
            members[part].append((image, name))
    counts = summary.counts(data)
    shown = [part for part in counts if members[part]][:_MOST_SHEETS]
    each = max(_FEWEST_ON_A_SHEET, min(_ON_A_SHEET, _ON_ALL_SHEETS // max(1, len(shown))))
    picked = {}
    for part in shown:
        # Spread out, because consecutive photos can be near-copies.
        picks = np.linspace(0, len(members[part]) - 1, min(each, len(members[part]))).astype(int)
        picked[part] = [members[part][pick] for pick in picks]

    return sheets.render(
        "checking/page.html.jinja",
        title=title,
        findings=findings,
        data=data,
        counts=counts,
        sheets=picked,
        splits=SPLITS,
        table=TABLE,
        frames=sheets.frames(findings.framed),
        renders=_renders(findings),
        most=_MOST_LISTED,
        most_sheets=_MOST_SHEETS,
        most_copies=_MOST_COPIES,
        uri=lambda image: sheets.uri(images[image]) if image in images else "",
    )
