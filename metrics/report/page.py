"""Puts the findings, tables and figures in order, and turns them into the report's files."""

import base64
import dataclasses
import importlib.resources
from collections.abc import Sequence
from typing import Any

import jinja2

from metrics.cost import COSTS
from metrics.report import (
    comparison_figures,
    differences,
    image_figures,
    style,
    tables,
    training_figures,
    uncertainty_figures,
)
from metrics.report.costs import Costs, compare
from metrics.report.findings import Finding, findings
from metrics.report.folder import Contents
from metrics.report.study import Comparison, short_path
from metrics.report.style import Chart
from metrics.report.table import Table

FORMAT_VERSION = 1

# Long tables that repeat a figure or hold detail start closed.
_FOLDED = {"classes", "differences", "score_fpr95", "class_auroc", "calibrated_ece", "shift"}


def build(study: Comparison, weights: Sequence[float]) -> Contents:
    """Makes every file of the report in memory, so that a failure leaves an earlier one whole."""
    costs = compare(study, weights)
    found = findings(study, costs)
    files: dict[str, bytes | None] = {}
    sections: dict[str, list[dict[str, Any]]] = {}
    with style.figure_style():
        for heading, items in _outline(study, costs).items():
            for path, item in items.items():
                suffixes = ("png", "pdf") if path.startswith("figures/") else ("csv", "tex")
                names = [f"{path}.{suffix}" for suffix in suffixes]
                if item is None:
                    files |= dict.fromkeys(names)
                    continue
                name = path.partition("/")[2]
                entry: dict[str, Any] = {"name": name, "item": item, "folded": name in _FOLDED}
                if isinstance(item, Chart):
                    forms = item.render()
                    entry["png"] = base64.b64encode(forms[0]).decode()
                    entry["width"] = round(100 * item.figure.get_figwidth() / style.WIDTH)
                else:
                    forms = item.csv(), item.latex()
                files |= dict(zip(names, forms, strict=True))
                sections.setdefault(heading, []).append(entry)
    return Contents(_html(study, found, sections), _summary(study, costs, found), files)


def _outline(study: Comparison, costs: Costs | None) -> dict[str, dict[str, Table | Chart | None]]:
    """Returns the sections in order, each with its items under their file names."""
    return {
        "Data": {
            "tables/data": tables.data(study),
            "figures/examples": image_figures.examples(study),
            "tables/classes": tables.classes(study),
        },
        "Known parts": {
            "tables/performance": tables.performance(study),
            "tables/differences": tables.paired(study),
            "tables/paper": tables.beside_paper(study),
            "figures/reliability": uncertainty_figures.reliability(study),
        },
        "Training": {
            "figures/learning": training_figures.learning_curves(study),
            "figures/sizes": training_figures.sizes(study),
        },
        "Uncertainty and rejection": {
            "figures/uncertainty": uncertainty_figures.densities(study),
            "figures/nra": uncertainty_figures.nra(study),
        },
        "Unknown parts": {
            "tables/unknown_parts": tables.unknown_parts(study),
            "figures/scores": comparison_figures.scores(study),
            "tables/score_auroc": tables.score_auroc(study),
            "tables/score_fpr95": tables.score_fpr(study),
            "figures/class_auroc": comparison_figures.class_auroc(study),
            "tables/class_auroc": tables.class_auroc(study),
        },
        "Diversity": {
            "tables/diversity": tables.diversity(study),
            "figures/diversity": comparison_figures.diversity(study),
            "figures/dq": comparison_figures.quality(study),
            "figures/dq_beta": comparison_figures.betas(study, costs),
        },
        "Cost": {
            "tables/cost": tables.cost(costs),
            "tables/paper_cost": tables.cost_beside_paper(study, costs),
            "figures/cost": comparison_figures.cost(study, costs),
            "figures/bubbles": comparison_figures.bubbles(study, costs),
        },
        "Voting": {
            "tables/voting": tables.voting(study),
            "tables/calibrated_accuracy": tables.calibration(study, "accuracy"),
            "tables/calibrated_nll": tables.calibration(study, "nll"),
            "tables/calibrated_ece": tables.calibration(study, "ece"),
        },
        "Shift": {
            "figures/shift": uncertainty_figures.shift(study),
            "tables/shift": tables.shift(study),
        },
        "Mistakes": {
            "figures/confusion": image_figures.confusion(study),
            "figures/mistakes_known": image_figures.mistakes(study, "known"),
            "figures/mistakes_unknown": image_figures.mistakes(study, "unknown"),
        },
        "Runs": {"tables/configurations": tables.configurations(study)},
    }


def _html(study: Comparison, found: Sequence[Finding], sections: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    resources = importlib.resources.files("metrics.report")
    template = environment.from_string((resources / "page.html.jinja").read_text("utf-8"))
    versions = {
        f"{package} {version}"
        for run in study.runs
        if run.record
        for package, version in run.record.versions.items()
    }
    return template.render(
        study=study,
        findings=found,
        sections=sections,
        colors={group.label: style.color(study, group) for group in study.groups},
        confidence=differences.CONFIDENCE,
        versions=sorted(versions),
        css=(resources / "page.css").read_text("utf-8"),
    )


def _summary(study: Comparison, costs: Costs | None, found: Sequence[Finding]) -> dict[str, Any]:
    configurations, keys = [], study.keys()
    for group in study.groups:
        cost = costs.groups.get(group) if costs else None
        runs = zip(group.runs, group.measures, strict=True)
        configurations.append(
            {
                "label": group.label,
                "method": group.method,
                "config": group.config,
                "metrics": {key: dataclasses.asdict(e) for key in keys if (e := group.get(key))},
                "cost": cost
                and {
                    "measured": dict(zip(COSTS, map(vars, cost.measured), strict=True)),
                    "relative": dict(zip(COSTS, cost.relative, strict=True)),
                    "weighted": cost.weighted,
                    "comparable": cost.comparable,
                },
                "runs": [
                    {"path": short_path(run.path), "seed": run.config.get("seed"), "metrics": own}
                    for run, own in runs
                ],
            }
        )
    return {
        "format_version": FORMAT_VERSION,
        "dataset": study.dataset,
        "findings": dict(found),
        "notes": study.notes,
        "cost": costs
        and {"baseline": costs.baseline.label, "device": costs.device, "weights": costs.weights},
        "configurations": configurations,
    }
