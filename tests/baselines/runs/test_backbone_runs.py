import shutil
from pathlib import Path

import numpy as np
import pytest

from baselines import registry
from baselines.errors import UsageError
from baselines.exporting.export import export
from baselines.models import tensorflow_ops
from baselines.options.runtime import Runtime
from baselines.runs.runner import train, validation_nll
from baselines.single import Single
from baselines.trained import load_run
from metrics.predictions import Predictions
from sip17_line import Classifier, backbones

TESTS = Path(__file__).parents[2]
SHORT = {"backbone": backbones.DEFAULT, "train_epochs": 10, "per_core_batch_size": 24}
QUIET = Runtime(progress=False)


@pytest.fixture(scope="module")
def data(pretrained, splits):
    pretrained()
    return splits


# ResNet-50 adds no operation, and how they are joined is the same code for both forms.
@pytest.mark.parametrize("name", [backbones.DEFAULT, "facebook/dinov2-small"])
def test_the_tensorflow_form_gives_the_publishers_features(name, pretrained):
    published = np.load(TESTS / "sip17_line/backbones/publishers.npz")
    features = tensorflow_ops.forward(pretrained(name), published["image"][None] / np.float32(255))
    np.testing.assert_allclose(features[0], published[name.partition("/")[2]], atol=5e-4)


@pytest.mark.parametrize("name", ["snapshot", "mimo"])
def test_methods_that_copy_or_join_networks_learn_from_cached_features(name, data, tmp_path):
    method = registry.METHODS[name](ensemble_size=2, **SHORT)
    assert validation_nll(method, data, tmp_path, QUIET) < 0.3


def test_a_run_on_a_backbone_reloads_and_exports_from_pixels(splits, photos, tmp_path):
    tiny = shutil.copytree(TESTS / "format_2/backbone", tmp_path / "tiny")
    (tiny / "README.md").write_text("---\nlicense: apache-2.0\n---")
    options = SHORT | {"backbone": str(tiny), "train_epochs": 40}
    method = registry.METHODS["batchensemble"](ensemble_size=2, recipe="line", **options)
    record = train(method, splits, tmp_path / "run", QUIET)
    assert record.metrics["accuracy"] > 0.95
    assert record.dataset["backbone"]["licence"] == "apache-2.0"
    stored = Predictions.load(tmp_path / "run/predictions/ood.npz")
    logits = load_run(tmp_path / "run").network(splits.ood.images[:2])
    np.testing.assert_allclose(logits, stored.logits[:2], atol=2e-3)
    export(tmp_path / "run", tmp_path / "export")
    row = Classifier.load(tmp_path / "export").decide(photos / stored.ids[0])
    assert row.confidence == pytest.approx(stored.mean_probs[0].max(), abs=1e-3)


@pytest.mark.parametrize("option", [{"architecture": "lenet"}, {"rotation": 10}])
def test_what_needs_pixels_is_refused(option):
    with pytest.raises(UsageError, match="pixels"):
        Single(**SHORT, **option)
