"""Ops against NumPy, on the tiles of each kind of machine, and what they are charged."""

from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

ROOT = Path(__file__).parents[2]
MACHINES = {
    "ipu21": ("ipu21", 4),
    "wse2": ("wse2", "2x2"),
    "lattice": (ROOT / "examples/machines/lattice.toml", "2x2"),
    "released": (ROOT / "artifacts/samples/v1-machine.toml", None),
}
X = np.linspace(-3.5, 4, 24, dtype=np.float32).reshape(4, 6)
N = np.arange(-11, 13, dtype=np.int32).reshape(4, 6)
EXPECTED = {
    "cos(x)": np.cos(X),
    "floor(x)": np.floor(X),
    "softplus(x * 40)": np.logaddexp(0, X.astype(np.float64) * 40),
    "abs(x) ** x": np.abs(X) ** X,
    "-x ** 2": -(X**2),
    "2 ** -x ** 2": 2 ** -(X**2),
    "n ** 9": N**9,
    "3 ** (n + 11)": 3 ** (N + 11),
    "n ** -3": np.where(np.abs(N) == 1, N, 0),
    "clip(x, -1, x[0])": np.clip(X, -1, X[0]),
    "clip(n, low=-2, high=5)": np.clip(N, -2, 5),
    "cumsum(x, axis=0)": X.cumsum(0),
    "cumsum(n * 100000001, axis=-1)": (N * 100000001).cumsum(-1, np.int32),
    "cumsum(n)": N.cumsum(),
    "n + arange(6)": N + np.arange(6),
    "concat([x, zeros([1, 6], f32)])": np.pad(X, ((0, 1), (0, 0))),
    "tril(x)": np.tril(X),
    "tril(n > 0, k=-1)": np.tril(N > 0, -1),
    "tril(n[0], k=2)": np.tril(N[0], 2),
    "tril(reshape(x, [2, 3, 4]), k=9999999999)": X.reshape(2, 3, 4),
}


def run(text, data, machine="ipu21"):
    program = tw.compile(tw.parse(text), tw.load_machine(*MACHINES[machine]), effort=0)
    result = tw.run(program, data, check=True)
    assert result.check.passed, result.check.failures
    return result


@pytest.mark.parametrize("machine", MACHINES)
def test_values_are_numpys(machine):
    lines = "".join(f"y{number} = {text}\noutput y{number}\n" for number, text in enumerate(EXPECTED))
    outputs = run(f"input x: f32[4, 6]\ninput n: i32[4, 6]\n{lines}", {"x": X, "n": N}, machine).outputs
    for number, (text, expected) in enumerate(EXPECTED.items()):
        within = {"rtol": 1e-5, "atol": 1e-6} if expected.dtype.kind == "f" else {"rtol": 0}
        np.testing.assert_allclose(outputs[f"y{number}"], expected, err_msg=text, **within)


@pytest.mark.parametrize("machine", ["ipu21", "wse2"])
@pytest.mark.parametrize(("exponent", "plain"), [(2, "x * x"), (0.5, "sqrt(x)"), (-0.5, "rsqrt(x)"), (-1, "1 / x")])
def test_a_short_power_has_the_bits_and_the_price_of_its_plain_form(machine, exponent, plain):
    x = np.float32([0, -0.0, np.inf, -np.inf, -2, 1e-30, 1e30, *np.random.default_rng(0).uniform(0, 9, 249)])
    short, written, general = (
        run(f"input x: f32[256]\ninput e: f32[256]\ny = {text}\noutput y", {"x": x, "e": [exponent] * 256}, machine)
        for text in (f"x ** {exponent}", plain, "x ** e")
    )
    assert short.outputs["y"].tobytes() == written.outputs["y"].tobytes() == general.outputs["y"].tobytes()
    assert short.cycles == written.cycles < general.cycles


def test_an_op_of_two_passes_costs_more_than_one_of_its_class():
    def cycles(text):
        return run(f"input x: f32[64, 64]\ny = {text}\noutput y", {"x": np.ones((64, 64))}, "lattice").cycles

    assert cycles("clip(x, 0, 1)") > cycles("maximum(x, 0)")
    assert cycles("softplus(x)") == cycles("x ** 1.7") > cycles("exp(x)")
    assert cycles("x ** 3") > cycles("x ** 2")
