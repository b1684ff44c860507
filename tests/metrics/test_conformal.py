import numpy as np
import pytest

from metrics import conformal
from metrics.errors import InputError

# What MAPIE 1.6.0's SplitConformalClassifier gives on `drawn`, with prefit=True, random_state=3 and
# include_last_label="randomized". Each hexadecimal digit is one image's set.
MAPIE = [
    ("lac", 227, 0.95, "98a7e321aa9793423c182c91c25533d4318f43cc"),
    ("aps", 227, 0.95, "99a7eb312a15d3463c592c99c275bbf6338b43cc"),
    ("lac", 59, 0.8, "591844c2118124124444898842488418458148c4"),
    ("aps", 59, 0.8, "59984482910964930c4c89c052488438478148c4"),
    ("lac", 20, 0.9, "c8391ba392453ca22bd3ebea2349ccc361479b25"),
    ("aps", 20, 0.9, "e9399fb312473ce32fd7ebeaa349ecc7e1679b25"),
]


def drawn(count):
    rng = np.random.RandomState(0)
    probs = rng.dirichlet([0.3] * 4, count)
    return probs, (probs.cumsum(axis=1) > rng.uniform(size=(count, 1))).argmax(axis=1)


@pytest.mark.parametrize(("name", "count", "coverage", "expected"), MAPIE)
def test_the_sets_are_mapies(name, count, coverage, expected):
    probs, labels = drawn(count + 40)
    sets = conformal.fit(name, probs[:count], labels[:count], coverage, seed=3)(probs[count:])
    assert "".join(f"{code:x}" for code in sets @ [8, 4, 2, 1]) == expected


@pytest.mark.parametrize("name", conformal.RULES)
def test_an_overconfident_model_is_covered_and_too_few_images_promise_nothing(name):
    probs, labels = drawn(8000)
    probs = probs**3 / (probs**3).sum(axis=1, keepdims=True)
    sets = conformal.fit(name, probs[:4000], labels[:4000], 0.9)(probs[4000:])
    assert sets[np.arange(4000), labels[4000:]].mean() == pytest.approx(0.9, abs=0.02)
    assert conformal.fit(name, probs[:8], labels[:8], 0.9)(probs).all()


def test_mistakes_name_the_fix():
    probs, labels = drawn(20)
    with pytest.raises(InputError, match="between 0 and 1"):
        conformal.fit("lac", probs, labels, 95)
    with pytest.raises(InputError, match="average an ensemble"):
        conformal.fit("lac", probs, labels)(probs[:, None])
