"""Every number that the report takes from one run, under keys such as `auroc/total`."""

import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from metrics import calibration, conformal, diversity, scores, uncertainty, voting
from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.report.bootstrap import Detection, Resampled, Sample
from metrics.report.sources import Entry, read_split

BETAS = (0.25, 1, 4)
NUM_BINS = 15
COVERAGE = 0.95
# Stacking fits a weight for each member and pair of classes, and all else grows with the classes.
MAX_STACKING_WEIGHTS = 200_000

Score = Callable[[Predictions], ArrayLike]
_Measures = Iterator[tuple[str, Resampled]]


def measure(run: Entry, own_scores: Mapping[str, Score], resamples: int) -> dict[str, Resampled]:
    """Computes them from the predictions, so that all runs are scored alike, wherever trained."""
    test, known = run.test, Sample(len(run.test.labels), resamples)
    found = dict(_quality("", known, test.mean_probs, test.labels))
    found["brier"] = known.mean(scores.squared_errors(test.mean_probs, test.labels))
    found["aurc"] = known.aurc(test.score("total"), test.correct)
    right = test.logits.argmax(axis=-1) == test.labels[:, None]  # [N, M]
    found["member_accuracy"] = known.share(right.mean(axis=1))
    found.update(_diversity("idd", "divergence", known, test))
    if run.ood:
        unknown = Sample(len(run.ood.labels), resamples, stream=1)
        found.update(_diversity("oodd", "ood_divergence", unknown, run.ood))
        for beta in BETAS:
            quality = diversity.diversity_quality(found["idd"].values, found["oodd"].values, beta)
            found[f"dq/{beta}"] = Resampled(quality)
        found["dq1"] = found["dq/1"]
        found.update(_detection(test, run.ood, known, unknown, own_scores))
    found["vote/soft"] = found["accuracy"]
    found["vote/hard"] = known.share(voting.hard(test.probs).argmax(axis=-1) == test.labels)
    if held := run.validation:
        sample = Sample(len(held.labels), resamples, stream=2)
        found["validation_nll"] = sample.mean(scores.surprisals(held.mean_probs, held.labels))
        found.update(_fitted(known, test, held))
    found.update(_shift(run, resamples))
    return found


def _quality(prefix: str, sample: Sample, probs: np.ndarray, labels: np.ndarray) -> _Measures:
    yield f"{prefix}accuracy", sample.share(probs.argmax(axis=-1) == labels)
    yield f"{prefix}nll", sample.mean(scores.surprisals(probs, labels))
    yield f"{prefix}ece", sample.ece(probs, labels, NUM_BINS)


def _diversity(key: str, pairwise: str, sample: Sample, split: Predictions) -> _Measures:
    yield key, sample.mean(diversity.dissent(split.probs).mean(axis=1))
    if split.logits.shape[1] > 1:
        yield pairwise, sample.mean(diversity.pairwise_divergence(split.probs))


def _detection(
    test: Predictions, ood: Predictions, known: Sample, unknown: Sample, own: Mapping[str, Score]
) -> _Measures:
    lacking = {"epistemic"} if test.logits.shape[1] == 1 else set()
    if test.distances is None or ood.distances is None:
        lacking |= set(uncertainty.DISTANCE_SCORES)
    if test.mahalanobis is None or ood.mahalanobis is None:
        lacking.add("mahalanobis")
    # Logits that were made from probabilities have lost the level that these two measure.
    if np.allclose(test.score("energy"), 0, atol=0.02):
        lacking |= set(uncertainty.LOGIT_SCORES)
    correct = test.correct
    for name in [*(name for name in uncertainty.ALL_SCORES if name not in lacking), *own]:
        both = (_own(name, own[name], s) if name in own else s.score(name) for s in (test, ood))
        detection = Detection(known, unknown, *both)
        found = detection.auroc(), detection.fpr_at_tpr(), detection.nra(correct)
        yield from zip((f"auroc/{name}", f"fpr95/{name}", f"nra/{name}"), found, strict=True)
        if name == "total":
            yield from zip(("ood_auroc", "ood_fpr95", "nra"), found, strict=True)
            yield "ood_aupr", detection.aupr()
            parts, which = np.unique(ood.true_names, return_inverse=True)
            for i, part in enumerate(parts) if len(parts) > 1 else ():
                yield f"class_auroc/{part}", detection.auroc(which == i)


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


def _fitted(known: Sample, test: Predictions, held: Predictions) -> _Measures:
    """Yields the measures of all that is fitted on the validation split."""
    (count, members, classes), labels = test.logits.shape, test.labels
    for name in voting.RULES:
        is_too_large = name == "stacking" and members * classes**2 > MAX_STACKING_WEIGHTS
        if name not in ("soft", "hard") and not is_too_large:
            rule = voting.fit(name, held.probs, held.labels)
            yield f"vote/{name}", known.share(rule(test.probs).argmax(axis=-1) == labels)
    for name in calibration.CALIBRATORS:
        probs = voting.soft(calibration.fit(name, held.probs, held.labels)(test.probs))
        yield from _quality(f"calibrated/{name}/", known, probs, labels)
    probs = calibration.fit_pooled(held.probs, held.labels)(test.probs)
    yield from _quality("calibrated/pooled/", known, probs, labels)
    for name in conformal.RULES:
        sets = conformal.fit(name, held.mean_probs, held.labels, COVERAGE)(test.mean_probs)
        yield f"conformal/{name}/coverage", known.share(sets[np.arange(count), labels])
        yield f"conformal/{name}/size", known.mean(sets.sum(axis=1))


def _shift(run: Entry, resamples: int) -> _Measures:
    """Yields `shift/<kind>/<severity>/<figure>`. The extra folder is severity 1 of kind `extra`."""
    splits = {}
    for path in sorted(run.folder.glob("shift/*.npz")) if run.folder else []:
        match = re.fullmatch(r"(\w+)_(\d+)", "extra_1" if path.stem == "extra" else path.stem)
        if match and (split := read_split(path, run.test)):
            splits[f"{match[1]}/0"] = run.test
            splits[f"{match[1]}/{int(match[2])}"] = split
    for name, split in splits.items():
        sample, parts = Sample(len(split.labels), resamples), uncertainty.decompose(split.probs)
        yield from _quality(f"shift/{name}/", sample, split.mean_probs, split.labels)
        yield f"shift/{name}/total", sample.mean(parts.total)
        yield f"shift/{name}/epistemic", sample.mean(parts.epistemic)
