"""The rules that keep Perfetto from dropping slices."""

import gzip
import io
import itertools
import json
from dataclasses import replace

import pytest

from tilewright.runtime.profile import perfetto
from tilewright.runtime.timing import spans
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.engines import time_program


def trace_of(profile):
    """The names of its tracks, and its slices."""
    perfetto.export(profile, file := io.BytesIO())
    events = json.loads(gzip.decompress(file.getvalue()))["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    return threads, [event for event in events if event["ph"] == "X"]


@pytest.fixture(params=["detailed", "merged"])
def exported(request, program, profile, monkeypatch):
    monkeypatch.setattr(perfetto, "CHUNK", 16)
    if request.param == "merged":
        monkeypatch.setattr(spans, "DETAILED_SPANS", 1)
        profile = replace(profile, spans=time_program(program.built.low, Charges(profile.machine, {})).spans)
        assert profile.spans["count"].max() > 1
    return profile, *trace_of(profile)


def test_every_span_is_a_slice_whose_time_is_cycles_over_a_thousand(exported):
    profile, threads, slices = exported
    found = [(int(threads[s["tid"]].split()[1]), s["ts"], s["dur"]) for s in slices if "tile" in threads[s["tid"]]]
    rows = zip(*(profile.spans[name].tolist() for name in ("tile", "start", "end")), strict=True)
    assert sorted(found) == sorted((tile, start / 1000, (end - start) / 1000) for tile, start, end in rows)


def test_no_thread_has_the_id_of_the_process(exported):
    _, threads, slices = exported
    assert threads.keys().isdisjoint({0, *(each["pid"] for each in slices)})


def test_the_slices_of_one_track_never_overlap(exported):
    ends = sorted((s["tid"], round(1000 * s["ts"]), round(1000 * (s["ts"] + s["dur"]))) for s in exported[2])
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(ends))


def test_compute_and_transfers_have_separate_tracks(exported):
    _, threads, slices = exported
    compute, transfers = ({s["tid"] for s in slices if s["cat"] == kind} for kind in ("compute", "transfer"))
    assert [threads[thread] for thread in compute & transfers] == ["critical path"]


def test_programs_and_gaps_fill_a_track_and_no_tile_works_in_a_gap(dispatched):
    threads, slices = trace_of(dispatched)

    def times(track, *categories):
        own = (s for s in slices if threads[s["tid"]].startswith(track) and s["cat"] in (categories or [s["cat"]]))
        return [(round(1000 * s["ts"]), round(1000 * (s["ts"] + s["dur"]))) for s in own]

    for track in ("programs", "critical path"):
        starts, ends = zip(*times(track), strict=True)
        assert (*starts, dispatched.cycles) == (0, *ends)
    running, gaps = times("programs", "program"), times("programs", "gap")
    assert sum(end - start for start, end in running) == round(dispatched.kernel_seconds * dispatched.machine.clock_hz)
    assert gaps == times("critical path", "gap") and len(gaps) == len(running) - 1 > 3
    assert times("tile", "launch")
    assert not [span for span in times("tile") for start, end in gaps if span[0] < end and start < span[1]]
    assert {"where": "6: up = h @ w[i]"}.items() <= next(s for s in slices if s["name"] == "matmul: up")["args"].items()
