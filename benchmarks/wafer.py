"""Long loops on a whole wafer: the time that they take the host, and where Cannon and SUMMA each win."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import release
from harness import (
    EXAMPLES,
    Row,
    Table,
    example,
    isolated,
    limit,
    on_all_cores,
    peak_gb,
    process_output,
    ratio,
    sized,
)
from plots import save_plot

import tilewright as tw
from tilewright.low.program import Loop
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.routed_events import time_by_events
from tilewright.runtime.timing.routed_timeline import Timeline

METHODS = ("cannon-overlap", "summa-overlap")
SIDE = sized(720, 48)
BLOCKS = sized([2, 3, 4, 6, 8, 12, 16, 24, 32], [2, 12])
GRIDS = sized([60, 180], [8, 16])


def _product(method: str, n: int, side: int):
    machine = tw.load_machine("wse3", f"{side}x{side}")
    return tw.compile(example("meshgemm", N=n), machine, {"c.method": method, "c.grid": "all"})


def _swept(method: str) -> tuple[float, float, float]:
    """Tile steps per second, the seconds with compiling, and the peak memory."""
    began = time.perf_counter()
    program = _product(method, 12 * SIDE, SIDE)
    compiled = time.perf_counter()
    tw.run(program, timing_only=True)
    ended = time.perf_counter()
    return Timeline(program.built.low).tile_steps() / (ended - compiled), ended - began, peak_gb()


def _written_out(method: str) -> float:
    """The event engine's tile steps per second, on the same program with each loop cut to one pass."""
    low = _product(method, 12 * SIDE, SIDE).built.low
    steps = tuple(replace(step, count=1) if isinstance(step, Loop) else step for step in low.steps)
    timeline, began = Timeline(replace(low, steps=steps)), time.perf_counter()
    time_by_events(timeline, Charges(low.machine, {}))
    return timeline.tile_steps() / (time.perf_counter() - began)


def _unpinned() -> tuple[float, float, str]:
    machine, began = tw.load_machine("wse2", sized(None, "32x32")), time.perf_counter()
    program = tw.compile(example("meshgemm", N=sized(16384, 1024)), machine)
    tw.run(program, timing_only=True)
    return time.perf_counter() - began, peak_gb(), program.recipe["c.method"]


def loops():
    for method in METHODS:
        (rate, elapsed, memory), events = isolated(_swept, method), isolated(_written_out, method)
        what = f"`{method}`, n = {12 * SIDE:,} on {SIDE} x {SIDE} tiles of `wse3`"
        yield Row(what, rate / 1e6, "M tile steps/s", events / 1e6, "the event engine", ratio(20, "at least"))
        yield Row("Compiled and timed", elapsed, "s", target=limit(60))
        yield Row("Its peak memory", memory, "GB", target=limit(3, "under"))
    elapsed, memory, method = isolated(_unpinned)
    yield Row(f"n = 16,384 on all of `wse2`, with no pins: `{method}`", elapsed, "s", target=limit(60))
    yield Row("Its peak memory", memory, "GB", target=limit(3, "under"))


def against_release():
    (width, height), side = sized((750, 994), (32, 32)), sized(64, 8)
    cases = {
        f"Top-K on {width * height:,} tiles": ("knn", 128 * width * height, f"{width}x{height}", ""),
        **{
            f"{name.upper()}, n = {64 * side:,} on {side} x {side} tiles": (
                name,
                64 * side,
                f"{side}x{side}",
                f"recipes/{name}-published.toml",
            )
            for name in ("lu", "qr")
        },
    }
    script, sides = Path(__file__).with_name("timed_run.py"), [(sys.executable, EXAMPLES)]
    sides.append((release.python(), release.sources() / "examples"))
    for what, case in cases.items():
        ours, theirs = (json.loads(process_output([python, script, examples, *case])) for python, examples in sides)
        yield Row(what, ours["seconds"], "s", theirs["seconds"], "the release", ratio(1 / 3))
        yield Row("Its peak memory", ours["gb"], "GB", theirs["gb"], "the release")


def _cycles(method: str, block: int, side: int) -> int:
    return tw.run(_product(method, block * side, side), timing_only=True).cycles


def methods():
    cycles = on_all_cores(_cycles, [(m, block, side) for side in GRIDS for block in BLOCKS for m in METHODS])
    panels = {
        f"{side} x {side} tiles": {
            "cannon-overlap": [cycles[METHODS[0], block, side] / side for block in BLOCKS],
            "summa-overlap": [cycles[METHODS[1], block, side] / side for block in BLOCKS],
        }
        for side in GRIDS
    }
    panels = {
        heading: {m: [own / min(each) for own, *each in zip(lines[m], *lines.values(), strict=True)] for m in METHODS}
        for heading, lines in panels.items()
    }
    title = "f16 products on wse3: the method at 1 wins"
    save_plot("wafer-methods", title, "rows of a block", "simulated cycles, over the winner's", BLOCKS, panels)
    header = [f"`{method}`, {side} x {side}" for side in GRIDS for method in METHODS]
    yield Table(["Block", *header], [[b, *(cycles[m, b, side] for side in GRIDS for m in METHODS)] for b in BLOCKS])
