"""Evaluates a trained ensemble and writes its predictions."""

import statistics
import time
from pathlib import Path

import numpy as np
import scipy.linalg  # noqa: F401  # Its BLAS must be loaded for the limit to reach it.
import threadpoolctl

from baselines.training.compute import Evaluator
from baselines.training.summaries import score_tags
from metrics import neighbours, scores
from metrics.diversity import dissent
from metrics.neighbours import Reference
from metrics.predictions import Predictions
from sip17_tfds import Split, Splits, shifts

# These matrices are small. On a busy machine, BLAS threads would wait seconds for each other.
_one_blas_thread = threadpoolctl.threadpool_limits.wrap(limits=1, user_api="blas")


@_one_blas_thread
def fit_reference(evaluator: Evaluator, train: Split) -> Reference:
    """Returns the reference for distances, from a bounded and even sample of training images."""
    rows = neighbours.sample(len(train))
    features = [features for _, features in evaluator.batches(train.images[rows])]
    return Reference.fit(np.concatenate(features), train.labels[rows])


@_one_blas_thread
def predict(
    evaluator: Evaluator, reference: Reference, split: Split, class_names: tuple[str, ...]
) -> Predictions:
    """Returns one row for every image of `split`."""
    batches = [
        (logits, reference.distances(features), reference.mahalanobis(features))
        for logits, features in evaluator.batches(split.images)
    ]
    logits, distances, mahalanobis = zip(*batches, strict=True)
    return Predictions(
        np.concatenate(logits),
        split.labels,
        split.ids,
        np.array(class_names),
        split.parts,
        np.concatenate(distances),
        None if reference.means is None else np.concatenate(mahalanobis),
    )


def seconds_to_evaluate(evaluator: Evaluator, data: Splits) -> float:
    """Returns the time for the test and ood logits: the median of up to 3 passes in 0.3 s."""
    times: list[float] = []
    both = [evaluator.inputs(split.images) for split in (data.test, data.ood)]
    while len(times) < 3 and sum(times) < 0.3:
        start = time.perf_counter()
        for inputs in both:
            for _ in evaluator.batches(inputs):
                pass
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def final_tags(test: Predictions, figures: dict[str, float], bins: int) -> dict[str, float]:
    """Returns the TensorBoard scalars of the test and ood splits."""
    tags = score_tags("test", test.mean_probs, test.labels, bins)
    for i, disagreement in enumerate(dissent(test.probs).mean(axis=0)):
        tags[f"test/nll_member_{i}"] = scores.nll(test.probs[:, i], test.labels)
        tags[f"test/accuracy_member_{i}"] = scores.accuracy(test.probs[:, i], test.labels)
        tags[f"test/diversity/disagreement_member_{i}"] = disagreement
    tags["test/diversity/disagreement"] = figures["idd"]
    unknown = ("oodd", "dq1", "nra", "ood_auroc", "ood_aupr", "ood_fpr95")
    return tags | {f"ood/{k.removeprefix('ood_')}": figures[k] for k in unknown if k in figures}


def save_shifted(evaluator: Evaluator, reference: Reference, data: Splits, folder: Path) -> None:
    """Writes predictions for the test split under each corruption that `folder` still lacks."""
    for kind in shifts.KINDS:
        for severity in shifts.SEVERITIES:
            path = folder / f"{kind}_{severity}.npz"
            if not path.exists():
                test = data.test
                images = shifts.corrupt(test.images, kind, severity)
                split = Split(images, test.labels, test.ids, test.parts)
                predict(evaluator, reference, split, data.class_names).save(path)
