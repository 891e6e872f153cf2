"""How good the search is, by the simulator's clock."""

import functools
import itertools
import math

import pytest

import tilewright as tw

PRODUCT = "input x: f16[{0}, {1}]\nparam w: f16[{1}, {2}]\nup = x @ w\noutput up"
LAYER = "input x: f16[{0}, {1}]\nparam w: f16[{1}, {2}]\nparam b: f16[{2}]\nup = x @ w\nact = gelu(up + b)\noutput act"
MLP = LAYER.removesuffix("output act") + "param v: f16[{2}, {1}]\ndown = act @ v\noutput down"
MODELS = {"product": PRODUCT, "layer": LAYER, "mlp": MLP}
# Primes, and fewer rows than tiles, among them.
SHAPES = [
    ("product", (97, 211, 61), "ipu21", 37),
    ("product", (3, 1024, 256), "ipu21", 64),
    ("product", (5, 127, 67), "wse2", "4x3"),
    ("layer", (1, 509, 131), "ipu21", 16),
    ("layer", (31, 64, 48), "wse2", "4x4"),
    ("mlp", (53, 96, 389), "ipu21", 48),
    ("mlp", (7, 256, 512), "ipu21", 24),
    ("mlp", (13, 32, 101), "wse2", "3x3"),
]
SMALL = [
    ("product", (37, 200, 90), "ipu21", 12),
    ("layer", (1, 160, 32), "ipu21", 16),
    ("layer", (5, 96, 12), "wse2", "2x2"),
    ("mlp", (1, 48, 64), "ipu21", 2),
]


def simulated(program):
    return program.built.expected_timing.cycles


@functools.cache
def searched(model, shape, name, tiles):
    return tw.compile(tw.parse(MODELS[model].format(*shape)), tw.load_machine(name, tiles))


def grids(extents, grains, tiles):
    counts = (
        range(1, min(tiles, math.ceil(extent / grain)) + 1) for extent, grain in zip(extents, grains, strict=True)
    )
    return ["x".join(map(str, grid)) for grid in itertools.product(*counts) if math.prod(grid) <= tiles]


@pytest.mark.parametrize("case", SHAPES, ids=str)
def test_the_estimate_is_within_five_percent_of_the_simulation(case):
    program = searched(*case)
    assert program.estimate == pytest.approx(simulated(program), rel=0.05)


@pytest.mark.broad
@pytest.mark.parametrize("case", SHAPES, ids=str)
def test_no_listed_option_simulates_two_percent_faster(case):
    program = searched(*case)
    machine, faster = program.built.low.machine, {}
    for decision in program.decisions:
        if decision.key.endswith(".partials"):  # narrow ones are faster, and only a pin takes them
            continue
        for option in decision.options:
            if option.value != decision.chosen:
                rival = tw.compile(
                    program.graph, machine, {decision.key: option.value}, recipe=program.recipe, effort=0
                )
                if simulated(rival) < 0.98 * simulated(program):
                    faster[f"{decision.key}={option.value}"] = simulated(rival)
    assert not faster, simulated(program)


@pytest.mark.broad
@pytest.mark.parametrize("case", SMALL, ids=str)
def test_the_search_is_within_two_percent_of_every_grid_and_fusion(case):
    program, (model, (rows, depth, columns), name, _) = searched(*case), case
    machine, grains = program.built.low.machine, (1, 16, 16) if name == "ipu21" else (1, 2, 2)
    choices = {"up.grid": grids((rows, columns, depth), grains, machine.tile_count)}
    if model != "product":
        choices["up.fusion"] = ["off", "add", "add+gelu"]
    if model == "mlp":
        choices["down.grid"] = grids((rows, depth, columns), grains, machine.tile_count)
    everything = (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))
    cycles, pins = min(
        (simulated(tw.compile(program.graph, machine, pins, effort=0)), str(pins)) for pins in everything
    )
    assert simulated(program) <= 1.02 * cycles, pins


def test_a_sum_epilogue_that_wins_on_measured_laws_alone_is_taken():
    graph, machine = searched("layer", (4, 2048, 128), "ipu21", 64).graph, tw.load_machine("ipu21", 64)
    fused, separate = (tw.compile(graph, machine, {"partials": "f16", "up.fusion": way}) for way in ("auto", "off"))
    paths = [tw.run(program, timing_only=True).profile.query("path", kind="compute") for program in (fused, separate)]
    assert paths[0]["kernel"][-1] == "sum+add+gelu"
    assert set(paths[0]["basis"]) == {"measured"}
    assert simulated(fused) < simulated(separate)


@pytest.mark.parametrize(
    ("example", "name", "tiles"), [("mlp", "ipu21", None), ("minilm-mlp", "ipu21", None), ("knn", "wse2", "4x4")]
)
def test_the_estimate_of_an_example_is_within_five_percent(examples, example, name, tiles):
    program = tw.compile(tw.load(examples / f"{example}.tw"), tw.load_machine(name, tiles), effort=0)
    assert program.estimate == pytest.approx(simulated(program), rel=0.05)
