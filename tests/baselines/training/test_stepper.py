import dataclasses

import numpy as np
import pytest

from baselines import backend, registry
from baselines.backend import keras, tf
from baselines.batchensemble import BatchEnsemble
from baselines.deep import Deep
from baselines.errors import UsageError
from baselines.mimo import Mimo
from baselines.models import convolutions
from baselines.models.architectures import Architecture
from baselines.models.network import Spec
from baselines.options.runtime import Runtime
from baselines.rank1 import Rank1
from baselines.single import Single
from baselines.training.compute import Compute, Evaluator
from baselines.training.feed import Feed
from baselines.training.stepper import Stepper

SPEC = Spec((32, 32, 1), 3)
CPU = Compute.choose(Runtime(use_gpu=False))
# With any AVX-512, oneDNN gives bfloat16's numbers, if slowly.
BFLOAT16 = dataclasses.replace(CPU, bfloat16=True)
needs_bfloat16 = pytest.mark.skipif(
    not convolutions._has(*convolutions._AVX512), reason="oneDNN has no bfloat16 without AVX-512."
)


def prepare(method, split, compute=CPU, network=None, limit=1e9, **options):
    network = network or method.build(Spec((32, 32, 1), 3, architecture=method.make_architecture()))
    sampler = method.sampler(split.labels)
    feed = Feed(split.images, split.labels, sampler.augmentation, compute, limit)
    stepper = Stepper(network, feed, compute, **options)
    return network, stepper, method.draw_epoch(sampler, 0)


def values(variables):
    return [variable.numpy() for variable in variables]


def test_steps_equal_keras_adam_on_the_penalised_smoothed_loss(splits):
    method, train = Single(flips=False, per_core_batch_size=24), splits.train
    network, stepper, draws = prepare(method, train, l2=0.01, label_smoothing=0.1)
    losses, _ = stepper(draws[:2], np.array([1e-3, 1e-3]), 0)
    stepper(draws[2:], np.array([1e-3]), 2)

    twin, adam, expected = method.build(SPEC), keras.optimizers.Adam(1e-3), []
    for rows in draws["row"][:, 0]:
        with tf.GradientTape() as tape:
            logits = twin.forward([tf.constant(train.images[rows] / 255, tf.float32)], None).logits
            loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)(
                np.eye(3)[train.labels[rows]], logits[:, 0]
            ) + sum(keras.regularizers.L2(0.01)(variable) for variable in twin.variables)
        adam.minimize(loss, twin.variables, tape)
        expected.append(float(loss))
    assert losses == pytest.approx(expected[:2], rel=1e-5)
    for got, wanted in zip(network.variables, twin.variables, strict=True):
        assert np.abs(got - wanted).mean() < 1e-6


@pytest.mark.parametrize("kind", [Single, BatchEnsemble])
def test_layers_losses_and_constraints_count_once_however_the_batch_is_parted(
    kind, splits, monkeypatch
):
    class Regularized(Architecture):
        def __call__(self, x, layers):
            options = {
                "kernel_regularizer": keras.regularizers.L1(0.01),
                "activity_regularizer": "l2",
            }
            x = layers.dense(x, 4, kernel_constraint="non_neg", **options)
            return layers.logits(x), x

    monkeypatch.setattr(backend, "CORES", 4)
    method = kind(flips=False, **({} if kind is Single else {"ensemble_size": 2}))
    network = method.build(dataclasses.replace(SPEC, architecture=Regularized()))
    _, stepper, draws = prepare(method, splits.train, network=network)
    assert len(CPU.shards(network, 72)) == 2
    rows, kernel = draws["row"][0, 0], network.variables[0].numpy()
    logits, features = network.forward([tf.constant(splits.train.images[rows] / 255, tf.float32)])
    nll = -tf.nn.log_softmax(logits).numpy()[np.arange(72), :, splits.train.labels[rows]].mean()
    expected = nll + 0.01 * np.abs(kernel).sum() + 0.01 * np.square(features).sum(-1).mean()
    assert stepper(draws[:1], np.array([1e-3]), 0)[0][0] == pytest.approx(expected, rel=1e-4)
    assert kernel.min() < 0 == network.variables[0].numpy().min()


