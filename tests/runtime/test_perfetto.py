"""The rules that keep Perfetto from dropping slices."""

import gzip
import itertools
import json
from dataclasses import replace

import pytest

from tilewright.runtime.profile import perfetto
from tilewright.runtime.timing import spans
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.engines import time_program


@pytest.fixture(params=["detailed", "merged"])
def exported(request, program, profile, tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "CHUNK", 16)
    if request.param == "merged":
        monkeypatch.setattr(spans, "DETAILED_SPANS", 1)
        profile = replace(profile, spans=time_program(program.built.low, Charges(profile.machine, {})).spans)
        assert profile.spans["count"].max() > 1
    with (tmp_path / "trace.json.gz").open("wb") as file:
        perfetto.export(profile, file)
    events = json.loads(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    return profile, threads, [event for event in events if event["ph"] == "X"]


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
