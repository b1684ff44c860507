"""The report's tables. Each function returns None where the runs have nothing to put in it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from metrics.calibration import CALIBRATORS
from metrics.report import differences, paper
from metrics.report.costs import NOT_COMPARABLE, Costs
from metrics.report.measures import BETAS, MAX_STACKING_WEIGHTS, NUM_BINS
from metrics.report.study import Comparison, Estimate, differing_options, option_text, score_title
from metrics.report.table import Cell, Column, Table
from metrics.runs import FIT
from metrics.uncertainty import ALL_SCORES
from metrics.voting import RULES

_NAME = Column("Configuration")

# A measure's key, or the paper's values by method and size.
_Source = str | Mapping[tuple[str, int], Estimate]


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
    if _beside_paper(study):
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
        (Column("Accuracy (%)", 2, 100, +1), "accuracy"),
        (Column("NLL", 4, better=-1), "nll"),
        (Column("Validation NLL", 4, better=-1), "validation_nll"),
        (Column("Brier", 4, better=-1), "brier"),
        (Column("ECE (%)", 2, 100, -1), "ece"),
        (Column("AURC (%)", 2, 100, -1), "aurc"),
    )


def beside_paper(study: Comparison) -> Table | None:
    """Our figures and the paper's, where the data follow its protocol."""
    if not _beside_paper(study):
        return None
    return _by_group(
        study,
        "Beside the paper",
        "The paper's figures are from its Tables 7 and 8. Its validation NLL is that of the best "
        "trial of a search, and ours a mean over seeds.",
        (Column("Accuracy (%)", 2, 100), "accuracy"),
        (Column("Paper's accuracy (%)", 2, 100), paper.ACCURACY),
        (Column("NLL", 4), "nll"),
        (Column("Paper's NLL", 4), paper.NLL),
        (Column("Validation NLL", 4), "validation_nll"),
        (Column("Paper's validation NLL", 4), paper.VALIDATION_NLL),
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
        f"Paired by seed, with Student's {differences.CONFIDENCE:.0%} interval. For accuracy and "
        "NRA it reaches at least two test images to each side."
    )
    return Table("Differences between configurations", caption, columns, rows) if rows else None


def unknown_parts(study: Comparison) -> Table | None:
    """Rejection and detection by total uncertainty."""
    return _by_group(
        study,
        "Telling unknown parts from known ones",
        "By total uncertainty; an unknown part is the positive class. NRA is the accuracy on known "
        "and unknown parts together when as many images are accepted as there are known parts. "
        "FPR is the share of known parts rejected when 95% of the unknown ones are caught.",
        (Column("NRA (%)", 2, 100, +1), "nra"),
        (Column("AUROC", 3, better=+1), "ood_auroc"),
        (Column("AUPR", 3, better=+1), "ood_aupr"),
        (Column("FPR at 95% TPR (%)", 1, 100, -1), "ood_fpr95"),
    )


def score_auroc(study: Comparison) -> Table | None:
    """AUROC of every score."""
    return _by_group(
        study,
        "Unknown-part AUROC of each score",
        "An unknown part is the positive class; 0.5 is chance. Confidence is the largest mean "
        "probability, distance is to the training data in feature space, and combined joins the "
        "distance and total uncertainty. Mahalanobis is to the nearest class mean. One member has "
        "no epistemic uncertainty.",
        *((Column(score_title(name), 3, better=+1), f"auroc/{name}") for name in _scores(study)),
    )


def score_fpr(study: Comparison) -> Table | None:
    """FPR at 95% TPR of every score."""
    return _by_group(
        study,
        "Known parts rejected to catch 95% of the unknown ones",
        "The false positive rate of each score, in percent.",
        *((Column(score_title(name), 1, 100, -1), f"fpr95/{name}") for name in _scores(study)),
    )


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
        "harmonic mean of the two aims, with unknown parts counting β times as much.",
        (Column("Known parts (%)", 2, 100), "idd"),
        (Column("Unknown parts (%)", 2, 100), "oodd"),
        *((Column(f"DQ, β={beta}", 3, better=+1), f"dq/{beta}") for beta in BETAS),
    )