def test_a_methods_own_loss_and_optimizer_step_on_the_fast_path_as_keras_would(splits):
    def brier(outputs, targets):
        return tf.reduce_sum((tf.nn.softmax(outputs.logits) - targets) ** 2, axis=-1)

    method, train = Single(flips=False, per_core_batch_size=24), splits.train
    sgd, rates = keras.optimizers.SGD(momentum=0.9), np.array([0.1, 0.05, 0.02])
    network, stepper, draws = prepare(method, train, member_losses=brier, optimizer=sgd)
    stepper(draws, rates, 0)
    twin = method.build(SPEC)
    for rows, sgd.learning_rate in zip(draws["row"][:, 0], rates, strict=True):
        with tf.GradientTape() as tape:
            outputs = twin.forward([tf.constant(train.images[rows] / 255, tf.float32)], None)
            loss = tf.reduce_mean(brier(outputs, np.eye(3)[train.labels[rows], None]))
        sgd.minimize(loss, twin.variables, tape)
    for got, wanted in zip(network.variables, twin.variables, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    with pytest.raises(UsageError, match=r"gave shape \(\); return \[24, 1\]"):
        prepare(method, train, member_losses=lambda *_: tf.zeros([]))[1].compile(draws[0])


@pytest.mark.parametrize("name", ["mlp", "lenet"])
def test_rank1s_loss_is_the_negative_evidence_lower_bound(name, splits):
    method = Rank1(architecture=name, ensemble_size=2, prior_stddev=0.5, kl_weight=0.3)
    network = method.build(dataclasses.replace(SPEC, architecture=method.make_architecture()), 72)
    _, stepper, draws = prepare(method, splits.train, network=network)
    loss, logits = stepper(draws[:1], np.array([0.0]), 0)
    labels = splits.train.labels[draws["row"][0, 0]]
    nll = -tf.nn.log_softmax(logits[0]).numpy()[np.arange(72), :, labels].mean()
    means = np.concatenate([mean.numpy().ravel() for mean in network.fast_weights[::2]])
    stddev = np.logaddexp(0, -3)
    kl = np.sum(np.log(0.5 / stddev) + (stddev**2 + (means - 1) ** 2) / (2 * 0.5**2) - 0.5)
    assert loss[0] == pytest.approx(nll + 0.3 * kl / 72 / 2, rel=1e-4)
    assert not np.array_equal(stepper(draws[:1], np.array([0.0]), 1)[1], logits)  # New draws.
    images = [tf.constant(splits.test.images / 255, tf.float32)]
    fast, plain = (network.forward(images, layout).logits for layout in (CPU.layout, None))
    np.testing.assert_allclose(fast, plain, atol=1e-5)


def test_halving_the_multiplier_halves_only_the_fast_weights_first_step(splits):
    def first_step(multiplier):
        network, stepper, draws = prepare(
            BatchEnsemble(ensemble_size=2), splits.train, fast_rate=multiplier
        )
        layer = network.layers.made["conv_1"]
        before = values([layer.gamma, layer.kernel])
        stepper(draws[:1], np.array([0.01]), 0)
        return layer.gamma - before[0], layer.kernel - before[1]

    (fast, slow), (half_fast, same_slow) = first_step(1.0), first_step(0.5)
    assert np.abs(fast).max() == pytest.approx(0.01, rel=0.01)
    np.testing.assert_allclose(half_fast, fast / 2, atol=1e-6)
    np.testing.assert_array_equal(same_slow, slow)


def test_batchensembles_loss_is_the_members_mean_with_no_penalty_on_fast_weights(splits):
    network, stepper, draws = prepare(BatchEnsemble(ensemble_size=2), splits.train, l2=0.5)
    # The biases start at 0.
    squares = sum(np.sum(layer.kernel**2) for layer in network.layers.made.values())
    loss, logits = stepper(draws[:1], np.array([0.0]), 0)
    labels = splits.train.labels[draws["row"][0, 0]]
    nll = -tf.nn.log_softmax(logits[0]).numpy()[np.arange(72), :, labels].mean()
    assert loss[0] == pytest.approx(nll + 0.5 * squares, rel=1e-5)


def test_mimo_head_m_is_trained_on_slot_ms_label(splits):
    network, stepper, draws = prepare(Mimo(), splits.train)
    for slot, label in enumerate([2, 0, 1]):
        draws["row"][:, slot] = np.flatnonzero(splits.train.labels == label)[0]
    loss, logits = stepper(draws[:1], np.array([0.01]), 0)
    # Only the bias of each head's true class rises, and the heads' losses are summed.
    assert np.array_equal(
        network.layers.made["logits_0"].bias.numpy().reshape(3, 3) > 0, np.eye(3)[[2, 0, 1]]
    )
    nll = -tf.nn.log_softmax(logits[0]).numpy()[:, [0, 1, 2], [2, 0, 1]].mean(axis=0)
    assert loss[0] == pytest.approx(nll.sum(), rel=1e-5)


def test_a_deep_member_learns_as_if_it_were_alone(splits):
    deep, stepper, draws = prepare(
        Deep(ensemble_size=2, per_core_batch_size=24), splits.train, l2=0.01
    )
    alone = Single().build(SPEC)
    for own, members in zip(alone.variables, deep.variables[10:], strict=True):
        own.assign(members)
    stepper(draws, np.full(3, 0.01), 0)
    prepare(Single(), splits.train, network=alone, l2=0.01)[1](draws[:, 1:], np.full(3, 0.01), 0)
    for own, members in zip(alone.variables, deep.variables[10:], strict=True):
        np.testing.assert_allclose(own, members, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dropout", {"ensemble_size": 2, "architecture": "mlp"}),
        ("sngp", {"architecture": "mlp"}),
        ("mimo", {}),
        ("rank1", {"ensemble_size": 2, "architecture": "mlp", "depth": 1, "likelihood": "mixture"}),
    ],
)
def test_the_xla_step_stays_on_the_device_and_gives_the_uncompiled_numbers(name, options, splits):
    method, rates = registry.METHODS[name](per_core_batch_size=24, **options), np.full(3, 1e-3)
    xla = Compute.choose(Runtime(use_gpu=False, jit_compile=True))
    own = {"l2": 1e-3, "member_losses": method.member_losses}
    own |= {"optimizer": keras.optimizers.SGD(momentum=0.9)} if name == "rank1" else {}
    network, stepper, draws = prepare(method, splits.train, **own)
    compiled_network, compiled, _ = prepare(method, splits.train, xla, **own)
    for got, expected in zip(compiled(draws, rates, 0), stepper(draws, rates, 0), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-3, rtol=1e-5)
    for got, expected in zip(compiled_network.variables, network.variables, strict=True):
        assert np.abs(got.numpy() - expected.numpy()).mean() < 2e-5

    arguments = compiled.arguments(draws[:1], rates[:1], 0)
    # Before it is optimised, which adds none of these and would take as long again.
    hlo = compiled.graph.experimental_get_compiler_ir(*arguments)("hlo")
    assert not [op for op in (" infeed(", " outfeed(", " send(", " recv(", "callback") if op in hlo]


