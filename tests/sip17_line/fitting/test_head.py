"""The ensemble, its folds and its score, on features that the tests draw."""

import dataclasses

import numpy as np
import pytest
import scipy.linalg
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import cosine_distances

from metrics.policy import AcceptRate, MaxError
from sip17_line.backbones import Extractor
from sip17_line.backbones.graph import Graph
from sip17_line.exports import networks
from sip17_line.fitting.ensemble import head
from sip17_line.fitting.ensemble.head import Head, Raw, Rows
from sip17_line.fitting.ensemble.nuisance import NuisanceProjection
from sip17_line.fitting.ensemble.training_set import TrainingSet
from sip17_line.fitting.features import light
from sip17_line.fitting.features.framing import Framing
from sip17_line.fitting.features.pooled import Features
from sip17_line.fitting.sampling import assign_folds
from sip17_line.fitting.score.network import Network
from sip17_line.fitting.score.signals import Score
from sip17_line.fitting.selection import choices, folds


def drawn(count, seed=0):
    labels = np.arange(count) % 3
    features = (
        np.random.default_rng(seed).normal(size=(count, 16)) + np.tile(np.eye(3, 4), 4)[labels] * 4
    )
    return Rows(features.astype(np.float32), labels, np.arange(count))


def plain(rows, extra=None, kinds=2):
    none = rows.take(np.arange(0))
    return TrainingSet(rows, extra or none, none, 3, kinds)


def test_a_member_is_kernel_ridge_and_the_distance_is_mahalanobis():
    rows, new = drawn(60), drawn(9, seed=1).features
    fitted = Head.fit(rows, classes=3, kinds=4, seed=0)
    x, z = ((f - fitted.mean) * fitted.scale for f in (rows.features, new))
    rounded = fitted.anchors.reshape(16, -1).T
    assert (abs(rounded - x) <= abs(x).max(axis=1, keepdims=True) / 125).all()
    x = rounded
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


def test_the_nuisance_projection_is_the_inverse_root_of_the_moves_covariance():
    rows, rng = drawn(200), np.random.default_rng(1)
    moves = (rng.normal(size=(300, 3)) @ rng.normal(size=(3, 16))).astype(np.float32)
    spread = rows.features.std(axis=0) + 0.1 * rows.features.std(axis=0).mean()
    covariance = (moves / spread).T @ (moves / spread) / len(moves)
    root = scipy.linalg.inv(scipy.linalg.sqrtm(np.eye(16) + 8 * covariance))
    projected = NuisanceProjection.fit(rows.features, moves)(rows.features)
    np.testing.assert_allclose(projected / spread, rows.features / spread @ root, atol=0.01)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_onnx_file_matches_the_light_and_stops_at_the_same_view_as_the_fit(channels):
    g = Graph()  # Gives the top row of pixels, rounded by its batch as a DINOv2's products are.
    row = g("Slice", g("Flatten", g.cast("images", np.float32)), [0], [24], [1])
    g("DynamicQuantizeLinear", g("Exp", g("Div", row, 60.0)), name="bytes")
    g.nodes[-1].output.extend(["step", "zero"])
    g("Log", g("Add", g("DequantizeLinear", "bytes", "step", "zero"), 1.0), name="features")
    ends = {"images": (np.uint8, ["B", 8, 8, 3])}, {"features": (np.float32, ["B", 24])}
    extractor, views = Extractor(g.model(*ends).SerializeToString(), None), (0, 2, 1)
    features = Features(extractor, Framing(8), belt=(96, 128, 20)[:channels])
    images = np.random.default_rng(0).integers(0, 200, (50, 8, 8, channels), np.uint8)
    rows = Rows(features(images[:30], views), np.arange(30) % 3, np.arange(30))
    moves = rows._replace(features=features(images[:30], views[:1]) - rows.features)
    ensemble = dataclasses.replace(plain(rows), moves=moves).learn(seed=0)
    looks = [ensemble(features(images[30:], views[: i + 1])) for i in range(3)]
    score = Score(sure_below=-0.1, sure_above=0.6).scaled_to(looks)
    network = Network(features, views, ensemble, score, 2.0)
    shipped = networks.from_onnx(network.to_onnx(images.shape[1:]))
    found = networks.Outputs.joined([shipped(image) for image in images[30:]])

    each = np.array([score.signals(raw, i)["fitted"] for i, raw in enumerate(looks)]).T
    stops = [next((i for i, s in enumerate(scores) if not -0.1 <= s <= 0.6), 2) for scores in each]
    assert set(stops) == {0, 1, 2}
    assert (each[:, 0] > 0.6).any()
    np.testing.assert_allclose(found.signals["fitted"], each[np.arange(20), stops], atol=5e-3)
    np.testing.assert_allclose(found.logits, network(images[30:]).logits, atol=5e-3)
    for name, values in network(images[30:]).signals.items():
        np.testing.assert_allclose(found.signals[name], values, atol=5e-3)
    always = dataclasses.replace(network, score=Score().scaled_to(looks))
    shipped = networks.from_onnx(always.to_onnx(images.shape[1:]))
    scores = [shipped(image).signals["fitted"].item() for image in images[30:]]
    np.testing.assert_allclose(scores, each[:, -1], atol=5e-3)


def test_another_lamp_is_undone_by_the_rim_unless_the_belt_is_dark():
    image = np.full((1, 9, 9, 3), (160, 208, 16), np.uint8)
    image[0, 3:6, 3:] = 80, 40, 120  # A part that reaches the rim.
    lamp = (image * np.array([0.5, 0.75, 0.75])).astype(np.uint8)
    np.testing.assert_array_equal(light.matched(lamp, light.belt_of(image)), image)
    assert light.belt_of(image // 8) == ()


def test_no_photo_is_scored_by_a_head_that_saw_its_group():
    rows = drawn(30)
    twice = rows.plus(rows)
    assigned = assign_folds(twice.labels, twice.groups, 5, seed=0)
    (raw,) = folds.out_of_fold(plain(twice, rows), twice.features[:, None], assigned, seed=0)
    assert np.exp(raw.log_distance).min() > 0.05
    assert np.mean(raw.votes.mean(1).argmax(-1) == twice.labels) > 0.9


@pytest.mark.parametrize(
    ("policy", "leans"), [(AcceptRate(), False), (MaxError(0.05), True), (None, True)]
)
def test_an_error_bound_makes_the_score_rank_mistakes(policy, leans):
    rng = np.random.default_rng(0)
    lead = rng.uniform(size=1000)
    labels = ((lead < 0.2) & (rng.uniform(size=1000) < 0.5)).astype(int)
    raw = Raw(np.c_[lead, 0 * lead][:, None], *rng.normal(size=(1000, 2)).T, 0, 0, np.nan)
    assert (choices.for_policy(Score(), policy, [raw], labels).margin > 0.4) == leans
