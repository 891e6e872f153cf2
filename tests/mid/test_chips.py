"""A model over several chips: its cuts, its collectives, their time, and their values."""

import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.frontend.graph.ir import walk
from tilewright.low.program import LinkExchange, Loop
from tilewright.machine.chips import Carriage
from tilewright.mid.chips.partition import Cutter
from tilewright.mid.cost.links import everyone, relayed
from tilewright.mid.emit.constraints import Constraints
from tilewright.runtime.profile.summary import summarise
from tilewright.studies.validate import validation
from tilewright.studies.validate.collectives import plan_collective
from tilewright.studies.validate.measurements import read_measurements

PRODUCT = "input x: bf16[32, 256]\nparam w: bf16[256, 128]\ny = x @ w\nz = gelu(y)\noutput z"
SMALL_PRODUCT = "input x: f32[8, 64]\nparam w: f32[64, 32]\ny = x @ w\nz = relu(y)\noutput z"
LINKS = {"chips.bytes_per_cycle": 8, "chips.hop_cycles": 100, "chips.topology": "ring"}
MLP = """dim T = 64, D = 128, H = 256
input x: bf16[T, D]
param up: bf16[D, H]
param down: bf16[H, D]
h = gelu(x @ up)
d = h @ down
y = d + x
output y"""
SMALL_LLAMA = {"L": 2, "D": 128, "H": 256, "V": 256, "HEADS": 8, "KV_HEADS": 4, "S": 32}
USUAL = {"q.chips": "axis1", "mixed.chips": "axis0", "out.chips": "sum", "up.chips": "axis1", "down.chips": "sum"}
SMALL_MOE = {"T": 64, "D": 64, "H": 128, "CAPACITY": 32}
BY_EXPERTS = {"hidden.chips": "axis0", "answers.chips": "axis0"}


def chips(count, topology="ring", settings=None):
    return tw.load_machine("wormhole", "2x2", {"chips.topology": topology, **(settings or {})}, chips=count)


def collectives(graph):
    return [node.result.name for node in walk(graph.nodes) if node.family == "collective"]


def summed(machine, after="whole", **pins):
    return tw.compile(tw.parse(PRODUCT), machine, {"y.chips": "sum", "z.chips": after, **pins}, effort=0)


def test_the_built_in_systems_are_wormholes():
    wormhole, t3k = tw.load_machine("wormhole"), tw.load_machine("t3k")
    assert (wormhole.chip_count, tw.load_machine("n300").chip_count, t3k.chip_count) == (1, 2, 8)
    assert (t3k.laws, t3k.tile_count, t3k.chips.hop_cycles) == (wormhole.laws, 64, wormhole.chips.hop_cycles)


def test_a_machine_without_links_has_one_chip():
    assert tw.load_machine("ipu21", chips=1).chip_count == 1
    with pytest.raises(tw.Error, match="no links between chips"):
        tw.load_machine("ipu21", chips=2)


def test_links_carry_what_their_routes_bring():
    line, ring = (chips(4, topology).chips for topology in ("line", "ring"))
    assert line.loads(everyone(line, "all_gather", 10, "line")).tolist() == [[10, 20, 30, 0], [0, 30, 20, 10]]
    assert line.loads(everyone(line, "all_to_all", 10, "line")).tolist() == [[30, 40, 30, 0], [0, 30, 40, 30]]
    assert ring.loads(everyone(ring, "all_gather", 10, "ring")).tolist() == [[20] * 4, [10] * 4]
    assert (3 * line.loads(relayed(line, 10, "line"))).tolist() == [[30, 20, 10, 0], [0, 10, 20, 30]]
    far = Carriage("all_to_all", ((0, 3),), 1 << 20)
    assert line.cycles(far) >= (1 << 20) / line.bytes_per_cycle + 3 * line.hop_cycles