def test_compiling_with_xla_changes_no_variable_and_fixes_the_trip_count(splits):
    xla = Compute.choose(Runtime(use_gpu=False, jit_compile=True))
    _, stepper, draws = prepare(Single(architecture="mlp", width=4), splits.train, xla)
    before = values(stepper.variables.values())
    stepper.compile(draws[0])
    for got, expected in zip(stepper.variables.values(), before, strict=True):
        np.testing.assert_array_equal(got, expected)
    arguments = stepper.arguments(np.stack([draws[0]] * 20), np.zeros(20), 0)
    hlo = stepper.graph.experimental_get_compiler_ir(*arguments)("optimized_hlo")
    assert '"known_trip_count":{"n":"20"}' in hlo


@needs_bfloat16
def test_bfloat16_rounds_its_own_steps_and_nothing_after_them(splits):
    def losses(compute):
        _, stepper, draws = prepare(Single(per_core_batch_size=24), splits.train, compute)
        return stepper(draws[:3], np.full(3, 1e-3), 0)[0]

    before = losses(CPU)
    rounded = losses(BFLOAT16)
    assert 1e-5 < np.abs(rounded - before).max() < 0.02
    np.testing.assert_array_equal(losses(CPU), before)


@needs_bfloat16
def test_bfloat16_takes_a_large_images_pixels_from_the_right_places():
    images = np.random.default_rng(0).integers(0, 256, (2, 511, 511, 1), np.uint8)
    sampler, batches = Single(rotation=180).sampler(np.arange(2)), []
    draw = sampler.epoch(np.random.default_rng(0))[0]
    for compute in CPU, BFLOAT16:
        feed = Feed(images, np.arange(2), sampler.augmentation, compute, 1e9)
        arguments = map(tf.constant, (images, draw["row"], draw["warp"], draw["light"]))
        with compute.stepping():
            batches.append(tf.function(feed.batch, autograph=False)(*arguments))
    np.testing.assert_allclose(*batches, atol=1e-3)


