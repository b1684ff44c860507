"""The embedded data set, and the renderer behind it."""

from collections import Counter

import numpy as np
import pytest

from sip17_tfds import Source, load
from sip17_tfds.images import read_image
from sip17_tfds.rendered_parts.renderer import Renderer


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return Source(data_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def data(source):
    return load(source)


def redraw(ids, **options):
    from sip17_tfds.rendered_parts.rendered_parts_dataset_builder import Builder

    builder = Builder(**options)
    with builder.catalog.opened() as draw:
        size, color = builder.source.image_size, builder.source.color
        return np.stack([read_image(draw(name), size, color) for name in ids])


def test_the_default_has_the_papers_sizes_but_not_its_name(data, sizes):
    assert (data.name, data.paper_protocol) == ("rendered_parts", False)
    assert sizes(data) == [5100, 900, 1500, 3000]
    assert list(Counter(data.validation.parts).values()) == [180] * 5
    assert list(Counter(data.ood.parts).values()) == [300] * 10
    assert not set(data.ood.parts) & set(data.class_names)


def test_every_image_is_different_and_shows_a_part(data):
    images = np.concatenate([s.images for s in (data.train, data.validation, data.test, data.ood)])
    assert len({image.tobytes() for image in images}) == 10_500
    assert np.ptp(images, axis=(1, 2, 3)).min() > 20


def test_an_image_depends_on_its_id_alone(data):
    np.testing.assert_array_equal(redraw(data.ood.ids[::-300]), data.ood.images[::-300])


def test_other_sizes_and_colour_show_the_same_scene(data):
    large = redraw(data.test.ids[::300], image_size=40, color=True)
    assert large.shape == (5, 40, 40, 3)
    assert np.ptp(large, axis=3).max() > 5
    shrunk = np.stack([read_image(image, 32, False) for image in large])
    assert np.abs(shrunk.astype(int) - data.test.images[::300]).mean() < 4


def test_tfds_load_finds_it(data, source):
    import tensorflow_datasets as tfds

    test = tfds.load("rendered_parts", split="test", data_dir=source.data_dir, as_supervised=True)
    assert Counter(int(label) for _, label in tfds.as_numpy(test)) == dict.fromkeys(range(5), 300)


@pytest.mark.parametrize("side", [32, 128])
def test_a_ball_is_drawn_as_a_disc_without_gaps(side):
    renderer = Renderer(lambda x, y, z: np.sqrt(x**2 + y**2 + z**2) - 0.9, side)
    for seed in range(5):
        frame = renderer.render(np.random.default_rng(seed))
        rows, columns = np.nonzero((frame != frame[0, 0]).any(axis=2))
        radius = np.hypot(rows - rows.mean(), columns - columns.mean()).max()
        assert np.pi * (radius - 1) ** 2 < len(rows) < np.pi * (radius + 1) ** 2
        assert all(np.ptp(columns[rows == row]) + 1 == (rows == row).sum() for row in rows[50:-50])
