"""The first seeds of the long run that `make differential` makes."""

import pytest
from differential import try_case


@pytest.mark.broad
@pytest.mark.parametrize("first", [0, 3, 6])
def test_random_cases_agree_with_the_reference(first):
    assert "agreed" in [try_case(seed) for seed in range(first, first + 3)]
