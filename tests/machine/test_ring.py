"""A third kind of fabric, which this file alone defines: rows and columns that are rings, and run one way."""

import random

import msgspec
import numpy as np
import pytest
from agreement import assert_witness_agrees
from witness_programs import Sketch, part, random_sketch

import tilewright as tw
from tilewright.machine.fabrics.routed import RoutedFabric
from tilewright.machine.fabrics.topology import Flows, Pairs, Topology, offsets
from tilewright.machine.loading import BUILT_IN
from tilewright.runtime.timing.charges import Charges


class Ring(RoutedFabric, frozen=True, kw_only=True, tag="ring"):
    def topology(self, extent):
        return Topology(*(offsets(length) % length for length in extent))


def one_way(tiles):
    """The routes again, for the witness."""

    def path(sender, receiver, width):
        while sender != receiver:
            east = sender % width != receiver % width
            yield sender, "east" if east else "south"
            sender = sender - sender % width + (sender + 1) % width if east else (sender + width) % tiles

    return path


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    path = tmp_path_factory.mktemp("ring") / "ring.toml"
    path.write_text(BUILT_IN["wse2"].read_text().replace('kind = "mesh"', 'kind = "ring"'))
    return lambda tiles: tw.load_machine(path, tiles)


def run_beside_the_witness(text, machine, pins, data):
    program = tw.compile(tw.parse(text), machine, pins, effort=0)
    assert_witness_agrees(program.built.low, Charges(machine, {}), path=one_way(machine.tile_count))
    result = tw.run(program, data, check=True)
    assert result.check.passed
    return result


@pytest.mark.parametrize(
    ("tiles", "pins"),
    [
        ("6x1", {"grid": "1x2x3", "collective": "scatter"}),
        ("6x1", {"grid": "1x1x6", "collective": "chain"}),
        ("3x3", {"method": "cannon-overlap", "grid": "3x3"}),
        ("3x3", {"method": "summa-overlap", "grid": "3x3"}),
    ],
)
def test_a_product_runs_on_a_ring(ring, tiles, pins, tmp_path):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 6, 6)).astype(np.float32)
    text = "input a: f32[6, 6]\ninput b: f32[6, 6]\nc = a @ b\noutput c"
    result = run_beside_the_witness(text, ring(tiles), pins, {"a": a, "b": b})
    np.testing.assert_array_equal(result.outputs["c"], a @ b)
    result.profile.save(tmp_path / "ring.twp")
    assert set(tw.load_profile(tmp_path / "ring.twp").query("links")["direction"]) <= {"east", "south"}


@pytest.mark.parametrize("merge", ["gather", "tree", "chain"])
def test_a_top_k_runs_on_a_ring(ring, merge):
    x = np.random.default_rng(1).permutation(40).astype(np.float32)
    text = "input x: f32[40]\nv, i = topk(x, k=3)\noutput v, i"
    result = run_beside_the_witness(text, ring("5x1"), {"v.owners": "5", "v.merge": merge}, {"x": x})
    assert result.outputs["i"].tolist() == np.argsort(-x)[:3].tolist()


@pytest.mark.parametrize("seed", range(40))
def test_random_traffic_on_a_ring_matches_the_witness(ring, seed):
    rng = random.Random(seed)
    sketch = random_sketch(rng, ring(rng.choice(["5x1", "1x4", "3x3"])))
    assert_witness_agrees(sketch.program, sketch, path=one_way(sketch.machine.tile_count))


def test_the_way_back_is_the_long_way_round_for_the_estimate_too(ring):
    machine = ring("8x1")
    mesh = msgspec.structs.replace(machine, fabric=tw.load_machine("wse2").fabric)
    round_the_ring, direct = (Sketch(each).exchange(part((1, [0], 40))).time().cycles for each in (machine, mesh))
    assert round_the_ring - direct == 6
    topology, senders, receivers = machine.topology, np.array([1, 6]), np.array([[0], [2]])
    assert topology.hops(senders, receivers).tolist() == [7, 4]
    flows = Flows([Pairs(np.arange(2), np.arange(2), np.array([10, 1]))], senders, receivers)
    assert topology.load(topology.routes(flows), 1.0).link == 11
