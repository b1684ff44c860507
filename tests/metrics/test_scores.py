import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

from metrics import scores
from metrics.errors import InputError

some_scores = st.lists(st.integers(0, 5), min_size=1, max_size=12)


def test_figures_of_a_worked_example():
    probs, labels = [[0.5, 0.25, 0.25], [0.125, 0.75, 0.125]], [0, 2]
    assert scores.accuracy(probs, labels) == 0.5
    assert scores.nll(probs, labels) == pytest.approx(2 * np.log(2))
    assert scores.brier(probs, labels) == pytest.approx((0.375 + 1.34375) / 2)
    assert scores.ece(probs, labels) == pytest.approx((0.5 + 0.75) / 2)
    assert scores.ece(probs, labels, num_bins=1) == pytest.approx(0.125)


def test_nll_and_brier_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    probs, labels = rng.dirichlet([1, 1], 50), rng.integers(2, size=50)
    assert scores.nll(probs, labels) == pytest.approx(log_loss(labels, probs))
    assert scores.brier(probs, labels) == pytest.approx(2 * brier_score_loss(labels, probs[:, 1]))


def test_a_certain_mistake_has_a_finite_nll_and_the_largest_ece():
    assert scores.nll([[1.0, 0.0]], [1]) == pytest.approx(52 * np.log(2))
    assert scores.ece([[1.0, 0.0]], [1]) == 1


def test_a_bin_includes_its_upper_edge():
    bins = scores.reliability([[0.75, 0.25], [0.625, 0.375], [1, 0]], [0, 1, 0], num_bins=4)
    assert np.array(bins).tolist() == [[0.6875, 1], [0.5, 1], [2, 1]]


def test_unknown_parts_are_the_positive_class():
    known, unknown = [0.1, 0.2, 0.3, 0.8], [0.7, 0.9]
    assert scores.auroc(known, unknown) == 7 / 8
    assert scores.aupr(known, unknown) == pytest.approx((1 + 2 / 3) / 2)
    # With known parts as the positive class these would be 0.95 and 1/2.
    assert scores.fpr_at_tpr(known, unknown) == 1 / 4


def test_catching_exactly_95_percent_is_enough():
    assert scores.fpr_at_tpr([0.5], [0.1] + [0.9] * 19) == 0


@given(some_scores, some_scores)
def test_auroc_is_the_chance_of_outscoring_a_known_part(known, unknown):
    pairs = [(u > k) + (u == k) / 2 for u in unknown for k in known]
    assert scores.auroc(known, unknown) == pytest.approx(np.mean(pairs))


def test_nan_counts_as_least_trusted():
    assert scores.auroc([0.1, np.inf], [np.nan]) == 1


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (scores.nll, ([[0.5, 0.5]], [-1]), "known parts only"),
        (scores.accuracy, ([[[0.5, 0.5]]], [0]), "average"),
        (scores.ece, ([[0.5, 0.5]], [0], 0), "at least 1"),
        (scores.auroc, ([0.1], []), "one of each"),
        (scores.fpr_at_tpr, ([0.1], [0.2], 95), "from 0 to 1"),
    ],
)
def test_bad_arguments_name_the_fix(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)


@given(some_scores, some_scores)
def test_detection_figures_agree_with_scikit_learn(known, unknown):
    both = [0] * len(known) + [1] * len(unknown), known + unknown
    assert scores.auroc(known, unknown) == pytest.approx(roc_auc_score(*both))
    assert scores.aupr(known, unknown) == pytest.approx(average_precision_score(*both))
