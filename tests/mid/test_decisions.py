"""Keys, pins, recipes and the options that a decision lists."""

from dataclasses import replace

import pytest

import tilewright as tw
from tilewright.base.errors import InvalidProgram
from tilewright.mid.emit.constraints import Constraints
from tilewright.mid.ir.verifier import verify
from tilewright.studies.ab import compile_pair

MLP = tw.parse("""
input x: f8<-4>[24, 128]
param w1: f8<-8>[128, 64]
param b1: f16[64]
param w2: f8<-8>[64, 32]
up = x @ w1
act = gelu(up + b1)
act8 = cast(act, f8<-4>)
down = act8 @ w2
output down
""")
TWICE = tw.parse("""
input x: f32[8, 16]
param w: f32[16, 16]
def layer(x) {
    up = x @ w
    return relu(up)
}
first = layer(x)
second = layer(first)
output second
""")
MACHINE = tw.load_machine("ipu21", 8)
SPLIT = {"up.grid": "2x2x2"}


def compiled(pins=None, graph=MLP, machine=MACHINE, **options):
    return tw.compile(graph, machine, pins, effort=0, **options)


def decision(program, key):
    return next(decision for decision in program.decisions if decision.key == key)


def test_every_length_of_epilogue_is_an_option_and_so_is_the_wide_fusion():
    options = {option.value for option in decision(compiled(SPLIT), "up.fusion").options}
    assert options == {"off", "add", "add+gelu", "add+gelu+cast", "add+gelu+cast+gemm"}


def test_the_chosen_option_carries_the_plans_estimate_and_only_splits_are_marked_as_rounding():
    program = compiled(SPLIT)
    for each in program.decisions:
        assert [option.estimate for option in each.options if option.value == each.chosen] == [program.estimate]
    assert [decision(program, f"up.{key}").rounding for key in ("grid", "stages", "owners", "fusion")] == [1, 1, 0, 0]


def test_force_takes_the_cheapest_epilogue_that_is_not_empty():
    fusion = decision(compiled(SPLIT | {"up.fusion": "force"}), "up.fusion")
    assert fusion.chosen == min((o for o in fusion.options if o.value != "off"), key=lambda o: o.estimate).value


def test_plain_fusion_yields_to_a_pin_and_overrides_a_recipe():
    assert compiled({"fusion": "off", "up.fusion": "add"}).recipe["up.fusion"] == "add"
    assert compiled({"fusion": "off"}, recipe={"up.fusion": "add"}).recipe["up.fusion"] == "off"


def test_recipe_entries_that_a_pin_rules_out_are_planned_again_and_listed():
    program = compiled({"up.grid": "8x1x1"}, recipe=SPLIT | {"up.stages": "2", "down.grid": "2x2x2"})
    assert (program.recipe["up.grid"], program.recipe["down.grid"]) == ("8x1x1", "2x2x2")
    assert program.planner.replanned() == ["up.stages=2"]


@pytest.mark.parametrize("entry", ["gone.grid=2x2x2", "up.gird=2x2x2", "up.fusion=add+gone"])
def test_what_names_nothing_is_listed_in_a_recipe_and_an_error_in_a_pin(entry):
    named = dict([entry.split("=")])
    program = compiled({}, recipe=SPLIT | named)
    assert program.planner.replanned() == [entry]
    assert program.recipe["up.grid"] == SPLIT["up.grid"]
    with pytest.raises(tw.Error, match="there is no"):
        compiled(SPLIT | named)


def test_an_illegal_entry_is_an_error_only_in_a_recipe_that_is_for_this_graph():
    with pytest.raises(tw.Error, match=r"the recipe asks for `up.grid=99x1x1`"):
        compiled({}, recipe={"up.grid": "99x1x1"})
    program = compiled({}, recipe={"up.grid": "99x1x1", "gone.owners": "2"})
    assert set(program.planner.replanned()) == {"up.grid=99x1x1", "gone.owners=2"}


def test_keys_carry_the_calls_path_and_any_unambiguous_ending_serves():
    keys = [key for key in compiled(graph=TWICE).recipe if key.endswith("up.grid")]
    assert len(set(keys)) == 2
    with pytest.raises(tw.Error, match=rf"(?s)ambiguous.*{keys[0]}, {keys[1]}"):
        compiled({"up.grid": "2x1x1"}, TWICE)
    assert (
        compiled({"stages": "2x2", "grid": "1x1x4"}, tw.parse("input x: f32[64, 64]\ny = x @ x\noutput y")).recipe[
            "y.stages"
        ]
        == "2x2"
    )


@pytest.mark.parametrize(
    ("pins", "cause"),
    [
        ({"up.gird": "1x1x1"}, "did you mean `up.grid`.*down.grid"),
        ({"up.grid": "4x4"}, "3 positive numbers.*valid here"),
        ({"up.grid": "4x4x1"}, "needs 16 tiles, and there are 8"),
        ({"up.grid": "1x8x1"}, "cannot be cut into 8"),
        (SPLIT | {"up.stages": "3"}, "must multiply to the 2 partials"),
        ({"up.grid": "8x1x1", "up.stages": "2"}, "does not arise"),
        ({"up.fusion": "gelu"}, r"no such epilogue.*add\+gelu"),
        ({"down.fusion": "force"}, "no op can be attached"),
        ({"fusion": "on"}, "auto, off, force"),
        (SPLIT | {"x.storage": "resident"}, "an input arrives once"),
    ],
)
def test_an_illegal_pin_is_refused_with_the_reason(pins, cause):
    with pytest.raises(tw.Error, match=f"(?s){cause}"):
        compiled(pins)


def test_a_crossover_moves_when_the_machine_changes():
    graph = tw.parse("input x: f16[1, 1024]\nparam w: f16[1024, 16]\ny = x @ w\noutput y")
    slow = tw.load_machine("ipu21", 8, {"fabric.sync_cycles": 100_000})
    assert [compiled(None, graph, machine).recipe["y.grid"] for machine in (MACHINE, slow)] == ["1x1x8", "1x1x1"]


def test_the_search_stores_a_parameter_once_where_copies_of_it_do_not_fit():
    graph = tw.parse(
        "input x: f16[64, 128]\nparam w: f16[8, 128, 128]\nrepeat i in 8 {\n x = tanh(x @ w[i])\n}\noutput x"
    )
    key = next(key for key in compiled(graph=graph).recipe if key.endswith(".grid"))
    tight = tw.load_machine("ipu21", 8, {"sram_bytes": 150_000})
    roomy, crowded = (compiled({key: "8x1x1"}, graph, machine) for machine in (MACHINE, tight))
    assert crowded.peak_tile_bytes <= 150_000 < roomy.peak_tile_bytes
    assert tw.run(crowded, check=True).check.passed


def test_ab_holds_the_decisions_that_could_change_a_bit():
    a, b, _ = compile_pair(MLP, MACHINE, Constraints({}, {}), {}, {}, effort=0)
    rounding = [each.key for each in a.decisions if each.rounding]
    assert "up.grid" in rounding
    assert [a.recipe[key] for key in rounding] == [b.recipe[key] for key in rounding]
    assert a.recipe["up.fusion"] == "off" != b.recipe["up.fusion"]


def test_a_plan_without_one_of_its_steps_is_refused():
    plan = compiled(SPLIT).built.plan
    for index in range(len(plan.steps)):
        with pytest.raises(
            InvalidProgram, match=r"before anything has written it|nothing writes the output|in flight|does not wait"
        ):
            verify(replace(plan, steps=plan.steps[:index] + plan.steps[index + 1 :]))
