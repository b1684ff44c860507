"""Holds the metrics to values that the paper authors' `reject` package gave."""

import json

import numpy as np
import pytest

from metrics.diversity import diversity_quality, member_diversity
from metrics.rejection import by_threshold
from metrics.uncertainty import decompose


@pytest.fixture
def reference(shared_data):
    return json.loads((shared_data / "reject_reference.json").read_text())


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)


def test_uncertainties_match(reference):
    parts = decompose(reference["id_probs"] + reference["ood_probs"])
    assert_close(parts, [reference["uncertainty"][name] for name in ("TU", "AU", "EU")])


@pytest.mark.parametrize("beta", ["0.25", "1.0", "4.0"])
def test_diversity_and_dq_match(reference, beta):
    idd, oodd = (member_diversity(reference[name]) for name in ("id_probs", "ood_probs"))
    assert_close([idd, oodd], [reference["member_idd"], reference["member_oodd"]])
    assert_close(diversity_quality(idd, oodd, float(beta)), reference["member_dq"][beta])
    ensemble = diversity_quality(idd.mean(), oodd.mean(), float(beta))
    assert_close(ensemble, reference["ensemble_dq"][beta])


def test_rejection_matches(reference):
    probs = np.array(reference["id_probs"] + reference["ood_probs"])
    labels = reference["id_labels"] + [-1] * len(reference["ood_probs"])
    expected = reference["nra_cq_rq_at_total_uncertainty"]
    correct = probs.mean(axis=1).argmax(axis=-1) == labels
    outcome = by_threshold(decompose(probs).total, correct, [float(t) for t in expected])
    assert_close(np.transpose(outcome[1:]), list(expected.values()))
