"""The ensemble, its folds and its score, on features that the tests draw."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import cosine_distances

from metrics.policy import MaxError
from sip17_line.backbones import Extractor
from sip17_line.backbones.graph import Graph
from sip17_line.exports import networks
from sip17_line.fitting import choices, folds, head, network
from sip17_line.fitting.head import Head, Raw, Rows
from sip17_line.fitting.signals import Score


def drawn(count, seed=0):
    labels = np.arange(count) % 3
    features = (
        np.random.default_rng(seed).normal(size=(count, 16)) + np.tile(np.eye(3, 4), 4)[labels] * 4
    )
    return Rows(features.astype(np.float32), labels, np.arange(count))


def test_a_member_is_kernel_ridge_and_the_distance_is_mahalanobis():
    rows, new = drawn(60), drawn(9, seed=1).features
    fitted = Head.fit(rows, classes=3, kinds=4, seed=0)
    x, z = ((f - fitted.mean) * fitted.scale for f in (rows.features, new))
    reference = KernelRidge(alpha=0.003, kernel="rbf", gamma=0.5).fit(
        x[:, :8], np.eye(3)[rows.labels]
    )
    np.testing.assert_allclose(fitted(new).votes[:, 0], reference.predict(z[:, :8]), atol=0.01)
    within = x - np.stack([x[rows.labels == k].mean(0) for k in range(3)])[rows.labels]
    covariance = within.T @ within
    inverse = np.linalg.inv(covariance / (np.trace(covariance) / 16) + np.eye(16))
    apart = z[:, None] - x
    nearest = np.einsum("npf,fg,npg->np", apart, inverse, apart).min(axis=1)
    white = [points @ np.linalg.cholesky(inverse) for points in (z, x)]
    chords = 2 * cosine_distances(*white).min(axis=1)
    np.testing.assert_allclose(
        np.exp(np.c_[fitted(new).log_distance, fitted(new).log_chord]),
        np.c_[nearest, chords],
        rtol=0.01,
    )


def test_rows_beyond_the_anchors_still_teach(monkeypatch):
    monkeypatch.setattr(head, "MAX_ANCHORS", 30)
    rows, new = drawn(900), drawn(300, seed=1)
    heads = [Head.fit(some, 3, 2, seed=0) for some in (rows, rows.take(np.arange(30)))]
    errors = [np.square(h(new.features).votes[:, 0] - np.eye(3)[new.labels]).mean() for h in heads]
    assert heads[0].anchors.shape[-1] == 30
    assert errors[0] < 0.8 * errors[1]


def test_a_backbone_that_rounds_by_its_batch_ships_with_the_features_that_were_learnt():
    g = Graph()  # Gives the top row of pixels, rounded as the products of a DINOv2 are.
    row = g("Slice", g("Flatten", g.cast("images", np.float32)), [0], [24], [1])
    g("DynamicQuantizeLinear", g("Exp", g("Div", row, 2.0)), name="bytes")
    g.nodes[-1].output.extend(["step", "zero"])
    g("Log", g("Add", g("DequantizeLinear", "bytes", "step", "zero"), 1.0), name="features")
    ends = {"images": (np.uint8, ["B", 8, 8, 3])}, {"features": (np.float32, ["B", 24])}
    backbone, views = g.model(*ends).SerializeToString(), (0, 2)
    images = np.random.default_rng(0).integers(0, 8, (12, 8, 8, 3), np.uint8)
    images[:, -1] += 20
    features = Extractor(backbone, None).features(images, views).mean(axis=1)
    fitted = Head.fit(Rows(features, np.arange(12) % 3, np.arange(12)), 3, 2, seed=0)
    shipped = networks.from_onnx(network.build(backbone, (8, 8, 3), views, fitted, Score(), 1.0))
    np.testing.assert_allclose(shipped(images[0]).logits, fitted(features[:1]).votes, atol=1e-3)
    new = np.roll(images[:1], 1, axis=2)
    raw = fitted(Extractor(backbone, None).features(new, views).mean(axis=1))
    for name, values in Score().signals(raw).items():
        np.testing.assert_allclose(shipped(new[0]).signals[name], values, atol=1e-3)


def test_no_photo_is_scored_by_a_head_that_saw_its_group():
    rows = drawn(30)
    twice = rows.plus(rows)
    raw = folds.out_of_fold(twice, rows, classes=3, kinds=2, count=5, seed=0)
    assert np.exp(raw.log_distance).min() > 0.05
    assert np.mean(raw.votes.mean(1).argmax(-1) == twice.labels) > 0.9


@pytest.mark.parametrize(("policy", "leans"), [(None, False), (MaxError(0.05), True)])
def test_an_error_bound_makes_the_score_rank_mistakes(policy, leans):
    rng = np.random.default_rng(0)
    lead = rng.uniform(size=1000)
    labels = (lead < 0.2) & (rng.uniform(size=1000) < 0.5)
    raw = Raw(np.c_[lead, 0 * lead][:, None], *rng.normal(size=(1000, 2)).T, 0, 0)
    assert (choices.for_policy(Score(), policy, raw, labels).margin > 0.5) == leans
