"""Machine files, their settings, and the formulas in them."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.machine.formula import formula
from tilewright.machine.loading import BUILT_IN, to_fields


@pytest.mark.parametrize(
    ("name", "tiles", "grid"),
    [("ipu21", None, (1472, 1)), ("ipu21", "4x4", (16, 1)), ("wse2", None, (750, 994)), ("wse2", 16, (4, 4))],
)
def test_tiles_picks_a_part_of_the_machine(name, tiles, grid):
    assert tw.load_machine(name, tiles).grid == grid


def test_a_users_file_with_an_edit_equals_the_built_in_one_with_a_setting(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(BUILT_IN["ipu21"].read_text().replace("sync_cycles = 262", "sync_cycles = 9"))
    mine, changed = tw.load_machine(path, 8), tw.load_machine("ipu21", 8, {"fabric.sync_cycles": "9"})
    assert mine.fabric.sync_cycles == 9
    assert to_fields(mine) == to_fields(changed)


@pytest.mark.parametrize(
    ("name", "tiles", "settings", "cause"),
    [
        ("ipu12", None, {}, "did you mean `ipu21`"),
        ("ipu21", 1473, {}, "do not fit in ipu21"),
        ("wse2", "751x1", {}, "do not fit in wse2"),
        ("ipu21", 0, {}, "not a number of tiles"),
        ("ipu21", None, {"fabric.sync": 1}, "did you mean `fabric.sync_cycles`"),
        ("ipu21", None, {"fabric.bytes_per_cycle": 0}, "fabric.bytes_per_cycle"),
        ("ipu21", None, {"clock_hz": "nan"}, "clock_hz"),
        ("ipu21", None, {"sram_bytes": "lots"}, "Expected `int`"),
        ("ipu21", None, {"sram_bytes": 100}, "leaves none of sram_bytes"),
        ("ipu21", None, {"tiles": 10**9}, "above the limit"),
        ("wse2", None, {"tiles": "64"}, "needs a width and a height"),
        ("ipu21", None, {"laws.copy.work": "n +"}, "laws.copy: `n \\+` is not a formula"),
    ],
)
def test_a_bad_machine_is_refused_with_its_cause(name, tiles, settings, cause):
    with pytest.raises(tw.Error, match=cause):
        tw.load_machine(name, tiles, settings)


def test_a_formula_works_on_numbers_and_on_columns():
    law = formula("cl(n/48) * max(P, 2) + (n > 48 and not P == 1)")
    assert law({"n": 49, "P": 3}) == 7
    assert law({"n": np.array([48, 49, 49]), "P": np.array([1, 1, 3])}).tolist() == [2, 4, 7]


@pytest.mark.parametrize(
    "text", ["n.real", "abs(n)", "n[0]", "'text'", "2**n", "lambda: 1", "cl", "cl(1, 2)", "1 < n < 3", "1+" * 300 + "1"]
)
def test_a_formula_is_arithmetic_and_nothing_else(text):
    with pytest.raises(tw.Error, match="formula"):
        formula(text)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ("m + 1", "unknown name `m`"),
        ("n / 0", "cannot be computed"),
        ("-1000 * n", "gives -"),
        ("log2(-n)", "gives nan"),
    ],
)
def test_a_law_that_gives_no_price_is_named(work, cause):
    machine = tw.load_machine("ipu21", 1, {"laws.gelu_f16.work": work})
    with pytest.raises(tw.Error, match=f"gelu_f16.*{cause}"):
        tw.compile(tw.parse("input x: f16[32]\ny = gelu(x)\noutput y"), machine)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("(R>1)-(R>2)", [0, 1, 0]),
        ("(R>1)+(R>2)", [0, 1, 2]),
        ("-(R>1 and not R>2)", [0, -1, 0]),
        ("R*4000000000*4000000000", [1.6e19, 3.2e19, 4.8e19]),
    ],
)
def test_a_formula_is_the_same_for_numbers_and_for_arrays(text, values):
    assert formula(text)({"R": np.arange(1, 4)}).tolist() == [formula(text)({"R": R}) for R in (1, 2, 3)] == values


@pytest.mark.parametrize(("text", "cause"), [("9" * 380, "too large"), ("-" * 399 + "1", "too deeply")])
def test_a_formula_that_python_cannot_hold_is_refused(text, cause):
    with pytest.raises(tw.Error, match=cause):
        formula(text)
