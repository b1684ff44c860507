import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metrics.errors import InputError
from metrics.rejection import aurc, by_share, by_threshold

images = st.tuples(st.sampled_from([0.0, 1.0, 2.0, np.nan]), st.booleans())


def test_qualities_of_a_worked_example():
    # Accepted: three right and one wrong. Rejected: one right and three wrong.
    outcome = by_threshold(range(8), [1, 1, 0, 1, 0, 1, 0, 0], 4)
    assert tuple(outcome) == (4, 0.75, 0.75, 3)


def test_a_score_equal_to_the_threshold_is_rejected():
    assert by_threshold([0.2, 0.5], [True, False], 0.5).nra == 1


def test_nan_is_never_accepted():
    scores, correct = [0.1, np.nan], [True, False]
    for outcome in by_threshold(scores, correct, np.inf), by_share(scores, correct, 0):
        assert (outcome.rejected, outcome.nra) == (1, 1)


def test_nra_is_undefined_where_nothing_is_accepted():
    assert np.isnan(by_threshold([0.5], [True], 0.1).nra)
    assert np.isnan(by_share([0.5], [True], 1).nra)
    assert np.isnan(by_share([np.nan], [True], 0).nra)


def test_every_percentage_of_100_images_is_exact():
    outcome = by_share(range(100), [True] * 100, np.arange(101) / 100)
    assert outcome.rejected.tolist() == list(range(101))


def test_rejection_quality_at_its_ends():
    assert by_share([0, 1], [True, False], [0, 0.5, 1]).rejection_quality.tolist() == [1, np.inf, 1]


def test_the_whole_curve_has_a_point_for_each_distinct_score():
    curve = by_threshold([3, 1, 1, 2], [False, True, True, False])
    np.testing.assert_allclose(curve.nra, [np.nan, 1, 2 / 3, 1 / 2])


@given(st.lists(images, min_size=1, max_size=20), st.sampled_from([0, 0.5, 1, 2, 3]))
def test_thresholds_agree_with_counting(rows, threshold):
    outcome = by_threshold(*zip(*rows, strict=True), threshold)
    accepted = [right for score, right in rows if score < threshold]
    sound = [(score < threshold) == right for score, right in rows]
    assert outcome.rejected == len(rows) - len(accepted)
    assert outcome.classification_quality == pytest.approx(np.mean(sound))
    np.testing.assert_allclose(outcome.nra, np.mean(accepted) if accepted else np.nan)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=4, max_size=4))
def test_ties_give_the_mean_over_all_orders(rows):
    orders = [sorted(order, key=lambda row: row[0]) for order in itertools.permutations(rows)]
    right = np.array(orders)[..., 1]
    scores, correct = zip(*rows, strict=True)
    assert by_share(scores, correct, 0.5).nra == pytest.approx(right[:, :2].mean())
    assert aurc(scores, correct) == pytest.approx(1 - (right.cumsum(1) / [1, 2, 3, 4]).mean())


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (by_share, ([0.1], [True], 29), "from 0 to 1"),
        (by_threshold, ([0.1], [True], np.nan), "give a number"),
        (aurc, ([0.1, 0.2], [True]), "one of each"),
    ],
)
def test_bad_arguments_name_the_fix(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)
