import numpy as np
import pytest
from scipy.spatial.distance import cdist

from metrics.errors import InputError
from metrics.neighbours import Reference


def features(count, bodies=1, units=20, seed=0):
    return np.random.default_rng(seed).random((count, bodies, units), np.float32)


def test_with_few_units_it_is_the_cosine_distance_to_the_nearest_training_image():
    train, new = features(50), features(9, seed=1)
    expected = cdist(new[:, 0], train[:, 0], "cosine").min(axis=1)
    np.testing.assert_allclose(Reference.fit(train).distances(new), expected, atol=1e-3)


def test_a_direction_that_training_never_showed_is_as_far_as_can_be():
    train = features(10) * (np.arange(20) < 5)
    assert Reference.fit(train).distances(np.eye(20)[None, 19:]) == pytest.approx(1, abs=1e-3)


def test_a_member_with_large_activations_weighs_no_more_than_another():
    reference, new = Reference.fit(features(30, 2)), features(5, 2, seed=1)
    louder = new * np.array([[100], [1]])
    np.testing.assert_allclose(reference.distances(louder), reference.distances(new), atol=1e-6)


def test_a_small_distance_keeps_its_digits_in_float32_features():
    train = features(1) + 0.01 * features(200, seed=1)
    reference = Reference.fit(train)
    distances = reference.distances(train.astype(np.float64))
    assert 0 < np.median(distances) < 1e-4
    np.testing.assert_allclose(reference.distances(3 * train), distances, atol=1e-9)


def test_dead_features_give_a_finite_distance():
    assert Reference.fit(np.zeros((4, 2, 20))).distances(np.zeros((1, 2, 20))).tolist() == [1]


def test_the_file_is_bounded_and_gives_the_same_distances(tmp_path):
    reference, new = Reference.fit(features(9000, 8, 120)), features(5, 8, 120, seed=1)
    reference.save(tmp_path / "reference.npz")
    assert (tmp_path / "reference.npz").stat().st_size < 400_000
    loaded = Reference.load(tmp_path / "reference.npz")
    np.testing.assert_array_equal(loaded.distances(new), reference.distances(new))


def test_another_archive_is_refused(tmp_path):
    np.savez(tmp_path / "reference.npz", points=np.zeros((3, 2)))
    with pytest.raises(InputError, match="damaged"):
        Reference.load(tmp_path / "reference.npz")


def test_mahalanobis_counts_in_units_of_the_classes_own_spread(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(2000) % 2
    features = np.eye(4)[labels] + rng.normal(size=(2000, 4)) * [0, 0, 0.05, 0.01]
    Reference.fit(features[:, None], labels).save(tmp_path / "r.npz")
    probes = np.array([[1, 0, 0.05, 0], [0, 1, 0, 0.05]])[:, None]
    assert Reference.load(tmp_path / "r.npz").mahalanobis(probes) == pytest.approx([1, 5], rel=0.1)
    assert Reference.fit(features[:, None]).mahalanobis(probes) is None
