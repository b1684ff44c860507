import json

import numpy as np
import pytest

from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.runs import Record, load_examples, save_examples, summarize

RECORD = Record("deep", {"seed": 1}, {"name": "toy"}, {"numpy": "2"}, "cpu", {"nll": 0.5}, {})


def predictions(first_class, labels):
    """Makes two-class predictions from each member's probability [N, M] of the first class."""
    logits = np.log(np.stack([first_class, 1 - np.array(first_class)], axis=-1))
    return Predictions(logits, labels, [f"image{i}" for i in range(len(labels))], ["bolt", "nut"])


def drawn(seed, labels, members=3):
    return predictions(np.random.default_rng(seed).random((len(labels), members)), labels)


def test_summary_of_a_worked_example():
    test = predictions([[0.99, 0.99], [0.1, 0.1], [0.9, 0.3]], [0, 1, 1])
    ood = predictions([[0.8, 0.8], [0.7, 0.4]], [-1, -1])
    assert summarize(test, ood) == pytest.approx(
        {
            "accuracy": 2 / 3,
            "nll": -np.log(0.99 * 0.9 * 0.4) / 3,
            "brier": 2 * (0.01**2 + 0.1**2 + 0.6**2) / 3,
            "ece": (0.01 + 0.1 + 0.6) / 3,
            "aurc": 1 / 9,
            "idd": 1 / 6,
            "oodd": 1 / 4,
            "dq1": 5 / 13,
            "ood_auroc": 5 / 6,
            "ood_aupr": 5 / 6,
            "ood_fpr95": 1 / 3,
            "nra": 2 / 3,
        }
    )


def test_each_figure_depends_on_its_own_split_alone():
    test, ood = drawn(0, [0, 1] * 10), drawn(1, [-1] * 30)
    alone = summarize(test, None)
    assert alone.keys() == {"accuracy", "nll", "brier", "ece", "aurc", "idd"}
    assert alone.items() <= summarize(test, ood).items()
    assert summarize(drawn(2, [0] * 7), ood)["oodd"] == summarize(test, ood)["oodd"]


def test_one_member_has_no_diversity_and_dq_zero():
    figures = summarize(drawn(0, [0, 1] * 5, members=1), drawn(1, [-1] * 5, members=1))
    assert (figures["idd"], figures["oodd"], figures["dq1"]) == (0, 0, 0)


def test_a_useless_score_gains_nothing_from_known_parts_coming_first():
    figures = summarize(predictions([[0.9]], [0]), predictions([[0.9]] * 3, [-1] * 3))
    assert (figures["nra"], figures["ood_auroc"]) == (0.25, 0.5)


def test_a_record_loads_again(tmp_path):
    RECORD.save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["format_version"] == 1
    assert Record.load(tmp_path) == RECORD


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "upgrade"),
        ({"config": None}, "'config'"),
        ({"method": 1}, "damaged"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, change, message):
    (tmp_path / "run.json").write_text(json.dumps(vars(RECORD) | change))
    with pytest.raises(InputError, match=message):
        Record.load(tmp_path)


def test_examples_keep_each_class_and_the_surest_mistakes_first(tmp_path):
    test = predictions([[0.9], [0.4], [0.8], [0.01], [0.9], [0.2]], [0, 0, 0, 0, 0, 1])
    images = np.arange(6, dtype=np.uint8).reshape(6, 1, 1, 1)
    save_examples(tmp_path, test, images, predictions([[0.6]], [-1]), images[:1] + 9)
    assert [(e.role, e.part, e.predicted, e.image.item()) for e in load_examples(tmp_path)] == [
        ("known", "bolt", "bolt", 0),
        ("known", "bolt", "bolt", 2),
        ("known", "bolt", "bolt", 4),
        ("known", "nut", "nut", 5),
        ("known_mistake", "bolt", "nut", 3),
        ("known_mistake", "bolt", "nut", 1),
        ("unknown", "unknown", "bolt", 9),
        ("unknown_mistake", "unknown", "bolt", 9),
    ]


def test_examples_with_arrays_missing_are_refused(tmp_path):
    np.savez(tmp_path / "examples.npz", role=["known"])
    with pytest.raises(InputError, match="damaged"):
        load_examples(tmp_path)
