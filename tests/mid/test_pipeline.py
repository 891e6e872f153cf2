"""The pipeline builder, through the products that use it, and at depths that none of them has."""

import pytest

import tilewright as tw
from tilewright.mid.cost.schedule import exposed
from tilewright.mid.emit.tiling.pipeline import pipeline
from tilewright.mid.ir.steps import each_step
from tilewright.mid.strategies.product import circulating

PRODUCT = "input a: f32[30, 30]\ninput b: f32[30, 30]\nc = a @ b\noutput c"


def product(method, side, machine="wse2"):
    pins = {"c.method": method, "c.grid": f"{side}x{side}"}
    return tw.compile(tw.parse(PRODUCT), tw.load_machine(machine, f"{side}x{side}"), pins, effort=0)


@pytest.mark.parametrize("side", [2, 3, 5])
def test_overlap_hides_the_transfers_only_where_the_fabric_allows_it(side):
    for machine, hides in (("wse2", True), ("ipu21", False)) if side == 2 else (("wse2", True),):
        plan = product("summa-overlap", side, machine).built.plan
        whole = sum(sum(step.cost) * passes for step, passes in each_step(plan.steps))
        assert (plan.estimate < whole) == hides
    plain, overlapped = (tw.run(product(method, side), check=True) for method in ("summa", "summa-overlap"))
    assert overlapped.check.passed
    assert overlapped.cycles < plain.cycles
    assert overlapped.outputs["c"].tobytes() == plain.outputs["c"].tobytes()


@pytest.mark.parametrize(("side", "depth"), [(2, 3), (5, 3), (6, 3), (5, 4)])
def test_a_deeper_ring_gives_the_same_bits_and_costs_its_largest_resource(side, depth, monkeypatch):
    def deeper(draft, node, index, passes, ring, call, **stages):
        extra = ([draft.tensor(t.name, t.dtype, t.layout) for t in ring[0]] for _ in range(depth - 1))
        pipeline(draft, node, index, passes, [ring[0], *extra], call, **stages)

    expected = tw.run(product("summa", side)).outputs["c"]
    monkeypatch.setattr(circulating, "pipeline", deeper)
    program = product("summa", side)
    result, plan = tw.run(program), program.built.plan
    assert result.outputs["c"].tobytes() == expected.tobytes()
    assert result.cycles == pytest.approx(program.estimate, rel=0.1)
    in_loop = zip(exposed(plan.steps, plan.machine), each_step(plan.steps), strict=True)
    assert not any(cycles for cycles, (step, passes) in in_loop if passes > 1 and step.cost.fabric)
