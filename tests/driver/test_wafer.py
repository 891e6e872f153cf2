"""wse3 against its runs on silicon, and what a wafer's products and Sums do."""

import pytest

import tilewright as tw
from tilewright.studies.validate.validation import carried


def product(examples, method, n, side):
    graph, machine = tw.load(examples / "meshgemm.tw", {"N": n}), tw.load_machine("wse3", f"{side}x{side}")
    return tw.compile(graph, machine, {"c.method": method, "c.grid": "all"}, effort=0)


@pytest.mark.parametrize("point", [p for p in carried("wse3") if p.group != "MeshGEMV"], ids=lambda point: point.id)
def test_a_pass_takes_as_long_as_on_silicon(examples, point):
    """On a smaller grid with the same blocks: no pass waits for the whole mesh."""
    published, side = int(point.tiles.partition("x")[0]), 40
    method = "summa-overlap" if point.group == "SUMMA" else "cannon-overlap"
    program = product(examples, method, int(point.sizes["N"]) // published * side, side)
    assert tw.run(program, timing_only=True).cycles / side == pytest.approx(point.published / published, rel=0.03)


def test_cannon_wins_on_small_blocks_and_summa_on_large_ones(examples):
    def cycles(block):
        programs = (product(examples, method, 24 * block, 24) for method in ("cannon-overlap", "summa-overlap"))
        return [tw.run(program, timing_only=True).cycles for program in programs]

    (cannon, summa), (cannon_large, summa_large) = cycles(3), cycles(36)
    assert cannon < summa and summa_large < cannon_large


@pytest.mark.parametrize(("roles", "skews"), [("input input", 2), ("input param", 1), ("param input", 1)])
@pytest.mark.parametrize("side", [4, 5])
def test_cannon_skews_its_inputs_on_the_device(roles, skews, side):
    left, right = roles.split()
    graph = tw.parse(f"{left} a: f16[13, 17]\n{right} b: f16[17, 15]\nc = a @ b\noutput c")
    pins = {"c.method": "cannon-overlap", "c.grid": "all"}
    program = tw.compile(graph, tw.load_machine("wse3", f"{side}x{side}"), pins, effort=0)
    rounds = [label.passes for label in program.built.low.labels if "take_or_keep" in label.name]
    assert rounds == [side // 2] * skews
    assert tw.run(program, check=True).check.passed


def test_a_group_is_the_length_of_the_first_chains(examples):
    graph, machine = tw.load(examples / "meshgemv.tw", {"N": 48}), tw.load_machine("wse3", "12x2")
    recipe = examples / "recipes/meshgemv-published.toml"
    program = tw.compile(graph, machine, {"y.group": "5"}, recipe=recipe, effort=0)
    chains = [step for step in program.built.plan.steps if getattr(step, "kind", "") == "chain"]
    assert [chain.position.max() + 1 for chain in chains] == [5, 3]
    assert tw.run(program, check=True).check.passed
    with pytest.raises(tw.Error, match="from 2 up"):
        tw.compile(graph, machine, {"y.group": "1"}, recipe=recipe, effort=0)
