import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.uncertainty import ENTROPY_WEIGHT, SCORES, decompose, score, softmax

any_logits = arrays(float, array_shapes(min_dims=3, max_dims=3), elements=st.floats(-1000, 1000))


def test_table_1_of_the_paper():
    probs = [[[1, 0]] * 4, [[0.5, 0.5]] * 4, [[1, 0], [0, 1]] * 2]
    assert np.transpose(decompose(probs)).tolist() == [[0, 0, 0], [1, 1, 0], [1, 0, 1]]


@given(any_logits)
def test_uncertainties_agree_with_scipy(logits):
    probs = scipy.special.softmax(logits, axis=-1)
    parts = decompose(softmax(logits))
    total = scipy.stats.entropy(probs.mean(axis=1), base=2, axis=-1)
    aleatoric = scipy.stats.entropy(probs, base=2, axis=-1).mean(axis=1)
    np.testing.assert_allclose(parts, [total, aleatoric, total - aleatoric], atol=1e-9)


@given(any_logits)
def test_uncertainties_stay_between_zero_and_their_bounds(logits):
    parts = decompose(softmax(logits))
    assert np.isfinite(parts).all() and not np.signbit(parts).any()
    assert (parts.total <= np.log2(logits.shape[2]) + 1e-9).all()
    assert (parts.epistemic <= np.log2(logits.shape[1]) + 1e-9).all()


def test_huge_logits_and_identical_members_give_nothing_negative():
    member = np.random.default_rng(0).normal(size=(500, 1, 3)).astype(np.float32)
    member[0] = [1000, -1000, 0]
    parts = decompose(softmax(member.repeat(7, axis=1)))
    assert np.isfinite(parts).all() and np.min(parts) == 0
    assert parts.epistemic.max() < 1e-12


@given(any_logits)
def test_one_member_has_no_epistemic_uncertainty(logits):
    assert not decompose(softmax(logits[:, :1])).epistemic.any()


@pytest.mark.parametrize("name", SCORES)
def test_every_score_is_lowest_for_the_surest_image(name):
    sure, unsure = [[0.99, 0.01]] * 2, [[0.8, 0.2], [0.3, 0.7]]
    low, high = score(name, [sure, unsure], distances=[0.01, 0.4])
    assert low < high


def test_confidence_and_combined_follow_their_formulas():
    probs = [[[0.5, 0.25, 0.25]]]
    assert score("confidence", probs) == [0.5]
    expected = np.log(0.200001) + ENTROPY_WEIGHT * np.log(1.500001)
    assert score("combined", probs, [0.2]) == pytest.approx([expected])


def test_a_distance_rounded_below_zero_gives_a_finite_score():
    assert np.isfinite(score("combined", [[[1.0, 0.0]]], [-1e-5])).all()


@pytest.mark.parametrize("name", SCORES)
def test_nan_never_becomes_a_trusted_score(name):
    assert np.isnan(score(name, [[[np.nan, np.nan]]], [np.nan])).all()


@pytest.mark.parametrize(
    ("name", "probs", "message"),
    [
        ("margin", [[[1, 0]]], "use one of total"),
        ("distance", [[[1, 0]]], "needs distances"),
        ("total", [[1, 0]], r"probs\[:, None\]"),
    ],
)
def test_bad_arguments_name_the_fix(name, probs, message):
    with pytest.raises(InputError, match=message):
        score(name, probs)


def test_serving_modules_need_numpy_alone():
    script = (
        "import sys, sip17_core.files, metrics.predictions, metrics.runs, metrics.report\n"
        "from metrics.uncertainty import SCORES, score\n"
        "[score(name, [[[1.0, 0.0]]], [0.1]) for name in SCORES]\n"
        "print({'scipy', 'sklearn', 'matplotlib', 'jinja2', 'tensorflow'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_logit_scores_are_the_members_mean_and_rise_as_trust_falls():
    logits = [[[4.0, 0.0], [2.0, 0.0]], [[1000.0, 1000.0], [-1000.0, -1000.0]]]
    split = Predictions(logits, [0, 0], ["a", "b"], np.arange(np.shape(logits)[-1]))
    assert split.score("max_logit").tolist() == [-3, 0]
    energy = [-np.log((np.e**4 + 1) * (np.e**2 + 1)) / 2, -np.log(2)]
    assert split.score("energy") == pytest.approx(energy)
    with pytest.raises(InputError, match="did not store"):
        split.score("mahalanobis")
