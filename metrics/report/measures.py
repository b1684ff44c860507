"""Every number that the report takes from one run, under keys such as `auroc/total`."""

import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from metrics import calibration, scores, uncertainty, voting
from metrics.diversity import diversity_quality
from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.report.sources import Entry, read_split
from metrics.runs import summarize

BETAS = (0.25, 1, 4)
NUM_BINS = 15
# Stacking fits a weight for each member and pair of classes, and all else grows with the classes.
MAX_STACKING_WEIGHTS = 200_000

Score = Callable[[Predictions], ArrayLike]
_Measures = Iterator[tuple[str, float]]


def measure(run: Entry, own_scores: Mapping[str, Score]) -> dict[str, float]:
    """Computes them from the predictions, so that all runs are scored alike, wherever trained."""
    measures = summarize(run.test, run.ood, NUM_BINS)
    if run.ood:
        for beta in BETAS:
            measures[f"dq/{beta}"] = diversity_quality(measures["idd"], measures["oodd"], beta)
        measures.update(_detection(run.test, run.ood, own_scores))
    if run.validation:
        measures["validation_nll"] = scores.nll(run.validation.mean_probs, run.validation.labels)
    measures.update(_voting(run.test, run.validation))
    measures.update(_shift(run))
    return measures


def _detection(test: Predictions, ood: Predictions, own: Mapping[str, Score]) -> _Measures:
    lacking = {"epistemic"} if test.logits.shape[1] == 1 else set()
    if test.distances is None or ood.distances is None:
        lacking |= set(uncertainty.DISTANCE_SCORES)
    if test.mahalanobis is None or ood.mahalanobis is None:
        lacking.add("mahalanobis")
    # Logits that were made from probabilities have lost the level that these two measure.
    if np.allclose(test.score("energy"), 0, atol=0.02):
        lacking |= set(uncertainty.LOGIT_SCORES)
    for name in [*(name for name in uncertainty.ALL_SCORES if name not in lacking), *own]:
        known, unknown = (
            _own(name, own[name], s) if name in own else s.score(name) for s in (test, ood)
        )
        yield f"auroc/{name}", scores.auroc(known, unknown)
        yield f"fpr95/{name}", scores.fpr_at_tpr(known, unknown)
        if name == "total":
            yield from _by_part(known, unknown, ood.true_names)


def _by_part(known: np.ndarray, unknown: np.ndarray, names: np.ndarray) -> _Measures:
    """Yields each unknown class's AUROC: the mean share of known parts that its images outscore."""
    parts, which, counts = np.unique(names, return_inverse=True, return_counts=True)
    below = sum(np.searchsorted(np.sort(known), unknown, side) for side in ("left", "right"))
    aurocs = np.bincount(which, below / (2 * len(known))) / counts
    for part, auroc in zip(parts, aurocs.tolist(), strict=True) if len(parts) > 1 else ():
        yield f"class_auroc/{part}", auroc


def _own(name: str, function: Score, split: Predictions) -> np.ndarray:
    try:
        values = np.asarray(function(split), dtype=np.float64)
    except Exception as error:
        raise InputError(
            f"The score {name!r} fails with {type(error).__name__}: {error}; it takes a "
            "metrics.predictions.Predictions."
        ) from error
    if values.shape != split.labels.shape:
        raise InputError(
            f"The score {name!r} gives shape {values.shape} for {len(split.labels)} images; "
            "return one number for each."
        )
    return values


def _voting(test: Predictions, validation: Predictions | None) -> _Measures:
    yield "vote/soft", scores.accuracy(voting.soft(test.probs), test.labels)
    yield "vote/hard", scores.accuracy(voting.hard(test.probs), test.labels)
    if validation is None:
        return
    _, members, classes = test.logits.shape
    for name in voting.RULES:
        if name == "stacking" and members * classes**2 > MAX_STACKING_WEIGHTS:
            continue
        rule = voting.fit(name, validation.probs, validation.labels)
        yield f"vote/{name}", scores.accuracy(rule(test.probs), test.labels)
    for name in calibration.CALIBRATORS:
        calibrate = calibration.fit(name, validation.probs, validation.labels)
        probs = voting.soft(calibrate(test.probs))
        yield f"calibrated/{name}/accuracy", scores.accuracy(probs, test.labels)
        yield f"calibrated/{name}/nll", scores.nll(probs, test.labels)
        yield f"calibrated/{name}/ece", scores.ece(probs, test.labels, NUM_BINS)


def _shift(run: Entry) -> _Measures:
    """Yields `shift/<kind>/<severity>/<figure>`. The extra folder is severity 1 of kind `extra`."""
    splits = {}
    for path in sorted(run.folder.glob("shift/*.npz")) if run.folder else []:
        match = re.fullmatch(r"(\w+)_(\d+)", "extra_1" if path.stem == "extra" else path.stem)
        if match and (split := read_split(path, run.test)):
            splits[f"{match[1]}/0"] = run.test
            splits[f"{match[1]}/{int(match[2])}"] = split
    for name, split in splits.items():
        parts = uncertainty.decompose(split.probs)
        yield f"shift/{name}/accuracy", float(split.correct.mean())
        yield f"shift/{name}/total", float(parts.total.mean())
        yield f"shift/{name}/epistemic", float(parts.epistemic.mean())
