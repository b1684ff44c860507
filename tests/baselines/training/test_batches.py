import numpy as np
import pytest
import scipy.ndimage

from baselines.backend import tf
from baselines.batchensemble import BatchEnsemble
from baselines.deep import Deep
from baselines.mimo import Mimo
from baselines.single import Single
from baselines.snapshot import Snapshot
from baselines.training import augment, schedules
from baselines.training.batches import Augmentation

LABELS = np.arange(100) % 5
IMAGES = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), dtype=np.uint8)


def pixels(draws, how):
    fields = [tf.constant(np.ascontiguousarray(draws[name])) for name in ("row", "warp", "light")]
    return augment.make_batch(tf.constant(IMAGES), *fields, how).numpy()


def epoch(method, number=0):
    return method.draw_epoch(method.sampler(LABELS), number)


def test_an_epoch_repeats_no_image_and_the_next_has_another_order():
    first, second = (epoch(Single(per_core_batch_size=32), n)["row"] for n in (0, 1))
    assert first.shape == (3, 1, 32)
    assert len(np.unique(first)) == 96
    assert (first != second).mean() > 0.9


def test_data_smaller_than_a_batch_is_one_step():
    assert epoch(Single()).shape == (1, 1, 100)


def test_deep_members_and_seeds_never_share_an_order():
    orders = [
        tuple(o) for seed in (0, 1) for o in epoch(Deep(ensemble_size=3, seed=seed))["row"][0]
    ]
    assert len(set(orders)) == 6


def test_balancing_draws_a_rare_class_as_often_as_a_common_one():
    labels = np.repeat([0, 1], [90, 10])
    method = Single(balance_classes=True)
    rows = method.draw_epoch(method.sampler(labels), 0)["row"]
    assert np.bincount(labels[rows.ravel()]).tolist() == [50, 50]


def test_split_members_share_the_batch_out():
    whole = epoch(BatchEnsemble(ensemble_size=4))["row"]
    split = epoch(BatchEnsemble(ensemble_size=4, member_batches="split"))["row"]
    assert split.shape == (1, 4, 25)
    assert split.ravel().tolist() == whole.ravel().tolist()
    assert set(epoch(BatchEnsemble(member_batches="split"))["row"].ravel()) == set(range(100))


def test_fully_repeated_mimo_inputs_are_pixel_identical():
    method = Mimo(recipe="line", input_repetition_probability=1.0)
    slots = [pixels(slot, method.sampler(LABELS).augmentation) for slot in epoch(method)[0]]
    assert len(slots) == 3
    assert all(np.array_equal(slot, slots[0]) for slot in slots)


def test_mimo_repeats_its_share_and_each_slot_holds_the_batch_so_many_times():
    rows = epoch(Mimo(input_repetition_probability=0.3, batch_repetitions=2))["row"][0]
    assert 60 <= (rows == rows[0]).all(axis=0).sum() <= 62
    assert all(np.bincount(slot).tolist() == [2] * 100 for slot in rows)


@pytest.mark.parametrize("how", [Augmentation(flips=True), Augmentation(flips=True, zoom=1e-9)])
def test_flips_give_the_four_mirror_images(how):
    batch = pixels(how.draw(np.full(64, 7), np.random.default_rng(0)), how) * 255
    mirrors = [IMAGES[7], IMAGES[7, ::-1], IMAGES[7, :, ::-1], IMAGES[7, ::-1, ::-1]]
    matches = np.array([[np.allclose(x, mirror, atol=1e-2) for mirror in mirrors] for x in batch])
    assert matches.sum(axis=1).tolist() == [1] * 64
    assert matches.sum(axis=0).min() >= 8


def test_without_augmentation_images_are_only_scaled():
    draws = Augmentation().draw(np.arange(9), np.random.default_rng(0))
    np.testing.assert_allclose(pixels(draws, Augmentation()), IMAGES[:9] / 255, atol=1e-7)


def test_warping_agrees_with_scipy():
    how = Augmentation(flips=True, rotation=180, translation=0.1, zoom=0.2)
    draws = how.draw(np.arange(6), np.random.default_rng(0))
    for draw, got in zip(draws, pixels(draws, how), strict=True):
        warp = draw["warp"].reshape(2, 3)[::-1]  # SciPy counts y first.
        matrix = warp[:, 1::-1]
        offset = 7.5 + 16 * warp[:, 2] - matrix @ [7.5, 7.5]
        plane = IMAGES[draw["row"], ..., 1] / 255
        expected = scipy.ndimage.affine_transform(plane, matrix, offset, order=1, mode="nearest")
        np.testing.assert_allclose(got[..., 1], expected, atol=1e-4)


def test_lighting_changes_brightness_within_the_range():
    how = Augmentation(lighting=0.4)
    batch = pixels(how.draw(np.zeros(50, int), np.random.default_rng(0)), how)
    assert (batch.min(), batch.max()) == (0, 1)
    assert batch.mean(axis=(1, 2, 3)).std() > 0.05


def test_the_step_schedule_warms_up_and_falls_at_rescaled_epochs():
    factors = Single(train_epochs=100).rate_factors(400, 4)
    assert factors[:5].tolist() == [0.25, 0.5, 0.75, 1, 1]
    assert factors[[119, 120, 239, 240, 320]] == pytest.approx([1, 0.2, 0.2, 0.04, 0.008])


def test_constant_and_cosine_schedules():
    assert Single(lr_schedule="constant").rate_factors(10, 1).tolist() == [1] * 10
    assert Single(lr_schedule="cosine").rate_factors(10, 1)[[0, 5]] == pytest.approx([1, 0.5])


def test_there_are_exactly_m_cycles_where_m_does_not_divide_the_steps():
    factors = Snapshot(ensemble_size=6).rate_factors(200, 1)
    assert np.flatnonzero(factors == 1).tolist() == [0, 33, 66, 100, 133, 166]
    assert schedules.cycle_ends(200, 6).tolist() == [33, 66, 100, 133, 166, 200]


def test_outliers_are_their_share_and_lie_beyond_any_zoom():
    how = Augmentation(flips=True, rotation=180, outlier_share=0.2)
    draws = how.draw(np.zeros((10, 200), int), np.random.default_rng(0)).ravel()
    stretch = np.abs(np.log(np.linalg.svdvals(draws["warp"].reshape(-1, 2, 3)[..., :2]))).max(
        axis=1
    )
    assert draws["outlier"].mean() == pytest.approx(0.2, abs=0.03)
    assert stretch[~draws["outlier"]].max() < 1e-5
    assert np.exp(stretch[draws["outlier"]]) == pytest.approx(1.65, abs=0.37)
