import pytest

from metrics.cost import weighted_cost
from metrics.errors import InputError


def test_default_weights_are_the_papers():
    assert weighted_cost([18.5, 3, 110], [10, 2, 100]) == pytest.approx(1.295 + 0.3 + 0.11)


def test_only_the_proportions_of_the_weights_matter():
    assert weighted_cost([2, 4, 100], [1, 1, 1], weights=[5, 5, 0]) == 3


@pytest.mark.parametrize("weights", ["1,1", "1,-1,1", "0,0,0", "nan,1,1", "inf,1,1", "a,b,c"])
def test_bad_weights_are_refused_with_an_example(weights):
    with pytest.raises(InputError, match=r"such as 0\.7,0\.2,0\.1"):
        weighted_cost([1, 1, 1], [1, 1, 1], weights.split(","))


def test_a_baseline_without_cost_is_refused():
    with pytest.raises(InputError, match="positive"):
        weighted_cost([1, 1, 1], [0, 1, 1])
