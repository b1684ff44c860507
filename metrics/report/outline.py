"""What a report says and shows, in order: of one data set, or of several side by side."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from metrics.errors import InputError
from metrics.report import (
    comparison_figures,
    cost_tables,
    image_figures,
    style,
    summary,
    tables,
    training_figures,
    uncertainty_figures,
)
from metrics.report.choices import MAIN, Choices, check_known
from metrics.report.columns import COST_KEYS, NAME, column, value
from metrics.report.costs import Costs, compare
from metrics.report.findings import Finding, findings
from metrics.report.study import Comparison
from metrics.report.style import Chart
from metrics.report.table import Cell, Table

# Items under their file names. None is one that these runs cannot fill.
Sections = dict[str, dict[str, Table | Chart | None]]


@dataclasses.dataclass(frozen=True)
class Outline:
    """One page. That of several data sets has each one's own page among its `parts`."""

    studies: Sequence[Comparison]
    findings: Sequence[Finding]
    sections: Sections
    summary: dict[str, Any]
    column_width: float
    parts: Mapping[str, "Outline"] = dataclasses.field(default_factory=dict)


def outline(studies: Sequence[Comparison], weights: Sequence[float], choices: Choices) -> Outline:
    """Returns the report of these data sets, or raises `InputError` for a choice that none fits."""
    costs = [compare(study, weights) for study in studies]
    keys = [key for study in studies for key in study.keys()]  # noqa: SIM118
    keys += COST_KEYS if any(costs) else ()
    check_known("columns", choices.columns, keys, "summary.json lists their measures.")
    wanted = choices.columns or [key for key in MAIN if key in keys]
    usual = [study.name for study in studies] + [g.label for s in studies for g in s.groups]
    studies = [_renamed(study, choices) for study in studies]
    if len({study.name for study in studies}) < len(studies):
        raise InputError("--rename gives two data sets one name; change one.")
    with style.figure_style(choices.column_width):
        pages = [_one(*pair, wanted, choices) for pair in zip(studies, costs, strict=True)]
        whole = pages[0] if len(pages) == 1 else _side_by_side(pages, costs, wanted, choices)
    for items in (items for page in pages for items in page.sections.values()):
        for path, item in items.items():
            if isinstance(item, Table):
                usual += [each.heading for each in item.columns]
                items[path] = item.renamed(choices.names)
    check_known("rename", choices.names, usual, "give a name as the report prints it.")
    return whole


def _renamed(study: Comparison, choices: Choices) -> Comparison:
    for group in study.groups:
        group.label = choices.name(group.label)
    if choices.names and len({group.label for group in study.groups}) < len(study.groups):
        raise InputError("--rename gives two configurations one name; change one.")
    return dataclasses.replace(study, name=choices.name(study.name))


def _one(study: Comparison, costs: Costs | None, keys: Sequence[str], choices: Choices) -> Outline:
    found = findings(study, costs)
    sections: Sections = {
        "Results": {"tables/main": tables.main(study, costs, keys)},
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
            "figures/sweep": training_figures.sweeps(study),
        },
        "Uncertainty and rejection": {
            "figures/uncertainty": uncertainty_figures.densities(study),
            "figures/nra": uncertainty_figures.nra(study),
        },
        "Unknown parts": {
            "tables/unknown_parts": tables.unknown_parts(study),
            "figures/scores": comparison_figures.scores(study),
            "tables/score_auroc": tables.by_score(study, "auroc"),
            "tables/score_nra": tables.by_score(study, "nra"),
            "tables/score_fpr95": tables.by_score(study, "fpr95"),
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
            "tables/cost": cost_tables.cost(costs),
            "tables/paper_cost": cost_tables.beside_paper(study, costs),
            "figures/cost": comparison_figures.cost(study, costs),
            "figures/bubbles": comparison_figures.bubbles(study, costs),
        },
        "Voting and calibration": {
            "tables/voting": tables.voting(study),
            "tables/calibrated_accuracy": tables.calibration(study, "accuracy"),
            "tables/calibrated_nll": tables.calibration(study, "nll"),
            "tables/calibrated_ece": tables.calibration(study, "ece"),
            "tables/conformal": tables.conformal(study),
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
    return Outline([study], found, sections, summary.of(study, costs, found), choices.column_width)


def _side_by_side(
    pages: Sequence[Outline], costs: Sequence[Costs | None], keys: Sequence[str], choices: Choices
) -> Outline:
    studies = [page.studies[0] for page in pages]
    by_label = [{group.label: group for group in study.groups} for study in studies]
    rows: list[list[Cell]] = [
        [label]
        + [
            value(groups[label], key, own) if label in groups else None
            for key in keys
            for groups, own in zip(by_label, costs, strict=True)
        ]
        for label in dict.fromkeys(label for groups in by_label for label in groups)
    ]
    headings = {key: choices.name(column(key).heading) for key in keys}
    columns = [column(key, f"{study.name}: {headings[key]}") for key in keys for study in studies]
    caption = "Nothing is pooled across data sets, and each one's own page has its options."
    table = Table("The data sets side by side", caption, [NAME, *columns], rows)
    measures = {key: headings[key] for key in keys if key not in COST_KEYS}
    items = {
        "tables/main": table.without_empty_columns().renamed(choices.names),
        "figures/data_sets": comparison_figures.data_sets(studies, measures),
    }
    found = [
        Finding(f"{finding.topic}: {study.name}", finding.text)
        for study, page in zip(studies, pages, strict=True)
        for finding in page.findings
        if finding.topic.startswith(("Best", "Result", "The paper", "Departures", "Warning"))
    ]
    parts = {study.name: page for study, page in zip(studies, pages, strict=True)}
    whole = summary.of_several({name: page.summary for name, page in parts.items()})
    return Outline(studies, found, {"Results": items}, whole, choices.column_width, parts)