@pytest.mark.parametrize("count", [2, 8])
def test_the_search_cuts_a_block_by_heads_and_columns_and_then_by_k(examples, count):
    shared = Cutter(tw.load(examples / "llama-serving.tw"), tw.load_machine("t3k", chips=count), Constraints()).cut()
    chosen = {decision.key.removesuffix(".chips"): decision.chosen for decision in shared.choice.decisions}
    assert (chosen["qkv"], chosen["keys"], chosen["mixed"]) == ("axis1:4096+1024+1024", "axis2", "axis1")
    assert (chosen["gate"], chosen["up"], chosen["down"]) == ("axis1", "axis1", "sum")
    assert count == 2 or collectives(shared.graph) == ["out.all_reduce", "down.all_reduce"]


def timed(graph, machine, pins=None):
    return tw.run(tw.compile(graph, machine, pins, effort=0), timing_only=True).cycles


def test_a_cut_whose_plan_belies_its_rough_price_is_replaced(examples):
    graph = tw.load(examples / "minilm-mlp.tw", {"T": 8, "D": 768, "H": 3072})
    machine = tw.load_machine("ipu21", 256, LINKS | {"chips.bytes_per_cycle": 20, "chips.hop_cycles": 700}, chips=8)
    first = {decision.key: decision.chosen for decision in Cutter(graph, machine, Constraints()).cut().choice.decisions}
    assert timed(graph, machine) < 0.8 * timed(graph, machine, first)


@pytest.mark.parametrize(("dims", "count"), [({}, 8), ({"T": 1, "D": 512, "H": 2048}, 2)])
def test_more_chips_do_not_lose_to_one(dims, count):
    graph = tw.parse(MLP, dims)
    assert timed(graph, tw.load_machine("t3k", chips=count)) <= timed(graph, tw.load_machine("t3k", chips=1))


def test_each_cut_of_an_ab_is_the_plan_that_its_pin_gives():
    graph, sides = tw.parse(MLP), ({"h.chips": "axis0"}, {"d.chips": "sum"})
    contest = tw.ab(graph, chips(2), a=sides[0], b=sides[1], timing_only=True, effort=0)
    assert [contest.a.cycles, contest.b.cycles] == [timed(graph, chips(2), pins) for pins in sides]


def test_one_chip_holds_any_cut_and_chips_that_share_nothing_are_named():
    graph = tw.parse(MLP)
    pins = {"d.chips": "sum", "d.all_reduce.memory": "dram", "h.all_to_all0.algorithm": "line"}
    assert timed(graph, chips(1), pins) == timed(graph, chips(1))
    with pytest.raises(tw.Error, match="no way to share"):
        timed(graph, chips(1), {"d.chips": "banana"})
    with pytest.raises(tw.Error, match="there is no decision"):
        timed(graph, chips(1), {"e.chips": "sum"})
    notices = [tw.compile(graph, chips(count), effort=0).notices for count in (2, 5)]
    assert notices[0] == [] and "each of the 5 chips does all the work" in notices[1][0]


def test_a_pin_of_a_weight_cuts_the_product_that_reads_it():
    shared = Cutter(tw.parse(PRODUCT), chips(2), Constraints({"w.chips": "axis0"})).cut()
    assert shared.sources.keys() == {"x", "w"} and len(collectives(shared.graph)) == 1


def test_slow_links_leave_the_weights_whole_unless_a_chip_has_no_room():
    text = "input x: bf16[32, 4096]\nparam w: bf16[8, 4096, 4096]\nrepeat i in 8 { x = softmax(x @ w[i]) }\noutput x"
    slow = {"chips.bytes_per_cycle": 0.001}
    roomy, tight = (chips(2, settings=slow | {"dram.bank_bytes": size}) for size in (1 << 30, 1 << 24))
    assert collectives(Cutter(tw.parse(text), roomy, Constraints()).cut().graph) == []
    assert Cutter(tw.parse(text), tight, Constraints()).cut().sources["w"][1] != "whole"


