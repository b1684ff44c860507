import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from metrics.diversity import diversity_quality, member_diversity, pairwise_divergence
from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.uncertainty import softmax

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


def test_pairwise_divergence_is_scipys_over_all_ordered_pairs():
    probs = np.random.default_rng(0).dirichlet([1] * 3, (5, 4))
    pairs = itertools.permutations(probs.swapaxes(0, 1), 2)
    expected = np.mean([scipy.stats.entropy(p, q, base=2, axis=1) for p, q in pairs], axis=0)
    assert pairwise_divergence(probs) == pytest.approx(expected)


def test_members_first_percentages_and_probabilities_as_logits_are_refused():
    rng = np.random.default_rng(0)
    probs = softmax(rng.normal(size=(100, 8, 3)) + 2 * np.eye(3)[np.arange(100) % 3, None])
    with pytest.raises(InputError, match=r"swapaxes\(0, 1\)"):
        member_diversity(probs.swapaxes(0, 1))
    assert member_diversity(np.tile(probs[:10], (1, 8, 1))).shape == (64,)
    with pytest.raises(InputError, match="divide a percentage by 100"):
        diversity_quality(2.0, 30.0)
    with pytest.raises(InputError, match="they are probabilities"):
        Predictions(probs, np.zeros(100), range(100), list("abc"))
