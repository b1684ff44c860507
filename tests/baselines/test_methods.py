"""What methods store, and their options."""

import dataclasses
import json
import pickle
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from baselines import registry
from baselines.backend import tf
from baselines.batchensemble import BatchEnsemble
from baselines.deep import Deep
from baselines.dropout import Dropout
from baselines.errors import UsageError
from baselines.laplace import Laplace
from baselines.mimo import Mimo
from baselines.models.network import Spec
from baselines.options.fields import option
from baselines.options.runtime import Runtime
from baselines.packed import Packed
from baselines.runs.identity import as_begun, default_folder
from baselines.runs.runner import train
from baselines.single import Single
from baselines.snapshot import Snapshot
from baselines.sngp import Sngp
from baselines.trained import load_run
from metrics.predictions import Predictions
from metrics.uncertainty import decompose
from sip17_core.errors import FolderError

QUIET = Runtime(progress=False)
every_method = pytest.mark.parametrize("name", registry.METHODS)


def logits_of(folder):
    return Predictions.load(folder / "predictions/test.npz").logits


def test_a_run_fills_its_folder(finished_run):
    folder = finished_run("deep")
    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["method"]) == (1, "deep")
    assert record["dataset"]["name"] == "image_folder"
    assert {"nll", "ece", "idd", "oodd", "dq1", "ood_auroc"} < record["metrics"].keys()
    assert min(record["cost"][key] for key in ("train_seconds", "eval_seconds", "parameters")) > 0
    products = 28 * 28 * 6 * 25 + 12 * 12 * 16 * 54 + 576 * 120 + 120 * 84 + 84 * 3
    assert record["cost"]["flops"] == 3 * 2 * products
    for split, count in {"validation": 60, "test": 27, "ood": 26}.items():
        with np.load(folder / "predictions" / f"{split}.npz") as stored:
            assert stored["logits"].shape == (count, 3, 3)
            assert stored["class_names"].tolist() == ["bar", "disc", "ring"]
            assert set(stored["labels"]) == ({-1} if split == "ood" else {0, 1, 2})
    assert len(list((folder / "checkpoints").iterdir())) == 1


def test_a_run_loads_as_a_keras_model_on_the_same_weights(finished_run, splits):
    trained = load_run(finished_run("deep"))
    logits = trained.model.predict(splits.test.images / 255, verbose=0)
    np.testing.assert_allclose(logits, logits_of(finished_run("deep")), atol=1e-4)
    assert trained.model.count_params() == trained.record.cost["parameters"]


