"""A sample of `make mutation`."""

import re

import pytest
from mutation import CASES, alarms, try_mutants

SAMPLE = {
    "f16 4x4096x16 wse2 256x1 .*chain": 3,
    "f16 4x4096x16 wse2 32x32 .*two-phase": 4,
    "f16 16x16384x64 ipu21 .*16x16": 4,
    "f16 256x1024x256 ipu21 .*summa": 4,
    r"x: f32\[1048576\]": 3,
    ".*reduce_by_key.* ipu21 .*sort": 3,
    "x: f16.*layernorm.* ipu21": 3,
    "x: f16.*conv.* wse2 .*im2col.*grid": 3,
    "q: f16.*attention.* ipu21 .*flash": 3,
}


@pytest.mark.broad
@pytest.mark.parametrize(("pattern", "mutants"), SAMPLE.items())
def test_mutants_are_caught_and_an_honest_run_raises_no_alarm(pattern, mutants):
    number, case = next((number, case) for number, case in enumerate(CASES) if re.match(pattern, str(case)))
    program = case.compiled()
    caught = try_mutants(program, number)
    assert len(caught) == mutants and all(caught.values()), caught
    assert not alarms(program, number)
