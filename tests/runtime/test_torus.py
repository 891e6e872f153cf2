"""The torus's engine, against its witness."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import witness_torus
from agreement import ends
from cards import resident
from witness_programs import Sketch, part, random_relays, random_sketch

import tilewright as tw
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import F32
from tilewright.low.program import DramExchange, Loop, written
from tilewright.machine.dram import Paged, Window, request_keys, requests
from tilewright.machine.fabrics.patterns import area, shift
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.runtime.timing import spans, torus
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.engines import time_program
from tilewright.runtime.timing.torus import assembly, trail

PRODUCT = "input a: bf16[70, 160]\nparam b: {}[160, 128]\nc = a @ b\noutput c"
SQUARE = "input a: bf16[64, 128]\nparam b: bf16[128, 64]\nc = a @ b\noutput c"
ROWS = "input x: bf16[96, 128]\nparam g: bf16[128]\ny = rmsnorm(x, g)\noutput y"
IN_DRAM = {"a.memory": "dram", "b.memory": "dram", "c.memory": "dram"}


def brisk(rng, name, tiles, dispatch="once", room=None):
    """With random rates, at which a run has few cycles and any resource may set the pace."""
    usual = tw.load_machine(name)
    choices = {f"rates.{rate}": (1024,) for rate in ("pack", "unpack", "streaming", "halo_bytes")}
    choices = {f"rates.{rate}": (1, 3) for rate in usual.rates} | choices
    choices |= {
        "launch_cycles": (0, 7),
        "call_cycles": (0, 5),
        "rates.phase": (0, 1, 4),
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
        "dram.read_cycles": (0, 3),
        "dram.write_cycles": (0, 8),
        "dram.opened_bytes": (16, 512),
        "runtime.dispatch": (dispatch,),
        "runtime.gap_cycles": (0, 11),
        "runtime.spread_cycles": (0, 50),
        "runtime.start_cycles": (1, 4),
        "runtime.wait_cycles": (0, 5),
        "runtime.request_cycles": (0, 9),
        "runtime.multicast_bytes_per_cycle": (40, 999),
        "runtime.pages_per_wait": (1, 3),
        "sram_bytes": (usual.reserved_bytes + room if room else usual.sram_bytes,),
    }
    return tw.load_machine(name, tiles, {key: rng.choice(values) for key, values in choices.items()})


def assert_agrees(program, charges):
    fast, slow = time_program(program, charges), witness_torus.run(program, charges)
    assert fast.cycles == slow.cycles
    assert ends(fast, spans.COMPUTE) == sorted(slow.calls)
    assert ends(fast, spans.TRANSFER) == sorted(slow.arrivals)
    assert [end for end in ends(fast, spans.SYNC) if end[2] > program.machine.resident_launch_cycles] == sorted(
        slow.launches
    )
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


LINEAR = "input a: bf16[{}, 128]\nparam b: bfp8[128, 96]\nparam d: bf16[96]\nc = a @ b\ny = relu(c + d)\noutput y"
HEADS = "input q: bf16[2, {}, 32]\ninput k: bf16[2, 128, 32]\ny = attention(q, k, k)\noutput y"
STOCK, IN_SRAM = {"kernels": "stock"}, {"memory": "sram-interleaved"}
LIBRARY_CASES = {
    "stock": (LINEAR.format(64), "2x2", STOCK),
    "2D": (LINEAR.format(128), "3x2", {"c.method": "multicast-2d", "c.block": "32x32x64", "c.grid": "2x3"}),
    "1D from SRAM": (LINEAR.format(128), "2x2", IN_SRAM | {"c.method": "multicast-1d", "c.subblock": "32x32"}),
    "shards": (SQUARE, "2x2", {"memory": "sram", "c.method": "multicast-2d", "c.grid": "2x2", "c.block": "32"}),
    "by banks": (LINEAR.format(8), "3x2", {"c.method": "dram-sharded", "c.block": "64"}),
    "strips": (ROWS, "2x1", STOCK),
    "sharded norm": (ROWS, "2x2", {"y.owners": "1x4"}),
    "passes": ("input x: bf16[160, 96]\ninput z: bf16[96]\ny = transpose(x + z)\noutput y", "2x1", STOCK),
    "prefill": (HEADS.format(64), "2x2", {}),
    "decode": (HEADS.format(1), "2x2", IN_SRAM | {"y.block": "32"}),
    "convolution": ("input x: bf16[1, 32, 8, 8]\nparam w: bf16[32, 32, 3, 3]\ny = conv(x, w)\noutput y", "2x1", {}),
    "loop": ("input y: bf16[64, 64]\nrepeat i in 3 {\ny = y * 2 + y\n}\noutput y", "2x2", {}),
    "own kernels": (LINEAR.format(64), "2x2", {"kernels": "custom", "c.kernel": "own"}),
}


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.broad) for seed in range(2, 6))])
@pytest.mark.parametrize("case", LIBRARY_CASES)
def test_a_librarys_programs(case, seed):
    text, tiles, pins = LIBRARY_CASES[case]
    rng, room = random.Random(f"{case} {seed}"), 90_000 if case == "passes" else None
    machine = brisk(rng, ("wormhole", "blackhole")[seed % 2], tiles, "each", room)
    assert_agrees(tw.compile(tw.parse(text), machine, pins, effort=0).built.low, Charges(machine, {}))


@pytest.fixture
def hasty(monkeypatch):
    """Every loop is watched and merged early, in small buffers. It counts the steady loops, by their depth."""
    for owner, name, value in (
        (torus, "LONG_LOOP", 1),
        (torus, "BETWEEN_LOOKS", 1),
        (torus, "SPAN_ROWS", 16),
        (trail, "FIRST_ROWS", 16),
        (spans, "DETAILED_SPANS", 0),
    ):
        monkeypatch.setattr(owner, name, value)
    seen, repeat = Counter(), torus._Run._repeat
    monkeypatch.setattr(
        torus._Run, "_repeat", lambda run, loop, *more: (seen.update([loop.depth]), repeat(run, loop, *more))
    )
    return seen


def assert_counting_equals_playing(program, charges, monkeypatch):
    """The plain run plays every pass, and works out each pass's requests anew."""

    def figures():
        charges.totals.clear()
        timing = time_program(program, charges)
        rows = sorted(zip(*(timing.spans[name].tolist() for name in spans.SPAN_COLUMNS), strict=True))
        tables = [{name: column.tolist() for name, column in each.items()} for each in (timing.path, timing.links)]
        return timing.cycles, rows, tables, {number: vars(each) for number, each in timing.totals.items()}

    counted, by_pass = figures(), assembly._by_pass
    with monkeypatch.context() as plainly:
        plainly.setattr(torus, "LONG_LOOP", np.inf)
        plainly.setattr(trail, "FIRST_ROWS", 1 << 20)
        plainly.setattr(assembly, "_by_pass", lambda nest, names, variant, keys=None: by_pass(nest, names, variant))
        assert counted == figures()


