"""Turns an outline into the report's files."""

import base64
import importlib.resources
import json
import re
from typing import Any

import jinja2

from metrics.report import latex, style
from metrics.report.estimates import CONFIDENCE
from metrics.report.folder import PAGE, SUMMARY, Contents
from metrics.report.outline import Outline
from metrics.report.style import Chart
from metrics.report.table import Table

# Long tables that repeat a figure or hold detail start closed.
_FOLDED = {"classes", "differences", "score_fpr95", "class_auroc", "calibrated_ece", "shift"}


def build(outline: Outline) -> Contents:
    """Makes every file of the report in memory, so that a failure leaves an earlier one whole."""
    files: dict[str, bytes | None] = {}
    sections: dict[str, list[dict[str, Any]]] = {}
    floats: list[tuple[str, str]] = []
    for heading, items in outline.sections.items():
        for path, item in items.items():
            if item is None:
                suffixes = ("png", "pdf") if path.startswith("figures/") else ("csv", "tex")
                files |= {f"{path}.{suffix}": None for suffix in suffixes}
                continue
            name, own = path.partition("/")[2], _files(path, item, outline.column_width)
            pictures = {
                file.removesuffix(".png"): base64.b64encode(data).decode()
                for file, data in own.items()
                if file.endswith(".png")
            }
            entry = {"name": name, "item": item, "folded": name in _FOLDED, "pictures": pictures}
            sections.setdefault(heading, []).append(entry)
            first, *others = (file for file in own if file.endswith((".pdf", ".tex")))
            floats += [(first, f"{item.title}. {item.caption}")]
            floats += [(file, f"{item.title}, continued.") for file in others]
            files |= own
    files["article.tex"] = latex.document(floats)

    links = {}
    for number, (name, part) in enumerate(outline.parts.items(), 1):
        folder, contents = f"data_sets/{number}_{_slug(name)}", build(part)
        own_files = {
            SUMMARY: json.dumps(part.summary, indent=2).encode(),
            PAGE: contents.page.encode(),
        }
        files |= {f"{folder}/{file}": data for file, data in (contents.files | own_files).items()}
        links[name] = f"{folder}/{PAGE}"
    return Contents(_html(outline, sections, links), outline.summary, files)


def panel_names(path: str, chart: Chart) -> list[str]:
    """Names the first panel after its chart, and the others by what they show."""
    return [path, *(f"{path}_{_slug(name)}" for name in list(chart.panels)[1:])]


def _files(path: str, item: Table | Chart, width: float) -> dict[str, bytes]:
    if isinstance(item, Table):
        first, *rest = latex.tabulars(item, width)
        more = {f"{path}_{number}.tex": part for number, part in enumerate(rest, 2)}
        return {f"{path}.csv": item.csv(), f"{path}.tex": first, **more}
    files = {}
    with style.figure_style(width):
        for name, figure in zip(panel_names(path, item), item.panels.values(), strict=True):
            files[f"{name}.png"], files[f"{name}.pdf"] = style.render(figure)
    return files


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:60]


def _html(outline: Outline, sections: dict[str, Any], links: dict[str, str]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    resources = importlib.resources.files("metrics.report")
    template = environment.from_string((resources / "page.html.jinja").read_text("utf-8"))
    studies = outline.studies
    records = [run.record for study in studies for run in study.runs if run.record]
    return template.render(
        studies=studies,
        links=links,
        findings=outline.findings,
        notes=list(dict.fromkeys(note for study in studies for note in study.notes)),
        sections=sections,
        colors={g.label: style.color(study, g) for study in studies for g in study.groups},
        confidence=CONFIDENCE,
        versions=sorted({f"{name} {v}" for r in records for name, v in r.versions.items()}),
        panel_pixels=round(108 * outline.column_width),
        css=(resources / "page.css").read_text("utf-8"),
    )
