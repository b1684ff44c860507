"""A report's cost grows with the classes, and its figures stay readable."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from metrics.report import image_figures, study
from metrics.uncertainty import entropy, softmax


def test_many_classes_list_their_confusions_and_skip_what_is_quadratic(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(900) % 450
    logits = rng.normal(size=(900, 450)) + 9 * np.eye(450)[np.where(labels == 7, 3, labels)]
    unknown, parts = (
        rng.normal(size=(40, 450)) * rng.uniform(1, 9, (40, 1)),
        np.repeat(["x", "y"], 20),
    )
    np.savez(tmp_path / "test.npz", logits=logits, labels=labels)
    np.savez(tmp_path / "validation.npz", logits=logits[:20], labels=labels[:20])
    np.savez(tmp_path / "ood.npz", logits=unknown, labels=[-1] * 40, parts=parts)
    (comparison,) = study.load([tmp_path])
    (group,) = comparison.groups
    (ax,) = image_figures.confusion(comparison).panels["1"].axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["7 → 3"]
    assert group.get("vote/rank") and not group.get("vote/stacking")
    scored = entropy(softmax(np.vstack([logits, unknown[20:]])))
    assert group["class_auroc/y"].mean == pytest.approx(roc_auc_score([0] * 900 + [1] * 20, scored))
