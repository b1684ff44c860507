"""The report's tables. Each function returns None where the runs have nothing to put in it."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from metrics.calibration import CALIBRATORS
from metrics.conformal import RULES as CONFORMAL_RULES
from metrics.report import differences, paper
from metrics.report.columns import NAME, column, value
from metrics.report.costs import Costs
from metrics.report.estimates import CONFIDENCE, Estimate
from metrics.report.measures import BETAS, COVERAGE, MAX_STACKING_WEIGHTS, NUM_BINS
from metrics.report.study import Comparison, Group, differing_options, score_title, settings_text
from metrics.report.table import Cell, Column, Table
from metrics.runs import FIT
from metrics.uncertainty import ALL_SCORES
from metrics.voting import RULES

SHIFT_MEASURES = ("accuracy", "total", "epistemic", "nll", "ece")
_BY_SCORE = {
    "auroc": (
        "Unknown-part AUROC of each score",
        "An unknown part is the positive class; 0.5 is chance. Confidence is the largest mean "
        "probability, distance is to the training data in feature space, and combined joins the "
        "distance and total uncertainty. Mahalanobis is to the nearest class mean. One member has "
        "no epistemic uncertainty.",
    ),
    "nra": (
        "Non-rejected accuracy under each score",
        "In percent, when as many images are accepted as there are known parts.",
    ),
    "fpr95": (
        "Known parts rejected to catch 95% of the unknown ones",
        "The false positive rate of each score, in percent.",
    ),
}

# A measure's key, or a column with the key or the function that fills it.
_Source = str | tuple[Column, str | Callable[[Group], Cell]]


def main(study: Comparison, costs: Costs | None, keys: Sequence[str]) -> Table | None:
    """The measures that the user has chosen."""
    caption = "Mean ± standard error, over seeds and test images."
    is_timed = {"train_seconds", "eval_seconds", "cost"} & set(keys)
    if is_timed and costs and not all(cost.comparable for cost in costs.groups.values()):
        caption += " Times are not comparable, as runs shared their machine or used several."
    sources = ((column(k), functools.partial(value, key=k, costs=costs)) for k in keys)
    return _by_group(study, "Main results", caption, *sources)


def data(study: Comparison) -> Table:
    """The paper's Table 3."""
    sizes = dict.fromkeys(paper.SIZES, 0)
    counted = {
        split: len(predictions.labels)
        for run in study.runs
        for split in ("validation", "test", "ood")
        if (predictions := getattr(run, split))
    }
    sources = {"": sizes | (study.dataset.get("sizes") or {}) | counted}
    if study.follows_paper:
        sources[", paper"] = paper.SIZES
    rows: list[list[Cell]] = []
    for suffix, size in sources.items():
        train, validation, test, ood = (Estimate(size[s]) if size[s] else None for s in sizes)
        rows.append([f"Known parts{suffix}", train, validation, test])
        rows += [[f"Unknown parts{suffix}", None, None, ood]] if ood else []
    columns = [Column("Set"), Column("Train", 0), Column("Validation", 0), Column("Test", 0)]
    caption = "Unknown parts, where there are any, serve for testing only (the paper's Table 3)."
    return Table("Images in each split", caption, columns, rows)


def classes(study: Comparison) -> Table:
    """Test images of each known and unknown class."""
    run = max(study.runs, key=lambda run: (run.ood is not None, run.record is not None))
    rows: list[list[Cell]] = []
    for kind, split in (("known", run.test), ("unknown", run.ood)):
        counts = Counter(split.true_names.tolist() if split else [])
        rows += [[name, kind, Estimate(count)] for name, count in sorted(counts.items())]
    columns = [Column("Class"), Column("Set"), Column("Test images", 0)]
    return Table("Classes", "Those that have test images.", columns, rows)


def performance(study: Comparison) -> Table | None:
    """The paper's Tables 4, 7 and 8."""
    return _by_group(
        study,
        "Performance on known parts",
        "On the test split, but for validation NLL (the paper's Tables 4, 7 and 8). NLL is in "
        f"nats. ECE uses {NUM_BINS} bins. AURC is the mean error rate as ever fewer of the surest "
        "images are kept.",
        *("accuracy", "nll", "validation_nll", "brier", "ece", "aurc"),
    )