def random_loops(seed, inner, outer):
    rng = random.Random(seed)
    machine = brisk(rng, "wormhole", rng.choice(["2x2", "3x2", "5x2", "1x6"]))
    if seed % 4 == 0:
        return random_relays(rng, machine, inner).repeat(outer, index="outer")
    sketch = random_sketch(rng, machine, inner).repeat(inner, index="inner")
    return sketch.call({0: rng.randint(1, 99)}).exchange(part((0, [1, 2], 8))).repeat(outer, index="outer")


def test_counting_steady_passes_equals_playing_them(hasty, monkeypatch):
    for seed in range(60):
        sketch = random_loops(seed, 17, 13)
        assert_counting_equals_playing(sketch.program, sketch, monkeypatch)
    assert min(hasty[0], hasty[1], hasty[2]) > 10


def test_counted_passes_take_the_witnesss_cycles(hasty):
    for seed in range(6):
        sketch = random_loops(seed, 1, 12)
        assert time_program(sketch.program, sketch).cycles == witness_torus.run(sketch.program, sketch).cycles
    assert hasty[0] > 2


def test_a_transfer_may_be_in_flight_across_counted_passes(hasty, monkeypatch):
    sketch = Sketch(resident("wormhole", "3x1")).start(part((0, [1], 4000), (1, [2], 40)))
    start, waits = sketch.steps[0], list(sketch.open)
    sketch.call({0: 700, 1: 700, 2: 700})  # which hides the transfer, so only the wait after the loop has spans
    sketch.steps += [*waits, replace(start, label=sketch._label("move"))]
    sketch.steps[1:] = [Loop("pass", 40, tuple(sketch.steps[1:]))]
    assert_counting_equals_playing(sketch.program, sketch, monkeypatch)
    assert hasty[0]


