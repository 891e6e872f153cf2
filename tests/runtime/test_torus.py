"""The torus's engine, against its witness."""

import random

import pytest
import witness_torus
from agreement import ends
from witness_programs import random_sketch

import tilewright as tw
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.runtime.timing import spans
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.engines import time_program

PRODUCT = "input a: bf16[70, 160]\nparam b: {}[160, 128]\nc = a @ b\noutput c"
SQUARE = "input a: bf16[64, 128]\nparam b: bf16[128, 64]\nc = a @ b\noutput c"
ROWS = "input x: bf16[96, 128]\nparam g: bf16[128]\ny = rmsnorm(x, g)\noutput y"
IN_DRAM = {"a.memory": "dram", "b.memory": "dram", "c.memory": "dram"}


def brisk(rng, name, tiles):
    """With random rates, at which a run has few cycles and any resource may set the pace."""
    choices = {
        "launch_cycles": (0, 7),
        "call_cycles": (0, 5),
        "rates.phase": (0, 1, 4),
        "rates.stall": (0,),
        "rates.vector": (1,),
        "rates.pack": (1024,),
        "rates.unpack": (1024,),
        "fabric.hop_cycles": (0, 1, 2),
        "fabric.end_cycles": (2, 9),
        "fabric.packet_bytes": (16, 1000, 8192),
        "fabric.bytes_per_cycle": (64, 256),
        "fabric.write_bytes_per_cycle": (61.5, 300),
        "fabric.read_bytes_per_cycle": (56.8, 300),
        "fabric.write_issue_cycles": (1, 6),
        "fabric.read_issue_cycles": (1, 25),
        "fabric.acknowledge_cycles": (0, 0.3),
        "dram.bytes_per_cycle": (44.4, 200),
        "dram.latency_cycles": (0, 13),
    }
    return tw.load_machine(name, tiles, {key: rng.choice(values) for key, values in choices.items()})


def assert_agrees(program, charges):
    fast, slow = time_program(program, charges), witness_torus.run(program, charges)
    assert fast.cycles == slow.cycles
    assert ends(fast, spans.COMPUTE) == sorted(slow.calls)
    assert ends(fast, spans.TRANSFER) == sorted(slow.arrivals)
    links = zip(*(fast.links[name].tolist() for name in spans.LINK_COLUMNS), strict=True)
    assert {(tile, DIRECTIONS[direction]): words for tile, direction, words in links} == slow.link_words
    path = fast.path
    assert [0, *path["end"]] == [*path["start"], fast.cycles]
    for step, tile, kind, _, end in zip(*(path[name].tolist() for name in spans.PATH_COLUMNS[:5]), strict=True):
        assert kind == spans.SYNC or (step, tile, end) in (slow.calls if kind == spans.COMPUTE else slow.arrivals)


@pytest.mark.parametrize("seed", range(40))
def test_random_traffic(seed):
    rng = random.Random(seed)
    sketch = random_sketch(rng, brisk(rng, "wormhole", rng.choice(["2x1", "3x2", "5x2", "1x6"])))
    assert_agrees(sketch.program, sketch)


CASES = [
    (PRODUCT.format("bf16"), "3x2", IN_DRAM | {"method": "multicast-2d", "c.grid": "all", "block": "32x32x32"}),
    (PRODUCT.format("bfp8"), "2x2", IN_DRAM | {"method": "multicast-1d", "c.grid": "all", "block": "64"}),
    (PRODUCT.format("bfp4"), "3x3", IN_DRAM | {"method": "dram-sharded", "a.memory": "sram", "block": "32"}),
    (SQUARE, "2x2", IN_DRAM | {"method": "multicast-2d", "c.grid": "all", "a.memory": "sram", "block": "32"}),
    (SQUARE, "2x2", IN_DRAM | {"method": "blocked", "grid": "2x1x2", "collective": "chain"}),
    (SQUARE, "2x2", {"method": "cannon-overlap", "grid": "all"}),
    (ROWS, "2x1", {"x.memory": "dram", "y.owners": "streamed", "y.block": 2048}),
]


@pytest.mark.parametrize("seed", range(len(CASES)))
def test_compiled_programs(seed):
    text, tiles, pins = CASES[seed]
    machine = brisk(random.Random(seed), ("wormhole", "blackhole")[seed % 2], tiles)
    assert_agrees(tw.compile(tw.parse(text), machine, pins, effort=0).built.low, Charges(machine, {}))
