"""Where `ab` says that a difference lies on the real machine."""

import math
from pathlib import Path

import msgspec
import numpy as np
import pytest

import tilewright as tw
from tilewright.compiling.compiler import compile_graph
from tilewright.machine.description import Fidelity
from tilewright.machine.loading import BUILT_IN
from tilewright.machine.pricing import ErrorSource
from tilewright.studies.ab import run_pair
from tilewright.studies.exposure import SYNCS, TRANSFERS, exposure_of

SAMPLES = Path(__file__).parents[2] / "artifacts" / "samples"
LAYER = "dim N = 64\ninput x: f16[N, 32]\nparam w: f16[32, 32]\nup = x @ w\ny = gelu(up)\noutput y\n"
CHAIN = "input x: f16[64, 64]\nparam w: f16[64, 64]\nparam b: f16[64, 64]\nup = x @ w\ny = relu(up + b)\noutput y\n"
BLOCK = """
dim T = 32, D = 64, HEADS = 2, H = 256
input x: f16[T, D]
param g: f16[2, D]
param b: f16[7, D]
param w: f16[4, D, D]
param w1: f16[D, H]
param b1: f16[H]
param w2: f16[H, D]
def heads(x, axes) {
    return transpose(reshape(x, [T, HEADS, -1]), axes=axes)
}
n = layernorm(x, g[0], b[0])
p = softmax(heads((n @ w[0] + b[1]) * 0.18, [1, 0, 2]) @ heads(n @ w[1] + b[2], [1, 2, 0]))
mixed = reshape(transpose(p @ heads(n @ w[2] + b[3], [1, 0, 2]), axes=[1, 0, 2]), [T, D])
h = mixed @ w[3] + b[4] + x
y = relu(layernorm(h, g[1], b[5]) @ w1 + b1) @ w2 + b[6] + h
output y
"""
EXACT = Fidelity(measured=0, derived=0, assumed=0, fabric=0)
PRODUCT = "dim N = 96\ninput a: f16[N, N]\nparam b: f16[N, N]\nc = a @ b\noutput c\n"
LINEAR = BUILT_IN["wormhole"].parent / "measurements" / "models" / "linear.tw"


def doubting(name, tiles, settings=None, laws=None, **errors):
    """A machine in which only these can be wrong."""
    machine, replace = tw.load_machine(name, tiles, settings), msgspec.structs.replace
    laws = {key: replace(law, error=(laws or {}).get(key)) for key, law in machine.laws.items()}
    return replace(machine, laws=laws, fidelity=replace(EXACT, launch=0, **errors))


def ab(text, machine, a=None, b=None, dims=None, **options):
    return tw.ab(tw.parse(text, dims), machine, a, b, **{"effort": 0, "timing_only": True} | options)


def test_fusing_a_transformer_block_is_called():
    contest = ab(BLOCK, tw.load_machine("ipu21", 16), {"fusion": "off"}, {"fusion": "auto"}, pins={"partials": "f16"})
    assert 0.05 < -contest.delta_cycles / contest.a.cycles < 0.2
    assert contest.too_close_to_call is False
    assert "saving" in [doubt.source.aspect for doubt in contest.judgement.doubts[:3]]
    assert ab(BLOCK, tw.load_machine("ipu21", 16), {"fusion": "off"}, {"fusion": "auto"}).too_close_to_call is False


@pytest.mark.broad
def test_fusing_a_block_of_minilms_sizes_is_called_by_default():
    graph = tw.parse(BLOCK.replace("relu", "gelu"), {"T": 128, "D": 384, "HEADS": 12, "H": 1536})
    assert tw.ab(graph, timing_only=True).delta_interval[1] < 0


def test_the_published_near_tie_is_not_called_and_the_interval_holds_the_cards(published_mlp):
    contest = run_pair(published_mlp, lambda program: tw.run(program, timing_only=True))
    low, high = contest.delta_interval
    assert contest.too_close_to_call is True
    assert -0.03 * contest.a.cycles < low < 990 < high < 0.03 * contest.a.cycles


def test_a_law_that_both_sides_use_alike_cancels():
    contest = ab(CHAIN, doubting("ipu21", 4, laws={"gemm_f16": 0.9}), pins={"up.grid": "4x1x1"})
    assert contest.delta_cycles < 0
    assert contest.delta_interval == (contest.delta_cycles,) * 2


