"""Where the whole MLP as one fusion wins, by tokens and hidden width."""

import time
from itertools import product
from typing import NamedTuple

from blocks import Detail, Table
from harness import example, fitting, on_all_cores, sized
from plots import save_maps

import tilewright as tw

WHOLE, WIDTH = "add+relu+gemm", 256
SIZES = sized((512, 2048, 8192, 32768), (64, 128))
MACHINES = {"wormhole": {"kernels": "custom"}, "ipu21": {}}


class Plan(NamedTuple):
    cycles: int
    dram_bytes: int
    seconds: float


def _best(machine: str, tokens: int, hidden: int, fusion: str) -> Plan | None:
    """`fusion` is the first product's. A pinned epilogue rules out the wide one."""
    graph, began = example("mlp-wide", T=tokens, D=WIDTH, H=hidden), time.process_time()
    if not (program := fitting(graph, machine, MACHINES[machine] | {"up.fusion": fusion})):
        return None
    elapsed, result = time.process_time() - began, tw.run(program, timing_only=True)
    steps = result.unpriced().manifest.steps
    return Plan(result.cycles, sum(sum(step.dram_read + step.dram_written) for step in steps), elapsed)


def _point(machine: str, tokens: int, hidden: int) -> tuple[Plan | None, ...]:
    """With epilogues alone, with the wide fusion pinned, and left to the search."""
    epilogues = [plan for fusion in ("off", "force") if (plan := _best(machine, tokens, hidden, fusion))]
    return min(epilogues, default=None), *(_best(machine, tokens, hidden, fusion) for fusion in (WHOLE, "auto"))


def _change(apart: Plan | None, fused: Plan | None) -> float | str:
    return "neither fits" if not fused else fused.cycles / apart.cycles - 1 if apart else "only fused\nfits"


def _least_bytes(tokens: int, hidden: int) -> int:
    return 2 * (2 * tokens * WIDTH + 2 * WIDTH * hidden + hidden)


def measure():
    points = on_all_cores(_point, product(MACHINES, SIZES, SIZES))
    panels = {
        machine: [[_change(*points[machine, tokens, hidden][:2]) for tokens in SIZES] for hidden in SIZES]
        for machine in MACHINES
    }
    title = f"The whole MLP of width {WIDTH} as one fusion: change of simulated cycles"
    save_maps("wide-fusion", title, "tokens", "hidden width", SIZES, panels)
    yield Detail(
        ["Machine", "Tokens", "Hidden", "Epilogues", "Fused", "Searched", "Their planning, s", "The search's"],
        [
            [*case, *(plan and plan.cycles for plan in plans), *(plan and plan.seconds for plan in plans[::2])]
            for case, plans in points.items()
        ],
    )
    lines = []
    for size in SIZES:
        apart, fused, _ = points["wormhole", size, size]
        lines.append([size, *(own / 1e6 for own in (apart.dram_bytes, fused.dram_bytes, _least_bytes(size, size)))])
    yield Table(["Tokens, and hidden width", "Epilogues alone, MB", "Fused", "The least possible"], lines)
    losses = [found.cycles / fused.cycles - 1 for _, fused, found in points.values() if fused and found]
    yield (
        "Left to itself, the search is within 1% of the pinned fusion, or better, at "
        f"{sum(loss <= 0.01 for loss in losses)} of {len(losses)} points. Its worst is {max(losses):+.1%}."
    )
