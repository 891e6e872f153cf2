"""Loops that are timed without being written out: against the event engine, the witness, and the limits."""

import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from agreement import assert_path_is_real, assert_witness_agrees
from witness_programs import Sketch, part, random_relays, random_sketch

import tilewright as tw
from tilewright.runtime.timing import mesh, spans
from tilewright.runtime.timing.charges import Charges, Deadlock
from tilewright.runtime.timing.mesh import history, loops, sweeper, windows
from tilewright.runtime.timing.mesh.events import time_by_events
from tilewright.runtime.timing.mesh.timeline import Timeline

MESHES = [
    tw.load_machine("wse2", tiles, changes)
    for tiles in ("2x1", "1x5", "3x3", "4x3")
    for changes in ({}, {"fabric.hop_cycles": 3, "fabric.reroute_cycles": 4}, {"fabric.queues_multicasts": "true"})
]


def by_sweeps(program, charges):
    return mesh.time_by_sweeps(Timeline(program), charges)


def by_tile(timing):
    """Whichever passes were merged, for each step, tile and kind."""
    own, found = timing.spans, {}
    for key, start, end, *sums, longest in zip(
        zip(own["step"].tolist(), own["tile"].tolist(), own["kind"].tolist(), strict=True),
        *(own[name].tolist() for name in ("start", "end", "count", "cycles", "stalled", "longest")),
        strict=True,
    ):
        first, last, most, *before = found.get(key, (start, end, 0, 0, 0, 0))
        found[key] = (min(first, start), max(last, end), max(most, longest), *map(sum, zip(before, sums, strict=True)))
    return found


def assert_engines_agree(program, charges):
    events = time_by_events(Timeline(program), charges)
    totals = {number: vars(each).copy() for number, each in events.totals.items()}
    charges.totals.clear()
    swept = by_sweeps(program, charges)
    assert swept.cycles == events.cycles
    assert by_tile(swept) == by_tile(events)
    assert all(np.array_equal(swept.links[name], events.links[name]) for name in spans.LINK_COLUMNS)
    assert {number: vars(swept.totals[number]) for number in totals} == totals
    return swept, events


def random_loop(seed, passes):
    rng = random.Random(seed)
    machine = rng.choice(MESHES)
    return random_relays(rng, machine, passes) if seed % 2 else random_sketch(rng, machine).repeat(passes)


@pytest.fixture
def cramped(monkeypatch):
    """Short windows and chapters, and a count of the ways in which the sweeps went on."""
    monkeypatch.setattr(mesh, "FIRST_WINDOW", 1000)
    monkeypatch.setattr(mesh, "FIRST_MARGIN", 4)
    monkeypatch.setattr(history, "LOG_BYTES", 5000)
    monkeypatch.setattr(sweeper, "MANY_FLOWS", 2)
    seen = Counter()

    def counted(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (seen.update([name]), function(*given))[1])

    counted(loops.SweptRun, "_repeat")
    counted(history.Checkpoint, "restored")
    counted(windows, "_simulate")
    return seen


@pytest.mark.broad
def test_sweeps_equal_the_witness_on_random_loops(cramped):
    for seed in range(40):
        sketch = random_loop(seed, 3)
        assert_witness_agrees(sketch.program, sketch, by_sweeps)
    assert cramped["_simulate"] > 10 and cramped["restored"] > 10


def test_sweeps_equal_the_event_engine_on_long_random_loops(cramped, monkeypatch):
    for seed in range(100, 140):
        sketch = random_loop(seed, 24)
        with monkeypatch.context() as merging:
            merging.setattr(spans, "DETAILED_SPANS", 0)
            swept, _ = assert_engines_agree(sketch.program, sketch)
        assert_path_is_real(time_by_events(Timeline(sketch.program), sketch)._replace(path=swept.path))
    assert min(cramped[way] for way in ("_repeat", "restored", "_simulate")) > 5


@pytest.mark.parametrize(
    ("machine", "text", "pins"),
    [
        *(
            (machine, "input a: f16[30, 30]\ninput b: f16[30, 30]\nc = a @ b\noutput c", {"c.method": method})
            for machine in ("wse2", "wse3")
            for method in ("cannon-overlap", "summa-overlap")
        ),
        ("wse2", "input a: f32[20, 20]\nc = lu(a, pivot=false)\noutput c", {"c.method": "pipelined"}),
        ("wse2", "input a: f32[12, 12]\nc, p = lu(a)\noutput c, p", {"c.method": "cyclic"}),
        ("wse2", "input a: f32[22, 12]\nc, r = qr(a)\noutput c, r", {"c.q": "replayed"}),
    ],
)
def test_sweeps_equal_the_event_engine_on_compiled_loops(machine, text, pins):
    machine = tw.load_machine(machine, "6x5")
    program = tw.compile(tw.parse(text), machine, pins | {"c.grid": "all"}, effort=0).built.low
    swept, _ = assert_engines_agree(program, Charges(machine, {}))
    assert_path_is_real(swept)


def test_the_memory_of_a_contended_loop_does_not_follow_its_passes(cramped, monkeypatch):
    monkeypatch.setattr(spans, "DETAILED_SPANS", 0)
    monkeypatch.setattr(mesh, "FIRST_WINDOW", 8000)
    machine = tw.load_machine("wse2", "200x2")
    crossing = [[(row + x, [row + x + 2], 40) for row in (0, 200) for x in range(o, 196, 4)] for o in (0, 1)]

    def peak(passes):
        sketch = Sketch(machine).call({tile: 1 + tile * 7 % 30 for tile in range(400)})
        sketch.exchange(part(*crossing[0])).exchange(part(*crossing[1]))
        sketch.exchange(part(*((x, [x + 1], 4) for x in range(0, 400, 2)))).repeat(passes)
        tracemalloc.start()
        by_sweeps(sketch.program, sketch)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(80) < 2 * peak(20)
    assert cramped["_simulate"] > 10


def test_a_run_that_is_too_long_is_refused_at_once():
    sketch = Sketch(tw.load_machine("wse2", "2x2")).call({0: 5}).exchange(part((0, [1], 40))).repeat(10**9)
    with pytest.raises(tw.Error, match="too long to time") as refusal:
        sketch.time()
    assert "estimate" in refusal.value.help


def test_a_long_loop_that_deadlocks_says_so():
    sketch = Sketch(tw.load_machine("wse2", "2x2")).exchange(part((0, [1], 40), unsent=[(2, [3], 40)])).repeat(10**6)
    with pytest.raises(Deadlock, match=r"deadlock.*tile 3 waits"):
        sketch.time()