def beside_paper(study: Comparison) -> Table | None:
    """Our figures and the paper's, where the data follow its protocol."""

    def theirs(values: Mapping[tuple[str, int], Estimate]) -> Callable[[Group], Cell]:
        return lambda group: values.get((group.method, group.size))

    if not study.follows_paper:
        return None
    return _by_group(
        study,
        "Beside the paper",
        "The paper's figures are from its Tables 7 and 8, and their errors are over seeds alone. "
        "Its validation NLL is that of the best trial of a search, and ours a mean over seeds. A "
        "row with departures was not trained as the paper's was.",
        (Column("Accuracy (%)", 2, 100), "accuracy"),
        (Column("Paper's accuracy (%)", 2, 100), theirs(paper.ACCURACY)),
        (Column("NLL", 4), "nll"),
        (Column("Paper's NLL", 4), theirs(paper.NLL)),
        (Column("Validation NLL", 4), "validation_nll"),
        (Column("Paper's validation NLL", 4), theirs(paper.VALIDATION_NLL)),
        (Column("Departures"), lambda group: settings_text(group.departures) or None),
    )


def paired(study: Comparison) -> Table | None:
    """Each criterion's leader against every other configuration."""
    rows: list[Sequence[Cell]] = []
    for criterion in differences.shared_criteria(study):
        name, scale = (f"{criterion.name} (pt)", 100) if criterion.percent else (criterion.name, 1)
        for gap in differences.from_leader(study, criterion):
            numbers = [Estimate(scale * x) for x in (gap.mean, *(gap.interval or ()))]
            cells: list[Cell] = [*numbers, None, None]
            rows.append([name, gap.first.label, gap.second.label, *cells[:3], gap.verdict])
    columns = [Column("Measure"), Column("Leader"), Column("Against")]
    columns += [Column("Difference", 3), Column("From", 3), Column("To", 3), Column("Verdict")]
    caption = (
        f"The leader in a measure, minus each other configuration. The {CONFIDENCE:.0%} interval "
        "covers seeds and test images, and pairs both."
    )
    table = Table("Differences between configurations", caption, columns, rows, sections=2)
    return table if rows else None


def unknown_parts(study: Comparison) -> Table | None:
    """Rejection and detection by total uncertainty."""
    return _by_group(
        study,
        "Telling unknown parts from known ones",
        "By total uncertainty; an unknown part is the positive class. NRA is the accuracy on known "
        "and unknown parts together when as many images are accepted as there are known parts. "
        "FPR is the share of known parts rejected when 95% of the unknown ones are caught.",
        *("nra", "ood_auroc", "ood_aupr", "ood_fpr95"),
    )


def by_score(study: Comparison, measure: str) -> Table | None:
    """The `auroc`, `nra` or `fpr95` of every score."""
    keys = {name: f"{measure}/{name}" for name in [*ALL_SCORES, *study.keys("auroc/")]}
    sources = ((column(key, score_title(name)), key) for name, key in keys.items())
    return _by_group(study, *_BY_SCORE[measure], *sources)


def class_auroc(study: Comparison) -> Table | None:
    """AUROC for each unknown class."""
    groups, parts = study.having("ood_auroc"), sorted(study.keys("class_auroc/"))
    if not parts:
        return None
    return Table(
        "AUROC for each unknown class",
        "One unknown class against all known parts, by total uncertainty.",
        [Column("Unknown class"), *(Column(group.label, 3) for group in groups)],
        [[part, *(group.get(f"class_auroc/{part}") for group in groups)] for part in parts],
    )


def diversity(study: Comparison) -> Table | None:
    """Mean diversities and DQ."""
    return _by_group(
        study,
        "Diversity and its quality",
        "Diversity is the share of images on which a member differs from the ensemble, averaged "
        "over the members. It should be low on known parts and high on unknown ones. DQ is the "
        "harmonic mean of the two aims, with unknown parts counting β times as much. Members that "
        "guess also lift it, so their own accuracy stands beside it. KL is the mean divergence "
        "between two members.",
        *("idd", "oodd", *(f"dq/{beta}" for beta in BETAS)),
        *("member_accuracy", "divergence", "ood_divergence"),
    )