@pytest.mark.parametrize(
    ("count", "after", "op", "algorithm"),
    [
        (2, "whole", "all_reduce", "line"),
        (4, "whole", "all_reduce", "ring"),
        (4, "whole", "all_reduce", "gathered"),
        (4, "axis1", "reduce_scatter", "line"),
        (4, "axis0", "reduce_scatter", "direct"),
    ],
)
def test_every_algorithm_adds_up_the_chips_terms(count, after, op, algorithm):
    program = summed(chips(count), after, **{f"y.{op}.algorithm": algorithm})
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    np.testing.assert_allclose(result.outputs["z"], tw.evaluate(program.graph)["z"], atol=0.05, rtol=0.03)


def test_a_sum_that_crowds_sram_goes_in_passes():
    text = "input x: f32[160, 8]\nparam w: f32[8, 384]\ny = x @ w\noutput y"
    machine = chips(4, settings={"sram_bytes": 102400 + 100_000})
    program = tw.compile(tw.parse(text), machine, {"y.chips": "sum", "y.all_reduce.algorithm": "ring"}, effort=0)
    assert any(label.passes > 1 for label in program.built.low.labels if label.name.startswith("link"))
    assert tw.run(program, check=True).check.passed


def test_terms_of_f16_do_not_overflow_where_their_sum_does_not():
    graph = tw.parse("input x: f16[1, 2]\nparam w: f16[2, 4]\ny = x @ w\noutput y")
    data = {"x": np.array([[300.0, -300.0]]), "w": np.array([[300.0] * 4, [299.0] * 4])}
    assert (tw.run(tw.compile(graph, chips(2), {"y.chips": "sum"}, effort=0), data).outputs["y"] == 300).all()


@pytest.mark.parametrize(
    ("made", "wanted", "op"),
    [
        ("axis1", "axis1", "y.all_gather"),
        ("axis1", "axis0", "y.all_to_all0"),
        ("sum", "whole", "y.all_reduce"),
        ("whole", "sum", "y.own_part1"),
    ],
)
def test_block_floats_cross_the_links_and_their_terms_are_plain(made, wanted, op):
    graph = tw.parse("input x: bfp8[64, 64]\nparam w: bfp8[64, 64]\ny = x @ w\nz = y @ w\noutput z")
    program = tw.compile(graph, chips(2), {"y.chips": made, "z.chips": wanted}, effort=0)
    result = tw.run(program, check=True)
    assert result.check.passed and collectives(program.partition.graph)[0] == op
    if "sum" not in (made, wanted):
        np.testing.assert_array_equal(result.outputs["z"], tw.run(tw.compile(graph, chips(1), effort=0)).outputs["z"])


