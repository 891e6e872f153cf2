"""DRAM traffic, and what bounds a step."""

import gzip
import json
from dataclasses import replace

import msgspec
import pytest

import tilewright as tw
from tilewright.runtime.profile import perfetto
from tilewright.runtime.profile.diff import compare
from tilewright.runtime.profile.summary import summarise

PRODUCT = "input x: bf16[256, 512]\nparam w: bf16[512, 512]\ny = x @ w\noutput y\n"
IN_DRAM = {f"{name}.memory": "dram" for name in "xwy"}
READ, WRITTEN = 2 * (256 * 512 + 512 * 512), 2 * 256 * 512
SLOWED = {
    "compute": {"rates.phase": 1600},
    "links": {"fabric.bytes_per_cycle": 0.1},
    "dram": {"dram.bytes_per_cycle": 0.05},
}


@pytest.fixture(scope="module")
def slowed():
    """One streamed product, with each resource in turn made far slower."""
    pins = IN_DRAM | {"y.method": "multicast-2d", "y.grid": "2x2", "y.block": "128x256x128"}
    machines = {bound: tw.load_machine("wormhole", "2x2", settings) for bound, settings in SLOWED.items()}
    programs = {bound: tw.compile(tw.parse(PRODUCT), machine, pins, effort=0) for bound, machine in machines.items()}
    return {bound: tw.run(program, timing_only=True).profile for bound, program in programs.items()}


@pytest.mark.parametrize("bound", SLOWED)
def test_the_slowed_resource_bounds_every_step_of_a_stream(slowed, bound):
    summary = summarise(slowed[bound])
    assert {step["bound"] for step in summary["steps"]} == {bound}
    assert summary["bound_by"][bound] == summary["cycles"]
    assert 0.5 * summary["cycles"] < summary["steps"][0]["demand"][bound] <= summary["cycles"]


def test_the_banks_carry_each_tensor_once(slowed, cli):
    profile = slowed["dram"]
    banks, summary = profile.query("banks"), summarise(profile)
    assert (len(banks["bank"]), banks["read"].sum(), banks["written"].sum()) == (12, READ, WRITTEN)
    assert banks["busy"].tolist() == (20 * (banks["read"] + banks["written"])).tolist()
    assert summary["roofline"]["dram_bytes"] == READ + WRITTEN
    assert summary["roofline"]["demand"]["dram"] == round(20 * (READ + WRITTEN) / 12) <= profile.cycles
    writer = next(number for number, step in enumerate(profile.manifest.steps) if any(step.dram_written))
    assert not profile.query("banks", step=writer)["read"].any()
    profile.save("run.twp")
    assert cli("profile", "query", "run.twp", "banks", "--value", "y", "--json").json["rows"] == summary["banks"]
    with pytest.raises(tw.Error, match="cannot be filtered by tile"):
        profile.query("banks", tile=0)


def test_a_machine_without_dram_has_no_banks(profile):
    summary = summarise(profile)
    assert (summary["banks"], summary["roofline"]["dram_bound"], summary["bound_by"]["dram"]) == ([], 0, 0)
    assert sum(summary["bound_by"].values()) == profile.cycles
    bounds = {(step["kind"], step["bound"]) for step in summary["steps"] if step["kind"] in ("move", "compute")}
    assert bounds == {("move", "links"), ("compute", "compute")}


def test_a_diff_and_a_trace_name_the_bound(slowed, tmp_path):
    (group,) = (each for each in compare(slowed["compute"], slowed["dram"])["groups"] if not each["is_launch"])
    assert (group["bound_a"], group["bound_b"], group["delta_dram_bytes"]) == ("compute", "dram", 0)
    plain = tw.run(
        tw.compile(tw.parse(PRODUCT.replace("bf16", "f16")), tw.load_machine(tiles=4), effort=0), timing_only=True
    )
    assert compare(plain.profile, slowed["dram"])["delta_dram_bytes"] == READ + WRITTEN
    with (tmp_path / "trace.json.gz").open("wb") as file:
        perfetto.export(slowed["dram"], file)
    events = json.loads(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))["traceEvents"]
    assert {event["args"]["bound"] for event in events if "tile" in event["args"]} == {"dram"}


@pytest.mark.parametrize(
    ("read", "written", "cause"),
    [((1,), (1,), "each bank"), ((1,) * 12, (), "each bank"), ((1 << 61,) * 12, (0,) * 12, "more bytes of DRAM")],
)
def test_impossible_traffic_is_refused(slowed, tmp_path, read, written, cause):
    manifest = slowed["dram"].manifest
    steps = tuple(msgspec.structs.replace(step, dram_read=read, dram_written=written) for step in manifest.steps)
    replace(slowed["dram"], manifest=msgspec.structs.replace(manifest, steps=steps)).save(tmp_path / "run.twp")
    with pytest.raises(tw.Error, match=cause):
        tw.load_profile(tmp_path / "run.twp")
