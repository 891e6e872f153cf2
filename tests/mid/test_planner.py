"""What the planner promises: true prices, shared work, a bound, and the best area and placement."""

import itertools

import numpy as np
import pytest
from random_graphs import random_case

import tilewright as tw
from tilewright.base.decisions import timed_rivals
from tilewright.mid.emit.choices import Answers
from tilewright.mid.sites.facts import Facts
from tilewright.mid.sites.graph import SiteGraph

LAYER = "param w{0}: f16[64, 64]\nparam b{0}: f16[64]\nh = gelu(h @ w{0} + b{0}) + h\n"
PRODUCT = "input x: f16[48, 256]\nparam w: f16[256, 64]\ny = x @ w\noutput y"
SUM = "input x: f32[64, 64]\ny = sum(x * x, axis=[0, 1])\noutput y"


def layers(count):
    return tw.parse("input x: f16[32, 64]\nh = x\n" + "".join(map(LAYER.format, range(count))) + "output h")


def assert_true_prices(program, machine, decisions):
    for decision in decisions:
        for option in (option for option in decision.options if not option.doubt):
            pinned = tw.compile(program.graph, machine, {decision.key: option.value}, recipe=program.recipe, effort=0)
            assert pinned.recipe[decision.key] == option.value
            assert pinned.estimate == option.estimate, decision.key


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
        return program.planner.search.drafted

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
    estimates = [tw.compile(graph, tw.load_machine("ipu21", tiles)).estimate for tiles in (512, 736, 1472)]
    assert estimates == sorted(estimates, reverse=True)


def test_partials_that_no_product_can_keep_are_refused():
    graph = tw.parse("input a: f16[1, 4096]\ninput b: f16[4096, 1]\ny = a @ b\noutput y")
    with pytest.raises(tw.Error, match="no product can keep its partial sums in bf16"):
        tw.compile(graph, tw.load_machine("ipu21", 4), {"partials": "bf16"})


def test_compile_says_how_good_the_plan_is_and_whether_rivals_were_timed(cli, examples):
    command = ("compile", examples / "matmul.tw", "--dim", "N=32", "--tiles", "8")
    quick, full = (cli(*command, "--json", "--effort", effort).json for effort in ("0", "1"))
    assert quick["timed_rivals"] == 0 < full["timed_rivals"]
    assert 0 < full["bound"] < full["estimate"] == pytest.approx(full["bound"] * (1 + full["gap"]))
    assert "no rival plan was timed" in cli(*command, "--effort", "0").out
    program = tw.compile(tw.load(examples / "matmul.tw", {"N": 32}), tw.load_machine("ipu21", 8))
    assert (program.bound, timed_rivals(program.decisions)) == (full["bound"], full["timed_rivals"])


def test_a_plan_that_fits_only_because_its_largest_shards_lie_apart_is_found(examples):
    graph, machine = tw.load(examples / "knn.tw", {"N": 2048, "D": 32, "K": 1024}), tw.load_machine("wse2", "4x4")
    by_hand = tw.compile(graph, machine, {"dist.select": "mergesort", "dist.merge": "chain"}, effort=0)
    assert tw.compile(graph, machine, effort=0).estimate <= 1.01 * by_hand.estimate


def test_a_wide_mesh_still_scatters_a_sum_whose_stages_are_pinned():
    graph, machine = tw.parse("input x: f32[64, 128]\ny = sum(x, axis=0)\noutput y"), tw.load_machine("wse2", "64x32")
    chosen = tw.compile(graph, machine, {"y.grid": "64x32", "y.stages": "8x8"}, effort=0).recipe
    assert (chosen["y.collective"], chosen["y.stages"]) == ("scatter", "8x8")
    free = tw.compile(graph, machine, {"y.grid": "64x32"}, effort=0)
    assert free.estimate <= tw.compile(graph, machine, recipe=chosen, effort=0).estimate


