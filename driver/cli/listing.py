"""One tile's program, with the source lines that it comes from and the cycles that it takes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tilewright.base.errors import Error
from tilewright.compiling.compiler import Program
from tilewright.compiling.confirm import ROWS
from tilewright.low.listing import print_tile
from tilewright.low.program import Label
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SEND, SYNC, TRANSFER, WAIT, Columns

MOST_ROWS = 100 * ROWS  # of a program that is simulated for its listing: some seconds' worth
LINE_WIDTH = 100
ACTIVITIES = {COMPUTE: "computing", TRANSFER: "moving data", WAIT: "waiting", SYNC: "in sync", SEND: "sending"}


def tile_listing(program: Program, tile: int) -> str:
    built, naming, spent = program.built, program.naming, None
    if built.rows <= MOST_ROWS:
        with suppress(Error):  # a run that is too long to time still has its estimates
            spent = _spent(built.expected_timing.spans, tile)
    last_place, timed = "", set[int]()

    def heading(label: Label, title: str) -> Iterator[str]:
        nonlocal last_place
        if (place := naming.place(label._asdict()).label(LINE_WIDTH)) != last_place:
            yield f"# {(last_place := place)}"
        if label.number in timed:  # a chain is several calls and sends under one number
            yield title
            return
        timed.add(label.number)
        passes = f", in {label.passes:,} passes" * (label.passes > 1)
        if spent is None:
            yield f"{title}  # an estimated {label.estimate * label.passes:,} cycles{passes}"
        else:
            yield f"{title}  # {spent.get(label.number, 'no cycles of its own')}{passes}"

    return print_tile(built.low, built.plan, tile, heading)


def _spent(spans: Columns, tile: int) -> dict[int, str]:
    """By step. Queueing for a port or a link counts as waiting."""
    own = np.flatnonzero(spans["tile"] == tile)
    cycles, began = defaultdict[int, list[int]](lambda: [0] * len(KINDS)), dict[int, int]()
    columns = (spans[name][own].tolist() for name in ("step", "kind", "start", "cycles", "stalled"))
    for step, kind, start, length, stalled in zip(*columns, strict=True):
        cycles[step][kind] += length - stalled
        cycles[step][WAIT] += stalled * (kind == TRANSFER)
        began[step] = min(start, began.get(step, start))
    return {
        step: f"from cycle {began[step]:,}: "
        + ", ".join(f"{by_kind[kind]:,} {doing}" for kind, doing in ACTIVITIES.items() if by_kind[kind])
        for step, by_kind in cycles.items()
    }
