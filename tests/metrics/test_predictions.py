import numpy as np
import pytest

from metrics.errors import InputError
from metrics.predictions import Predictions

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