def test_tensorboard_gets_uncertainty_baselines_tags_and_hparams(finished_run):
    events = EventAccumulator(str(finished_run("deep") / "summaries")).Reload()
    figures = ("negative_log_likelihood", "accuracy", "ece")
    expected = {f"{split}/{name}" for split in ("train", "validation", "test") for name in figures}
    expected |= {"train/loss", "test/nll_member_2", "test/accuracy_member_0", "ood/auroc"}
    assert expected | {"test/diversity/disagreement"} < set(events.Tags()["tensors"])
    assert events.Tensors("validation/accuracy")[-1].step == 30 * (72 // 16)
    assert min(events.Tags()["tensors"], key=lambda tag: (tag[0] == "_", tag)).startswith("curves/")
    rates = [tf.make_ndarray(e.tensor_proto) for e in events.Tensors("curves/learning_rate")]
    assert rates[-1] == pytest.approx(0.003 * 0.2**3)
    assert b"run_deep" in b"".join(events.PluginTagToContent("hparams").values())
    assert b"base_learning_rate" in b"".join(events.PluginTagToContent("hparams").values())


def test_a_one_member_ensemble_is_the_single_network(finished_run, splits, tmp_path):
    config = json.loads((finished_run("single") / "run.json").read_text())["config"]
    record = train(Deep(**config), splits, tmp_path, QUIET)
    np.testing.assert_array_equal(logits_of(tmp_path), logits_of(finished_run("single")))
    assert record.metrics["dq1"] == 0
    assert not decompose(Predictions.load(tmp_path / "predictions/ood.npz").probs).epistemic.any()


def test_seeds_differ_and_the_stock_call_trains_to_the_same_logits(splits, tmp_path):
    def logits(name, **options):
        train(Single(train_epochs=2, **options), splits, tmp_path / name, QUIET)
        return logits_of(tmp_path / name)

    fast = logits("fast")
    np.testing.assert_allclose(logits("stock", fast_path=False), fast, atol=2e-3)
    assert np.abs(logits("other", seed=1) - fast).max() > 0.05


def test_defaults_are_table_6s_for_the_size_or_the_nearest_size():
    assert (Single().train_epochs, Single().per_core_batch_size) == (200, 512)
    assert Deep(ensemble_size=4).l2 == Single().l2 == pytest.approx(0.00031344, rel=1e-4)
    assert Snapshot(ensemble_size=6).l2 == pytest.approx(0.028438, rel=1e-4)
    assert BatchEnsemble().fast_weight_lr_multiplier == pytest.approx(0.38961, rel=1e-4)
    assert BatchEnsemble(ensemble_size=16).base_learning_rate == pytest.approx(0.0020514, rel=1e-4)
    assert BatchEnsemble(ensemble_size=2).base_learning_rate == pytest.approx(0.001111, rel=1e-4)
    assert (Mimo().train_epochs, Mimo().input_repetition_probability) == (300, 0.3)
    assert Mimo(ensemble_size=4).input_repetition_probability == 0.8


def test_a_recipe_yields_to_what_the_user_sets():
    line, labels = Single(recipe="line"), np.zeros(700, int)
    assert line.steps(line.sampler(labels)) >= 3000
    own = Single(recipe="line", rotation=0, train_epochs=2, per_core_batch_size=70)
    assert (own.rotation, own.standardize, own.steps(own.sampler(labels))) == (0, True, 20)


def test_replace_fills_in_anew_all_that_was_not_set():
    line = dataclasses.replace(Single(rotation=0), recipe="line")
    assert line == Single(recipe="line", rotation=0) != Single(recipe="line")
    # A value that is given counts as set, also where the old recipe had filled in the same.
    plain = dataclasses.replace(Single(), recipe="line", standardize=False)
    assert (plain.standardize, plain.average_flips) == (False, True)
    assert dataclasses.replace(Mimo(), ensemble_size=4) == Mimo(ensemble_size=4)
    assert dataclasses.replace(Single(architecture="resnet"), architecture="mlp").width == 128
    stored = Single.from_config(dataclasses.asdict(Single(rotation=5)))
    assert dataclasses.replace(stored, recipe="line") == Single(recipe="line", rotation=5)
    long = Single(recipe="line", train_epochs=20, min_train_steps=4000)
    assert dataclasses.replace(Single.from_config(dataclasses.asdict(long))) == long


def test_what_was_set_survives_a_subclass_and_a_pickle_and_is_no_option_itself():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Checked(Single):
        def __post_init__(self):
            seen.append(self.rotation)
            super().__post_init__()

    seen = []
    own = dataclasses.replace(Checked(zoom=0), standardize=False)
    line = dataclasses.replace(own, recipe="line")
    assert (line.zoom, line.standardize, line.rotation, seen) == (0, False, 180, [None] * 3)
    sent = pickle.loads(pickle.dumps(Single(zoom=0)))
    assert dataclasses.replace(sent, recipe="line") == Single(recipe="line", zoom=0)
    assert vars(sent) == dataclasses.asdict(Single())
    assert {sent, Single()} == {Single()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flips": "false"}, "not True or False"),
        ({"flips": None}, "not True or False"),
        ({"seed": None}, "not a whole number"),
        ({"lr_decay_epochs": "60"}, "not a list"),
        ({"architecture": "vgg"}, "use lenet, resnet, mlp"),
        ({"architecture": "absent.py"}, "does not exist"),
        ({"depth": 3}, "lenet has no --depth"),
        ({"architecture": "resnet", "depth": 12}, "use 10, 16"),
    ],
)
def test_an_option_of_the_wrong_kind_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Single(**options)


def test_a_folder_from_before_an_option_is_the_run_with_that_options_old_value(
    finished_run, splits, tmp_path, monkeypatch
):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(Single):
        knob: float = option(0.5, "Added later.", before=0.0)

    monkeypatch.chdir(tmp_path)
    old = load_run(finished_run("single"))
    folder = shutil.copytree(finished_run("single"), default_folder(old.method, splits))
    same = Later.from_config(old.record.config)
    assert (same.knob, default_folder(same, splits)) == (0, folder)
    assert train(same, splits, folder, QUIET) == old.record
    with pytest.raises(UsageError, match=r"knob is 0\.0 there and 0\.5 here"):
        train(Later(**old.record.config), splits, folder, QUIET)


@every_method
def test_options_survive_json(name):
    method = registry.METHODS[name](recipe="line")
    assert type(method)(**json.loads(json.dumps(dataclasses.asdict(method)))) == method


