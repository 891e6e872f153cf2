"""The estimates of moves and chains, against their simulation on up to a few hundred tiles."""

import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from cards import resident
from witness_programs import Sketch

import tilewright as tw
from tilewright.base.dtypes import F32
from tilewright.low import program as low
from tilewright.low.pieces import messages
from tilewright.machine.fabrics.topology import Flows, Pairs, Topology, offsets
from tilewright.mid.cost.costs import move_cost
from tilewright.mid.ir.layout import Layout, Partition, arranged, project, split, spread, stacked
from tilewright.mid.ir.traffic import Traffic
from tilewright.mid.ir.view import identity


def between(source, target):
    return Traffic(F32, Layout(source), identity(source.shape), Layout(target), (0,) * len(source.shape))


def random_grid(rng, machine, shape):
    """Fills the machine, with each side cut in two factors that go to any of the axes."""
    (width, height), axes = machine.grid, [np.zeros(1, int) for _ in shape]
    for side, stride in ((height, width), (width, 1)):
        inner = rng.choice([n for n in range(1, side + 1) if side % n == 0])
        for count, step in ((side // inner, stride * inner), (inner, stride)):
            axis = rng.randrange(len(axes))
            axes[axis] = np.add.outer(axes[axis], np.arange(count) * step).ravel()
    return arranged([split(n, len(axis)) for n, axis in zip(shape, axes, strict=True)], sum(np.ix_(*axes)))


def random_move(rng, machine):
    """One of the moves around a product."""
    grid = random_grid(rng, machine, (256, 256, 256))
    left, partials, shares = project(grid, (0, 2)), stacked(grid, (2,)), spread(project(grid, (0, 1)), 1)
    summed = Partition((split(partials.shape[0]), *shares.cuts), shares.owners)
    return between(
        *rng.choice([(spread(left, 1), left), (random_grid(rng, machine, left.shape), left), (partials, summed)])
    )


def error_of(machine, traffic):
    cost, nowhere = move_cost(machine, [traffic]), low.Address("", np.zeros(1, int))
    sketch = Sketch(machine).exchange(low.Transfers(messages(traffic), nowhere, nowhere), switched=cost.switched)
    sketch.call(dict.fromkeys(range(machine.tile_count), 1000))  # which hides a torus's replies, as in a plan
    return abs(cost.cycles / (sketch.time().cycles - machine.launch_cycles - 1000) - 1)


@pytest.mark.parametrize(("name", "tiles"), [("wse2", "16x12"), ("wse3", "12x16"), ("wormhole", "8x9"), ("ipu21", 180)])
def test_moves_between_grids_in_any_order_are_estimated_near_their_simulation(name, tiles):
    machine, rng = resident(name, tiles), random.Random(0)
    moves = (random_move(rng, machine) for _ in range(30))
    errors = [error_of(machine, traffic) for traffic in moves if not traffic.is_local]
    assert np.median(errors) < 0.03
    assert max(errors) < 0.3


CONVOLUTION = "input x: f16[1, 16, 24, 24]\nparam w: f16[32, 16, 3, 3]\ny = conv(x, w, padding=1)\noutput y"
PRODUCT = "input x: f16[48, 256]\nparam w: f16[256, 192]\ny = x @ w\noutput y"
VECTOR = "input x: f16[1, 512]\nparam w: f16[512, 192]\ny = x @ w\noutput y"


@pytest.mark.parametrize(
    ("text", "pins"),
    [
        (CONVOLUTION, {"y.method": "direct", "y.grid": "1x6x6x8x1"}),
        (PRODUCT, {"y.method": "blocked", "y.grid": "3x14x8", "y.collective": "scatter"}),
        (PRODUCT, {"y.method": "blocked", "y.grid": "6x9x7", "y.collective": "tree"}),
        (VECTOR, {"y.method": "blocked", "y.grid": "1x24x16", "y.collective": "chain"}),
        (VECTOR, {"y.method": "blocked", "y.grid": "1x12x32", "y.collective": "two-phase"}),
    ],
    ids=["convolution", "scatter", "tree", "chain", "two-phase"],
)
def test_a_plan_whose_grid_ignores_the_rows_of_the_mesh_is_estimated_near_its_simulation(text, pins):
    program = tw.compile(tw.parse(text), tw.load_machine("wse2", "20x20"), pins, effort=0)
    assert program.estimate == pytest.approx(program.built.expected_timing.cycles, rel=0.15)


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_the_busiest_link_is_that_of_every_flow_walked_hop_by_hop(seed, wraps):
    rng, width, height = np.random.default_rng(seed), 9, 7
    topology = Topology(*(offsets(side) % side if wraps else offsets(side) for side in (width, height)))
    factors = []
    for stride in (4, 1):
        pairs = np.sort(rng.choice(16, 7, replace=False))
        factors.append(Pairs(pairs // 4 * stride, pairs % 4 * stride, rng.integers(1, 9, 7)))
    flows = Flows(factors, rng.permutation(63)[:16], rng.permutation(63)[:48].reshape(16, 3)[:, : 1 if wraps else 3])
    loads = Counter()
    for source, audience, words in zip(*flows.listed(), strict=True):
        links = set()
        for receiver in flows.receivers[audience]:
            here, there = list(divmod(flows.senders[source], width)), divmod(receiver, width)
            for axis, side in ((1, width), (0, height)):
                while here[axis] != there[axis]:
                    step = 1 if wraps or there[axis] > here[axis] else -1
                    links.add((*here, axis, step))
                    here[axis] = (here[axis] + step) % side
        loads.update(dict.fromkeys(links, words + 5))
    assert topology.load(topology.routes(flows), 1.0, setup_cycles=5).link == max(loads.values())


def test_the_price_of_an_all_to_all_move_lists_no_flows():
    machine, tiles = tw.load_machine("wse2", "128x128"), np.arange(128 * 128)
    by_rows, by_columns = (
        arranged([split(tiles.size, n) for n in parts], tiles) for parts in [(tiles.size, 1), (1, tiles.size)]
    )
    move_cost(
        tw.load_machine("wse2", "4x4"), [random_move(random.Random(0), tw.load_machine("wse2", "4x4"))]
    )  # compiles
    tracemalloc.start()
    cost, (_, peak) = move_cost(machine, [between(by_rows, by_columns)]), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    across_the_middle = 64 * 64 * 128 * (1 + machine.fabric.reroute_cycles)
    assert across_the_middle < cost.cycles < 1.1 * across_the_middle
    assert peak < 1000 * tiles.size
