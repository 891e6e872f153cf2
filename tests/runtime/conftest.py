import pytest

import tilewright as tw

MODEL = """input x: f16[13, 48]
param w: f16[3, 48, 48]
param b: f16[48]
h = x
repeat i in 3 {
    up = h @ w[i]
    h = gelu(up + b)
}
output h
"""


@pytest.fixture(scope="package", params=[("ipu21", 6), ("wse2", "3x2")], ids=["ipu21", "wse2"])
def program(request):
    """A loop with uneven shards and a K split."""
    pins = {"up.grid": "2x1x3", "up.stages": "3", "fusion": "off"}
    return tw.compile(tw.parse(MODEL), tw.load_machine(*request.param), pins, effort=0)


@pytest.fixture(scope="package")
def profile(program):
    return tw.run(program, timing_only=True).profile


@pytest.fixture(scope="package")
def dispatched():
    """The profile of the same loop, where each op is a program."""
    program = tw.compile(tw.parse(MODEL), tw.load_machine("wormhole", "2x2"), {"fusion": "off"}, effort=0)
    return tw.run(program, timing_only=True).profile
