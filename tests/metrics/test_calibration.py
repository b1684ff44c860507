import numpy as np
import pytest
import scipy.special
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from metrics import calibration
from metrics.errors import InputError


def miscalibrated(factors, seed, classes=2):
    """Returns members whose logits are the true ones times `factors`, labels, and the truth."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(6000, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)
    members = logits[:, None] * np.array(factors)[:, None]
    return scipy.special.softmax(members, axis=-1), labels, scipy.special.softmax(logits, axis=-1)


@pytest.mark.parametrize("factor", [0.5, 3])
def test_temperature_finds_the_factor_that_the_logits_were_scaled_by(factor):
    probs, labels, _ = miscalibrated([factor], seed=0, classes=4)
    assert calibration.temperature(probs[:, 0], labels) == pytest.approx(factor, rel=0.06)


@pytest.mark.parametrize("name", calibration.CALIBRATORS)
def test_each_member_is_brought_back_to_the_true_probabilities(name):
    calibrate = calibration.fit(name, *miscalibrated([4, 0.25], seed=0)[:2])
    probs, _, truth = miscalibrated([4, 0.25], seed=1)
    assert np.abs(probs - truth[:, None]).mean(axis=(0, 2)).min() > 0.1
    assert np.abs(calibrate(probs) - truth[:, None]).mean(axis=(0, 2)).max() < 0.025


def test_temperature_keeps_each_members_decisions():
    probs, labels, _ = miscalibrated([4, 0.25], seed=0, classes=4)
    calibrated = calibration.fit("temperature", probs, labels)(probs)
    assert (calibrated.argmax(axis=-1) == probs.argmax(axis=-1)).all()


@pytest.mark.parametrize("name", calibration.CALIBRATORS)
@pytest.mark.parametrize("labels", [[0, 1, 2], [0, 0, 1], [2]])
def test_a_tiny_flawless_validation_split_still_gives_distributions(name, labels):
    calibrate = calibration.fit(name, np.eye(3)[labels, None], labels)
    calibrated = calibrate(np.array([[[0.0, 1, 0]], [[0.2, 0.3, 0.5]]]))
    assert (calibrated >= 0).all()
    np.testing.assert_allclose(calibrated.sum(axis=-1), 1)


def test_an_unknown_calibrator_is_refused_with_the_choices():
    with pytest.raises(InputError, match="temperature, platt, isotonic"):
        calibration.fit("beta", [[[1, 0]]], [0])


@pytest.mark.parametrize("name", ["platt", "isotonic"])
def test_the_curves_are_scikit_learns(name):
    rng = np.random.default_rng(0)
    p, new = rng.random(300).round(2).clip(0.01, 0.99), rng.random(50)
    labels = (rng.random(300) < p**2).astype(int)
    expected = []
    for own, target, asked in ((1 - p, labels == 0, 1 - new), (p, labels == 1, new)):
        if name == "platt":
            model = LogisticRegression(tol=1e-10).fit(logit(own)[:, None], target)
            expected.append(model.predict_proba(logit(asked)[:, None])[:, 1])
        else:
            model = IsotonicRegression(y_min=1 / 302, y_max=301 / 302, out_of_bounds="clip")
            expected.append(model.fit(own, target).predict(asked))
    calibrate = calibration.fit(name, np.stack([1 - p, p], axis=1)[:, None], labels)
    found = calibrate(np.stack([1 - new, new], axis=1)[:, None])[:, 0]
    np.testing.assert_allclose(found, (expected / np.sum(expected, axis=0)).T, atol=1e-5)


def test_a_pooled_temperature_undoes_the_one_that_sharpened_the_mean():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1] * 3, 5000)
    labels = (truth.cumsum(axis=1) > rng.random((5000, 1))).argmax(axis=1)
    sharp = truth**2 / (truth**2).sum(axis=1, keepdims=True)
    members = np.stack([sharp, sharp], axis=1)
    assert calibration.fit_pooled(members, labels)(members) == pytest.approx(truth, abs=0.03)
