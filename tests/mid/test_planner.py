"""What the planner promises: true prices, shared work, a bound, and the best area."""

import pytest
from random_graphs import random_case

import tilewright as tw
from tilewright.base.decisions import timed_rivals

LAYER = "param w{0}: f16[64, 64]\nparam b{0}: f16[64]\nh = gelu(h @ w{0} + b{0}) + h\n"
SUM = "input x: f32[64, 64]\ny = sum(x * x, axis=[0, 1])\noutput y"


def layers(count):
    return tw.parse("input x: f16[32, 64]\nh = x\n" + "".join(map(LAYER.format, range(count))) + "output h")


def assert_true_prices(program, machine, decisions):
    for decision in decisions:
        for option in decision.options:
            pinned = tw.compile(program.graph, machine, {decision.key: option.value}, recipe=program.recipe, effort=0)
            assert (pinned.recipe[decision.key], pinned.estimate) == (option.value, option.estimate), decision.key


@pytest.mark.broad
@pytest.mark.parametrize("seed", [*range(8), 70])
def test_a_pinned_option_costs_what_was_listed(seed):
    _, text, machine = random_case(seed)
    program = tw.compile(tw.parse(text), machine)
    assert_true_prices(program, machine, program.decisions)


def test_prices_that_equal_layers_share_are_true_of_each():
    machine = tw.load_machine("ipu21", 16)
    program = tw.compile(layers(5), machine, effort=0)
    assert_true_prices(program, machine, program.decisions[::3])


@pytest.mark.broad
def test_an_option_that_is_listed_in_a_long_chain_can_be_pinned():
    graph = tw.parse("input x: f16[64, 64]\nh = x\n" + "h = gelu(h)\n" * 200 + "output h")
    machine = tw.load_machine("ipu21", 8)
    decisions = [decision for decision in tw.compile(graph, machine, effort=0).decisions if decision.options[1:]]
    for decision in decisions[:: len(decisions) // 2]:
        value = decision.options[-1].value
        assert tw.compile(graph, machine, {decision.key: value}, effort=0).recipe[decision.key] == value


def test_more_equal_layers_draft_no_more_rows():
    def drafted(count):
        program = tw.compile(layers(count), tw.load_machine("ipu21", 64), effort=0)
        return program.planner.planner.selection.tables[0].workshop.drafted

    assert drafted(24) == drafted(6)


def test_a_small_model_keeps_to_a_corner_of_a_wafer():
    graph = tw.parse(SUM)
    small, whole = (tw.compile(graph, tw.load_machine("wse2", tiles)) for tiles in ("16x16", "128x128"))
    assert tw.run(whole, timing_only=True).cycles <= tw.run(small, timing_only=True).cycles
    assert whole.recipe["area"] != "128x128"


def test_a_plan_on_a_corner_gives_the_right_values():
    program = tw.compile(tw.parse(SUM), tw.load_machine("wse2", "5x4"), {"area": "3x2"})
    assert program.recipe["area"] == "3x2"
    assert tw.run(program, check=True).check.passed


@pytest.mark.parametrize(
    ("machine", "tiles", "area", "message"),
    [
        ("wse2", "4x4", "5x1", "at most 4x4"),
        ("wse2", "4x4", "big", "a width and a height"),
        ("ipu21", 4, "2x2", "no difference"),
    ],
)
def test_an_impossible_area_is_refused(machine, tiles, area, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(tw.parse(SUM), tw.load_machine(machine, tiles), {"area": area})


def test_more_tiles_do_not_slow_a_merge(examples):
    graph = tw.load(examples / "knn.tw")
    estimates = [tw.compile(graph, tw.load_machine("ipu21", tiles), effort=0).estimate for tiles in (512, 736, 1472)]
    assert estimates == sorted(estimates, reverse=True)


def test_partials_that_no_product_can_keep_are_refused():
    graph = tw.parse("input a: f16[1, 4096]\ninput b: f16[4096, 1]\ny = a @ b\noutput y")
    with pytest.raises(tw.Error, match="no product can keep its partial sums in bf16"):
        tw.compile(graph, tw.load_machine("ipu21", 4), {"partials": "bf16"})


def test_compile_says_how_good_the_plan_is_and_whether_rivals_were_timed(cli, examples):
    command = ("compile", examples / "matmul.tw", "--dim", "N=32", "--tiles", "8")
    quick, full = (cli(*command, "--json", "--effort", effort).json for effort in ("0", "1"))
    assert quick["timed_rivals"] == 0 < full["timed_rivals"]
    assert full["gap"] == pytest.approx(full["estimate"] / full["bound"] - 1)
    assert "no rival plan was timed" in cli(*command, "--effort", "0").out
    program = tw.compile(tw.load(examples / "matmul.tw", {"N": 32}), tw.load_machine("ipu21", 8))
    assert (program.bound, timed_rivals(program.decisions)) == (full["bound"], full["timed_rivals"])


def test_a_plan_that_fits_only_because_its_largest_shards_lie_apart_is_found(examples):
    graph, machine = tw.load(examples / "knn.tw", {"N": 2048, "D": 32, "K": 1024}), tw.load_machine("wse2", "4x4")
    by_hand = tw.compile(graph, machine, {"dist.select": "mergesort", "dist.merge": "chain"}, effort=0)
    assert tw.compile(graph, machine, effort=0).estimate <= by_hand.estimate


def test_a_wide_mesh_still_scatters_a_sum_whose_stages_are_pinned():
    graph, machine = tw.parse("input x: f32[64, 128]\ny = sum(x, axis=0)\noutput y"), tw.load_machine("wse2", "64x32")
    chosen = tw.compile(graph, machine, {"y.grid": "64x32", "y.stages": "8x8"}, effort=0).recipe
    assert (chosen["y.collective"], chosen["y.stages"]) == ("scatter", "8x8")
    free = tw.compile(graph, machine, {"y.grid": "64x32"}, effort=0)
    assert free.estimate <= tw.compile(graph, machine, recipe=chosen, effort=0).estimate


def test_sites_that_only_looked_alike_are_planned_again(monkeypatch):
    graph = tw.parse("input a: f32[64]\ninput b: f32[64]\nx = relu(a)\ny = exp(b)\noutput x, y")
    machine = tw.load_machine(tiles=2)
    right = tw.compile(graph, machine, effort=0)
    monkeypatch.setattr("tilewright.mid.planner.sites.Outline._likeness", lambda self, site: site.region.kind)
    with pytest.warns(RuntimeWarning, match="planning again"):
        program = tw.compile(graph, machine, effort=0)
    assert (program.estimate, program.recipe) == (right.estimate, right.recipe)
