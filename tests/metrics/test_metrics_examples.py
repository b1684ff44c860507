import doctest

import pytest

from metrics import cost, diversity, rejection, uncertainty, voting


@pytest.mark.parametrize("module", [cost, diversity, rejection, uncertainty, voting])
def test_docstring_examples_hold(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
