import numpy as np
import pytest

from baselines.backend import edward2, tf
from baselines.models import convolutions
from baselines.models.architectures.mlp import Mlp
from baselines.models.architectures.resnet import ResNet
from baselines.models.convolutions import Plain, Tiled
from baselines.models.ensembles import Heads, Separate
from baselines.models.layers import Layers
from baselines.models.network import Spec
from baselines.models.rank_one import RankOne

PAPER = Spec((32, 32, 1), 5)
SEED = np.random.SeedSequence(0)
LAYOUTS = [Plain, Tiled]
BUILDERS = {
    "separate": lambda spec: Separate(spec, [np.random.SeedSequence(i) for i in range(3)]),
    "batchensemble": lambda spec: RankOne(spec, 3, SEED),
    "mimo": lambda spec: Heads(spec, 3, SEED),
}


def jittered(network):
    """Moves every weight off its start, where biases are 0 and fast weights ±1."""
    rng = np.random.default_rng(1)
    fast = {weight.ref() for weight in network.fast_weights}
    for variable in network.variables:
        variable.assign_add(rng.normal(0, 0.3 if variable.ref() in fast else 0.03, variable.shape))
    return network


def parts_on_white(count, shape, seed=0):
    """Noise in a white frame, which gives the ties that pooling meets in real images."""
    images = np.ones((count, *shape), np.float32)
    inner = images[:, 7:-3, 2:-8]
    inner[:] = np.random.default_rng(seed).random(inner.shape)
    return tf.constant(images)


def outputs_and_gradients(network, slots, layout, training=False):
    @tf.function(autograph=False)
    def compute():
        outputs = network.forward(slots, layout, training)
        weights = tf.reshape(tf.sin(tf.range(tf.size(outputs.logits), dtype=tf.float32)), [-1])
        loss = tf.reduce_sum(tf.reshape(outputs.logits, [-1]) * weights)
        return [*outputs, *tf.gradients(loss, network.trainable_variables)]

    return [value.numpy() for value in compute()]


def test_parameter_counts_are_the_papers():
    assert Separate(PAPER, [SEED]).parameters == 80_865
    assert RankOne(PAPER, 8, SEED).parameters == 90_626


def test_batchensemble_is_built_from_edward2s_layers():
    kinds = [type(layer) for layer in RankOne(PAPER, 2, SEED).layers.made.values()]
    layers = edward2().layers
    assert kinds == [layers.Conv2DBatchEnsemble] * 2 + [layers.DenseBatchEnsemble] * 3


@pytest.mark.parametrize(
    ("kind", "shape", "slots", "standardize"),
    [
        ("separate", (23, 23, 3), 1, True),
        ("separate", (16, 16, 1), 3, False),
        ("batchensemble", (32, 32, 1), 1, False),
        ("batchensemble", (22, 22, 3), 3, True),
        ("mimo", (23, 23, 3), 1, True),
        ("mimo", (16, 16, 1), 3, False),
        ("mimo", (22, 22, 3), 3, False),
    ],
)
def test_fast_forms_give_the_stock_layers_logits_and_gradients(kind, shape, slots, standardize):
    network = jittered(BUILDERS[kind](Spec(shape, 4, standardize)))
    images = [parts_on_white(5, shape, seed) for seed in range(slots)]
    stock = outputs_and_gradients(network, images, None)
    for layout in LAYOUTS:
        for got, expected in zip(
            outputs_and_gradients(network, images, layout), stock, strict=True
        ):
            assert np.abs(expected).max() > 0
            np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(expected).max(), rtol=1e-4)


