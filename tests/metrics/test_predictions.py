import re
import zipfile

import numpy as np
import pytest

from metrics import scores, uncertainty, voting
from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.uncertainty import softmax

GOOD = {
    "logits": np.log([[[0.75, 0.25]], [[0.125, 0.875]]]).astype(np.float32),
    "labels": [0, -1],
    "ids": ["a.png", "螺丝/é.png"],
    "class_names": ["=1+1", "<b>x</b>"],
    "parts": ["=1+1", "cam"],
    "distances": [0.1, 0.5],
}


def test_a_saved_file_holds_plain_arrays_and_loads_again(tmp_path):
    Predictions(**GOOD).save(tmp_path / "test.npz")
    loaded = Predictions.load(tmp_path / "test.npz")
    with np.load(tmp_path / "test.npz", allow_pickle=False) as stored:
        assert stored["format_version"] == 1
        for name, value in GOOD.items():
            np.testing.assert_array_equal(stored[name], value, strict=True)
            np.testing.assert_array_equal(getattr(loaded, name), value)
    assert loaded.correct.tolist() == [True, False]


def test_another_framework_may_give_only_probabilities_and_labels(tmp_path):
    np.savez(tmp_path / "f.npz", probs=[[1.0, 0.0], [0.25, 0.75]], labels=[1.0, -1.0])
    loaded = Predictions.load(tmp_path / "f.npz")
    np.testing.assert_allclose(loaded.probs, [[[1, 0]], [[0.25, 0.75]]])
    assert loaded.true_names.tolist() == ["1", "unknown"]


def test_bytes_become_text():
    ids = np.array(["é".encode(), b"b"], dtype=object)
    assert Predictions(**GOOD | {"ids": ids}).ids.tolist() == ["é", "b"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros((2, 2))}, "images, members, classes"),
        ({"logits": np.zeros((0, 1, 2))}, "none empty"),
        ({"logits": [[[0, np.nan]], [[0, 0]]]}, "NaN"),
        ({"labels": [1, 2]}, "use 0 to 1"),
        ({"labels": [0.5, 1]}, "use 0 to 1"),
        ({"labels": ["a", "b"]}, "give numbers"),
        ({"ids": ["a"]}, "one value for each"),
        ({"class_names": ["a", "b", "c"]}, "one value for each"),
        ({"distances": [0, np.nan]}, "NaN"),
    ],
)
def test_inconsistent_arrays_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        Predictions(**GOOD | change)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"scores": [[1, 0]], "labels": [0]}, "either 'logits' or 'probs'"),
        ({"probs": [[2.0, 1.0]], "labels": [0]}, "do not sum to 1"),
        ({"logits": 1.0, "labels": [0]}, "images, members, classes"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, arrays, message):
    np.savez(tmp_path / "theirs.npz", **arrays)
    with pytest.raises(InputError, match=rf"theirs\.npz: .*{message}"):
        Predictions.load(tmp_path / "theirs.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"logits": [[0.25, 0.75], [1.0, 0.0]]}, "save them as 'probs'"),
        ({"logits": [[25.0, 75.0], [100.0, 0.0]]}, "percentages"),
        ({"logits": [[-2.0], [3.0]]}, "as a sigmoid gives"),
        ({"probs": [[[0.2]], [[0.9]]]}, "as a sigmoid gives"),
    ],
)
def test_another_kind_of_score_is_told_from_what_it_is_saved_as(tmp_path, arrays, message):
    np.savez(tmp_path / "test.npz", labels=[0, 1], **arrays)
    with pytest.raises(InputError, match=message):
        Predictions.load(tmp_path / "test.npz")


@pytest.mark.parametrize("shape", [(10**6, 8, 20), (2, 1, 10_001), (2**40, 2**40)])
def test_a_file_beyond_the_limits_is_refused_from_its_header(tmp_path, shape):
    with (
        zipfile.ZipFile(tmp_path / "big.npz", "w") as zipped,
        zipped.open("logits.npy", "w") as file,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="over the limit"):
        Predictions.load(tmp_path / "big.npz")


@pytest.mark.parametrize("logits", [[[2.0, -1.0], [0.5, 3.0]], [[0.1, 0.2], [0.3, 0.9]]])
def test_logits_are_never_scored_as_probabilities(logits):
    for figure in (scores.nll, scores.brier, scores.ece):
        with pytest.raises(InputError, match="softmax"):
            figure(logits, [0, 1])
    for figure in (uncertainty.decompose, uncertainty.entropy, voting.soft):
        with pytest.raises(InputError, match="softmax"):
            figure(np.array(logits)[:, None])


@pytest.mark.parametrize("key", ["logits", "probs"])
@pytest.mark.parametrize("members", [1, 3, 4, 10])
@pytest.mark.parametrize("axes", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 1, 0)])
def test_axes_in_another_order_are_refused_with_the_line_that_mends_them(
    axes, members, key, tmp_path
):
    rng, path = np.random.default_rng(0), tmp_path / "test.npz"
    labels = rng.integers(0, 4, 80)
    logits = rng.normal(size=(80, members, 4)) + 2 * np.eye(4)[labels][:, None]
    values = logits if key == "logits" else softmax(logits)
    np.savez(path, labels=labels, **{key: values.transpose(axes)})
    mend = tuple(np.argsort(axes).tolist())
    with pytest.raises(InputError, match=re.escape(f"with {key}.transpose{mend}")):
        Predictions.load(path)


def test_a_model_that_is_worse_than_a_constant_answer_keeps_its_axes(tmp_path):
    labels = np.repeat([0, 1], [190, 10])
    logits = np.random.default_rng(0).normal(size=(200, 2, 2)) + np.array([[9], [0]])
    np.savez(tmp_path / "test.npz", labels=labels, logits=logits)
    np.testing.assert_array_equal(Predictions.load(tmp_path / "test.npz").logits, logits)
