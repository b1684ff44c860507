import doctest

import pytest

from metrics import conformal, cost, diversity, protocol, rejection, report, uncertainty, voting


@pytest.mark.parametrize(
    "module", [conformal, cost, diversity, protocol, rejection, report, uncertainty, voting]
)
def test_docstring_examples_hold(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