@pytest.mark.parametrize("avx512", [True, False])
def test_each_processors_form_gives_the_stock_gradients(avx512, monkeypatch):
    monkeypatch.setattr(convolutions, "_has", lambda *names: avx512)
    network = jittered(Heads(Spec((16, 16, 3), 4), 3, SEED))
    images = [parts_on_white(5, (16, 16, 3), seed) for seed in range(3)]
    ours, stock = (outputs_and_gradients(network, images, kind) for kind in (Tiled, None))
    for got, expected in zip(ours, stock, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("architecture", [ResNet(width=4), Mlp()], ids=["resnet", "mlp"])
def test_member_by_member_gives_edward2s_logits_and_gradients_in_training(architecture):
    network = jittered(RankOne(Spec((16, 16, 3), 4, architecture=architecture), 2, SEED))
    images = [parts_on_white(5, (16, 16, 3))]
    ours, stock = (outputs_and_gradients(network, images, kind, True) for kind in (Tiled, None))
    for got, expected in zip(ours, stock, strict=True):
        # Normalisation cancels a member's output factors, whose gradient is then rounding alone.
        np.testing.assert_allclose(got, expected, atol=1e-3 * np.abs(expected).max() + 1e-5)


def test_a_batchensemble_resnet_has_no_plain_kernel_and_updates_statistics_only_in_training():
    network = RankOne(Spec((16, 16, 1), 4, architecture=ResNet(width=4)), 2, SEED)
    kernels = [layer for layer in network.layers.made.values() if hasattr(layer, "kernel")]
    assert {type(layer).__name__ for layer in kernels} == {
        "Conv2DBatchEnsemble",
        "DenseBatchEnsemble",
    }
    mean, images = (
        network.named_variables["member_1/norm_0/moving_mean"],
        parts_on_white(3, (16, 16, 1)),
    )
    network(images)
    assert not mean.trainable and not mean.numpy().any()
    network(images, training=True)
    assert mean.numpy().all()


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_a_batchensemble_member_is_a_plain_network_with_scaled_kernels(batch):
    ensemble, plain = jittered(RankOne(PAPER, 3, SEED)), Separate(PAPER, [SEED])
    images = parts_on_white(batch, PAPER.image_shape)
    results = [ensemble.forward([images], layout).logits for layout in (None, *LAYOUTS)]
    for m in range(3):
        for shared, own in zip(
            ensemble.layers.made.values(), plain.members[0].made.values(), strict=True
        ):
            own.kernel.assign(shared.kernel * np.outer(shared.alpha[m], shared.gamma[m]))
            own.bias.assign(shared.ensemble_bias[m])
        for logits in results:
            expected = plain.forward([images], None).logits[:, 0]
            np.testing.assert_allclose(logits[:, m], expected, atol=1e-5)


def test_fast_weights_start_as_signs_or_as_normal_values():
    def values(init):
        network = RankOne(PAPER, 8, SEED, init)
        return np.concatenate([weight.numpy().ravel() for weight in network.fast_weights])

    assert set(values(0.5)) == {-1, 1}
    assert (values(0.8) > 0).mean() == pytest.approx(0.8, abs=0.02)
    assert (values(-0.25).mean(), values(-0.25).std()) == pytest.approx((1, 0.25), abs=0.02)


def test_standardizing_ignores_brightness_and_survives_a_blank_image():
    network = jittered(Separate(Spec((32, 32, 1), 5, standardize=True), [SEED]))
    images = parts_on_white(2, PAPER.image_shape)
    np.testing.assert_allclose(network(0.7 * images + 0.1), network(images), atol=1e-3)
    assert np.isfinite(network(tf.ones_like(images))).all()


@pytest.mark.parametrize("kind", BUILDERS)
def test_averaging_flips_is_the_mean_over_four_mirror_images_and_only_after_training(kind):
    plain, averaged = (
        jittered(BUILDERS[kind](Spec((32, 32, 1), 4, True, on))) for on in (False, True)
    )
    images = parts_on_white(3, (32, 32, 1))
    mirrors = [images, images[:, ::-1], images[:, :, ::-1], images[:, ::-1, ::-1]]
    expected = np.mean([plain(mirror) for mirror in mirrors], axis=0)
    np.testing.assert_allclose(averaged(images), expected, atol=1e-4)
    np.testing.assert_array_equal(averaged.forward([images], training=True).logits, plain(images))


@pytest.mark.parametrize(("channels", "side"), [(4, 8), (4, 7), (12, 8), (16, 8)])
def test_a_strided_pointwise_convolution_has_the_right_kernel_gradient(channels, side):
    x = np.random.default_rng(0).random((8, side, side, channels), np.float32)
    layers = Layers(2, SEED)

    @tf.function(autograph=False)
    def gradient():
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(layers.begin(True).conv(tf.constant(x), 8, 1, strides=2))
        return tape.gradient(total, layers.made["conv_0"].kernel)

    expected = x[:, ::2, ::2].sum(axis=(0, 1, 2))
    np.testing.assert_allclose(gradient()[0, 0], np.tile(expected, (8, 1)).T, rtol=1e-5)
