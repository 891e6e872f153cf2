"""Where the cycles of one run went."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from tilewright.base.arrays import Array, sum_by
from tilewright.base.decisions import timed_rivals
from tilewright.low.placement import live_bytes
from tilewright.machine.fields import BASES
from tilewright.runtime.profile.bounds import BOUNDS, bank_loads, least_cycles, spread_evenly
from tilewright.runtime.profile.chips import chip_loads, link_loads
from tilewright.runtime.profile.launches import program_totals
from tilewright.runtime.profile.manifest import LoopRecord, Routing
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.steps import CAUSES, step_rows
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SYNC, TRANSFER, WAIT


def programs(profile: Profile) -> list[dict[str, Any]]:
    """Those that a runtime starts, each by the step that launches it. Its `cycles` are of all passes, less gaps."""
    steps, totals = profile.manifest.steps, program_totals(profile)
    return [
        {"step": number, "name": steps[number].name.removeprefix("launch "), "values": list(steps[number].values)}
        | {"lines": list(steps[number].lines), "passes": passes, "cycles": cycles, "gaps": gaps}
        for number, passes, cycles, gaps in zip(*(column.tolist() for column in totals.values()), strict=True)
    ]


def with_launches_apart(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Its steps, where a launch is for no value, but `starts` the program of some.

    A resident program's launch, which its first step holds, is a step too.
    """
    nowhere: dict[str, Any] = {
        "name": "launch",
        "kind": "launch",
        "values": [],
        "lines": [],
        "within": "",
        "merged": [],
    }
    steps = [
        step | nowhere | {"starts": step["values"]} if step["kind"] == "launch" else step for step in summary["steps"]
    ]
    if summary["programs"] or not (cycles := summary["launch_cycles"]):
        return steps
    holder = next(step for step in steps if step["move"] >= cycles)
    idle: dict[str, Any] = dict.fromkeys((*CAUSES, "estimate", "bytes", "flops"), 0) | {
        "dram_read": [],
        "dram_written": [],
    }
    launch = holder | nowhere | idle | {"cycles": cycles, "move": cycles, "passes": 1, "exchange": None}
    rest = holder | {"cycles": holder["cycles"] - cycles, "move": holder["move"] - cycles}
    return [launch | {"starts": []}, *(rest if step is holder else step for step in steps)]


def launch_cycles(profile: Profile, steps: Sequence[Mapping[str, Any]]) -> int:
    """Those of `move` that start a program, with the gaps between programs."""
    resident = profile.machine.resident_launch_cycles
    is_held = any(step["move"] >= resident for step in steps)
    return resident * is_held + sum(step["cycles"] for step in steps if step["kind"] == "launch")


def tile_time(profile: Profile) -> dict[str, int]:
    """Cycles summed over all tiles. They add up to the tiles times the total."""
    spans = profile.spans
    by_kind = sum_by(spans["kind"], spans["cycles"], len(KINDS)).tolist()
    stalled = int(spans["stalled"][spans["kind"] == TRANSFER].sum())
    time = {"compute": by_kind[COMPUTE], "transfer": by_kind[TRANSFER] - stalled, "sync": by_kind[SYNC]}
    time["waiting"] = by_kind[WAIT] + stalled
    return time | {"idle": profile.machine.tile_count * (profile.cycles or 0) - sum(time.values())}


def roofline(profile: Profile) -> dict[str, Any]:
    """This plan's work, with the cycles that it `demand`s of each resource, and the bounds that no plan can beat.

    A profile that does not record the model's least work has only its own plan's, and says so in `bounds_of`.
    """
    machine, manifest, cycles = profile.machine, profile.manifest, profile.cycles or 0
    peaks = {str(kind): peak for kind, peak in machine.peak_flop_per_cycle.items()}
    flops, traffic = (sum(s.flops for s in manifest.steps if s.dtype in peaks), sum(s.bytes for s in manifest.steps))
    compute = sum(step.flops / peaks[step.dtype] for step in manifest.steps if step.dtype in peaks) / machine.tile_count
    with_host = cycles + sum(msgspec.structs.astuple(manifest.host_cycles))
    paged = sum(sum(step.dram_read + step.dram_written) for step in manifest.steps)
    demand = spread_evenly(machine, compute, traffic, paged)
    bound = least_cycles(manifest.least_work, machine) if manifest.least_work else demand
    return {
        "flops": flops,
        "traffic_bytes": traffic,
        "dram_bytes": paged,
        "demand": demand,
        "compute_bound": bound["compute"],
        "fabric_bound": bound["links"],
        "dram_bound": bound["dram"],
        "bounds_of": "model" if manifest.least_work else "plan",
        "utilisation": compute / cycles if cycles else 0.0,
        "flop_per_cycle": flops / cycles if cycles else 0.0,
        "gflops": flops / cycles * machine.clock_hz / 1e9 if cycles else 0.0,
        "gflops_with_host": flops / with_host * machine.clock_hz / 1e9 if with_host else 0.0,
    }


