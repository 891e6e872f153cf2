"""What sets the methods apart: their bits, their errors, their formats and their counts."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.compiling.compiler import Program
from tilewright.machine.loading import BUILT_IN
from tilewright.runtime.profile.summary import summarise

SCATTER = """
input base: {0}[5, 4]
input at: i32[600]
input u: {0}[600, 4]
y = scatter(base, at, u, reduce="{1}")
output y
"""
MATRIX = """
{0} p: i32[33]
{0} c: i32[64]
{0} v: {1}[64]
input x: {1}[32, 2]
y = csr_matvec(p, c, v, x)
output y
"""
SCANS = """
input x: f32[40, 4]
input offsets: i32[6]
input experts: i32[40, 1]
y = segment_softmax(x, offsets)
buffers, slots = dispatch(y, experts, num_experts=3, capacity=9)
z = scatter(segment_mean(x, offsets), slots % 5, reshape(y, [40, 1, 4]))
output z, buffers
"""
EVEN = {"p": 2 * np.arange(33), "c": np.arange(64) * 5 % 32, "v": np.arange(64) % 7 + 1.0, "x": np.ones((32, 2)) / 3}
ONE_ROW = EVEN | {"p": np.append(0, np.full(32, 64))}
IPU, MESH = tw.load_machine("ipu21", 12), tw.load_machine("wse2", "4x3")


@pytest.fixture(autouse=True)
def unpriced_alternatives(monkeypatch):
    monkeypatch.setattr(Program, "decisions", ())


def compiled(text, machine=IPU, data=None, **pins):
    return tw.compile(tw.parse(text), machine, {f"y.{key}": value for key, value in pins.items()}, effort=0, data=data)


def updates(spread=1):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(600, 4)) * spread ** rng.uniform(-1, 1, (600, 4))
    return {"base": rng.normal(size=(5, 4)).astype("f4"), "at": rng.integers(0, 4, 600), "u": u.astype("f4")}


def shuffled(data):
    order = np.random.default_rng(1).permutation(600)
    return data | {"at": data["at"][order], "u": data["u"][order]}


def exactly(data):
    rows = [np.vstack([data["base"][row], data["u"][data["at"] == row]]) for row in range(5)]
    return np.array([list(map(math.fsum, terms.T.tolist())) for terms in rows])


@pytest.mark.parametrize(("dtype", "spread"), [("f32", 1e30), ("f16", 1e3)])
def test_exact_rounds_the_true_sum_on_any_tiles_in_any_order(dtype, spread):
    data = updates(spread)
    data["u"][300:], data["at"][300:] = -data["u"][:300] * (abs(data["u"][:300]) > 1), data["at"][:300]
    data |= {name: data[name].astype(f"float{dtype[1:]}") for name in ("base", "u")}
    expected = exactly(data).astype("f4").astype(data["u"].dtype)
    plans = [(IPU, {"grid": "1x2x1"}), (IPU, {"grid": "6x1x2", "stages": "2x3"})]
    for machine, pins in [*plans, (MESH, {"grid": "12x1x1", "collective": "chain"})]:
        program = compiled(SCATTER.format(dtype, "add"), machine, method="exact", **pins)
        for each in (data, shuffled(data)):
            assert tw.run(program, each).outputs["y"].tobytes() == expected.tobytes()


@pytest.mark.parametrize("grid", ["1x1x1", "4x1x1"])
def test_exact_keeps_infinities_subnormals_and_ties(grid):
    data = {"base": np.zeros((5, 4), "f4"), "at": np.arange(600) % 5, "u": np.zeros((600, 4), "f4")}
    data["u"][0], data["u"][595] = [np.inf, np.inf, np.nan, 3e38], [1, -np.inf, 1, 3e38]
    data["u"][1], data["u"][301], data["u"][596] = (
        [1, 1, -1, 1e-45],
        [2**-24, 2**-24, -(2**-24), 1e-45],
        [0, 1e-40, -1e-9, 0],
    )
    found = tw.run(compiled(SCATTER.format("f32", "add"), method="exact", grid=grid), data).outputs["y"]
    assert_array_equal(found[:2], np.float32([[np.inf, np.nan, np.nan, np.inf], [1, 1 + 2**-23, -1 - 2**-23, 3e-45]]))


def test_direct_adds_as_updates_arrive_and_grouped_is_more_precise():
    data = updates()
    data["u"] = abs(data["u"])
    arriving = data["base"].copy()
    np.add.at(arriving, data["at"], data["u"])
    text = SCATTER.format("f32", "add")
    direct, grouped = (tw.run(compiled(text, method=m, grid="1x3x2"), data).outputs["y"] for m in ("direct", "grouped"))
    assert_array_equal(direct, arriving)
    assert np.linalg.norm(grouped - exactly(data)) < np.linalg.norm(direct - exactly(data)) / 2


def test_only_the_decisions_that_can_change_bits_are_marked():
    def marked(reduce, **pins):
        decisions = compiled(SCATTER.format("f32", reduce), grid="4x1x1", **pins).planner.decisions(priced=False)
        return {decision.key for decision in decisions if decision.rounding}

    assert marked("add") == {"y.method", "y.grid", "y.stages"}
    assert marked("add", method="exact") == {"y.method"}
    assert not marked("none")


def test_more_passes_need_less_scratch_and_more_time_for_the_same_bits():
    few, many = (compiled(SCATTER.format("f16", "add"), method="direct", grid="1x1x1", passes=n) for n in (1, 5))
    one, five = (tw.run(program, updates()) for program in (few, many))
    assert few.peak_tile_bytes - many.peak_tile_bytes == 4 * 4 * 4
    assert one.cycles < five.cycles
    assert_array_equal(one.outputs["y"], five.outputs["y"])


@pytest.mark.parametrize(
    ("dtype", "collective"), [("f32", "tree"), ("f16", "chain"), ("bf16", "scatter"), ("i32", "star")]
)
def test_the_last_write_wins_across_tiles(dtype, collective):
    data = updates()
    data["u"][-9:] *= -0.0
    data |= {name: (9 * data[name]).astype("i4") for name in ("base", "u") if dtype == "i32"}
    program = compiled(SCATTER.format(dtype, "none"), MESH, grid="12x1x1", collective=collective)
    assert tw.run(program, data).outputs["y"].tobytes() == tw.evaluate(program.graph, data)["y"].tobytes()


@pytest.mark.parametrize("scan", ["1", "5", "3x4", "2x3x2"])
def test_slots_fill_in_token_order_by_any_scan(scan):
    text = "input x: f32[50, 2]\ninput e: i32[50, 2]\ny, s = dispatch(x, e, num_experts=3, capacity=30)\noutput y, s"
    experts = np.random.default_rng(0).integers(0, 3, (50, 2))
    places = [np.count_nonzero(experts.flat[:at] == expert) for at, expert in enumerate(experts.flat)]
    result = tw.run(compiled(text, MESH, scan=scan), {"x": np.ones((50, 2)), "e": experts}, check=True)
    assert result.check.passed
    assert result.outputs["s"].ravel().tolist() == [
        30 * e + n if n < 30 else -1 for e, n in zip(experts.flat, places, strict=True)
    ]
    assert list(result.profile.manifest.routings[0].loads) == np.bincount(experts.ravel()).tolist()


COUNTED = [
    *((SCATTER.format("f32", "add"), updates(), method, "3x2x2") for method in ("direct", "grouped", "exact")),
    *((MATRIX.format("input", "f32"), EVEN, method, "2x2x2x1") for method in ("nonzeros", "padded", "blocks", "dense")),
    (MATRIX.format("param", "f16"), ONE_ROW, "rows", "1x3x2x1"),
]


@pytest.mark.parametrize(("text", "data", "method", "grid"), COUNTED, ids=[case[2] for case in COUNTED])
def test_a_sample_is_priced_at_what_its_run_counts(text, data, method, grid):
    program = compiled(text, data=data, method=method, grid=grid, **{"block": "4x4"} if method == "blocks" else {})
    assert tw.run(program, data).cycles == tw.run(program, timing_only=True).cycles


def test_with_no_sample_the_estimate_is_for_the_slowest_tile():
    text = "input x: f32[2048, 64]\ninput k: i32[2048]\ny = reduce_by_key(x, k, num_keys=64)\noutput y"
    program = compiled(text, tw.load_machine(tiles=64), method="accumulate", grid="1x64x1")

    def kernel(**options):
        return max(step["longest"] for step in summarise(tw.run(program, **options).profile)["steps"] if step["laws"])

    assert kernel(timing_only=True) == pytest.approx(np.mean([kernel(seed=seed) for seed in range(6)]), rel=0.02)


def test_a_param_is_converted_on_loading_and_an_input_in_each_run():
    pins = {"method": "blocks", "block": "8x8", "grid": "1x1x4x1"}
    loaded, fresh = (
        summarise(tw.run(compiled(MATRIX.format(kind, "f32"), data=EVEN, **pins), EVEN).profile)
        for kind in ("param", "input")
    )
    assert [any("convert" in step["name"] for step in each["steps"]) for each in (loaded, fresh)] == [False, True]
    blocks = len({(row // 16, column // 8) for row, column in enumerate(EVEN["c"])})
    expected = {
        "index_bytes": 4 * blocks,
        "value_bytes": 256 * blocks,
        "useful_flops": 256,
        "wasted_flops": 256 * (blocks - 1),
    }
    for summary, converted in ((loaded, "on loading"), (fresh, "in each run")):
        assert summary["matrices"] == ({"value": "y", "method": "blocks", "converted": converted, **expected},)
    plain = tw.run(compiled(MATRIX.format("param", "f32"), method="nonzeros", grid="4x1x1x1"), EVEN)
    assert loaded["host_cycles"]["params"] > plain.profile.manifest.host_cycles.params


@pytest.mark.parametrize(("method", "dtype"), [("rows", "f32"), ("padded", "f32"), ("blocks", "f16")])
def test_params_that_outgrow_the_sample_are_planned_for_again(method, dtype):
    program = compiled(MATRIX.format("param", dtype), data=EVEN, method=method)
    for each in (program, tw.compile(program.graph, IPU, recipe=program.recipe, effort=0)):
        result = tw.run(each, ONE_ROW, check=True)
        assert result.check.passed and "planned again" in result.profile.manifest.notices[0]


def test_a_recipe_holds_the_capacity():
    program = compiled(MATRIX.format("param", "f32"), data=ONE_ROW, method="padded")
    again = tw.run(tw.compile(program.graph, IPU, recipe=program.recipe, effort=0), ONE_ROW)
    assert (again.cycles, again.profile.manifest.notices) == (tw.run(program, ONE_ROW).cycles, ())


def test_a_pinned_format_refuses_what_it_has_no_room_for():
    padded = compiled(MATRIX.format("input", "f32"), data=EVEN, method="padded", grid="1x1x4x1")
    with pytest.raises(tw.Error, match="room for 16 values on a tile, and needs 512"):
        tw.run(padded, ONE_ROW)
    pinned = compiled(MATRIX.format("param", "f32"), data=EVEN, method="rows", grid="1x1x4x1", capacity=16)
    with pytest.raises(tw.Error, match=r"y\.capacity=16.*needs 64"):
        tw.run(pinned, ONE_ROW)


@pytest.mark.parametrize("shape", [(480,), (160, 3)])
def test_top_k_is_priced_by_the_order_of_its_sample(shape):
    text = f"input x: f32{list(shape)}\ny, at = topk(x, k=8, axis=0)\noutput y, at"
    rising = {"x": np.arange(480.0).reshape(shape)}
    pins = {"select": "insertion", "owners": "2" + "x1" * (len(shape) - 1)}
    plain, informed = (compiled(text, data=data, **pins) for data in (None, rising))
    assert 2 * plain.estimate < informed.estimate == pytest.approx(tw.run(informed, rising).cycles, rel=0.01)


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"ipu21", "wse2"}))
def test_every_method_runs_on_the_other_machines(name):
    machine = tw.load_machine(name, "2x2")
    for text, data, method, _ in COUNTED:
        assert tw.run(compiled(text, machine, data, method=method), data, check=True).check.passed
    assert tw.run(compiled(SCANS, machine, scan="2x2"), check=True).check.passed


def test_padding_pays_for_rows_of_one_length():
    text = MATRIX.format("param", "f32").replace("64", "1024").replace("33", "65").replace("32, 2", "4096")
    even = {"p": 16 * np.arange(65), "c": 4 * np.arange(1024), "v": np.ones(1024), "x": np.ones(4096)}
    skewed = even | {"p": np.append(np.arange(64), 1024)}
    methods = [compiled(text, tw.load_machine(tiles=1), data).recipe["y.method"] for data in (even, skewed)]
    assert methods[0] == "padded" != methods[1]


def test_a_method_that_wins_only_with_its_params_resident_is_still_found():
    graph = tw.parse("""
param p: i32[4097]
param c: i32[65536]
param v: f32[65536]
input x: f32[4096, 1]
y = csr_matvec(p, c, v, x)
output y
""")
    free, by_rows = (tw.compile(graph, "ipu21", pins=pins) for pins in ({}, {"y.method": "rows"}))
    assert free.estimate <= 1.02 * by_rows.estimate