def test_the_ends_of_the_interval_are_the_differences_on_machines_that_are_that_wrong():
    """Both sides make the same calls, and B makes more of them."""
    text = "dim L = 1\ninput x: f16[64, 32]\nparam w: f16[32, 32]\nrepeat i in L { x = x @ w }\noutput x"
    contest = ab(text, doubting("ipu21", 1, laws={"gemm_f16": (-0.25, 0.5)}), {"L": 2}, {"L": 5})
    ends, work = [], tw.load_machine().laws["gemm_f16"].work
    for factor in (0.75, 1.5):
        wrong = tw.load_machine("ipu21", 1, {"laws.gemm_f16.work": f"{factor} * ({work})"})
        a, b = (tw.compile(p.graph, wrong, recipe=p.recipe, effort=0) for p in contest.pair[:2])
        ends.append(tw.run(b, timing_only=True).cycles - tw.run(a, timing_only=True).cycles)
    assert ends[0] < ends[1] - 100
    assert contest.delta_interval == pytest.approx(ends, abs=2)


@pytest.mark.parametrize(
    ("sides", "pins"),
    [
        (({"c.method": "cannon-overlap"}, {"c.method": "summa-overlap"}), {"c.grid": "all"}),
        (({"c.grid": "4x4"}, {"c.grid": "3x3"}), {"c.method": "cannon"}),
    ],
    ids=["two algorithms with the same calls", "one algorithm on two grids"],
)
def test_each_side_carries_its_own_error_of_a_law_that_they_share(sides, pins):
    contest = ab(PRODUCT, doubting("wse2", "4x4", laws={"gemm": 0.1}), *sides, pins=pins)
    runs = zip(contest.pair, (contest.a, contest.b), strict=False)
    work = [
        exposure_of(p.built.low, run.profile, run.counted).on_path[ErrorSource("work", "gemm", "derived")]
        for p, run in runs
    ]
    reach = 0.1 * math.hypot(*work)
    assert contest.delta_interval == pytest.approx((contest.delta_cycles - reach, contest.delta_cycles + reach), abs=2)


def test_a_fused_kernel_that_nobody_measured_carries_its_own_error():
    text = "input x: f16[64, 96]\ninput b: f16[64, 96]\ns = x * b\ny = relu(s)\noutput y"
    contest = ab(text, doubting("ipu21", 1, fused=0.5))
    work = contest.b.cycles - tw.load_machine().laws["mul_f16"].launch - tw.load_machine().call_cycles
    assert contest.delta_interval[1] - contest.delta_cycles >= 0.5 * work


@pytest.mark.parametrize(("block", "silicon", "called"), [(24, -136_140, True), (12, -13_497, False)])
def test_summa_against_cannon_holds_the_wafers_difference(block, silicon, called):
    """The wafer ran 360 passes of these blocks, and this runs 36."""
    sides = {"c.method": "cannon-overlap"}, {"c.method": "summa-overlap"}
    contest = ab(PRODUCT, tw.load_machine("wse3", "36x36"), *sides, {"N": 36 * block}, pins={"c.grid": "all"})
    assert contest.delta_cycles == pytest.approx(silicon / 10, abs=0.01 * contest.a.cycles)
    assert contest.delta_interval[0] < silicon / 10 < contest.delta_interval[1]
    assert contest.too_close_to_call is not called


def fused_bias(machine):
    pins = {"c.phases": 2, "partials": "bf16"} | {f"{name}.memory": "dram" for name in ("a", "b", "bias", "y")}
    sides = {"fusion": "off", "c.memory": "dram"}, {"fusion": "force"}
    graph = tw.load(LINEAR, {"M": 576, "K": 1024, "N": 3072})
    return tw.ab(graph, machine, *sides, pins=pins, effort=0, timing_only=True)


def test_a_fused_bias_is_called_and_the_interval_holds_the_cards_gain():
    low, high = fused_bias(tw.load_machine("wormhole", "8x8")).delta_interval
    assert low < -47_550 < high < 0


def test_nothing_is_called_on_a_machine_that_nobody_measured():
    contest = fused_bias(msgspec.structs.replace(tw.load_machine("blackhole", "8x8"), fidelity=Fidelity()))
    assert contest.delta_cycles < -0.1 * contest.a.cycles
    assert (contest.delta_interval, contest.seconds_interval, contest.too_close_to_call) == (None, None, True)
    assert contest.unmeasured[0] == "transfers" and "unknown" in repr(contest)


