"""How each measure is headed and rounded, and its value for a configuration."""

from metrics.cost import COSTS, FLOPS
from metrics.report.costs import Costs
from metrics.report.estimates import Estimate
from metrics.report.study import Group, score_title
from metrics.report.table import Column

NAME = Column("Configuration")
COST_KEYS = (*COSTS, FLOPS, "cost")

_COLUMNS = {
    "accuracy": Column("Accuracy (%)", 2, 100, +1),
    "nll": Column("NLL", 4, better=-1),
    "validation_nll": Column("Validation NLL", 4, better=-1),
    "brier": Column("Brier", 4, better=-1),
    "ece": Column("ECE (%)", 2, 100, -1),
    "aurc": Column("AURC (%)", 2, 100, -1),
    "nra": Column("NRA (%)", 2, 100, +1),
    "ood_auroc": Column("AUROC", 3, better=+1),
    "ood_aupr": Column("AUPR", 3, better=+1),
    "ood_fpr95": Column("FPR at 95% TPR (%)", 1, 100, -1),
    "idd": Column("Known parts (%)", 2, 100),
    "oodd": Column("Unknown parts (%)", 2, 100),
    "dq1": Column("DQ₁", 3, better=+1),
    "member_accuracy": Column("Members' accuracy (%)", 2, 100),
    "divergence": Column("KL on known parts (bits)", 3),
    "ood_divergence": Column("KL on unknown parts (bits)", 3),
    "coverage": Column("Coverage (%)", 2, 100),
    "size": Column("Set size", 3),
    "total": Column("Total (bits)", 3),
    "epistemic": Column("Epistemic (bits)", 3),
    "train_seconds": Column("Training (s)", 1),
    "eval_seconds": Column("Evaluation (s)", 3),
    "parameters": Column("Parameters", 0),
    FLOPS: Column("MFLOPs", 2, 1e-6),
    "cost": Column("Weighted ×", 2),
}
# Keys that begin with what is measured. The others end with it.
_FAMILIES = {
    "auroc": "ood_auroc",
    "class_auroc": "ood_auroc",
    "fpr95": "ood_fpr95",
    "nra": "nra",
    "vote": "accuracy",
}


def column(key: str, heading: str | None = None) -> Column:
    """Returns the column of any key of `summary.json`, under its own heading or under `heading`."""
    first, *rest = key.split("/")
    if first == "dq":
        usual, own = _COLUMNS["dq1"], f"DQ, β={rest[0]}"
    else:
        is_family = rest and first in _FAMILIES
        kind, details = (_FAMILIES[first], rest) if is_family else (None, [first, *rest])
        usual = _COLUMNS[kind or details.pop()]
        words = [word for word in details if word not in ("shift", "conformal")]
        own = ", ".join(filter(None, [usual.heading, score_title(" ".join(words))]))
    return Column(heading or own, usual.digits, usual.scale, usual.better)


def value(group: Group, key: str, costs: Costs | None = None) -> Estimate | None:
    """Returns a measure or a cost, if the configuration has it."""
    if key not in COST_KEYS:
        return group.get(key)
    if not (cost := costs and costs.groups.get(group)):
        return None
    exact = {FLOPS: cost.flops, "cost": cost.weighted}
    if key in exact:
        return None if (number := exact[key]) is None else Estimate(number)
    return cost.measured[COSTS.index(key)]
