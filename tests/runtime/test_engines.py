"""The fast timing engines: against their witnesses, and on traffic whose time is known."""

import random

import pytest
from agreement import assert_witness_agrees, ends
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from random_graphs import random_case, randomly_pinned
from witness_programs import Sketch, part, random_sketch

import tilewright as tw
from tilewright.runtime.timing import spans
from tilewright.runtime.timing.charges import Charges, Deadlock

SEEDS = st.integers(0, 2**32)
SEEDED = settings(derandomize=True, deadline=None, phases=[Phase.generate])
NO_LATENCY = {
    "wse2": {"fabric.hop_cycles": 0, "fabric.ramp_cycles": 0, "fabric.store_cycles": 0},
    "ipu21": {"fabric.sync_cycles": 0, "fabric.efficiency": 1.0},
}
EXCHANGES = [
    tw.load_machine("ipu21", tiles, changes)
    for tiles in (2, 5, 9)
    for changes in ({}, NO_LATENCY["ipu21"], {"fabric.bytes_per_cycle": 8, "fabric.message_cycles": 1})
]
MESHES = [
    tw.load_machine("wse2", tiles, changes)
    for tiles in ("2x1", "1x5", "3x3", "4x2")
    for changes in ({}, {"fabric.hop_cycles": 3, "fabric.reroute_cycles": 4}, {"fabric.bytes_per_cycle": 8})
]


@pytest.mark.parametrize("fabric", ["exchange", "mesh"])
@settings(SEEDED, max_examples=150)
@given(SEEDS)
def test_the_engine_equals_its_witness_on_random_traffic(fabric, seed):
    rng = random.Random(seed)
    sketch = random_sketch(rng, rng.choice(MESHES if fabric == "mesh" else EXCHANGES))
    assert_witness_agrees(sketch.program, sketch)


@settings(SEEDED, max_examples=10)
@given(SEEDS)
def test_the_engine_equals_its_witness_on_compiled_programs(seed):
    rng, text, machine = random_case(seed)
    program, _ = randomly_pinned(rng, tw.parse(text), machine)
    assume(program.estimate < 20_000)
    assert_witness_agrees(program.built.low, Charges(machine, {}))


@pytest.mark.parametrize("delay", [0, 100])
def test_two_flows_that_share_a_link_end_at_cycle_200(delay):
    sketch = Sketch(tw.load_machine("wse2", "4x1", NO_LATENCY["wse2"]))
    assert sketch.call({1: delay}).exchange(part((0, [2], 400), (1, [3], 400))).time().cycles == 200


def test_flows_in_opposite_directions_share_nothing():
    sketch = Sketch(tw.load_machine("wse2", "4x1", NO_LATENCY["wse2"]))
    assert sketch.exchange(part((0, [2], 400), (3, [1], 400))).time().cycles == 100


@pytest.mark.parametrize(("name", "tiles", "centre"), [("ipu21", 9, 4), ("wse2", "3x3", 4)])
def test_three_senders_queue_for_one_port(name, tiles, centre):
    sketch = Sketch(tw.load_machine(name, tiles, NO_LATENCY[name]))
    assert sketch.exchange(part(*((sender, [centre], 400) for sender in (1, 3, 5)))).time().cycles == 300


def test_a_multicast_costs_its_sender_once():
    sketch = Sketch(tw.load_machine("ipu21", 4, NO_LATENCY["ipu21"]))
    assert sketch.exchange(part((0, [1, 2, 3], 400))).time().cycles == 100


def test_a_total_is_not_the_sum_of_the_longest_calls():
    assert Sketch(tw.load_machine("ipu21", 2)).call({0: 100, 1: 10}).call({0: 10, 1: 100}).time().cycles == 110


def test_a_mesh_has_no_barrier_and_sends_overlap_compute():
    sketch = Sketch(tw.load_machine("wse2", "3x1", NO_LATENCY["wse2"]))
    timing = sketch.call({2: 500}).exchange(part((0, [1], 400))).call({0: 30, 1: 30}).time()
    assert ends(timing, spans.COMPUTE) == [(0, 2, 500), (2, 0, 30), (2, 1, 130)]


def test_waiting_is_recorded_apart_from_moving_data():
    sketch = Sketch(tw.load_machine("ipu21", 2, NO_LATENCY["ipu21"]))
    timing = sketch.call({0: 70}).exchange(part((0, [1], 400))).time()
    assert ends(timing, spans.WAIT) == [(1, 1, 70)]
    assert timing.spans["cycles"][timing.spans["kind"] == spans.TRANSFER].tolist() == [100, 100]


@pytest.mark.parametrize(("name", "tiles"), [("ipu21", 4), ("wse2", "2x2")])
def test_a_deadlock_names_who_waits_for_whom(name, tiles):
    sketch = Sketch(tw.load_machine(name, tiles)).exchange(part((0, [1], 40), unsent=[(2, [3], 40)]))
    with pytest.raises(Deadlock, match=r"deadlock.*tile 3 waits .*tile 2, which (sends 0|does not send)"):
        sketch.time()


def test_a_deadlock_on_a_mesh_is_followed_from_tile_to_tile():
    sketch = Sketch(tw.load_machine("wse2", "4x1")).exchange(part((0, [1], 40), unsent=[(2, [3], 40)]))
    with pytest.raises(Deadlock, match=r"tile 3 waits in step 0 \(move\) for tile 2, which does not send"):
        sketch.exchange(part((3, [0], 40))).time()


@pytest.mark.parametrize(("name", "tiles"), [("ipu21", 4), ("wse2", "2x2")])
def test_merged_passes_of_a_loop_keep_their_counts_and_cycles(name, tiles, monkeypatch):
    sketch = Sketch(tw.load_machine(name, tiles)).call({0: 9, 1: 20}).exchange(part((0, [3], 40))).repeat(12)
    detailed = sketch.time()
    monkeypatch.setattr(spans, "DETAILED_SPANS", 30)
    merged = sketch.time()
    assert len(merged.spans["tile"]) < len(detailed.spans["tile"]) / 2
    assert merged.cycles == detailed.cycles
    for column in ("count", "cycles", "stalled"):
        assert merged.spans[column].sum() == detailed.spans[column].sum()


def test_a_streamed_call_does_not_hold_back_an_earlier_send():
    sketch = Sketch(tw.load_machine("wse2", "2x1", NO_LATENCY["wse2"])).exchange(part((0, [1], 40)))
    timing = sketch.call({0: 500}, streamed=True).exchange(part((0, [1], 40)), stream=True).time()
    assert ends(timing, spans.TRANSFER)[0] == (0, 1, 10)