@pytest.mark.parametrize(
    ("text", "machine", "sides", "name"),
    [
        ("input q: f16[2, 64, 16]\no = attention(q, q, q)", "ipu21", ("o.method=plain", "o.method=flash"), "kernel"),
        (
            "input x: f16[1, 4, 8, 8]\nparam w: f16[8, 4, 3, 3]\no = conv(x, w)",
            "ipu21",
            ("o.method=direct", "o.method=im2col"),
            "kernel",
        ),
        ("input x: f32[2048]\no, i = topk(x, k=8)", "ipu21", ("o.select=scan", "o.select=heap"), "law select"),
        ("input a: f32[32, 32]\no = a @ a", "wse3", ("o.method=cannon", "o.method=summa"), "law gemm"),
        ("input a: bf16[64, 64]\no = a @ a", "ipu21", ("o.grid=1x1x1", "o.grid=4x1x1"), "kernel gemm"),
    ],
    ids=["attention", "convolution", "an assumed law", "another type's law", "a type that is only stored"],
)
def test_the_command_names_what_was_never_measured_and_calls_nothing(cli, tmp_path, text, machine, sides, name):
    (tmp_path / "m.tw").write_text(text + "\noutput o")
    command = ["ab", tmp_path / "m.tw", "--machine", machine, "--tiles=4", "--effort=0", "--timing-only"]
    command += ["--a", sides[0], "--b", sides[1]]
    diff, said = cli(*command, "--json").json, " ".join(cli(*command).out.split())
    assert (diff["delta_interval"], diff["margin_cycles"], diff["too_close_to_call"]) == (None, None, True)
    assert name in diff["unmeasured"][0]["name"]
    assert f"is unknown. Never measured: {diff['unmeasured'][0]['name']}" in said and "enough to call" not in said


def test_an_unmeasured_part_that_is_the_same_or_small_leaves_the_verdict():
    text = "input q: f16[2, 64, 16]\ninput x: f16[1024, 32]\nparam w: f16[32, 32]\n"
    text += "o = attention(q, q, q)\nup = x @ w\noutput o, up"
    same = ab(text, tw.load_machine("ipu21", 4), {"up.grid": "1x1x1"}, {"up.grid": "4x1x1"})
    assert same.too_close_to_call is False and not any("kernel" in name for name in same.unmeasured)
    text = "input x: f16[4096, 32]\nparam w: f16[32, 32]\ninput z: f16[48, 8]\n"
    text += "up = x @ w\nr = cumsum(z, axis=1)\noutput up, r"
    small = ab(text, tw.load_machine("ipu21", 8), {"tiles": 1}, {"tiles": 8})
    assert small.too_close_to_call is False and "the law cumsum" in small.unmeasured


def test_a_difference_that_is_mostly_unmeasured_is_not_called_however_little_of_the_run_it_is():
    text = "dim R = 6\ninput x: f16[4096, 32]\nparam w: f16[32, 32]\ninput z: f16[R, 16]\n"
    contest = ab(text + "up = x @ w\nr = cumsum(z, axis=1)\noutput up, r", tw.load_machine("ipu21", 1), b={"R": 24})
    assert 0 < contest.delta_cycles < 0.05 * contest.a.cycles
    assert (contest.delta_interval, contest.unmeasured) == (None, ["the law cumsum"])


def test_an_unmeasured_call_counts_where_a_transfer_hides_it():
    slow = doubting("wse2", "4x4", {"fabric.bytes_per_cycle": 0.01})
    slow = msgspec.structs.replace(slow, fidelity=Fidelity(fabric=0.01, assumed=0))
    contest = ab(PRODUCT, slow, {"c.method": "cannon-overlap"}, {"c.method": "summa-overlap"}, pins={"c.grid": "all"})
    on_path = exposure_of(contest.pair.a.built.low, contest.a.profile, {}).on_path[
        ErrorSource("work", "gemm", "derived")
    ]
    [gemm] = [part for part in contest.judgement.unmeasured if part.name == "the law gemm"]
    assert gemm.cycles > 4 * on_path