def voting(study: Comparison) -> Table | None:
    """Accuracy under each voting rule."""
    return _by_group(
        study,
        "Accuracy under each voting rule",
        "In percent, on the test split. Ranks, weights and the stacked model are fitted on "
        "validation. A tied hard vote goes to the larger mean probability. Stacking is left out "
        f"where members × classes² is over {MAX_STACKING_WEIGHTS:,}.",
        *((Column(rule.capitalize(), 2, 100), f"vote/{rule}") for rule in RULES),
    )


def calibration(study: Comparison, key: str) -> Table | None:
    """The `accuracy`, `nll` or `ece` of the soft vote of calibrated members."""
    if not study.having("validation_nll"):
        return None
    plain = dataclasses.replace(column(key), better=0)
    keys = {"Uncalibrated": key} | {c.capitalize(): f"calibrated/{c}/{key}" for c in CALIBRATORS}
    keys["Pooled temperature"] = f"calibrated/pooled/{key}"
    return _by_group(
        study,
        f"{plain.heading} after calibration",
        "Each member is calibrated on validation, and the soft vote is then scored on test. The "
        "pooled temperature is fitted to the vote instead.",
        *((dataclasses.replace(plain, heading=heading), own) for heading, own in keys.items()),
    )


def conformal(study: Comparison) -> Table | None:
    """Coverage and size of the conformal sets."""
    return _by_group(
        study,
        "Conformal sets",
        f"Calibrated on validation to hold the true class of {COVERAGE:.0%} of known parts. LAC "
        "gives the smallest sets, and those of APS grow on hard images. The errors leave out that "
        "of the validation split, which must not have tuned the run for the promise to hold.",
        *(
            (column(name, f"{rule.upper()} {name}{unit}"), f"conformal/{rule}/{name}")
            for rule in CONFORMAL_RULES
            for name, unit in (("coverage", " (%)"), ("size", ""))
        ),
    )


def shift(study: Comparison) -> Table | None:
    """Accuracy, uncertainty and calibration at every severity."""
    rows: list[list[Cell]] = []
    for kind, severities in study.shifts().items():
        for severity in severities[1:]:
            key = f"shift/{kind}/{severity}"
            for group in study.having(f"{key}/accuracy"):
                level = None if kind == "extra" else Estimate(severity)
                figures = (group[f"{key}/{name}"] for name in SHIFT_MEASURES)
                rows.append([kind, level, group.label, *figures])
    columns = [Column("Shift"), Column("Severity", 0), NAME]
    columns += [dataclasses.replace(column(name), better=0) for name in SHIFT_MEASURES]
    caption = "Uncertainties are means over the images. Extra is a further folder of known parts."
    return Table("Known parts under shift", caption, columns, rows, sections=2) if rows else None


def configurations(study: Comparison) -> Table:
    """Seeds, devices and the options that set each configuration apart."""
    options = differing_options([g for g in study.groups if g.runs[0].record and g.method != FIT])
    rows: list[list[Cell]] = []
    for group in study.groups:
        seeds = (str(run.config["seed"]) for run in group.runs if "seed" in run.config)
        devices = sorted({run.record.device for run in group.runs if run.record})
        settings = [settings_text({o: group.config[o] for o in options if o in group.config})]
        texts = (", ".join(items) or None for items in (seeds, devices, settings))
        rows.append([group.label, Estimate(len(group.runs)), *texts])
    columns = [NAME, Column("Runs", 0), Column("Seeds"), Column("Device"), Column("Options")]
    caption = "Options that all share are left out here; summary.json has every one."
    return Table("Configurations", caption, columns, rows).without_empty_columns()


def _by_group(study: Comparison, title: str, caption: str, *sources: _Source) -> Table | None:
    """Makes a row for each configuration, leaving out rows and columns with nothing in them."""
    columns = [(column(each), each) if isinstance(each, str) else each for each in sources]
    rows: list[Sequence[Cell]] = []
    for group in study.groups:
        cells = [group.get(fill) if isinstance(fill, str) else fill(group) for _, fill in columns]
        rows += [[group.label, *cells]] if any(cells) else []
    table = Table(title, caption, [NAME, *(each for each, _ in columns)], rows)
    return table.without_empty_columns() if rows else None