def cost(costs: Costs | None) -> Table | None:
    """Measured and relative costs."""
    if costs is None:
        return None
    rows: list[list[Cell]] = []
    for group, own in costs.groups.items():
        *times, parameters = own.measured
        exact = map(Estimate, [parameters.mean, *own.relative, own.weighted])
        rows.append([group.label + own.mark, *times, *exact])
    measured = [Column("Training (s)", 1), Column("Evaluation (s)", 3), Column("Parameters", 0)]
    names = ("Training", "Evaluation", "Parameters", "Weighted")
    columns = [_NAME, *measured, *(Column(f"{name} ×", 2) for name in names)]
    caption = f"× is a multiple of {costs.baseline.label}. {costs.weighting}"
    if costs.device:
        caption += f" Times are from runs that had the machine to themselves, on {costs.device}."
    if not all(c.comparable for c in costs.groups.values()):
        caption += (
            f" {NOT_COMPARABLE} Times are not comparable: it or the baseline ran beside other "
            "jobs, or they ran on different devices."
        )
    if any(group.config.get("backbone") for group in costs.groups):
        caption += " The frozen backbone's time and parameters are left out."
    return Table("Measured and relative cost", caption, columns, rows)


def cost_beside_paper(study: Comparison, costs: Costs | None) -> Table | None:
    """Our cost ratios and the paper's, where the data follow its protocol."""
    if not costs or not _beside_paper(study) or costs.baseline.method != "single":
        return None
    columns = [_NAME]
    for name in ("training", "evaluation", "parameters"):
        columns += [Column(name.capitalize(), 2), Column(f"Paper's {name}", 2)]
    rows: list[list[Cell]] = []
    for group, ours in costs.groups.items():
        if theirs := paper.RELATIVE_COST.get((group.method, group.size)):
            pairs = zip(ours.relative, theirs, strict=True)
            rows.append([group.label + ours.mark, *(Estimate(x) for pair in pairs for x in pair)])
    caption = "Multiples of Single. The paper's are round figures, from an RTX A5000 GPU."
    return Table("Cost beside the paper", caption, columns, rows) if rows else None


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
    name, digits, scale = {
        "accuracy": ("Accuracy (%)", 2, 100),
        "nll": ("NLL", 4, 1),
        "ece": ("ECE (%)", 2, 100),
    }[key]
    return _by_group(
        study,
        f"{name} with calibrated members",
        "Each member is calibrated on validation; the soft vote is then scored on test.",
        (Column("Uncalibrated", digits, scale), key),
        *((Column(c.capitalize(), digits, scale), f"calibrated/{c}/{key}") for c in CALIBRATORS),
    )


def shift(study: Comparison) -> Table | None:
    """Accuracy and uncertainty at every severity."""
    rows: list[list[Cell]] = []
    for kind, severities in study.shifts().items():
        for severity in severities[1:]:
            key = f"shift/{kind}/{severity}"
            for group in study.having(f"{key}/accuracy"):
                level = None if kind == "extra" else Estimate(severity)
                figures = (group[f"{key}/{name}"] for name in ("accuracy", "total", "epistemic"))
                rows.append([kind, level, group.label, *figures])
    columns = [Column("Shift"), Column("Severity", 0), _NAME, Column("Accuracy (%)", 2, 100)]
    columns += [Column("Total (bits)", 3), Column("Epistemic (bits)", 3)]
    caption = "Uncertainties are means over the images. Extra is a further folder of known parts."
    return Table("Known parts under shift", caption, columns, rows) if rows else None


def configurations(study: Comparison) -> Table:
    """Seeds, devices and the options that set each configuration apart."""
    options = differing_options([g for g in study.groups if g.runs[0].record and g.method != FIT])
    rows: list[list[Cell]] = []
    for group in study.groups:
        seeds = (str(run.config["seed"]) for run in group.runs if "seed" in run.config)
        devices = sorted({run.record.device for run in group.runs if run.record})
        settings = (f"{o}={option_text(group.config[o])}" for o in options if o in group.config)
        texts = (", ".join(items) or None for items in (seeds, devices, settings))
        rows.append([group.label, Estimate(len(group.runs)), *texts])
    columns = [_NAME, Column("Runs", 0), Column("Seeds"), Column("Device"), Column("Options")]
    caption = "Options that all share are left out here; summary.json has every one."
    return Table("Configurations", caption, columns, rows).without_empty_columns()


def _scores(study: Comparison) -> list[str]:
    return list(dict.fromkeys([*ALL_SCORES, *study.keys("auroc/")]))


def _by_group(
    study: Comparison, title: str, caption: str, *columns: tuple[Column, _Source]
) -> Table | None:
    """Makes a row for each configuration, leaving out rows and columns with nothing in them."""
    rows: list[Sequence[Cell]] = []
    for group in study.groups:
        cells = [
            group.get(source) if isinstance(source, str) else source.get((group.method, group.size))
            for _, source in columns
        ]
        rows += [[group.label, *cells]] if any(cells) else []
    table = Table(title, caption, [_NAME, *(column for column, _ in columns)], rows)
    return table.without_empty_columns() if rows else None


def _beside_paper(study: Comparison) -> bool:
    return study.dataset.get("paper_protocol") is True