def test_the_pins_of_both_sides_are_put_to_no_other_plan(cli, tmp_path):
    """Left to itself the search would try `blocked`, which has no grid called `all`."""
    (tmp_path / "m.tw").write_text(PRODUCT)
    command = ["ab", tmp_path / "m.tw", "--machine=wse3", "--tiles=4x4", "--timing-only", "--pin=c.grid=all"]
    command += ["--a=c.method=cannon-overlap", "--b=c.method=summa-overlap"]
    diff = cli(*command, "--json").json
    assert diff["auto"] is None and [each["key"] for each in diff["decisions"]] == ["c.method"]
    assert "B holds A's other decisions" in cli(*command).out


def test_a_third_plan_that_fails_is_done_without(monkeypatch):
    def refusing(graph, machine, constraints, *rest):
        if "auto" in constraints.pins.values():
            raise tw.Error("no such plan")
        return compile_graph(graph, machine, constraints, *rest)

    monkeypatch.setattr("tilewright.studies.ab.compile_graph", refusing)
    contest = ab(CHAIN, tw.load_machine("ipu21", 4))
    assert contest.pair.auto is None and contest.delta_cycles < 0


@pytest.mark.broad
def test_two_methods_on_a_wafer_hold_the_wafers_difference():
    sides = {"c.method": "cannon-overlap"}, {"c.method": "summa-overlap"}
    contest = ab(PRODUCT, tw.load_machine("wse3", "360x360"), *sides, {"N": 8640}, pins={"c.grid": "all"}, effort=1)
    assert contest.delta_interval[0] < -136_140 < contest.delta_interval[1] < 0


def test_a_transfer_that_was_hidden_can_come_onto_the_critical_path():
    text = "input a: f32[32, 32]\ninput b: f32[32, 32]\nc = a @ b\noutput c"
    pins, slow = {"c.method": "cannon-overlap", "c.grid": "all"}, {"fabric.bytes_per_cycle": 0.25}
    program = tw.compile(tw.parse(text), tw.load_machine("wse2", "4x4", slow), pins, effort=0)
    exposure = exposure_of(program.built.low, tw.run(program, timing_only=True).profile, {})
    slower = tw.load_machine("wse2", "4x4", {"fabric.bytes_per_cycle": 0.25 / 4})
    truth = tw.run(tw.compile(program.graph, slower, recipe=program.recipe, effort=0), timing_only=True).cycles
    assert exposure.retime({TRANSFERS: 4}) == truth - exposure.cycles > 3 * exposure.on_path[TRANSFERS] + 1000


@pytest.mark.parametrize(("name", "tiles"), [("ipu21", 4), ("wse2", "2x2")])
def test_the_sources_add_up_to_the_run_even_where_the_data_decides_the_work(name, tiles):
    graph = tw.parse("input x: f32[512]\ny, i = topk(x * x, k=8)\noutput y, i")
    program = tw.compile(graph, tw.load_machine(name, tiles), {"y.select": "insertion"}, effort=0)
    result = tw.run(program, {"x": np.arange(512.0)})
    exposure = exposure_of(program.built.low, result.profile, result.counted)
    assert result.cycles > 1.5 * tw.run(program, timing_only=True).cycles
    assert sum(cycles for cycles in exposure.on_path.values() if cycles > 0) == pytest.approx(result.cycles)
    assert exposure.retime({}) == 0
    select = ErrorSource("work", "select", program.built.low.machine.laws["select"].basis)
    assert exposure.retime({select: 1.1}) == pytest.approx(0.1 * exposure.on_path[select], rel=0.05)


def test_a_sync_and_the_rate_of_transfers_are_wrong_apart():
    sides = {"up.grid": "4x1x1"}, {"up.grid": "2x1x2"}
    contest = ab(LAYER, doubting("ipu21", 4, sync=0.5), *sides, pins={"fusion": "force"})
    a, b = (sum(s.kind == "move" for s in result.profile.manifest.steps) for result in (contest.a, contest.b))
    reach = abs(b - a) * tw.load_machine().fabric.sync_cycles // 2
    assert reach and contest.delta_interval == (contest.delta_cycles - reach, contest.delta_cycles + reach)


def test_the_verdict_is_the_same_from_either_side_and_follows_the_stated_errors():
    one, many, dims = {"up.grid": "1x1x1"}, {"up.grid": "16x1x1"}, {"N": 1024}
    machine = tw.load_machine("ipu21", 16)
    there, back, same = (ab(LAYER, machine, *sides, dims) for sides in ((one, many), (many, one), (one, one)))
    assert there.too_close_to_call is False
    assert there.delta_interval == tuple(-end for end in reversed(back.delta_interval))
    assert (same.delta_interval, same.too_close_to_call) == ((0, 0), True)
    assert ab(LAYER, doubting("ipu21", 16, measured=2), one, many, dims).too_close_to_call is True


