"""The error that the test images add, alone and in a paired difference."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from metrics import scores
from metrics.predictions import Predictions
from metrics.report import study
from metrics.report.bootstrap import Sample
from metrics.report.differences import CRITERIA, Difference
from metrics.report.measures import measure
from metrics.report.sources import Entry
from metrics.runs import summarize


def entry(logits, labels, unknown=None, name="model", seed=0):
    test = Predictions.from_arrays({"logits": logits, "labels": labels}, is_foreign=False)
    ood = None
    if unknown is not None:
        arrays = {"logits": unknown, "labels": [-1] * len(unknown)}
        parts = {"parts": np.arange(len(unknown)) % 2}
        ood = Predictions.from_arrays(arrays | parts, is_foreign=False)
    config = {"seed": seed, "ensemble_size": test.logits.shape[1]}
    return Entry(None, None, name, config, None, test, ood, None)


def answering(right, name="model", seed=0):
    return entry(np.where(right[:, None], [2, -2], [-2, 2]), [0] * len(right), None, name, seed)


@settings(max_examples=15)
@given(st.integers(2, 30), st.integers(2, 30), st.integers(0, 99))
def test_each_resample_is_the_plain_measure_of_its_images_ties_included(count, others, seed):
    rng = np.random.default_rng(seed)
    logits, unknown = (rng.integers(-2, 0, (n, 2, 3)) * [1.0, 1.3, 1.7] for n in (count, others))
    labels = rng.integers(0, 3, count)
    run = entry(logits, labels, unknown)
    found = measure(run, {}, 3)
    for i, weights in enumerate(zip(Sample(count, 3).weights, Sample(others, 3, 1).weights)):  # noqa: B905
        rows, ood_rows = (np.repeat(np.arange(len(w)), w.astype(int)) for w in weights)
        again = entry(logits[rows], labels[rows], unknown[ood_rows])
        expected = summarize(again.test, again.ood)
        if (odd := ood_rows[ood_rows % 2 == 1]).size:
            both = again.test.score("total"), run.ood.score("total")[odd]
            expected["class_auroc/1"] = scores.auroc(*both)
        assert {key: found[key].values[i] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("wrong", "error"), [(8, np.sqrt(8 * 225 / 233**3)), (0, 1.5 / 233)])
def test_seeds_that_agree_on_every_image_leave_the_binomial_error(wrong, error):
    runs = [answering(np.arange(233) >= wrong, seed=seed) for seed in range(5)]
    accuracy = study.compare(runs, {}).groups[0]["accuracy"]
    assert (accuracy.error, accuracy.total_error) == (0, pytest.approx(error, rel=0.12))
    assert not accuracy.text(2, 100).endswith("± 0.00")


def test_seeds_that_list_their_images_in_other_orders_do_not_average_that_error_away():
    rng, runs = np.random.default_rng(0), []
    for seed in range(5):
        rows = rng.permutation(400)
        runs.append(entry(4 * np.eye(2)[(rows % 2) ^ (rows < 40)] - 1, rows % 2, seed=seed))
    error = study.compare(runs, {}).groups[0]["accuracy"].total_error
    assert error == pytest.approx(np.sqrt(0.1 * 0.9 / 400), rel=0.12)


def test_a_paired_interval_holds_the_truth_95_times_in_100_and_gains_from_pairing():
    rng, held, widths = np.random.default_rng(0), [], []
    for _ in range(100):
        # An image is hard for both, and suits one of them, in every seed.
        hard, suits = rng.normal(size=(2, 300))
        runs = [
            answering(skill + hard + sign * suits / 5 + noise + luck > 0, name, seed)
            for name, skill, sign in [("a", 1.0, 1), ("b", 0.8, -1)]
            for seed in range(3)
            for noise, luck in [(rng.normal(0, 0.2, 300), rng.normal(0, 0.02))]
        ]
        low, high = Difference.of(CRITERIA[0], *study.compare(runs, {}).groups).interval
        truth = -np.diff(scipy.stats.norm.cdf([1.0, 0.8], scale=np.sqrt(1.0804)))
        held.append(low < truth < high)
        widths.append(high - low)
    assert np.mean(held) >= 0.92
    assert np.mean(widths) < 0.75 * 2 * 1.96 * np.sqrt(2 * 0.2 * 0.8 / 300)
