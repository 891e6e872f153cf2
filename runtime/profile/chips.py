"""What each chip, and each link between two, did in a run. One chip was timed, and the others do as it does."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.machine.description import Machine
from tilewright.runtime.profile.manifest import StepRecord


def link_loads(steps: Sequence[StepRecord], machine: Machine, cycles: int) -> dict[str, Array]:
    """A row for each direction between two neighbours. `busy` is the cycles that its bytes take at the links' rate."""
    chips, count = machine.chips, machine.chip_count
    size = sum((np.array(step.chip_bytes) for step in steps if step.chip_bytes), np.zeros(2 * count, np.int64))
    senders = np.tile(np.arange(count), 2)
    receivers = senders + np.repeat([1, -1], count)
    exists = (receivers == receivers % count) | bool(chips and chips.is_ring)
    order = np.flatnonzero(exists)[np.argsort(senders[exists], kind="stable")]
    busy = np.round(size[order] / (chips.links * chips.bytes_per_cycle if chips else 1)).astype(np.int64)
    ends = {"sender": senders[order], "receiver": receivers[order] % count}
    return ends | {"bytes": size[order], "busy": busy, "load": busy / max(cycles, 1)}


def chip_loads(steps: Sequence[StepRecord], machine: Machine, cycles: int) -> dict[str, Array]:
    """A row for each chip. What it `sent` and `received` includes what it only passed on."""
    links, numbers = link_loads(steps, machine, cycles), np.arange(machine.chip_count)
    sends, receives = (links[end] == numbers[:, None] for end in ("sender", "receiver"))
    work = {"flops": sum(s.flops for s in steps), "dram_bytes": sum(sum(s.dram_read + s.dram_written) for s in steps)}
    return {
        "chip": numbers,
        **{name: np.full(len(numbers), amount) for name, amount in work.items()},
        "sent": sends @ links["bytes"],
        "received": receives @ links["bytes"],
        "link_load": ((sends | receives) * links["load"]).max(axis=1, initial=0),
    }
