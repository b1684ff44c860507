"""The report of arrays, as a notebook asks for it."""

import io

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from metrics.errors import InputError
from metrics.report import evaluate
from metrics.uncertainty import entropy, softmax

RNG, LABELS = np.random.default_rng(0), np.arange(60) % 3
LOGITS = RNG.normal(size=(2, 60, 4, 3)) + 2 * np.eye(3)[LABELS, None]  # [seeds, N, M, K]
UNKNOWN = RNG.normal(size=(2, 20, 4, 3))


def test_one_call_gives_metrics_figures_and_a_page(tmp_path, unrendered):
    def models(logits):
        return {"<mine>": logits, "plain": logits[0, :, 0]}

    report = evaluate(
        logits=models(LOGITS),
        labels=LABELS,
        unknown=models(UNKNOWN),
        validation=(models(LOGITS), LABELS),
    )
    plain, probs = report.metrics["plain"], softmax(np.vstack([LOGITS[0, :, 0], UNKNOWN[0, :, 0]]))
    assert plain["nll"].mean == pytest.approx(log_loss(LABELS, probs[:60]))
    auroc = roc_auc_score([0] * 60 + [1] * 20, entropy(probs))
    assert plain["ood_auroc"].mean == pytest.approx(auroc)
    assert plain["conformal/lac/coverage"].mean == pytest.approx(58 / 60)
    assert report.metrics["<mine> M=4"]["dq1"].runs == 2
    assert {"nra", "nra_share", "uncertainty_epistemic"} < report.figures.keys()
    assert f"{plain['nll'].mean:.4f} ± " in repr(report) and "<mine>" not in report._repr_html_()
    report.figures["nra"].savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/Type3" not in pdf.getvalue()  # Journals refuse those fonts.
    assert report.save(tmp_path).with_name("tables").joinpath("conformal.tex").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either probs or logits"),
        ({"logits": softmax(LOGITS[0])}, "they are probabilities"),
        ({"probs": LOGITS[0]}, "do not sum to 1"),
        ({"logits": LOGITS[0].swapaxes(0, 1)}, r"logits.transpose\(1, 0, 2\)"),
        ({"logits": LOGITS, "unknown": UNKNOWN[0]}, "in the same form"),
        ({"logits": LOGITS[0], "unknown": UNKNOWN[0].swapaxes(0, 1)}, "of one model"),
        ({"logits": LOGITS[0], "validation": LOGITS[0]}, "not a pair"),
        ({"logits": [[1, 2], [3]]}, "not one NumPy array"),
        ({"logits": LOGITS[0], "columns": ["acuracy"]}, "did you mean 'accuracy'"),
        ({"logits": LOGITS[0], "column_width": 84}, "give inches"),
    ],
)
def test_a_mistake_gets_its_fix(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(labels=LABELS, **arguments)