def test_too_few_steps_for_the_snapshots_is_refused_before_anything_is_written(splits, tmp_path):
    with pytest.raises(UsageError, match="cannot hold 8 snapshots; use at least 8"):
        train(Snapshot(train_epochs=3), splits, tmp_path / "run", QUIET)
    assert not (tmp_path / "run").exists()


def test_the_ub_recipe_differs_from_the_papers_by_uncertainty_baselines_conventions():
    def changes(kind):
        paper, ub = (dataclasses.asdict(kind(recipe=name)) for name in ("paper", "ub"))
        return {name: value for name, value in ub.items() - paper.items() if name != "recipe"}

    late = {"lr_decay_epochs": (80, 160, 180)}
    assert changes(BatchEnsemble) == late | {"per_core_batch_size": 64}
    assert changes(Mimo) == late | {"per_core_batch_size": 128, "batch_repetitions": 4}
    assert changes(Deep) == changes(Snapshot) == {}


def test_sngp_has_the_documented_number_of_parameters():
    assert Sngp().build(Spec((32, 32, 1), 5)).parameters == 81_720


def test_an_sngp_run_with_the_earlier_default_rate_opens_and_is_kept(splits, tmp_path):
    options, earlier = {"architecture": "mlp", "train_epochs": 1}, 0.007586282912758596
    assert Sngp().base_learning_rate < earlier
    folder = tmp_path / "sngp/seed_0"
    record = train(Sngp(base_learning_rate=earlier, **options), splits, folder, QUIET)
    assert load_run(folder).method.base_learning_rate == earlier
    assert train(Sngp(**options), splits, folder, QUIET).config == record.config
    assert as_begun(Sngp(seed=1, **options), folder).base_learning_rate == earlier
    with pytest.raises(FolderError, match="base_learning_rate"):
        train(Sngp(base_learning_rate=Sngp().base_learning_rate, **options), splits, folder, QUIET)


def test_dropouts_earlier_default_is_kept_only_where_a_run_has_it(tmp_path):
    for stored, expected in (0.1, 0.1), (0.2, 0.03):
        (tmp_path / "config.json").write_text(json.dumps({"dropout_rate": stored}))
        assert as_begun(Dropout(), tmp_path).dropout_rate == expected
        assert Dropout.from_config({"dropout_rate": stored}).dropout_rate == stored


def test_sngps_kernels_stay_bounded_and_its_variance_flattens_far_images(splits, tmp_path):
    options = {"architecture": "mlp", "spec_norm_bound": 1.0, "per_core_batch_size": 16}
    train(Sngp(train_epochs=20, base_learning_rate=0.002, **options), splits, tmp_path, QUIET)
    network = load_run(tmp_path).network
    assert np.linalg.norm(network.named_variables["member_0/dense_0/kernel"], 2) < 1.5
    process = network.members[0].made["process_0"]
    features = next(w for w in process.non_trainable_weights if w.shape == (128, 256))
    assert not features.trainable and np.std(features) == pytest.approx(1, abs=0.01)
    noise = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 1), np.uint8)
    shrunk = [np.abs(network(x)).sum() for x in (splits.test.images, noise)]
    network.named_variables["member_0/process_0/covariance"].assign(np.zeros((256, 256)))
    known, far = np.divide(shrunk, [np.abs(network(x)).sum() for x in (splits.test.images, noise)])
    assert far < 0.8 and known > 0.9


def test_packed_members_together_are_as_wide_as_alpha_networks():
    network = Packed(alpha=2, ensemble_size=4).build(Spec((32, 32, 1), 5))
    widths = [layer.kernel.shape[-1] for layer in network.members[3].made.values()]
    assert widths == [3, 8, 60, 42, 5]


def test_laplace_draws_from_the_inverse_of_the_losss_curvature():
    # With equal probabilities on all images, the Kronecker factors are the exact Hessian.
    phi = np.random.default_rng(0).normal(size=(20, 3)) @ [[1, 2, 0], [0, 1, 0], [0, 0, 0.3]]
    last = tf.Variable(np.zeros(6))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            loss = -tf.reduce_sum(tf.nn.log_softmax(phi @ tf.reshape(last, [3, 2]))[:, 0])
        gradient = inner.gradient(loss, last)
    expected = np.linalg.inv(outer.jacobian(gradient, last) + 2 * np.eye(6))
    methods = [Laplace(ensemble_size=64, prior_precision=2, seed=seed) for seed in range(100)]
    heads = np.hstack([method.draw(np.zeros((3, 2)), phi) for method in methods])
    draws = heads.reshape(3, -1, 2).swapaxes(0, 1).reshape(-1, 6)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.03)
