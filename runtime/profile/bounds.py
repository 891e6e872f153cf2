"""Whether compute, links or DRAM set the pace of each step, and the load on each bank."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.grouping import grouped
from tilewright.machine.description import Machine
from tilewright.runtime.profile.manifest import LeastWork, StepRecord

BOUNDS = ("compute", "links", "dram")


def bank_loads(steps: Sequence[StepRecord], machine: Machine, cycles: int) -> dict[str, Array]:
    """A row for each bank. `busy` is the cycles that its bytes take at its rate, and `load` their share of the run."""
    places = np.array(machine.dram.places if machine.dram else (), np.int64).reshape(-1, 2)
    read, written = np.zeros((2, len(places)), np.int64)
    for step in steps:
        if step.dram_read:
            read, written = read + step.dram_read, written + step.dram_written
    busy = np.round((read + written) / (machine.dram.bytes_per_cycle if machine.dram else 1))
    where = {"bank": np.arange(len(places)), "x": places[:, 0], "y": places[:, 1]}
    return where | {"read": read, "written": written, "busy": busy.astype(np.int64), "load": busy / max(cycles, 1)}


def spread_evenly(machine: Machine, compute: float, received: float, paged: int) -> dict[str, int]:
    """The cycles of each resource, if all tiles shared the bytes `received` alike, and all banks those `paged`."""
    links = received / machine.fabric.bytes_per_cycle / machine.tile_count
    dram = paged / machine.dram.bytes_per_cycle / machine.dram.banks if machine.dram else 0
    return dict(zip(BOUNDS, map(round, (compute, links, dram)), strict=True))


def least_cycles(least: LeastWork, machine: Machine) -> dict[str, int]:
    networks = 2 if machine.fabric.engine == "torus" else 1
    return spread_evenly(
        machine, least.compute_cycles, least.bytes_read / networks, least.bytes_read + least.bytes_written
    )


def bounds(rows: Sequence[Mapping[str, Any]], machine: Machine) -> list[dict[str, Any]]:
    """For each of the rows of `step_rows`, its `bound` and the `demand` behind that.

    A stream's reads hide behind its calls, or its calls behind them. So where a value's steps reach DRAM, they are
    judged together. Any other step is judged by itself.
    """
    streamed = {tuple(row["values"][:1]) for row in rows if row["dram_read"]}

    def unit(row: Mapping[str, Any]) -> object:
        value = tuple(row["values"][:1])
        return value if value in streamed else row["step"]

    verdicts = {key: _verdict(own, machine) for key, own in grouped(rows, unit).items()}
    return [verdicts[unit(row)] for row in rows]


def _verdict(rows: Sequence[Mapping[str, Any]], machine: Machine) -> dict[str, Any]:
    compute, links, exposed, by_bank = 0, 0, 0, Counter[int]()
    for row in rows:
        if row["kind"] == "launch":
            continue
        moving = max(row["move"] + row["waiting"] - machine.resident_launch_cycles * (row["step"] == 0), 0)
        exposed += moving
        compute += max(row["busiest"] * (row["kind"] != "move"), row["kernel"] + row["imbalance"])
        if row["link_cycles"]:
            links += row["link_cycles"]
        elif row["dram_read"]:
            links += round(row["bytes"] / max(row["tiles"], 1) / machine.fabric.bytes_per_cycle)
        else:
            links += moving
        for bank, sizes in enumerate(zip(row["dram_read"], row["dram_written"], strict=True)):
            by_bank[bank] += sum(sizes)
    dram = round(max(by_bank.values(), default=0) / machine.dram.bytes_per_cycle) if machine.dram else 0
    # Latency is in no demand, so short transfers can take longer than any of them says.
    computes = any(row["kind"] not in ("move", "launch") for row in rows) and compute >= max(links, dram, exposed)
    bound = "compute" if computes else "dram" if dram >= max(links, 1) else "links"
    return {"bound": bound, "demand": dict(zip(BOUNDS, (compute, links, dram), strict=True))}
