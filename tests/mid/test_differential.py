"""Some seeds of the long run that `make differential` makes."""

import pytest
from differential import any_case, chips_case, library_case, linked_case, small_sram_case, try_case


@pytest.mark.broad
@pytest.mark.parametrize(
    ("case", "seeds"),
    [
        (any_case, (1, 2, 4, 5, 7, 8, 391)),
        (small_sram_case, (1, 2, 164, 239)),
        (library_case, (*range(1, 9), 179, 272, 359, 673, 742, 1081)),
        (chips_case, (1, 2, 3, 13, 25, 111, 242)),
        (linked_case, (0, 1, 2, 3)),
    ],
)
def test_random_cases_that_fit_agree_with_the_reference(case, seeds):
    assert {seed: try_case(case, seed) for seed in seeds} == dict.fromkeys(seeds, "agreed")
