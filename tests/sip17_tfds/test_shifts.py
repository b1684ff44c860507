"""Blur, noise, lighting and occlusion."""

import numpy as np
import pytest

from sip17_tfds import DataError
from sip17_tfds.shifts import KINDS, SEVERITIES, corrupt


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_each_severity_changes_more_and_the_same_way_every_time(kind, channels):
    images = np.random.default_rng(0).integers(0, 256, (8, 32, 32, channels), np.uint8)
    images.flags.writeable = False
    shifted = [corrupt(images, kind, severity) for severity in SEVERITIES]
    assert {(result.shape, result.dtype) for result in shifted} == {(images.shape, images.dtype)}
    changes = [np.abs(result.astype(int) - images).mean() for result in shifted]
    assert (np.diff([0, *changes]) > 0).all()
    np.testing.assert_array_equal(corrupt(images, kind, 5), shifted[-1])
    assert np.array_equal(corrupt(images, kind, 5, seed=1), shifted[-1]) == (kind == "blur")
    assert corrupt(images[:0], kind, 1).shape == (0, 32, 32, channels)


def test_blur_mixes_neither_images_nor_channels():
    flat = np.broadcast_to(np.array([[0, 90, 255], [255, 7, 0]])[:, None, None], (2, 32, 32, 3))
    np.testing.assert_array_equal(corrupt(flat.astype(np.uint8), "blur", 5), flat)


def test_noise_has_the_stated_spread():
    noisy = corrupt(np.full((50, 32, 32, 1), 128, np.uint8), "noise", 2)
    assert noisy.std() == pytest.approx(0.08 * 255, rel=0.02)


def test_the_worst_occlusion_hides_a_quarter():
    hidden = corrupt(np.full((20, 32, 32, 1), 255, np.uint8), "occlusion", 5) < 255
    assert (hidden.mean(axis=(1, 2, 3)) == 0.25).all()


@pytest.mark.parametrize(
    ("dtype", "kind", "severity", "named"),
    [(np.uint8, "fog", 1, "fog"), (np.uint8, "blur", 6, "6"), (float, "blur", 1, "float64")],
)
def test_a_bad_argument_is_named(dtype, kind, severity, named):
    with pytest.raises(DataError, match=named):
        corrupt(np.zeros((1, 16, 16, 1), dtype), kind, severity)
