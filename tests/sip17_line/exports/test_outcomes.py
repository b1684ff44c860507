import numpy as np
import pytest
from scipy import stats

from metrics.policy import interval
from sip17_line.exports import outcomes


@pytest.mark.parametrize(("count", "total"), [(0, 20), (7, 9), (233, 233)])
def test_intervals_are_scipys(count, total):
    test = stats.binomtest(count, total)
    assert interval(count, total) == pytest.approx(test.proportion_ci(method="exact"), abs=1e-6)


def warned(parts, labels, scores):
    judged = outcomes.Judged(np.array(parts), np.array(labels), np.array(scores))
    return " ".join(outcomes.warnings(judged.by_class(1), {}))


def test_a_rare_class_cannot_hide_behind_a_common_one():
    parts = ["common"] * 99 + ["rare"]
    assert not warned(parts, parts, [0] * 100)
    assert "of 'rare' get the wrong label" in warned(parts, ["common"] * 100, [0] * 100)
    assert "of 'rare' are rejected" in warned(parts, parts, [0] * 99 + [2])


def test_the_error_is_warned_of_above_five_percent():
    assert not warned(["a"] * 100, ["b"] * 5 + ["a"] * 95, [0] * 100)
    assert "6.0% of the accepted" in warned(["a"] * 100, ["b"] * 6 + ["a"] * 94, [0] * 100)