def test_sites_share_a_table_only_if_nothing_but_their_names_differs():
    def kinds(first, second):
        text = f"input a: f32[8, 8]\ninput b: f32[8, 8]\nx = {first}\ny = {second}\noutput x, y"
        return len(set(SiteGraph(Facts(tw.parse(text), {})).kinds[:2]))

    assert kinds("relu(a)", "relu(b)") == kinds("sum(a, axis=0)", "sum(b, axis=0)") == 1
    assert kinds("relu(a)", "exp(b)") == kinds("relu(a)", "relu(transpose(b))") == 2
    assert kinds("sum(a, axis=0)", "sum(b, axis=1)") == kinds("a + a", "b + a") == 2


def test_a_reason_names_the_values_of_its_own_layer():
    layer = "param w{0}: f16[64, 64]\nup{0} = h @ w{0}\nsoft{0} = softmax(up{0})\nh = soft{0}\n"
    graph = tw.parse("input x: f16[1, 64]\nh = relu(x)\n" + "".join(map(layer.format, range(4))) + "output h")
    pins = {f"up{n}.grid": "1x4x1" for n in range(4)}
    decisions = {each.key: each for each in tw.compile(graph, tw.load_machine("ipu21", 4), pins, effort=0).decisions}
    assert all(f"`soft{n}` needs whole rows" in decisions[f"up{n}.fusion"].rejected[0].reason for n in range(4))


@pytest.mark.parametrize("order", list(itertools.permutations(["rows", "columns", "K"])), ids="-".join)
def test_every_placement_gives_the_same_bits(order):
    graph, machine = tw.parse(PRODUCT), tw.load_machine("wse2", "5x7")
    pins = {
        "y.method": "blocked",
        "y.grid": "3x2x4",
        "y.collective": "scatter",
        "y.stages": "4",
        "y.owners": "producer",
    }
    first, placed = (
        tw.compile(graph, machine, pins | {"y.placement": way}, effort=0) for way in ("first", "-".join(order))
    )
    results = [tw.run(program, check=True) for program in (first, placed)]
    assert first.built.fingerprint != placed.built.fingerprint
    assert results[1].check.passed and (results[0].outputs["y"] == results[1].outputs["y"]).all()


def test_a_recipe_with_a_grid_and_no_placement_takes_the_first_tiles():
    graph, machine, grid = tw.parse(PRODUCT), tw.load_machine("wse2", "5x7"), {"y.method": "blocked", "y.grid": "3x2x4"}
    held, searched = tw.compile(graph, machine, recipe=grid, effort=0), tw.compile(graph, machine, grid, effort=0)
    assert held.recipe["y.placement"] == "first" != searched.recipe["y.placement"]
    assert searched.estimate < held.estimate


@pytest.mark.parametrize(
    ("text", "tiles"), [(PRODUCT, 64), (PRODUCT.replace("output y", "z = gelu(y + 1)\noutput z"), 200)]
)
def test_on_an_exchange_machine_a_grids_quote_is_what_its_draft_costs(text, tiles):
    search = tw.compile(
        tw.parse(text), tw.load_machine("ipu21", tiles), {"y.method": "blocked"}, effort=0
    ).planner.search
    table, row, tariff = search.tables[0], search.plan.rows[0], search.plan.tariff
    key, question = next(pair for pair in row.questions.items() if pair[0].endswith(".grid"))
    ranking = question.rankings[tariff]
    errors = [
        table.row(row.inputs, Answers({key: question.options[at]}, tariff)).cycles / ranking.cycles[at] - 1
        for at in ranking.order[:40]
    ]
    assert np.median(np.abs(errors)) < 0.02 and np.abs(errors).max() < 0.15


def test_causal_attention_is_estimated_by_the_tile_with_the_fullest_blocks():
    text = "input q: f16[4, 40, 32]\ninput k: f16[4, 40, 32]\na = attention(q, k, k, causal=true)\noutput a"
    pins = {"a.method": "flash", "a.tiles": "1x4x1x14x1", "a.rounds": "4", "a.block": "32"}
    program = tw.compile(tw.parse(text), tw.load_machine("wse2", "8x8"), pins, effort=0)
    assert program.estimate == pytest.approx(tw.run(program, timing_only=True).cycles, rel=0.02)