def memory(profile: Profile) -> dict[str, Any]:
    """Of the fullest tile: what is live in each step, and the buffers at the peak, the largest first."""
    manifest = profile.manifest
    live = live_bytes(((b.first, b.last, b.on_fullest_tile) for b in manifest.buffers), len(manifest.steps))
    peak = int(live.argmax())
    at_peak = [b for b in manifest.buffers if b.first <= peak <= b.last and b.on_fullest_tile]
    return {
        "capacity": profile.machine.sram_bytes,
        "reserved": profile.machine.reserved_bytes,
        "fullest_tile": int(profile.tile_bytes.argmax()),
        "live_by_step": live.tolist(),
        "peak_step": peak,
        "live_at_peak": msgspec.to_builtins(sorted(at_peak, key=lambda buffer: -buffer.on_fullest_tile)),
    }


def experts(routing: Routing, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The critical path through one mixture of experts. Padding is the experts' work on slots that stayed empty."""

    def cycles(values: Sequence[str], *causes: str) -> int:
        return sum(
            step[cause] for step in steps if step["values"][:1] and step["values"][0] in values for cause in causes
        )

    routed = (routing.value, *routing.combine_values)
    computing = cycles(routing.expert_values, "kernel", "imbalance")
    slots = sum(routing.loads) - routing.dropped + routing.unfilled
    padding = computing * routing.unfilled // slots if slots else 0
    split = {
        "dispatch and combine": cycles(routed, "kernel", "imbalance"),
        "expert compute": computing - padding,
        "padding": padding,
        "communication": cycles(routed + routing.expert_values, "move", "waiting"),
    }
    return {**msgspec.to_builtins(routing), "cycles": split}


def loop_costs(loop: LoopRecord, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    cycles = sum(step["cycles"] for step in steps[loop.first : loop.last + 1])
    return {**msgspec.to_builtins(loop), "cycles": cycles, "per_pass": round(cycles / max(loop.passes, 1))}


def _rows(columns: Mapping[str, Array]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def summarise(profile: Profile) -> dict[str, Any]:
    """What `run` and `profile show` report, as JSON values."""
    manifest, path = profile.manifest, profile.path
    fields = msgspec.to_builtins(manifest)
    copied = ("estimate", "cycles", "host_cycles", "check", "decisions", "replanned", "clipped", "notices", "settings")
    by_basis = sum_by(path["basis"], path["end"] - path["start"], len(BASES)).tolist()
    steps = step_rows(profile)
    banks = bank_loads(manifest.steps, profile.machine, profile.cycles or 0)
    return {
        "model": manifest.model.name,
        "dims": manifest.model.dims,
        "machine": profile.machine.name,
        "tiles": profile.machine.tile_count,
        "chips": profile.machine.chip_count,
        "clock_hz": profile.machine.clock_hz,
        "program": manifest.program,
        **{name: fields[name] for name in copied},
        "timed_rivals": timed_rivals(manifest.decisions),
        "seconds": profile.seconds,
        "kernel_seconds": profile.kernel_seconds,
        "programs": programs(profile),
        "launch_cycles": launch_cycles(profile, steps),
        "peak_tile_bytes": int(profile.tile_bytes.max()),
        "critical_path": {cause: sum(step[cause] for step in steps) for cause in CAUSES},
        "bound_by": {bound: sum(step["cycles"] for step in steps if step["bound"] == bound) for bound in BOUNDS},
        "basis": dict(zip(BASES, by_basis, strict=True)),
        "tile_time": tile_time(profile),
        "roofline": roofline(profile),
        "banks": _rows(banks),
        "chip_loads": _rows(chip_loads(manifest.steps, profile.machine, profile.cycles or 0)),
        "chip_links": _rows(link_loads(manifest.steps, profile.machine, profile.cycles or 0)),
        "link_wait": sum(row["cycles"] for row, step in zip(steps, manifest.steps, strict=True) if step.chip_bytes),
        "memory": memory(profile),
        "experts": [experts(routing, steps) for routing in manifest.routings],
        "matrices": fields["matrices"],
        "state": fields["state"],
        "loops": [loop_costs(loop, steps) for loop in manifest.loops],
        "steps": steps,
    }
