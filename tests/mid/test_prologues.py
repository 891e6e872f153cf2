"""An op that each product computes again on its own blocks."""

import pytest
from cards import resident

import tilewright as tw
from tilewright.mid.emit.prologues import Prologue
from tilewright.mid.ir.steps import Compute, each_step
from tilewright.studies.ab import identical

HEAD = "input x: f16[16, 32]\nparam s: f16[32]\nparam b: f16[32]\nparam w: f16[32, 32]\nparam v: f16[16, 8]\n"
IPU, WAFER = tw.load_machine("ipu21", 8), tw.load_machine("wse2", "4x4")
LOOP = """input x: f16[4, 32]
param s: f16[3, 32]
param w: f16[3, 32, 32]
h = x
repeat i in 3 {
    n = rmsnorm(h, s[i])
    h = n @ w[i]
}
output h"""


def both_ways(text, machine, pins):
    graph = tw.parse(text)
    return [
        tw.run(tw.compile(graph, machine, pins | {"n.fusion": way}, effort=0), check=True)
        for way in ("off", "prologue")
    ]


@pytest.mark.parametrize(
    "op", ["rmsnorm(x, s)", "layernorm(x, s, b)", "softmax(x)", "gelu(x)", "s - x", "x * x", "x / 3"]
)
@pytest.mark.parametrize("grid", ["4x2x1", "2x2x2"])
def test_a_prologue_keeps_the_bits_whether_or_not_its_reader_has_whole_rows(op, grid):
    pins = {"y.method": "blocked", "y.grid": grid}
    stored, recomputed = both_ways(f"{HEAD}n = {op}\ny = n @ w\noutput y", IPU, pins)
    assert recomputed.check.passed and identical(stored, recomputed)


@pytest.mark.parametrize(
    ("product", "machine", "method"),
    [
        ("transpose(n) @ v", IPU, "blocked"),
        ("w @ transpose(n)", IPU, "blocked"),
        ("reshape(n, [32, 16]) @ v", IPU, "blocked"),
        ("n[2:10] @ w", IPU, "blocked"),
        ("n @ transpose(n)", IPU, "blocked"),
        ("n @ (transpose(n) @ v)", IPU, "blocked"),
        ("n @ w", WAFER, "cannon"),
        ("n @ w", WAFER, "cannon-overlap"),
        ("n @ w", WAFER, "summa"),
        ("n @ w", resident("wormhole", "2x2"), "multicast-2d"),
    ],
)
@pytest.mark.parametrize("op", ["rmsnorm(x, s)", "x * s"])
def test_any_view_and_any_method_may_read_a_prologue(op, product, machine, method):
    pins = {"y.method": method} | ({"x.memory": "sram"} if machine.dram else {})
    program = tw.compile(
        tw.parse(f"{HEAD}n = {op}\ny = {product}\noutput y"), machine, pins | {"n.fusion": "prologue"}, effort=0
    )
    assert tw.run(program, check=True).check.passed


def test_a_prologue_in_a_loop_reads_each_passs_own_constants():
    assert all(result.check.passed for result in both_ways(LOOP, IPU, {}))


def test_each_reader_runs_it_on_all_of_its_tiles():
    text = f"{HEAD}n = gelu(x)\ny = n @ w\noutput y"
    program = tw.compile(tw.parse(text), IPU, {"n.fusion": "prologue", "y.grid": "1x2x1"}, effort=0)
    first = next(step for step, _ in each_step(program.built.plan.steps) if isinstance(step, Compute))
    assert ([node.op for node in first.nodes], first.domain.partition.replicas) == (["gelu"], 2)


def test_the_search_takes_it_where_it_saves_a_move_and_a_recipe_replays_either_way():
    graph, machine = (
        tw.parse("input x: f16[1, 64]\nparam w: f16[64, 64]\nh = x @ w\nn = softmax(h)\ny = n @ w\noutput y"),
        tw.load_machine("ipu21", 16),
    )
    found, stored = (tw.compile(graph, machine, pins) for pins in ({}, {"fusion": "off"}))
    assert (found.recipe["n.fusion"], stored.recipe["n.fusion"]) == ("prologue", "off")
    assert tw.run(found).profile.cycles < tw.run(stored).profile.cycles
    for program in (found, stored):
        assert tw.compile(graph, machine, recipe=program.recipe).recipe == program.recipe


def test_the_check_catches_a_prologue_that_swaps_its_operands(monkeypatch):
    honest = Prologue.small_operands
    monkeypatch.setattr(Prologue, "small_operands", lambda *args: honest(*args)[::-1])
    text = f"{HEAD}n = layernorm(x, s, b)\ny = n @ w\noutput y"
    program = tw.compile(tw.parse(text), IPU, {"n.fusion": "prologue", "y.grid": "4x2x1"}, effort=0)
    assert not tw.run(program, check=True).check.passed