def test_passes_that_differ_at_the_end_of_a_steady_loop_are_played(hasty, monkeypatch):
    sketch, rows = Sketch(resident("wormhole", "3x2")), np.arange(40)[:, None] < [40, 33]
    sketch.relay("pass", np.arange(6).reshape(2, 3), [(shift(area((2, 3), rows), 1, 0), 400)]).repeat(40, 0, "pass")
    assert_counting_equals_playing(sketch.program, sketch, monkeypatch)
    assert hasty[0]


LAYERS = """
input x: bf16[200, 64]
param w: bf16[20, 64, 64]
h = x
repeat layer in 20 {
    q = h @ w[layer]
    h = attention(q, q, q, causal=true)
}
output h
"""


def test_counting_a_librarys_programs_equals_playing_them(hasty, monkeypatch):
    machine = tw.load_machine("wormhole", "2x2")
    program = tw.compile(tw.parse(LAYERS), machine, effort=0).built.low
    assert_counting_equals_playing(program, Charges(machine, {}), monkeypatch)
    assert hasty[0]


def test_counting_follows_addresses_through_the_banks(hasty, monkeypatch):
    machine = resident("wormhole", "2x2", {"sram_bytes": tw.load_machine("wormhole").reserved_bytes + 24_000})
    program = tw.compile(tw.parse(LAYERS), machine, effort=0).built.low
    steps = [step for step, _ in written(program.steps)]
    assert any(getattr(step, "shift", None) for step in steps)
    assert any(
        "layer" in part.asking.window.loops for step in steps if isinstance(step, DramExchange) for part in step.parts
    )
    assert_counting_equals_playing(program, Charges(machine, {}), monkeypatch)
    assert hasty[0]


def test_passes_with_equal_keys_make_equal_requests():
    dram, rng, shared = tw.load_machine("wormhole", None, {"dram.page": [2, 4]}).dram, random.Random(0), 0
    for _ in range(60):
        shape = rng.randint(20, 90), rng.randint(1, 30)
        array, turn = (
            Paged("a", F32, (3, *shape), rng.choice(("interleaved", "sharded", "skewed"))),
            Cursor("i", divisor=rng.choice([1, 7])),
        )
        moves = (turn, 0, rng.choice([1, 2, 6])), (Cursor("i", modulus=7), 1, rng.choice([0, 1, 4]))
        window = Window(shape, (shape[1], 1), 0, moves, ((Cursor("i", modulus=3), shape[0] * shape[1]),), (-3, -1))
        tables, seen = (dram, array, window, np.array([[0, 0], [5, 2]]), np.array([[5, 3], [4, 6]])), {}
        keys = np.transpose(np.broadcast_arrays(*request_keys(*tables[:3], False, *tables[3:], {"i": np.arange(90)})))
        for number, key in enumerate(keys.tolist()):
            asked = np.array(requests(*tables, {"i": number}, False)).tolist()
            assert seen.setdefault(tuple(key), asked) == asked
        shared += len(keys) - len(seen)
    assert shared > 200


def test_a_run_that_is_too_long_is_refused_at_once():
    with pytest.raises(tw.Error, match="too long to time"):
        Sketch(resident("wormhole", "2x1")).call({0: 5}).repeat(10**9).time()
