"""Machine files, their settings, and the formulas in them."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.machine.formula import formula
from tilewright.machine.loading import BUILT_IN, changed, from_fields, to_fields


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
        ("ipu21", None, {"laws.copy.work": "m + 1"}, "laws.copy: .*unknown name `m`"),
        ("ipu21", None, {"laws.copy.holds": "K < 9"}, "unknown name `K`"),
        ("ipu21", None, {"laws.copy.ops": '["bais", "gleu"]'}, "`bais`\nhelp: did you mean `bias`"),
        ("ipu21", None, {"laws.copy.ops": '["bias", "matmul"]'}, "no part of a kernel is called `matmul`"),
        ("ipu21", None, {"laws.copy.types": '["bfp8"]'}, "computes nothing in bfp8"),
        ("wormhole", None, {"laws.exp.work": "exponental"}, "did you mean `exponential`"),
    ],
)
def test_a_bad_machine_is_refused_with_its_cause(name, tiles, settings, cause):
    with pytest.raises(tw.Error, match=cause):
        tw.load_machine(name, tiles, settings)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('ops = ["exp"]', 'ops = ["bais", "gleu"]', "laws.exp: no part of a kernel is called `bais`"),
        ('ops = ["exp"]', 'ops = ["exp"]\nout = "f8"', "laws.exp: it never applies"),
        ('ops = ["exp"]', 'ops = ["exp"]\nwhen = "colums > 8"', "did you mean `columns`"),
        ("[rates]", "[rates]\nphse = 8", "rates.phse: no law reads this rate\nhelp: did you mean `phase`"),
        ("[rates]", "[rates]\nlanes = 8", "every formula has a size called `lanes`"),
        ("[rates]", "[rates]\nK = 8", "`K` is both a rate and a size of `gemm`"),
        ("panel_columns = {", "panel_columns = { f8 = 32,", "panel_columns.f8: the machine has no type `f8`"),
    ],
)
def test_a_name_in_a_file_that_matches_nothing_is_refused(tmp_path, old, new, cause):
    path = tmp_path / "mine.toml"
    path.write_text(BUILT_IN["wormhole"].read_text().replace(old, new))
    with pytest.raises(tw.Error, match=cause):
        tw.load_machine(path)


def test_a_setting_or_a_profile_may_leave_a_name_unused():
    machine = tw.load_machine("wormhole", None, {"types": '["f32", "i32", "bool"]'})
    fields = to_fields(machine)
    fields["laws"]["exp"]["ops"] = ["bais"]
    assert from_fields(fields, "a profile").laws["exp"].ops == ("bais",)


@pytest.mark.parametrize("name", BUILT_IN)
def test_what_is_off_the_chip_keeps_its_pace_at_another_clock(name):
    def per_second(machine):
        links = [(link.bytes_per_cycle, link.copy_cycles) for link in (machine.host.write, machine.host.read)]
        links += [(machine.dram.bytes_per_cycle, machine.dram.latency_cycles)] if machine.dram else []
        return [figure for rate, delay in links for figure in (rate * machine.clock_hz, delay / machine.clock_hz)]

    usual = tw.load_machine(name, 4)
    fast = tw.load_machine(name, 4, {"clock_hz": 2 * usual.clock_hz})
    assert per_second(fast) == pytest.approx(per_second(usual))
    assert (fast.fabric, fast.launch_cycles) == (usual.fabric, usual.launch_cycles)
    assert to_fields(changed(fast, None, {"clock_hz": str(usual.clock_hz)})) == to_fields(usual)


def test_a_rate_that_is_set_with_the_clock_counts_its_cycles():
    machine = tw.load_machine("wormhole", None, {"dram.bytes_per_cycle": 30, "clock_hz": "2e9"})
    assert (machine.dram.bytes_per_cycle, machine.dram.latency_cycles) == (30, 200)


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
        ("1 / 0", "cannot be computed"),
        ("n / 0", "gives inf"),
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
