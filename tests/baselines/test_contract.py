"""The contract that every method meets on every architecture."""

import shutil

import numpy as np
import pytest

from baselines import registry
from baselines.backend import tf
from baselines.exporting.export import export
from baselines.models import convolutions, flops, weights
from baselines.models.architectures import ARCHITECTURES
from baselines.models.network import Spec
from baselines.options.runtime import Runtime
from baselines.runs.runner import train
from baselines.trained import load_run
from metrics.predictions import Predictions
from sip17_line import Classifier

# Each architecture and each kind of network. The other methods have shared runs and exports.
WHOLE_CHAIN = [
    ("batchensemble", "resnet"),
    ("mimo", "lenet"),
    ("dropout", "mlp"),
    ("sngp", "mlp"),
    ("packed", "mlp"),
    ("laplace", "mlp"),
    ("rank1", "mlp"),
]


def small(name, architecture, **settings):
    kind = registry.METHODS[name]
    size = min(2, kind.__dataclass_fields__["ensemble_size"].metadata["high"])
    settings |= {"width": 8} if architecture == "resnet" else {}
    settings |= {"optimizer": "sgd"} if name == "packed" else {}  # A Keras optimiser resumes too.
    return kind(architecture=architecture, ensemble_size=size, **settings)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", registry.METHODS)
def test_every_weight_gets_a_gradient_and_the_stored_ones_are_the_whole_network(
    name, architecture, splits, tmp_path
):
    method, rng = small(name, architecture), np.random.default_rng(0)
    spec = Spec((16, 16, 1), 3, True, architecture=method.make_architecture())
    network, twin = method.build(spec), method.build(spec)
    for weight in network.trainable_variables:  # Some start at 0.
        weight.assign_add(rng.normal(0, 0.05, weight.shape))
    images = tf.constant(splits.train.images[::12, ::2, ::2] / 255, tf.float32)
    with tf.GradientTape() as tape:
        logits = network.forward([images], convolutions.best_for_cpu(), training=True).logits
    for gradient in tape.gradient(logits, network.trainable_variables, tf.sin(logits + 1)):
        assert 0 < np.abs(tf.convert_to_tensor(gradient)).max() < np.inf

    weights.save(tmp_path / "model.npz", network.stored_variables)
    weights.restore(tmp_path / "model.npz", twin.stored_variables)
    logits = network(images).numpy()
    assert logits.shape == (6, method.ensemble_size, 3)
    assert len({member.tobytes() for member in logits.swapaxes(0, 1)}) == method.ensemble_size
    np.testing.assert_array_equal(twin(images), logits)
    assert architecture == "resnet" or flops.count(network) > network.parameters


@pytest.mark.parametrize(("name", "architecture"), WHOLE_CHAIN)
def test_it_learns_resumes_exactly_reloads_and_exports(
    name, architecture, splits, photos, tmp_path, monkeypatch
):
    settings = {"train_epochs": 30, "per_core_batch_size": 16, "base_learning_rate": 0.005}
    method = small(name, architecture, standardize=True, **settings)
    runtime, run, save = (
        Runtime(progress=False, checkpoint_interval=17),
        tmp_path / "run",
        weights.save,
    )

    def save_and_copy_once(*arguments, **extras):
        save(*arguments, **extras)
        if not run.exists():
            shutil.copytree(tmp_path / "unbroken", run)

    monkeypatch.setattr(weights, "save", save_and_copy_once)
    unbroken = train(method, splits, tmp_path / "unbroken", runtime)
    assert weights.restore(run / "checkpoints/fit_0.npz", {})["steps"] == 68
    assert train(method, splits, run, runtime).metrics == unbroken.metrics
    assert unbroken.metrics["accuracy"] > 0.9

    stored = Predictions.load(run / "predictions/test.npz")
    np.testing.assert_allclose(load_run(run).network(splits.test.images), stored.logits, atol=1e-3)
    export(run, tmp_path / "export")
    rows = Classifier.load(tmp_path / "export").predict(photos / name for name in stored.ids)
    confidence = stored.mean_probs.max(axis=-1)
    np.testing.assert_allclose([row.confidence for row in rows], confidence, atol=1e-4)


@pytest.mark.parametrize("name", ["single", "deep", "snapshot", "batchensemble"])
def test_the_other_methods_learn_and_reload(name, finished_run, splits):
    trained = load_run(finished_run(name))
    stored = Predictions.load(finished_run(name) / "predictions/test.npz").logits
    assert trained.record.metrics["accuracy"] > 0.9
    assert len({member.tobytes() for member in stored.swapaxes(0, 1)}) == trained.network.size
    np.testing.assert_allclose(trained.network(splits.test.images), stored, atol=1e-3)