@pytest.mark.parametrize(("name", "tiles"), [("ipu21", 6), ("wse2", "3x2"), ("wse2", "1x1")])
@pytest.mark.parametrize("algorithm", ["ring", "direct"])
def test_any_machine_can_be_given_links(name, tiles, algorithm):
    def run(rate):
        machine = tw.load_machine(name, tiles, LINKS | {"chips.bytes_per_cycle": rate}, chips=4)
        pins = {"y.chips": "sum", "z.chips": "whole", "y.all_reduce.algorithm": algorithm}
        program = tw.compile(tw.parse(SMALL_PRODUCT), machine, pins, effort=0)
        result = tw.run(program, check=True)
        assert result.check.passed and abs(program.estimate / result.cycles - 1) < 0.1
        return result

    slow, slower = run(1 / 8), run(1 / 16)
    parts = 2 + {"ring": 2, "direct": 3}[algorithm]  # on the busiest link: to gather, and before that to sum
    assert slower.cycles - slow.cycles == pytest.approx(8 * parts * (8 * 32 * 4 // 4), abs=8)
    summary = summarise(slower.profile)
    assert max(link["load"] for link in summary["chip_links"]) <= 1
    assert summary["basis"]["assumed"] >= summary["link_wait"] > 0


def test_weights_that_one_ipu_cannot_hold_are_cut_over_several():
    graph = tw.parse("input x: f16[4, 1024]\nparam w: f16[1024, 1024]\ny = softmax(x @ w)\noutput y")
    slow = LINKS | {"chips.bytes_per_cycle": 0.001}
    with pytest.raises(tw.Error, match="does not fit"):
        tw.compile(graph, tw.load_machine("ipu21", 2), effort=0)
    assert tw.compile(graph, tw.load_machine("ipu21", 2, slow, chips=4), effort=0).recipe["w.chips"] != "whole"


def test_clipped_values_are_counted_once_however_they_are_shared():
    graph = tw.parse("input x: f16[8, 16]\nparam w: f8[16, 16]\nnarrow = cast(x, f8)\ny = narrow @ w\noutput y")
    data = {"x": np.eye(8, 16) * 1000, "w": np.eye(16)}
    for share in ("whole", "axis0"):
        program = tw.compile(graph, tw.load_machine("ipu21", 2, LINKS, chips=2), {"narrow.chips": share}, effort=0)
        assert tw.run(program, data).profile.manifest.clipped == {"narrow": 8}


def test_the_clips_of_a_constant_that_is_shared_in_two_ways_are_counted():
    graph = tw.parse(
        "input x: f8[16, 16]\nparam w: f16[16, 16]\nnarrow = cast(w, f8)\n"
        "y = x @ narrow\nz = transpose(x) @ narrow\noutput y, z"
    )
    program = tw.compile(
        graph, tw.load_machine("ipu21", 2, LINKS, chips=2), {"y.chips": "axis1", "z.chips": "sum"}, effort=0
    )
    assert tw.run(program, {"x": np.eye(16), "w": np.eye(16) * 1000}).profile.manifest.clipped == {"narrow": 16}


def without_a_pair(steps, which, count):
    """Drops the last transfer between two chips from the link step with this number."""
    for step in steps:
        if isinstance(step, Loop):
            step = replace(step, body=tuple(without_a_pair(step.body, which, count)))
        elif isinstance(step, LinkExchange) and step.parts and next(count) == which:
            first, *others = step.parts
            lost = [pair for pair in first.pairs if pair[0] != pair[1]][-1]
            step = replace(step, parts=(first._replace(pairs=tuple(p for p in first.pairs if p != lost)), *others))
        yield step


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("name", ["wormhole", "ipu21"])
def test_dropping_a_transfer_over_a_link_is_caught(name, which):
    program = summed(tw.load_machine(name, 4, LINKS, chips=4), **{"y.all_reduce.algorithm": "ring"})
    low = replace(program.built.low, steps=tuple(without_a_pair(program.built.low.steps, which, iter(range(99)))))
    check = tw.run(replace(program, built=replace(program.built, low=low)), check=True).check
    assert not check.passed and ("y.all_reduce" if which < 2 else "`z`") in check.failures[0]


def test_the_check_catches_shares_that_are_not_the_models():
    program = summed(chips(2), "axis1")
    wrong = replace(program.partition, outputs={"z": program.partition.outputs["z"]._replace(runs=(64, 64))})
    assert "do not add up" in tw.run(replace(program, partition=wrong), check=True).check.failures[0]


def test_a_recipe_replays_the_cuts_and_suits_other_counts():
    program = summed(chips(4), "axis1")
    again = tw.compile(program.graph, chips(4), recipe=program.recipe, effort=0)
    assert again.built.fingerprint == program.built.fingerprint and again.replanned == []
    for count in (1, 3):
        assert "y.chips=sum" in tw.compile(program.graph, chips(count), recipe=program.recipe, effort=0).replanned


@pytest.mark.parametrize(
    ("count", "pins", "message"),
    [
        (3, {"y.chips": "axis1"}, "3 chips cannot make it so"),
        (2, {"y.chips": "ring-sum"}, "`kernels=custom`"),
        (2, {"nothing.chips": "sum"}, "there is no decision"),
        (2, {"y.chips": "sum", "z.chips": "whole", "y.all_reduce.algorithm": "ring"}, "not joined in a ring"),
        (2, {"y.chips": "sum", "z.chips": "whole", "y.all_reduce.overlap": "product"}, "only `kernels=custom`"),
    ],
)
def test_a_pin_that_cannot_hold_says_why(count, pins, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(tw.parse(PRODUCT), chips(count), pins, effort=0)


def test_a_fused_collective_saves_a_program_and_hides_its_meeting_and_changes_no_bit():
    machine, asked = chips(4), {"kernels": "custom", "y.all_reduce.algorithm": "ring"}
    pins = asked | {"y.chips": "sum", "z.chips": "whole", "y.all_reduce.overlap": "off"}
    apart = tw.compile(tw.parse(PRODUCT.replace("256", "8192")), machine, pins, effort=0)
    fused = tw.compile(apart.graph, machine, {"y.all_reduce.overlap": "product"}, recipe=apart.recipe, effort=0)
    slow, fast = (tw.run(program, check=True) for program in (apart, fused))
    assert fast.check.passed and np.array_equal(slow.outputs["z"], fast.outputs["z"])
    assert fast.cycles < slow.cycles - machine.chips.cycles(Carriage("reduce_scatter"))
    assert abs(fused.estimate / fast.cycles - 1) < 0.1


@pytest.mark.parametrize(
    ("count", "dtype", "weights"),
    [
        (2, "f16", "param w: f16[128, 64]"),
        (3, "bf16", "param w: bfp8[96, 96]"),
        (4, "bf16", "param stored: bfp4[64, 128]\nw = transpose(stored)"),
    ],
)
def test_a_sum_round_the_ring_is_the_product(count, dtype, weights):
    graph = tw.parse(f"{weights}\ninput x: {dtype}[32, len(w)]\ny = x @ w\nz = gelu(y)\noutput z")
    program = tw.compile(graph, chips(count), {"kernels": "custom", "y.chips": "ring-sum"}, effort=0)
    result = tw.run(program, check=True)
    assert result.check.passed and len(collectives(program.partition.graph)) == count - 1
    np.testing.assert_allclose(result.outputs["z"], tw.evaluate(graph)["z"], atol=0.05, rtol=0.03)
    assert tw.compile(graph, chips(count), recipe=program.recipe).built.fingerprint == program.built.fingerprint


@pytest.mark.parametrize(("rows", "found"), [(32, "sum"), (2048, "ring-sum")])
def test_the_links_carry_one_block_beside_the_next_where_that_pays(rows, found):
    graph = tw.parse(f"input x: bf16[{rows}, 14336]\nparam w: bfp8[14336, 4096]\ny = x @ w\nz = softmax(y)\noutput z")
    machine, pins = tw.load_machine("t3k", chips=4), {"kernels": "custom", "w.chips": "axis0", "z.chips": "whole"}
    assert Cutter(graph, machine, Constraints(pins)).cut().choice.ways[graph.nodes[2].result].round_the_ring == (
        rows > 32
    )
    programs = {way: tw.compile(graph, machine, pins | {"y.chips": way}, effort=0) for way in ("sum", "ring-sum")}
    cycles = {way: tw.run(program, timing_only=True).cycles for way, program in programs.items()}
    assert cycles[found] < 0.95 * max(cycles.values())


def tokens(graph, machine, pins, count=6):
    session, token, found = tw.Session(tw.compile(graph, machine, pins, effort=0)), 5, []
    for position in range(count):
        result = session.run({"tokens": np.array([token]), "position": np.array(position)}, check=position == 1)
        assert result.check is None or result.check.passed
        found.append(token := int(result.outputs["logits"].argmax()))
    return found, session.state["keys"]


@pytest.mark.broad
def test_a_small_llama_gives_the_tokens_of_one_chip(examples):
    graph = tw.load(examples / "llama.tw", SMALL_LLAMA | {"TABLES": 2})
    expected, keys = tokens(graph, chips(1), {})
    assert len(set(expected)) > 1
    for count, pins in ((2, USUAL), (4, USUAL)):
        found, own = tokens(graph, chips(count), pins)
        assert found == expected
        np.testing.assert_allclose(own, keys, atol=0.02)


@pytest.mark.parametrize("count", [2, 4])
def test_experts_on_their_own_chips_give_the_bits_of_one_chip(examples, count):
    graph = tw.load(examples / "moe.tw", SMALL_MOE)
    one, several = (tw.compile(graph, chips(n), pins, effort=0) for n, pins in ((1, {}), (count, BY_EXPERTS)))
    result = tw.run(several, check=True)
    assert result.check.passed and several.recipe["w1.chips"] == "axis0"
    np.testing.assert_array_equal(result.outputs["y"], tw.run(one).outputs["y"])


@pytest.mark.parametrize("axis", ["axis0", "axis1"])
def test_users_at_their_own_positions_are_cut_by_batch_or_by_heads(axis):
    graph = tw.parse(
        "input q: bf16[2, 2, 1, 32]\ninput at: i32[2]\nstate cache: bf16[2, 2, 64, 32]\n"
        "cache = update_each(cache, q, at=[0, 0, at])\ny = attention(q, cache, cache, causal=true, offset=at)\noutput y"
    )
    program = tw.compile(graph, chips(2), {"cache.chips": axis, "y.chips": axis}, effort=0)
    data = {"q": np.random.default_rng(0).normal(size=(2, 2, 1, 32)), "at": np.array([3, 40])}
    assert tw.run(program, data, check=True).check.passed and collectives(program.partition.graph) == []


def test_the_links_of_a_mesh_can_be_measured():
    machine = tw.load_machine("wse2", "8x8", LINKS | {"chips.bytes_per_cycle": 1})
    program = plan_collective(machine, "all_gather", {"bytes": "65536", "chips": "2"}, {})
    assert 1 < tw.run(program, timing_only=True).cycles / 32768 < 1.1


def test_a_measurement_names_a_collective_on_any_count(tmp_path):
    rows = [f"{n},all_gather,bytes=1048576 chips={n},1,no" for n in (1, 2, 4, 8)]
    (file := tmp_path / "mine.csv").write_text("\n".join(["id,kernel,sizes,published,calibration", *rows]))
    one, *others = validation.validate("wormhole", read_measurements(file))
    assert "two chips or more" in one.reason
    for count, row in zip((2, 4, 8), others, strict=True):
        assert 1 < row.simulated / (1048576 * (count - 1) / count / 12.5) < 2.3


@pytest.mark.broad
def test_collectives_that_were_left_out_of_the_fit_match_the_t3000():
    rows = validation.validate("t3k", [point for point in validation.carried("t3k") if not point.calibration])
    errors = [abs(row.error) for row in rows]
    assert len(errors) > 100 and statistics.median(errors) < 0.06 and max(errors) < 0.25


def test_the_commands_show_and_vary_the_chips(cli):
    Path("m.tw").write_text(PRODUCT)
    model = ("m.tw", "--machine", "wormhole", "--tiles", "2x2", "--effort", 0)
    run = cli("run", *model, "--chips", 4, "--pin", "y.chips=sum", "-o", "m.twp", "--json").json
    assert run["chips"] == len(run["chip_loads"]) == 4 and 0 < run["link_wait"] < run["cycles"]
    links = cli("profile", "query", "m.twp", "chip-links", "--json").json["rows"]
    assert links == run["chip_links"] and len(links) == 6
    assert sum(link["bytes"] for link in links) == sum(chip["sent"] for chip in run["chip_loads"]) > 0
    assert cli("profile", "report", "m.twp", "-o", "m.html").status == 0 and "2 → 3" in Path("m.html").read_text(
        "utf-8"
    )
    diff = cli("ab", *model, "--a", "chips=1", "--b", "chips=2", "--json").json
    assert (diff["a"]["chips"], diff["b"]["chips"]) == (1, 2)
    assert "several chips cannot be exported" in cli("export", *model, "--chips", 2, "-o", "m.py").err