def test_bfloat16_is_refused_under_xla_and_on_a_processor_without_it(monkeypatch):
    with pytest.raises(UsageError, match="--bfloat16 needs"):
        Compute.choose(Runtime(use_gpu=False, jit_compile=True), bfloat16=True)
    monkeypatch.setattr(convolutions, "has_bfloat16", lambda: False)
    with pytest.raises(UsageError, match="--bfloat16 needs"):
        Compute.choose(Runtime(use_gpu=False), bfloat16=True)


def test_a_gpu_without_xla_gathers_no_bytes_and_gets_the_same_batch(splits):
    train, how = splits.train, Single().sampler(splits.train.labels)
    draw = how.epoch(np.random.default_rng(0))[0]
    batches = []
    for compute, dtype in (CPU, tf.uint8), (Compute("/GPU:0", None, False), tf.float16):
        feed = Feed(train.images, train.labels, how.augmentation, compute, 0)
        inputs, _, rows = feed.tables(draw["row"])
        assert inputs.dtype == dtype
        batches.append(feed.batch(inputs, *map(tf.constant, (rows, draw["warp"], draw["light"]))))
    np.testing.assert_array_equal(*batches)


def test_a_gpu_that_tensorflow_cannot_use_gets_a_warning(tmp_path, monkeypatch, caplog):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("this machine has a GPU")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some Card (UUID: 1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    backend._warn_of_idle_gpu.cache_clear()
    assert backend.pick_device(None) == "/CPU:0"
    assert "cannot use GPU 0: Some Card, so" in caplog.text


def test_xla_is_the_default_on_a_gpu_only(monkeypatch):
    assert not CPU.jit_compile
    monkeypatch.setattr(backend, "pick_device", lambda use_gpu: "/GPU:0")
    assert Compute.choose(Runtime()).jit_compile
    assert not Compute.choose(Runtime(jit_compile=False)).jit_compile


def test_evaluation_keeps_the_last_partial_batch_at_any_batch_size(splits):
    network, images = BatchEnsemble(ensemble_size=3).build(SPEC), splits.test.images[:13]
    expected = network.forward([tf.constant(images / 255, tf.float32)], None).logits
    for batch_size in (1, 8, 512):
        logits = Evaluator(network, CPU, batch_size).logits(images)
        assert logits.shape == (13, 3, 3)
        np.testing.assert_allclose(logits, expected, atol=1e-5)


def test_streamed_data_trains_to_the_very_weights_of_resident_data(splits):
    method, rates = Mimo(recipe="line", per_core_batch_size=8), np.full(9, 1e-3)
    resident, stepper, draws = prepare(method, splits.train)
    stepper(draws, rates, 0)
    streamed, stepper, _ = prepare(method, splits.train, limit=50_000)
    stepper(draws, rates, 0)
    assert np.prod(stepper.arguments(draws[:1], rates[:1], 0)[0].shape) <= 50_000
    for got, expected in zip(streamed.variables, resident.variables, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_data_that_the_device_refuses_is_streamed(splits, monkeypatch):
    def refuse(array):
        raise tf.errors.InternalError(None, None, "Dst tensor is not initialized.")

    monkeypatch.setattr(tf, "identity", refuse)
    feed = Feed(splits.train.images, splits.train.labels, None, CPU, 1e9)
    inputs, labels, places = feed.tables(np.array([[70, 3, 70]], np.int32))
    np.testing.assert_array_equal(inputs.numpy()[places], splits.train.images[[[70, 3, 70]]])
    assert (len(inputs), labels.numpy()[places].tolist()) == (3, [[2, 0, 2]])


def test_an_outlier_is_trained_towards_equal_probabilities(splits):
    _, stepper, draws = prepare(Single(), splits.train)
    draws["outlier"] = True
    loss, logits = stepper(draws[:1], np.array([0.0]), 0)
    assert loss[0] == pytest.approx(-tf.nn.log_softmax(logits).numpy().mean(), rel=1e-5)
