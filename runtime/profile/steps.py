"""What each step of a run took: its part of the critical path by cause, and how its tiles fared."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from tilewright.base.arrays import Ints, distinct, sum_by
from tilewright.runtime.profile.bounds import bounds
from tilewright.runtime.profile.recorded import Recorded
from tilewright.runtime.timing.spans import COMPUTE, SEND, SYNC, TRANSFER, WAIT, Columns, by_step

CAUSES = ("kernel", "imbalance", "move", "waiting")
_NEVER = np.iinfo(np.int64).max


def causes(profile: Recorded) -> Ints:
    """`[step, cause]`: the critical path, split exactly.

    Of a step's calls on the path, `kernel` is what its average tile took, and `imbalance` the rest.
    `move` is syncs and moving data, and `waiting` is for busy ports and links.
    """
    path, spans, steps = profile.path, profile.spans, len(profile.manifest.steps)

    def on_path(amounts: Ints, *kinds: int) -> Ints:
        return sum_by(path["step"], amounts * np.isin(path["kind"], kinds), steps)

    cycles, calls = path["end"] - path["start"], np.flatnonzero(spans["kind"] == COMPUTE)
    total, count = (sum_by(spans["step"][calls], spans[name][calls], steps) for name in ("cycles", "count"))
    computing = on_path(cycles, COMPUTE)
    kernel = np.minimum(computing, total // np.maximum(count, 1) * on_path(np.ones_like(cycles), COMPUTE))
    stalled = on_path(path["stalled"], TRANSFER)
    moving, waiting = on_path(cycles, TRANSFER, SYNC) - stalled, on_path(cycles, WAIT) + stalled
    return np.column_stack([kernel, computing - kernel, moving, waiting])


def step_rows(profile: Recorded) -> list[dict[str, Any]]:
    """`cycles` is a step's share of the critical path. `longest`, `mean` and `shard` describe its calls.

    `busiest` is the most cycles that one tile spends in them.
    """
    steps, split = profile.manifest.steps, causes(profile)
    rows = [
        {"step": number, **msgspec.to_builtins(record), "cycles": sum(own), **dict(zip(CAUSES, own, strict=True))}
        | {"tiles": 0, "longest": 0, "mean": 0, "busiest": 0, "shard": [0, 0], "exchange": None}
        for number, (record, own) in enumerate(zip(steps, split.tolist(), strict=True))
    ]
    for number, spans in by_step(profile.spans):
        is_move, row = steps[number].kind == "move", rows[number]
        if len(
            own := np.flatnonzero(spans["kind"] == {"move": TRANSFER, "launch": SYNC}.get(steps[number].kind, COMPUTE))
        ):
            tile, longest, cycles, count, size = (spans[n][own] for n in ("tile", "longest", "cycles", "count", "size"))
            row |= {
                "tiles": len(distinct(tile)),
                "longest": int(longest.max()),
                "busiest": int(sum_by(tile, cycles).max()),
            }
            row |= {"mean": int(cycles.sum() // max(count.sum(), 1)), "shard": [int(size.min()), int(size.max())]}
        if is_move and (arrivals := first_pass(spans)):
            row["exchange"] = {name: getattr(arrivals, name) for name in ("span", "spread", "after_last", "last_tile")}
    return [row | verdict for row, verdict in zip(rows, bounds(rows, profile.machine), strict=True)]


class Arrivals(NamedTuple):
    first_arrival: int
    last_arrival: int
    spread: int
    last_tile: int
    after_last: int
    span: int
    mean_wait: int
    most_bytes: int


def first_pass(spans: Columns) -> Arrivals | None:
    """From the spans of one move."""
    kind, tile, rows = spans["kind"], spans["tile"], spans["count"] == 1
    rows &= spans["pass"] == spans["pass"].min(where=rows, initial=_NEVER)
    takes_part = np.zeros(tile.max() + 1, bool)
    takes_part[tile[rows & ((kind == TRANSFER) | (kind == SEND))]] = True
    if not len(tiles := np.flatnonzero(takes_part)):
        return None
    rows &= takes_part[tile]
    arrival = np.full(len(takes_part), _NEVER)
    np.minimum.at(arrival, tile[rows], spans["start"][rows])
    last_tile = int(tiles[arrival[tiles].argmax()])
    first, last, end = int(arrival.min()), int(arrival[last_tile]), int(spans["end"][rows].max())
    waited = int(np.where(kind == WAIT, spans["cycles"], spans["stalled"] * (kind != SEND))[rows].sum())
    most_bytes = int(spans["size"][rows & (kind == TRANSFER)].max(initial=0))
    return Arrivals(first, last, last - first, last_tile, end - last, end - first, waited // len(tiles), most_bytes)