def test_a_released_machine_file_gives_an_interval_and_one_with_no_fidelity_none():
    machine = tw.load_machine(SAMPLES / "v1-machine.toml", 4)
    stated = msgspec.structs.replace(machine, fidelity=Fidelity(measured=0.07, derived=0.07, assumed=0.36, fabric=0.23))
    contest = ab(CHAIN, stated, timing_only=False, check=True)
    assert contest.delta_interval[0] < contest.delta_cycles < contest.delta_interval[1] < 0
    assert contest.a.check.passed and np.array_equal(contest.a.outputs["y"], contest.b.outputs["y"])
    unknown = ab(CHAIN, msgspec.structs.replace(machine, fidelity=None))
    assert (unknown.delta_interval, unknown.too_close_to_call) == (None, None)


def test_an_older_file_keeps_the_errors_that_it_states(tmp_path):
    table = "[fidelity]\nmeasured = 0.07\nderived = 0.1\nassumed = 0.36\nfabric = 0.23\n"
    table += "launch = 0.05\nsync = 0.13\nschedule = 0.13\n"
    text = (SAMPLES / "v1-machine.toml").read_text().replace("[laws.gemm]\n", "[laws.gemm]\nerror = 0.02\n")
    (tmp_path / "old.toml").write_text(f"{text}\n{table}")
    contest = ab(LAYER, tw.load_machine(tmp_path / "old.toml", 4), {"up.grid": "1x1x1"}, {"up.grid": "4x1x1"})
    assert contest.too_close_to_call is False and contest.unmeasured == []
    assert {round(d.error.high, 6) for d in contest.judgement.doubts if d.source[:2] == ("work", "gemm")} == {0.02}


@pytest.mark.parametrize("error", ["-0.1", "11", "nan", "[0.1, 0.2]", "[-2, 1]", "[0]", '"wide"'])
def test_an_error_that_is_no_range_is_refused(error):
    with pytest.raises(tw.Error, match="fidelity"):
        tw.load_machine("ipu21", settings={"fidelity.fabric": error})


def test_the_turning_error_is_the_one_that_cancels_the_difference():
    contest = ab(LAYER, tw.load_machine("ipu21", 4), {"up.grid": "1x1x1"}, {"up.grid": "2x1x2"})
    [doubt] = [doubt for doubt in contest.judgement.doubts if doubt.source == SYNCS]
    fabric = tw.load_machine().fabric
    slow = {"fabric.sync_cycles": round(fabric.sync_cycles * (1 + doubt.turning_error(contest.delta_cycles)))}
    programs = (tw.compile(p.graph, tw.load_machine("ipu21", 4, slow), recipe=p.recipe) for p in contest.pair[:2])
    a, b = (tw.run(program, timing_only=True).cycles for program in programs)
    assert abs(b - a) <= 2 < abs(contest.delta_cycles)


def test_the_command_gives_the_interval_and_what_it_rests_on(cli, tmp_path):
    (tmp_path / "m.tw").write_text(LAYER)
    command = ["ab", tmp_path / "m.tw", "--tiles=4", "--effort=0", "--timing-only", "-o", tmp_path / "m"]
    command += ["--a=up.grid=4x1x1", "--b=up.grid=2x1x2"]
    diff, text = cli(*command, "--json").json, " ".join(cli(*command, "--verbose").out.split())
    low, high = diff["delta_interval"]
    assert diff["too_close_to_call"] == (low <= 0 <= high) == (abs(diff["delta_cycles"]) <= diff["margin_cycles"])
    assert f"B - A lies between {low:+,} and {high:+,} cycles. Most in doubt: " in text
    laws = [row["cycles"] for row in diff["rests_on"] if row["source"] not in ("saving", "schedule")]
    assert sum(laws) == pytest.approx(diff["delta_cycles"], abs=len(laws))


@pytest.mark.parametrize("sides", [{"a": "fusion=off"}, {"b": {"up.grid": "9x9x9"}}, {"b": {"nothing": 1}}])
def test_wrong_sides_are_errors(sides):
    with pytest.raises(tw.Error):
        ab(LAYER, tw.load_machine("ipu21", 4), **sides)
