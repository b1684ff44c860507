import numpy as np
import pytest
import scipy.stats

from metrics import voting
from metrics.errors import InputError


def voters(skills, images, seed=0):
    """Independent two-class voters, each right with its own probability and always 90% sure."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=images)
    right = rng.random((images, len(skills))) < skills
    votes = np.where(right, labels[:, None], 1 - labels[:, None])
    return np.where(votes[..., None] == [0, 1], 0.9, 0.1), labels


@pytest.mark.parametrize("size", [1, 3, 11, 25])
def test_a_majority_of_independent_voters_is_binomial(size):
    probs, labels = voters([0.65] * size, 40_000)
    expected = scipy.stats.binom.sf(size // 2, size, 0.65)
    assert np.mean(voting.hard(probs).argmax(-1) == labels) == pytest.approx(expected, abs=0.008)


def test_one_sure_member_wins_the_soft_vote_and_loses_the_hard_one():
    probs = [[[0.99, 0.01], [0.4, 0.6], [0.41, 0.59]]]
    np.testing.assert_allclose(voting.soft(probs), [[0.6, 0.4]])
    np.testing.assert_allclose(voting.hard(probs), [[1 / 3, 2 / 3]], atol=1e-8)


def test_a_tied_hard_vote_goes_to_the_likelier_of_the_tied_classes():
    # Class 2 has the largest mean but no vote.
    assert voting.hard([[[0.51, 0, 0.49], [0, 0.6, 0.4]]]).argmax() == 1
    assert voting.hard([[[1, 0], [0, 1]]]).argmax() == 0


def test_ranks_ignore_the_scale_of_a_member():
    rng = np.random.default_rng(0)
    probs, labels = rng.dirichlet([1, 1], (200, 3)), rng.integers(2, size=200)
    timid = probs.copy()
    timid[:, 0] = 0.5 + (timid[:, 0] - 0.5) / 100
    ranks = scipy.stats.rankdata(probs.swapaxes(0, 1).reshape(3, -1), axis=1)
    points = ranks.mean(axis=0).reshape(200, 2) - 0.5
    expected = points / points.sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(voting.fit("rank", timid, labels)(timid), expected, atol=1e-8)


def test_weights_are_the_validation_accuracies():
    validation = [[[1, 0], [1, 0]], [[1, 0], [0, 1]]]  # Accuracies 1 and 1/2.
    rule = voting.fit("weighted", validation, [0, 0])
    np.testing.assert_allclose(rule([[[1, 0], [0, 1]]]), [[2 / 3, 1 / 3]])


def test_stacking_learns_to_follow_the_one_good_member():
    skills = [0.95, 0.5, 0.5, 0.5, 0.5]
    rule = voting.fit("stacking", *voters(skills, 1000))
    probs, labels = voters(skills, 4000, seed=1)
    assert np.mean(rule(probs).argmax(-1) == labels) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("name", voting.RULES)
@pytest.mark.parametrize("labels", [[0, 1, 2, 0], [0, 2, 0, 2], [1, 1, 1, 1]])
def test_every_rule_gives_each_image_a_distribution_of_its_own(name, labels):
    rng = np.random.default_rng(0)
    rule = voting.fit(name, np.tile([0.6, 0.3, 0.1], (4, 2, 1)), labels)
    probs = rng.dirichlet([1, 1, 1], (6, 2))
    np.testing.assert_allclose(rule(probs).sum(axis=-1), 1)
    np.testing.assert_allclose(rule(probs)[:1], rule(probs[:1]))


def test_bad_arguments_name_the_fix():
    probs, labels = voters([0.9] * 3, 10)
    with pytest.raises(InputError, match="use one of soft"):
        voting.fit("majority", probs, labels)
    with pytest.raises(InputError, match="this ensemble's validation"):
        voting.fit("weighted", probs, labels)(probs[:, :2])
