import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from metrics.diversity import diversity_quality, member_diversity
from metrics.errors import InputError

shares = st.floats(0.01, 0.99)


def test_members_are_held_against_the_mean_and_not_the_majority():
    outvoted = [[0.99, 0.01], [0.4, 0.6], [0.4, 0.6]]
    assert member_diversity([outvoted, [[1, 0]] * 3]).tolist() == [0, 0.5, 0.5]


@given(shares, shares, st.floats(0.1, 10))
def test_dq_is_a_weighted_harmonic_mean(idd, oodd, beta):
    expected = scipy.stats.hmean([1 - idd, oodd], weights=[1, beta**2])
    assert diversity_quality(idd, oodd, beta) == pytest.approx(expected)


def test_dq_is_defined_at_its_corners():
    assert diversity_quality([0, 0, 1, 1], [1, 0, 1, 0]).tolist() == [1, 0, 0, 0]
    assert diversity_quality(0.25, 0, beta=0) == 0.75


@pytest.mark.parametrize("beta", [-1, np.nan, np.inf])
def test_beta_must_be_a_weight(beta):
    with pytest.raises(InputError, match="0 or more"):
        diversity_quality(0.1, 0.5, beta)
